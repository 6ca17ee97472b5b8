//! Lays one layer of an OCI image over those before it.
//!
//! Every path is resolved as if the image were the root, so no link leads out of it. Owners, setuid and setgid bits,
//! extended attributes, devices and FIFOs are dropped, and the owner may read and write everything, as root could.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use flate2::bufread::MultiGzDecoder;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tar::{Archive, Entry, EntryType};

use super::sparse::Sparse;
use super::unpack::{MAX_HEADER_BYTES, Metered, Unpacked};
use crate::{Job, JobError, JobErrorKind};

const BUFFER_BYTES: usize = 256 << 10;
const WHITEOUT: &[u8] = b".wh.";
/// The name that empties its folder of what earlier layers put there.
const OPAQUE: &[u8] = b".wh..wh..opq";

/// The job that unpacks a layer. It takes one descriptor: the file that holds the layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnpackLayer {
    pub root: PathBuf,
    /// Where the layer is in its file.
    pub offset: u64,
    pub length: u64,
    /// Its digest, unless that has been checked already.
    pub digest: Option<LayerDigest>,
    /// What the earlier layers held, which counts towards the limits.
    pub so_far: Unpacked,
    pub max_bytes: u64,
    pub max_entries: u64,
}

/// A digest in the form `sha256:HEX`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum LayerDigest {
    AsStored(String),
    Decompressed(String),
}

fn malformed(error: io::Error) -> JobError {
    let cause: String = error.to_string().chars().take(200).collect();
    JobError::invalid(format!("it is not a whole tar archive, plain or compressed with gzip or zstd: {cause}"))
}

impl Job for UnpackLayer {
    const NAME: &'static str = "unpack_layer";
    /// What all the layers hold so far.
    type Output = Unpacked;

    fn run(self, mut fds: Vec<OwnedFd>) -> Result<Unpacked, JobError> {
        let file = File::from(fds.pop().ok_or_else(|| JobError::invalid("the layer's file is missing"))?);
        self.verify(&file)?;
        let root = File::open(&self.root).map_err(|error| JobError::io("cannot open the image's folder", &error))?;
        let mut unpacker = Unpacker {
            job: &self,
            root: Rc::new(root.into()),
            parent: None,
            written: HashSet::new(),
            total: self.so_far,
            buffer: vec![0; BUFFER_BYTES],
        };
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let inner = BufReader::with_capacity(BUFFER_BYTES, self.decompressed(&file).map_err(malformed)?);
        for entry in Archive::new(Metered { inner, allowance: &allowance }).entries().map_err(malformed)? {
            let entry = entry.map_err(malformed)?;
            allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
            unpacker.unpack(entry)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        Ok(unpacker.total)
    }
}

impl UnpackLayer {
    fn stored<'a>(&self, mut file: &'a File) -> io::Result<BufReader<io::Take<&'a File>>> {
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(BufReader::with_capacity(BUFFER_BYTES, file.take(self.length)))
    }

    /// The tar stream. The first bytes say how it is compressed, since archives do not always.
    fn decompressed<'a>(&self, file: &'a File) -> io::Result<Box<dyn Read + 'a>> {
        let mut stored = self.stored(file)?;
        Ok(match stored.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(stored)),
            // A frame, or one of those that a decoder skips.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::with_buffer(stored)?)
            }
            _ => Box::new(stored),
        })
    }

    fn verify(&self, file: &File) -> Result<(), JobError> {
        let (expected, mut content): (_, Box<dyn Read>) = match &self.digest {
            None => return Ok(()),
            Some(LayerDigest::AsStored(digest)) => (digest, Box::new(self.stored(file).map_err(malformed)?)),
            Some(LayerDigest::Decompressed(digest)) => (digest, self.decompressed(file).map_err(malformed)?),
        };
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; BUFFER_BYTES]);
        while let count @ 1.. = content.read(&mut buffer).map_err(malformed)? {
            hash.update(&buffer[..count]);
        }
        let found = format!("sha256:{}", hex::encode(hash.finalize()));
        if found != *expected {
            return Err(JobError::invalid(format!("it does not match its digest: its content has {found}")));
        }
        Ok(())
    }
}

