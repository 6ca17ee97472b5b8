//! Whether an action may run unasked, must be asked about, or is forbidden. No I/O.

use tollgate_model::{
    Action, CommandAction, CommandQuestion, Confinement, Covers, Decider, DeciderKind, PatchAction, PatchQuestion,
    PermissionsAction, Question, TYPED_INPUT, ToolAction, ToolQuestion, effect::EffectQuestion,
};
use tollgate_policy::{AskForApproval, ExecApprovalRequirement, Verdict};

use super::{
    machine::{Goal, Task},
    widening,
};
use crate::worker::{PolicySnapshot, SessionPolicy};
pub use crate::{approvals::grants::by_grant, worker::asking::Ask};

/// What policy says of a task.
pub enum Assessment {
    /// It runs unasked in this view, in the name of this rule, grant or mode.
    Skip(Confinement, Decider),
    /// It runs in this view if the question is approved.
    Ask(Confinement, Box<Ask>),
    /// The command is rehearsed, and only what that changes is asked about.
    Rehearse,
    /// The model's text, and who forbids it.
    Forbidden(String, Decider),
}

/// Assesses a task by the session's policy, grants and rules.
pub fn assess(snapshot: &PolicySnapshot, mode: AskForApproval, task: &Task) -> Assessment {
    let assessment = match &task.action {
        Action::Command(action) => command(snapshot, mode, task, action),
        Action::Patch(action) => patch(&snapshot.policy, mode, action),
        Action::Tool(action) => tool(&snapshot.policy, mode, action),
        Action::Permissions(action) => permissions(&snapshot.policy, mode, action),
        Action::Input(action) => {
            Assessment::Ask(Confinement::Normal, Ask::new(Question::Input(action.clone()), "the agent has a question"))
        }
    };
    match assessment {
        Assessment::Ask(..) if !mode.can_ask() => by_mode(mode, "nobody can be asked"),
        other => other,
    }
}

fn command(snapshot: &PolicySnapshot, mode: AskForApproval, task: &Task, action: &CommandAction) -> Assessment {
    let policy = &snapshot.policy;
    let first = match &task.goal {
        Goal::RunAgain(first) => Some(&first.summary),
        Goal::Run | Goal::Apply(_) => None,
    };
    let (verdict, granted) = snapshot.check_command(mode, action);
    let by = policy.grants.decider(&verdict);
    if let ExecApprovalRequirement::Forbidden { reason } = verdict.requirement {
        return Assessment::Forbidden(reason, by);
    }
    if granted.is_none() && policy.lacking(&action.rights).is_empty() {
        if first.is_some() {
            return Assessment::Skip(Confinement::Normal, widening::by_paths(policy, &action.rights));
        }
        // It would be stopped at the protected repository, and so be asked about a second time.
        let rights = policy.repository_rights();
        if matches!(verdict.requirement, ExecApprovalRequirement::NeedsApproval { .. })
            && matches!(task.goal, Goal::Run)
            && !rights.is_empty()
            && action.cwd.starts_with(&policy.session.cwd)
            && action.script().writes_repository(&policy.session.cwd.to_string_lossy())
        {
            return widening::ask(
                policy,
                &CommandAction { rights, asks_for_all: false, ..action.clone() },
                verdict,
                None,
            );
        }
        return within_own_rights(task, action, with_inherited_state(verdict, mode, action), by);
    }
    let refusal = widening::refusal(policy, mode, granted.unwrap_or(&action.rights), "exec command rejected");
    refusal.unwrap_or_else(|| match granted {
        Some(rights) => Assessment::Skip(Confinement::Widened(rights.clone()), by),
        None => widening::ask(policy, action, verdict, first),
    })
}

