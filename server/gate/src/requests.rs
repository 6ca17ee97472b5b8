//! Follows the requests on a plain HTTP connection, so that each one's host is checked.
//!
//! Only their boundaries are parsed. Every byte passes unchanged, and responses are not looked at.

use std::sync::atomic::AtomicU64;

use tokio::net::TcpStream;
use tollgate_policy::hosts::Host;

use super::opening::{self, LONGEST_OPENING};
use super::relay::{Flow, Stop, need_more};
use super::{Refusal, git};

const MOST_HEADERS: usize = 128;

struct Head {
    length: usize,
    /// The length of the body, or `None` if it is chunked.
    body: Option<u64>,
    upgrades: bool,
    is_for_git: bool,
}

/// Checks the first request, leaving it in `pending`. Returns whether it is one of git's.
pub async fn check_first(client: &TcpStream, pending: &mut Vec<u8>, host: &Host) -> Result<bool, Stop> {
    Ok(read(client, pending, |bytes| head(bytes, host)).await?.is_for_git)
}

/// Passes requests on until the client ends, changes to another protocol, or has one of git's in `pending`.
pub async fn forward(
    from: &TcpStream,
    to: &TcpStream,
    pending: &mut Vec<u8>,
    host: &Host,
    count: &AtomicU64,
) -> Result<(), Stop> {
    let flow = Flow { from, to, count };
    loop {
        let head = read(from, pending, |bytes| head(bytes, host)).await?;
        if head.is_for_git {
            return Err(Stop::NeedsInspection);
        }
        match head.body {
            Some(length) => flow.pass(pending, length.saturating_add(head.length as u64)).await?,
            None => {
                flow.pass(pending, head.length as u64).await?;
                forward_chunks(&flow, pending).await?;
            }
        }
        if head.upgrades && has_upgraded(from, pending).await? {
            return flow.pass(pending, u64::MAX).await;
        }
    }
}

/// Whether the client goes on in the protocol that it asked for. The server may have declined, so only what it could
/// not take for another request counts: a WebSocket's masked frame, or HTTP/2's preface.
async fn has_upgraded(from: &TcpStream, pending: &mut Vec<u8>) -> Result<bool, Stop> {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
    while pending.len() < 2 || pending.len() < PREFACE.len() && PREFACE.starts_with(pending) {
        need_more(from, pending).await?;
    }
    Ok(!pending[..2].is_ascii() || pending.starts_with(PREFACE))
}

async fn forward_chunks(flow: &Flow<'_>, pending: &mut Vec<u8>) -> Result<(), Stop> {
    let chunk = |bytes: &[u8]| complete(httparse::parse_chunk_size(bytes));
    let trailers = |bytes: &[u8]| {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        Ok(complete(httparse::parse_headers(bytes, &mut headers))?.map(|(length, _)| length as u64))
    };
    loop {
        let (line, size) = read(flow.from, pending, chunk).await?;
        if size == 0 {
            flow.pass(pending, line as u64).await?;
            let length = read(flow.from, pending, trailers).await?;
            return flow.pass(pending, length).await;
        }
        flow.pass(pending, size.saturating_add((line + "\r\n".len()) as u64)).await?;
    }
}

/// Reads until `parse` has enough.
async fn read<T>(
    from: &TcpStream,
    pending: &mut Vec<u8>,
    parse: impl Fn(&[u8]) -> Result<Option<T>, Refusal>,
) -> Result<T, Stop> {
    let mut seen = 0;
    loop {
        // All that is parsed here ends with a line, so a trickle of bytes costs a parse only per line.
        if pending[seen..].contains(&b'\n')
            && let Some(parsed) = parse(pending)?
        {
            return Ok(parsed);
        }
        seen = pending.len();
        if seen > LONGEST_OPENING {
            return Err(malformed(format_args!("its head is over {LONGEST_OPENING} bytes")).into());
        }
        need_more(from, pending).await?;
    }
}

fn head(bytes: &[u8], host: &Host) -> Result<Option<Head>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let Some(length) = complete(request.parse(bytes))? else { return Ok(None) };
    let values =
        |name: &'static str| request.headers.iter().filter(|h| h.name.eq_ignore_ascii_case(name)).map(|h| h.value);
    let target = match request.path.unwrap_or("/") {
        path if path.starts_with('/') => hyper::Uri::default(),
        absolute => absolute.parse().map_err(malformed)?,
    };
    opening::check_request(&target, values("host"), host)?;
    // If the server could see another end to this request, a second could hide inside it.
    let body =
        match (&values("content-length").collect::<Vec<_>>()[..], &values("transfer-encoding").collect::<Vec<_>>()[..])
        {
            ([], []) => Some(0),
            ([length], []) => Some(String::from_utf8_lossy(length).parse().map_err(malformed)?),
            ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && request.version == Some(1) => None,
            _ => return Err(malformed("the length of its body is ambiguous")),
        };
    let path = request.path.filter(|path| path.starts_with('/')).or(target.path_and_query().map(|path| path.as_str()));
    let (method, content_type) =
        (request.method.unwrap_or_default(), values("content-type").collect::<Vec<_>>().concat());
    let is_for_git = git::recognise(method, path.unwrap_or_default(), &content_type, body != Some(0))?.is_some();
    Ok(Some(Head { length, body, upgrades: values("upgrade").next().is_some(), is_for_git }))
}

fn complete<T>(parsed: Result<httparse::Status<T>, impl std::fmt::Display>) -> Result<Option<T>, Refusal> {
    match parsed.map_err(malformed)? {
        httparse::Status::Complete(value) => Ok(Some(value)),
        httparse::Status::Partial => Ok(None),
    }
}

fn malformed(why: impl std::fmt::Display) -> Refusal {
    Refusal::denied(format!("its HTTP request is malformed: {why}"))
}
