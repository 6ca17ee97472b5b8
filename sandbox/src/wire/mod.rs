//! What the server and the helper processes say to each other.
//!
//! Every conversation has a socket of its own, which the server hands to the process that should answer ("dialling").
//! So nothing is multiplexed, and hanging up cancels.

mod frame;
mod line;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::frame::MAX_MESSAGE;
pub(crate) use self::frame::{Channel, Incoming};
pub(crate) use self::line::Line;
use crate::error::Failure;
use crate::filesystem::FileSystemPolicy;
use crate::plan::CellPlan;
use crate::spec::{Io, Outcome, ViewKind};
use crate::sys::mount::Identity;

/// The first argument of the binary when it is the zygote, or a cell's init under `bwrap`.
pub(crate) const ZYGOTE_FLAG: &str = "--tollgate-zygote";
pub(crate) const INIT_FLAG: &str = "--tollgate-init";

/// A cell's order comes with the gate's socket if it captures connections, and is answered by a [`Reply`] with the
/// init's pidfd. Under `bwrap`, a pipe for its complaints comes last.
#[derive(Serialize, Deserialize)]
pub(crate) enum ZygoteOrder {
    Cell(CellPlan),
    Bubblewrap { program: PathBuf, cell: CellPlan, view: ViewPlan },
    Empty { state: PathBuf, folders: Vec<String>, user: Option<u32> },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum InitOrder {
    /// Comes with the files that join its cgroups. The view answers with its guards, its root folder and, if its filter
    /// has one, the listener.
    OpenView(ViewPlan),
    CloseView(u32),
    /// Comes with a view's seccomp listener.
    Watch(ViewPlan),
    Processes,
    Kill(i32),
}

pub(crate) type Reply<T> = Result<T, Failure>;

/// A view runs commands and serves requests in separate processes, since only requests may touch the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Commands,
    Requests,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ViewPlan {
    pub id: u32,
    pub kind: ViewKind,
    pub role: Role,
    pub policy: FileSystemPolicy,
}

/// A path, relative to a view's root, and what it must lead to for the view's carve-outs to hold.
pub(crate) type Guard = (PathBuf, Identity);

#[derive(Serialize, Deserialize)]
pub(crate) enum RunnerOrder {
    Spawn(Spawn),
    Signal(i32),
    KillTree,
}

/// Comes with the descriptors that `io` calls for, then the extra ones.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spawn {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub env: Vec<(String, String)>,
    pub io: Io,
    /// The server made the terminal, and sends the command's side of it.
    pub terminal_given: bool,
    pub tag: u64,
    pub look_for: Option<PathBuf>,
    /// The last descriptor is the pipe to wait for.
    pub waits: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RunnerReport {
    /// Comes with the master.
    Terminal,
    Ended(Ending),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ending {
    pub outcome: Outcome,
    pub processes_remain: bool,
    pub found: bool,
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, processes_remain: false, found: false }
    }
}
