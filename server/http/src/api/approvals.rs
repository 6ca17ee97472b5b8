//! `/v1/approvals`.

use std::sync::Arc;

use serde::Deserialize;
use tollgate_core::ops::Ops;
use tollgate_model::{
    Approval, ApprovalId, ApprovalKind, ApprovalStatus, Decision, Permission, Principal, Result, SessionId,
};
use tollgate_store::approvals::ApprovalFilter;
use utoipa::IntoParams;

use super::{
    App,
    extract::{Json, Path, Query},
    list::{List, Paging},
    teams::InTeam,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    status: Option<ApprovalStatus>,
    #[serde(default, deserialize_with = "super::extract::blank_as_none")]
    session_id: Option<SessionId>,
    kind: Option<ApprovalKind>,
}

/// List approvals
#[utoipa::path(get, path = "/v1/approvals", operation_id = "list_approvals", params(Filter, InTeam, Paging),
    responses((status = 200, description = "Oldest first", body = List<Approval>)))]
pub(super) async fn list(
    app: App,
    caller: Principal,
    Query(Filter { status, session_id, kind }): Query<Filter>,
    Query(team): Query<InTeam>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Approval>>> {
    let (filter, page) = (ApprovalFilter { status, session_id, kind }, paging.page()?);
    let scope = team.scope(&caller, Permission::Look)?;
    let _room = app.memory_of(&caller).work_on_a_page().await;
    Ok(List::of(app.store.approvals(&scope, &filter, page).await?, page, |approval| approval.id))
}

/// Get an approval
#[utoipa::path(get, path = "/v1/approvals/{id}", operation_id = "get_approval", params(("id" = ApprovalId, Path)),
    responses((status = 200, description = "The approval", body = Approval)))]
pub(super) async fn show(app: App, caller: Principal, Path(id): Path<ApprovalId>) -> Result<Json<Approval>> {
    app.store.approval_seen_by(id, &caller).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct DiffOf {
    /// For a push: the id of one of its `commits` or `tags`, or the start of that.
    commit: Option<String>,
}

/// Get an approval's whole diff
///
/// With `commit`, it is that commit's own diff, after its header and its message, whose lines are indented.
#[utoipa::path(get, path = "/v1/approvals/{id}/diff", operation_id = "get_approval_diff",
    params(("id" = ApprovalId, Path), DiffOf),
    responses((status = 200, description = "A unified diff", body = String, content_type = "text/plain")))]
pub(super) async fn diff(
    app: App,
    caller: Principal,
    Path(id): Path<ApprovalId>,
    Query(of): Query<DiffOf>,
) -> Result<String> {
    app.store.approval_diff(&app.store.approval_seen_by(id, &caller).await?, of.commit.as_deref()).await
}

/// Decide an approval
///
/// The first decision wins, and later ones get 409. Repeating one's own decision succeeds and changes nothing.
///
/// `approved_for_session` leaves a grant, until the session ends or, with `"scope": "turn"`, until the turn does. It
/// covers:
///
/// - for a command, that command in that folder, whether it comes as arguments, as `bash -lc` or through
///   `exec_command`;
/// - for a command with `prefix`, every command that starts with those words, and the script itself if it has other
///   parts that asked;
/// - for wider rights, those paths for every command, or with `prefix` for the commands that start with those words;
/// - for `require_escalated` that reaches a grantable root, those paths for that command alone;
/// - for a patch under `on_change`, patches to those files;
/// - for a tool or a host, that tool or that host;
/// - for a push, later fast-forwards of its refs in that repository, without push options;
/// - for a request, the same method and secret for its path and all below it, or with `"prefix": ["/repos/acme/app"]`
///   for a shorter path.
///
/// A new grant or rule releases the pending approvals that it covers. `approved_execpolicy_amendment` saves a team rule
/// for a command, and `network_policy_amendment` one that allows or denies a host or a push. `abort` denies, and
/// cancels the session's other calls. The model is given the decision's `reason`, with an approval too.
///
/// For a host, `approved` and `denied` hold for the rest of the call. If that has ended, `approved` holds for the next
/// call to try, until the approval's `expires_at`. An approved push or request whose client has given up passes on its
/// retry, also after a restart. Of two identical pushes that wait together, one is sent and the other is refused.
#[utoipa::path(post, path = "/v1/approvals/{id}/decision", operation_id = "decide", params(("id" = ApprovalId, Path)),
    request_body = Decision, responses((status = 200, description = "The approval", body = Approval)))]
pub(super) async fn decide(
    ops: Ops,
    Path(id): Path<ApprovalId>,
    Json(decision): Json<Decision>,
) -> Result<Json<Arc<Approval>>> {
    ops.decide(id, decision).await.map(Json)
}
