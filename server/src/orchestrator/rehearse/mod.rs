//! `on_change`: rehearse a command, and ask about its effect instead of its command line.

mod preview;

pub use preview::preview;
use tollgate_tools::ToolOutput;

use super::{
    assess::{Ask, Assessment, assess},
    drive::{Drive, Stop},
};
use crate::{
    effects::{self, Layer, Rehearsal},
    handlers::{Cleared, HandlerError, ToolHandler, ToolInvocation},
    model::{
        Action, CommandAction, Confinement, Decider, DeciderKind, Error, Footprint, Question, effect::EffectQuestion,
    },
    store::steps::Versions,
};

/// A command whose files change under it this often is asked about as a command.
const MOST_REHEARSALS: usize = 8;

pub(super) enum Rehearsed {
    Done(ToolOutput),
    /// It takes the usual course, with the reason if a rehearsal was called for.
    No(Option<String>),
}

pub(super) async fn instead(
    drive: &mut Drive,
    handler: &dyn ToolHandler,
    invocation: &ToolInvocation,
    action: &Action,
) -> Result<Rehearsed, Stop> {
    let Action::Command(command) = action else { return Ok(Rehearsed::No(None)) };
    let done = |mut output| {
        handler.adopt(invocation, &mut output);
        Ok(Rehearsed::Done(output))
    };
    // A call that is driven again goes on from the question that it had reached.
    match drive.approvals.last().map(|approval| approval.question.clone()) {
        Some(Question::Effect(shown)) => {
            if let Some(output) = drive.ask_and_apply(shown).await? {
                return done(output);
            }
        }
        Some(Question::Command(asked)) => return Ok(Rehearsed::No(asked.not_rehearsed)),
        _ => {}
    }
    for _ in 0..MOST_REHEARSALS {
        let facts = drive.session.facts().await?;
        if !command.rights.is_empty() || !facts.verdict(&drive.session, drive.call.mode, command).rehearse {
            return Ok(Rehearsed::No(None));
        }
        let output = match drive.rehearse(handler, invocation, command, facts.versions()).await? {
            Rehearsal::Idle(_, output) => Some(output),
            Rehearsal::Changed(report, layer) if report.changes.total == 0 => {
                let applied = drive.apply(&layer, facts.versions()).await;
                layer.discard(&drive.session);
                applied?
            }
            Rehearsal::Changed(report, Layer { id }) => {
                drive.ask_and_apply(EffectQuestion { action: command.clone(), report, layer: id }).await?
            }
            Rehearsal::Stale => None,
            Rehearsal::Unavailable(why) => return Ok(Rehearsed::No(Some(why))),
        };
        if let Some(output) = output {
            return done(output);
        }
    }
    Ok(Rehearsed::No(Some("its files keep changing while it is rehearsed".into())))
}

impl Drive {
    /// Unless the command changed nothing, its attempt has ended when this returns.
    async fn rehearse(
        &mut self,
        handler: &dyn ToolHandler,
        invocation: &ToolInvocation,
        command: &CommandAction,
        versions: Versions,
    ) -> Result<Rehearsal, Stop> {
        let by = Decider::new(DeciderKind::Rehearsal, "it needs no question unless its rehearsal changes files");
        self.record.decided_by = Some(by.clone());
        let cleared =
            Cleared { action: Action::Command(command.clone()), confinement: Confinement::Normal, by, approval: None };
        let (session, call) = (&invocation.session, &invocation.call);
        let run = async |view| {
            *call.origin.rehearsal.lock() = Some(view);
            let output = handler.handle(invocation, &cleared).await;
            *call.origin.rehearsal.lock() = None;
            output.map_err(|error| match error {
                HandlerError::Call(error) => Error::Conflict(error.to_string()),
                HandlerError::Changed => Error::internal("the command changed"),
            })
        };
        let footprint = if handler.is_stateless() { Footprint::Reads } else { Footprint::Outside };
        let work = async { Ok(effects::rehearse(session, command, &call.cancel, run).await) };
        let rehearsal = self.attempt(footprint, versions, work).await?;
        let ended = match &rehearsal {
            _ if call.cancel.is_cancelled() => Err(Stop::Cancelled),
            Rehearsal::Idle(..) => Ok(()),
            // Stored, so that its output stays the call's.
            Rehearsal::Changed(..) => {
                async {
                    self.store().await?;
                    self.end_attempt(None).await
                }
                .await
            }
            Rehearsal::Stale | Rehearsal::Unavailable(_) => {
                call.discard_output();
                self.record.decided_by = None;
                self.end_attempt(None).await
            }
        };
        match (ended, rehearsal) {
            (Err(stop), Rehearsal::Changed(_, layer)) => {
                layer.discard(session);
                Err(stop)
            }
            (ended, rehearsal) => ended.map(|()| rehearsal),
        }
    }

    /// `None` if what was approved can no longer be applied.
    async fn ask_and_apply(&mut self, shown: EffectQuestion) -> Result<Option<ToolOutput>, Stop> {
        let (session, mode, layer) = (self.session.clone(), self.call.mode, Layer { id: shown.layer.clone() });
        let reason = match shown.report.changes.total {
            1 => "its rehearsal changed 1 file".to_owned(),
            count => format!("its rehearsal changed {count} files"),
        };
        let about_effect = |facts: &_, action: &_| match assess(&session, facts, mode, action, None) {
            Assessment::Ask(confinement, ask) => {
                let ask = Ask { question: Question::Effect(shown.clone()), reason: reason.clone(), ..*ask };
                Assessment::Ask(confinement, Box::new(ask))
            }
            settled => settled,
        };
        self.record.decided_by = None;
        let applied = match self.clear(Action::Command(shown.action.clone()), about_effect).await {
            Ok((_, versions)) => self.apply(&layer, versions).await,
            Err(stop) => Err(stop),
        };
        if !matches!(applied, Err(Stop::Again)) {
            layer.discard(&session);
        }
        applied
    }

    async fn apply(&mut self, layer: &Layer, versions: Versions) -> Result<Option<ToolOutput>, Stop> {
        let session = self.session.clone();
        let output = self.attempt(Footprint::Workspace, versions, async { Ok(layer.apply(&session).await?) }).await?;
        if output.is_none() {
            self.call.discard_output();
            self.end_attempt(None).await?;
        }
        Ok(output)
    }
}
