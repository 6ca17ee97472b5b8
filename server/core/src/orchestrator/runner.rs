//! The task that takes one call through the phases of the call machine.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures_util::FutureExt;
use tollgate_model::{Approval, Error, config::Config};
use tollgate_store::retry_while_unavailable;
use tollgate_tools::{BoundCall, FunctionCallError};
use tracing::Instrument;

use super::{
    ToolOrchestrator,
    ask::Questions,
    hooks,
    journal::Journal,
    machine::{Done, Ending, Event, Findings, Goal, Phase, Resume, Retry, Stop, next},
    scheduler,
};
use crate::{
    effects::Layer,
    handlers::{HandlerError, ToolHandler, ToolInvocation},
    order::Activity,
    quota::{Holding, Permit},
    telemetry::ObservedCall,
    worker::{LiveCall, LiveSession},
};

/// How often a call is tried again while its files or rights change under it.
const MOST_RETRIES: usize = 32;

/// How many copies of its request a call holds: as it was posted and bound, in its action, and in its question.
pub(super) const COPIES_OF_A_REQUEST: usize = 10;

/// What the work of a call's phases shares.
pub(super) struct CallRunner {
    pub orchestrator: Arc<ToolOrchestrator>,
    pub session: Arc<LiveSession>,
    pub call: Arc<LiveCall>,
    pub journal: Journal,
    pub questions: Questions,
    /// Counts the copies of its request and of its question.
    pub holding: Holding,
    /// The layers of its rehearsals that have not been deleted yet.
    pub layers: Vec<String>,
    /// What the pre hooks want added to the output.
    pub hook_notes: Vec<String>,
    pub started: Instant,
    /// The call as its handler sees it, once it is prepared.
    invocation: Option<Arc<ToolInvocation>>,
    /// The configuration that it was last prepared under.
    config: Option<Arc<Config>>,
    retries: usize,
    observed: ObservedCall,
}

impl From<HandlerError> for Stop {
    fn from(error: HandlerError) -> Self {
        match error {
            HandlerError::Call(error) => error.into(),
            HandlerError::Changed => Self::Retry(Retry::FilesChanged),
            HandlerError::NeedsPlan => Self::Retry(Retry::NeedsPlan),
        }
    }
}

impl CallRunner {
    /// The runner of a new or recovered call. `approvals` are the questions that it asked before a restart.
    pub fn new(
        orchestrator: Arc<ToolOrchestrator>,
        session: Arc<LiveSession>,
        call: Arc<LiveCall>,
        journal: Journal,
        approvals: Vec<Arc<Approval>>,
        holding: Holding,
    ) -> Self {
        let questions = Questions::new(approvals);
        Self {
            observed: ObservedCall::start(journal.record()),
            layers: questions.effect().map(|shown| shown.layer.clone()).into_iter().collect(),
            questions,
            holding,
            hook_notes: Vec::new(),
            started: Instant::now(),
            invocation: None,
            config: None,
            retries: 0,
            orchestrator,
            session,
            call,
            journal,
        }
    }

    /// Runs the call from `phase` to its end, in a task that outlives the request which posted it.
    pub fn spawn(self, phase: Phase, permit: Permit) {
        let span = self.observed.span.clone();
        let run = async move {
            self.run(phase).await;
            drop(permit);
        };
        // Polled once here, so that its first commit is on its way before another thread is woken for it.
        let mut run = Box::pin(run.instrument(span));
        if (&mut run).now_or_never().is_none() {
            tokio::spawn(run);
        }
    }

    async fn run(mut self, mut phase: Phase) {
        let volume = self.session.workspace.volume.clone();
        let done = loop {
            if let Phase::Done(done) = phase {
                break done;
            }
            if !matches!(phase, Phase::Inspecting(..) | Phase::Filtering(_) | Phase::Finishing(_)) {
                self.call.give_up_room();
            }
            let panicked = |_| Err(FunctionCallError::Fatal("Tollgate failed while handling this call".into()).into());
            let performed = tokio::select! {
                biased;
                () = volume.moved.cancelled() => break Done::Lost(volume.found_moved()),
                performed = AssertUnwindSafe(self.perform(&mut phase)).catch_unwind() => performed.unwrap_or_else(panicked),
            };
            phase = next(phase, performed.unwrap_or_else(Event::Stopped));
        };
        self.call.give_up_room();
        self.leave(done).await;
    }

    /// Does the work of one phase.
    async fn perform(&mut self, phase: &mut Phase) -> Result<Event, Stop> {
        match phase {
            Phase::Preparing(resume) => self.prepare(resume).await,
            Phase::Resolving(findings) => self.resolve(findings).await,
            Phase::Authorizing(task) => self.authorize(task).await,
            Phase::Asking(_, ask, versions) => self.ask(ask, *versions).await,
            Phase::Rehearsing(task, versions) => self.rehearse(task, *versions).await,
            Phase::Running(task, clearance, launch) => self.carry_out(task, clearance, *launch).await,
            Phase::Inspecting(task, confinement, output) => self.inspect(task, confinement, output).await,
            Phase::Filtering(output) => {
                let invocation = self.invocation()?;
                hooks::after(&mut self.journal, &invocation, output).await.map(Event::Filtered)
            }
            Phase::Retrying(reason, resume) => self.retry(reason, resume).await,
            // The output may be large, and no later phase needs it.
            Phase::Finishing(ending) => self.finish(std::mem::replace(ending, Ending::Cancelled)).await,
            Phase::Done(_) => Ok(Event::Stored),
        }
    }

    pub fn invocation(&self) -> Result<Arc<ToolInvocation>, Stop> {
        Ok(self.invocation.clone().ok_or_else(|| Error::internal("the call has not been prepared"))?)
    }

