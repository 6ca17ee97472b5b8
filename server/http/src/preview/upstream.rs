//! Sends a preview's requests to its app, on connections that are used again for a short while.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{Response, header},
};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tollgate_core::{quota::Permit, worker::PortConnection};
use tollgate_model::{Error, Result};

use super::links::{Links, Preview};

/// How long a connection takes new requests. Its list of hosts is as old as it is.
const REUSE: Duration = Duration::from_secs(5);
const MOST_POOLED: usize = 16;

/// A preview's connections that may take another request.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Upstream>>);

struct Upstream {
    sender: http1::SendRequest<Body>,
    connection: Arc<Connection>,
}

/// What is known of a connection, and what it holds while it is open.
pub(super) struct Connection {
    pub page_sources: String,
    opened_at: std::time::Instant,
    _permit: Option<Permit>,
}

impl Pool {
    fn take(&self) -> Option<Upstream> {
        let mut pooled = self.0.lock();
        let at = pooled.iter().rposition(|upstream| upstream.sender.is_ready())?;
        Some(pooled.remove(at))
    }

    /// Keeps a connection, which is ready again once its response has been read.
    fn put(&self, upstream: Upstream) {
        let mut pooled = self.0.lock();
        if pooled.len() < MOST_POOLED && upstream.connection.opened_at.elapsed() < REUSE {
            pooled.push(upstream);
        }
    }

    fn drop_old(&self) {
        self.0
            .lock()
            .retain(|upstream| !upstream.sender.is_closed() && upstream.connection.opened_at.elapsed() < REUSE);
    }
}

/// Sends a request, and returns the start of its answer with the connection that it came on.
pub(super) async fn send(
    links: &Arc<Links>,
    preview: &Arc<Preview>,
    request: Request,
) -> Result<(Response<Incoming>, Arc<Connection>)> {
    // The app may close a kept connection at any moment, so one carries only what can be sent again. A page gets a new
    // one, and with it the hosts that are allowed now.
    let is_page = request.headers().get(header::ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"));
    if !is_page
        && request.method().is_safe()
        && request.body().is_end_stream()
        && let Some(kept) = preview.pool.take()
    {
        let mut copy = Request::new(Body::empty());
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        copy.headers_mut().clone_from(request.headers());
        if let Ok(answer) = send_on(kept, preview, copy).await {
            return Ok(answer);
        }
    }
    send_on(connect(links, preview).await?, preview, request).await
}

async fn send_on(
    mut upstream: Upstream,
    preview: &Preview,
    request: Request,
) -> Result<(Response<Incoming>, Arc<Connection>)> {
    let response = upstream.sender.send_request(request).await;
    let response =
        response.map_err(|error| Error::Conflict(format!("port {} gave no HTTP answer: {error}", preview.port)))?;
    let connection = upstream.connection.clone();
    preview.pool.put(upstream);
    Ok((response, connection))
}

async fn connect(links: &Arc<Links>, preview: &Arc<Preview>) -> Result<Upstream> {
    let session = links.app.ops(preview.owner.clone()).session(preview.session).await?;
    let PortConnection { stream, page_sources, permit } = session.connect(preview.port).await?;
    let (sender, serving) = http1::handshake(TokioIo::new(stream)).await.map_err(Error::internal)?;
    let connection = Arc::new(Connection { page_sources, opened_at: std::time::Instant::now(), _permit: permit });
    let (preview, ended, held) = (preview.clone(), links.ended(preview), connection.clone());
    tokio::spawn(async move {
        let _open = held;
        let retire = async {
            tokio::time::sleep(REUSE).await;
            preview.pool.drop_old();
            ended.await;
        };
        tokio::select! {
            _ = serving.with_upgrades() => {}
            () = retire => {}
        }
        preview.pool.drop_old();
    });
    Ok(Upstream { sender, connection })
}
