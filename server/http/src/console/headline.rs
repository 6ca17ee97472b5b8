//! How the console names and shows each kind of approval, and each grant.

pub use tollgate_core::approvals::headline::{outcome, subject, title};
use tollgate_model::{Approval, ApprovalKind, ApprovalStatus, Covers, Rights};
use tollgate_policy::CommandGrant;

use super::text::{paths, shortened, words};

/// How one kind of approval looks. Its colour and its icon are named after it, in `base.css` and `icons.svg`.
pub struct Look {
    pub name: &'static str,
    /// The agent asks something in its own words, so the subject is prose and needs no reason.
    pub is_prose: bool,
    /// The session's variables and secrets bear on the answer.
    pub shows_settings: bool,
}

pub fn look(kind: &ApprovalKind) -> Look {
    let usual = |name| Look { name, is_prose: false, shows_settings: true };
    match kind {
        ApprovalKind::Command => usual("Command"),
        ApprovalKind::Patch => Look { shows_settings: false, ..usual("Patch") },
        ApprovalKind::Tool => usual("Tool"),
        ApprovalKind::Permissions => usual("Permissions"),
        ApprovalKind::Escalation => usual("Escalation"),
        ApprovalKind::Network => usual("Network"),
        ApprovalKind::Push => Look { shows_settings: false, ..usual("Push") },
        ApprovalKind::Request => Look { shows_settings: false, ..usual("Request") },
        ApprovalKind::Effect => usual("Effect"),
        ApprovalKind::Input => Look { name: "Question", is_prose: true, shows_settings: false },
    }
}

pub fn icon(approval: &Approval) -> &'static str {
    match approval.status {
        ApprovalStatus::Pending => approval.question.kind().as_str(),
        ApprovalStatus::Approved => "check",
        ApprovalStatus::Denied => "cross",
        ApprovalStatus::Expired | ApprovalStatus::Withdrawn => "clock",
    }
}

fn commands(grant: &CommandGrant) -> String {
    match grant {
        CommandGrant::Prefix { prefix } => format!("every command that starts with “{}”", words(prefix)),
        CommandGrant::Exact { cwd, interactive: false, .. } => format!("this exact command in {cwd}"),
        CommandGrant::Exact { cwd, .. } => format!("this exact command in {cwd}, and what is typed into it"),
    }
}

fn access(rights: &Rights) -> String {
    let lists = [("writing", &rights.write), ("reading", &rights.read)].into_iter().filter(|list| !list.1.is_empty());
    lists.map(|(verb, list)| format!("{verb} {}", paths(list))).collect::<Vec<_>>().join(" and ")
}

/// What a grant lets a session do unasked.
pub fn covers(covers: &Covers) -> String {
    match covers {
        Covers::Command { command } => commands(command),
        Covers::Escalation { command, rights } => format!("{}, for {}", access(rights), commands(command)),
        Covers::Paths { rights } => format!("{}, for every command", access(rights)),
        Covers::Patch { path } => format!("every patch to {}", path.display()),
        Covers::Tool { tool, .. } => format!("every call of {tool}, with any arguments"),
        Covers::Push { repository, name } => format!("fast-forwards of {name} in {repository}"),
        Covers::Request { secret, method, url_prefix } => format!("{method} to {url_prefix} and below, with {secret}"),
        Covers::Host { hosts } => {
            format!("every connection to {}", hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
        }
    }
}

/// The one command that a grant is for, if it is for no prefix.
pub fn exact_command(covers: &Covers) -> Option<&str> {
    match covers {
        Covers::Command { command: CommandGrant::Exact { command, .. } }
        | Covers::Escalation { command: CommandGrant::Exact { command, .. }, .. } => Some(command),
        _ => None,
    }
}

/// Like [`covers`], for a place that does not show the exact command already.
pub fn covered_in_full(grant: &Covers) -> String {
    let words = shortened(&covers(grant), 400);
    match exact_command(grant) {
        Some(command) => words.replacen("this exact command", &format!("exactly “{}”", shortened(command, 120)), 1),
        None => words,
    }
}

/// What several grants let a session do unasked.
pub fn all_covered(grants: &[Covers]) -> String {
    // The card's footer stays in sight, so it must stay short. The diff names the files.
    if grants.len() > 3 && grants.iter().all(|grant| matches!(grant, Covers::Patch { .. })) {
        return format!("every patch to these {} files", grants.len());
    }
    if grants.len() > 3 && grants.iter().all(|grant| matches!(grant, Covers::Push { .. })) {
        return format!("fast-forwards of these {} refs", grants.len());
    }
    grants.iter().map(covers).collect::<Vec<_>>().join("; ")
}
