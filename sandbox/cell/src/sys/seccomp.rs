//! Loading a seccomp filter, and answering the system calls that it intercepts.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::process::pidfd;

/// Puts the calling thread under `program`, and returns the listener if `flags` ask for one. It does not allocate.
pub(crate) fn load_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> nix::Result<Option<OwnedFd>> {
    let length = program.len().try_into().map_err(|_| Errno::EINVAL)?;
    let program = libc::sock_fprog { len: length, filter: program.as_ptr().cast_mut() };
    // SAFETY: `program` points at `len` instructions that outlive the call, and the kernel only reads them.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    let result = Errno::result(result)?;
    if flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 {
        return Ok(None);
    }
    // SAFETY: with this flag the call returns a new descriptor, which nothing else owns.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(result as RawFd) }))
}

/// What the caller of an intercepted system call is told.
pub enum Answer {
    /// The kernel carries the call out as it was made.
    Proceed,
    /// The call is not carried out, and returns this result.
    Done(nix::Result<()>),
}

/// A system call that a filter has stopped, and that waits for an [`Answer`].
pub struct InterceptedCall<'a> {
    listener: BorrowedFd<'a>,
    notice: libc::seccomp_notif,
}

/// An intercepted call that is answered later, or by another process.
pub struct DeferredCall {
    listener: OwnedFd,
    notice: libc::seccomp_notif,
}

impl DeferredCall {
    /// Lets the caller go on. Only the first answer counts.
    pub fn answer(&self, answer: Answer) {
        InterceptedCall { listener: self.listener.as_fd(), notice: self.notice }.answer(answer);
    }

    pub fn raw_fd(&self) -> RawFd {
        self.listener.as_raw_fd()
    }
}

/// Asks that caller and listener hand the CPU straight to each other. Kernels before 6.6 decline,
/// which costs only time.
pub fn prefer_direct_wake_ups(listener: BorrowedFd) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags by value, and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

impl<'a> InterceptedCall<'a> {
    /// Takes the next call from a readable listener, or returns `None` if its caller has given up.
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

    /// Copies the descriptor `fd` out of `process`, to which the calling thread belongs.
    pub fn descriptor(&self, process: Pid, fd: RawFd) -> nix::Result<OwnedFd> {
        let to_nix = |error: rustix::io::Errno| Errno::from_raw(error.raw_os_error());
        let process = pidfd(process).map_err(to_nix)?;
        self.check_waiting()?;
        pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).map_err(to_nix)
    }

    /// Copies `bytes` into the caller's memory.
    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let (path, flags) = (format!("/proc/{}/mem", self.thread()), OFlag::O_WRONLY | OFlag::O_CLOEXEC);
        let memory = nix::fcntl::open(path.as_str(), flags, nix::sys::stat::Mode::empty())?;
        self.check_waiting()?;
        let written = nix::sys::uio::pwrite(memory, bytes, address.cast_signed())?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    /// Fails if the caller has gone. While it still waits, its process id cannot have passed to another process.
    pub fn check_waiting(&self) -> nix::Result<()> {
        // SAFETY: the request reads one `u64`, which is what it is given.
        let valid =
            unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.notice.id) };
        Errno::result(valid).map(drop)
    }

    /// Keeps the call, to be answered once this borrow of the listener has ended.
    pub fn defer(&self) -> std::io::Result<DeferredCall> {
        Ok(DeferredCall { listener: self.listener.try_clone_to_owned()?, notice: self.notice })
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
