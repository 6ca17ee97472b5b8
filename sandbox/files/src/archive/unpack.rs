//! Lays a tar archive over the workspace, whole or not at all.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::bufread::GzDecoder;
use serde::{Deserialize, Serialize};
use tar::{Archive, Entry, EntryType};
use tollgate_patch::{Bulk, open_file};

use super::sparse::Sparse;
use crate::transfer::{inside, receive};
use crate::{Job, JobError, JobErrorKind};

/// The most that may be read between two entries' data. The tar reader keeps long names and attributes in memory,
/// whatever size they claim.
pub(super) const MAX_HEADER_BYTES: u64 = 2 << 20;
/// The room allowed for each entry's header, long name and padding.
const ENTRY_OVERHEAD_BYTES: u64 = 2048;

/// The job that unpacks a tar archive, which may be gzipped. It takes its pipes as [`crate::WriteFile`] does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unpack {
    pub workspace: PathBuf,
    pub journal: PathBuf,
    /// The most that the files may hold once unpacked.
    pub max_bytes: u64,
    pub max_entries: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unpacked {
    pub entries: u64,
    pub bytes: u64,
}

fn malformed(error: io::Error) -> JobError {
    let cause: String = error.to_string().chars().take(200).collect();
    JobError::invalid(format!("the body is not a whole tar or tar.gz archive: {cause}"))
}

impl Job for Unpack {
    const NAME: &'static str = "unpack";
    type Output = Unpacked;

    fn run(self, fds: Vec<OwnedFd>) -> Result<Unpacked, JobError> {
        let overhead = self.max_entries.saturating_add(8).saturating_mul(ENTRY_OVERHEAD_BYTES);
        let max_stream = self.max_bytes.saturating_add(overhead);
        let (body, _) = receive(fds, &self.journal, max_stream)?;
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let inner = decompressed(body).map_err(malformed)?.take(max_stream);
        let mut archive = Archive::new(Metered { inner, allowance: &allowance });
        let changes = Bulk::begin(&self.journal)?;
        let mut unpacker = Unpacker { job: &self, changes, total: Unpacked::default(), folder_modes: Vec::new() };
        for entry in archive.entries().map_err(malformed)? {
            let entry = entry.map_err(malformed)?;
            allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
            unpacker.unpack(entry)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        // Reading on to the end checks gzip's checksum, and an end marker shows that no entries were cut off.
        if io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(malformed)? == 0 {
            return Err(malformed(io::Error::other("its end marker is missing")));
        }
        unpacker.finish()
    }
}

fn decompressed(body: File) -> io::Result<Box<dyn Read>> {
    let mut body = BufReader::with_capacity(64 << 10, body);
    let is_gzip = body.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    Ok(if is_gzip { Box::new(GzipMembers(Some(GzDecoder::new(body)))) } else { Box::new(body) })
}

/// A reader of gzip streams that follow each other. It stops at the zeros with which bsdtar pads what it writes to a
/// pipe.
struct GzipMembers(Option<GzDecoder<BufReader<File>>>);

impl Read for GzipMembers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let has_more = member.get_mut().fill_buf()?.first().is_some_and(|byte| *byte != 0);
            self.0 = match self.0.take() {
                Some(finished) if has_more => Some(GzDecoder::new(finished.into_inner())),
                _ => None,
            };
        }
        Ok(0)
    }
}

/// A reader that fails once it has read more than `allowance`.
pub(super) struct Metered<'a, R> {
    pub inner: R,
    pub allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too large"))?);
        Ok(count)
    }
}

struct Unpacker<'a> {
    job: &'a Unpack,
    changes: Bulk,
    total: Unpacked,
    /// The folders' modes, which are set last because a folder may be read-only.
    folder_modes: Vec<(PathBuf, u32)>,
}

impl Unpacker<'_> {
    fn unpack(&mut self, mut entry: Entry<impl Read>) -> Result<(), JobError> {
        let is_file = entry.header().entry_type().is_file();
        let mut sparse = if is_file { Sparse::of(&mut entry).map_err(malformed)? } else { None };
        self.count(1, sparse.as_ref().map_or(entry.size(), |sparse| sparse.size))?;
        let name = match sparse.as_mut().and_then(|sparse| sparse.name.take()) {
            Some(name) => name,
            None => entry.path().map_err(malformed)?.into_owned(),
        };
        let Some(path) = self.place(&name)? else { return Ok(()) };
        let mode = entry.header().mode().map_err(malformed)?;
        // Build tools compare these times.
        let modified =
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime().unwrap_or_default()));
        let link = entry.link_name().map_err(malformed)?.unwrap_or_default().into_owned();
        let failed = |error| JobError::io(format_args!("cannot unpack {}", name.display()), &error);
        match entry.header().entry_type() {
            EntryType::Directory => {
                self.changes.make_dir(&path)?;
                self.folder_modes.push((path, mode));
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => match sparse {
                Some(sparse) => self.changes.write(&path, sparse.fill(entry).map_err(malformed)?, mode, modified)?,
                None => self.changes.write(&path, entry, mode, modified)?,
            },
            EntryType::Symlink => self.changes.symlink(&path, &link)?,
            EntryType::Link => {
                let original = inside(&self.job.workspace, &self.changes.find(&self.job.workspace.join(&link)))?;
                let original = open_file(&self.changes.find(&original)).map_err(failed)?;
                let size = original.metadata().map_err(failed)?.len();
                self.count(0, size)?;
                self.changes.write(&path, original.take(size), mode, modified)?;
            }
            _ => io::copy(&mut entry, &mut io::sink()).map(drop).map_err(malformed)?,
        }
        Ok(())
    }

    /// The path that an entry is written to, or `None` for the top folder itself. The applier later refuses to pass
    /// through a symlink.
    fn place(&self, name: &Path) -> Result<Option<PathBuf>, JobError> {
        let mut path = self.job.workspace.clone();
        for part in name.components() {
            match part {
                Component::Normal(part) => path.push(part),
                Component::CurDir => {}
                _ => {
                    return Err(JobError::invalid(format!("the entry {} leads outside the workspace", name.display())));
                }
            }
        }
        Ok((path != self.job.workspace).then_some(path))
    }

    fn count(&mut self, entries: u64, bytes: u64) -> Result<(), JobError> {
        self.total = Unpacked { entries: self.total.entries + entries, bytes: self.total.bytes.saturating_add(bytes) };
        let Unpack { max_bytes, max_entries, .. } = *self.job;
        if self.total.entries > max_entries || self.total.bytes > max_bytes {
            let message =
                format!("the archive is over the limit of {max_entries} entries or {max_bytes} bytes unpacked");
            return Err(JobError::new(JobErrorKind::TooLarge, message));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Unpacked, JobError> {
        for (path, mode) in self.folder_modes.iter().rev() {
            self.changes.set_mode(path, *mode)?;
        }
        self.changes.commit()?;
        Ok(self.total)
    }
}
