//! Whether an action may run unasked, must be asked about, or is forbidden. No I/O.

use tollgate_policy::{AskForApproval, Context, ExecApprovalRequirement, Script, Verdict};

use crate::{
    model::{
        Action, CommandAction, CommandQuestion, Confinement, Covers, Decider, DeciderKind, Grant, PatchAction,
        PatchQuestion, Question, ToolAction, ToolQuestion,
    },
    worker::{Facts, LiveSession},
};

pub enum Assessment {
    Skip(Confinement, Decider),
    Ask(Confinement, Box<Ask>),
    /// The model's text, and who forbids it.
    Forbidden(String, Decider),
}

pub struct Ask {
    pub question: Question,
    pub reason: String,
    pub needs_admin: bool,
    pub reviewers: u8,
}

impl Ask {
    pub fn new(question: Question, reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { question, reason: reason.into(), needs_admin: false, reviewers: 1 })
    }
}

/// `not_rehearsed` says why `on_change` has to ask about a command line after all.
pub fn assess(
    session: &LiveSession,
    facts: &Facts,
    mode: AskForApproval,
    action: &Action,
    not_rehearsed: Option<&str>,
) -> Assessment {
    match action {
        Action::Command(action) => command(action, verdict(session, facts, mode, action), not_rehearsed),
        Action::Patch(action) => patch(mode, action),
        Action::Tool(action) => tool(facts, mode, action),
        Action::Permissions(action) if mode.can_ask() => {
            let ask = Ask::new(Question::Permissions(action.clone()), "the agent asks for wider rights");
            Assessment::Ask(Confinement::Normal, ask)
        }
        Action::Input(action) if mode.can_ask() => {
            Assessment::Ask(Confinement::Normal, Ask::new(Question::Input(action.clone()), "the agent has a question"))
        }
        Action::Permissions(_) | Action::Input(_) => by_mode(mode, "nobody can be asked"),
    }
}

pub fn verdict(session: &LiveSession, facts: &Facts, mode: AskForApproval, action: &CommandAction) -> Verdict {
    let context = Context {
        mode,
        rules: &facts.rules(session),
        grants: &facts.standing.grants.commands,
        cwd: &action.cwd.to_string_lossy(),
        prefix_rule: action.prefix_rule.as_deref(),
    };
    tollgate_policy::check(&Script::parse(&action.command).with_env(&action.env), &context)
}

fn command(action: &CommandAction, verdict: Verdict, not_rehearsed: Option<&str>) -> Assessment {
    let by = Decider::from(&verdict.decided_by);
    match verdict.requirement {
        ExecApprovalRequirement::Skip if verdict.known_safe => Assessment::Skip(Confinement::ReadOnly, by),
        ExecApprovalRequirement::Skip => Assessment::Skip(Confinement::Normal, by),
        ExecApprovalRequirement::Forbidden { reason } => Assessment::Forbidden(reason, by),
        ExecApprovalRequirement::NeedsApproval { reason } => {
            let question = Question::Command(CommandQuestion {
                action: action.clone(),
                parts: verdict.parts,
                suggested_prefix: verdict.suggested_prefix,
                prompted: verdict.prompted,
                not_rehearsed: not_rehearsed.map(str::to_owned),
                preview: None,
            });
            Assessment::Ask(
                Confinement::Normal,
                Box::new(Ask { reviewers: verdict.reviewers, ..*Ask::new(question, reason) }),
            )
        }
    }
}

fn patch(mode: AskForApproval, action: &PatchAction) -> Assessment {
    let question = || {
        let PatchAction { cwd, paths, diff, rights, .. } = action.clone();
        Question::Patch(PatchQuestion { cwd, paths, diff, rights })
    };
    match (action.rights.is_empty(), mode) {
        (_, AskForApproval::Always) => by_mode(mode, "patch rejected"),
        (false, AskForApproval::Never) => by_mode(mode, "patch rejected: writing outside of the project"),
        (false, _) => {
            let ask = Ask::new(question(), "the patch writes where the session may not");
            Assessment::Ask(Confinement::Widened(action.rights.clone()), ask)
        }
        (true, AskForApproval::OnChange) => {
            Assessment::Ask(Confinement::Normal, Ask::new(question(), "it changes files"))
        }
        (true, _) => {
            Assessment::Skip(Confinement::Normal, Decider::new(DeciderKind::Mode, "it stays inside the writable paths"))
        }
    }
}

fn tool(facts: &Facts, mode: AskForApproval, action: &ToolAction) -> Assessment {
    let skip = |by| Assessment::Skip(Confinement::Normal, by);
    let reason = match &action.requirement {
        ExecApprovalRequirement::Skip => return skip(Decider::new(DeciderKind::Policy, "this tool needs no approval")),
        ExecApprovalRequirement::Forbidden { reason } => {
            return Assessment::Forbidden(reason.clone(), Decider::new(DeciderKind::Rule, reason));
        }
        ExecApprovalRequirement::NeedsApproval { reason } => reason,
    };
    let granted = facts.standing.grants.find(|covers| matches!(covers, Covers::Tool { tool } if *tool == action.tool));
    match (granted, mode) {
        (Some(grant), _) => skip(by_grant(grant)),
        (None, AskForApproval::Never) => skip(Decider::new(DeciderKind::Mode, "approval_mode is never")),
        (None, AskForApproval::Always) => by_mode(mode, &format!("{} rejected", action.tool)),
        (None, _) => {
            let ToolAction { tool, server, arguments, .. } = action.clone();
            Assessment::Ask(
                Confinement::Normal,
                Ask::new(Question::Tool(ToolQuestion { tool, server, arguments }), reason),
            )
        }
    }
}

pub fn by_grant(grant: &Grant) -> Decider {
    Decider {
        id: Some(grant.id.to_string()),
        ..Decider::new(DeciderKind::Grant, format!("granted by {}", grant.granted_by))
    }
}

pub fn by_mode(mode: AskForApproval, what: &str) -> Assessment {
    let why = format!("this session's approval mode is \"{}\"", mode.label());
    Assessment::Forbidden(format!("{what}: {why}"), Decider::new(DeciderKind::Mode, why))
}
