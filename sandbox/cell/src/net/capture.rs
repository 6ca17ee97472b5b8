//! Answers the `connect` calls of a cell's commands, diverting those that aim outside.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{SockType, SockaddrStorage, connect, getsockopt, setsockopt, sockopt};

use super::caller::{Caller, Lineage};
use super::channel::{CaptureEvent, EventSender};
use super::links;
use super::renames::{FolderRename, Renames};
use super::resolver::{NAMESERVER, Resolver, is_synthetic};
use crate::emulation::Emulation;
use crate::seccomp::LINK_CALLS;
use crate::sys::seccomp::{Answer, InterceptedCall, prefer_direct_wake_ups};

/// How long to wait for a loopback handshake. It is usually over before `connect` returns, but the kernel may put the
/// work off.
const HANDSHAKE_MS: u16 = 1000;
/// How many connections made straight to the listener are discarded in search of the diverted one.
const MAX_STRAY_CONNECTIONS: usize = 4096;

/// The resolver and the seccomp listeners of one network namespace, behind one descriptor to poll.
///
/// Its process must be under none of the filters, and allowed to trace the commands.
pub struct Capture {
    events: Epoll,
    listeners: HashMap<RawFd, OwnedFd>,
    proc_dir: OwnedFd,
    sender: EventSender,
    resolver: Resolver,
    nameserver: SocketAddrV4,
    /// The loopback listener to which outbound connections are diverted.
    tcp_listener: TcpListener,
    tcp_address: SocketAddrV4,
    renames: Renames,
    /// The renames that wait for the init to carry them out, in a cell that writes over layers.
    pub(crate) folder_renames: Option<Vec<FolderRename>>,
    /// What answers the other calls that the same filters intercept.
    pub(crate) emulation: Option<Emulation>,
}

impl Capture {
    /// Starts in a namespace whose loopback is up. `worker` comes from [`super::channel`].
    pub fn new(worker: OwnedFd, proc_dir: OwnedFd) -> io::Result<Self> {
        let resolver = Resolver::bind()?;
        let tcp_listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        tcp_listener.set_nonblocking(true)?;
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        events.add(&resolver, readable(resolver.as_fd()))?;
        Ok(Self {
            events,
            listeners: HashMap::new(),
            proc_dir,
            sender: EventSender(worker),
            nameserver: resolver.address()?,
            resolver,
            tcp_address: SocketAddrV4::new(Ipv4Addr::LOCALHOST, tcp_listener.local_addr()?.port()),
            tcp_listener,
            renames: Renames::default(),
            folder_renames: None,
            emulation: None,
        })
    }

    /// Serves the listener of a view's filter until the view's last process has gone.
    pub fn watch(&mut self, listener: OwnedFd) -> io::Result<()> {
        prefer_direct_wake_ups(listener.as_fd());
        self.events.add(&listener, readable(listener.as_fd()))?;
        self.listeners.insert(listener.as_raw_fd(), listener);
        Ok(())
    }

    /// Handles what is ready. Call it whenever [`AsFd::as_fd`] is readable.
    pub fn serve(&mut self) -> io::Result<()> {
        let mut ready = [EpollEvent::empty(); 8];
        let count = self.events.wait(&mut ready, EpollTimeout::ZERO)?;
        for event in &ready[..count] {
            let fd = event.data() as RawFd;
            let Some(listener) = self.listeners.get(&fd) else {
                self.resolver.serve();
                continue;
            };
            if event.events().contains(EpollFlags::EPOLLHUP) {
                self.events.delete(listener)?;
                self.listeners.remove(&fd);
            } else if let Some(call) = InterceptedCall::receive(listener.as_fd()) {
                let answer = if call.number() == libc::SYS_connect {
                    self.connect(&call).unwrap_or_else(|errno| Answer::Done(Err(errno)))
                } else if let Some(answer) = self.emulation.and_then(|emulation| emulation.answer(&call)) {
                    answer
                } else if LINK_CALLS.contains(&call.number()) {
                    links::answer(&call, self.proc_dir.as_fd())
                } else if let Some(waiting) = &mut self.folder_renames {
                    if let Some(rename) = FolderRename::of(&call, self.proc_dir.as_fd()) {
                        waiting.push(rename);
                        continue;
                    }
                    Answer::Proceed
                } else {
                    self.renames.note(&call, self.proc_dir.as_fd(), &self.sender);
                    Answer::Proceed
                };
                call.answer(answer);
            }
        }
        Ok(())
    }

