//! The chmod proxy, which changes modes, owners and times for the commands of the `landlock` backend.
//!
//! Landlock does not govern these calls, and without read-only mounts they would reach every file that the user owns.
//! So the filter intercepts each one, and the init opens the file, checks where it really is, and acts on that open
//! file.
//!
//! It also serves the listeners of a cell that has mounts and no gate, where only the emulated calls arrive.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open, readlink};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::chown;

use crate::emulation::{Emulation, FileArgument, change_of_mode, set_mode};
use crate::sys::seccomp::{Answer, InterceptedCall};

pub(super) struct ChmodProxy {
    events: Epoll,
    emulation: Emulation,
    /// Each view's listener, and the paths that the view may write.
    views: HashMap<u64, (OwnedFd, Vec<PathBuf>)>,
}

enum Change {
    Mode(u32),
    Owner(u64, u64),
    /// The address of two times, or 0 for now.
    Times(u64),
}

impl ChmodProxy {
    pub(super) fn new(emulation: Emulation) -> io::Result<Self> {
        Ok(Self { events: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, emulation, views: HashMap::new() })
    }

    pub(super) fn watch(&mut self, listener: OwnedFd, writable: Vec<PathBuf>) -> io::Result<()> {
        let key = listener.as_raw_fd() as u64;
        self.events.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        self.views.insert(key, (listener, writable));
        Ok(())
    }

    /// Answers one intercepted call. Call it whenever [`AsFd::as_fd`] is readable.
    pub(super) fn serve(&mut self) -> io::Result<()> {
        let mut ready = [EpollEvent::empty()];
        if self.events.wait(&mut ready, EpollTimeout::ZERO)? == 0 {
            return Ok(());
        }
        let Some((listener, writable)) = self.views.get(&ready[0].data()) else { return Ok(()) };
        if ready[0].events().contains(EpollFlags::EPOLLHUP) {
            self.events.delete(listener)?;
            self.views.remove(&ready[0].data());
        } else if let Some(call) = InterceptedCall::receive(listener.as_fd()) {
            let answer = self.emulation.answer(&call).unwrap_or_else(|| Answer::Done(carry_out(&call, writable)));
            call.answer(answer);
        }
        Ok(())
    }
}

impl AsFd for ChmodProxy {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.0.as_fd()
    }
}

fn decode(call: &InterceptedCall) -> Option<(FileArgument, Change)> {
    let [a, b, c, d, e] = std::array::from_fn(|index| call.argument(index));
    let named = |folder: u64, path, flags: u64| FileArgument { folder: folder as i32, path, flags: flags as i32 };
    Some(match call.number() {
        libc::SYS_fchown => (named(a, None, 0), Change::Owner(b, c)),
        libc::SYS_fchownat => (named(a, Some(b), e), Change::Owner(c, d)),
        libc::SYS_utimensat => (named(a, Some(b).filter(|path| *path != 0), d), Change::Times(c)),
        #[cfg(target_arch = "x86_64")]
        number @ (libc::SYS_chown | libc::SYS_lchown) => {
            let flags = if number == libc::SYS_lchown { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
            (FileArgument { folder: libc::AT_FDCWD, path: Some(a), flags }, Change::Owner(b, c))
        }
        _ => return change_of_mode(call).map(|(named, mode)| (named, Change::Mode(mode))),
    })
}

/// Makes the change that `call` asks for, if its file is beneath one of the `writable` paths.
fn carry_out(call: &InterceptedCall, writable: &[PathBuf]) -> nix::Result<()> {
    let (named, change) = decode(call).ok_or(Errno::ENOSYS)?;
    let file = open_named(call, &named)?;
    let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let place = PathBuf::from(readlink(&handle)?);
    if !writable.iter().any(|root| place.starts_with(root)) {
        return Err(Errno::EACCES);
    }
    match change {
        Change::Mode(mode) => set_mode(&file, mode),
        Change::Owner(user, group) => chown(&handle, Some((user as u32).into()), Some((group as u32).into())),
        Change::Times(address) => {
            let [accessed, modified] = if address == 0 { [TimeSpec::UTIME_NOW; 2] } else { read_times(call, address)? };
            utimensat(AT_FDCWD, &handle, &accessed, &modified, UtimensatFlags::FollowSymlink)
        }
    }
}

fn open_named(call: &InterceptedCall, named: &FileArgument) -> nix::Result<OwnedFd> {
    let caller = PathBuf::from(format!("/proc/{}", call.thread()));
    let start = named.start(&caller);
    let Some(path) = named.read_path(call)? else {
        return open(&start, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
    };
    // The C library changes the mode of an open file through this name.
    let path = path.strip_prefix("/proc/self").map_or_else(|_| start.join(&path), |own| caller.join(own));
    open(&path, named.open_flags(), Mode::empty())
}

fn read_times(call: &InterceptedCall, address: u64) -> nix::Result<[TimeSpec; 2]> {
    let mut buffer = [0; 32];
    match call.read(address, &mut buffer)?.as_chunks().0 {
        &[a, b, c, d] => {
            Ok([(a, b), (c, d)].map(|(whole, part)| TimeSpec::new(i64::from_ne_bytes(whole), i64::from_ne_bytes(part))))
        }
        _ => Err(Errno::EFAULT),
    }
}
