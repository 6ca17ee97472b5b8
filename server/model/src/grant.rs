//! Remembered answers: a session's grants and the team's rules.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tollgate_policy::{CommandGrant, PushRule, Rule, hosts::HostPattern};
use utoipa::ToSchema;

use super::{ApprovalId, GrantId, Rights, RuleId, SessionId, TeamName, TurnId, network::HostAction, text_enum};

text_enum!(GrantScope { Turn = "turn", Session = "session" });

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Grant {
    pub id: GrantId,
    pub session_id: SessionId,
    pub scope: GrantScope,
    pub turn_id: Option<TurnId>,
    #[serde(flatten)]
    pub covers: Covers,
    pub approval_id: ApprovalId,
    pub granted_by: String,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Covers {
    /// Skips the question, and leaves the sandbox as it is.
    Command {
        #[serde(flatten)]
        #[schema(value_type = Object)]
        command: CommandGrant,
    },
    /// Lets one command have these rights again.
    Escalation {
        #[serde(flatten)]
        #[schema(value_type = Object)]
        command: CommandGrant,
        rights: Rights,
    },
    /// Widens the normal view.
    Paths {
        rights: Rights,
    },
    Tool {
        tool: String,
        server: Option<String>,
        runs: Option<String>,
    },
    /// Lets patches change one file unasked.
    Patch {
        #[schema(value_type = String)]
        path: PathBuf,
    },
    Host {
        #[schema(value_type = Vec<String>)]
        hosts: Vec<HostPattern>,
    },
    /// Lets pushes add to one ref of one repository.
    Push {
        repository: String,
        #[serde(rename = "ref")]
        name: String,
    },
    /// Lets requests with one method carry a secret to a URL, and to what is below it.
    Request {
        secret: String,
        method: String,
        url_prefix: String,
    },
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct TeamRule {
    pub id: RuleId,
    /// Null for a rule that binds every team.
    pub team: Option<TeamName>,
    #[serde(flatten)]
    pub rule: RuleBody,
    pub created_by: String,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum RuleBody {
    Command {
        #[schema(value_type = Object)]
        rule: Rule,
    },
    Host {
        #[schema(value_type = Vec<String>)]
        hosts: Vec<HostPattern>,
        action: HostAction,
        /// For reviewers, and for the model when the rule refuses.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        justification: Option<String>,
    },
    Push {
        #[schema(value_type = Object)]
        rule: PushRule,
    },
}

/// A rule that is yet to be saved, and the team that it is for.
#[derive(Debug, Clone)]
pub struct NewRule {
    pub team: Option<TeamName>,
    pub rule: RuleBody,
}

/// What a decision leaves behind besides its answer.
#[derive(Debug, Clone, Default)]
pub struct Remembered {
    pub grants: Vec<(GrantScope, Covers)>,
    pub rule: Option<RuleBody>,
}
