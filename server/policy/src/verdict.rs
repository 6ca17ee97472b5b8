//! The outcome of checking a command, with the reason for each of its parts.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{AskForApproval, ExecApprovalRequirement, Origin};

/// What must happen before a command runs, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub requirement: ExecApprovalRequirement,
    /// Whether the command only reads. It must then run in the read-only view, which makes that true.
    pub known_safe: bool,
    /// Whether it only reads, pushes and fetches. It must then run where it can write nothing but repositories.
    #[serde(default)]
    pub repository_only: bool,
    /// Whether the question can wait until a rehearsal shows if the command changes anything.
    pub rehearse: bool,
    pub decided_by: Basis,
    /// Whether a `prompt` rule asks. An allow rule saved from the answer would then be ignored.
    pub prompted: bool,
    /// How many different reviewers must approve. No grant can replace two.
    pub reviewers: u8,
    pub suggested_prefix: Option<Vec<String>>,
    pub parts: Vec<PartVerdict>,
}

/// The outcome for one simple command of a script.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartVerdict {
    /// Where the part is in the displayed command, in bytes. It is empty for a variable that came with the request.
    pub span: Range<usize>,
    /// The part's words, shortened if they are long.
    pub command: String,
    pub status: PartStatus,
    pub basis: Option<Basis>,
    pub explanation: String,
}

/// What policy says of one part, ordered from the most lenient to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartStatus {
    Covered,
    Uncovered,
    Prompt,
    Forbidden,
}

/// What a decision rests on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Basis {
    KnownSafe,
    Mode {
        mode: AskForApproval,
    },
    Rule {
        origin: Origin,
        id: String,
        pattern: String,
    },
    Grant {
        id: String,
    },
    /// The command is nested too deeply to be checked.
    Limit,
    /// It pushes or fetches, which the gate judges from what is sent.
    Gate,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KnownSafe => f.write_str("the known-safe list"),
            Self::Mode { mode } => write!(f, "the approval mode ({})", mode.label()),
            Self::Rule { origin, pattern, .. } => write!(f, "the {origin} rule `{pattern}`"),
            Self::Grant { id } => write!(f, "grant {id}"),
            Self::Gate => f.write_str("the rule that leaves pushes and fetches to the gate"),
            Self::Limit => f.write_str("the limit on nesting"),
        }
    }
}
