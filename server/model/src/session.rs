//! A session, as it is asked for and as it is stored.

use std::{collections::BTreeMap, path::PathBuf};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tollgate_policy::AskForApproval;
use tollgate_sandbox::{Access, Preset, limits::Limits};
use tollgate_tools::ToolSettings;
use utoipa::ToSchema;

use super::{
    NodeId, SessionId, SnapshotId, TeamName, TurnId,
    image::{ImageReference, PinnedImage},
    network::{GitSource, NetworkRequest, NetworkSettings, SecretRequest},
    text_enum,
};

text_enum!(SessionStatus { Provisioning = "provisioning", Ready = "ready", Failed = "failed", Unavailable = "unavailable" });

pub type Labels = BTreeMap<String, String>;
pub type Environment = BTreeMap<String, String>;

/// Whatever is left out comes from the profile.
#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionRequest {
    /// A name for people, which `?search=` finds.
    pub name: Option<String>,
    /// Labels for people, which `?label=team=web` finds.
    pub labels: Option<BTreeMap<String, String>>,
    /// The token's own team, unless an admin of the whole installation names another.
    pub team: Option<TeamName>,
    pub profile: Option<String>,
    #[schema(value_type = Option<ApprovalMode>)]
    pub approval_mode: Option<AskForApproval>,
    pub workspace: Option<WorkspaceSource>,
    pub sandbox: Option<SandboxRequest>,
    pub network: Option<NetworkRequest>,
    #[schema(value_type = Option<Object>)]
    pub tools: Option<ToolSettings>,
    /// The names of the configuration's secrets, or secrets that are supplied for this session alone. A supplied one is
    /// stored sealed with the cluster key, and deleted with the session.
    pub secrets: Option<Vec<SecretRequest>>,
    /// The name of an environment in the configuration.
    pub environment: Option<String>,
    /// An OCI image to run on, such as `registry.example.com/team/python:3.12`. Its system can be written.
    pub image: Option<String>,
    /// A shell script that runs, unasked, before the first call.
    pub setup: Option<String>,
    /// Variables for every command. They are stored in clear, so pass credentials as `secrets`.
    pub env: Option<BTreeMap<String, String>>,
    pub limits: Option<LimitsRequest>,
}

/// With none of these, the workspace starts empty. `path` goes with neither of the others.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkspaceSource {
    /// A host folder, used in place and never deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub path: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<GitSource>,
    /// The id or the name of a snapshot to start from. With `git` as well, its `ref` is then fetched and checked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SandboxRequest {
    #[schema(value_type = Option<SandboxMode>)]
    pub mode: Option<Preset>,
    /// Entries that are added to the policy. The deepest wins, so `a` as `none` with `a/b` as `write` leaves only
    /// `a/b`. A carve-out, which allows less than its parent, must exist, or calls are refused. The folders above it
    /// cannot be renamed or removed. If it is a symbolic link, its target is covered and the link is held in place. If
    /// the host replaces it, the next call gets a new view, and processes that were already running can read the new
    /// file.
    #[serde(default)]
    pub filesystem: Vec<PathAccess>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PathAccess {
    /// Relative to the workspace, unless absolute.
    #[schema(value_type = String)]
    pub path: PathBuf,
    #[schema(value_type = PathAccessLevel)]
    pub access: Access,
}

/// A session's limits. With cgroups the kernel keeps them, and the session reports them as `enforced`. Without, they
/// are `monitored`: measured at intervals, and a command that is over is killed.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsRequest {
    /// The most memory. A command that is killed for it ends as `out_of_memory`. `/proc/meminfo` and `sysinfo` give it
    /// as the machine's memory, so that runtimes size their heaps to fit.
    pub memory_mb: Option<u64>,
    /// The most processes and threads. With cgroups, `fork` fails beyond it.
    pub processes: Option<u64>,
    /// Its share of a busy CPU. That is shared equally among teams, then among a team's tokens by the highest weight of
    /// each one's sessions, then among a token's sessions. Without cgroups, commands run at a lower priority.
    pub cpu_weight: Option<u64>,
    /// The most open files of each process. It is always enforced.
    pub open_files: Option<u64>,
    /// The most that a held workspace, `HOME`, `/tmp`, changes to an image and checkpoints may take, counting what was
    /// written since the last snapshot. It is always monitored, and no single file can exceed it. Over it, a command
    /// that writes is killed, and uploads and edits are refused until files are deleted.
    pub disk_mb: Option<u64>,
    /// The most CPU time, where 100 is all of one core. File tools, a rehearsal and a local MCP server each get the
    /// same again. Where `enforced.limits.cpu` is not `enforced`, asking for it is a 403.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_percent: Option<u64>,
    /// How long after its creation the session and its sub-agents are stopped and become `failed`, suspended or not.
    /// Its files are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifetime_seconds: Option<u64>,
}

impl LimitsRequest {
    pub fn over(self, base: Limits) -> Limits {
        Limits {
            memory_mb: self.memory_mb.unwrap_or(base.memory_mb),
            processes: self.processes.unwrap_or(base.processes),
            cpu_weight: self.cpu_weight.unwrap_or(base.cpu_weight),
            open_files: self.open_files.unwrap_or(base.open_files),
            disk_mb: self.disk_mb.unwrap_or(base.disk_mb),
            cpu_percent: self.cpu_percent.or(base.cpu_percent),
            lifetime_seconds: self.lifetime_seconds.or(base.lifetime_seconds),
        }
    }

