//! The phase after an attempt: whether the sandbox stopped the command, and whether another attempt could get past.

use serde_json::json;
use tollgate_model::{Action, CommandAction, Confinement, FirstAttempt, Rights};
use tollgate_tools::{CommandRun, Outcome, OutputBody, ToolOutput};

use super::{
    assess::{Assessment, assess},
    denials::{self, Denial},
    finish::add_notes,
    hooks,
    machine::{Event, FirstRun, Goal, Retry, Stop, Task},
    runner::CallRunner,
};

/// How much of a first attempt's output a reviewer is shown, and after a refusal the model.
const SHOWN_BYTES: usize = 8 << 10;

impl CallRunner {
    pub async fn inspect(
        &mut self,
        task: &Task,
        confinement: &Confinement,
        output: &ToolOutput,
    ) -> Result<Event, Stop> {
        let Action::Command(action) = &task.action else {
            // It is too late to start that command again, but the model is told how to ask.
            let invocation = self.invocation()?;
            if let Some(earlier) = Self::handler(&self.orchestrator, &invocation).continued_command(&invocation) {
                self.explain(&self.find_denials(&earlier, confinement, output).await);
            }
            return Ok(Event::Inspected);
        };
        let denials = self.find_denials(action, confinement, output).await;
        let failed = runs(output).iter().rfind(|run| denials::has_failed(run));
        if denials.is_empty()
            && matches!(confinement, Confinement::ReadOnly | Confinement::Repositories)
            && self.should_write(task, action, output).await?
        {
            self.questions.move_on();
            return Err(Stop::Retry(Retry::TriedToWrite));
        }

        let mut wanted = Rights::default();
        for rights in denials.iter().filter_map(|denial| denial.widening.as_ref()) {
            wanted.extend(rights);
        }
        let may_ask = self.call.mode().can_ask() && !matches!(task.goal, Goal::RunAgain(_));
        let Some(failed) = failed.filter(|_| may_ask && !wanted.is_empty()) else {
            self.explain(&denials);
            return Ok(Event::Inspected);
        };
        let exit_code = failed.outcome.shell_code();
        let snapshot = self.session.policy_snapshot().await?;
        if let (_, Some(granted)) = snapshot.check_command(self.call.mode(), action) {
            wanted.extend(granted);
        }
        let mut wider = action.clone();
        wider.rights.extend(&wanted);

        for denial in &denials {
            self.call.origin.deny(denial.fact(), format!("The sandbox blocked {}.", denial.what()));
        }
        let mut output = output.clone();
        add_notes(&mut output, self.call.origin.take_notes());
        let invocation = self.invocation()?;
        let filtered = hooks::after(&mut self.journal, &invocation, &output).await?;
        let blocked = denials.iter().map(Denial::what).collect();
        let summary = FirstAttempt { exit_code, output: tail_of(filtered.as_ref().unwrap_or(&output)), blocked };
        self.journal.end_attempt(Some(&output)).await?;
        self.questions.move_on();
        Ok(Event::Blocked(Box::new(wider), Box::new(FirstRun::new(summary, &output))))
    }

    /// Whether a known-safe command met the read-only view, and should be decided again as one that writes.
    /// It is not worth a question if the command succeeded all the same.
    async fn should_write(&self, task: &Task, action: &CommandAction, output: &ToolOutput) -> Result<bool, Stop> {
        let is_over = runs(output).iter().all(|run| matches!(run.outcome, Outcome::Exited { .. }));
        if action.tried_to_write || !is_over {
            return Ok(false);
        }
        let snapshot = self.session.policy_snapshot().await?;
        if !denials::met_read_only_view(runs(output), &action.cwd, &snapshot.policy.file_system) {
            return Ok(false);
        }
        let action = Action::Command(CommandAction { tried_to_write: true, ..action.clone() });
        Ok(match assess(&snapshot, self.call.mode(), &Task { action, ..task.clone() }) {
            Assessment::Skip(confinement, _) => matches!(confinement, Confinement::Normal | Confinement::Widened(_)),
            Assessment::Ask(..) | Assessment::Rehearse => runs(output).iter().any(denials::has_failed),
            Assessment::Forbidden(..) => false,
        })
    }

    /// What the session's policy kept the command from. The command has run, so trouble here must not cost its result.
    async fn find_denials(
        &self,
        action: &CommandAction,
        confinement: &Confinement,
        output: &ToolOutput,
    ) -> Vec<Denial> {
        let named = denials::candidates(runs(output), &action.cwd, *confinement == Confinement::ReadOnly);
        if named.is_empty() || action.rights.unsandboxed {
            return Vec::new();
        }
        let session = &self.session;
        let confirmed = async {
            let snapshot = session.policy_snapshot().await?;
            let rights = if let Confinement::Widened(rights) = confinement { rights } else { &action.rights };
            let widened = snapshot.policy.widened(rights);
            denials::confirm(session, &snapshot.policy, &widened, action, named).await
        };
        confirmed
            .await
            .inspect_err(|error| tracing::warn!(%error, "cannot check a failure for denials"))
            .unwrap_or_default()
    }

    /// Tells the model what was blocked, and how it could ask for it.
    fn explain(&self, denials: &[Denial]) {
        let mode = self.call.mode();
        for denial in denials {
            let advice = match &denial.widening {
                None if denial.is_to_the_system() && self.session.settings().pinned_image.is_none() => {
                    "That cannot be granted in this session; use the workspace, HOME or /tmp. To install packages or \
                     change the system, a session needs an image."
                        .to_owned()
                }
                None => "That cannot be granted in this session; use the workspace, HOME or /tmp.".to_owned(),
                Some(_) if !mode.can_ask() => {
                    format!("Wider rights are refused under the approval mode \"{}\".", mode.label())
                }
                Some(rights) => format!(
                    "To ask for it, call request_permissions with {}, or pass that as additional_permissions.",
                    json!({"file_system": {"read": rights.read, "write": rights.write}})
                ),
            };
            self.call.origin.deny(denial.fact(), format!("The sandbox blocked {}. {advice}", denial.what()));
        }
    }
}

fn runs(output: &ToolOutput) -> &[CommandRun] {
    match &output.body {
        OutputBody::Commands(runs) => runs,
        _ => &[],
    }
}

/// The end of an output, as text.
fn tail_of(output: &ToolOutput) -> String {
    let text = output.plain_text();
    text[text.floor_char_boundary(text.len().saturating_sub(SHOWN_BYTES))..].to_owned()
}
