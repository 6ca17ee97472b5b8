//! Carries captured connections from a cell to its worker, which trusts nothing about them.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::renames::UNKNOWN;

const LONGEST_REPORT: usize = libc::PATH_MAX as usize + 16;
/// The kernel's limit for one message. With room for all, none can arrive unseen and stay open.
const MOST_DESCRIPTORS: usize = 253;
const MOST_RENAMES: usize = 2048;

#[derive(Serialize, Deserialize)]
pub enum Report {
    Connected { host: String, port: u16, tag: Option<u64> },
    Renamed(Vec<u8>),
}

/// The cell's end.
pub struct Reporter(pub OwnedFd);

impl Reporter {
    /// Fails if the worker is too far behind.
    pub fn send(&self, report: &Report, socket: Option<BorrowedFd>) -> nix::Result<()> {
        self.send_with(report, socket, MsgFlags::MSG_DONTWAIT)
    }

    /// Waits for room, for a report that must not be lost while there is a worker to read it.
    pub fn insist(&self, report: &Report) {
        while self.send_with(report, None, MsgFlags::empty()) == Err(Errno::EINTR) {}
    }

    fn send_with(&self, report: &Report, socket: Option<BorrowedFd>, flags: MsgFlags) -> nix::Result<()> {
        let bytes = postcard::to_stdvec(report).map_err(|_| Errno::EINVAL)?;
        let fds = socket.map(|socket| [socket.as_raw_fd()]);
        let control = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
        let flags = flags | MsgFlags::MSG_NOSIGNAL;
        socket::sendmsg::<()>(self.0.as_raw_fd(), &[IoSlice::new(&bytes)], control.as_slice(), flags, None).map(drop)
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
    /// What the spawn that made it was marked with.
    pub tag: Option<u64>,
}

/// What a rehearsed command did that its overlay does not show.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Traces {
    pub tried_network: bool,
    /// The folders that it tried to rename. `/` means that they are not all known.
    pub renamed_folders: Vec<PathBuf>,
}

enum Arrival {
    Connection(Connection),
    Renamed(PathBuf),
    Unusable,
    End,
}

/// The worker's end.
#[derive(Debug)]
pub struct Connections(AsyncFd<OwnedFd>);

/// Makes the worker's end, and the descriptor for the cell's [`super::Capture`]. Needs a tokio runtime.
pub fn channel() -> io::Result<(Connections, OwnedFd)> {
    let (worker, cell) = socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
    let worker = unsafe { AsyncFd::register_with_interest(worker, Interest::READABLE) }?;
    Ok((Connections(worker), cell))
}

impl Connections {
    /// The next connection, or `None` once the cell has gone. Safe to cancel.
    pub async fn next(&self) -> Option<Connection> {
        loop {
            match self.arrival().await {
                Arrival::Connection(connection) => return Some(connection),
                Arrival::End => return None,
                Arrival::Renamed(_) | Arrival::Unusable => {}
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
                arrival = self.arrival(), if open => open = traces.add(arrival),
            }
        };
        // A report is queued before its system call returns, so the rest are all here by now.
        while self.receive().is_ok_and(|arrival| traces.add(arrival)) {}
        (result, traces)
    }

    async fn arrival(&self) -> Arrival {
        self.0.async_io(Interest::READABLE, |_| self.receive()).await.unwrap_or(Arrival::End)
    }

    fn receive(&self) -> io::Result<Arrival> {
        let mut bytes = [0; LONGEST_REPORT];
        let mut control = nix::cmsg_space!([RawFd; MOST_DESCRIPTORS]);
        let mut buffers = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let message = socket::recvmsg::<()>(self.0.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
        let mut descriptors = Vec::new();
        for control in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(fds) = control {
                // SAFETY: the kernel has just installed these descriptors, and nothing else knows of them.
                descriptors.extend(fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
        }
        let length = message.bytes;
        Ok(match (postcard::from_bytes(&bytes[..length]), descriptors.pop().map(TcpStream::from)) {
            _ if length == 0 => Arrival::End,
            // Only a TCP socket takes the first of these options.
            (Ok(Report::Connected { host, port, tag }), Some(socket))
                if socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true)).is_ok() =>
            {
                Arrival::Connection(Connection { socket, host, port, tag })
            }
            (Ok(Report::Renamed(path)), _) => Arrival::Renamed(OsString::from_vec(path).into()),
            _ => Arrival::Unusable,
        })
    }
}

impl Traces {
    /// Returns whether more may arrive.
    fn add(&mut self, arrival: Arrival) -> bool {
        match arrival {
            Arrival::Connection(_) | Arrival::Unusable => self.tried_network = true,
            Arrival::Renamed(folder) if self.renamed_folders.len() < MOST_RENAMES => self.renamed_folders.push(folder),
            Arrival::Renamed(_) => self.renamed_folders = vec![UNKNOWN.into()],
            Arrival::End => return false,
        }
        true
    }
}
