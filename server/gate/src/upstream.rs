//! The gate's own HTTP connection to a host. It is made when it is first needed, and again if the host has closed it.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    client::conn::http1::{Builder, SendRequest},
    header::{HeaderValue, PROXY_AUTHORIZATION},
    http::request::Parts,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_util::{
    io::{InspectReader, InspectWriter},
    task::AbortOnDropHandle,
};
use tollgate_policy::hosts::{HostApprovalKey, Protocol};
use url::Url;

use super::{
    ConnectionAuthorizer, Gate, Refusal,
    dial::{dial, proxy_credentials, proxy_for},
    relay::{Stop, Traffic},
};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// The body of a request to a host.
pub type Outgoing = UnsyncBoxBody<Bytes, io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> Outgoing {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub struct Upstream<'a> {
    gate: &'a Gate,
    authorizer: &'a dyn ConnectionAuthorizer,
    key: HostApprovalKey,
    /// The proxy, if the requests go to it and not through a tunnel.
    proxy: Option<Url>,
    traffic: Arc<Traffic>,
    state: tokio::sync::Mutex<State>,
}

enum State {
    Closed,
    Dialled(TcpStream),
    Open(Link),
}

struct Link {
    sender: SendRequest<Outgoing>,
    _driver: AbortOnDropHandle<()>,
}

impl<'a> Upstream<'a> {
    pub fn new(
        gate: &'a Gate,
        authorizer: &'a dyn ConnectionAuthorizer,
        key: HostApprovalKey,
        dialled: Option<TcpStream>,
        traffic: Arc<Traffic>,
    ) -> Self {
        let proxy = proxy_for(&gate.config(), &key).filter(|_| key.protocol == Protocol::Http).cloned();
        Self { gate, authorizer, key, proxy, traffic, state: dialled.map_or(State::Closed, State::Dialled).into() }
    }

    /// Another connection, whose bytes count with this one's.
    pub fn beside(&self, key: HostApprovalKey) -> Self {
        Self::new(self.gate, self.authorizer, key, None, self.traffic.clone())
    }

    /// What the proxy is told, which must not come back to the client.
    pub fn proxy_credentials(&self) -> Option<String> {
        self.proxy.as_ref().and_then(proxy_credentials)
    }

    /// Gives up the connection, which something on the way may have forgotten during a long wait.
    pub async fn close(&self) {
        *self.state.lock().await = State::Closed;
    }

    /// Sends a request whose target is a path.
    pub async fn send(&self, mut head: Parts, body: Outgoing) -> Result<Response<Incoming>, Stop> {
        if self.proxy.is_some() {
            head.uri = format!("{}{}", self.key, head.uri).parse().map_err(|_| Stop::SourceFailed)?;
        }
        if let Some(credentials) = self.proxy_credentials() {
            head.headers.extend(HeaderValue::try_from(&credentials).map(|value| (PROXY_AUTHORIZATION, value)));
        }
        let (state, mut request) = (&mut *self.state.lock().await, Request::from_parts(head, body));
        let response = loop {
            let (mut link, is_new) = match std::mem::replace(state, State::Closed) {
                State::Open(link) => (link, false),
                State::Dialled(socket) => (self.open(socket).await?, true),
                State::Closed => (self.open(dial(&self.gate.config(), self.authorizer, &self.key).await?).await?, true),
            };
            // A failure here comes again below, with the request handed back.
            let _ = link.sender.ready().await;
            match link.sender.try_send_request(request).await {
                Ok(response) => {
                    *state = State::Open(link);
                    break response;
                }
                Err(mut error) => request = error.take_message().filter(|_| !is_new).ok_or(Stop::SinkFailed)?,
            }
        };
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED && self.proxy.is_some() {
            return Err(Refusal::unreachable("the upstream proxy: it answered 407").into());
        }
        Ok(response)
    }

    async fn open(&self, socket: TcpStream) -> Result<Link, Stop> {
        let socket = counted(socket, self.traffic.clone());
        if self.key.protocol == Protocol::Http {
            return handshake(socket).await;
        }
        let socket = self.gate.trust().connect(&self.key.host, socket).await;
        handshake(socket.map_err(|error| Refusal::unreachable(format!("its TLS handshake failed: {error}")))?).await
    }
}

async fn handshake(socket: impl Stream) -> Result<Link, Stop> {
    let handshake = Builder::new().preserve_header_case(true).handshake(TokioIo::new(socket));
    let (sender, connection) = handshake.await.map_err(|_| Stop::SinkFailed)?;
    // Its failure shows in the request or the response that it cuts short.
    let driver = tokio::spawn(async move { drop(connection.with_upgrades().await) });
    Ok(Link { sender, _driver: AbortOnDropHandle::new(driver) })
}

fn counted(server: TcpStream, traffic: Arc<Traffic>) -> impl Stream {
    let totals = traffic.clone();
    let received = move |bytes: &[u8]| _ = totals.received.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    let sent = move |bytes: &[u8]| _ = traffic.sent.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    InspectWriter::new(InspectReader::new(server, received), sent)
}