    /// Writes limits as the request for them, which leaves out those that are not set.
    fn write<S: serde::Serializer>(limits: &Limits, serializer: S) -> Result<S::Ok, S::Error> {
        let request = Self {
            memory_mb: Some(limits.memory_mb),
            processes: Some(limits.processes),
            cpu_weight: Some(limits.cpu_weight),
            open_files: Some(limits.open_files),
            disk_mb: Some(limits.disk_mb),
            cpu_percent: limits.cpu_percent,
            lifetime_seconds: limits.lifetime_seconds,
        };
        request.serialize(serializer)
    }
}

impl SessionRequest {
    /// The names of the secrets that come with their values.
    pub fn supplied_secrets(&self) -> Vec<String> {
        let supplied = self.secrets.iter().flatten().filter(|secret| matches!(secret, SecretRequest::Supplied(_)));
        supplied.map(|secret| secret.name().to_owned()).collect()
    }
}

/// A request with every default filled in. Lower ceilings can narrow it later.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SessionSettings {
    pub profile: Option<String>,
    pub workspace: WorkspaceSource,
    pub sandbox: SandboxSettings,
    pub network: NetworkSettings,
    #[schema(value_type = Object)]
    pub tools: ToolSettings,
    pub secrets: Vec<String>,
    pub environment: Option<String>,
    /// The image that it named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub image: Option<ImageReference>,
    /// What its image, or its environment's, was when it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_image: Option<PinnedImage>,
    pub setup: Option<String>,
    /// Whether its snapshot has what the environment's `setup` made, so that this does not run again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub environment_is_set_up: bool,
    pub env: BTreeMap<String, String>,
    #[serde(serialize_with = "LimitsRequest::write")]
    #[schema(value_type = LimitsRequest)]
    pub limits: Limits,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SandboxSettings {
    #[schema(value_type = SandboxMode)]
    pub mode: Preset,
    pub filesystem: Vec<PathAccess>,
    /// Whether a `.git` that came with the workspace may be written without asking.
    pub git_writable: bool,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Session {
    pub id: SessionId,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub status: SessionStatus,
    /// Why the status is `failed` or `unavailable`.
    pub reason: Option<String>,
    #[schema(value_type = ApprovalMode)]
    pub approval_mode: AskForApproval,
    /// The workspace, as commands see it.
    #[schema(value_type = String)]
    pub cwd: PathBuf,
    /// What came with the workspace and is read-only until granted.
    #[schema(value_type = Vec<String>)]
    pub protected: Vec<PathBuf>,
    pub turn_id: Option<TurnId>,
    /// Those of its secrets that its backend supplied. The configuration may since have gained one of the same name.
    #[serde(skip)]
    pub supplied_secrets: Vec<String>,
    pub team: TeamName,
    pub principal: String,
    /// The principal's name.
    pub owner: String,
    pub node_id: NodeId,
    /// Whether `[storage]` has all its changes, so that it can go on without its worker.
    pub saved: bool,
    /// For a sub-agent, its parents' sessions, the workspace's owner first.
    pub ancestors: Vec<SessionId>,
    #[serde(flatten)]
    pub settings: SessionSettings,
    /// The backend of the session's worker, its abilities, and which limits are enforced or only monitored.
    #[schema(value_type = Option<Object>)]
    pub enforced: Option<Box<RawValue>>,
    pub created_at: DateTime<Utc>,
    pub active_at: DateTime<Utc>,
    #[serde(skip)]
    pub setup_pending: bool,
    /// A count that is raised whenever grants or the fields above change.
    #[serde(skip)]
    pub version: i64,
    /// The place of `turn_id` among its turns.
    #[serde(skip)]
    pub turn_number: i64,
    /// How often its workspace has moved between workers.
    #[serde(skip)]
    pub epoch: i32,
    /// Whether its worker has no lease.
    #[serde(skip)]
    pub is_away: bool,
    /// Whether its worker has yet to take in its files and its unfinished calls.
    #[serde(skip)]
    pub is_arriving: bool,
    /// What its model has yet to be told.
    #[serde(skip)]
    pub notice: Option<String>,
}

impl Session {
    /// The session that owns its workspace.
    pub fn root(&self) -> SessionId {
        self.ancestors.first().copied().unwrap_or(self.id)
    }

    /// The session as clients see it. `unavailable` is never stored, since it ends by itself when the worker returns.
    #[must_use]
    pub fn shown(mut self) -> Self {
        if self.is_away && !self.saved && self.status != SessionStatus::Failed {
            self.status = SessionStatus::Unavailable;
            self.reason = Some("its worker is away, and has changes that are saved nowhere else".into());
        }
        self
    }
}

/// What an erasure did. Nothing that it covers can be read through Tollgate, or from a dump, any more.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Erasure {
    /// The session, and those of its sub-agents.
    pub sessions: Vec<SessionId>,
    /// The snapshots that were taken of it, which are deleted.
    #[serde(default)]
    pub snapshots: Vec<SnapshotId>,
    /// The sessions that were forked from it, directly or not. They live on, with the files that they began with.
    #[serde(default)]
    pub forks: Vec<SessionId>,
    /// False if its worker is away. That removes the files when it is back.
    pub files_removed: bool,
    /// Whether the database's own files have been rewritten without it. Tollgate does that only to a private database.
    pub database_scrubbed: bool,
    /// Why either of those is false.
    pub remarks: Vec<String>,
}

// The next three name, for the OpenAPI document, enums of crates that know nothing of it.
text_enum!(ApprovalMode {
    OnRequest = "on_request",
    OnEscalation = "on_escalation",
    OnChange = "on_change",
    Never = "never",
    Always = "always",
});
text_enum!(PathAccessLevel { None = "none", Read = "read", Write = "write" });

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    ReadOnly,
    WorkspaceWrite,
}
