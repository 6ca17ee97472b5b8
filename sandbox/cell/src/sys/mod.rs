//! The system calls that neither `nix` nor `rustix` wraps safely. Every `unsafe` operation of the sandbox is here.
//!
//! Three functions have contracts that only their callers can keep, and so are `unsafe` themselves: [`process::fork`],
//! [`process::close_all_but`] and [`exec::spawn`]. Only the helper processes in `inside` call them.

pub(crate) mod exec;
pub(crate) mod mount;
pub(crate) mod process;
pub(crate) mod seccomp;
pub(crate) mod socket;
pub(crate) mod terminal;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, ReadBuf};

/// Turns the negative result of a raw system call into the error in `errno`.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes the allocator give large blocks back to the kernel once they are freed. Left alone, glibc learns to keep blocks
/// of up to 32 MiB, in each of many arenas.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 3 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)] {
        // SAFETY: it takes two integers, and changes only where later allocations are put.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Registers a descriptor with tokio.
pub(crate) fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, under one number, for as long as the `AsyncFd` holds it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// Reads into the unfilled part of `buffer` without zeroing it first, which would cost more than a short read does.
pub(crate) fn read_into(fd: impl AsFd, buffer: &mut ReadBuf<'_>) -> rustix::io::Result<usize> {
    // SAFETY: the kernel only writes bytes into this memory, so it makes none of it uninitialised.
    let room = unsafe { buffer.unfilled_mut() };
    let count = rustix::io::read(fd, room)?.0.len();
    // SAFETY: the kernel has just written the first `count` bytes.
    unsafe { buffer.assume_init(count) };
    buffer.advance(count);
    Ok(count)
}

/// Waits until some of `fds` can be read or have hung up, and says which.
pub(crate) fn ready<const N: usize>(fds: [Option<BorrowedFd>; N], timeout: impl Into<PollTimeout>) -> [bool; N] {
    let mut polled: Vec<_> = fds.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    // An interrupted wait leaves every flag clear, and callers wait again.
    let _ = poll(&mut polled, timeout);
    let mut results = polled.iter().map(|fd| fd.any().unwrap_or(true));
    fds.map(|fd| fd.is_some() && results.next() == Some(true))
}

/// Whether `fd` can be read, or has hung up, right now.
pub(crate) fn is_ready(fd: impl AsFd) -> bool {
    ready([Some(fd.as_fd())], PollTimeout::ZERO) == [true]
}

/// The version of Landlock that the kernel offers, or 0.
pub(crate) fn landlock_abi() -> i32 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) }).unwrap_or(0) as i32
}

/// The kernel's figures for the machine, with its memory cut down to `limit_mb` and no swap. Sizes are in bytes.
pub(crate) fn memory_within(limit_mb: u64) -> libc::sysinfo {
    // SAFETY: the structure is all integers.
    let mut info: libc::sysinfo = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes one `sysinfo`, which is what it is given.
    unsafe { libc::sysinfo(&mut info) };
    info.totalram = info.totalram.saturating_mul(info.mem_unit.into()).min(limit_mb.saturating_mul(1 << 20));
    (info.freeram, info.sharedram, info.bufferram, info.totalswap, info.freeswap) = (info.totalram, 0, 0, 0, 0);
    info.mem_unit = 1;
    info
}

/// The same as the bytes that `sysinfo` writes on a 64-bit machine.
pub(crate) fn sysinfo_within(limit_mb: u64) -> Vec<u8> {
    let info = memory_within(limit_mb);
    let [one, five, fifteen] = info.loads;
    let (uptime, memory) = (info.uptime.cast_unsigned(), info.totalram);
    // The two short fields, for processes and the unit, are each padded to a whole word.
    let words = [uptime, one, five, fifteen, memory, memory, 0, 0, 0, 0, info.procs.into(), 0, 0, 1];
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// Brings up the loopback interface of this process's network namespace.
pub(crate) fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as _;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Gives the kernel back the pages of all smaller blocks that have been freed, which glibc otherwise keeps.
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
