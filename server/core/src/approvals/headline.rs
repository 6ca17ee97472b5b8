//! An approval in a few words, for lists and notifications.

use tollgate_model::{Approval, ApprovalStatus, Question, outgoing::PushQuestion};

use super::terms::Terms;
use crate::text::{counted, paths, shortened};

/// What is being asked for.
pub fn title(question: &Question) -> String {
    match question {
        Question::Command(_) => "Run a command".into(),
        Question::Patch(patch) => format!("Edit {}", counted(patch.paths.len(), "file")),
        Question::Tool(_) => "Call a tool".into(),
        Question::Permissions(_) => "Widen the session's rights".into(),
        Question::Escalation(wider) if wider.action.rights.unsandboxed => "Run outside the sandbox".into(),
        Question::Escalation(_) => "Run with wider rights".into(),
        Question::Network(_) => "Connect to a host".into(),
        Question::Effect(_) => "Keep a command's changes".into(),
        Question::Input(input) => format!("Answer {}", counted(input.questions.len(), "question")),
        Question::Push(push) => push_title(push),
        Question::Request(_) => "Send a request with a secret".into(),
    }
}

/// The most drastic thing that a push does.
fn push_title(push: &PushQuestion) -> String {
    let commits = counted(push.commits.len(), "commit");
    match push.updates.iter().filter(|update| update.deleted).count() {
        _ if push.unseen => "Push, with its content unseen".into(),
        _ if push.updates.iter().any(|update| update.forced) => format!("Force-push {commits}"),
        0 if push.commits.is_empty() => format!("Push {}", counted(push.updates.len(), "ref")),
        0 => format!("Push {commits}"),
        deleted => format!("Delete {} on the remote", counted(deleted, "ref")),
    }
}

/// The start of the command, or the like.
pub fn subject(question: &Question) -> String {
    let whole = match question {
        Question::Patch(patch) => {
            let inside = |path: &std::path::PathBuf| path.strip_prefix(&patch.cwd).unwrap_or(path).to_owned();
            &paths(&patch.paths.iter().take(10).map(inside).collect::<Vec<_>>())
        }
        Question::Tool(tool) => &tool.tool,
        Question::Push(push) if push.unseen => &push.repository,
        Question::Push(push) => {
            let names = push.updates.iter().take(10).map(|update| update.name.trim_start_matches("refs/heads/"));
            &format!("{} → {}", names.collect::<Vec<_>>().join(", "), push.repository)
        }
        Question::Request(request) => &format!("{} {}", request.whole_method(), request.request_url),
        Question::Permissions(asked) => &paths(&[&asked.rights.write[..], &asked.rights.read[..]].concat()),
        Question::Network(network) => &network.host_key.to_string(),
        Question::Input(input) => input.questions.first().map_or("", |first| &first.question),
        Question::Command(asked) => &asked.action.command_line,
        Question::Escalation(asked) => &asked.action.command_line,
        Question::Effect(asked) => &asked.action.command_line,
    };
    shortened(whole, 200)
}

/// How it ended and who ended it. Empty while it is pending.
pub fn outcome(approval: &Approval) -> String {
    let earlier = approval.votes.iter().map(|vote| vote.by.name.as_str());
    let by = approval.decided_by.as_deref().unwrap_or_default();
    match approval.status {
        ApprovalStatus::Pending => String::new(),
        ApprovalStatus::Approved if Terms::of(&approval.question).input.is_some() => format!("Answered by {by}"),
        ApprovalStatus::Approved => format!("Approved by {}", earlier.chain([by]).collect::<Vec<_>>().join(" and ")),
        ApprovalStatus::Denied => format!("Denied by {by}"),
        ApprovalStatus::Expired => "Expired unanswered".into(),
        ApprovalStatus::Withdrawn => format!("Withdrawn: {by}"),
    }
}
