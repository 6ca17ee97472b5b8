//! Reaches files without following symlinks, so that a racing process cannot redirect a checked path.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// The kernel's own limits on one lookup.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
/// Each level of a tree being removed holds a descriptor and a stack frame.
pub(super) const MAX_DEPTH: usize = 512;
pub(super) const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// `path`, taken from the absolute folder `base`, with every symlink and `..` resolved. Its tail may be missing.
pub fn resolve(base: &Path, path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(Errno::NAMETOOLONG.into());
    }
    let reversed = |path: &Path| path.components().rev().map(|part| part.as_os_str().to_owned()).collect::<Vec<_>>();
    let mut pending = reversed(&base.join(path));
    let mut resolved = PathBuf::from("/");
    let mut links = 0;
    while let Some(part) = pending.pop() {
        match part.as_bytes() {
            b"." => {}
            b".." => drop(resolved.pop()),
            b"/" => resolved.push("/"),
            _ => {
                resolved.push(part);
                match fs::readlink(&resolved, Vec::new()) {
                    Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                    Ok(target) => {
                        links += 1;
                        resolved.pop();
                        pending.extend(reversed(Path::new(OsStr::from_bytes(target.as_bytes()))));
                    }
                    Err(Errno::INVAL | Errno::NOENT | Errno::NOTDIR) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }
    Ok(resolved)
}

/// Opens a regular file for reading. A symlink anywhere in `resolved` is an error, and a FIFO does not block.
pub fn open_file(resolved: &Path) -> io::Result<File> {
    let place = Place::open(resolved)?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(&place.folder, place.name, flags, Mode::empty())?;
    match FileType::from_raw_mode(fs::fstat(&file)?.st_mode) {
        FileType::RegularFile => Ok(file.into()),
        FileType::Directory => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
    }
}

/// A name in an open folder.
pub(super) struct Place<'a> {
    pub folder: OwnedFd,
    pub name: &'a OsStr,
}

impl<'a> Place<'a> {
    pub fn open(path: &'a Path) -> io::Result<Self> {
        let unresolved = || io::Error::new(io::ErrorKind::InvalidInput, "not a resolved absolute path");
        let mut parts = path.components();
        let (Some(Component::RootDir), Some(Component::Normal(name))) = (parts.next(), parts.next_back()) else {
            return Err(unresolved());
        };
        let mut folder = fs::open("/", HANDLE, Mode::empty())?;
        for part in parts {
            let Component::Normal(part) = part else { return Err(unresolved()) };
            folder = fs::openat(&folder, part, HANDLE | OFlags::DIRECTORY, Mode::empty())?;
        }
        Ok(Self { folder, name })
    }

    /// What `name` is in this folder, if anything.
    pub fn stat(&self, name: impl AsRef<OsStr>) -> io::Result<Option<Stat>> {
        stat(&self.folder, name.as_ref())
    }

    /// Creates a file in this folder, under a name that is not taken.
    pub fn create(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, name, flags, permitted(mode))?.into())
    }

    pub fn rename(&self, from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::renameat(&self.folder, from.as_ref(), &self.folder, to.as_ref())?)
    }

    /// Gives what was set aside as `sibling` its name back, if it is still there, and overwrites nothing in doing so.
    pub fn put_back(&self, sibling: &str) -> io::Result<()> {
        move_beside((&self.folder, sibling.as_ref()), (&self.folder, self.name), 0)
    }

    pub fn remove_if_empty(&self) -> io::Result<()> {
        match fs::unlinkat(&self.folder, self.name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY) => Ok(()),
            other => Ok(other?),
        }
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let handle = fs::openat(&self.folder, self.name, HANDLE, Mode::empty())?;
        if FileType::from_raw_mode(fs::fstat(&handle)?.st_mode) == FileType::Symlink {
            return Err(Errno::LOOP.into());
        }
        chmod(&handle, mode)
    }

    /// Removes `name` with all that is in it, even where this folder has since been made read-only.
    pub fn discard(&self, name: &str) -> io::Result<()> {
        match remove_tree(&self.folder, name.as_ref(), 0) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let mode = fs::fstat(&self.folder)?.st_mode;
                chmod(&self.folder, mode | 0o700)?;
                remove_tree(&self.folder, name.as_ref(), 0).and(chmod(&self.folder, mode))
            }
            other => other,
        }
    }
}

/// Setuid and setgid are dropped: on an attached folder they would take effect on the host.
pub(super) fn permitted(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o1777)
}

/// `fchmod` refuses an `O_PATH` handle, and no other handle can be had on a file that is not readable.
pub(super) fn chmod(handle: &OwnedFd, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), permitted(mode))?)
}

fn remove_tree(parent: &OwnedFd, name: &OsStr, depth: usize) -> io::Result<()> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) if depth < MAX_DEPTH => {}
        Err(Errno::NOENT) => return Ok(()),
        other => return Ok(other?),
    }
    let folder = fs::openat(parent, name, HANDLE | OFlags::DIRECTORY, Mode::empty())?;
    if fs::fstat(&folder)?.st_mode & 0o700 != 0o700 {
        chmod(&folder, 0o700)?;
    }
    for child in names(&folder)? {
        remove_tree(&folder, &child, depth + 1)?;
    }
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// Moves a name in one folder to a name in another. If that is taken, two folders are merged, and anything else gets
/// `.recovered` added to its name.
fn move_beside(from: (&OwnedFd, &OsStr), to: (&OwnedFd, &OsStr), depth: usize) -> io::Result<()> {
    let Some(moving) = stat(from.0, from.1)? else { return Ok(()) };
    let is_folder = |stat: &Stat| kind(stat) == FileType::Directory;
    if depth < MAX_DEPTH && is_folder(&moving) && stat(to.0, to.1)?.as_ref().is_some_and(is_folder) {
        let open =
            |(parent, name): (&OwnedFd, &OsStr)| fs::openat(parent, name, HANDLE | OFlags::DIRECTORY, Mode::empty());
        let (source, target) = (open(from)?, open(to)?);
        for child in names(&source)? {
            move_beside((&source, &child), (&target, &child), depth + 1)?;
        }
        return Ok(fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)?);
    }
    let mut name = to.1.to_owned();
    while stat(to.0, &name)?.is_some() {
        name.push(".recovered");
    }
    Ok(fs::renameat(from.0, from.1, to.0, &name)?)
}

pub(super) fn names(folder: &OwnedFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::Dir::new(fs::openat(folder.as_fd(), ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)? {
        names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
    }
    names.retain(|name| name != "." && name != "..");
    Ok(names)
}

fn stat(folder: &OwnedFd, name: &OsStr) -> io::Result<Option<Stat>> {
    match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}
