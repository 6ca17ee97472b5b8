//! Where a call goes on after its worker stopped. This goes by attempts and answers, never by the status.

use std::sync::Arc;

use tollgate_model::{Action, Approval, ApprovalStatus, Decider, DeciderKind, Question};
use tollgate_tools::ToolOutput;

use super::{Effect, Ending, Findings, FirstRun, Goal, Phase, Refusal, Resume, Task};

/// What the store has of an unfinished call.
#[derive(Debug, Clone)]
pub struct StoredCall {
    /// A script made it.
    pub is_nested: bool,
    /// A denial, an expiry, an abort or a stop has ruled out any further attempt.
    pub is_refused: bool,
    pub last_attempt: LastAttempt,
    /// Its questions, oldest first, without those about connections.
    pub approvals: Vec<Arc<Approval>>,
}

#[derive(Debug, Clone)]
pub enum LastAttempt {
    /// It has made no attempt, or only ones that changed nothing.
    Nothing,
    /// It was started, and its end was never stored.
    Open,
    /// The sandbox stopped it, and the call was going on to a second.
    Blocked(Box<Action>, Box<ToolOutput>),
}

/// The phase in which a stored call goes on.
pub fn recover(stored: StoredCall) -> Phase {
    let question = stored.approvals.last().map(|approval| &approval.question);
    let resume = match stored.last_attempt {
        LastAttempt::Open => return Phase::Finishing(Ending::Interrupted(ToolOutput::interrupted())),
        LastAttempt::Nothing => before_any_attempt(question),
        LastAttempt::Blocked(action, output) => after_blocked_attempt(question, *action, *output),
    };
    match (stored.approvals.iter().find_map(|approval| refusal(approval)), resume) {
        (Some(refusal), Resume::Authorize(Task { goal: Goal::RunAgain(first), .. })) => {
            Phase::Finishing(first.refused(refusal))
        }
        (Some(refusal), _) => Phase::Finishing(Ending::Refused(refusal)),
        (None, _) if stored.is_refused => Phase::Finishing(Ending::Cancelled),
        // The script that would take its result has gone.
        (None, _) if stored.is_nested => Phase::Finishing(Ending::Interrupted(ToolOutput::interrupted())),
        (None, resume) => Phase::Preparing(resume),
    }
}

fn after_blocked_attempt(last_question: Option<&Question>, action: Action, output: ToolOutput) -> Resume {
    if let Some(Question::Escalation(asked)) = last_question
        && let Some(summary) = asked.first_attempt.clone()
    {
        let goal = Goal::RunAgain(Box::new(FirstRun::new(summary, &output)));
        return Resume::Authorize(Task {
            action: Action::Command(asked.action.clone()),
            goal,
            findings: Findings::default(),
        });
    }
    Resume::Inspect(action, output)
}

fn before_any_attempt(last_question: Option<&Question>) -> Resume {
    let tried_to_write = last_question.and_then(Question::command).is_some_and(|command| command.tried_to_write);
    let findings = Findings { tried_to_write, ..Findings::default() };
    match last_question {
        Some(Question::Effect(shown)) => {
            let effect = Effect { question: shown.clone(), layer: shown.layer.clone() };
            let (action, goal) = (Action::Command(shown.action.clone()), Goal::Apply(Box::new(effect)));
            Resume::Authorize(Task { action, goal, findings })
        }
        Some(Question::Command(asked)) => {
            Resume::Resolve(Findings { not_rehearsed: asked.not_rehearsed.clone(), ..findings })
        }
        // Resolving the call again leads to the same question, which finds its answer.
        Some(
            Question::Patch(_)
            | Question::Tool(_)
            | Question::Permissions(_)
            | Question::Escalation(_)
            | Question::Input(_)
            | Question::Network(_)
            | Question::Push(_)
            | Question::Request(_),
        )
        | None => Resume::Resolve(findings),
    }
}

/// What the model is told about an approval that was denied or has expired. `None` for any other.
pub fn refusal(approval: &Approval) -> Option<Refusal> {
    if !approval.refuses_its_call() {
        return None;
    }
    let subject = match approval.question {
        Question::Command(_) | Question::Escalation(_) | Question::Effect(_) => "exec command",
        Question::Patch(_) => "patch",
        Question::Permissions(_) | Question::Input(_) => "request",
        Question::Tool(_) | Question::Network(_) | Question::Push(_) | Question::Request(_) => "tool call",
    };
    let Some(answer) = approval.answer.as_ref().filter(|_| approval.status == ApprovalStatus::Denied) else {
        let text = format!("{subject} not carried out: its approval expired before anyone answered");
        return Some(Refusal::new(text, Decider::new(DeciderKind::Expiry, "nobody answered in time")));
    };
    let who = if answer.by.kind == DeciderKind::Guardian { "automatic review" } else { "user" };
    let mut text = format!("{subject} rejected by {who}");
    if let Some(reason) = &answer.given.reason {
        text.push_str(&format!(": {reason}"));
    }
    if approval.aborts() {
        text.push_str("\nThe user aborted this turn. Stop, and wait for their instructions.");
    }
    Some(Refusal::new(text, answer.by.clone()))
}
