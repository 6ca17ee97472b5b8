//! Answers, in the kernel's place, the few system calls whose real answers would not suit a cell.

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2, readlink};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};

use crate::plan::CellPlan;
use crate::seccomp::SYS_fchmodat2;
use crate::sys::mount::identify_fd;
use crate::sys::seccomp::{Answer, InterceptedCall};

/// The limit on file locks by which `sudo` marks a process and all that it starts. Linux keeps that limit and ignores
/// it. The mark gives no rights, so it does not matter that any process can take it.
pub(crate) const SUDO_MARK: u64 = 0x7375_646f;

const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy)]
pub(crate) struct Emulation {
    memory_mb: u64,
    has_mounts: bool,
    writable_system: bool,
}

/// A file as a system call names it. With no `path` it is `folder` itself.
pub(crate) struct FileArgument {
    pub folder: i32,
    pub path: Option<u64>,
    pub flags: i32,
}

impl Emulation {
    pub(crate) fn of(cell: &CellPlan) -> Self {
        let has_mounts = cell.backend.has_mounts();
        Self { memory_mb: cell.limits.memory_mb, has_mounts, writable_system: cell.writable_system }
    }

    /// The answer to `call`, if it is one of those that are emulated.
    pub(crate) fn answer(&self, call: &InterceptedCall) -> Option<Answer> {
        // Where the caller's memory cannot be written, the kernel's own answer has to do.
        let written = |result: nix::Result<()>| result.map_or(Answer::Proceed, |()| Answer::Done(Ok(())));
        match call.number() {
            libc::SYS_sysinfo => {
                Some(written(call.write(call.argument(0), &crate::sys::sysinfo_within(self.memory_mb))))
            }
            libc::SYS_getresuid | libc::SYS_getresgid if is_under_sudo(call) => {
                Some(written((0..3).try_for_each(|index| call.write(call.argument(index), &0u32.to_ne_bytes()))))
            }
            libc::SYS_getresuid | libc::SYS_getresgid => Some(Answer::Proceed),
            // Without mounts every change of mode goes to the chmod proxy, which knows what may be written.
            _ if !self.has_mounts => None,
            _ => change_of_mode(call).map(|(named, mode)| Answer::Done(self.change_mode(call, &named, mode))),
        }
    }

    /// Changes a mode through the caller's own mounts, so that what is read-only there stays as it is.
    fn change_mode(&self, call: &InterceptedCall, named: &FileArgument, mut mode: u32) -> nix::Result<()> {
        let caller = PathBuf::from(format!("/proc/{}", call.thread()));
        let root = open(&caller.join("root"), LOCATE, Mode::empty()).map_err(|_| Errno::EPERM)?;
        let file = open_within(call, &caller, &root, named)?;
        let [found, root] = [&file, &root].map(|fd| identify_fd(fd).map_err(|_| Errno::EIO));
        let (found, root) = (found?, root?);
        // Packages come with setuid programs. They install, as ordinary ones.
        if self.writable_system && found.mount == root.mount {
            mode &= if found.is_folder { !libc::S_ISUID } else { !(libc::S_ISUID | libc::S_ISGID) };
        }
        set_mode(&file, mode)
    }
}

/// Gives an open file a mode, unless that would make a program run as its owner or its group.
pub(crate) fn set_mode(file: &OwnedFd, mode: u32) -> nix::Result<()> {
    let is_folder = identify_fd(file).is_ok_and(|found| found.is_folder);
    if mode & libc::S_ISUID != 0 || (mode & libc::S_ISGID != 0 && !is_folder) {
        return Err(Errno::EPERM);
    }
    let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
    fchmodat(AT_FDCWD, handle.as_str(), Mode::from_bits_truncate(mode), FchmodatFlags::FollowSymlink)
}

/// The file and the mode that `call` names, if it is one of the `chmod` calls.
pub(crate) fn change_of_mode(call: &InterceptedCall) -> Option<(FileArgument, u32)> {
    let [a, b, c, d] = std::array::from_fn(|index| call.argument(index));
    let named = |folder: i32, path, flags: u64| FileArgument { folder, path, flags: flags as i32 };
    match call.number() {
        libc::SYS_fchmod => Some((named(a as i32, None, 0), b as u32)),
        libc::SYS_fchmodat => Some((named(a as i32, Some(b), 0), c as u32)),
        number if number == SYS_fchmodat2 => Some((named(a as i32, Some(b), d), c as u32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => Some((named(libc::AT_FDCWD, Some(a), 0), b as u32)),
        _ => None,
    }
}

impl FileArgument {
    /// The link in the caller's folder of `/proc` that leads to where the path starts.
    pub(crate) fn start(&self, caller: &Path) -> PathBuf {
        if self.folder == libc::AT_FDCWD { caller.join("cwd") } else { caller.join(format!("fd/{}", self.folder)) }
    }

    /// Reads the path from the caller's memory. `None` means the start itself.
    pub(crate) fn read_path(&self, call: &InterceptedCall) -> nix::Result<Option<PathBuf>> {
        let Some(address) = self.path else { return Ok(None) };
        let mut buffer = [0; libc::PATH_MAX as usize];
        let path = CStr::from_bytes_until_nul(call.read(address, &mut buffer)?).map_err(|_| Errno::ENAMETOOLONG)?;
        match path.to_bytes() {
            [] if self.flags & libc::AT_EMPTY_PATH != 0 => Ok(None),
            [] => Err(Errno::ENOENT),
            bytes => Ok(Some(OsStr::from_bytes(bytes).into())),
        }
    }

    /// The flags with which to open the file without reading it.
    pub(crate) fn open_flags(&self) -> OFlag {
        if self.flags & libc::AT_SYMLINK_NOFOLLOW == 0 { LOCATE } else { LOCATE | OFlag::O_NOFOLLOW }
    }
}

/// Opens the file that the caller named. No link and no `..` leads out of the caller's `root`.
fn open_within(call: &InterceptedCall, caller: &Path, root: &OwnedFd, named: &FileArgument) -> nix::Result<OwnedFd> {
    let start = named.start(caller);
    let Some(mut path) = named.read_path(call)? else { return open(&start, LOCATE, Mode::empty()) };
    // The C library changes the mode of an open file through this name.
    if let Some(fd) = path.to_str().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse::<u32>().ok()) {
        return open(&caller.join(format!("fd/{fd}")), LOCATE, Mode::empty());
    }
    let how = |resolve| OpenHow::new().flags(named.open_flags()).resolve(resolve | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    if path.is_relative() {
        match openat2(open(&start, LOCATE, Mode::empty())?, &path, how(ResolveFlag::RESOLVE_BENEATH)) {
            Err(Errno::EXDEV | Errno::EAGAIN) => path = Path::new(&readlink(&start)?).join(path),
            opened => return opened,
        }
    }
    openat2(root, &path, how(ResolveFlag::RESOLVE_IN_ROOT))
}

fn is_under_sudo(call: &InterceptedCall) -> bool {
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", call.thread())).unwrap_or_default();
    let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().next());
    locks.and_then(|soft| soft.parse().ok()) == Some(SUDO_MARK)
}
