//! What happens before a route: finding the principal, and the worker that has the session.

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequestParts, Request},
    http::{header::CONTENT_LENGTH, request::Parts},
    middleware::Next,
    response::Response,
};
use tollgate_core::{
    auth::FORWARDED,
    ops::{IsStop, Ops, Payload, SessionOps},
    quota::{Account, Priority, connections::RequestUnderWay},
};
use tollgate_model::{Principal, Result, config::quota::Pool};

use super::{
    App,
    bodies::{bound_answer, read_body},
    extract::{InSession, Path},
};

/// A forwarded body under this size is kept, so that it can be sent again if the connection breaks.
const KEPT_BODY_BYTES: u64 = 1 << 20;

pub(super) async fn authenticate(app: App, request: Request, next: Next) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let principal = app.auth.authenticate(&parts).await?;
    let permit = app.quotas.take(Pool::Connections, &Account::of_caller(&principal), Priority::of(&principal))?;
    let under_way = RequestUnderWay::new(parts.extensions.get().cloned(), permit);
    let memory = app.memory_of(&principal);
    let response = next.run(admit(&app, principal, parts, body)?).await;
    Ok(under_way.until_sent(bound_answer(memory, response)))
}

/// Like [`authenticate`], but while the database is down it accepts a token that was good when last checked.
/// It takes no permit, so that a token whose requests all wait can still end what they wait for.
pub(super) async fn authenticate_a_stop(app: App, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    parts.extensions.insert(IsStop);
    let principal = app.auth.authenticate_a_stop(&parts).await?;
    Ok(next.run(admit(&app, principal, parts, body)?).await)
}

/// Applies the principal's rate limit, and attaches it to the request. A forwarded request was counted by its sender.
fn admit(app: &App, principal: Principal, mut parts: Parts, body: Body) -> Result<Request> {
    if !parts.headers.contains_key(FORWARDED) {
        app.0.rate_limit.check(&principal, &app.config.get().operations)?;
    }
    parts.extensions.insert(principal);
    Ok(Request::from_parts(parts, body))
}

/// Runs a route on the worker of the session in its path.
pub(super) async fn to_worker(app: App, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let Path(InSession { id }) = Path::from_request_parts(&mut parts, &app).await?;
    let session = Ops::from_request_parts(&mut parts, &app).await?.session(id).await?;
    run_on_worker(session, parts, body, next).await
}

/// Forwards a request if another node is the worker of `session`. Otherwise, or if that node is away, runs its route
/// here, where it can extract `session`.
pub async fn run_on_worker(mut session: SessionOps, mut parts: Parts, mut body: Body, next: Next) -> Result<Response> {
    session.enter().await?;
    if session.is_elsewhere() {
        let declared = parts.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let payload = if declared.or(body.size_hint().exact()).is_none_or(|size| size >= KEPT_BODY_BYTES) {
            Payload::streamed(body)
        } else {
            Payload::Kept(read_body(&session.ops.node, &session.ops.caller, body).await?.into_bytes())
        };
        if let Some(response) = session.forward(&parts, &payload).await? {
            return Ok(response);
        }
        body = payload.into_body();
    }
    // The route may drop `session` long before it answers.
    let _visit = session.visit();
    parts.extensions.insert(session);
    Ok(next.run(Request::from_parts(parts, body)).await)
}
