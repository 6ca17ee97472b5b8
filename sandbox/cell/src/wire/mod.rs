//! What the server and the helper processes say to each other.
//!
//! Every conversation has a socket pair of its own. The server makes the pair and sends one end to the process that
//! should answer. So nothing is multiplexed, and hanging up cancels the conversation.

mod async_channel;
mod frame;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(crate) use self::async_channel::AsyncChannel;
pub use self::frame::MAX_MESSAGE;
pub(crate) use self::frame::{Channel, Incoming};
use crate::error::Failure;
use crate::filesystem::FileSystemPolicy;
use crate::plan::CellPlan;
use crate::spec::{Io, Outcome, ViewKind};
use crate::sys::mount::Identity;

/// The first argument of the binary when it is the zygote, or a cell's init under `bwrap`.
pub(crate) const ZYGOTE_FLAG: &str = "--tollgate-zygote";
pub(crate) const INIT_FLAG: &str = "--tollgate-init";
/// The first argument of the binary when it is a cell's `sudo`, or starts a package manager as if under that.
pub(crate) const SUDO_FLAG: &str = "--tollgate-sudo";
pub(crate) const AS_ROOT_FLAG: &str = "--tollgate-as-root";

/// What the server asks of the zygote.
#[derive(Serialize, Deserialize)]
pub(crate) enum ZygoteOrder {
    /// Starts a cell. It comes with the gate's socket if the cell captures connections, and is answered by a [`Reply`]
    /// with the init's pidfd.
    Cell(CellPlan),
    /// Starts a cell for one view under `bwrap`. It is like `Cell`, but a pipe for `bwrap`'s errors comes last.
    Bubblewrap { program: PathBuf, cell: CellPlan, view: ViewPlan },
    /// Empties `folders` of the state folder, as `user`.
    Empty { state: PathBuf, folders: Vec<String>, user: Option<u32> },
    /// Answers one request, as `user`, with access to only these folders in `sessions`.
    OnDisk { sessions: PathBuf, readable: Vec<PathBuf>, writable: Vec<PathBuf>, user: Option<u32> },
}

/// What the server asks of a cell's init.
#[derive(Serialize, Deserialize)]
pub(crate) enum InitOrder {
    /// Starts a view. It comes with the files that join the cell's cgroups. The view answers with its pinned paths, its
    /// root folder and, if its filter has one, the seccomp listener.
    OpenView(ViewPlan),
    CloseView(u32),
    /// Has the init serve a view's seccomp listener, which comes with it.
    Watch(ViewPlan),
    Processes,
    Kill(i32),
    /// Lists the TCP ports on which commands listen.
    Ports,
    /// Makes new TCP sockets in the cell's network, which come with the answer: one for IPv4, then one for IPv6 if the
    /// kernel has that.
    Sockets,
}

pub(crate) type Reply<T> = Result<T, Failure>;

/// What one of a view's two processes does. They are separate because only requests may touch the journal.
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
pub(crate) type PinnedPath = (PathBuf, Identity);

/// What the server asks of a runner.
#[derive(Serialize, Deserialize)]
pub(crate) enum RunnerOrder {
    Spawn(Spawn),
    Signal(i32),
    KillTree,
}

/// A command to start. It comes with the descriptors that `io` calls for, then the extra ones.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spawn {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub env: Vec<(String, String)>,
    pub io: Io,
    /// Whether the server made the terminal, and sends the command's side of it.
    pub terminal_given: bool,
    pub tag: u64,
    pub look_for: Option<PathBuf>,
}

/// What a runner tells the server.
#[derive(Serialize, Deserialize)]
pub(crate) enum RunnerEvent {
    /// The runner made a terminal, whose master comes with this event.
    Terminal,
    Ended(CommandEnd),
}

/// The part of an [`Exit`](crate::Exit) that the runner knows.
#[derive(Serialize, Deserialize)]
pub(crate) struct CommandEnd {
    pub outcome: Outcome,
    pub processes_remain: bool,
    pub found: bool,
}

impl From<Outcome> for CommandEnd {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, processes_remain: false, found: false }
    }
}
