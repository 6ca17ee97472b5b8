//! The kernel's side of capture: a system call held by seccomp, and what its caller passed.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// What the caller of a held system call is told.
pub enum Answer {
    /// The kernel carries the call out as it was made.
    Proceed,
    Done(nix::Result<()>),
}

/// A system call that waits for an [`Answer`].
pub struct HeldCall<'a> {
    listener: BorrowedFd<'a>,
    notice: libc::seccomp_notif,
}

/// Asks that caller and listener hand the CPU straight to each other. Kernels before 6.6 decline,
/// which costs only time.
pub fn prefer_direct_wake_ups(listener: BorrowedFd) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags by value, and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

impl<'a> HeldCall<'a> {
    /// Takes the next call from a readable listener. `None` if its caller has given up.
    pub fn receive(listener: BorrowedFd<'a>) -> Option<Self> {
        // SAFETY: the structure is all integers, and the kernel wants it zeroed.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`, which is what it is given.
        let result = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) };
        (result == 0).then_some(Self { listener, notice })
    }

    pub fn number(&self) -> libc::c_long {
        self.notice.data.nr.into()
    }

    pub fn argument(&self, index: usize) -> u64 {
        self.notice.data.args[index]
    }

    pub fn thread(&self) -> Pid {
        Pid::from_raw(self.notice.pid as i32)
    }

    /// Copies from the caller's memory, stopping early at an unmapped page.
    pub fn read<'b>(&self, address: u64, buffer: &'b mut [u8]) -> nix::Result<&'b [u8]> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        let length = process_vm_readv(self.thread(), &mut [IoSliceMut::new(buffer)], &remote)?;
        Ok(&buffer[..length])
    }

    /// A copy of the descriptor `fd` of `process`, which is the caller's.
    pub fn descriptor(&self, process: Pid, fd: RawFd) -> nix::Result<OwnedFd> {
        let own = |result: libc::c_long| {
            // SAFETY: both calls below return a new descriptor, which nothing else owns.
            Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
        };
        // SAFETY: the call takes only integers.
        let process = own(unsafe { libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0) })?;
        // While the call still waits, its process id cannot have passed to another process.
        // SAFETY: the request reads one `u64`, which is what it is given.
        Errno::result(unsafe {
            libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.notice.id)
        })?;
        // SAFETY: the call takes only integers.
        own(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) })
    }

    /// Lets the caller go on. That fails only if it has died, and then nobody is waiting.
    pub fn answer(self, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done(result) => (result.err().map_or(0, |errno| -(errno as i32)), 0),
        };
        let response = libc::seccomp_notif_resp { id: self.notice.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`, which is what it is given.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}
