//! Diffs, undo and previews.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use tollgate_core::{
    effects::{self, UndoRefused},
    ops::{Ops, Payload, SessionOps},
    worker::LiveSession,
};
use tollgate_model::{
    Approval, ApprovalId, Result, SessionId, TurnId, effect::UndoResult, problem::problem_with_conflicts,
};
use tollgate_workspace::{Force, TurnSummary};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{Json, Live, Path, Query},
    files::untrusted,
    list::List,
};

#[derive(Serialize, ToSchema)]
pub(super) struct Turn {
    turn_id: String,
    /// How many paths it changed.
    files: u64,
}

#[derive(Default, Deserialize, ToSchema, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct UndoOptions {
    /// Overwrite later edits, and pass over what cannot be restored.
    force: bool,
    /// From a refusal. With it, `force` holds only if the conflicts are still the ones that the refusal listed.
    conflicts_id: Option<String>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct DiffOptions {
    /// For a person instead: binary files by size, every mode and empty folder, and at most `effects.max_diff_kb`.
    review: bool,
    /// Leave out the files whose bytes were not kept, instead of answering 409.
    partial: bool,
}

/// On a diff that leaves files out, how many.
const OMITTED_HEADER: &str = "tollgate-omitted";

async fn diff(session: &Arc<LiveSession>, turn: Option<&TurnId>, options: DiffOptions) -> Result<Response> {
    let (body, omitted) = if options.review {
        let (text, omitted) = effects::review_diff(session, turn).await?;
        (Body::from(text), omitted)
    } else {
        let (download, omitted) = effects::diff(session, turn, options.partial).await?;
        (Body::from_stream(download), omitted)
    };
    let mut response = untrusted("text/plain; charset=utf-8", body);
    if omitted > 0 {
        response.headers_mut().insert(OMITTED_HEADER, omitted.into());
    }
    Ok(response)
}

/// Get everything that has changed since the start, for `git apply`
///
/// It has binary files, modes, symlinks and renames too, and leaves out paths that the policy hides. In a repository it
/// is for a clone, which lacks the ignored files that the workspace came with. So it leaves out changes to those, and
/// adds each one that git no longer ignores. A turn's diff and a review show them as they are.
///
/// The bytes of a file over `effects.max_file_mb` are not kept, nor any once the store is full. A diff that would lack
/// a file that git does not ignore answers 409 and names it, unless you add `?partial=true`. A diff that lacks any file
/// names it in a `#` line, and has a `Tollgate-Omitted` header with the count.
#[utoipa::path(get, path = "/v1/sessions/{id}/diff", operation_id = "session_diff",
    params(("id" = SessionId, Path), DiffOptions),
    responses((status = 200, description = "A diff in git's format", body = String, content_type = "text/plain")))]
pub(super) async fn session_diff(Live(session): Live, Query(options): Query<DiffOptions>) -> Result<Response> {
    diff(&session, None, options).await
}

/// List the turns that changed something and can be undone
#[utoipa::path(get, path = "/v1/sessions/{id}/turns", operation_id = "list_turns", params(("id" = SessionId, Path)),
    responses((status = 200, description = "Oldest first", body = List<Turn>)))]
pub(super) async fn turns(Live(session): Live) -> Result<Json<List<Turn>>> {
    let turns = effects::turns(&session).await?.into_iter();
    Ok(List::whole(turns.map(|TurnSummary { turn_id, files }| Turn { turn_id, files }).collect()))
}

/// Get what a turn changed, for `git apply`
///
/// Calls before any `turn_id` belong to turn `0`. If a checkpoint cannot be taken, the call runs anyway, and the diff
/// and undo of that turn and of the one before it answer 409.
#[utoipa::path(get, path = "/v1/sessions/{id}/turns/{turn_id}/diff", operation_id = "turn_diff",
    params(("id" = SessionId, Path), ("turn_id" = TurnId, Path), DiffOptions),
    responses((status = 200, description = "A diff in git's format", body = String, content_type = "text/plain")))]
pub(super) async fn turn_diff(
    Live(session): Live,
    Path((_, turn)): Path<(SessionId, TurnId)>,
    Query(options): Query<DiffOptions>,
) -> Result<Response> {
    diff(&session, Some(&turn), options).await
}

/// Undo a turn
///
/// Answers 409 and changes nothing if that would overwrite a later edit, unless `force` is in the query or the body.
///
/// Add the refusal's `conflicts_id` to go ahead only if the conflicts are still those. It also answers 409 while a call
/// is writing, and if a file's bytes were not kept. `skipped` names each path that is not as it was before the turn,
/// with the reason.
///
/// In an attached folder, what changed while no call was running may be a person's work, even if the turn left a
/// process running. Only `force` takes it back. The same holds for a call that a crash interrupted. An edit on the host
/// during a call counts as the call's.
///
/// Commits are not undone, and no `.git` is removed. A nested repository whose `.git` the turn removed or replaced
/// comes back whole. Any other gets back the objects, refs, logs and configuration that the turn removed. Scratch and
/// the workspace's own `.git` are not restored. `skipped` names such a folder if the turn removed or replaced it, or
/// else what it lost directly in it, such as `target/debug` or `.git/objects`. Deeper losses go unnoticed.
///
/// A patch, upload, effect or undo that is killed is rolled back when the worker starts, or before its session is
/// deleted. A file that someone has edited since is left as it is. If something new has taken an old file's name, the
/// old one comes back with `.recovered` added to its name.
#[utoipa::path(post, path = "/v1/sessions/{id}/turns/{turn_id}/undo", operation_id = "undo_turn",
    params(("id" = SessionId, Path), ("turn_id" = TurnId, Path), UndoOptions), request_body = Option<UndoOptions>,
    responses((status = 200, description = "What the undo changed", body = UndoResult)))]
pub(super) async fn undo(
    session: SessionOps,
    Path((_, turn)): Path<(SessionId, TurnId)>,
    Query(query): Query<UndoOptions>,
    Json(body): Json<UndoOptions>,
) -> Result<Response> {
    let force = match (query.force || body.force, query.conflicts_id.or(body.conflicts_id)) {
        (false, _) => Force::No,
        (true, Some(id)) => Force::Shown(id),
        (true, None) => Force::Always,
    };
    Ok(match session.undo(&turn, force).await? {
        Ok(result) => Json(result).into_response(),
        Err(UndoRefused { message, conflicts_id }) => {
            problem_with_conflicts(StatusCode::CONFLICT, message, Some(conflicts_id))
        }
    })
}

/// Rehearse a pending command, to see its effect before deciding
///
/// The approval gains a `preview` with the fields of an effect, or with `unavailable` and the reason. It is only a
/// forecast: approving runs the command afresh.
#[utoipa::path(post, path = "/v1/approvals/{id}/preview", operation_id = "preview", params(("id" = ApprovalId, Path)),
    responses((status = 200, description = "The approval, with its `preview`", body = Approval)))]
pub(super) async fn preview(ops: Ops, Path(id): Path<ApprovalId>, parts: Parts) -> Result<Response> {
    let mut session = ops.session_of_approval(id).await?;
    if let Some(response) = session.forward(&parts, &Payload::Kept(Default::default())).await? {
        return Ok(response);
    }
    Ok(Json(session.preview(id).await?).into_response())
}
