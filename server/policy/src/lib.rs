//! Approval modes, shell parsing, rules and host patterns, with no I/O.
//!
//! [`Script::parse`] splits a command into parts, and [`check`] judges them against a mode, rules and grants.

mod check;
mod failure;
mod git;
mod grants;
pub mod hosts;
mod intercept;
mod mode;
mod prefix;
mod pushes;
mod rules;
mod safe;
mod shell;
mod table;
mod typed;
mod verdict;

pub use check::{Context, check};
pub use failure::{Intent, NamedPath, Symptom, paths_named_in_failure};
pub use grants::{CommandGrant, CommandGrants};
pub use intercept::{InterceptedPatch, intercept_patch, is_bare_patch};
pub use mode::{AskForApproval, ExecApprovalRequirement, ReviewDecision, UnknownMode};
pub use prefix::{PrefixError, validate_prefix};
pub use pushes::{Push, PushRule, RefChange, WriteVerdict, judge_push, judge_unseen_push, same_repository};
pub use rules::{Decision, Example, ImportError, Imported, Origin, Rule, RuleError, RuleSet, Token, import_rules};
pub use shell::{Script, display, variables::may_be_set_unasked};
pub use table::checked_table;
pub use typed::TypedInput;
pub use verdict::{Basis, PartStatus, PartVerdict, Verdict};

/// Whether `word` is in `list`, a table of names separated by spaces.
fn listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|name| name == word)
}
