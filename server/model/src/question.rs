//! What a reviewer is asked. Each kind carries everything needed to answer it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollgate_policy::PartVerdict;
use utoipa::ToSchema;

use super::{
    CommandAction, InputAction, PermissionsAction, Rights,
    effect::{EffectQuestion, Preview},
    network::NetworkQuestion,
    outgoing::{PushQuestion, RequestQuestion},
    text_enum, to_json,
};

text_enum!(ApprovalKind {
    Command = "command",
    Patch = "patch",
    Tool = "tool",
    Permissions = "permissions",
    Escalation = "escalation",
    Network = "network",
    Effect = "effect",
    Input = "input",
    Push = "push",
    Request = "request",
});

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Question {
    Command(CommandQuestion),
    Patch(PatchQuestion),
    Tool(ToolQuestion),
    Permissions(PermissionsAction),
    Escalation(EscalationQuestion),
    Network(NetworkQuestion),
    Effect(EffectQuestion),
    Input(InputAction),
    Push(PushQuestion),
    Request(RequestQuestion),
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CommandQuestion {
    #[serde(flatten)]
    pub action: CommandAction,
    /// Each simple command, its bytes in `command_line`, and whether a rule or grant covers it.
    #[schema(value_type = Vec<Object>)]
    pub parts: Vec<PartVerdict>,
    /// A prefix that would be safe to remember.
    pub suggested_prefix: Option<Vec<String>>,
    /// A `prompt` rule asks, so saving an allow rule would change nothing.
    pub prompted: bool,
    /// Why `on_change` could not rehearse it.
    pub not_rehearsed: Option<String>,
    pub preview: Option<Preview>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PatchQuestion {
    #[schema(value_type = String)]
    pub cwd: PathBuf,
    #[schema(value_type = Vec<String>)]
    pub paths: Vec<PathBuf>,
    /// Unified.
    pub diff: String,
    pub rights: Rights,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ToolQuestion {
    pub tool: String,
    pub server: Option<String>,
    /// A dynamic tool's command or webhook.
    pub runs: Option<String>,
    pub arguments: Value,
}

/// A command that wants wider rights, which are in `rights`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EscalationQuestion {
    #[serde(flatten)]
    pub action: CommandAction,
    /// Given when the sandbox stopped it once already: approving starts it again.
    pub first_attempt: Option<FirstAttempt>,
    /// `approved_for_session` with no prefix gives the rights to the whole session, and not to this command alone.
    pub remembers_paths: bool,
    /// But for the rights, the command needs no answer.
    pub covered: bool,
    /// A `prompt` rule asks about the command too.
    pub prompted: bool,
    pub suggested_prefix: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FirstAttempt {
    pub exit_code: Option<i32>,
    pub output: String,
    /// What the sandbox stopped, such as "writing /srv/out/f".
    pub blocked: Vec<String>,
}

impl Question {
    pub fn kind(&self) -> ApprovalKind {
        match self {
            Self::Command(_) => ApprovalKind::Command,
            Self::Patch(_) => ApprovalKind::Patch,
            Self::Tool(_) => ApprovalKind::Tool,
            Self::Permissions(_) => ApprovalKind::Permissions,
            Self::Escalation(_) => ApprovalKind::Escalation,
            Self::Network(_) => ApprovalKind::Network,
            Self::Effect(_) => ApprovalKind::Effect,
            Self::Input(_) => ApprovalKind::Input,
            Self::Push(_) => ApprovalKind::Push,
            Self::Request(_) => ApprovalKind::Request,
        }
    }

    /// Whether the gate asked it, in the middle of an attempt. Such a question may outlive its call.
    pub fn is_about_a_connection(&self) -> bool {
        match self {
            Self::Network(_) | Self::Push(_) | Self::Request(_) => true,
            Self::Command(_)
            | Self::Patch(_)
            | Self::Tool(_)
            | Self::Permissions(_)
            | Self::Escalation(_)
            | Self::Effect(_)
            | Self::Input(_) => false,
        }
    }

    /// What it asks about, as JSON, if another call could ask the same. Questions that are alike have equal subjects.
    pub fn subject(&self) -> Option<String> {
        match self {
            Self::Command(_) | Self::Escalation(_) => self.command().map(|action| to_json(&action.command)),
            Self::Network(question) => Some(to_json(&question.host_key)),
            Self::Tool(question) => Some(to_json(&question.arguments)),
            Self::Permissions(question) => Some(to_json(&question.rights)),
            Self::Patch(_) | Self::Effect(_) | Self::Input(_) | Self::Push(_) | Self::Request(_) => None,
        }
    }

    pub fn command(&self) -> Option<&CommandAction> {
        match self {
            Self::Command(question) => Some(&question.action),
            Self::Escalation(question) => Some(&question.action),
            Self::Effect(question) => Some(&question.action),
            Self::Patch(_)
            | Self::Tool(_)
            | Self::Permissions(_)
            | Self::Network(_)
            | Self::Input(_)
            | Self::Push(_)
            | Self::Request(_) => None,
        }
    }

    /// The unified diff that it shows.
    pub fn diff(&self) -> Option<&str> {
        match self {
            Self::Patch(question) => Some(&question.diff),
            Self::Effect(question) => Some(&question.report.diff),
            Self::Push(question) => Some(&question.diff),
            Self::Command(CommandQuestion { preview: Some(Preview::Shown(report)), .. }) => Some(&report.diff),
            Self::Command(_) | Self::Escalation(_) | Self::Permissions(_) => None,
            Self::Tool(_) | Self::Network(_) | Self::Input(_) | Self::Request(_) => None,
        }
    }

    /// The wider rights that approving gives.
    pub fn rights(&self) -> Option<&Rights> {
        match self {
            Self::Patch(question) => Some(&question.rights),
            Self::Permissions(question) => Some(&question.rights),
            Self::Command(_) | Self::Escalation(_) | Self::Effect(_) => self.command().map(|command| &command.rights),
            Self::Tool(_) | Self::Network(_) | Self::Input(_) | Self::Push(_) | Self::Request(_) => None,
        }
        .filter(|rights| !rights.is_empty())
    }
}
