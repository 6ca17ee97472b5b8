//! What a rehearsal showed, and what an undo did.

use serde::{Deserialize, Serialize};
use tollgate_workspace::{Conflict, FileChange, RefMove, Summary};
use utoipa::ToSchema;

use super::CommandAction;

/// What a rehearsed command would change. A rehearsal has its own `/dev/shm`, and cannot change another user's files.
/// Applied files have new inodes, and a new hard link in scratch arrives as a copy.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EffectQuestion {
    #[serde(flatten)]
    pub action: CommandAction,
    #[serde(flatten)]
    pub report: Report,
    /// Names the rehearsal whose files approving puts in place.
    pub layer: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// The changes in git's format. Paths in `HOME` begin with `~/`. A binary file shows its size and its git object
    /// id.
    pub diff: String,
    #[serde(flatten)]
    pub changes: Changes,
    /// What happened to git's refs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<RefMove>,
    /// How many changes to scratch paths, `/tmp`, git's bookkeeping and modification times come along.
    pub quiet: u64,
    pub exit_code: Option<i32>,
    /// The start and the end of what the command printed.
    pub output: String,
}

impl Report {
    /// Whether it has anything that a reviewer must see.
    pub fn shows_changes(&self) -> bool {
        self.changes.total > 0 || !self.refs.is_empty()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    /// The first thousand: `path`, `change` (`added`, `modified`, `deleted` or `renamed`), `from`, `kind` (`file`,
    /// `symlink` or `folder`), `old_mode`, `new_mode`, `old_size`, `new_size`, `binary` and `omitted`.
    #[schema(value_type = Vec<Object>)]
    pub files: Vec<FileChange>,
    /// How many paths changed.
    pub total: u64,
    /// How many of them the diff leaves out. Approving applies those too.
    pub omitted: u64,
}

impl From<Summary> for Changes {
    fn from(Summary { files, total, omitted }: Summary) -> Self {
        Self { files, total, omitted }
    }
}

/// A rehearsal that a reviewer asked for.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Preview {
    Shown(Report),
    Unavailable {
        /// Why a rehearsal would not show the truth.
        unavailable: String,
    },
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct UndoResult {
    /// Undoing this turn takes the undo back. Null if there was nothing to undo.
    pub turn_id: Option<String>,
    #[serde(flatten)]
    pub changes: Changes,
    /// The `path` and `reason` of the first thousand paths that are not as they were before the turn.
    #[schema(value_type = Vec<Object>)]
    pub skipped: Vec<Conflict>,
    /// How many such paths there are.
    pub total_skipped: u64,
}