    pub fn handler<'a>(orchestrator: &'a ToolOrchestrator, invocation: &ToolInvocation) -> &'a dyn ToolHandler {
        orchestrator.registry.handler(&invocation.tool)
    }

    /// Sends the call back to be prepared and decided again, if the configuration has been reloaded since.
    pub fn check_config(&self) -> Result<(), Stop> {
        match &self.config {
            Some(config) if !self.session.worker.config.is(config) => Err(Stop::Retry(Retry::Reloaded)),
            _ => Ok(()),
        }
    }

    async fn prepare(&mut self, resume: &Resume) -> Result<Event, Stop> {
        let (orchestrator, session, call) = (self.orchestrator.clone(), self.session.clone(), self.call.clone());
        let policy = retry_while_unavailable(|| session.policy()).await?;
        let Some(profile) = &policy.profile else {
            let name = policy.session.settings.profile.as_deref().unwrap_or_default();
            let why = format!(
                "this session's profile {name:?} is no longer configured; no call can run until the operator restores it"
            );
            return Err(FunctionCallError::Rejected(why).into());
        };
        let is_given = policy.config.check_given(&session.team, &policy.session.settings);
        if let Err(refusal) = is_given.and(session.workspace.check_allowed()) {
            return Err(FunctionCallError::Rejected(format!("no call can run in this session: {refusal}")).into());
        }
        call.narrow_mode(profile);
        if !session.is_ready().await? {
            self.journal.store().await?;
            call.cancel.run_until_cancelled(session.ready()).await.ok_or(Stop::CANCELLED)??;
        }
        let plan = self.journal.store_if_slow(orchestrator.registry.plan(&session, Some(&call.request))).await??;
        let BoundCall { tool, arguments } = plan.bind(&call.request)?;
        let session = orchestrator.registry.context(session);
        let invocation =
            ToolInvocation { session, call, plan, tool, arguments, nested: orchestrator, needs_plan: false };
        let has_run = match resume {
            Resume::Resolve(_) => false,
            Resume::Authorize(task) => matches!(task.goal, Goal::RunAgain(_)),
            Resume::Inspect(..) => true,
        };
        hooks::withhold_output(&invocation);
        let has_passed_hooks = self
            .config
            .replace(policy.config.clone())
            .is_some_and(|earlier| policy.config.digests.changed_within("hooks", &earlier.digests).next().is_none());
        if !has_run && !has_passed_hooks {
            self.hook_notes = hooks::before(&mut self.journal, &invocation).await?;
        }
        self.invocation = Some(Arc::new(invocation));
        Ok(Event::Ready)
    }

    async fn resolve(&mut self, findings: &Findings) -> Result<Event, Stop> {
        // A new rehearsal is compared with the one that was asked about.
        self.discard_layers_except(self.questions.effect().map(|shown| shown.layer.clone()));
        if let Some(invocation) = &mut self.invocation {
            Arc::make_mut(invocation).needs_plan = findings.needs_plan;
        }
        let invocation = self.invocation()?;
        let (handler, call) = (Self::handler(&self.orchestrator, &invocation), &invocation.call);
        let resolved = async {
            let overtaken = scheduler::wait_for_turn(&self.session, call).await;
            let action = handler.resolve(&invocation).await;
            if action.is_ok() || call.position.activity != Activity::Edit || overtaken.is_empty() {
                return action;
            }
            // An edit that does not fit the files may build on one that it went ahead of.
            for mut earlier in overtaken {
                earlier.hold_up(call).await;
            }
            handler.resolve(&invocation).await
        };
        let action = self.journal.store_if_slow(resolved).await??;
        self.journal.set_action(&action);
        Ok(Event::Resolved(action))
    }

    async fn retry(&mut self, reason: &Retry, resume: &Resume) -> Result<Event, Stop> {
        self.journal.set_decider(None);
        self.journal.discard_attempt().await?;
        // A call that waits for a person may see any number of reloads, so those are not counted.
        if *reason == Retry::Reloaded {
            return self.prepare(resume).await;
        }
        self.retries += 1;
        if self.retries >= MOST_RETRIES {
            let why = "nothing was done: its files or rights kept changing";
            return Err(FunctionCallError::RespondToModel(why.into()).into());
        }
        if *reason == Retry::NoLease {
            self.journal.store().await?;
            let lease = &self.session.worker.lease;
            // At the end of a drain the call stays as it is stored, for the next run or another worker to take up.
            let held =
                async { if lease.closed.is_cancelled() { std::future::pending().await } else { lease.held().await } };
            self.call.cancel.run_until_cancelled(held).await.ok_or(Stop::CANCELLED)?;
        }
        Ok(Event::Ready)
    }

    pub fn discard_layers_except(&mut self, kept: Option<String>) {
        for id in self.layers.extract_if(.., |id| Some(&*id) != kept.as_ref()) {
            Layer { id }.discard(&self.session);
        }
    }

    /// Takes the call out of its session, and tells its clients whatever the journal has not.
    async fn leave(self, done: Done) {
        let (session, id) = (&self.session, self.call.id);
        let stored = match done {
            Done::Stored => {
                self.observed.finish(self.journal.record().status);
                return session.remove_call(id);
            }
            Done::Taken => retry_while_unavailable(|| session.worker.store.call(session.id, id)).await,
            Done::Lost(error) => Err(error),
        };
        session.remove_call(id);
        self.call.progress.send_modify(|now| match stored {
            Ok(call) => now.set_stored(call),
            Err(_) if now.stored && session.workspace.volume.moved.is_cancelled() => now.has_left = true,
            Err(error) => now.refused = Some(error),
        });
    }
}
