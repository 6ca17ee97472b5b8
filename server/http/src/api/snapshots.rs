//! `/v1/snapshots`, and the routes that take and restore one.

use axum::http::StatusCode;
use serde::Deserialize;
use tollgate_core::ops::{Ops, SessionOps};
use tollgate_model::{Permission, Principal, Restored, Result, SessionId, Snapshot};
use utoipa::{IntoParams, ToSchema};

use super::{
    App,
    extract::{Json, Path, Query},
    list::{List, Paging},
    teams::InTeam,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SnapshotRequest {
    /// Shares it with the team. If another snapshot has this name, it moves to the new one.
    name: Option<String>,
}

/// Take a snapshot of the workspace, `HOME` and the image's changes. The session and its processes go on
///
/// If the session has a process or a running call, what it has written since its last snapshot is copied, with reflinks
/// where the filesystem has them, and a file that is being written may be caught half-way. An attached folder has no
/// snapshots. Only its maker or an admin can move a name, and the older snapshot then stays, with no name.
#[utoipa::path(post, path = "/v1/sessions/{id}/snapshots", operation_id = "create_snapshot",
    params(("id" = SessionId, Path)), request_body = Option<SnapshotRequest>,
    responses((status = 201, description = "The snapshot", body = Snapshot)))]
pub(super) async fn take(
    session: SessionOps,
    Json(request): Json<SnapshotRequest>,
) -> Result<(StatusCode, Json<Snapshot>)> {
    Ok((StatusCode::CREATED, Json(session.take_snapshot(request.name).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RestoreRequest {
    /// An id or a name.
    snapshot: String,
}

/// End the session's calls and processes, and give it the files of a snapshot. It can be undone
///
/// The model is told with its next result. The restore counts as a turn, named in `turn_id`. Undoing that turn puts
/// back all that the session had, from `previous_snapshot_id`, and needs `force` if files have changed since. A session
/// keeps those of its last ten restores. A snapshot of another image, or one that hides or protects a path which the
/// session does not, is a 409: fork it instead.
#[utoipa::path(post, path = "/v1/sessions/{id}/restore", operation_id = "restore_session",
    params(("id" = SessionId, Path)), request_body = RestoreRequest,
    responses((status = 200, description = "Restored", body = Restored)))]
pub(super) async fn restore(session: SessionOps, Json(request): Json<RestoreRequest>) -> Result<Json<Restored>> {
    session.restore(request.snapshot).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// Only those that were taken of this session.
    session_id: Option<SessionId>,
}

/// List the caller's own snapshots, and its teams' named ones. An admin sees all
#[utoipa::path(get, path = "/v1/snapshots", operation_id = "list_snapshots", params(Filter, InTeam, Paging),
    responses((status = 200, description = "Newest first", body = List<Snapshot>)))]
pub(super) async fn list(
    app: App,
    caller: Principal,
    Query(filter): Query<Filter>,
    Query(team): Query<InTeam>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Snapshot>>> {
    let (scope, page) = (team.scope(&caller, Permission::Look)?, paging.page()?);
    Ok(List::of(app.store.snapshots((&caller, &scope), filter.session_id, page).await?, page, |snapshot| snapshot.id))
}

/// Get a snapshot
#[utoipa::path(get, path = "/v1/snapshots/{id}", operation_id = "get_snapshot", params(("id" = String, Path, description = "An id, or a name")),
    responses((status = 200, description = "The snapshot", body = Snapshot)))]
pub(super) async fn show(ops: Ops, Path(id): Path<String>) -> Result<Json<Snapshot>> {
    ops.snapshot(ops.snapshot_id(&id).await?).await.map(Json)
}

/// Delete a snapshot. Its forks keep their files
#[utoipa::path(delete, path = "/v1/snapshots/{id}", operation_id = "delete_snapshot", params(("id" = String, Path, description = "An id, or a name")),
    responses((status = 204, description = "Deleted")))]
pub(super) async fn delete(ops: Ops, Path(id): Path<String>) -> Result<StatusCode> {
    ops.delete_snapshot(ops.snapshot_id(&id).await?).await.map(|()| StatusCode::NO_CONTENT)
}
