//! What the gate asks about what leaves: pushes, and other writes that carry a secret.

use std::fs::File;

use serde::{Deserialize, Serialize};
use tollgate_policy::{Push, RefChange};
pub use tollgate_push::{Flag, FlagKind, LfsObject, Piece, RefUpdate, Update};
use tollgate_workspace::CommitLine;
use utoipa::ToSchema;

use super::{effect::Changes, text_enum};

text_enum!(PushResult { Allowed = "allowed", Denied = "denied" });

/// A push that waits at the gate. The gate refuses unasked a pack that is unreadable or has objects which the pushed
/// refs do not reach, an update whose old id is not the remote's, a signed push, and a path with `..`, `//`, a query or
/// needless escapes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct PushQuestion {
    /// Its URL. For an unseen push, that of its host.
    pub repository: String,
    pub updates: Vec<RefUpdate>,
    /// Those that the remote lacks, newest first.
    pub commits: Vec<CommitLine>,
    /// The ids of the annotated tags that it adds.
    pub tags: Vec<String>,
    /// Unified: what the refs hold after the push that they did not before.
    pub diff: String,
    /// If false, `diff` is only the first 128 KiB. `GET /v1/approvals/{id}/diff` gives all of it, and each commit's.
    pub diff_complete: bool,
    #[serde(flatten)]
    pub changes: Changes,
    /// What deserves a close look, in any of the commits: changes to CI workflows and hooks, text that looks like a
    /// credential, and changes too large to show.
    pub flags: Vec<Flag>,
    /// The LFS files that go with it, whose content is not shown. The gate keeps them on the worker's disk, and uploads
    /// them when the push may leave. `git lfs push` alone is an ordinary write.
    pub lfs_objects: Vec<LfsObject>,
    /// What `git push -o` sent.
    pub options: Vec<String>,
    /// The gate cannot read the connection, so nothing is known of what the command pushes.
    pub unseen: bool,
    /// A rule asks, so saving one that allows would change nothing.
    pub prompted: bool,
    /// The command that pushes.
    pub command_line: Option<String>,
}

impl PushQuestion {
    /// All that rules and grants see of it.
    pub fn push(&self) -> Push {
        let refs = self.updates.iter().map(|update| (update.name.clone(), change_of(update))).collect();
        Push { repository: self.repository.clone(), refs, options: self.options.clone() }
    }
}

pub fn change_of(update: &RefUpdate) -> RefChange {
    match update {
        RefUpdate { deleted: true, .. } => RefChange::Delete,
        RefUpdate { created: true, .. } => RefChange::Create,
        RefUpdate { forced: true, .. } => RefChange::Force,
        _ => RefChange::FastForward,
    }
}

/// The diffs of a push, which are too large to be part of its question.
#[derive(Debug)]
pub struct PushDiffs {
    pub file: File,
    /// What the file holds, in order.
    pub pieces: Vec<Piece>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct RequestQuestion {
    pub method: String,
    /// The method that the request overrides its own with, or `UPGRADE` if it changes to another protocol.
    pub acts_as: Option<String>,
    pub request_url: String,
    /// The name of the secret that it would carry.
    pub secret: String,
    pub content_type: Option<String>,
    /// The first 16 KiB of its body.
    pub body: String,
    pub body_bytes: u64,
    /// Whether `body` is all of it.
    pub body_complete: bool,
    /// Its path, as the only word. A remembered answer covers that and what is below it, unless `prefix` is another.
    pub suggested_prefix: Vec<String>,
    /// The command that sends it.
    pub command_line: Option<String>,
}

impl RequestQuestion {
    /// Its method and what it acts as, which a grant covers only together.
    pub fn whole_method(&self) -> String {
        self.acts_as.as_ref().map_or_else(|| self.method.clone(), |other| format!("{} as {other}", self.method))
    }

    /// Its URL, up to the path.
    pub fn origin(&self) -> &str {
        let end = self.request_url.match_indices('/').nth(2).map_or(self.request_url.len(), |(at, _)| at);
        &self.request_url[..end]
    }

    /// Whether its URL starts with `prefix`, by whole segments.
    pub fn is_beneath(&self, prefix: &str) -> bool {
        let rest = self.request_url.split('?').next().and_then(|url| url.strip_prefix(prefix));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || prefix.ends_with('/'))
    }
}
