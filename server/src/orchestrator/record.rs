//! Stores each step of a call, and only then lets clients see it.

use std::{ops::ControlFlow, time::Duration};

use serde_json::{Value, json, value::to_raw_value};
use tollgate_tools::{FunctionCallError, Outcome, OutputBody, ToolCall, ToolOutput, ToolSettings, render};

use super::{
    drive::{Drive, Stop},
    stored_repeat,
};
use crate::{
    model::{Call, CallStatus, Error, NewEvent, document},
    store::{
        persistently,
        steps::{Step, Stepped, Versions},
    },
};

/// A call that takes longer than this to get anywhere is stored as `queued`, so that its client can be answered.
const UNSTORED_FOR: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Change {
    decided_on: Option<Versions>,
    starts_attempt: Option<i32>,
    ends_attempt: bool,
    attempt_output: Option<String>,
    events: Vec<NewEvent>,
}

/// Makes `call` final, and returns the event that says so.
pub(super) fn finish(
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
    call.finished_at = Some(crate::model::now());
    let data = json!({
        "call_id": call.call_id, "turn_id": call.turn_id, "tool": call.tool, "summary": call.summary, "status": status,
        "outcome": result.get("outcome"), "exit_code": result.get("exit_code"), "denials": result.get("denials"),
        "decided_by": call.decided_by,
    });
    NewEvent::new("call.end", data)
}

fn status_of(output: &ToolOutput) -> CallStatus {
    match &output.body {
        OutputBody::Commands(runs) if runs.iter().any(|run| run.outcome == Outcome::Cancelled) => CallStatus::Cancelled,
        OutputBody::Cancelled { .. } => CallStatus::Cancelled,
        OutputBody::Error(_) => CallStatus::Failed,
        _ => CallStatus::Completed,
    }
}

impl Drive {
    /// Makes sure that the store has the call, and so that it is no repeat. Comes before anything that the outside
    /// world could notice.
    pub async fn store(&mut self) -> Result<(), Stop> {
        match self.submission {
            Some(_) => self.commit(Change::default()).await,
            None => Ok(()),
        }
    }

