//! Takes up the calls that a worker left unfinished, in the phase that the call machine gives for each.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tollgate_model::{Approval, Call, CallStatus, Error, Result, SessionId, config::quota::Pool};
use tollgate_store::{
    Store,
    approvals::Unanswered,
    calls::{StoredAttempt, Unfinished},
    documents::decode,
    retry_while_unavailable,
    steps::Step,
};
use tollgate_tools::{Reply, ToolCall, ToolOutput, ToolPayload};

use super::{
    ToolOrchestrator,
    finish::outcome,
    journal::{Journal, make_final},
    machine::{self, Ending, LastAttempt, Phase, StoredCall},
    parse,
    runner::{COPIES_OF_A_REQUEST, CallRunner},
};
use crate::{
    effects::LayersOnDisk,
    quota::Priority,
    telemetry,
    worker::{LiveCall, LiveSession},
};

/// An unfinished call, read back.
struct Recovered {
    request: ToolCall,
    phase: Phase,
    approvals: Vec<Arc<Approval>>,
}

impl ToolOrchestrator {
    pub(super) async fn recover(self: &Arc<Self>) -> Result<()> {
        let (store, node) = (&self.worker.store, self.worker.lease.holder.id);
        self.worker.resume_provisioning().await?;
        self.worker.end_interrupted_restores().await?;
        store.lose_processes(Some(node)).await?;
        crate::effects::settle_after_restart(&self.worker).await;
        let sessions = self.worker.sessions_named_in(&self.worker.data_dir.join("sessions")).await;
        let layers = LayersOnDisk::of(&self.worker, sessions).await;
        self.take_up_all(store.unfinished_calls(node, None).await?, layers).await;
        Ok(())
    }

    /// Brings here a workspace that has been given to this worker, and goes on with its unfinished calls.
    /// It goes on if the caller leaves.
    pub async fn take_in(self: &Arc<Self>, workspace: SessionId) -> Result<()> {
        let this = self.clone();
        let take_in = async move {
            let (worker, store) = (&this.worker, &this.worker.store);
            let Some(arrival) = worker.begin_arrival(workspace).await? else { return Ok(()) };
            // Read before any new call can be posted.
            let calls = store.unfinished_calls(worker.lease.holder.id, Some(workspace)).await?;
            let layers = LayersOnDisk::of(worker, vec![workspace]).await;
            worker.finish_arrival(&arrival).await?;
            this.take_up_all(calls, layers).await;
            Ok(())
        };
        tokio::spawn(take_in).await.map_err(Error::internal)?
    }

    /// Takes up calls, and removes the rehearsals that none of them needs. One that fails holds up no other.
    async fn take_up_all(self: &Arc<Self>, calls: Vec<Unfinished>, mut layers: LayersOnDisk) {
        for unfinished in calls {
            match retry_while_unavailable(|| self.take_up(unfinished.clone())).await {
                Ok(needed) => needed.iter().for_each(|layer| layers.keep(layer)),
                Err(error) => tracing::error!(%error, call = %unfinished.call.id, "cannot take up a call"),
            }
        }
        layers.discard(&self.worker).await;
    }

    /// Resumes or ends a call. Returns the layer of its rehearsal, if it still needs one.
    async fn take_up(self: &Arc<Self>, unfinished: Unfinished) -> Result<Option<String>> {
        let store = &self.worker.store;
        let recovered = read(store, &unfinished).await?;
        let ending =
            match (self.worker.session(unfinished.call.session_id, Priority::Recovered).await, &recovered.phase) {
                (Ok(session), Phase::Finishing(ending @ Ending::Interrupted(_))) => {
                    // Opening the cell completes or undoes a half-applied change, which the host would otherwise see.
                    let _ = session.workspace.service_view().await;
                    ending.clone()
                }
                (Ok(session), _) => return Ok(self.resume(session, unfinished, recovered).await),
                // It has moved on, and its calls with it.
                (Err(_), _) if self.has_left(unfinished.call.session_id).await => return Ok(None),
                (Err(_), Phase::Finishing(ending)) => ending.clone(),
                (Err(error), _) => not_run(&error),
            };
        end(store, unfinished.call, &recovered.request, &ending).await.map(|()| None)
    }

    async fn has_left(&self, session: SessionId) -> bool {
        let record = retry_while_unavailable(|| self.worker.store.session(session)).await;
        record.is_ok_and(|record| record.node_id != self.worker.lease.holder.id || record.is_arriving)
    }

    async fn resume(
        self: &Arc<Self>,
        session: Arc<LiveSession>,
        unfinished: Unfinished,
        Recovered { request, phase, approvals }: Recovered,
    ) -> Option<String> {
        let Unfinished { call, submission, last_attempt, .. } = unfinished;
        let is_superseded = self.worker.store.call_named(session.id, &call.call_id).await.ok() != Some(call.id);
        let cancel = session.ended.child_token();
        let position = self.registry.position(&session, &request);
        let call = LiveCall::new(&session, call, request, submission.mode, submission.submitted_by, position, cancel);
        call.is_superseded.store(is_superseded, Ordering::Relaxed);
        session.add_call(&call);
        let journal = Journal::recovered(session.clone(), call.clone(), last_attempt.map_or(0, |last| last.number));
        let permit = self.worker.quotas.charge(Pool::UnfinishedCalls, &session.account, 1);
        let mut holding = call.memory.holding();
        holding.grow_anyway(COPIES_OF_A_REQUEST * submission.request.len());
        let runner = CallRunner::new(self.clone(), session, call, journal, approvals, holding);
        let layer = runner.layers.first().cloned();
        runner.spawn(phase, permit);
        layer
    }
}

