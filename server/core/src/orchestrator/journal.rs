//! Stores each step of a call, and only then lets clients see it.

use std::{sync::Arc, time::Duration};

use serde_json::value::to_raw_value;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tollgate_model::{
    Action, Approval, Call, CallStatus, Decider, Error, NewEvent,
    events::{CallBegin, CallEnd, CallQueued},
};
use tollgate_store::{
    approvals::NewApproval,
    documents,
    results::Printed,
    retry_while_unavailable,
    steps::{EncodedAction, Step, Stepped, Submission, Versions},
    turns::NewTurn,
};
use tollgate_tools::{ToolCall, ToolOutput, ToolSettings, render};

use super::machine::{Done, Ending, Retry, Stop, refusal};
use crate::{
    quota::Holding,
    worker::{Activity, LiveCall, LiveSession},
};

/// How long a call may take to get anywhere before it is stored as `queued`, so that its client can be answered.
const UNSTORED_FOR: Duration = Duration::from_millis(50);

/// The writer of one call's row, its attempts and its events.
pub(super) struct Journal {
    session: Arc<LiveSession>,
    call: Arc<LiveCall>,
    /// The call as the next step will store it.
    record: Call,
    /// What the first step stores, until it has.
    submission: Option<Submission>,
    /// The resolved action, until a step has stored it.
    action: Option<EncodedAction>,
    /// The number of the latest attempt.
    attempts: i32,
    open: Option<OpenAttempt>,
    printed: Printed,
    printed_holding: Holding,
    /// The pre hooks that have let the call pass.
    pub passed_hooks: Vec<Decider>,
}

/// An attempt whose end is not stored yet.
struct OpenAttempt {
    /// What its start rests on, while that is not stored either.
    unstored: Option<Versions>,
    /// Makes a draining node wait for it.
    _token: TaskTrackerToken,
    /// Makes a restore or a move wait for it.
    _activity: Activity,
    changes_files: bool,
}

/// What one step does, besides storing the record.
#[derive(Default)]
struct Change {
    new_turn: Option<NewTurn>,
    decided_on: Option<Versions>,
    starts_attempt: Option<i32>,
    ends_attempt: bool,
    attempt_output: Option<String>,
    events: Vec<NewEvent>,
}

impl Journal {
    /// The journal of a call that the store does not have yet.
    pub fn posted(session: Arc<LiveSession>, call: Arc<LiveCall>, submission: Submission) -> Self {
        let record = call.progress.borrow().call.clone();
        Self {
            printed_holding: call.memory.holding(),
            session,
            call,
            record,
            submission: Some(submission),
            action: None,
            attempts: 0,
            open: None,
            printed: Printed::default(),
            passed_hooks: Vec::new(),
        }
    }

    /// The journal of a stored call that has made this many attempts.
    pub fn recovered(session: Arc<LiveSession>, call: Arc<LiveCall>, attempts: i32) -> Self {
        call.progress.send_modify(|now| now.stored = true);
        let record = call.progress.borrow().call.clone();
        Self {
            printed_holding: call.memory.holding(),
            session,
            call,
            record,
            submission: None,
            action: None,
            attempts,
            open: None,
            printed: Printed::default(),
            passed_hooks: Vec::new(),
        }
    }

    pub fn record(&self) -> &Call {
        &self.record
    }

    pub fn is_stored(&self) -> bool {
        self.submission.is_none()
    }

    pub fn set_action(&mut self, action: &Action) {
        self.record.summary = action.summary();
        self.action = Some(EncodedAction::new(action));
    }

    pub fn set_decider(&mut self, by: Option<Decider>) {
        self.record.decided_by = by;
    }

    /// Notes that the call may run, in the name of `by` and of the hooks that have let it pass.
    pub fn set_allowed_by(&mut self, by: Decider) {
        self.record.decided_by = Some(by.and(self.passed_hooks.iter().cloned()));
    }

    /// Names one more who had a say.
    pub fn add_decider(&mut self, other: Decider) {
        self.record.decided_by = self.record.decided_by.take().map(|by| by.and([other]));
    }

    /// Makes sure that the store has the call, and the start of an attempt that began before its commit.
    pub async fn store(&mut self) -> Result<(), Stop> {
        if self.is_stored() {
            return Ok(());
        }
        self.commit(Change::default()).await
    }

