//! The last phase: a call's ending becomes its status and its result.

use std::time::Duration;

use serde_json::{Value, json};
use tollgate_model::{CallStatus, Decider, DeciderKind, Question};
use tollgate_tools::{FunctionCallError, Outcome, OutputBody, ToolOutput};

use super::{
    disk, images,
    machine::{Ending, Event, Stop},
    runner::CallRunner,
};
use crate::{
    quota::json_bytes,
    worker::{Note, network},
};

impl CallRunner {
    pub async fn finish(&mut self, ending: Ending) -> Result<Event, Stop> {
        self.discard_layers_except(None);
        let ending = match ending {
            // Deleting a session breaks whatever its calls were doing.
            Ending::Failed(_) if self.session.ended.is_cancelled() => Ending::Cancelled,
            other => other,
        };
        match &ending {
            Ending::Refused(refusal) => self.journal.set_decider(Some(refusal.by.clone())),
            Ending::Failed(FunctionCallError::Rejected(why)) => {
                self.journal.set_decider(Some(Decider::new(DeciderKind::Policy, why)))
            }
            _ => {}
        }
        let has_output = matches!(ending, Ending::Output(_));
        let (status, mut output) = outcome(ending, self.started.elapsed());
        // The call ends in this way even if its question was denied a moment ago.
        let _ = self.withdraw_questions(&format!("the call was {status}")).await;
        network::await_verdicts(&self.call.origin).await;
        self.call.output.flush().await;
        add_notes(&mut output, self.call.origin.take_notes());
        if has_output {
            output.notes.extend(self.hook_notes.iter().cloned());
        }
        self.pass_on_reviewers_notes(&mut output);
        if has_output && self.journal.record().parent_call_id.is_none() {
            output.notes.extend(self.session.take_notice().await);
        }
        images::fit(&self.session, self.call.request.reply, &mut output).await;
        self.call.make_room_for_output(length_in_json(&output)).await;
        disk::fit_output(&self.session, &mut output);
        self.journal.finish(status, &output).await?;
        Ok(Event::Stored)
    }

    /// Tells the model what reviewers wrote when they approved.
    fn pass_on_reviewers_notes(&self, output: &mut ToolOutput) {
        let approvals = self.questions.all().iter().filter(|approval| !delivers_own_note(&approval.question));
        let notes = approvals.flat_map(|approval| approval.notes_for_the_model());
        if self.journal.record().parent_call_id.is_some() {
            // This result goes to a script.
            notes.for_each(|note| self.session.note_for_next_call(note));
        } else {
            output.notes.extend(notes.chain(self.session.take_notes()));
        }
    }
}

/// Whether a reviewer's note reaches the model by another way: among the answers, or with a connection's call.
fn delivers_own_note(question: &Question) -> bool {
    match question {
        Question::Input(_) | Question::Network(_) | Question::Push(_) | Question::Request(_) => true,
        Question::Command(_)
        | Question::Patch(_)
        | Question::Tool(_)
        | Question::Permissions(_)
        | Question::Escalation(_)
        | Question::Effect(_) => false,
    }
}

/// The status and the output of a call that ends in this way, `elapsed` after it began.
pub(super) fn outcome(ending: Ending, elapsed: Duration) -> (CallStatus, ToolOutput) {
    match ending {
        Ending::Output(output) => (status_of(&output), output),
        Ending::Failed(error @ FunctionCallError::Rejected(_)) => (CallStatus::Rejected, error.into()),
        Ending::Failed(error) => (CallStatus::Failed, error.into()),
        Ending::Refused(refusal) => {
            let mut output = ToolOutput::error(refusal.text);
            output.details.extend(refusal.denials.map(|denials| ("denials".to_owned(), denials)));
            (CallStatus::Rejected, output)
        }
        Ending::Cancelled => (CallStatus::Cancelled, ToolOutput::cancelled(elapsed)),
        Ending::Interrupted(output) => (CallStatus::Interrupted, output),
    }
}

fn length_in_json(output: &ToolOutput) -> usize {
    match &output.body {
        OutputBody::Commands(runs) => runs.iter().map(|run| run.stdout.json_bytes() + run.stderr.json_bytes()).sum(),
        other => json_bytes(other),
    }
}

fn status_of(output: &ToolOutput) -> CallStatus {
    match &output.body {
        OutputBody::Commands(runs) if runs.iter().any(|run| run.outcome == Outcome::Cancelled) => CallStatus::Cancelled,
        OutputBody::Cancelled { .. } => CallStatus::Cancelled,
        OutputBody::Error(_) => CallStatus::Failed,
        _ => CallStatus::Completed,
    }
}

/// Adds what happened to a call's processes: a line for the model, and for a denial an entry for programs.
pub(super) fn add_notes(output: &mut ToolOutput, notes: Vec<Note>) {
    for Note { text, denial } in notes {
        output.notes.push(text);
        if let Some(denial) = denial
            && let Value::Array(denials) = output.details.entry("denials").or_insert_with(|| json!([]))
        {
            denials.push(denial);
        }
    }
}
