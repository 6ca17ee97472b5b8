//! Makes items in a new folder that nothing else writes.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, XattrFlags};

use super::item::{Item, Kind};
use crate::{
    entry::TICK,
    path::RelPath,
    tree::{OpenFolder, Tree},
};

pub(super) struct Builder {
    tree: Tree,
    /// The folder that was last written in.
    parent: Option<(RelPath, OpenFolder)>,
    /// The folders and the hard links, which are completed last.
    unfinished: Vec<(RelPath, Item)>,
}

impl Builder {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { tree: Tree::open(folder)?, parent: None, unfinished: Vec::new() })
    }

    fn parent_of(&mut self, path: &RelPath) -> io::Result<&OpenFolder> {
        let folder = path.split().0;
        let open = match self.parent.take().filter(|(known, _)| *known == folder) {
            Some((_, open)) => open,
            None => self.tree.folder(&folder)?,
        };
        Ok(&self.parent.insert((folder, open)).1)
    }

    /// Opens a file for writing, and makes it if this is the first time. Pass it to [`finish_file`] when it is whole.
    pub fn file(&mut self, path: &RelPath) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(self.parent_of(path)?, path.split().1, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Makes an item that has no bytes to write. Its folder must have been added before.
    pub fn add(&mut self, path: &RelPath, item: &Item) -> io::Result<()> {
        let (name, mode) = (path.split().1, Mode::from_raw_mode(item.mode));
        match &item.kind {
            Kind::File { .. } => return finish_file(&self.file(path)?, item),
            Kind::Folder => fs::mkdirat(self.parent_of(path)?, name, Mode::RWXU)?,
            Kind::HardLink { .. } => {}
            Kind::Symlink { target } => fs::symlinkat(&target[..], self.parent_of(path)?, name)?,
            Kind::Whiteout => return Ok(fs::mknodat(self.parent_of(path)?, name, FileType::CharacterDevice, mode, 0)?),
            Kind::Pipe | Kind::Socket => {
                let kind = if item.kind == Kind::Pipe { FileType::Fifo } else { FileType::Socket };
                fs::mknodat(self.parent_of(path)?, name, kind, mode, 0)?;
                fs::chmodat(self.parent_of(path)?, name, mode, AtFlags::empty())?;
            }
        }
        if matches!(item.kind, Kind::Folder | Kind::HardLink { .. }) {
            self.unfinished.push((path.clone(), item.clone()));
            return Ok(());
        }
        Ok(fs::utimensat(self.parent_of(path)?, name, &times(item), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Makes the hard links, and gives the folders their modes and times. Returns the finished tree.
    pub fn finish(self) -> io::Result<Tree> {
        for (path, item) in &self.unfinished {
            if let Kind::HardLink { to } = &item.kind {
                let (from, into) = (self.tree.folder(&to.split().0)?, self.tree.folder(&path.split().0)?);
                fs::linkat(from, to.split().1, into, path.split().1, AtFlags::empty())?;
            }
        }
        // From the inside out, since a folder's mode may close it.
        for (path, item) in self.unfinished.iter().rev().filter(|(_, item)| item.kind == Kind::Folder) {
            set_details(self.tree.folder(path)?, item)?;
        }
        // Whatever changes a file from now on must give it a later time than it has.
        std::thread::sleep(2 * TICK + TICK / 10);
        Ok(self.tree)
    }
}

/// Gives a file whose bytes have been written its size, attributes, mode and time.
pub(super) fn finish_file(file: &File, item: &Item) -> io::Result<()> {
    if let Kind::File { size, .. } = item.kind
        && file.metadata()?.len() != size
    {
        file.set_len(size)?;
    }
    set_details(file, item)
}

fn set_details(file: impl AsFd, item: &Item) -> io::Result<()> {
    for (name, value) in &item.attributes {
        fs::fsetxattr(&file, OsStr::from_bytes(name), value, XattrFlags::empty())?;
    }
    fs::fchmod(&file, Mode::from_raw_mode(item.mode))?;
    Ok(fs::futimens(&file, &times(item))?)
}

fn times(item: &Item) -> Timestamps {
    const SECOND: i64 = 1_000_000_000;
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec {
            tv_sec: item.modified.div_euclid(SECOND),
            tv_nsec: item.modified.rem_euclid(SECOND),
        },
    }
}
