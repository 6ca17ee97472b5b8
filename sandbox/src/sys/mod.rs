//! Safe wrappers for the system calls that `nix` lacks.

pub(crate) mod exec;
pub(crate) mod mount;
pub(crate) mod process;
pub(crate) mod terminal;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// `result` must come straight from a system call that returns a new descriptor.
unsafe fn new_fd(result: impl Into<i64>) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub(crate) fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, under one number, for as long as the `AsyncFd` holds it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// Waits until some of `fds` can be read or have hung up, and says which.
pub(crate) fn ready<const N: usize>(fds: [Option<BorrowedFd>; N], timeout: impl Into<PollTimeout>) -> [bool; N] {
    let mut polled: Vec<_> = fds.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    // An interrupted wait leaves every flag clear, and callers wait again.
    let _ = poll(&mut polled, timeout);
    let mut results = polled.iter().map(|fd| fd.any().unwrap_or(true));
    fds.map(|fd| fd.is_some() && results.next() == Some(true))
}

pub(crate) fn is_ready(fd: impl AsFd) -> bool {
    ready([Some(fd.as_fd())], PollTimeout::ZERO) == [true]
}

/// The version of Landlock that the kernel offers, or 0.
pub(crate) fn landlock_abi() -> i32 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) }).unwrap_or(0) as i32
}

pub(crate) fn raise_loopback() -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as _;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