/// Takes back what rules and grants allow, if the shell may give the words a meaning that nobody has allowed.
/// A command that only reads is held by its view. That of a fetch or a push can write to repositories.
fn with_inherited_state(mut verdict: Verdict, mode: AskForApproval, action: &CommandAction) -> Verdict {
    let runs_anything = matches!(mode, AskForApproval::OnEscalation | AskForApproval::Never);
    let is_allowed = matches!(verdict.requirement, ExecApprovalRequirement::Skip);
    if action.unreviewed_state && is_allowed && !(runs_anything || verdict.known_safe) {
        let reason = "its words need no question, but the shell may give them another meaning".to_owned();
        verdict.requirement = ExecApprovalRequirement::NeedsApproval { reason };
        verdict.rehearse = mode == AskForApproval::OnChange;
    }
    verdict
}

/// Assesses a command that no rule forbids, and that needs no more than its session's rights.
fn within_own_rights(task: &Task, action: &CommandAction, verdict: Verdict, by: Decider) -> Assessment {
    let ExecApprovalRequirement::NeedsApproval { mut reason } = verdict.requirement else {
        let confinement = match verdict {
            Verdict { known_safe: true, .. } => Confinement::ReadOnly,
            Verdict { repository_only: true, .. } => Confinement::Repositories,
            _ => Confinement::Normal,
        };
        return Assessment::Skip(confinement, by);
    };
    let not_rehearsed = task.findings.not_rehearsed.clone();
    match &task.goal {
        Goal::Apply(effect) => return apply(&effect.question, verdict.prompted, verdict.reviewers),
        Goal::Run if verdict.rehearse && action.rights.is_empty() && not_rehearsed.is_none() => {
            return Assessment::Rehearse;
        }
        Goal::Run | Goal::RunAgain(_) => {}
    }
    if action.tried_to_write {
        reason.insert_str(0, "It was run as a command that only reads, and failed because it tried to write.\n");
    }
    let question = Question::Command(CommandQuestion {
        action: action.clone(),
        parts: verdict.parts,
        suggested_prefix: verdict.suggested_prefix,
        prompted: verdict.prompted,
        not_rehearsed,
        preview: None,
    });
    let reason = reason + typed_later(action) + unreviewed_state(action);
    let ask = Ask { question, reason, needs_admin: false, reviewers: verdict.reviewers };
    Assessment::Ask(Confinement::Normal, Box::new(ask))
}

/// Whether a rehearsal's changes may be put in place. `is_prompted` says that a rule now asks about the command.
fn apply(effect: &EffectQuestion, is_prompted: bool, reviewers: u8) -> Assessment {
    let reason = match effect.report.changes.total {
        0 if !effect.report.refs.is_empty() => "its rehearsal changed the repository's history".to_owned(),
        0 if !is_prompted => return Assessment::Skip(Confinement::Normal, by_rehearsal()),
        1 => "its rehearsal changed 1 file".to_owned(),
        count => format!("its rehearsal changed {count} files"),
    };
    let reason = reason + unreviewed_state(&effect.action);
    let ask = Ask { question: Question::Effect(effect.clone()), reason, needs_admin: false, reviewers };
    Assessment::Ask(Confinement::Normal, Box::new(ask))
}

pub(super) fn by_rehearsal() -> Decider {
    Decider::new(DeciderKind::Rehearsal, "it needs no question unless its rehearsal changes files")
}

/// What a reviewer must know about a shell that an unasked rehearsal has changed.
fn unreviewed_state(action: &CommandAction) -> &'static str {
    if !action.unreviewed_state {
        return "";
    }
    "\nAn earlier command set functions, aliases or variables in this shell unasked. Approving also accepts those."
}

/// What a reviewer must know about a process that takes input.
pub(super) fn typed_later(action: &CommandAction) -> &'static str {
    match (action.interactive, action.rights.is_empty()) {
        (false, _) => "",
        (true, true) => "\nApproving it also covers whatever is typed into it later.",
        (true, false) => "\nWhatever is typed into it later is asked about again.",
    }
}

