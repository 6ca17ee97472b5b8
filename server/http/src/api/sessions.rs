//! `/v1/sessions`, with each session's grants and secrets.

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::Value;
use tollgate_core::{
    auth::FORWARDED,
    ops::{Ops, SessionOps, idempotency},
};
use tollgate_model::{
    ApprovalMode, Erasure, Error, Grant, GrantId, Labels, Permission, Principal, Result, Session, SessionId,
    SessionRequest, SessionStatus, network::SecretValue,
};
use tollgate_policy::AskForApproval;
use tollgate_store::sessions::SessionFilter;
use tollgate_tools::Dialect;
use utoipa::{IntoParams, ToSchema};

use super::{
    App,
    bodies::{off_runtime_if_large, read_submission},
    extract::{Json, Live, Path, Query, Seen, parse_json},
    list::{List, Paging},
    teams::InTeam,
};

/// Create a session
///
/// It honours `Idempotency-Key`. Asking for more than the operator's ceiling is a 403 that names the setting. While a
/// pull, a clone or `setup` runs, the status is `provisioning` and calls queue. If that fails, the status is
/// `failed` and `reason` says why. If its worker stops meanwhile, it is done again.
///
/// A clone runs in the session's cell, through the gate. It may reach its URL's host unasked, even with `network.mode`
/// `none`, unless a deny list forbids it. LFS files are pointers until `git lfs pull`.
///
/// A fork gets its snapshot's environment or image, and keeps the paths that its source hid or protected, whatever its
/// own request says. It runs its own `setup`, and the environment's only if the snapshot came from another. Its fetch
/// ignores the snapshot's hooks and git configuration. Uncommitted edits and local commits stay, and the session fails
/// if the remote's newest commit conflicts with such an edit or the branch has moved on from under such a commit. A
/// shallow snapshot stays shallow, and `submodules` are cloned anew.
#[utoipa::path(post, path = "/v1/sessions", operation_id = "create_session", request_body = SessionRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat returns the same session")),
    responses((status = 201, description = "The session", body = Session)))]
pub(super) async fn create(ops: Ops, parts: Parts, body: Body) -> Result<Response> {
    let body = read_submission(&ops, body).await?;
    let parse = async {
        let request: SessionRequest = parse_json(&body)?;
        let key = parts.headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()));
        Ok::<_, Error>((request, key.map(|key| idempotency(&key, parse_json(&body)?)).transpose()?))
    };
    let (request, key) = off_runtime_if_large(&body, parse).await?;
    let body = body.into_bytes();
    let (is_repeatable, is_fork) = (key.is_some(), request.workspace.as_ref().is_some_and(|it| it.snapshot.is_some()));
    match ops.create_session(request, key).await {
        Ok(Some(session)) => Ok((StatusCode::CREATED, Json(session)).into_response()),
        Ok(None) if is_fork => ops.forward_fork(&parts, body, is_repeatable).await,
        Ok(None) => ops.forward_to_any_worker(&parts, body, is_repeatable).await,
        Err(refusal @ Error::TooMany(_)) => ops.forward_refused(&parts, body, is_repeatable, refusal).await,
        Err(error) => Err(error),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    status: Option<SessionStatus>,
    /// `name=value`, or several with commas between.
    label: Option<String>,
    /// Part of the name.
    search: Option<String>,
    /// Only the sub-agents of this session.
    ancestor: Option<SessionId>,
}

fn labels(pairs: &str) -> Result<Labels> {
    let mut labels = Labels::new();
    for pair in pairs.split_terminator(',') {
        let split = pair.split_once('=').or_else(|| pair.split_once(':'));
        let (name, value) = split.ok_or_else(|| Error::Invalid("label must be name=value".into()))?;
        if labels.insert(name.to_owned(), value.to_owned()).is_some_and(|earlier| earlier != value) {
            return Err(Error::Invalid(format!("label gives {name:?} two values, and a session has only one")));
        }
    }
    Ok(labels)
}

/// List sessions
#[utoipa::path(get, path = "/v1/sessions", operation_id = "list_sessions", params(Filter, InTeam, Paging),
    responses((status = 200, description = "Newest first", body = List<Session>)))]
pub(super) async fn list(
    app: App,
    caller: Principal,
    Query(filter): Query<Filter>,
    Query(team): Query<InTeam>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Session>>> {
    let filter = SessionFilter {
        status: filter.status,
        labels: labels(filter.label.as_deref().unwrap_or_default())?,
        search: filter.search.as_deref(),
        ancestor: filter.ancestor,
    };
    let (scope, page) = (team.scope(&caller, Permission::Look)?, paging.page()?);
    Ok(List::of(app.store.sessions(&scope, &filter, page).await?, page, |session| session.id))
}

/// Get a session
#[utoipa::path(get, path = "/v1/sessions/{id}", operation_id = "get_session", params(("id" = SessionId, Path)),
    responses((status = 200, description = "The session", body = Session)))]
pub(super) async fn show(Seen(session): Seen) -> Json<Session> {
    Json(session)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SessionPatch {
    #[schema(value_type = ApprovalMode)]
    approval_mode: AskForApproval,
}

/// Change the approval mode of later calls
#[utoipa::path(patch, path = "/v1/sessions/{id}", operation_id = "change_session", params(("id" = SessionId, Path)),
    request_body = SessionPatch, responses((status = 200, description = "The session", body = Session)))]
