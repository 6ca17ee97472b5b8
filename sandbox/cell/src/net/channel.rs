//! Carries captured connections from a cell to its worker, which trusts nothing about them.

use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, socketpair};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::renames::UNKNOWN;
use crate::sys;

const MAX_EVENT_BYTES: usize = libc::PATH_MAX as usize + 16;
const MAX_RENAMES: usize = 2048;

/// What a cell's init tells the worker about an intercepted call.
#[derive(Serialize, Deserialize)]
pub enum CaptureEvent {
    Connected { host: String, port: u16, tag: Option<u64>, by_git_push: bool },
    Renamed(Vec<u8>),
}

/// The cell's end of the channel.
pub struct EventSender(pub OwnedFd);

impl EventSender {
    /// Sends an event without waiting, and fails if the worker is too far behind.
    pub fn send(&self, event: &CaptureEvent, socket: Option<BorrowedFd>) -> io::Result<()> {
        self.send_with(event, socket, SendFlags::DONTWAIT)
    }

    /// Sends an event that must not be lost, waiting for room for as long as there is a worker to read it.
    pub fn send_blocking(&self, event: &CaptureEvent) {
        while self
            .send_with(event, None, SendFlags::empty())
            .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
        {}
    }

    fn send_with(&self, event: &CaptureEvent, socket: Option<BorrowedFd>, flags: SendFlags) -> io::Result<()> {
        let bytes = postcard::to_stdvec(event).map_err(io::Error::other)?;
        sys::socket::send(&self.0, &[IoSlice::new(&bytes)], socket.as_slice(), flags).map(drop)
    }
}

/// A connection that a command made to somewhere outside its cell.
#[derive(Debug)]
pub struct Connection {
    /// Our end, in non-blocking mode.
    pub socket: TcpStream,
    /// The name or the address that the command used, not yet validated.
    pub host: String,
    pub port: u16,
    /// The tag of the call whose command made the connection.
    pub tag: Option<u64>,
    /// Whether it was made by a `git push`, or by a program that one started.
    pub by_git_push: bool,
}

/// What a rehearsed command did that its overlay does not show.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Traces {
    pub tried_network: bool,
    /// The folders that it tried to rename. `/` means that they are not all known.
    pub renamed_folders: Vec<PathBuf>,
}

enum Received {
    Connection(Connection),
    Renamed(PathBuf),
    Unusable,
    End,
}

/// The worker's end of the channel.
#[derive(Debug)]
pub struct Connections(AsyncFd<OwnedFd>);

/// Makes the worker's end, and the descriptor for the cell's [`super::Capture`]. Needs a tokio runtime.
pub fn channel() -> io::Result<(Connections, OwnedFd)> {
    let (worker, cell) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    Ok((Connections(sys::watch(worker, Interest::READABLE)?), cell))
}

impl Connections {
    /// Waits for the next connection, or returns `None` once the cell has gone. It is safe to cancel.
    pub async fn next(&self) -> Option<Connection> {
        loop {
            match self.wait_for_event().await {
                Received::Connection(connection) => return Some(connection),
                Received::End => return None,
                Received::Renamed(_) | Received::Unusable => {}
            }
        }
    }

    /// Awaits `run`, a command in a rehearsal cell, closing each connection that it makes.
    pub async fn rehearse<T>(&self, run: impl Future<Output = T>) -> (T, Traces) {
        let mut traces = Traces::default();
        let mut run = std::pin::pin!(run);
        let mut open = true;
        let result = loop {
            tokio::select! {
                result = &mut run => break result,
                received = self.wait_for_event(), if open => open = traces.add(received),
            }
        };
        // An event is queued before its system call returns, so the rest are all here by now.
        while self.receive().is_ok_and(|received| traces.add(received)) {}
        (result, traces)
    }

    async fn wait_for_event(&self) -> Received {
        self.0.async_io(Interest::READABLE, |_| self.receive()).await.unwrap_or(Received::End)
    }

    fn receive(&self) -> io::Result<Received> {
        let mut bytes = [0; MAX_EVENT_BYTES];
        let mut descriptors = Vec::new();
        let length = sys::socket::receive(&self.0, &mut bytes, &mut descriptors, RecvFlags::DONTWAIT)?.bytes;
        Ok(match (postcard::from_bytes(&bytes[..length]), descriptors.pop().map(TcpStream::from)) {
            _ if length == 0 => Received::End,
            // Only a TCP socket takes the first of these options.
            (Ok(CaptureEvent::Connected { host, port, tag, by_git_push }), Some(socket))
                if socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true)).is_ok() =>
            {
                Received::Connection(Connection { socket, host, port, tag, by_git_push })
            }
            (Ok(CaptureEvent::Renamed(path)), _) => Received::Renamed(OsString::from_vec(path).into()),
            _ => Received::Unusable,
        })
    }
}

impl Traces {
    /// Records what was received, and returns whether more may arrive.
    fn add(&mut self, received: Received) -> bool {
        match received {
            Received::Connection(_) | Received::Unusable => self.tried_network = true,
            Received::Renamed(folder) if self.renamed_folders.len() < MAX_RENAMES => self.renamed_folders.push(folder),
            Received::Renamed(_) => self.renamed_folders = vec![UNKNOWN.into()],
            Received::End => return false,
        }
        true
    }
}
