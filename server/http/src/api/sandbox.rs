//! A session's files and terminals as its commands see them, for programs that stand in for an agent's own.

use std::{path::PathBuf, time::Duration};

use axum::{body::Body, http::StatusCode, response::Response};
use serde::{Deserialize, Serialize};
use tollgate_core::{handlers::TerminalState, ops::SessionOps};
use tollgate_files::{FileInfo, FileKind, Stated};
use tollgate_model::{Result, SessionId};
use utoipa::{IntoParams, ToSchema};

use super::{
    calls::Waiting,
    extract::{Json, Path, Query},
    files::{Binary, untrusted},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct At {
    /// Absolute, or relative to the workspace, which is the default.
    #[serde(default)]
    path: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Depth {
    /// How many levels of a folder to list: none unless given.
    #[param(maximum = 255)]
    depth: Option<u8>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Linger {
    /// Once there is output, how many milliseconds longer to wait for more.
    linger_ms: Option<u32>,
}

/// A file or, if it is a symlink, its target.
#[derive(Serialize, ToSchema)]
pub(super) struct PathEntry {
    #[schema(value_type = String)]
    path: PathBuf,
    /// `file`, `folder` or `other`.
    #[schema(value_type = String)]
    kind: FileKind,
    is_symlink: bool,
    size: u64,
    /// Milliseconds since 1970.
    modified_ms: i64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PathInfo {
    #[serde(flatten)]
    entry: PathEntry,
    /// The path with every symlink resolved.
    #[schema(value_type = String)]
    real_path: PathBuf,
    entries: Vec<PathEntry>,
    /// There are more than the 20,000 entries that are given.
    truncated: bool,
}

impl From<FileInfo> for PathEntry {
    fn from(FileInfo { path, kind, is_symlink, size, modified_ms }: FileInfo) -> Self {
        Self { path, kind, is_symlink, size, modified_ms }
    }
}

/// Describe a path as the session's commands see it
#[utoipa::path(get, path = "/v1/sessions/{id}/sandbox/stat", operation_id = "stat_in_sandbox",
    params(("id" = SessionId, Path), At, Depth), responses((status = 200, description = "What is there", body = PathInfo)))]
pub(super) async fn stat(session: SessionOps, Query(at): Query<At>, Query(to): Query<Depth>) -> Result<Json<PathInfo>> {
    let Stated { info, real, entries, truncated } = session.stat(&at.path, to.depth.unwrap_or(0)).await?;
    let entries = entries.into_iter().map(Into::into).collect();
    Ok(Json(PathInfo { entry: info.into(), real_path: real, entries, truncated }))
}

/// Read a file as the session's commands see it
///
/// Unlike `/files`, this reaches `/tmp` and `HOME`, and nothing that the session's policy hides.
///
/// It is logged as a download, and hooks do not see it.
#[utoipa::path(get, path = "/v1/sessions/{id}/sandbox/file", operation_id = "read_in_sandbox",
    params(("id" = SessionId, Path), At),
    responses((status = 200, description = "Its bytes", body = Binary, content_type = "application/octet-stream")))]
pub(super) async fn read(session: SessionOps, Query(at): Query<At>) -> Result<Response> {
    Ok(untrusted("application/octet-stream", Body::from_stream(session.read_as_command(at.path).await?)))
}

/// Wait until a process that `exec_command` left running prints or ends
///
/// It makes no call and takes no output. `write_stdin` does that.
#[utoipa::path(get, path = "/v1/sessions/{id}/terminals/{terminal}", operation_id = "watch_terminal",
    params(("id" = SessionId, Path), ("terminal" = u32, Path, description = "The `session_id` that `exec_command` gave"),
        Waiting, Linger),
    responses((status = 200, description = "Its state", body = TerminalState)))]
pub(super) async fn watch_terminal(
    session: SessionOps,
    Path((_, terminal)): Path<(SessionId, u32)>,
    Query(wait): Query<Waiting>,
    Query(linger): Query<Linger>,
) -> Result<Json<TerminalState>> {
    let linger = Duration::from_millis(linger.linger_ms.unwrap_or(0).into());
    session.watch_terminal(terminal, linger, wait.deadline(&session.ops.node, Duration::ZERO)?).await.map(Json)
}

/// Kill a process that `exec_command` left running, and its descendants
#[utoipa::path(delete, path = "/v1/sessions/{id}/terminals/{terminal}", operation_id = "kill_terminal",
    params(("id" = SessionId, Path), ("terminal" = u32, Path, description = "The `session_id` that `exec_command` gave")),
    responses((status = 204, description = "It has ended")))]
pub(super) async fn kill_terminal(
    session: SessionOps,
    Path((_, terminal)): Path<(SessionId, u32)>,
) -> Result<StatusCode> {
    session.kill_terminal(terminal).await.map(|()| StatusCode::NO_CONTENT)
}