/// Ends the calls that cannot go on because their workers have no lease, and shows as `queued` those that were
/// approved. A call that was running is given `age` for its worker to return. Any node may do it.
pub async fn end_abandoned_calls(store: &Store, age: Duration) -> Result<()> {
    settle_without_worker(store, store.abandoned_calls(age).await?).await
}

/// Ends the calls of a session and its sub-agents that a stop or a cancel has ruled out, and that are not running.
pub async fn end_refused_calls(store: &Store, session: SessionId) -> Result<()> {
    settle_without_worker(store, store.refused_calls(session).await?).await
}

async fn settle_without_worker(store: &Store, calls: Vec<Unfinished>) -> Result<()> {
    for unfinished in calls {
        let Recovered { request, phase, .. } = read(store, &unfinished).await?;
        let call = unfinished.call;
        if let Phase::Finishing(ending) = &phase {
            end(store, call, &request, ending).await?;
        } else if store.deleted_among(&[call.session_id]).await?.is_empty() {
            store.step(&Step::to(&Call { status: CallStatus::Queued, ..call }, &[])).await?;
        } else {
            let ending = not_run(&Error::no_such("session", call.session_id));
            end(store, call, &request, &ending).await?;
        }
    }
    Ok(())
}

fn not_run(error: &Error) -> Ending {
    Ending::Interrupted(ToolOutput::error(format!("not run: {error}")))
}

/// Reads a call back. This fails only while the database does: a call whose rows cannot be read is interrupted.
async fn read(store: &Store, unfinished: &Unfinished) -> Result<Recovered> {
    let request = decode(&unfinished.submission.request).and_then(|body| parse(&body));
    let error = match (&request, stored_call(store, unfinished).await) {
        (_, Err(error @ Error::Unavailable(_))) => return Err(error),
        (Ok(request), Ok(stored)) => {
            let approvals = stored.approvals.clone();
            return Ok(Recovered { request: request.clone(), phase: machine::recover(stored), approvals });
        }
        (Err(error), _) => error.clone(),
        (_, Err(error)) => error,
    };
    let call = &unfinished.call;
    tracing::error!(%error, session = %call.session_id, call = %call.id, "cannot read an unfinished call");
    let request = request.unwrap_or_else(|_| ToolCall {
        call_id: call.call_id.to_string(),
        name: call.tool.clone(),
        namespace: None,
        payload: ToolPayload::Malformed { error: error.to_string() },
        reply: Reply::Function,
        caller: None,
    });
    let phase = Phase::Finishing(Ending::Interrupted(ToolOutput::interrupted()));
    Ok(Recovered { request, phase, approvals: Vec::new() })
}

async fn stored_call(store: &Store, unfinished: &Unfinished) -> Result<StoredCall> {
    let mut approvals = Vec::new();
    for &id in &unfinished.call.approval_ids {
        let approval = store.approval(id).await?;
        if !approval.question.is_about_a_connection() {
            approvals.push(Arc::new(approval));
        }
    }
    let last_attempt = match (&unfinished.last_attempt, &unfinished.action) {
        (Some(StoredAttempt { finished: false, .. }), _) => LastAttempt::Open,
        (Some(StoredAttempt { output: Some(output), .. }), Some(action)) => {
            LastAttempt::Blocked(Box::new(decode(action)?), Box::new(decode(output)?))
        }
        _ => LastAttempt::Nothing,
    };
    let (is_nested, is_refused) = (unfinished.call.parent_call_id.is_some(), unfinished.is_refused);
    Ok(StoredCall { is_nested, is_refused, last_attempt, approvals })
}

/// Stores the end of a call that has no runner.
async fn end(store: &Store, mut call: Call, request: &ToolCall, ending: &Ending) -> Result<()> {
    let (status, output) = outcome(ending.clone(), Duration::ZERO);
    if let Ending::Refused(refusal) = ending {
        call.decided_by = Some(refusal.by.clone());
    }
    match store.end_pending(call.session_id, Unanswered::OfCall(call.id, &format!("the call was {status}"))).await {
        // Deleting the session ended its approvals.
        Ok(()) | Err(Error::NotFound(_)) => {}
        Err(error @ Error::Unavailable(_)) => return Err(error),
        Err(error) => tracing::error!(%error, call = %call.id, "cannot withdraw the questions of a call"),
    }
    let events = [make_final(&mut call, status, request, &output, &Default::default())];
    store.step(&Step::to(&call, &events)).await?;
    telemetry::count_call(status);
    Ok(())
}
