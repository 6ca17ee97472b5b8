//! What a call resolves to: the thing that is decided on, shown to a reviewer and run.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollgate_files::Edit;
use tollgate_policy::{ExecApprovalRequirement, Script};
use tollgate_sandbox::Access;
use tollgate_tools::args;
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Command(CommandAction),
    Patch(PatchAction),
    Tool(ToolAction),
    Permissions(PermissionsAction),
    Input(InputAction),
}

/// Rights beyond the session's own. Paths are absolute, as commands see them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Rights {
    #[schema(value_type = Vec<String>)]
    pub read: Vec<PathBuf>,
    #[schema(value_type = Vec<String>)]
    pub write: Vec<PathBuf>,
    /// No sandbox at all.
    pub unsandboxed: bool,
}

impl Rights {
    pub fn to(path: &Path, access: Access) -> Self {
        let only = |wanted| if access == wanted { vec![path.to_owned()] } else { Vec::new() };
        Self { read: only(Access::Read), write: only(Access::Write), unsandboxed: false }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Path, Access)> {
        let reads = self.read.iter().map(|path| (&**path, Access::Read));
        reads.chain(self.write.iter().map(|path| (&**path, Access::Write)))
    }

    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.write.is_empty() && !self.unsandboxed
    }

    pub fn includes(&self, other: &Self) -> bool {
        let under = |roots: &[PathBuf], path: &PathBuf| roots.iter().any(|root| path.starts_with(root));
        (self.unsandboxed || !other.unsandboxed)
            && other.write.iter().all(|path| under(&self.write, path))
            && other.read.iter().all(|path| under(&self.read, path) || under(&self.write, path))
    }

    pub fn extend(&mut self, other: &Self) {
        for (ours, theirs) in [(&mut self.read, &other.read), (&mut self.write, &other.write)] {
            ours.extend(theirs.iter().cloned());
            ours.sort();
            ours.dedup();
        }
        self.unsandboxed |= other.unsandboxed;
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct CommandAction {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The same, as a person would type it.
    pub command_line: String,
    #[schema(value_type = String)]
    pub cwd: PathBuf,
    /// Variables that the call sets, over the session's.
    pub env: BTreeMap<String, String>,
    /// `env` is what earlier calls left in a persistent shell.
    #[serde(default)]
    pub inherited: bool,
    /// That shell holds definitions or sensitive variables which only an unasked rehearsal set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreviewed_state: bool,
    /// More can be typed into it later, and approving it covers that too.
    pub interactive: bool,
    /// What it asks for beyond the session's rights.
    pub rights: Rights,
    /// It named no paths, so `rights` are all that can be granted.
    #[serde(default)]
    pub asks_for_all: bool,
    /// It looked as if it only read, but it tried to write when it ran in the read-only view.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tried_to_write: bool,
    pub justification: Option<String>,
    /// The prefix that the model suggests remembering.
    pub prefix_rule: Option<Vec<String>>,
}

impl CommandAction {
    /// The command as rules and grants see it. What a shell has from earlier commands is no part of it, since those
    /// were allowed to run, or else `unreviewed_state` is set.
    pub fn script(&self) -> Script {
        if self.inherited { self.script_with(&BTreeMap::new()) } else { self.script_with_all_variables() }
    }

    /// The command as a grant of wider rights sees it. Earlier commands were not allowed those rights.
    pub fn script_with_all_variables(&self) -> Script {
        self.script_with(&self.env)
    }

    fn script_with(&self, env: &BTreeMap<String, String>) -> Script {
        let mut script = Script::parse(&self.command).with_env(env);
        script.tried_to_write = self.tried_to_write;
        script
    }
}

/// The tool that writes to a running process. It needs approval only if the process has wider rights.
pub const TYPED_INPUT: &str = "write_stdin";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PatchAction {
    /// The edit itself. It is not stored, since the request has it already and it can be large.
    #[serde(skip)]
    pub edit: Option<Edit>,
    pub cwd: PathBuf,
    pub paths: Vec<PathBuf>,
    /// The planned diff or, without a plan, the patch as it was sent.
    pub diff: String,
    /// Names the diff: the patch is applied only while it still gives this one. Empty without a plan.
    pub digest: String,
    /// The folders that it must write in and the session may not.
    pub rights: Rights,
}

/// Any other tool: its handler says what it needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolAction {
    /// Grants are kept under this name.
    pub tool: String,
    pub server: Option<String>,
    /// A dynamic tool's command or webhook. Its approvals and grants hold for that alone.
    pub runs: Option<String>,
    pub arguments: Value,
    pub requirement: ExecApprovalRequirement,
    /// How many people must approve, if a rule says.
    pub reviewers: Option<u8>,
    pub footprint: Footprint,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PermissionsAction {
    pub rights: Rights,
    pub justification: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct InputAction {
    #[schema(value_type = Vec<Object>)]
    pub questions: Vec<args::Question>,
}

/// What running something can change, which settles how it is recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Footprint {
    /// It only waits for someone, so a restart takes it up again. It is no attempt.
    Waits,
    /// Like `Waits`, for the backend to post the result.
    Client,
    /// It changes nothing, so it may start before its attempt is committed.
    Reads,
    /// It may change something, but not the workspace.
    Outside,
    /// It may change the workspace.
    Workspace,
}

/// The view that an action runs in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    ReadOnly,
    /// It can connect, and can write only repositories and `/tmp`.
    Repositories,
    Normal,
    Widened(Rights),
}

impl Action {
    /// One line for lists.
    pub fn summary(&self) -> String {
        let whole = match self {
            Self::Command(command) => &command.command_line,
            Self::Patch(patch) => {
                let names = patch.paths.iter().take(20).map(|path| path.strip_prefix(&patch.cwd).unwrap_or(path));
                &names.map(|name| name.to_string_lossy()).collect::<Vec<_>>().join(", ")
            }
            Self::Tool(tool) => &tool.arguments.to_string(),
            Self::Permissions(permissions) => permissions.justification.as_deref().unwrap_or_default(),
            Self::Input(input) => input.questions.first().map_or("", |first| &first.question),
        };
        whole[..whole.floor_char_boundary(300)].to_owned()
    }
}
