//! The phase in which `on_change` rehearses a command, and the applying of what that changed.

use tollgate_model::{Action, Confinement, Error, effect::EffectQuestion};
use tollgate_store::steps::Versions;
use tollgate_tools::ToolOutput;

use super::{
    assess::by_rehearsal,
    hooks,
    machine::{Clearance, Effect, Event, Launch, Retry, Stop, Task},
    runner::CallRunner,
};
use crate::{
    effects::{self, Layer, Rehearsal},
    handlers::{Cleared, HandlerError, ToolInvocation},
};

impl CallRunner {
    pub async fn rehearse(&mut self, task: &Task, versions: Versions) -> Result<Event, Stop> {
        let Action::Command(command) = &task.action else {
            return Err(Error::internal("only a command can be rehearsed").into());
        };
        let (orchestrator, invocation) = (self.orchestrator.clone(), self.invocation()?);
        let (handler, session, call) =
            (Self::handler(&orchestrator, &invocation), &self.session.clone(), &invocation.call);
        self.journal.set_allowed_by(by_rehearsal());
        let cleared = Cleared {
            action: task.action.clone(),
            confinement: Confinement::Normal,
            by: by_rehearsal(),
            approval: None,
        };
        let run = async |view| {
            let mut rehearsed = ToolInvocation::clone(&invocation);
            rehearsed.session.rehearse_in(view);
            let output = handler.handle(&rehearsed, &cleared).await;
            // Reading what it changed may take long.
            call.step_aside();
            output.map_err(|error| match error {
                HandlerError::Call(error) => Error::Conflict(error.to_string()),
                HandlerError::Changed | HandlerError::NeedsPlan => Error::internal("the command changed"),
            })
        };
        let work = async { Ok(effects::rehearse(session, command, &call.cancel, run).await) };
        let rehearsal = self.attempt(Launch::harmless_command(self.circumstances()?), versions, work).await?;
        if let Rehearsal::Changed(_, layer) = &rehearsal {
            self.layers.push(layer.id.clone());
            self.session.workspace.begin_change("a rehearsal").await?;
        }
        if call.cancel.is_cancelled() {
            return Err(Stop::CANCELLED);
        }
        match rehearsal {
            Rehearsal::Idle(_, mut output) => {
                handler.adopt(&invocation, &mut output, false).await;
                Ok(Event::Ran(output))
            }
            Rehearsal::Changed(report, layer) => {
                self.journal.end_attempt(None).await?;
                self.journal.set_decider(None);
                let report = hooks::withhold_rehearsed(call, report);
                let question = match self.questions.effect() {
                    Some(asked) if layer.has_same_diff(session, &Layer { id: asked.layer.clone() }).await => {
                        asked.clone()
                    }
                    _ => EffectQuestion { action: command.clone(), report, layer: layer.id.clone() },
                };
                Ok(Event::Rehearsed(Box::new(Effect { question, layer: layer.id })))
            }
            Rehearsal::Stale => Err(Stop::Retry(Retry::FilesChanged)),
            Rehearsal::Unavailable(why) => Err(Stop::Retry(Retry::NotRehearsable(why))),
        }
    }

    /// Puts a rehearsal's files in place, and returns that rehearsal's output.
    pub async fn apply(
        &mut self,
        effect: &Effect,
        needs_same_sources: bool,
        launch: Launch,
        clearance: &Clearance,
    ) -> Result<ToolOutput, Stop> {
        let (orchestrator, invocation) = (self.orchestrator.clone(), self.invocation()?);
        let (layer, session) = (Layer { id: effect.layer.clone() }, self.session.clone());
        let apply = async { Ok(layer.apply(&session, needs_same_sources).await?) };
        let mut output =
            self.attempt(launch, clearance.versions, apply).await?.ok_or(Stop::Retry(Retry::FilesChanged))?;
        Self::handler(&orchestrator, &invocation).adopt(&invocation, &mut output, clearance.approval.is_some()).await;
        Ok(output)
    }
}
