//! Mounting by descriptor, so that no path is looked up twice and no symbolic link is followed.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use serde::{Deserialize, Serialize};

use super::{checked, new_fd};

/// Opens `path` itself, even if it is a link. A link anywhere before it is an error.
pub(crate) fn locate(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?)
}

/// Like [`locate`], but makes the folder, and its parents, if it is missing.
pub(crate) fn make_folder(path: &Path) -> io::Result<OwnedFd> {
    locate_or_make(path, true, 0o755)
}

/// Like [`make_folder`], for something to mount on. Other views see it bare, and must not read it as an empty one.
pub(crate) fn mount_point(path: &Path, folder: bool) -> io::Result<OwnedFd> {
    locate_or_make(path, folder, if folder { 0o111 } else { 0 })
}

fn locate_or_make(path: &Path, folder: bool, mode: u32) -> io::Result<OwnedFd> {
    let (parent, name) = match (locate(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => (parent, name),
        (located, ..) => return located,
    };
    let (parent, mode) = (make_folder(parent)?, Mode::from_bits_truncate(mode));
    match if folder { mkdirat(parent, name, mode) } else { mknodat(parent, name, SFlag::S_IFREG, mode, 0) } {
        Ok(()) | Err(Errno::EEXIST) => locate(path),
        Err(error) => Err(error.into()),
    }
}

/// A detached copy of the mounts at and beneath `place`.
pub(crate) fn clone_tree(place: impl AsFd) -> io::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE) as u32;
    // SAFETY: the path is a static C string, and the call returns a new descriptor.
    unsafe { new_fd(libc::syscall(libc::SYS_open_tree, place.as_fd().as_raw_fd(), c"".as_ptr(), flags)) }
}

pub(crate) fn attach(tree: impl AsFd, place: impl AsFd) -> io::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let (tree, place) = (tree.as_fd().as_raw_fd(), place.as_fd().as_raw_fd());
    // SAFETY: both paths are static C strings.
    checked(unsafe { libc::syscall(libc::SYS_move_mount, tree, c"".as_ptr(), place, c"".as_ptr(), flags) }).map(drop)
}

/// Sets `attributes` on a whole tree, and cuts it off from mounts made elsewhere.
pub(crate) fn restrict_tree(tree: impl AsFd, attributes: u64) -> io::Result<()> {
    set_attributes(tree, attributes, 0, libc::AT_RECURSIVE)
}

/// Shifts the owners in a detached tree by the maps of the user namespace `ids`.
pub(crate) fn map_owners(tree: impl AsFd, ids: impl AsFd) -> io::Result<()> {
    set_attributes(tree, libc::MOUNT_ATTR_IDMAP, ids.as_fd().as_raw_fd() as u64, libc::AT_RECURSIVE)
}

/// Makes one mount read-only, and leaves those beneath it as they are.
pub(crate) fn seal(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, libc::MOUNT_ATTR_RDONLY, 0, 0)
}

fn set_attributes(mount: impl AsFd, attr_set: u64, userns_fd: u64, flags: i32) -> io::Result<()> {
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd };
    let (fd, flags, size) = (mount.as_fd().as_raw_fd(), flags | libc::AT_EMPTY_PATH, size_of_val(&change));
    // SAFETY: the path is a static C string, and `change` is `size` bytes long and outlives the call.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &change, size) }).map(drop)
}

/// Which file a path leads to, and through which mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub file: (u32, u32, u64),
    pub mount: u64,
    pub is_mount_point: bool,
    pub is_folder: bool,
    pub is_link: bool,
}

/// Opens nothing, and does not follow a final link. An empty `path` means `folder` itself.
pub(crate) fn identify(folder: impl AsFd, path: &Path) -> io::Result<Identity> {
    let flags = libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    let wanted = libc::STATX_TYPE | libc::STATX_INO | libc::STATX_MNT_ID;
    // SAFETY: all zeroes is a valid `statx`.
    let mut status: libc::statx = unsafe { std::mem::zeroed() };
    let folder = folder.as_fd().as_raw_fd();
    // SAFETY: the path and `status` outlive the call.
    path.with_nix_path(|path| checked(unsafe { libc::statx(folder, path.as_ptr(), flags, wanted, &mut status) }))??;
    let kind = u32::from(status.stx_mode) & libc::S_IFMT;
    Ok(Identity {
        file: (status.stx_dev_major, status.stx_dev_minor, status.stx_ino),
        mount: status.stx_mnt_id,
        is_mount_point: status.stx_attributes & libc::STATX_ATTR_MOUNT_ROOT as u64 != 0,
        is_folder: kind == libc::S_IFDIR,
        is_link: kind == libc::S_IFLNK,
    })
}

pub(crate) fn identify_fd(fd: impl AsFd) -> io::Result<Identity> {
    identify(fd, Path::new(""))
}
