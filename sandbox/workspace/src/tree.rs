//! Reads a folder that commands may be changing, without ever following a symlink out of it.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, StatxFlags},
    io::Errno,
};

use crate::{
    entry::{Content, Entry, Stamp},
    path::RelPath,
};

pub(crate) struct Tree {
    path: PathBuf,
    fd: OwnedFd,
}

/// A folder held open, so that looking at its names costs no path walk.
pub(crate) struct OpenFolder(OwnedFd);

impl Tree {
    pub fn open(path: &Path) -> io::Result<Self> {
        let fd = rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { path: path.to_owned(), fd })
    }

    pub fn absolute(&self, path: &RelPath) -> PathBuf {
        self.path.join(path.as_path())
    }

    fn open_at(&self, path: &RelPath, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let path = if path.is_root() { b"." } else { path.as_bytes() };
        rustix::fs::openat2(&self.fd, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }

    pub fn folder(&self, path: &RelPath) -> io::Result<OpenFolder> {
        Ok(OpenFolder(self.open_at(path, OFlags::RDONLY | OFlags::DIRECTORY)?))
    }

    /// Opens a regular file. Something else may have taken its place, and a pipe must not hold us up.
    pub fn file(&self, path: &RelPath) -> io::Result<File> {
        let file = File::from(self.open_at(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is no longer a regular file")) }
    }

    pub fn stamp(&self, path: &RelPath) -> io::Result<Option<Stamp>> {
        present(self.open_at(path, OFlags::PATH | OFlags::NOFOLLOW).and_then(rustix::fs::fstat))
    }

    /// When the file was made, if its filesystem records that.
    pub fn birth(&self, path: &RelPath) -> Option<i64> {
        let file = self.open_at(path, OFlags::PATH | OFlags::NOFOLLOW).ok()?;
        let found = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok()?;
        let time = (found.stx_mask & StatxFlags::BTIME.bits() != 0).then_some(found.stx_btime)?;
        Some(time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into()))
    }

    pub fn has(&self, path: &RelPath) -> bool {
        matches!(self.stamp(path), Ok(Some(_)))
    }

    pub fn has_folder(&self, path: &RelPath) -> bool {
        matches!(self.stamp(path), Ok(Some(stamp)) if stamp.is_folder())
    }

    /// Whether another filesystem is mounted at `path`, or on the way there.
    pub fn is_mounted_over(&self, path: &RelPath) -> bool {
        let (flags, resolve) = (OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        let opened =
            rustix::fs::openat2(&self.fd, path.as_bytes(), flags, Mode::empty(), resolve | ResolveFlags::NO_XDEV);
        opened.is_err_and(|error| error == Errno::XDEV)
    }

    /// What stands at `path`, which `stamp` describes. A file's bytes are read only if `hashed`.
    pub fn observe(&self, path: &RelPath, stamp: &Stamp, hashed: bool) -> io::Result<Entry> {
        let mode = stamp.mode();
        match stamp.kind() {
            FileType::Directory => Ok(Entry::Folder { mode }),
            FileType::RegularFile if hashed => {
                Ok(Entry::File { mode, content: Content::copy(self.file(path)?.take(stamp.size), io::sink())? })
            }
            FileType::RegularFile => Ok(Entry::File { mode, content: Content::unread(stamp) }),
            FileType::Symlink => {
                let link = self.open_at(path, OFlags::PATH | OFlags::NOFOLLOW)?;
                Ok(Entry::Symlink { target: rustix::fs::readlinkat(link, "", Vec::new())?.into_bytes() })
            }
            _ => Err(io::Error::other("it is a socket, a pipe or a device")),
        }
    }

    /// Everything directly in a folder.
    pub fn children(&self, path: &RelPath) -> io::Result<Vec<(RelPath, Stamp)>> {
        let folder = self.folder(path)?;
        let mut children = Vec::new();
        for name in folder.names()? {
            children.extend(folder.stamp_of(&name)?.map(|stamp| (path.join(&name), stamp)));
        }
        Ok(children)
    }
}

impl AsFd for OpenFolder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl OpenFolder {
    pub fn stamp(&self) -> io::Result<Stamp> {
        Ok(rustix::fs::fstat(&self.0)?.into())
    }

    pub fn stamp_of(&self, name: &[u8]) -> io::Result<Option<Stamp>> {
        present(rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    pub fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push(name.to_vec());
            }
        }
        Ok(names)
    }
}

fn present(stat: rustix::io::Result<rustix::fs::Stat>) -> io::Result<Option<Stamp>> {
    match stat {
        Ok(stat) => Ok(Some(stat.into())),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
