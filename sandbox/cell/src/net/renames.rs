//! Notices the folders that commands try to rename on an overlay, which refuses that for those of its lower layers.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};

use super::channel::{CaptureEvent, EventSender};
use crate::sys::seccomp::{DeferredCall, InterceptedCall};

const MAX_FOLDERS: usize = 1024;
/// The path that is reported when any folder may have been renamed.
pub const UNKNOWN: &str = "/";

/// The folders that a rehearsal has reported so far. Their renames leave no trace in its layer.
#[derive(Default)]
pub struct Renames(HashSet<PathBuf>);

impl Renames {
    /// Tells the worker about each folder that `call` would rename, unless it knows already.
    pub fn note(&mut self, call: &InterceptedCall, proc_dir: BorrowedFd, sender: &EventSender) {
        if self.0.contains(Path::new(UNKNOWN)) {
            return;
        }
        for named in moved(call) {
            let folder = open_folder(call, proc_dir, named)
                .and_then(|folder| readlinkat(proc_dir, format!("self/fd/{}", folder.as_raw_fd()).as_str()));
            let folder = match folder.map(PathBuf::from) {
                Ok(folder) if self.0.len() < MAX_FOLDERS => folder,
                Err(Errno::ENOENT | Errno::ENOTDIR) => continue,
                _ => UNKNOWN.into(),
            };
            if self.0.insert(folder.clone()) {
                sender.send_blocking(&CaptureEvent::Renamed(folder.into_os_string().into_vec()));
            }
        }
    }
}

/// A command's rename of a folder on an overlay. The command waits for the answer.
pub struct FolderRename {
    pub call: DeferredCall,
    /// The caller's mount namespace, in which the paths are absolute.
    pub mounts: OwnedFd,
    pub from: PathBuf,
    pub to: PathBuf,
    pub flags: u32,
}

impl FolderRename {
    /// `None` if the call moves no such folder, so that the kernel needs no help with it.
    pub fn of(call: &InterceptedCall, proc_dir: BorrowedFd) -> Option<Self> {
        let is_on_overlay =
            |folder| fstatfs(folder).is_ok_and(|found| found.filesystem_type() == OVERLAYFS_SUPER_MAGIC);
        if !moved(call).into_iter().any(|named| open_folder(call, proc_dir, named).is_ok_and(is_on_overlay)) {
            return None;
        }
        let ([from, to], flags) = arguments(call);
        let (from, to) = (absolute(call, proc_dir, from).ok()?, absolute(call, proc_dir, to).ok()?);
        let mounts = format!("{}/ns/mnt", call.thread());
        let mounts = openat(proc_dir, mounts.as_str(), OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        call.check_waiting().ok()?;
        Some(Self { call: call.defer().ok()?, mounts, from, to, flags })
    }
}

/// A path as a system call names it: the descriptor of its starting folder, and the address of its text.
type Named = (i32, u64);

/// The old and the new path of a rename, and its flags.
fn arguments(call: &InterceptedCall) -> ([Named; 2], u32) {
    let pair = |first| (call.argument(first) as i32, call.argument(first + 1));
    match call.number() {
        libc::SYS_renameat2 => ([pair(0), pair(2)], call.argument(4) as u32),
        libc::SYS_renameat => ([pair(0), pair(2)], 0),
        _ => ([0, 1].map(|index| (libc::AT_FDCWD, call.argument(index))), 0),
    }
}

/// The paths that the call moves.
fn moved(call: &InterceptedCall) -> Vec<Named> {
    let ([from, to], flags) = arguments(call);
    if flags & libc::RENAME_EXCHANGE == 0 { vec![from] } else { vec![from, to] }
}

/// The path, from the root of the caller's mounts, that it named.
fn absolute(call: &InterceptedCall, proc_dir: BorrowedFd, (start, address): Named) -> nix::Result<PathBuf> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let named = CStr::from_bytes_until_nul(call.read(address, &mut buffer)?).map_err(|_| Errno::ENAMETOOLONG)?;
    // `Path` would drop such an ending, and so name a folder where the kernel finds none.
    if named.is_empty() || named == c"." || named.to_bytes().ends_with(b"/.") {
        return Err(Errno::ENOENT);
    }
    let mut path = PathBuf::from(OsStr::from_bytes(named.to_bytes()));
    let thread = call.thread();
    if path.is_relative() {
        let link = if start == libc::AT_FDCWD { format!("{thread}/cwd") } else { format!("{thread}/fd/{start}") };
        path = Path::new(&readlinkat(proc_dir, link.as_str())?).join(path);
    }
    // Through these, a path would mean this process's descriptors and not the caller's.
    if path.starts_with("/proc") || path.starts_with("/dev/fd") {
        return Err(Errno::ELOOP);
    }
    Ok(path)
}

/// Opens the folder that the caller named, in its mounts.
fn open_folder(call: &InterceptedCall, proc_dir: BorrowedFd, named: Named) -> nix::Result<OwnedFd> {
    let path = absolute(call, proc_dir, named)?;
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let root = openat(proc_dir, format!("{}/root", call.thread()).as_str(), flags, Mode::empty())?;
    openat2(root, &path, OpenHow::new().flags(flags | OFlag::O_NOFOLLOW).resolve(ResolveFlag::RESOLVE_IN_ROOT))
}
