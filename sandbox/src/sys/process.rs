//! Forking, waiting and giving up privileges. Only for the single-threaded helper processes.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sched::CloneFlags;
use nix::unistd::{Gid, Pid, Uid, setgroups, setresgid, setresuid};

use super::{checked, new_fd};

/// Runs `body` in a child, in new `namespaces`, with only the standard descriptors and `keep` open.
///
/// `body` must use no other descriptor of the parent's. It never returns into frames that own one.
pub(crate) fn fork(namespaces: CloneFlags, keep: &[i32], body: impl FnOnce()) -> io::Result<Pid> {
    let pid = if namespaces.is_empty() {
        // SAFETY: helpers that fork have one thread, so the child inherits no held lock.
        checked(unsafe { libc::fork() })?
    } else {
        let flags = (namespaces.bits() | libc::SIGCHLD) as libc::c_ulong;
        // SAFETY: as above; with no stack given, the child gets a copy of ours, as from `fork`.
        checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?
    };
    if pid != 0 {
        return Ok(Pid::from_raw(pid as i32));
    }
    let done = close_all_but(keep).is_ok() && catch_unwind(AssertUnwindSafe(body)).is_ok();
    exit(i32::from(!done))
}

pub(crate) fn close_all_but(keep: &[i32]) -> io::Result<()> {
    let mut keep: Vec<u32> = keep.iter().map(|fd| *fd as u32).chain([u32::MAX]).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep {
        if kept > first {
            // SAFETY: the callers never again use or drop the owners of what is closed here.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = first.max(kept.saturating_add(1));
    }
    Ok(())
}

pub(crate) fn exit(code: i32) -> ! {
    // SAFETY: it takes no pointer, and skips the exit handlers that belong to the parent.
    unsafe { libc::_exit(code) }
}

/// With `false`, the kernel discards this process's dead children by itself.
pub(crate) fn keep_dead_children(keep: bool) {
    // SAFETY: neither disposition is a handler.
    unsafe { libc::signal(libc::SIGCHLD, if keep { libc::SIG_DFL } else { libc::SIG_IGN }) };
}

/// An ignored signal would stay ignored in commands, and the server may have been started under `nohup`.
pub(crate) fn reset_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default disposition is not a handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub(crate) enum Reaped {
    Child(Pid, std::process::ExitStatus),
    Stopped(Pid),
    NoneYet,
    NoChildren,
}

/// Unlike `nix`'s, this reports a death by a real-time signal.
pub(crate) fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED | libc::__WALL) } {
        0 => Reaped::NoneYet,
        ..0 => Reaped::NoChildren,
        pid if libc::WIFSTOPPED(status) => Reaped::Stopped(Pid::from_raw(pid)),
        pid => Reaped::Child(Pid::from_raw(pid), std::os::unix::process::ExitStatusExt::from_raw(status)),
    }
}

pub(crate) fn pidfd(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer and returns a new descriptor.
    unsafe { new_fd(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0)) }
}

/// The number, in our own namespace, of the process behind `pidfd`.
pub(crate) fn pid_of(pidfd: &impl AsRawFd) -> Option<u32> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()
}

pub(crate) fn become_user(id: u32) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    setgroups(&[])?;
    setresgid(gid, gid, gid)?;
    Ok(setresuid(uid, uid, uid)?)
}

/// Drops every capability but those in the mask `kept`.
pub(crate) fn keep_capabilities(kept: u32) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, sets) = ([VERSION_3, 0], [kept, kept, 0, 0, 0, 0]);
    // SAFETY: version 3 takes a header of two words and two sets of three, and both arrays outlive the call.
    checked(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) }).map(drop)
}
