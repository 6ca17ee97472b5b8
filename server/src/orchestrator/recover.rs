//! Takes up calls whose worker stopped. It goes by their attempts, never by the status that clients saw.

use std::{sync::Arc, time::Duration};

use tollgate_tools::{ToolCall, ToolOutput};

use super::{ToolOrchestrator, drive::Drive, parse, record::finish};
use crate::{
    model::{ApprovalKind, CallStatus, Error, Result},
    store::{Store, approvals::Unanswered, calls::Unfinished, steps::Step},
    telemetry,
    worker::{LiveCall, LiveSession},
};

impl ToolOrchestrator {
    pub(super) async fn recover(self: &Arc<Self>) -> Result<()> {
        let store = &self.worker.store;
        store.fail_provisioning(self.worker.lease.holder.id).await?;
        crate::effects::settle_after_restart(&self.worker).await;
        for unfinished in store.unfinished_calls(self.worker.lease.holder.id).await? {
            let started = unfinished.last_attempt.as_ref().is_some_and(|attempt| !attempt.finished);
            // Opening the cell mends a half-applied change, which the host would otherwise see until the next call.
            if started && let Ok(session) = self.worker.session(unfinished.call.session_id).await {
                let _ = session.workspace.service_view().await;
            }
            // A nested call's result has nobody left to go to.
            if started || unfinished.call.parent_call_id.is_some() {
                interrupt(store, unfinished, ToolOutput::interrupted()).await?;
                continue;
            }
            match self.worker.session(unfinished.call.session_id).await {
                Ok(session) => self.drive_again(session, unfinished).await?,
                Err(error) => interrupt(store, unfinished, ToolOutput::error(format!("not run: {error}"))).await?,
            }
        }
        Ok(())
    }

    async fn drive_again(self: &Arc<Self>, session: Arc<LiveSession>, unfinished: Unfinished) -> Result<()> {
        let request = request_of(&unfinished)?;
        let Unfinished { call, submission, action, last_attempt } = unfinished;
        let mut approvals = Vec::new();
        for &id in &call.approval_ids {
            approvals.push(Arc::new(self.worker.store.approval(id).await?));
        }
        let cancel = session.ended.child_token();
        let call = LiveCall::new(&session, call, request, submission.mode, submission.submitted_by, cancel);
        session.add_call(&call, usize::MAX)?;
        let mut drive = Drive::new(self.clone(), session, call, None);
        drive.approvals = approvals;
        if let Some(attempt) = last_attempt {
            drive.attempts = attempt.number;
            if let Some((action, output)) = action.zip(attempt.output) {
                let parsed =
                    serde_json::from_str(&action).and_then(|action| Ok((action, serde_json::from_str(&output)?)));
                drive.resumed = Some(parsed.map_err(Error::internal)?);
            }
        }
        drive.spawn(self.capacity.clone().try_acquire_owned().ok());
        Ok(())
    }
}

/// Ends the running calls of workers that have been gone for `age`. Any node may do it.
pub async fn interrupt_abandoned(store: &Store, age: Duration) -> Result<()> {
    for unfinished in store.abandoned_calls(age).await? {
        interrupt(store, unfinished, ToolOutput::interrupted()).await?;
    }
    Ok(())
}

fn request_of(unfinished: &Unfinished) -> Result<ToolCall> {
    parse(&serde_json::from_str(&unfinished.submission.request).map_err(Error::internal)?)
}

async fn interrupt(store: &Store, unfinished: Unfinished, output: ToolOutput) -> Result<()> {
    let request = request_of(&unfinished)?;
    let mut call = unfinished.call;
    for &id in &call.approval_ids {
        // The gate's questions outlive the call.
        if store.approval(id).await?.question.kind() != ApprovalKind::Network {
            match store.end_pending(call.session_id, Unanswered::One(id, "the call was interrupted")).await {
                Ok(()) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    let events = [finish(&mut call, CallStatus::Interrupted, &request, &output, &Default::default())];
    store.step(&Step::to(&call, &events)).await?;
    telemetry::count_call(call.status);
    Ok(())
}
