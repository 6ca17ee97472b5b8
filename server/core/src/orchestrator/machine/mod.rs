//! The call machine: the phases that a call goes through, and which phase follows which. It does no I/O.
//!
//! `CallRunner` does the work of the current phase, which ends in an [`Event`], and [`next`] gives the phase after it.
//! A call that a restart found unfinished starts from the phase that [`recover`] gives.

mod launch;
mod recovery;
mod transition;

pub use launch::{Circumstances, Launch, Start};
pub use recovery::{LastAttempt, StoredCall, recover, refusal};
use tollgate_model::{
    Action, Approval, CommandAction, Confinement, Decider, Error, FirstAttempt, effect::EffectQuestion,
};
use tollgate_store::steps::Versions;
use tollgate_tools::{FunctionCallError, ToolOutput};
pub use transition::next;

use std::sync::Arc;

use super::assess::Ask;

/// What a call is doing.
#[derive(Debug, Clone)]
pub enum Phase {
    /// Waits for the workspace, finds the tool, checks the arguments and consults the pre hooks.
    Preparing(Resume),
    /// Waits for the earlier calls that this one follows, and works out what it would do.
    Resolving(Findings),
    /// Holds the action against the rules, the grants, the mode and the answers so far.
    Authorizing(Task),
    /// Puts a question to the guardian and to people, and waits for the answer or for a change of policy.
    Asking(Task, Box<Ask>, Versions),
    /// Runs the command where it does no harm, to see what it changes.
    Rehearsing(Task, Versions),
    /// Carries out the action.
    Running(Task, Clearance, Launch),
    /// Looks in the output for something that the sandbox stopped.
    Inspecting(Task, Confinement, ToolOutput),
    /// Shows the output to the post hooks.
    Filtering(ToolOutput),
    /// Ends an attempt that does not count, before the call goes on from an earlier phase.
    Retrying(Retry, Resume),
    /// Stores the result.
    Finishing(Ending),
    Done(Done),
}

/// How the work of a phase came out.
#[derive(Debug, Clone)]
pub enum Event {
    /// The call is prepared, or may be tried again.
    Ready,
    Resolved(Action),
    Allowed(Clearance, Circumstances),
    NeedsAnswer(Box<Ask>, Versions),
    NeedsRehearsal(Versions),
    /// The question was approved, or the policy changed while it was open.
    Reconsider,
    /// The rehearsal changed files, which are kept aside.
    Rehearsed(Box<Effect>),
    /// The action was carried out, or its rehearsal changed nothing.
    Ran(ToolOutput),
    /// The sandbox stopped nothing that another attempt could get past.
    Inspected,
    /// The sandbox stopped the command, and this is the command with the rights that it lacked.
    Blocked(Box<CommandAction>, Box<FirstRun>),
    /// The post hooks have answered, with the output that takes the original's place if there is one.
    Filtered(Option<ToolOutput>),
    Stored,
    Stopped(Stop),
}

/// Why the work of a phase was not completed.
#[derive(Debug, Clone)]
pub enum Stop {
    /// The call ends here, in this way.
    End(Ending),
    /// Nothing has been changed, and the call should be tried again.
    Retry(Retry),
    /// The store takes no more steps of this call.
    Abandon(Done),
}

/// Why a call is tried again.
#[derive(Debug, Clone, PartialEq)]
pub enum Retry {
    /// The grants or the rules changed between the decision and the start.
    PolicyChanged,
    /// The configuration was reloaded after the call was prepared.
    Reloaded,
    /// This worker's lease had run out.
    NoLease,
    /// The files are no longer those that the edit or the rehearsal started from.
    FilesChanged,
    /// An edit took the shortcut of being applied without a plan, and met a link or a mistake.
    NeedsPlan,
    /// A known-safe command tried to write in the read-only view.
    TriedToWrite,
    /// The rehearsal could not show the truth, for this reason.
    NotRehearsable(String),
}

/// Where a call goes on, once it is prepared or after a retry.
#[derive(Debug, Clone)]
pub enum Resume {
    Resolve(Findings),
    Authorize(Task),
    /// A first attempt had ended when the worker stopped.
    Inspect(Action, ToolOutput),
}

