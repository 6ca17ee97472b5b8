//! What the server asks the reader, and what it answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tollgate_workspace::{CommitLine, Summary};
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// A folder that no command of the session can reach, for the reader alone.
    pub folder: PathBuf,
    /// Where the session's repositories may be, the workspace first.
    pub roots: Vec<PathBuf>,
    pub updates: Vec<Update>,
    pub has_pack: bool,
    /// The name and the id of each of the remote's refs.
    pub advertised: Vec<(String, String)>,
    pub default_branch: Option<String>,
    pub history: RemoteHistory,
    pub most_commits: usize,
    /// The most text for the whole push's diff, and again for those of its commits together.
    pub most_diff_bytes: usize,
}

/// One command of a push. Ids are in hex, and all zeros where there is no object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    pub name: String,
    pub old: String,
    pub new: String,
}

/// Whether the remote has been asked for commits that the workspace lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemoteHistory {
    NotAsked,
    Given,
    Unavailable,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Read(Box<Contents>),
    /// The remote has moved on, and only it can tell which commits are new. These are the terms of a fetch.
    NeedsHistory {
        wants: Vec<String>,
        haves: Vec<String>,
    },
    Unreadable(String),
}

/// What a push holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    pub updates: Vec<RefUpdate>,
    /// Newest first.
    pub commits: Vec<CommitLine>,
    /// The ids of the annotated tags that it adds.
    pub tags: Vec<String>,
    pub files: Summary,
    pub flags: Vec<Flag>,
    pub lfs_objects: Vec<LfsObject>,
    /// The reader's output, in order.
    pub pieces: Vec<Piece>,
}

/// A stretch of the reader's output, which is text by itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Piece {
    /// The commit or the tag that it is about. Empty for the diff of the whole push.
    pub object: String,
    pub length: usize,
}

impl Piece {
    pub const LONGEST: usize = 256 << 10;
}

/// What a push does to one ref.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RefUpdate {
    #[serde(rename = "ref")]
    pub name: String,
    /// All zeros for a ref that is new.
    pub old: String,
    /// All zeros for a deletion.
    pub new: String,
    /// The ref moves, and this is no fast-forward. Any move of a tag is forced.
    pub forced: bool,
    pub created: bool,
    pub deleted: bool,
    /// It is the remote's default branch.
    pub default_branch: bool,
    /// How many commits a forced update takes off the ref. Null if it is not forced, or the workspace lacks them.
    pub dropped: Option<u64>,
}

/// Something in a push that deserves a close look.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = PushFlag)]
pub struct Flag {
    pub kind: FlagKind,
    /// Empty if it is about a message.
    pub path: String,
    /// The commit or the tag that has it, if it is a new one.
    pub commit: Option<String>,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PushFlagKind)]
pub enum FlagKind {
    Credential,
    Workflow,
    Hook,
    /// A change that no diff shows.
    NotShown,
}

/// A file that a new commit keeps in git LFS.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LfsObject {
    pub path: String,
    /// Its SHA-256.
    pub oid: String,
    pub size: u64,
}
