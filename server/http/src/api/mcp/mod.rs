//! The MCP endpoint. It keeps no state of its own, so any node can take any request.

mod calls;
mod service;

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::FromRequestParts,
    http::{Request, header, request::Parts},
    response::Response,
};
use bytes::Bytes;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde::Deserialize;
use serde_json::Value;
use tollgate_core::{
    auth::random_secret,
    ops::{Ops, Payload, SessionOps},
};
use tollgate_model::{Error, Permission, Principal, Result, SessionId};
use utoipa::IntoParams;

use self::service::Endpoint;
use super::{
    App,
    bodies::{off_runtime_if_large, read_body},
    extract::Query,
    problem::problem,
};

/// The header of an id that a handshake gives a client, only so that its request ids can be told from another's.
const CLIENT_ID: &str = "mcp-session-id";
/// How long a call waits for a person unless told. It is under the shortest of the clients' default time-outs.
const DEFAULT_WAIT: Duration = Duration::from_secs(4);
/// The most bytes that a handshake or a cancellation can have.
const SMALL_MESSAGE: usize = 64 << 10;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WaitOption {
    /// Seconds that a call may wait for a person before the client gets a handle instead: 4 unless given.
    wait: Option<u16>,
}

/// The session's tools, over MCP's Streamable HTTP
///
/// The list has the session's tools, deferred ones included, and `wait_for_call`. Those that only read have
/// `readOnlyHint`. A client of revision 2026-07-28 can subscribe to its changes, and an earlier one sees them when it
/// lists again. A request with an `Origin` other than `public_url` is a 403.
///
/// To cancel a request in 2026-07-28, close its stream. In earlier revisions a lost connection cancels nothing: send
/// `notifications/cancelled`, with the `Mcp-Session-Id` from `initialize`. A task is stored, so `tasks/get` works after
/// a restart, and `tasks/cancel` ends it. Abandoning `wait_for_call` leaves its call as it is.
///
/// It passes the scenarios of `@modelcontextprotocol/conformance` 0.1.13 that apply: `server-initialize`, `ping`,
/// `tools-list`, `json-schema-2020-12`, `server-sse-multiple-streams`, and `tools-call-` with `simple-text`, `image`,
/// `audio`, `embedded-resource`, `mixed-content` and `error`.
#[utoipa::path(post, path = "/v1/sessions/{id}/mcp", operation_id = "session_mcp", params(("id" = SessionId, Path), WaitOption),
    request_body(content = Object, description = "A JSON-RPC message"),
    responses((status = 200, description = "Its answer, as JSON or as server-sent events"), (status = 202, description = "A notification was taken")))]
pub(super) async fn of_session(app: App, session: SessionOps, parts: Parts, body: Body) -> Result<Response> {
    admit(&app, &session.ops.caller, &parts)?;
    let body = read_body(&app, &session.ops.caller, body).await?.into_bytes();
    serve(app, session, parts, body).await
}

/// The tools of the token's standing session, over MCP's Streamable HTTP
///
/// The session is made at the first request, and again after it is deleted.
///
/// It has the defaults of the token's profile. One whose lifetime is over is replaced, and keeps its files.
#[utoipa::path(post, path = "/v1/mcp", operation_id = "standing_mcp", params(WaitOption),
    request_body(content = Object, description = "A JSON-RPC message"),
    responses((status = 200, description = "Its answer, as JSON or as server-sent events"), (status = 202, description = "A notification was taken")))]
pub(super) async fn standing(app: App, ops: Ops, parts: Parts, body: Body) -> Result<Response> {
    admit(&app, &ops.caller, &parts)?;
    let body = read_body(&app, &ops.caller, body).await?.into_bytes();
    let Some(mut session) = ops.standing_session().await? else {
        return ops.forward_to_any_worker(&parts, body, false).await;
    };
    match session.forward(&parts, &Payload::Kept(body.clone())).await? {
        Some(response) => Ok(response),
        None => serve(app, session, parts, body).await,
    }
}

/// Refuses a caller who may not use sessions, and a page of another origin.
fn admit(app: &App, caller: &Principal, parts: &Parts) -> Result<()> {
    caller.require(Permission::Submit)?;
    let origin_of = |url: &str| url::Url::parse(url).ok().map(|url| url.origin());
    match parts.headers.get(header::ORIGIN).map(|origin| origin.to_str().unwrap_or_default()) {
        Some(origin) if origin_of(origin) != origin_of(&app.store.public_url()) => {
            Err(Error::Forbidden(format!("a page from {origin} may not use MCP here: only one from public_url may")))
        }
        _ => Ok(()),
    }
}

/// Answers one JSON-RPC message.
async fn serve(app: App, ops: SessionOps, mut parts: Parts, body: Bytes) -> Result<Response> {
    let Query(WaitOption { wait }) = Query::from_request_parts(&mut parts, &app).await?;
    let message: Value =
        if body.len() <= SMALL_MESSAGE { serde_json::from_slice(&body).unwrap_or_default() } else { Value::Null };
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(app.config.get().limits.body_bytes)
        // Every request carries a token and `admit` has checked its origin, so a rebound name gains nothing.
        .disable_allowed_hosts();
    let endpoint = Endpoint {
        client_id: parts.headers.remove(CLIENT_ID),
        wait: wait.map_or(DEFAULT_WAIT, |seconds| Duration::from_secs(seconds.into())),
        session: ops.live()?.clone(),
        ops,
        app,
    };
    if message["method"] == "notifications/cancelled" {
        endpoint.cancel_request(&message["params"]["requestId"]).await;
    }
    let service =
        StreamableHttpService::new(move || Ok(endpoint.clone()), Arc::new(NeverSessionManager::default()), config);
    let request = Request::from_parts(parts, Body::from(body.clone()));
    let mut response = off_runtime_if_large(&body, service.handle(request)).await.map(Body::new);
    // Some of the transport's refusals are bare text.
    if response.status().is_client_error() && !response.headers().contains_key(header::CONTENT_TYPE) {
        let status = response.status();
        let text = axum::body::to_bytes(response.into_body(), SMALL_MESSAGE).await.map_err(Error::internal)?;
        return Ok(problem(status, String::from_utf8_lossy(&text).into_owned()));
    }
    if message["method"] == "initialize" {
        response.headers_mut().insert(CLIENT_ID, random_secret().try_into().map_err(Error::internal)?);
    }
    Ok(response)
}
