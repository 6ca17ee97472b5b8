//! Puts the calling process, and all that it will start, under a cell's limits.

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};

use super::settings::{Limits, bytes};

/// Room above the process limit, in which the monitor can see that it was passed.
const PROCESS_MARGIN: u64 = 64;
const NICENESS: libc::c_int = 10;

/// The caller must have one thread.
pub fn enter(entry: Vec<OwnedFd>, limits: &Limits) -> io::Result<()> {
    if entry.is_empty() {
        // SAFETY: `nice` takes no pointer and changes only this process's priority.
        unsafe { libc::nice(NICENESS) };
    }
    for cgroup in entry {
        nix::unistd::write(cgroup, b"0")?;
    }
    lower(Resource::RLIMIT_NOFILE, limits.open_files)?;
    lower(Resource::RLIMIT_CORE, 0)?;
    // One file can outgrow the disk limit faster than any monitor looks.
    lower(Resource::RLIMIT_FSIZE, bytes(limits.disk_mb))?;
    // Our own code then gets an error from a write that is too large. Unlike ignoring it, this ends at `execve`.
    extern "C" fn survive(_: libc::c_int) {}
    // SAFETY: the handler does nothing, so it is safe to run at any point.
    unsafe { signal(Signal::SIGXFSZ, SigHandler::Handler(survive)) }?;
    Ok(())
}

/// Stops a fork bomb faster than the monitor can. Only for a cell with a user namespace of its own, because elsewhere
/// the kernel counts all the processes of its user.
pub fn cap_processes(limits: &Limits) -> io::Result<()> {
    Ok(lower(Resource::RLIMIT_NPROC, limits.processes + PROCESS_MARGIN)?)
}

fn lower(resource: Resource, limit: u64) -> nix::Result<()> {
    let limit = limit.min(getrlimit(resource)?.1);
    setrlimit(resource, limit, limit)
}
