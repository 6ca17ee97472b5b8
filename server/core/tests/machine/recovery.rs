//! From what the store has of a call to the phase in which it goes on.

use std::sync::Arc;

use tollgate_core::orchestrator::machine::{LastAttempt, StoredCall, recover};
use tollgate_model::{
    Action, Answer, Approval, ApprovalId, ApprovalStatus, ApprovalStatus::*, CallRef, CommandAction, CommandQuestion,
    Decision, EscalationQuestion, Question, SessionId, now,
};
use tollgate_policy::ReviewDecision;

use crate::samples::*;

fn about_command(action: CommandAction, not_rehearsed: Option<&str>) -> Question {
    Question::Command(CommandQuestion {
        action,
        parts: Vec::new(),
        suggested_prefix: None,
        prompted: false,
        not_rehearsed: not_rehearsed.map(str::to_owned),
        preview: None,
    })
}

fn escalation() -> Question {
    Question::Escalation(EscalationQuestion {
        action: command(),
        first_attempt: Some(first_attempt()),
        remembers_paths: true,
        covered: true,
        prompted: false,
        suggested_prefix: None,
    })
}

fn approval(question: &Question, status: ApprovalStatus) -> Arc<Approval> {
    let decision = match status {
        Approved => Some(ReviewDecision::Approved),
        Denied => Some(ReviewDecision::Denied),
        Pending | Expired | Withdrawn => None,
    };
    Arc::new(Approval {
        ancestors: Vec::new(),
        revision: 0,
        read_at: now(),
        session_turn: None,
        id: ApprovalId::generate(),
        session_id: SessionId::generate(),
        session_name: None,
        session_labels: Default::default(),
        call: None,
        call_id: CallRef::own_work("test").call_id,
        status,
        reason: String::new(),
        url: String::new(),
        question: question.clone(),
        team: Default::default(),
        needs_admin: false,
        reviewers: 1,
        votes: Vec::new(),
        answer: decision.map(|decision| Answer { by: decider(), given: Decision::new(decision, None) }),
        decided_by: None,
        decided_at: None,
        created_at: now(),
        expires_at: now(),
        key: String::new(),
        owner: String::new(),
        submitted_by: String::new(),
    })
}

fn stored(last_attempt: &LastAttempt, questions: &[(&Question, ApprovalStatus)]) -> StoredCall {
    let approvals: Vec<_> = questions.iter().map(|(question, status)| approval(question, *status)).collect();
    let is_refused = approvals.iter().any(|approval| approval.refuses_its_call());
    StoredCall { is_nested: false, is_refused, last_attempt: last_attempt.clone(), approvals }
}

#[test]
fn a_stored_call_goes_on_by_its_attempts_and_answers() {
    let (nothing, open) = (&LastAttempt::Nothing, &LastAttempt::Open);
    let blocked = &LastAttempt::Blocked(Box::new(Action::Command(command())), Box::new(output()));
    let (plain, unrehearsed) = (&about_command(command(), None), &about_command(command(), Some("why")));
    let writer = &about_command(CommandAction { tried_to_write: true, ..command() }, None);
    let (effect, wider) = (&Question::Effect(effect_question()), &escalation());
    let stopped = |call| StoredCall { is_refused: true, ..call };
    let denied = "refused: exec command rejected by user";
    let expired = "refused: exec command not carried out: its approval expired before anyone answered";
    let denied_rerun = format!("{denied} It had run once, in the sandbox, and failed with: first output");
    #[rustfmt::skip]
    let table = [
        (stored(nothing, &[]),                                     "preparing, then resolving"),
        (stored(nothing, &[(plain, Pending)]),                     "preparing, then resolving"),
        (stored(nothing, &[(plain, Approved)]),                    "preparing, then resolving"),
        (stored(nothing, &[(unrehearsed, Pending)]),               "preparing, then resolving +unrehearsed"),
        (stored(nothing, &[(writer, Pending)]),                    "preparing, then resolving +writes"),
        (stored(nothing, &[(effect, Pending)]),                    "preparing, then authorizing apply"),
        (stored(nothing, &[(effect, Approved)]),                   "preparing, then authorizing apply"),
        (stored(blocked, &[]),                                     "preparing, then inspecting run"),
        (stored(blocked, &[(plain, Approved)]),                    "preparing, then inspecting run"),
        (stored(blocked, &[(plain, Approved), (wider, Pending)]),  "preparing, then authorizing rerun"),
        (stored(open,    &[]),                                     "interrupted"),
        (stopped(stored(open, &[(plain, Approved)])),              "interrupted"),
        (StoredCall { is_nested: true, ..stored(nothing, &[]) },   "interrupted"),
        (stored(nothing, &[(plain, Denied)]),                      denied),
        (stored(nothing, &[(effect, Denied), (plain, Approved)]),  denied),
        (stored(nothing, &[(plain, Expired)]),                     expired),
        (stored(blocked, &[(plain, Approved), (wider, Denied)]),   &denied_rerun),
        (stopped(stored(nothing, &[])),                            "cancelled"),
        (stopped(stored(nothing, &[(plain, Approved)])),           "cancelled"),
        (stopped(stored(blocked, &[(wider, Withdrawn)])),          "cancelled"),
    ];
    for (row, (call, wanted)) in table.into_iter().enumerate() {
        assert_eq!(describe(&recover(call)), wanted, "row {row}");
    }
}
