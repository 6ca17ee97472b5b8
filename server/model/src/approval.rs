//! A question to a reviewer, and its answer.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tollgate_policy::{Basis, ReviewDecision};
use utoipa::ToSchema;

use super::{
    ApprovalId, CallId, GrantScope, Principal, Question, SessionId, TeamName, ToolCallId, network::HostAction,
    text_enum,
};

text_enum!(ApprovalStatus {
    Pending = "pending",
    Approved = "approved",
    Denied = "denied",
    Expired = "expired",
    Withdrawn = "withdrawn",
});

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub session_id: SessionId,
    pub team: TeamName,
    pub session_name: Option<String>,
    pub session_labels: BTreeMap<String, String>,
    /// The unique `id` of the call that asked. Null if no call did, as when `setup` connects to a host.
    pub call: Option<CallId>,
    pub call_id: ToolCallId,
    pub status: ApprovalStatus,
    /// Why a person is asked.
    pub reason: String,
    /// Its card in the console.
    pub url: String,
    #[serde(flatten)]
    pub question: Question,
    /// Whether only an admin of the whole installation may approve it.
    pub needs_admin: bool,
    /// How many different reviewers must approve.
    pub reviewers: i32,
    /// Approvals given so far, while more are needed.
    pub votes: Vec<Answer>,
    pub answer: Option<Answer>,
    /// The name of whoever, or whatever, ended it.
    pub decided_by: Option<String>,
    pub decided_at: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
    /// What makes two questions of one session the same.
    #[serde(skip)]
    pub key: String,
    /// The principal that owns the session.
    #[serde(skip)]
    pub owner: String,
    #[serde(skip)]
    pub submitted_by: String,
    /// For a sub-agent's question, its parents' sessions.
    #[serde(skip)]
    pub ancestors: Vec<SessionId>,
    /// How often it has been changed.
    #[serde(skip)]
    pub revision: i32,
    /// When this copy was read, by the database's clock.
    #[serde(skip)]
    pub read_at: DateTime<Utc>,
    /// The turn that its session was in then.
    #[serde(skip)]
    pub session_turn: Option<crate::TurnId>,
}

/// What a reviewer posts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    #[schema(value_type = DecisionName)]
    pub decision: ReviewDecision,
    pub reason: Option<String>,
    /// Remember every command that starts with these words.
    pub prefix: Option<Vec<String>>,
    pub scope: Option<GrantScope>,
    pub action: Option<HostAction>,
    /// For `input`: each question's id, and a text, a list of texts or `{"answers": [...]}`.
    #[schema(value_type = Option<Object>)]
    pub answers: Option<BTreeMap<String, Reply>>,
}

impl Decision {
    pub fn new(decision: ReviewDecision, reason: Option<String>) -> Self {
        Self { decision, reason, prefix: None, scope: None, action: None, answers: None }
    }

    /// Whether the two differ in nothing but their wording.
    pub fn same_effect(&self, other: &Self) -> bool {
        Self { reason: other.reason.clone(), ..self.clone() } == *other
    }

    pub fn approves(&self) -> bool {
        match self.decision {
            ReviewDecision::Denied | ReviewDecision::Abort => false,
            ReviewDecision::NetworkPolicyAmendment => self.action == Some(HostAction::Allow),
            _ => true,
        }
    }
}

/// The answer to one question of `request_user_input`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "TypedReply")]
pub struct Reply {
    pub answers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an answer must be a text, a list of texts or {\"answers\": [...]}")]
enum TypedReply {
    One(String),
    List(Vec<String>),
    Wrapped { answers: Vec<String> },
}

