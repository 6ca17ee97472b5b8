//! Checkpoints, rehearsals' layers and frozen layers.
//!
//! Everything here is a [`tollgate_files::Job`]. Those in `frozen` work on folders as they are on the disk. The others
//! are for the service view, the only one that sees the store.

mod attribution;
mod capture;
mod checkpoint;
mod commit;
mod diff;
mod entry;
mod frozen;
mod layer;
mod left_out;
mod nested_repositories;
mod outsiders;
mod path;
mod scan;
mod scope;
mod scratch;
mod start;
mod store;
mod tree;
mod turns;
mod undo;
mod write;

pub use checkpoint::{Checkpoint, Keep, PresentOwner, Scanned};
pub use commit::{Commit, CommitLine};
pub use diff::{ChangeKind, FileChange, FileKind, Summary, hunks, quote};
pub use frozen::{Archive, Combine, Restore, Save, object_name};
pub use layer::{
    Applied, ApplyLayer, CompareLayers, DiffLayerFile, DropLayer, Effect, FindSystemChange, ReadLayer, Reading, RefMove,
};
pub use scope::{IdlePeriod, Limits, Scope};
pub use scratch::Scratch;
pub use store::Owner;
pub use turns::{Diff, DiffFile, DiffStyle, ListLater, ListOmitted, ListTurns, Omitted, TurnSummary};
pub use undo::{Conflict, Conflicts, Force, Undo, Undone};
