//! `/v1/nodes`, and the route that lets a session go on without its worker.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tollgate_core::ops::Ops;
use tollgate_model::{Loss, NodeId, NodeSummary, Result, Session, SessionId};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{Json, Path, Query},
    list::List,
};

/// List the workers
#[utoipa::path(get, path = "/v1/nodes", operation_id = "list_nodes",
    responses((status = 200, description = "All that have not been retired", body = List<NodeSummary>)))]
pub(super) async fn list(ops: Ops) -> Result<Json<List<NodeSummary>>> {
    Ok(List::whole(ops.nodes().await?))
}

/// Have a worker take no new sessions and, with `[storage]`, move its sessions away as their calls end
///
/// It is empty once its `sessions` and `unsaved_snapshots` are 0.
#[utoipa::path(post, path = "/v1/nodes/{id}/drain", operation_id = "drain_node", params(("id" = NodeId, Path)),
    responses((status = 200, description = "The worker", body = NodeSummary)))]
pub(super) async fn drain(ops: Ops, Path(id): Path<NodeId>) -> Result<Json<NodeSummary>> {
    ops.drain_node(id, true).await.map(Json)
}

/// Let a drained worker take sessions again
#[utoipa::path(delete, path = "/v1/nodes/{id}/drain", operation_id = "undrain_node", params(("id" = NodeId, Path)),
    responses((status = 200, description = "The worker", body = NodeSummary)))]
pub(super) async fn undrain(ops: Ops, Path(id): Path<NodeId>) -> Result<Json<NodeSummary>> {
    ops.drain_node(id, false).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Retirement {
    /// Go ahead although it has changes or snapshots that are saved nowhere else.
    #[serde(default)]
    #[param(value_type = Option<bool>)]
    force: bool,
}

/// Retire a worker that has been stopped. Its data directory cannot be used again
#[utoipa::path(delete, path = "/v1/nodes/{id}", operation_id = "retire_node", params(("id" = NodeId, Path), Retirement),
    responses((status = 204, description = "Retired")))]
pub(super) async fn retire(
    ops: Ops,
    Path(id): Path<NodeId>,
    Query(Retirement { force }): Query<Retirement>,
) -> Result<StatusCode> {
    ops.retire_node(id, force).await.map(|()| StatusCode::NO_CONTENT)
}

/// A session that goes on elsewhere, and what it gave up for that.
#[derive(Serialize, ToSchema)]
pub(super) struct Recovered {
    #[serde(flatten)]
    session: Session,
    lost: Loss,
}

/// Let an `unavailable` session go on from its last save, on another worker. Its model is told what is lost
///
/// `lost` names the calls whose changes may be gone. No call runs again. If the worker comes back, it keeps the changes
/// that were given up as a snapshot with the `origin` `recovered`, which the session's owner can restore or fork.
#[utoipa::path(post, path = "/v1/sessions/{id}/recover", operation_id = "recover_session", params(("id" = SessionId, Path)),
    responses((status = 200, description = "The session", body = Recovered)))]
pub(super) async fn recover(ops: Ops, Path(id): Path<SessionId>) -> Result<Json<Recovered>> {
    ops.recover_session(id).await.map(|(session, lost)| Json(Recovered { session, lost }))
}
