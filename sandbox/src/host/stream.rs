//! The server's end of a command's pipe or terminal.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{Mode, fchmod};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

/// Returns the reading and the writing end. A command can reopen its end, as `>/dev/stdout` does, whoever it runs as.
pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    fchmod(&reader, Mode::from_bits_truncate(0o666))?;
    Ok((reader, writer))
}

/// What a pipe holds at first, and the most that an ordinary user may ask for.
const FIRST_CAPACITY: usize = 64 << 10;
const LARGE_CAPACITY: i32 = 1 << 20;

#[derive(Debug)]
pub struct Stream {
    fd: AsyncFd<OwnedFd>,
    enlarged: bool,
}

impl Stream {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { fd: crate::sys::watch(fd, Interest::READABLE | Interest::WRITABLE)?, enlarged: false })
    }

    /// A pipe that fills gets larger, so that its ends wait for each other less often. Pipes count against a quota, so
    /// the others stay small; and if this fails, only speed is lost.
    fn moved(&mut self, count: usize) {
        if count >= FIRST_CAPACITY && !std::mem::replace(&mut self.enlarged, true) {
            let _ = fcntl(&self.fd, FcntlArg::F_SETPIPE_SZ(LARGE_CAPACITY));
        }
    }

    /// Waits until [`Self::try_read`] may have something to give.
    pub async fn readable(&self) -> io::Result<()> {
        self.fd.readable().await.map(drop)
    }

    /// Always asks the kernel, so after a command's exit it finds all that the command printed.
    pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (mut buffer, mut asked) = (ReadBuf::new(buffer), false);
        let read_now = |fd: &OwnedFd| {
            asked = true;
            read_into(fd, &mut buffer)
        };
        let result = self.fd.try_io(Interest::READABLE, read_now);
        if asked { result } else { read_into(self.fd.get_ref(), &mut buffer) }
    }
}

/// Does not zero the buffer first, which for a command that prints little would cost more than the read.
fn read_into(fd: &OwnedFd, buffer: &mut ReadBuf<'_>) -> io::Result<usize> {
    // SAFETY: the kernel writes at most `room.len()` bytes, and what it reports as written is initialised.
    unsafe {
        let room = buffer.unfilled_mut();
        let count = match Errno::result(libc::read(fd.as_raw_fd(), room.as_mut_ptr().cast(), room.len())) {
            // A terminal's way of saying that the other side has closed.
            Err(Errno::EIO) => 0,
            result => result?.cast_unsigned(),
        };
        buffer.assume_init(count);
        buffer.advance(count);
        Ok(count)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut guard = ready!(self.fd.poll_read_ready(context))?;
            if let Ok(result) = guard.try_io(|fd| read_into(fd.get_ref(), buffer)) {
                let count = result?;
                self.moved(count);
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut guard = ready!(self.fd.poll_write_ready(context))?;
            let closed = guard.ready().is_write_closed();
            match guard.try_io(|fd| Ok(nix::unistd::write(fd, bytes)?)) {
                Ok(result) => return Poll::Ready(result.inspect(|count| self.moved(*count))),
                // A full terminal whose other side has closed stays ready, and never takes another byte.
                Err(_) if closed => return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
                Err(_) => {}
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Does nothing: drop the stream to close it.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
