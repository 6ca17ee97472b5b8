//! The typed arguments of the built-in tools. Unknown fields are ignored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{FunctionCallError, ToolHandlerKind};

pub fn parse<'a, T: Deserialize<'a>>(arguments: &'a Value) -> Result<T, FunctionCallError> {
    T::deserialize(arguments).map_err(FunctionCallError::bad_arguments)
}

/// Removes `null` fields and turns whole floats into integers. Models write `null` for a field that they mean to leave
/// out, and `1000.0` for an integer.
pub(crate) fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0) {
                *value = Value::from(whole as i64);
            }
        }
        _ => {}
    }
}

/// Checks the conditions that a schema states badly, or that models know by Codex's wording.
pub(crate) fn check(kind: ToolHandlerKind, arguments: &Value) -> Result<(), &'static str> {
    use ToolHandlerKind as Kind;
    let is_blank = |field: &str| arguments[field].as_str().is_none_or(|text| text.trim().is_empty());
    let lacks_options = |question: &Value| question["options"].as_array().is_none_or(Vec::is_empty);
    Err(match kind {
        Kind::ListDir if arguments["offset"] == 0 => "offset must be a 1-indexed entry number",
        Kind::ListDir if arguments["depth"] == 0 => "depth must be greater than zero",
        Kind::ListDir | Kind::FileSearch | Kind::ToolSearch if arguments["limit"] == 0 => {
            "limit must be greater than zero"
        }
        Kind::FileSearch | Kind::ToolSearch if is_blank("query") => "query must not be empty",
        Kind::Glob if is_blank("pattern") => "pattern must not be empty",
        Kind::Edit if arguments["old_string"] == "" => "old_string must not be empty. To create a file, use write",
        Kind::Edit if arguments["old_string"] == arguments["new_string"] => "old_string and new_string are the same",
        Kind::Bash if arguments["command"].is_null() && arguments["restart"] != true => {
            "give a command, or restart: true"
        }
        Kind::SpawnAgent | Kind::SendMessage | Kind::FollowupTask if is_blank("message") => "message must not be empty",
        Kind::RequestUserInput
            if arguments["questions"].as_array().is_some_and(|all| all.iter().any(lacks_options)) =>
        {
            "request_user_input requires non-empty options for every question"
        }
        Kind::RequestPermissions if parse(&arguments["permissions"]).is_ok_and(|p: PermissionProfile| p.is_empty()) => {
            "request_permissions requires at least one permission"
        }
        Kind::ListMcpResources | Kind::ListMcpResourceTemplates if is_blank("server") && !is_blank("cursor") => {
            "cursor can only be used when a server is specified"
        }
        _ => return Ok(()),
    })
}

const fn number<const N: usize>() -> usize {
    N
}

