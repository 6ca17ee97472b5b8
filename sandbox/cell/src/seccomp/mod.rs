//! Seccomp filters: which groups of rules exist, and installing them as one program.

mod compile;
mod rules;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;

use nix::errno::Errno;

pub(crate) use self::rules::{LINK_CALLS, SYS_fchmodat2};
use crate::sys::seccomp::load_filter;

/// A set of rules that a view may be given. A system call that no rule names is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Refuses kernel interfaces that development tools do not need, and setuid and setgid modes.
    ///
    /// File capabilities need no rule: setting one takes `CAP_SETFCAP`, which a command does not hold and, with new
    /// user namespaces refused, cannot get.
    Base,
    /// Hands every `connect` to the filter's listener.
    Capture,
    /// Shows every rename and hard link to the filter's listener, for a cell that has overlays.
    Overlays,
    /// Allows `openat2`, for a view that runs only our own code. It must come before `Base`, which refuses it.
    Openat2,
    /// Hands `sysinfo`, and changes to a setuid or setgid mode, to the filter's listener. It must come before `Base`.
    Emulated,
    /// Hands `getresuid` and `getresgid` to the filter's listener, since `Sudo` cannot answer them.
    SudoIds,
    /// Refuses to give a file to any user or group but the cell's.
    OneOwner,
    /// Makes a process look like root to itself, with no more rights than it had. It is a filter of its own, on top of
    /// the view's.
    Sudo,
    /// Refuses all sockets but connected pairs.
    NoSockets,
    /// Refuses shared IPC objects, and changes to another process's limits or scheduling.
    NoOtherProcesses,
    /// Refuses all signals, for kernels whose Landlock cannot confine them to a domain.
    NoSignals,
    /// Hands changes of mode, owner and times to the filter's listener. It goes between `Base` and `NoMetadata`.
    ChmodProxy,
    /// Refuses changes to a file's mode, owner, times and attributes, which Landlock lets through.
    NoMetadata,
}

/// A compiled filter.
pub struct Filter {
    program: Vec<libc::sock_filter>,
    notifies: bool,
}

impl Filter {
    /// Compiles `groups`. Where two rules match one call, that of the earlier group decides.
    pub fn new(groups: &[Group]) -> Self {
        let rules = || groups.iter().flat_map(|group| rules::of(*group));
        Self { program: compile::program(rules()), notifies: rules().any(|rule| rule.action == rules::Action::Notify) }
    }

    /// Puts the calling thread and its future children under the filter, for good.
    ///
    /// Returns the listener if a group hands calls to one. It does not allocate, so it may
    /// run between `fork` and `exec`.
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        nix::sys::prctl::set_no_new_privs()?;
        if !self.notifies {
            return Ok(load_filter(&self.program, 0)?);
        }
        // A signal must not restart a `connect` that the listener is already carrying out.
        // Kernels before 5.19 do not know the flag that says so.
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        match load_filter(&self.program, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::EINVAL) => Ok(load_filter(&self.program, listen)?),
            loaded => Ok(loaded?),
        }
    }
}
