//! One execution of a call. If it may change something, it is committed before it starts.

use std::{future::pending, pin::pin, time::Duration};

use futures_util::{FutureExt, future::maybe_done};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tollgate_tools::ToolOutput;

use super::drive::{Drive, OpenAttempt, Stop};
use crate::{
    effects,
    handlers::{Cleared, ToolHandler, ToolInvocation},
    model::{Action, CallStatus, Confinement, Footprint, NewEvent},
    store::steps::Versions,
    worker::HoldBack,
};

/// An attempt that changes nothing and ends sooner than this is stored in one commit, with its result.
const UNSTORED_FOR: Duration = Duration::from_millis(20);

/// How often a running call's output becomes events.
const FLUSH_EVERY: Duration = Duration::from_millis(100);

impl Drive {
    pub async fn run(
        &mut self,
        handler: &dyn ToolHandler,
        invocation: &ToolInvocation,
        cleared: &Cleared,
        versions: Versions,
    ) -> Result<ToolOutput, Stop> {
        let footprint = match (&cleared.action, &cleared.confinement) {
            (Action::Command(_), Confinement::ReadOnly) if handler.is_stateless() => Footprint::Reads,
            (Action::Command(_), Confinement::ReadOnly) => Footprint::Outside,
            (Action::Command(_) | Action::Patch(_), _) => Footprint::Workspace,
            (Action::Tool(tool), _) => tool.footprint,
            (Action::Permissions(_) | Action::Input(_), _) => Footprint::Waits,
        };
        let work = async {
            let handled = handler.handle(invocation, cleared);
            match cleared.action {
                Action::Command(_) | Action::Patch(_) => Ok(handled.await?),
                _ => Ok(invocation.call.cancel.run_until_cancelled(handled).await.ok_or(Stop::Cancelled)??),
            }
        };
        // Such a handler does nothing but start a process, so that can be made ready while the attempt is committed.
        let is_plain = matches!((&cleared.action, &cleared.confinement), (Action::Command(_), Confinement::Normal));
        let hold = (is_plain && handler.is_stateless()).then(|| invocation.call.origin.hold_back());
        let output = self.attempt_holding(hold, footprint, versions, work).await;
        // A removal under a grant shows only once that has ended, as a call that cannot start.
        if (matches!(cleared.confinement, Confinement::Widened(_)) || matches!(output, Err(Stop::Failed(_))))
            && let Err(error) = self.session.stop_protecting_removed().await
        {
            tracing::debug!(%error, "cannot look for protected paths that a call removed");
        }
        output
    }

    /// `work` starts only if `versions` are still current and this node holds its lease.
    pub async fn attempt<T>(
        &mut self,
        footprint: Footprint,
        versions: Versions,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        self.attempt_holding(None, footprint, versions, work).await
    }

    /// With a `hold`, `work` gets as far ahead as that lets it.
    async fn attempt_holding<T>(
        &mut self,
        hold: Option<HoldBack>,
        footprint: Footprint,
        versions: Versions,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        let (session, call) = (self.session.clone(), self.call.clone());
        if footprint == Footprint::Workspace {
            session.worker.check_disk()?;
        }
        let begin = async {
            self.begin(footprint, versions).await?;
            Ok::<_, Stop>(match footprint {
                Footprint::Workspace => Some(effects::before_change(&session, call.turn_id.as_ref()).await?),
                _ => None,
            })
        };
        let mut work = pin!(maybe_done(work));
        let changing = tokio::select! {
            biased;
            begun = begin => begun?,
            never = work.as_mut().then(|()| pending()), if hold.is_some() => never,
        };
        // The guardian, the commit and a checkpoint all take time.
        if call.cancel.is_cancelled() {
            return Err(Stop::Cancelled);
        }
        hold.into_iter().for_each(HoldBack::release);

        let (done, failed) = (CancellationToken::new(), CancellationToken::new());
        let work = async {
            let _done = done.drop_guard_ref();
            failed.run_until_cancelled(work.as_mut()).await;
            let output = work.take_output().unwrap_or(Err(Stop::Cancelled));
            if let Some(changing) = changing {
                changing.end().await;
            }
            output
        };
        // Joined rather than raced, so that no commit is abandoned half-way.
        let report = async { self.report(&done).await.inspect_err(|_| failed.cancel()) };
        let (output, reported) = tokio::join!(biased; work, report);
        reported.and(output)
    }

    async fn begin(&mut self, footprint: Footprint, versions: Versions) -> Result<(), Stop> {
        let worker = self.session.worker.clone();
        let lease = &worker.lease;
        let token = lease.attempts.token();
        if !lease.is_held() || lease.draining.is_cancelled() {
            drop(token);
            self.store().await?;
            // On a draining node the call stays as it is stored, for the next run to take up.
            let held = async { if lease.draining.is_cancelled() { pending().await } else { lease.held().await } };
            self.call.cancel.run_until_cancelled(held).await.ok_or(Stop::Cancelled)?;
            return Err(Stop::Again);
        }
        self.record.status = match footprint {
            Footprint::Client => CallStatus::AwaitingClient,
            _ => CallStatus::Running,
        };
        if matches!(footprint, Footprint::Waits | Footprint::Client) {
            return self.step_begun(versions, None).await;
        }
        self.attempts += 1;
        let deferred = footprint == Footprint::Reads && self.submission.is_some();
        if !deferred {
            self.step_begun(versions, Some(self.attempts)).await.inspect_err(|_| self.attempts -= 1)?;
        }
        self.open = Some(OpenAttempt { unstored: deferred.then_some(versions), _token: token });
        Ok(())
    }

    /// Stores the start if that was left for later, and then the output as it comes, until `done`.
    async fn report(&mut self, done: &CancellationToken) -> Result<(), Stop> {
        let pause = async |length| done.run_until_cancelled(tokio::time::sleep(length)).await.is_some();
        if self.open.as_ref().is_some_and(|open| open.unstored.is_some()) && pause(UNSTORED_FOR).await {
            self.store().await?;
        }
        while pause(FLUSH_EVERY).await {
            let events = self.call.take_events();
            if !events.is_empty()
                && let Err(error) = self.session.worker.store.append(self.session.id, &events).await
            {
                tracing::warn!(%error, "some of a call's live output was not logged");
            }
        }
        Ok(())
    }

    pub fn begin_event(&self) -> NewEvent {
        let call = &self.record;
        let data = json!({
            "call_id": call.call_id, "turn_id": call.turn_id, "parent_call_id": call.parent_call_id, "tool": call.tool,
            "summary": call.summary, "status": if call.status.is_final() { CallStatus::Running } else { call.status },
            "attempt": self.attempts, "decided_by": call.decided_by,
        });
        NewEvent::new("call.begin", data)
    }
}