impl From<TypedReply> for Reply {
    fn from(reply: TypedReply) -> Self {
        match reply {
            TypedReply::One(answer) => Self { answers: vec![answer] },
            TypedReply::List(answers) | TypedReply::Wrapped { answers } => Self { answers },
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    pub by: Decider,
    pub given: Decision,
}

text_enum!(DeciderKind {
    KnownSafe = "known_safe",
    Mode = "mode",
    Rule = "rule",
    Grant = "grant",
    Policy = "policy",
    Hook = "hook",
    Guardian = "guardian",
    Reviewer = "reviewer",
    Rehearsal = "rehearsal",
    Expiry = "expiry",
});

/// How many further deciders one decision names. A script may have thousands of parts.
const MOST_DECIDERS: usize = 32;

/// Who or what made a decision, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decider {
    #[serde(rename = "type")]
    pub kind: DeciderKind,
    /// Of the principal, rule or grant.
    pub id: Option<String>,
    pub name: String,
    pub why: Option<String>,
    /// All else that the decision rests on: other parts' rules and grants, a first reviewer, hooks, granted paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(no_recursion)]
    pub also: Vec<Decider>,
}

impl Decider {
    pub fn new(kind: DeciderKind, why: impl Into<String>) -> Self {
        Self { kind, id: None, name: kind.to_string(), why: Some(why.into()), also: Vec::new() }
    }

    pub fn reviewer(principal: &Principal, why: Option<String>) -> Self {
        let (id, name) = (Some(principal.id.clone()), principal.name.clone());
        Self { kind: DeciderKind::Reviewer, id, name, why, also: Vec::new() }
    }

    /// The same decision, resting on these too. Each is named once.
    pub fn and(mut self, others: impl IntoIterator<Item = Self>) -> Self {
        for other in others {
            let is_same = |known: &Self| (known.kind, &known.id, &known.why) == (other.kind, &other.id, &other.why);
            if self.also.len() < MOST_DECIDERS && !self.all().any(is_same) {
                self.also.push(other);
            }
        }
        self
    }

    /// This one, and then the others.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.also)
    }
}

impl From<&Basis> for Decider {
    fn from(basis: &Basis) -> Self {
        let (kind, id) = match basis {
            Basis::KnownSafe => (DeciderKind::KnownSafe, None),
            Basis::Mode { .. } => (DeciderKind::Mode, None),
            Basis::Rule { id, .. } => (DeciderKind::Rule, Some(id.clone())),
            Basis::Grant { id } => (DeciderKind::Grant, Some(id.clone())),
            Basis::Limit | Basis::Gate => (DeciderKind::Policy, None),
        };
        Self { id, ..Self::new(kind, basis.to_string()) }
    }
}

// `ReviewDecision`, for the OpenAPI document.
text_enum!(DecisionName {
    Approved = "approved",
    ApprovedForSession = "approved_for_session",
    ApprovedExecpolicyAmendment = "approved_execpolicy_amendment",
    NetworkPolicyAmendment = "network_policy_amendment",
    Denied = "denied",
    Abort = "abort",
});

impl Approval {
    /// Whether it was denied or has expired, so that its call must not run. A refused host stops only a connection.
    pub fn refuses_its_call(&self) -> bool {
        let is_refused = matches!(self.status, ApprovalStatus::Denied | ApprovalStatus::Expired);
        is_refused && !self.question.is_about_a_connection()
    }

    /// What the reviewers who approved it wrote, as the model is told. A denial's reason is part of its refusal.
    pub fn notes_for_the_model(&self) -> Vec<String> {
        if self.status != ApprovalStatus::Approved {
            return Vec::new();
        }
        let subject = match &self.question {
            Question::Network(asked) => format!("access to {}", asked.host_key),
            Question::Push(asked) => format!("the push to {}", asked.repository),
            Question::Request(asked) => format!("{} {}", asked.method, asked.request_url),
            Question::Command(_)
            | Question::Patch(_)
            | Question::Tool(_)
            | Question::Permissions(_)
            | Question::Escalation(_)
            | Question::Effect(_)
            | Question::Input(_) => "this call".to_owned(),
        };
        let by_people = self.votes.iter().chain(&self.answer).filter(|answer| answer.by.kind == DeciderKind::Reviewer);
        let notes = by_people.filter_map(|answer| answer.given.reason.as_deref());
        notes.map(|note| format!("The user approved {subject}, with a note: {note}")).collect()
    }

    /// Whether its answer also cancels the session's other calls.
    pub fn aborts(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.given.decision == ReviewDecision::Abort)
    }
}
