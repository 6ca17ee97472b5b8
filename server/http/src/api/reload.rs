//! `/v1/reload`.

use tollgate_core::ops::Ops;
use tollgate_model::{Reload, Result};

use super::extract::Json;

/// Reload the configuration on every node
///
/// Each node reads its own file. If the one that takes the request refuses its file, the answer is a 400 that says why,
/// and no node changes. Otherwise the answer says what each node did.
///
/// It waits up to 10 seconds for the others. A node with the status `no_answer` reloads when it next reaches the
/// database. One that has been silent for 30 seconds is not listed, and does the same. A refusal gives the place and
/// the cause, but quotes no line of the file and no value that could be a secret.
///
/// A call that has not started is decided again, and its question stays open if it is still the same. A running call
/// finishes with the post hooks that it started with. `sessions_narrowed` counts the sessions that lower ceilings
/// narrowed. A process keeps the file access that it started with. If some of that was taken away it takes no more
/// input, and `sessions_with_old_rights` names its session so that you can stop it.
///
/// Removed roots are gone from a session's next call. It gets added roots, `open_files`, and changes to an environment
/// or to `ca_files` within 30 seconds of having no call and no process. A secret that a backend supplied stays in use
/// if the file gains one of that name.
#[utoipa::path(post, path = "/v1/reload", operation_id = "reload",
    responses((status = 200, description = "What each node did", body = Reload)))]
pub(super) async fn reload(ops: Ops) -> Result<Json<Reload>> {
    ops.reload().await.map(Json)
}
