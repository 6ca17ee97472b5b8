//! Opens the far side of an allowed connection, directly or through the operator's proxy.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::select_ok;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tollgate_model::config::network::NetworkConfig;
use tollgate_policy::hosts::{HostApprovalKey, Protocol, is_public};
use url::Url;

use super::opening::LONGEST_OPENING;
use super::{ConnectionAuthorizer, Refusal};

/// How long one address is given before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 8;
/// The name under which a session reaches its own ports through the gate, to try out rules and reviews with no server
/// outside. No real host is under `.invalid` (RFC 6761).
const SESSION_HOST: &str = "session.invalid";

/// Whether the host is one that only this installation can reach, and so needs no proxy.
pub fn is_private(config: &NetworkConfig, key: &HostApprovalKey) -> bool {
    config.hosts.contains_key(&key.host) || key.host.as_str() == SESSION_HOST
}

/// The proxy through which `key` is reached, if any.
pub fn proxy_for<'a>(config: &'a NetworkConfig, key: &HostApprovalKey) -> Option<&'a Url> {
    let direct = || is_private(config, key) || config.no_proxy.iter().any(|pattern| pattern.denies(key));
    config.proxy.as_ref().filter(|_| !direct()).map(|proxy| &proxy.0)
}

/// The value of `Proxy-Authorization`, if the proxy has a user.
pub fn proxy_credentials(proxy: &Url) -> Option<String> {
    let pair = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
    (pair != ":").then(|| format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())))
}

/// Connects to the host or to a tunnel to it; for plain HTTP through a proxy, to the proxy itself.
pub async fn dial(
    config: &NetworkConfig,
    authorizer: &dyn ConnectionAuthorizer,
    key: &HostApprovalKey,
) -> Result<TcpStream, Refusal> {
    let attempt = async {
        if key.host.as_str() == SESSION_HOST {
            return authorizer.connect_to_session(key.port).await.map_err(Refusal::unreachable);
        }
        let Some(proxy) = proxy_for(config, key) else { return direct(config, key).await };
        through(proxy, key).await.map_err(|error| Refusal::unreachable(format!("the upstream proxy: {error}")))
    };
    let seconds = config.connect_timeout_seconds;
    let late = |_| Err(Refusal::unreachable(format!("no answer in {seconds} s (network.connect_timeout_seconds)")));
    tokio::time::timeout(Duration::from_secs(seconds), attempt).await.unwrap_or_else(late)
}

async fn direct(config: &NetworkConfig, key: &HostApprovalKey) -> Result<TcpStream, Refusal> {
    let unreachable = |error: io::Error| Refusal::unreachable(error.to_string());
    let listed = config.hosts.get(&key.host);
    let found = tokio::net::lookup_host((listed.unwrap_or(&key.host).as_str(), key.port)).await.map_err(unreachable)?;
    let addresses: Vec<_> = found.filter(|address| listed.is_some() || is_public(address.ip())).collect();
    if addresses.is_empty() {
        return Err(Refusal::denied("it has no public address, and is not listed in [network.hosts]"));
    }
    connect(addresses).await.map_err(unreachable)
}

/// Takes the first of `addresses` to answer, alternating between families so that a broken one costs little.
async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let leading = addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?.is_ipv6();
    let (first, second): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|address| address.is_ipv6() == leading);
    let in_turn = (0..MOST_ADDRESSES).flat_map(|index| [first.get(index), second.get(index)]).flatten();
    let attempts = in_turn.take(MOST_ADDRESSES).zip(0..).map(|(address, place)| {
        Box::pin(async move {
            if place > 0 {
                tokio::time::sleep(STAGGER * place).await;
            }
            TcpStream::connect(address).await
        })
    });
    let (socket, _) = select_ok(attempts.collect::<Vec<_>>()).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn through(proxy: &Url, key: &HostApprovalKey) -> io::Result<TcpStream> {
    let address = format!("{}:{}", proxy.host_str().unwrap_or_default(), proxy.port().unwrap_or(80));
    let mut socket = connect(tokio::net::lookup_host(address).await?.collect()).await?;
    if key.protocol == Protocol::Http {
        return Ok(socket);
    }
    let target = format!("{}:{}", key.host.in_url(), key.port);
    let credentials =
        proxy_credentials(proxy).map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    socket.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{credentials}\r\n").as_bytes()).await?;
    // Byte by byte, since what follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < LONGEST_OPENING {
        head.push(socket.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&head), response.code) {
        (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(socket),
        (Ok(httparse::Status::Complete(_)), Some(code)) => Err(io::Error::other(format!("it answered {code}"))),
        _ => Err(io::Error::other("its answer is not HTTP")),
    }
}