/// What a call's earlier tries have shown.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Findings {
    /// An edit could not be applied without a plan.
    pub needs_plan: bool,
    pub tried_to_write: bool,
    /// How many rehearsals were overtaken by changes to their files.
    pub stale_rehearsals: u8,
    /// How many rehearsals in a row have repeated the diff that was approved.
    pub repeated_diffs: u8,
    /// Why the command is asked about instead of rehearsed.
    pub not_rehearsed: Option<String>,
}

/// An action, and what the call means to do with it.
#[derive(Debug, Clone)]
pub struct Task {
    pub action: Action,
    pub goal: Goal,
    pub findings: Findings,
}

#[derive(Debug, Clone)]
pub enum Goal {
    /// Carry out the action.
    Run,
    /// Put the files that its rehearsal changed in place.
    Apply(Box<Effect>),
    /// Run the command again with wider rights.
    RunAgain(Box<FirstRun>),
}

/// The changes that a rehearsal made.
#[derive(Debug, Clone)]
pub struct Effect {
    /// What a reviewer is asked. It is an earlier rehearsal's question if that had the same diff.
    pub question: EffectQuestion,
    /// The layer that holds the changes.
    pub layer: String,
}

/// An attempt that the sandbox stopped.
#[derive(Debug, Clone)]
pub struct FirstRun {
    /// What a reviewer is shown of it, and the model if it gets no second.
    pub summary: FirstAttempt,
    /// Its entries of `result.denials`.
    pub denials: Option<serde_json::Value>,
}

impl FirstRun {
    pub fn new(summary: FirstAttempt, output: &ToolOutput) -> Self {
        Self { summary, denials: output.details.get("denials").cloned() }
    }

    /// The refusal of the second attempt, with what the model should know of the first.
    fn refused(self, refusal: Refusal) -> Ending {
        let text =
            format!("{}\nIt had run once, in the sandbox, and failed with:\n{}", refusal.text, self.summary.output);
        Ending::Refused(Refusal { text, by: refusal.by, denials: self.denials })
    }
}

/// Leave to carry out an action.
#[derive(Debug, Clone)]
pub struct Clearance {
    pub confinement: Confinement,
    pub by: Decider,
    pub approval: Option<Arc<Approval>>,
    /// The copies of the grants and rules that it rests on. The attempt starts only while they are current.
    pub versions: Versions,
}

/// How a call ends.
#[derive(Debug, Clone)]
pub enum Ending {
    Output(ToolOutput),
    Failed(FunctionCallError),
    Refused(Refusal),
    Cancelled,
    /// Its worker stopped, and it is not taken up again. The output says what that means for the model.
    Interrupted(ToolOutput),
}

/// A "no" from a rule, a hook or a person, or an answer that never came.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    /// What the model is told.
    pub text: String,
    pub by: Decider,
    /// The entries of `result.denials` from an attempt that came before the refusal.
    pub denials: Option<serde_json::Value>,
}

impl Refusal {
    pub fn new(text: String, by: Decider) -> Self {
        Self { text, by, denials: None }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Done {
    /// Its result is stored.
    Stored,
    /// Another process has stored or ended it.
    Taken,
    /// It could not be stored.
    Lost(Error),
}

impl Phase {
    /// The phase of a call that has just been posted.
    pub fn first() -> Self {
        Self::Preparing(Resume::Resolve(Findings::default()))
    }
}

impl Task {
    /// Whether an effect may be applied only while every source is as its rehearsal found it. Sources that keep
    /// changing while the diff stays the same do not bear on it.
    pub fn needs_same_sources(&self) -> bool {
        const MOST_REPEATED_DIFFS: u8 = 3;
        let was_shown = matches!(&self.goal, Goal::Apply(effect) if effect.question.report.shows_changes());
        was_shown && self.findings.repeated_diffs < MOST_REPEATED_DIFFS
    }
}

impl Stop {
    pub const CANCELLED: Self = Self::End(Ending::Cancelled);

    pub fn refused(text: String, by: Decider) -> Self {
        Self::End(Ending::Refused(Refusal::new(text, by)))
    }
}

impl From<FunctionCallError> for Stop {
    fn from(error: FunctionCallError) -> Self {
        Self::End(Ending::Failed(error))
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        FunctionCallError::from(error).into()
    }
}