pub(super) async fn change(session: SessionOps, Json(patch): Json<SessionPatch>) -> Result<Json<Session>> {
    session.change_mode(patch.approval_mode).await.map(Json)
}

/// Delete a session, with its processes, its sub-agents and the workspace that Tollgate holds for it
///
/// An attached folder is never removed. The results of its calls that take more than 32 kB go too. Its events stay in
/// the audit log until it is erased. Once deletions have freed 16 MB and a quarter of a private database, or 16 MB
/// while the disk is low, a scrub returns the space to the disk.
#[utoipa::path(delete, path = "/v1/sessions/{id}", operation_id = "delete_session", params(("id" = SessionId, Path)),
    responses((status = 204, description = "Deleted")))]
pub(super) async fn delete(session: SessionOps) -> Result<StatusCode> {
    session.delete().await.map(|()| StatusCode::NO_CONTENT)
}

/// Delete a session, unless that has been done, and erase all its content, also that of its sub-agents
///
/// The audit log keeps the facts: who did and decided what, and when. It needs an admin, and can be repeated.
///
/// It also removes the session's saves and snapshots, in `[storage]` too. A restart completes an erasure that it cut
/// short. A sub-agent alone is a 409, since its files and reports are also its parent's.
///
/// `files_removed` is false while the session's worker is away. That removes the files when it starts again, or within
/// ten minutes of being reachable. `database_scrubbed` is false if the database is external, or if the private one
/// could not be rewritten within a minute, because a dump was running or the disk lacks room for twice what it holds.
/// Tollgate keeps trying, and a repeat says when it is done. Erasures that arrive together share one scrub, and scrubs
/// take at most a fifth of the time.
#[utoipa::path(post, path = "/v1/sessions/{id}/erase", operation_id = "erase_session", params(("id" = SessionId, Path)),
    responses((status = 200, description = "What was erased", body = Erasure)))]
pub(super) async fn erase(ops: Ops, Path(id): Path<SessionId>, headers: HeaderMap) -> Result<Json<Erasure>> {
    ops.erase_session(id, !headers.contains_key(FORWARDED)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InDialect {
    /// `responses` (the default), `chat` or `anthropic`.
    #[serde(default)]
    #[param(value_type = Option<String>, pattern = "^(responses|chat|anthropic|mcp)$")]
    dialect: Dialect,
    /// Names of more tools to list, with commas between. Those that the session cannot call are left out.
    with: Option<String>,
}

/// List the tool specs to hand to the model
///
/// With `dialect=chat`, a list of over 128 tools is cut to 112, with the rest behind `tool_search`.
#[utoipa::path(get, path = "/v1/sessions/{id}/tools", operation_id = "list_tools",
    params(("id" = SessionId, Path), InDialect), responses((status = 200, description = "The specs", body = List<Value>)))]
pub(super) async fn tools(
    app: App,
    Live(session): Live,
    Query(InDialect { dialect, with }): Query<InDialect>,
) -> Result<Json<List<Value>>> {
    let plan = app.cluster.orchestrator()?.registry.plan(&session, None).await?;
    Ok(List::whole(plan.export_with(dialect, &with.iter().flat_map(|names| names.split(',')).collect::<Vec<_>>())))
}

/// Cancel every unfinished call and kill every process, in sub-agents too. The session can go on afterwards
///
/// The killing comes first. With the database down it still happens, the answer is 503, and the stop is logged later.
/// That takes a token or a sign-in that the node has checked since the last revocation or sign-out, and a request that
/// reaches the session's worker directly.
#[utoipa::path(post, path = "/v1/sessions/{id}/stop", operation_id = "stop_session", params(("id" = SessionId, Path)),
    responses((status = 204, description = "Stopped")))]
pub(super) async fn stop(session: SessionOps) -> Result<StatusCode> {
    session.stop().await.map(|()| StatusCode::NO_CONTENT)
}

/// List the grants in force, with those that a sub-agent has from its parents
#[utoipa::path(get, path = "/v1/sessions/{id}/grants", operation_id = "list_grants", params(("id" = SessionId, Path)),
    responses((status = 200, description = "Oldest first", body = List<Grant>)))]
pub(super) async fn grants(app: App, Seen(session): Seen) -> Result<Json<List<Grant>>> {
    Ok(List::whole(app.store.grants_of(&session).await?))
}

/// Revoke a grant. Processes that run with its rights are killed, and its connections are closed
#[utoipa::path(delete, path = "/v1/sessions/{id}/grants/{grant_id}", operation_id = "revoke_grant",
    params(("id" = SessionId, Path), ("grant_id" = GrantId, Path)), responses((status = 204, description = "Revoked")))]
pub(super) async fn revoke_grant(session: SessionOps, Path((_, id)): Path<(SessionId, GrantId)>) -> Result<StatusCode> {
    session.revoke_grant(id).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Renewal {
    value: SecretValue,
}

/// Give a new value to a secret that was supplied with the session
#[utoipa::path(put, path = "/v1/sessions/{id}/secrets/{name}", request_body = Renewal,
    params(("id" = SessionId, Path), ("name" = String, Path)), responses((status = 204, description = "Renewed")))]
pub(super) async fn renew_secret(
    session: SessionOps,
    Path((_, name)): Path<(SessionId, String)>,
    Json(Renewal { value }): Json<Renewal>,
) -> Result<StatusCode> {
    session.renew_secret(name, value.0).await.map(|()| StatusCode::NO_CONTENT)
}
