//! Moves bytes between two sockets. Nothing is read until the last lot is written, so a slow reader costs no memory.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::sys::socket::{self, setsockopt, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::Refusal;
use super::client::read_more;

/// The number of bytes after which a flow gets a pipe, through which the kernel moves it without copying.
const BULK: u64 = 32 * 1024;
const PIPE_SIZE: usize = 1 << 20;
/// Pipes count against a limit per user, so a flow that pauses this long gives its pipe back.
const PIPE_IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Traffic {
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

/// Why a flow moved less than it was asked to.
pub enum Stop {
    SourceEnded,
    SourceFailed,
    SinkFailed,
    Refused(Refusal),
    /// The next request is one of git's, which only an inspection may pass.
    NeedsInspection,
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Adds what arrives next to `pending`, for a flow that cannot go on without it.
pub async fn need_more(from: &TcpStream, pending: &mut Vec<u8>) -> Result<(), Stop> {
    let has_more = read_more(from, pending).await.map_err(|_| Stop::SourceFailed)?;
    if has_more { Ok(()) } else { Err(Stop::SourceEnded) }
}

/// One direction of a connection.
pub struct Flow<'a> {
    pub from: &'a TcpStream,
    pub to: &'a TcpStream,
    pub count: &'a AtomicU64,
}

impl Flow<'_> {
    /// Moves `left` bytes, beginning with `pending`. What it reads beyond them is left there.
    pub async fn pass(&self, pending: &mut Vec<u8>, mut left: u64) -> Result<(), Stop> {
        let mut copied = 0;
        loop {
            let length = left.min(pending.len() as u64) as usize;
            self.write(length, |done| self.to.try_write(&pending[done..length])).await?;
            pending.drain(..length);
            (left, copied) = (left - length as u64, copied + length as u64);
            if copied >= BULK && left >= BULK {
                copied = 0;
                if let Ok(pipe) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK) {
                    self.splice(pipe, &mut left).await?;
                }
            }
            if left == 0 {
                return Ok(());
            }
            need_more(self.from, pending).await?;
        }
    }

    /// Returns when nothing is `left`, or the source pauses or ends.
    async fn splice(&self, (outlet, inlet): (OwnedFd, OwnedFd), left: &mut u64) -> Result<(), Stop> {
        // A pipe that may not grow is only slower.
        let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
        let flags = SpliceFFlags::SPLICE_F_MOVE | SpliceFFlags::SPLICE_F_NONBLOCK;
        while *left > 0 {
            let most = (*left).min(PIPE_SIZE as u64) as usize;
            let fill =
                self.from.async_io(Interest::READABLE, || Ok(splice(self.from, None, &inlet, None, most, flags)?));
            let length = match tokio::time::timeout(PIPE_IDLE, fill).await {
                Err(_) | Ok(Ok(0)) => break,
                Ok(length) => length.map_err(|_| Stop::SourceFailed)?,
            };
            let empty = |done| Ok(splice(&outlet, None, self.to, None, length - done, flags)?);
            self.write(length, |done| self.to.try_io(Interest::WRITABLE, || empty(done))).await?;
            *left -= length as u64;
        }
        Ok(())
    }

    /// Calls `attempt`, with the number of bytes done so far, until `length` are.
    async fn write(&self, length: usize, attempt: impl Fn(usize) -> io::Result<usize>) -> Result<(), Stop> {
        let mut done = 0;
        while done < length {
            self.to.writable().await.map_err(|_| Stop::SinkFailed)?;
            match attempt(done) {
                Ok(written) => {
                    done += written;
                    self.count.fetch_add(written as u64, Ordering::Relaxed);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => return Err(Stop::SinkFailed),
            }
        }
        Ok(())
    }
}

/// Runs `upload` beside the opposite flow until both have ended. Each end of stream is passed on by itself.
pub async fn both_ways(
    client: &TcpStream,
    server: &TcpStream,
    upload: impl Future<Output = Result<(), Stop>>,
    received: &AtomicU64,
) -> Result<(), Stop> {
    let upload = async {
        match upload.await {
            // A server that has stopped reading may have answered, and that must still arrive.
            Ok(()) | Err(Stop::SourceEnded | Stop::SinkFailed) => end_stream(server),
            Err(stop) => return Err(stop),
        }
        // Nothing else would notice a client that has gone, if the server says no more.
        let _ =
            setsockopt(client, sockopt::KeepAlive, &true).and_then(|()| setsockopt(client, sockopt::TcpKeepIdle, &90));
        Ok(())
    };
    let download = async {
        match (Flow { from: server, to: client, count: received }).pass(&mut Vec::new(), u64::MAX).await {
            Ok(()) | Err(Stop::SourceEnded) => end_stream(client),
            Err(stop) => return Err(stop),
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = async { tokio::try_join!(upload, download) } => ended.map(drop),
        _ = client.ready(Interest::ERROR) => Err(Stop::SourceFailed),
    }
}

fn end_stream(socket: &TcpStream) {
    // It fails only on a connection that is already over.
    let _ = socket::shutdown(socket.as_raw_fd(), socket::Shutdown::Write);
}