    fn connect(&self, call: &InterceptedCall) -> nix::Result<Answer> {
        let Some(named) = destination(call) else { return Ok(Answer::Proceed) };
        let (ip, port) = (named.ip().to_canonical(), named.port());
        let to_resolver = SocketAddr::new(ip, port) == NAMESERVER.into() && self.nameserver != NAMESERVER;
        if !to_resolver && (ip.is_loopback() || ip.is_unspecified()) {
            return Ok(Answer::Proceed);
        }
        let caller = Caller::of(self.proc_dir.as_fd(), call.thread())?;
        let socket = call.descriptor(caller.process, call.argument(0) as RawFd)?;
        match (getsockopt(&socket, sockopt::SockType)?, to_resolver) {
            (SockType::Datagram, true) => redirect(&socket, named, self.nameserver)?,
            (SockType::Stream, false) => {
                let host = match ip {
                    IpAddr::V4(ip) if is_synthetic(ip) => self.resolver.name_of(ip).ok_or(Errno::EHOSTUNREACH)?.into(),
                    literal => literal.to_string(),
                };
                let far_end = self.divert(socket, named)?;
                let Lineage { tag, by_git_push } = caller.lineage(self.proc_dir.as_fd());
                let event = CaptureEvent::Connected { host, port, tag, by_git_push };
                self.sender.send(&event, Some(far_end.as_fd())).map_err(|_| Errno::ECONNREFUSED)?;
            }
            _ => return Ok(Answer::Proceed),
        }
        Ok(Answer::Done(Ok(())))
    }

    /// Connects the caller's own socket, so that its options and poll registrations stay, and
    /// returns the other end.
    fn divert(&self, socket: OwnedFd, named: SocketAddr) -> nix::Result<TcpStream> {
        let flags = OFlag::from_bits_retain(fcntl(&socket, FcntlArg::F_GETFL)?);
        fcntl(&socket, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        let far_end = self.handshake(&socket, named);
        fcntl(&socket, FcntlArg::F_SETFL(flags))?;
        far_end
    }

    fn handshake(&self, socket: &OwnedFd, named: SocketAddr) -> nix::Result<TcpStream> {
        // A deferred handshake would wait for data that the intercepted caller cannot send.
        setsockopt(socket, sockopt::TcpFastOpenConnect, &false).ok();
        match redirect(socket, named, self.tcp_address) {
            Ok(()) | Err(Errno::EINPROGRESS) => {}
            Err(errno) => return Err(errno),
        }
        let own: SockaddrStorage = nix::sys::socket::getsockname(socket.as_raw_fd())?;
        let own_port = own.as_sockaddr_in().map(|v4| v4.port()).or(own.as_sockaddr_in6().map(|v6| v6.port()));
        for _ in 0..MAX_STRAY_CONNECTIONS {
            match self.tcp_listener.accept() {
                Ok((far_end, peer)) if Some(peer.port()) == own_port => {
                    // Only a second `connect` marks a non-blocking socket as connected.
                    redirect(socket, named, self.tcp_address).ok();
                    return Ok(far_end);
                }
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if poll(&mut [PollFd::new(self.tcp_listener.as_fd(), PollFlags::POLLIN)], HANDSHAKE_MS)? == 0 {
                        break;
                    }
                }
                Err(_) => return Err(Errno::ENOBUFS),
            }
        }
        Err(Errno::ETIMEDOUT)
    }
}

impl AsFd for Capture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.0.as_fd()
    }
}

fn readable(fd: BorrowedFd) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN, fd.as_raw_fd() as u64)
}

/// The internet address that a `connect` names, if it names one.
fn destination(call: &InterceptedCall) -> Option<SocketAddr> {
    let mut buffer = [0; size_of::<libc::sockaddr_in6>()];
    let length = buffer.len().min(call.argument(2) as u32 as usize);
    let (family, rest) = call.read(call.argument(1), &mut buffer[..length]).ok()?.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => Ipv4Addr::from(*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}

/// Connects `socket` to `target`, in the address family of what the caller `named`.
fn redirect(socket: &OwnedFd, named: SocketAddr, target: SocketAddrV4) -> nix::Result<()> {
    let target = match named {
        SocketAddr::V4(_) => target.into(),
        SocketAddr::V6(_) => {
            // A socket that is already bound refuses the option; `connect` then says what matters.
            setsockopt(socket, sockopt::Ipv6V6Only, &false).ok();
            SocketAddr::new(target.ip().to_ipv6_mapped().into(), target.port())
        }
    };
    connect(socket.as_raw_fd(), &SockaddrStorage::from(target))
}
