//! Seccomp filters: which groups of rules exist, and installing them as one program.

mod compile;
mod rules;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// A set of rules that a view may be given. A system call that no rule names is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Kernel interfaces that development tools do not need, and setuid and setgid modes.
    ///
    /// File capabilities need no rule: setting one takes `CAP_SETFCAP`, which a command does not
    /// hold and, with new user namespaces refused, cannot get.
    Base,
    /// Hands every `connect` to the holder of the filter's listener.
    Capture,
    /// Shows every rename to the holder of the listener, for a rehearsal. Goes with `Capture`.
    Renames,
    /// Put before `Base`, gives back `openat2`, for a view that runs only our own code.
    Openat2,
    /// No sockets but connected pairs.
    NoSockets,
    /// No shared IPC objects, and no change to another process's limits or scheduling.
    NoMeddling,
    /// No signals at all, for kernels whose Landlock cannot confine them to a domain.
    NoSignals,
    /// Hands changes of mode, owner and times to the holder of the listener. Goes between `Base` and `NoMetadata`.
    Stewarded,
    /// No change to a file's mode, owner, times or attributes, which Landlock lets through.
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
            self.load(0)?;
            return Ok(None);
        }
        // A signal must not restart a `connect` that the listener is already carrying out.
        // Kernels before 5.19 do not know the flag that says so.
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let listener = match self.load(listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::EINVAL) => self.load(listen),
            loaded => loaded,
        }?;
        // SAFETY: with NEW_LISTENER the call returns a new descriptor, which nothing else owns.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(listener) }))
    }

    fn load(&self, flags: libc::c_ulong) -> nix::Result<RawFd> {
        let program = libc::sock_fprog { len: self.program.len() as u16, filter: self.program.as_ptr().cast_mut() };
        // SAFETY: `program` points at `len` instructions that outlive the call, and the kernel only reads them.
        let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
        Errno::result(result).map(|fd| fd as RawFd)
    }
}