fn patch(policy: &SessionPolicy, mode: AskForApproval, action: &PatchAction) -> Assessment {
    let rights = policy.lacking(&action.rights);
    let ask = |confinement, reason: String| {
        let PatchAction { cwd, paths, diff, .. } = action.clone();
        let question = Question::Patch(PatchQuestion { cwd, paths, diff, rights: rights.clone() });
        Assessment::Ask(confinement, Ask::new(question, reason))
    };
    if !rights.is_empty() {
        let refusal = widening::refusal(policy, mode, &rights, "patch rejected: writing outside of the project");
        let reason = || format!("The patch needs the right {}", widening::describe(policy, &rights));
        return refusal.unwrap_or_else(|| ask(Confinement::Widened(rights.clone()), reason()));
    }
    match mode {
        AskForApproval::Always => by_mode(mode, "patch rejected"),
        AskForApproval::OnChange => {
            let grant_for =
                |path| policy.grants.find(|covers| matches!(covers, Covers::Patch { path: known } if known == path));
            match action.paths.iter().map(grant_for).collect::<Option<Vec<_>>>().as_deref() {
                Some([first, rest @ ..]) => {
                    Assessment::Skip(Confinement::Normal, by_grant(first).and(rest.iter().copied().map(by_grant)))
                }
                _ => ask(Confinement::Normal, "it changes files".into()),
            }
        }
        _ if !action.rights.is_empty() => {
            Assessment::Skip(Confinement::Normal, widening::by_paths(policy, &action.rights))
        }
        _ => {
            Assessment::Skip(Confinement::Normal, Decider::new(DeciderKind::Mode, "it stays inside the writable paths"))
        }
    }
}

fn permissions(policy: &SessionPolicy, mode: AskForApproval, action: &PermissionsAction) -> Assessment {
    if policy.lacking(&action.rights).is_empty() {
        return Assessment::Skip(Confinement::Normal, widening::by_paths(policy, &action.rights));
    }
    widening::refusal(policy, mode, &action.rights, "request rejected").unwrap_or_else(|| {
        let reason = format!("The agent asks for the right {}", widening::describe(policy, &action.rights));
        Assessment::Ask(Confinement::Normal, Ask::new(Question::Permissions(action.clone()), reason))
    })
}

fn tool(policy: &SessionPolicy, mode: AskForApproval, action: &ToolAction) -> Assessment {
    let skip = |by| Assessment::Skip(Confinement::Normal, by);
    let reason = match &action.requirement {
        ExecApprovalRequirement::Skip => return skip(Decider::new(DeciderKind::Policy, "this tool needs no approval")),
        ExecApprovalRequirement::Forbidden { reason } => {
            return Assessment::Forbidden(reason.clone(), Decider::new(DeciderKind::Rule, reason));
        }
        ExecApprovalRequirement::NeedsApproval { reason } => reason,
    };
    let wanted = Covers::Tool { tool: action.tool.clone(), server: action.server.clone(), runs: action.runs.clone() };
    let reviewers = action.reviewers.unwrap_or(1);
    match (policy.grants.find(|covers| reviewers == 1 && *covers == wanted), mode) {
        (Some(grant), _) => skip(by_grant(grant)),
        // It is input to a process with wider rights, started under an earlier mode.
        (None, AskForApproval::Never) if action.server.is_none() && action.tool == TYPED_INPUT => {
            by_mode(mode, "input rejected")
        }
        (None, AskForApproval::Never) => skip(Decider::new(DeciderKind::Mode, "approval_mode is never")),
        (None, AskForApproval::Always) => by_mode(mode, &format!("{} rejected", action.tool)),
        (None, _) => {
            let ToolAction { tool, server, runs, arguments, .. } = action.clone();
            let question = Question::Tool(ToolQuestion { tool, server, runs, arguments });
            Assessment::Ask(Confinement::Normal, Box::new(Ask { reviewers, ..*Ask::new(question, reason) }))
        }
    }
}

pub fn by_mode(mode: AskForApproval, what: &str) -> Assessment {
    let why = format!("this session's approval mode is \"{}\"", mode.label());
    Assessment::Forbidden(format!("{what}: {why}"), Decider::new(DeciderKind::Mode, why))
}