    pub async fn storing_if_slow<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(UNSTORED_FOR, &mut work).await {
            return Ok(done);
        }
        self.store().await?;
        self.call.cancel.run_until_cancelled(work).await.ok_or(Stop::Cancelled)
    }

    pub async fn step_begun(&mut self, versions: Versions, attempt: Option<i32>) -> Result<(), Stop> {
        let events = vec![self.begin_event()];
        self.commit(Change { decided_on: Some(versions), starts_attempt: attempt, events, ..Change::default() }).await
    }

    /// Stores the end of the latest attempt, for a call that goes on. With `output`, a restart resumes from here.
    pub async fn end_attempt(&mut self, output: Option<&ToolOutput>) -> Result<(), Stop> {
        if output.is_none() && self.open.take_if(|open| open.unstored.is_some()).is_some() {
            self.attempts -= 1;
            self.call.discard_output();
        }
        if self.open.is_none() {
            return Ok(());
        }
        self.record.status = CallStatus::Queued;
        let (attempt_output, events) = (output.map(document), self.call.take_events());
        self.commit(Change { ends_attempt: true, attempt_output, events, ..Change::default() }).await
    }

    /// Adds what was blocked while it ran.
    pub fn add_denials(&self, output: &mut ToolOutput) {
        for (fact, text) in self.call.origin.take_denials() {
            if let Value::Array(facts) = output.details.entry("denials").or_insert_with(|| json!([])) {
                facts.push(fact);
            }
            output.notes.push(text);
        }
    }

    /// Stores how the call ended and tells its clients. `Continue` means that it has to be driven again.
    pub async fn conclude(&mut self, ending: Result<ToolOutput, Stop>) -> ControlFlow<()> {
        let stored = match self.outcome(ending) {
            Ok((status, mut output)) => {
                self.withdraw_pending(&format!("the call was {status}")).await;
                crate::worker::network::settle(&self.call.origin).await;
                self.add_denials(&mut output);
                let mut events = self.call.take_events();
                events.push(finish(
                    &mut self.record,
                    status,
                    &self.call.request,
                    &output,
                    &self.session.settings.tools,
                ));
                self.commit(Change { ends_attempt: true, events, ..Change::default() }).await
            }
            Err(stop) => Err(stop),
        };
        let store = &self.session.worker.store;
        let known = match stored {
            Ok(()) => Ok(None),
            Err(Stop::Again) => {
                self.record = Call {
                    status: CallStatus::Queued,
                    item: None,
                    result: None,
                    finished_at: None,
                    ..self.record.clone()
                };
                let _ = self.end_attempt(None).await;
                return ControlFlow::Continue(());
            }
            Err(Stop::Refused(error)) => Err(error),
            Err(_) => persistently(|| stored_repeat(store, self.session.id, &self.call.request)).await.map(Some),
        };
        self.session.remove_call(&self.call.id);
        match known {
            Ok(None) => self.observed.finish(self.record.status),
            Ok(Some(call)) => self.call.progress.send_modify(|now| (now.call, now.stored) = (call, true)),
            Err(error) => self.call.progress.send_modify(|now| now.refused = Some(error)),
        }
        ControlFlow::Break(())
    }

    fn outcome(&mut self, ending: Result<ToolOutput, Stop>) -> Result<(CallStatus, ToolOutput), Stop> {
        let cancelled = (CallStatus::Cancelled, ToolOutput::cancelled(self.started.elapsed()));
        Ok(match ending {
            Ok(output) => (status_of(&output), output),
            Err(Stop::Cancelled) => cancelled,
            Err(Stop::Failed(_)) if self.session.ended.is_cancelled() => cancelled,
            Err(Stop::Failed(error @ FunctionCallError::Rejected(_))) => (CallStatus::Rejected, error.into()),
            Err(Stop::Failed(error)) => (CallStatus::Failed, error.into()),
            Err(Stop::Rejected(text, by)) => {
                self.record.decided_by = Some(by);
                (CallStatus::Rejected, ToolOutput::error(text))
            }
            // Only an attempt that changed nothing may be made again.
            Err(Stop::Again) if self.attempts > 0 && self.submission.is_none() => {
                (CallStatus::Failed, ToolOutput::error("not run again: the session's rights changed meanwhile"))
            }
            Err(stop @ (Stop::Again | Stop::Taken | Stop::Refused(_))) => return Err(stop),
        })
    }

    async fn commit(&mut self, mut change: Change) -> Result<(), Stop> {
        if let Some(versions) = self.open.as_ref().and_then(|open| open.unstored) {
            (change.decided_on, change.starts_attempt) = (Some(versions), Some(self.attempts));
            change.events.insert(0, self.begin_event());
        }
        if self.submission.is_some() && change.events.is_empty() {
            self.record.status = CallStatus::Queued;
            let Call { call_id, turn_id, tool, summary, .. } = &self.record;
            let data = json!({"call_id": call_id, "turn_id": turn_id, "tool": tool, "summary": summary});
            change.events.push(NewEvent::new("call.queued", data));
        }
        let worker = &self.session.worker;
        let step = Step {
            first: self.submission.as_ref(),
            action: self.unstored_action.as_deref(),
            holder: Some(worker.lease.holder),
            decided_on: change.decided_on,
            starts_attempt: change.starts_attempt,
            ends_attempt: (change.ends_attempt && self.open.is_some()).then_some(self.attempts),
            attempt_output: change.attempt_output.as_deref(),
            ..Step::to(&self.record, &change.events)
        };
        match worker.store.step(&step).await.map_err(Stop::Refused)? {
            Stepped::Done => {}
            Stepped::Taken => return Err(Stop::Taken),
            Stepped::Deleted => {
                self.session.ended.cancel();
                return Err(match self.submission {
                    Some(_) => Stop::Refused(Error::no_such("session", self.session.id)),
                    None => Stop::Cancelled,
                });
            }
            Stepped::Stale => {
                self.session.distrust_facts();
                return Err(Stop::Again);
            }
            Stepped::NoLease => {
                worker.lease.give_up();
                return Err(Stop::Again);
            }
        }
        (self.submission, self.unstored_action) = (None, None);
        self.open.take_if(|_| change.ends_attempt);
        self.open.iter_mut().for_each(|open| open.unstored = None);
        self.publish();
        Ok(())
    }

    fn publish(&mut self) {
        let (item, result) = (self.record.item.take(), self.record.result.take());
        self.call.progress.send_modify(|now| {
            now.call =
                Call { approval_ids: std::mem::take(&mut now.call.approval_ids), item, result, ..self.record.clone() };
            now.stored = true;
        });
    }
}