/// Gives each type the same derives.
macro_rules! arguments {
    ($($item:item)*) => { $(#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)] $item)* };
}

arguments! {
    /// What a command asks for beyond the session's sandbox.
    #[derive(Default)]
    #[serde(default)]
    pub struct Rights {
        pub sandbox_permissions: SandboxPermissions,
        pub justification: Option<String>,
        pub prefix_rule: Option<Vec<String>>,
        pub additional_permissions: Option<PermissionProfile>,
    }

    #[derive(Copy, Default)]
    #[serde(rename_all = "snake_case")]
    pub enum SandboxPermissions {
        #[default]
        UseDefault,
        RequireEscalated,
        WithAdditionalPermissions,
    }

    #[derive(Default)]
    pub struct PermissionProfile {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub network: Option<NetworkPermissions>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub file_system: Option<FileSystemPermissions>,
    }

    #[derive(Default)]
    pub struct NetworkPermissions {
        pub enabled: Option<bool>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct FileSystemPermissions {
        pub read: Vec<String>,
        pub write: Vec<String>,
    }

    pub struct Shell {
        pub command: Vec<String>,
        #[serde(alias = "working_directory")]
        pub workdir: Option<String>,
        #[serde(alias = "timeout")]
        pub timeout_ms: Option<u64>,
        #[serde(default)]
        pub env: BTreeMap<String, String>,
        #[serde(flatten)]
        pub rights: Rights,
    }

    pub struct ShellCommand {
        pub command: String,
        pub workdir: Option<String>,
        #[serde(alias = "timeout")]
        pub timeout_ms: Option<u64>,
        pub login: Option<bool>,
        #[serde(flatten)]
        pub rights: Rights,
    }

    pub struct ShellBatch {
        pub commands: Vec<String>,
        pub timeout_ms: Option<u64>,
    }

    pub struct ExecCommand {
        pub cmd: String,
        pub workdir: Option<String>,
        pub shell: Option<String>,
        pub login: Option<bool>,
        #[serde(default)]
        pub tty: bool,
        #[serde(default)]
        pub stdin: bool,
        pub yield_time_ms: Option<u64>,
        #[serde(flatten)]
        pub rights: Rights,
    }

    pub struct WriteStdin {
        pub session_id: u32,
        #[serde(default)]
        pub chars: String,
        #[serde(default)]
        pub close_stdin: bool,
        pub yield_time_ms: Option<u64>,
    }

    pub struct Bash {
        pub command: Option<String>,
        #[serde(default)]
        pub restart: bool,
    }

    pub struct ApplyPatch {
        pub input: String,
    }

    #[serde(tag = "command", rename_all = "snake_case")]
    pub enum TextEditor {
        View { path: String, view_range: Option<[i64; 2]> },
        Create { path: String, file_text: String },
        StrReplace { path: String, old_str: String, #[serde(default)] new_str: String },
        Insert { path: String, insert_line: usize, #[serde(alias = "new_str")] insert_text: String },
    }

    pub struct Read {
        pub file_path: String,
        #[serde(default)]
        pub offset: u32,
        pub limit: Option<u32>,
    }

    pub struct Write {
        pub file_path: String,
        pub content: String,
    }

    pub struct Edit {
        pub file_path: String,
        pub old_string: String,
        pub new_string: String,
        #[serde(default)]
        pub replace_all: bool,
    }

    pub struct Glob {
        pub pattern: String,
        #[serde(default)]
        pub path: String,
        #[serde(default = "number::<100>")]
        pub limit: usize,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Grep {
        pub pattern: String,
        pub path: String,
        pub glob: String,
        #[serde(rename = "type")]
        pub file_type: Option<String>,
        pub output_mode: GrepOutput,
        #[serde(rename = "-i")]
        pub ignore_case: bool,
        #[serde(rename = "-n")]
        pub numbered: Option<bool>,
        #[serde(rename = "-o")]
        pub only_matching: bool,
        #[serde(rename = "-A")]
        pub after: Option<usize>,
        #[serde(rename = "-B")]
        pub before: Option<usize>,
        #[serde(rename = "-C")]
        pub around: Option<usize>,
        pub context: Option<usize>,
        pub multiline: bool,
        pub head_limit: Option<usize>,
        pub offset: usize,
    }

    #[derive(Copy, Default)]
    #[serde(rename_all = "snake_case")]
    pub enum GrepOutput {
        #[default]
        FilesWithMatches,
        Content,
        Count,
    }

    pub struct ListDir {
        pub dir_path: String,
        #[serde(default = "number::<1>")]
        pub offset: usize,
        #[serde(default = "number::<25>")]
        pub limit: usize,
        #[serde(default = "number::<2>")]
        pub depth: usize,
    }

    pub struct ViewImage {
        pub path: String,
        pub detail: Option<String>,
    }

    pub struct FileSearch {
        pub query: String,
        pub path: Option<String>,
        #[serde(default = "number::<20>")]
        pub limit: usize,
    }

    pub struct UpdatePlan {
        pub explanation: Option<String>,
        pub plan: Vec<PlanStep>,
    }

    pub struct PlanStep {
        pub step: String,
        pub status: StepStatus,
    }

    #[derive(Copy)]
    #[serde(rename_all = "snake_case")]
    pub enum StepStatus {
        Pending,
        InProgress,
        Completed,
    }

    pub struct RequestUserInput {
        pub questions: Vec<Question>,
    }

    pub struct Question {
        pub id: String,
        pub header: String,
        pub question: String,
        pub options: Vec<QuestionOption>,
    }

    pub struct QuestionOption {
        pub label: String,
        pub description: String,
    }

    pub struct RequestPermissions {
        pub permissions: PermissionProfile,
        pub reason: Option<String>,
    }

    pub struct SpawnAgent {
        pub task_name: String,
        pub message: String,
        pub agent_type: Option<String>,
        pub model: Option<String>,
        pub reasoning_effort: Option<String>,
        pub fork_turns: Option<String>,
    }

    pub struct AgentMessage {
        pub target: String,
        pub message: String,
        #[serde(default)]
        pub interrupt: bool,
    }

    pub struct WaitAgent {
        pub timeout_ms: Option<u64>,
    }

    pub struct ListAgents {
        pub path_prefix: Option<String>,
    }

    pub struct CloseAgent {
        pub target: String,
    }

    pub struct ToolSearch {
        pub query: String,
        #[serde(default = "number::<8>")]
        pub limit: usize,
    }

    pub struct ToolSuggest {
        pub tool_id: String,
        pub suggest_reason: String,
    }

    pub struct ListMcpResources {
        pub server: Option<String>,
        pub cursor: Option<String>,
    }

    pub struct ReadMcpResource {
        pub server: String,
        pub uri: String,
    }

    pub struct CodeExec {
        pub input: String,
    }

    pub struct CodeWait {
        pub cell_id: String,
        pub yield_time_ms: Option<u64>,
        #[serde(default)]
        pub terminate: bool,
    }
}

impl PermissionProfile {
    pub fn is_empty(&self) -> bool {
        self.network.as_ref().is_none_or(|network| network.enabled != Some(true))
            && self.file_system.as_ref().is_none_or(|paths| paths.read.is_empty() && paths.write.is_empty())
    }
}
