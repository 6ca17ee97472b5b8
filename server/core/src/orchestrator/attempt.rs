//! The phase in which a call is carried out. An attempt that may change something is committed before it starts.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tollgate_model::{Action, CallStatus, Confinement, Footprint};
use tollgate_store::steps::Versions;
use tollgate_tools::ToolOutput;

use super::{
    disk,
    machine::{Clearance, Ending, Event, Goal, Launch, Retry, Start, Stop, Task},
    runner::CallRunner,
};
use crate::{effects, handlers::Cleared};

/// How soon an attempt that started before its commit must end to be stored in one commit with its result.
const UNSTORED_FOR: Duration = Duration::from_millis(20);

/// How often a running call's output becomes events.
const FLUSH_EVERY: Duration = Duration::from_millis(100);

const SECOND_ATTEMPT: &str = "The sandbox stopped a first attempt part-way. This is the second, with wider rights.";

impl CallRunner {
    pub async fn carry_out(&mut self, task: &Task, clearance: &Clearance, launch: Launch) -> Result<Event, Stop> {
        self.journal.set_allowed_by(clearance.by.clone());
        disk::check_attempt(&self.session, &task.action, launch.footprint).await?;
        let output = match &task.goal {
            Goal::Run => self.handle(&task.action, clearance, launch).await?,
            Goal::Apply(effect) => self.apply(effect, task.needs_same_sources(), launch, clearance).await?,
            Goal::RunAgain(_) => {
                self.call.discard_output();
                self.handle(&task.action, clearance, launch).await?.with_note(SECOND_ATTEMPT)
            }
        };
        Ok(Event::Ran(output))
    }

    /// Lets the tool's handler do what was cleared.
    async fn handle(&mut self, action: &Action, clearance: &Clearance, launch: Launch) -> Result<ToolOutput, Stop> {
        let (orchestrator, invocation) = (self.orchestrator.clone(), self.invocation()?);
        let Clearance { confinement, by, approval, versions } = clearance.clone();
        let cleared = Cleared { action: action.clone(), confinement, by, approval };
        let work = async {
            let handled = Self::handler(&orchestrator, &invocation).handle(&invocation, &cleared);
            match action {
                // These watch for a cancel themselves, so as to end cleanly.
                Action::Command(_) | Action::Patch(_) => Ok(handled.await?),
                Action::Tool(_) | Action::Permissions(_) | Action::Input(_) => {
                    Ok(invocation.call.cancel.run_until_cancelled(handled).await.ok_or(Stop::CANCELLED)??)
                }
            }
        };
        let output = self.attempt(launch, versions, work).await;
        // A call with wider rights may have removed a protected path, and no view can be built while one is missing.
        // If a grant gave those rights, the first sign of it is a call that fails to start once the grant has ended.
        let has_failed = matches!(output, Err(Stop::End(Ending::Failed(_))));
        if (has_failed || matches!(cleared.confinement, Confinement::Widened(_)))
            && let Err(error) = self.session.stop_protecting_removed().await
        {
            tracing::debug!(%error, "cannot look for protected paths that a call removed");
        }
        output
    }

    /// Runs `work` as an attempt. It starts only if `versions` are still current and this node holds its lease.
    pub async fn attempt<T>(
        &mut self,
        launch: Launch,
        versions: Versions,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        let (session, call) = (self.session.clone(), self.call.clone());
        let writes = launch.footprint == Footprint::Workspace;
        self.begin(launch, versions).await?;
        let changing = if writes { Some(effects::before_change(&session, call.turn_id.as_ref()).await?) } else { None };
        // The commit and a checkpoint take time.
        if call.cancel.is_cancelled() {
            return Err(Stop::CANCELLED);
        }
        if launch.start != Start::WithoutAttempt {
            self.check_config()?;
        }

        let (done, failed) = (CancellationToken::new(), CancellationToken::new());
        let work = async {
            let _done = done.drop_guard_ref();
            let output = failed.run_until_cancelled(work).await.unwrap_or(Err(Stop::CANCELLED));
            if let Some(changing) = changing {
                changing.end().await;
            }
            output
        };
        // Joined rather than raced, so that no commit is abandoned half-way.
        let report = async { self.report(launch.start, &done).await.inspect_err(|_| failed.cancel()) };
        let (output, reported) = tokio::join!(biased; work, report);
        reported.and(output)
    }

    async fn begin(&mut self, launch: Launch, versions: Versions) -> Result<(), Stop> {
        self.check_config()?;
        let lease = &self.session.worker.lease;
        // Taken first, so that a drain either waits for this attempt or is seen here.
        let token = lease.begin_work();
        // The drain is waiting for a nested call's script, which cannot end without it.
        let is_nested = self.journal.record().parent_call_id.is_some();
        if !lease.is_held() || (lease.closed.is_cancelled() && !is_nested) {
            return Err(Stop::Retry(Retry::NoLease));
        }
        match launch.start {
            Start::WithoutAttempt if launch.footprint == Footprint::Client => {
                self.journal.begin_waiting(CallStatus::AwaitingClient, versions).await
            }
            Start::WithoutAttempt => self.journal.begin_waiting(CallStatus::Running, versions).await,
            Start::AfterCommit => {
                self.journal.open_attempt(versions, token, launch.footprint == Footprint::Workspace).await;
                self.journal.flush().await
            }
            Start::BeforeCommit => {
                self.journal.open_attempt(versions, token, launch.footprint == Footprint::Workspace).await;
                Ok(())
            }
        }
    }

    /// Stores what happens during an attempt, until `done`: its start if that was left for later, then its output.
    async fn report(&mut self, start: Start, done: &CancellationToken) -> Result<(), Stop> {
        let pause = async |length| done.run_until_cancelled(tokio::time::sleep(length)).await.is_some();
        if start == Start::BeforeCommit && pause(UNSTORED_FOR).await {
            self.journal.store().await?;
        }
        let mut progress = self.call.progress.subscribe();
        loop {
            tokio::select! {
                is_running = pause(FLUSH_EVERY) => if !is_running { return Ok(()) },
                // Other nodes should see at once that a connection holds the call.
                _ = progress.changed() => {}
            }
            let room = self.call.memory.work(if self.call.has_events() { self.call.output.work_bytes() } else { 0 });
            let Some(_room) = done.run_until_cancelled(room).await else { return Ok(()) };
            self.journal.flush_news().await?;
        }
    }
}