struct Unpacker<'a> {
    job: &'a UnpackLayer,
    root: Rc<OwnedFd>,
    /// The folder of the last entry, which the next one usually shares.
    parent: Option<(PathBuf, Rc<OwnedFd>)>,
    /// This layer's entries and the folders above them, which its own whiteouts leave alone.
    written: HashSet<PathBuf>,
    total: Unpacked,
    buffer: Vec<u8>,
}

impl Unpacker<'_> {
    fn unpack(&mut self, mut entry: Entry<impl Read>) -> Result<(), JobError> {
        let kind = entry.header().entry_type();
        let mut sparse = if kind.is_file() { Sparse::of(&mut entry).map_err(malformed)? } else { None };
        self.count(sparse.as_ref().map_or(entry.size(), |sparse| sparse.size))?;
        let name = match sparse.as_mut().and_then(|sparse| sparse.name.take()) {
            Some(name) => name,
            None => entry.path().map_err(malformed)?.into_owned(),
        };
        let path = within_image(&name)?;
        let (mode, modified) = (entry.header().mode().unwrap_or(0o644), entry.header().mtime().unwrap_or_default());
        let link = entry.link_name().map_err(malformed)?.unwrap_or_default().into_owned();
        let (folder, last) = (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default());
        let whiteout = last.as_bytes().strip_prefix(WHITEOUT);
        if matches!(whiteout, Some(b"" | b"." | b"..")) {
            return Err(leads_outside(&name));
        }
        let made = match (whiteout, kind) {
            _ if last.is_empty() || kind == EntryType::XGlobalHeader => Ok(()),
            _ if last.as_bytes() == OPAQUE => self.empty(folder),
            (Some(hidden), _) => self.white_out(&folder.join(OsStr::from_bytes(hidden))),
            (None, EntryType::Directory) => self.make_folder(&path, mode),
            (None, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse) => match sparse {
                Some(sparse) => sparse.fill(&mut entry).and_then(|filled| self.write(&path, filled, mode, modified)),
                None => self.write(&path, &mut entry, mode, modified),
            },
            (None, EntryType::Symlink) => {
                self.replace(&path, |folder, name| rustix::fs::symlinkat(&link, folder, name))
            }
            (None, EntryType::Link) => self.link(&within_image(&link)?, &path),
            (None, _) => self.white_out(&path),
        };
        made.map_err(|error| JobError::io(format_args!("cannot unpack {}", name.display()), &error))?;
        io::copy(&mut entry, &mut io::sink()).map(drop).map_err(malformed)
    }

    fn count(&mut self, bytes: u64) -> Result<(), JobError> {
        self.total = Unpacked { entries: self.total.entries + 1, bytes: self.total.bytes.saturating_add(bytes) };
        let UnpackLayer { max_bytes, max_entries, .. } = *self.job;
        let excess = if self.total.entries > max_entries {
            format!("the image has more than {max_entries} entries (images.max_entries)")
        } else if self.total.bytes > max_bytes {
            format!(
                "the image is larger than {} MB unpacked (images.max_mb, or the disk's free space)",
                max_bytes >> 20
            )
        } else {
            return Ok(());
        };
        Err(JobError::new(JobErrorKind::TooLarge, excess))
    }

    fn open_folder(&self, path: &Path) -> rustix::io::Result<Rc<OwnedFd>> {
        if path.as_os_str().is_empty() {
            return Ok(self.root.clone());
        }
        let (flags, resolve) = (OFlags::PATH | OFlags::DIRECTORY, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
        // The kernel gives up on a `..` in a link if anything on the machine is renamed or mounted meanwhile.
        let attempts = std::iter::repeat_with(|| rustix::fs::openat2(&self.root, path, flags, Mode::empty(), resolve));
        attempts.take(100).find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN)).map(Rc::new)
    }

    /// Opens the folder that holds `path`, and makes it if the layer has no entry for it.
    fn parent_of(&mut self, path: &Path) -> io::Result<Rc<OwnedFd>> {
        let folder = path.parent().unwrap_or(path);
        if let Some((_, opened)) = self.parent.as_ref().filter(|(known, _)| known == folder) {
            return Ok(opened.clone());
        }
        let opened = match self.open_folder(folder) {
            Err(Errno::NOENT) => {
                self.count(0).map_err(io::Error::other)?;
                rustix::fs::mkdirat(self.parent_of(folder)?, folder.file_name().unwrap_or_default(), Mode::from(0o755))
                    .map_err(|_| {
                        io::Error::other(format!("{} is a link that leads nowhere in the image", folder.display()))
                    })?;
                self.open_folder(folder)?
            }
            opened => opened?,
        };
        Ok(self.parent.insert((folder.to_owned(), opened)).1.clone())
    }

    /// Makes an entry with `make`, in place of whatever is there.
    fn replace<T>(&mut self, path: &Path, make: impl Fn(&OwnedFd, &OsStr) -> rustix::io::Result<T>) -> io::Result<T> {
        let (folder, name) = (self.parent_of(path)?, path.file_name().unwrap_or_default());
        for ancestor in path.ancestors() {
            if !self.written.insert(ancestor.to_owned()) {
                break;
            }
        }
        match make(&folder, name) {
            Err(Errno::EXIST) => self.remove(&folder, name)?,
            made => return Ok(made?),
        }
        Ok(make(&folder, name)?)
    }

    fn remove(&mut self, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        self.parent = None;
        match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => fs::remove_dir_all(through(folder).join(name)),
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn make_folder(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        self.replace(path, |folder, name| {
            if !is_folder(folder, name) {
                rustix::fs::mkdirat(folder, name, Mode::RWXU)?;
            }
            rustix::fs::chmodat(folder, name, Mode::from(mode & 0o1777 | 0o700), AtFlags::empty())
        })
    }

    fn write(&mut self, path: &Path, mut content: impl Read, mode: u32, modified: u64) -> io::Result<()> {
        let (flags, mode) = (OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode & 0o777 | 0o600);
        let mut file =
            File::from(self.replace(path, |folder, name| rustix::fs::openat(folder, name, flags, mode.into()))?);
        while let count @ 1.. = content.read(&mut self.buffer)? {
            file.write_all(&self.buffer[..count])?;
        }
        // A cell's umask has taken these away.
        if mode & 0o022 != 0 {
            rustix::fs::fchmod(&file, mode.into())?;
        }
        // Python checks its compiled files against these times.
        let time = Timespec { tv_sec: modified.try_into().unwrap_or_default(), tv_nsec: 0 };
        Ok(rustix::fs::futimens(&file, &Timestamps { last_access: time, last_modification: time })?)
    }

    fn link(&mut self, original: &Path, path: &Path) -> io::Result<()> {
        if original == path {
            return Ok(());
        }
        let from = self.open_folder(original.parent().unwrap_or(original))?;
        let original = original.file_name().unwrap_or_default();
        self.replace(path, |folder, name| rustix::fs::linkat(&from, original, folder, name, AtFlags::empty()))
    }

    /// Removes what earlier layers put at `path`.
    fn white_out(&mut self, path: &Path) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        let folder = match self.open_folder(path.parent().unwrap_or(path)) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
            opened => opened?,
        };
        if !self.written.contains(path) {
            return self.remove(&folder, name);
        }
        if is_folder(&folder, name) { self.empty(path) } else { Ok(()) }
    }

    /// Removes what earlier layers put in the folder `path`.
    fn empty(&mut self, path: &Path) -> io::Result<()> {
        let folder = match self.open_folder(path) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
            opened => opened?,
        };
        let names =
            fs::read_dir(through(&folder))?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        drop(folder);
        names.into_iter().try_for_each(|name| self.white_out(&path.join(name)))
    }
}

/// A path that leads to an open folder.
fn through(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

/// Whether `name` is a folder, and not a link to one.
fn is_folder(folder: &OwnedFd, name: &OsStr) -> bool {
    let status = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW);
    status.is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Directory)
}

/// An entry's name as a path from the top of the image, which is empty for the top itself.
fn within_image(name: &Path) -> Result<PathBuf, JobError> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(leads_outside(name));
    }
    Ok(name.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

fn leads_outside(name: &Path) -> JobError {
    JobError::invalid(format!("the path {} leads outside the image", name.display()))
}
