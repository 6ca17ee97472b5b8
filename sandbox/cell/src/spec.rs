//! What callers ask for, and what they get back.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::SandboxType;
use crate::filesystem::FileSystemPolicy;
use crate::limits::{Breach, Limits, NodeLimits, Shares};

/// The operator's settings for all of a node's cells.
#[derive(Clone, Debug)]
pub struct Config {
    /// The backend to use. With `None`, it is the best one that works on this host.
    pub backend: Option<SandboxType>,
    /// The folder that holds one state folder per session.
    pub state_root: PathBuf,
    /// The service's own data and configuration, which stay out of sight even beneath a readable root.
    pub hidden: Vec<PathBuf>,
    /// Host folders that sessions may come to write. No program is taken from them.
    pub workspace_roots: Vec<PathBuf>,
    /// The host's toolchains that commands may use, as names such as `cargo` or as folders.
    pub toolchains: Vec<String>,
    /// The user and group that cells run as when the server is root.
    pub user_id: u32,
    pub node: NodeLimits,
}

impl Config {
    /// The default for [`Self::user_id`]. Neither distributions nor systemd hand out this id, and a rootless container
    /// still maps it.
    pub const DEFAULT_USER_ID: u32 = 60900;

    pub fn new(state_root: impl Into<PathBuf>) -> Self {
        let state_root = state_root.into();
        Self {
            backend: None,
            state_root,
            hidden: Vec::new(),
            workspace_roots: Vec::new(),
            toolchains: Vec::new(),
            user_id: Self::DEFAULT_USER_ID,
            node: NodeLimits::default(),
        }
    }
}

/// Where a session's workspace is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Workspace {
    /// A folder that Tollgate makes and removes, in the session's state folder.
    #[default]
    Managed,
    /// A host folder, by its canonical path.
    Attached(PathBuf),
}

/// What a cell is built from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CellSpec {
    /// The name of the session's state folder.
    pub name: String,
    pub workspace: Workspace,
    /// Canonical host folders that belong with the workspace, such as a linked worktree's git folder.
    pub attached: Vec<PathBuf>,
    pub readable_roots: Vec<PathBuf>,
    /// Host folders that are absent until a view's policy names them, or something in them.
    pub grantable_roots: Vec<PathBuf>,
    /// A folder that stands in for the host's system, in every view but the service views.
    pub rootfs: Option<PathBuf>,
    /// Whether `rootfs` is an image that belongs to the cells' user. Writes to it then go to the session's state folder.
    pub writable_system: bool,
    pub limits: Limits,
    pub shares: Shares,
    /// Whether outbound connections are captured for the gate. Without it they find no route.
    pub network: bool,
    /// Small read-only files, by their names in [`FILES_DIR`](crate::FILES_DIR).
    pub files: Vec<(String, Arc<[u8]>)>,
    /// The name of a rehearsal's layer. Writes to the workspace, `HOME` and `/tmp` then go to
    /// `<store>/layers/<name>/{0,1,2}/upper`, and those to an image to `system/upper` there.
    pub rehearsal: Option<String>,
}

impl CellSpec {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// A session's folders, as seen from inside its cell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellPaths {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub tmp: PathBuf,
    /// The folder of checkpoints and layers, which only the service view can reach.
    pub store: PathBuf,
    /// The folder that holds each kind of view's journal.
    pub(crate) journals: PathBuf,
}

impl CellPaths {
    /// The folder that only requests to views of this kind can write: no command, and no other kind of view.
    pub fn journal(&self, kind: ViewKind) -> PathBuf {
        self.journals.join(match kind {
            ViewKind::Normal | ViewKind::ReadOnly => "normal",
            ViewKind::Widened => "widened",
            ViewKind::Service => "service",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ViewKind {
    /// The session's own rights.
    Normal,
    /// A view that can write only a private `TMPDIR`, cannot connect, and cannot signal other views.
    ReadOnly,
    /// A view with approved extra rights. It has an empty `HOME`, and its processes die with it.
    Widened,
    /// A view for Tollgate's own jobs, which can also reach the session's store.
    Service,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ViewSpec {
    pub kind: ViewKind,
    pub policy: FileSystemPolicy,
}

/// How a command's standard descriptors are connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Io {
    /// Each stream has a pipe. Without `stdin`, the command reads `/dev/null`.
    Pipes {
        stdin: bool,
    },
    /// Standard error goes into standard output.
    Merged {
        stdin: bool,
    },
    Terminal {
        rows: u16,
        columns: u16,
    },
    /// The first three of [`Command::extra`] are the standard descriptors.
    Given,
}

#[derive(Debug)]
pub struct Command {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// The whole environment. Of two values for one name, the later wins.
    pub env: Vec<(String, String)>,
    pub io: Io,
    /// Further descriptors, which become 3, 4 and so on.
    pub extra: Vec<OwnedFd>,
    /// The number that identifies the call in process lists and at the gate.
    pub tag: u64,
    /// A path that is looked for, with the command's own rights, when it ends.
    pub look_for: Option<PathBuf>,
}

/// How a command ended, and what it left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub outcome: Outcome,
    pub processes_remain: bool,
    /// Whether [`Command::look_for`] may be there.
    pub found: bool,
    /// For a command that failed, the limit that the session ran into meanwhile.
    pub breach: Option<Breach>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(i32),
    Signalled(i32),
    OutOfMemory,
    /// The program could not be started. `code` is what a shell would give: 127 for a missing program, else 126.
    NotStarted {
        code: i32,
        reason: String,
    },
}

/// One entry in the list of a cell's processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: i32,
    pub parent: i32,
    pub tag: u64,
    pub command: Vec<String>,
}

/// A TCP port on which a command listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListeningPort {
    pub port: u16,
    pub address: std::net::IpAddr,
    pub process: ProcessInfo,
}
