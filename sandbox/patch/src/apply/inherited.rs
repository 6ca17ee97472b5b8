//! Moves a folder that an overlay refuses to rename, because some of it is in a lower layer.

use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::attributes;
use super::place::{HANDLE, MAX_DEPTH, Place, chmod, kind, names};

/// Makes a new folder at `to` that is like the one at `from`, and moves everything into it. The old one is left empty.
///
/// If this is cut short, each file is in one of the two, and merging them gives the folder back.
pub(super) fn move_contents(from: &Place, to: (&OwnedFd, &OsStr), depth: usize) -> io::Result<()> {
    let source = File::from(fs::openat(&from.folder, from.name, HANDLE | OFlags::DIRECTORY, Mode::empty())?);
    let (before, source) = (source.metadata()?, OwnedFd::from(source));
    if before.mode() & 0o700 != 0o700 {
        chmod(&source, before.mode() | 0o700)?;
    }
    fs::mkdirat(to.0, to.1, Mode::RWXU)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let target = fs::openat(to.0, to.1, flags, Mode::empty())?;
    for name in names(&source)? {
        match fs::renameat(&source, &name, &target, &name) {
            Ok(()) | Err(Errno::NOENT) => {}
            // Moving a folder to another parent also takes the right to write it.
            Err(error @ (Errno::XDEV | Errno::ACCESS)) => {
                let inner = Place { folder: source.try_clone()?, name: &name };
                if depth == MAX_DEPTH || inner.stat(&name)?.is_none_or(|found| kind(&found) != FileType::Directory) {
                    return Err(error.into());
                }
                move_contents(&inner, (&target, &name), depth + 1)?;
                fs::unlinkat(&source, &name, AtFlags::REMOVEDIR)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    let folder = File::from(target.try_clone()?);
    attributes::copy(from, &folder)?;
    folder.set_times(FileTimes::new().set_modified(before.modified()?))?;
    chmod(&target, before.mode())
}
