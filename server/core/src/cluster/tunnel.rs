//! Carries a connection to a session's port between a node and that session's worker, as an upgraded request.

use std::time::Duration;

use axum::{
    extract::Request,
    http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tollgate_model::{Error, NodeId, Principal, Result, SessionId};

use super::Forwarder;
use crate::{auth::FORWARDED, worker::PortConnection};

const PROTOCOL: HeaderValue = HeaderValue::from_static("tollgate-port");
const UPGRADE: HeaderValue = HeaderValue::from_static("upgrade");
const PAGE_SOURCES: HeaderName = HeaderName::from_static("tollgate-page-sources");
/// How long a worker may take to open its end.
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

impl Forwarder {
    /// Has the worker `node` connect to a session's port for `principal`.
    pub async fn open_tunnel(
        &self,
        node: NodeId,
        principal: &Principal,
        session: SessionId,
        port: u16,
    ) -> Result<PortConnection> {
        let away = || Error::Unavailable("this session's worker is not available; try again shortly".into());
        let url = self.auth.store.node_url(node).await?.ok_or_else(away)?;
        let target: Uri =
            format!("{url}/v1/sessions/{session}/ports/{port}/connection").parse().map_err(Error::internal)?;
        let request = self
            .client
            .get(target.to_string())
            .header(FORWARDED, self.auth.peers.sign(principal, &Method::GET, &target));
        let sent = request.header(header::CONNECTION, UPGRADE).header(header::UPGRADE, PROTOCOL).send();
        let response = tokio::time::timeout(OPEN_TIMEOUT, sent).await.map_err(|_| away())?.map_err(|_| away())?;
        let status = response.status();
        if status != StatusCode::SWITCHING_PROTOCOLS {
            let problem: Value = response.json().await.map_err(|_| away())?;
            let detail = problem["detail"].as_str().unwrap_or_default().to_owned();
            return Err(match status {
                StatusCode::FORBIDDEN => Error::Forbidden(detail),
                StatusCode::NOT_FOUND => Error::NotFound(detail),
                StatusCode::CONFLICT => Error::Conflict(detail),
                StatusCode::TOO_MANY_REQUESTS => Error::TooMany(detail),
                _ => Error::Unavailable(detail),
            });
        }
        let page_sources =
            response.headers().get(PAGE_SOURCES).and_then(|text| text.to_str().ok()).unwrap_or_default().to_owned();
        Ok(PortConnection {
            stream: Box::new(response.upgrade().await.map_err(|_| away())?),
            page_sources,
            permit: None,
        })
    }
}

/// The worker's answer to [`Forwarder::open_tunnel`], after which the request's own connection leads to the port.
pub fn accept_tunnel(request: Request, connection: PortConnection) -> Result<Response> {
    let PortConnection { mut stream, page_sources, permit } = connection;
    let sources = HeaderValue::try_from(page_sources).map_err(Error::internal)?;
    tokio::spawn(async move {
        let _permit = permit;
        if let Ok(upgraded) = hyper::upgrade::on(request).await {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(upgraded), &mut stream).await;
        }
    });
    let headers = [(header::CONNECTION, UPGRADE), (header::UPGRADE, PROTOCOL), (PAGE_SOURCES, sources)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