    /// Waits for `work`. If that takes a while, the call is stored meanwhile, and can be cancelled.
    pub async fn store_if_slow<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(UNSTORED_FOR, &mut work).await {
            return Ok(done);
        }
        self.store().await?;
        self.call.cancel.run_until_cancelled(work).await.ok_or(Stop::CANCELLED)
    }

    /// Stores a question, in one commit with the step that shows the call as waiting for it.
    pub async fn ask(&mut self, new: NewApproval) -> Result<Arc<Approval>, Stop> {
        self.record.status = CallStatus::AwaitingApproval;
        let change = self.complete(Change::default());
        let approval = self.session.worker.approvals.put(new, Some(&self.step(&change))).await?;
        self.call.note_approval(approval.id);
        self.committed(&change);
        Ok(approval)
    }

    /// Stores that the call is under way with this status, though it makes no attempt.
    pub async fn begin_waiting(&mut self, status: CallStatus, versions: Versions) -> Result<(), Stop> {
        self.record.status = status;
        self.commit(Change { decided_on: Some(versions), events: vec![self.begin_event()], ..Change::default() }).await
    }

    /// Opens an attempt. Its start is stored by the next step, which is refused unless `versions` are still current.
    pub async fn open_attempt(&mut self, versions: Versions, token: TaskTrackerToken, changes_files: bool) {
        let _activity = self.session.workspace.volume.begin(changes_files).await;
        self.record.status = CallStatus::Running;
        self.attempts += 1;
        self.open = Some(OpenAttempt { unstored: Some(versions), _token: token, _activity, changes_files });
    }

    /// Stores the status as clients see it, with the events that the call has logged and a start that was not stored.
    pub async fn flush(&mut self) -> Result<(), Stop> {
        self.commit(Change { events: self.call.take_events(), ..Change::default() }).await
    }

    /// Flushes if a running call has printed, or a connection of its has begun or ceased to wait for a person.
    pub async fn flush_news(&mut self) -> Result<(), Stop> {
        if self.call.has_events() || self.call.progress.borrow().status() != self.record.status {
            return self.flush().await;
        }
        Ok(())
    }

    /// Stores the end of the open attempt, for a call that goes on. With `output`, a restart resumes from that.
    pub async fn end_attempt(&mut self, output: Option<&ToolOutput>) -> Result<(), Stop> {
        if self.open.is_none() {
            return Ok(());
        }
        self.record.status = CallStatus::Queued;
        let (attempt_output, events) = (output.map(documents::encode), self.call.take_events());
        self.commit(Change { ends_attempt: true, attempt_output, events, ..Change::default() }).await
    }

    /// Ends an attempt that does not count, and forgets what it printed. One that was never stored leaves no trace.
    pub async fn discard_attempt(&mut self) -> Result<(), Stop> {
        self.call.discard_output();
        self.forget_unstored_attempt();
        self.record.status = CallStatus::Queued;
        (self.record.item, self.record.result, self.record.finished_at) = (None, None, None);
        self.end_attempt(None).await
    }

    fn forget_unstored_attempt(&mut self) {
        if self.open.as_ref().is_some_and(|open| open.unstored.is_some()) {
            self.open = None;
            self.attempts -= 1;
        }
    }

    /// Stores the result.
    pub async fn finish(&mut self, status: CallStatus, output: &ToolOutput) -> Result<(), Stop> {
        let mut events = self.call.take_events();
        events.push(make_final(&mut self.record, status, &self.call.request, output, &self.session.settings().tools));
        self.commit(Change { ends_attempt: true, events, ..Change::default() }).await
    }

    async fn commit(&mut self, change: Change) -> Result<(), Stop> {
        let change = self.complete(change);
        if !self.record.status.is_final()
            && !self.printed_holding.grow_if_spare(self.printed.bytes_with(&change.events))
        {
            self.printed.close();
        }
        let stepped = self.session.worker.store.step(&self.step(&change)).await;
        if stepped != Ok(Stepped::Done) {
            self.forget_unstored_attempt();
        }
        match stepped {
            Ok(Stepped::Done) => {
                self.committed(&change);
                Ok(())
            }
            Ok(Stepped::Taken) => Err(Stop::Abandon(Done::Taken)),
            Ok(Stepped::Refused) => Err(Stop::End(self.why_refused().await?)),
            Ok(Stepped::Deleted) => {
                self.session.ended.cancel();
                if self.is_stored() {
                    return Err(Stop::CANCELLED);
                }
                Err(Stop::Abandon(Done::Lost(Error::no_such("session", self.session.id))))
            }
            Ok(Stepped::Stale) => {
                self.session.invalidate_policy();
                Err(Stop::Retry(Retry::PolicyChanged))
            }
            Ok(Stepped::NoLease) => {
                self.session.worker.lease.give_up();
                Err(Stop::Retry(Retry::NoLease))
            }
            Ok(Stepped::Moved) => Err(Stop::Abandon(Done::Lost(self.session.workspace.volume.found_moved()))),
            Err(error) => Err(Stop::Abandon(Done::Lost(error))),
        }
    }

    /// Adds what the store has not been told yet: a new turn, and the start of the open attempt or else that there is
    /// such a call.
    fn complete(&mut self, mut change: Change) -> Change {
        change.new_turn = self.session.unstored_turn();
        let now = self.call.progress.borrow();
        self.record.approval_ids.clone_from(&now.call.approval_ids);
        if self.open.is_some() && !change.ends_attempt {
            self.record.status = now.while_running();
        }
        drop(now);
        if let Some(versions) = self.open.as_ref().and_then(|open| open.unstored) {
            (change.decided_on, change.starts_attempt) = (Some(versions), Some(self.attempts));
            change.events.insert(0, self.begin_event());
        } else if !self.is_stored() && change.decided_on.is_none() && !self.record.status.is_final() {
            let Call { turn_id, tool, summary, .. } = &self.record;
            let queued = CallQueued { call: self.record.reference(), turn_id: turn_id.as_ref(), tool, summary };
            change.events.insert(0, NewEvent::new(&queued));
        }
        change
    }

    fn step<'a>(&'a self, change: &'a Change) -> Step<'a> {
        Step {
            first: self.submission.as_ref(),
            action: self.action.as_ref(),
            new_turn: change.new_turn.as_ref(),
            holder: Some(self.session.worker.lease.holder),
            fence: self.session.workspace.volume.fence,
            changes_files: change.starts_attempt.is_some() && self.open.as_ref().is_some_and(|open| open.changes_files),
            decided_on: change.decided_on,
            starts_attempt: change.starts_attempt,
            ends_attempt: (change.ends_attempt && self.open.is_some()).then_some(self.attempts),
            attempt_output: change.attempt_output.as_deref(),
            printed: &self.printed,
            ..Step::to(&self.record, &change.events)
        }
    }

    /// Takes note that the store has the step, and shows it to clients.
    fn committed(&mut self, change: &Change) {
        (self.submission, self.action) = (None, None);
        if let Some(turn) = &change.new_turn {
            self.session.note_turn_stored(turn);
        }
        if !self.record.status.is_final() {
            self.printed.add(&change.events);
        }
        if change.ends_attempt {
            self.open = None;
        }
        if let Some(open) = &mut self.open {
            open.unstored = None;
        }
        let (item, result) = (self.record.item.take(), self.record.result.take());
        // While an attempt is open, `Progress` works out for itself whether a connection holds the call.
        let status = if self.open.is_some() { CallStatus::Running } else { self.record.status };
        self.call.progress.send_modify(|now| {
            let approval_ids = std::mem::take(&mut now.call.approval_ids);
            now.set_stored(Call { approval_ids, status, item, result, ..self.record.clone() });
        });
    }

    /// How a call ends whose attempt the store has ruled out: by its own refusal, or else by an abort or a stop.
    async fn why_refused(&self) -> Result<Ending, Error> {
        for &id in &self.record.approval_ids {
            if let Some(refusal) = refusal(&retry_while_unavailable(|| self.session.worker.store.approval(id)).await?) {
                return Ok(Ending::Refused(refusal));
            }
        }
        Ok(Ending::Cancelled)
    }

    fn begin_event(&self) -> NewEvent {
        let call = &self.record;
        let status = if call.status == CallStatus::AwaitingClient { call.status } else { CallStatus::Running };
        NewEvent::new(&CallBegin {
            call: call.reference(),
            turn_id: call.turn_id.as_ref(),
            parent_call_id: call.parent_call_id.as_ref(),
            tool: &call.tool,
            summary: &call.summary,
            status,
            attempt: self.attempts,
            decided_by: call.decided_by.as_ref(),
        })
    }
}

/// Gives `call` its result, and returns the event that says so.
pub(super) fn make_final(
    call: &mut Call,
    status: CallStatus,
    request: &ToolCall,
    output: &ToolOutput,
    settings: &ToolSettings,
) -> NewEvent {
    let result = output.result();
    call.status = status;
    call.item = to_raw_value(&render(request, output, settings)).ok();
    call.result = to_raw_value(&result).ok();
    call.finished_at = Some(tollgate_model::now());
    NewEvent::new(&CallEnd {
        call: call.reference(),
        turn_id: call.turn_id.as_ref(),
        tool: &call.tool,
        summary: &call.summary,
        status,
        outcome: result.get("outcome"),
        exit_code: result.get("exit_code"),
        denials: result.get("denials"),
        decided_by: call.decided_by.as_ref(),
    })
}
