//! How the console shows a push, and rules for pushes.

use tollgate_model::{
    Error, Result, RuleBody, TeamRule,
    outgoing::{FlagKind, RefUpdate},
};
use tollgate_policy::PushRule;

use super::{page::Fields, text};

/// How many commits or refs a card lists before it folds the rest.
pub const UNFOLDED: usize = 10;

/// The start of an object's id, or the whole of a ref's name.
pub fn short(id: &str) -> &str {
    id.get(..10).filter(|_| !id.contains('/')).unwrap_or(id)
}

/// What an update does, and its tone.
pub fn change(update: &RefUpdate) -> (&'static str, &'static str) {
    match update {
        RefUpdate { deleted: true, .. } => ("Delete", "denied"),
        RefUpdate { forced: true, .. } => ("Forced", "denied"),
        RefUpdate { created: true, .. } => ("New", "approved"),
        _ => ("Fast-forward", "plain"),
    }
}

/// What a flag is called, and its tone.
pub fn flag(kind: &FlagKind) -> (&'static str, &'static str) {
    match kind {
        FlagKind::Credential => ("Credential", "denied"),
        FlagKind::Workflow => ("CI workflow", "pending"),
        FlagKind::Hook => ("Hook", "pending"),
        FlagKind::NotShown => ("Not shown", "pending"),
    }
}

/// A rule as its form holds it: the repository, then the refs.
pub fn rule_from(form: &Fields, replaced: Option<&TeamRule>) -> Result<RuleBody> {
    let (mut words, two) = (form.text("pattern").split_whitespace(), form.is("decision", "two"));
    let (repository, refs) = (words.next(), words.collect::<Vec<_>>());
    let mut rule = serde_json::json!({
        "repository": repository,
        "refs": Some(refs).filter(|refs| !refs.is_empty()),
        "decision": if two { "prompt" } else { form.text("decision") },
        "reviewers": if two { 2 } else { 1 },
        "justification": form.get("justification"),
    });
    // The form has no fields for these.
    if let Some(TeamRule { rule: RuleBody::Push { rule: old }, .. }) = replaced {
        rule["changes"] = serde_json::json!(Some(&old.changes).filter(|changes| !changes.is_empty()));
        if form.is("decision", "allow") {
            rule["options"] = serde_json::json!(old.options);
        }
    }
    Ok(RuleBody::Push { rule: serde_json::from_value(rule).map_err(|error| Error::Invalid(error.to_string()))? })
}

/// What a rule's row says beside its pattern.
pub fn narrowing(rule: &PushRule) -> Vec<String> {
    let options = rule.options.iter().map(|option| format!("-o {}", text::shortened(option, 60)));
    rule.changes.iter().map(|change| change.verb().to_owned()).chain(options).collect()
}
