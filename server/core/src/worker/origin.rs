//! The call behind a process: whom its connections are asked about for, and what the model is told of it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tollgate_model::{CallRef, Confinement, SessionId};

use super::{
    LiveCall, SessionPolicy,
    clock::Clock,
    network::{HostAnswer, UnseenPushes},
};

const MOST_NOTES: usize = 32;

/// The call behind a process. It lasts as long as the process, which may be longer than the call.
pub struct Origin {
    /// The number that marks its processes in the cell. Those of calls count up in the order of posting.
    pub tag: u64,
    pub session_id: SessionId,
    pub reference: CallRef,
    pub submitted_by: String,
    /// Whether its process runs a code-mode script, which acts only through calls of its own.
    pub is_script: bool,
    /// Whether its process is an MCP server, which has a cell of its own.
    pub(super) is_tool_server: bool,
    pub command_line: Mutex<String>,
    pub clock: Clock,
    /// The answers about hosts that hold for the rest of the call.
    pub(super) host_answers: Mutex<Vec<HostAnswer>>,
    pub(crate) pushes: UnseenPushes,
    /// Has a receiver for each of its connections that has neither a verdict nor a question yet.
    pub(super) undecided_connections: watch::Sender<()>,
    /// Counts its commands that have yet to exit.
    pub(super) running: TaskTracker,
    /// The policy under which its latest command started, and the view that it got.
    pub(crate) started_with: Mutex<Option<(Arc<SessionPolicy>, Confinement)>>,
    call: Weak<LiveCall>,
    notes: Mutex<Vec<Note>>,
}

/// Something that happened to a call's processes, which the model is told with the call's result.
#[derive(Debug, Clone, PartialEq)]
pub struct Note {
    pub text: String,
    /// For something that was blocked: its entry in `result.denials`.
    pub denial: Option<Value>,
}

impl Origin {
    pub fn new(
        tag: u64,
        session_id: SessionId,
        reference: CallRef,
        submitted_by: String,
        call: Weak<LiveCall>,
    ) -> Self {
        Self {
            tag,
            session_id,
            reference,
            submitted_by,
            is_script: false,
            is_tool_server: false,
            command_line: Mutex::default(),
            clock: Clock::default(),
            host_answers: Mutex::default(),
            pushes: UnseenPushes::default(),
            undecided_connections: watch::Sender::default(),
            running: TaskTracker::new(),
            started_with: Mutex::default(),
            call,
            notes: Mutex::default(),
        }
    }

    /// The origin of a process that works for `call`, but is not one of its commands.
    fn on_behalf_of(call: &Arc<LiveCall>, tag: u64) -> Self {
        let (reference, submitted_by) = (call.origin.reference.clone(), call.origin.submitted_by.clone());
        Self::new(tag, call.session_id, reference, submitted_by, Arc::downgrade(call))
    }

    /// The origin of the MCP server with this tag, while it works for `call`.
    pub(super) fn of_tool_server(call: &Arc<LiveCall>, tag: u64) -> Arc<Self> {
        Arc::new(Self { is_tool_server: true, ..Self::on_behalf_of(call, tag) })
    }

    /// The origin of the process that runs the code-mode script of `call`.
    pub fn of_script(call: &Arc<LiveCall>) -> Arc<Self> {
        Arc::new(Self { is_script: true, ..Self::on_behalf_of(call, call.origin.tag) })
    }

    /// The call, unless it has ended.
    pub fn call(&self) -> Option<Arc<LiveCall>> {
        self.call.upgrade().filter(|call| !call.is_final())
    }

    /// Notes something that was blocked: `fact` goes into `result.denials`, and `text` to the model.
    pub fn deny(&self, fact: Value, text: String) {
        self.note(Note { text, denial: Some(fact) });
    }

    /// Adds a note, unless the same has been noted.
    pub fn note(&self, note: Note) {
        let mut notes = self.notes.lock();
        let is_known = notes.iter().any(|known| *known == note || note.denial.is_some() && known.denial == note.denial);
        if notes.len() < MOST_NOTES && !is_known {
            notes.push(note);
        }
    }

    /// Takes back a denial that has not been reported yet.
    pub fn retract(&self, fact: &Value) {
        self.notes.lock().retain(|known| known.denial.as_ref() != Some(fact));
    }

    /// Whether a command of the call has yet to exit. What it left in the background does not count.
    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn take_notes(&self) -> Vec<Note> {
        std::mem::take(&mut self.notes.lock())
    }

    /// Moves its notes to the call that reports on its processes.
    pub fn pass_notes_to(&self, other: &Self) {
        for note in self.take_notes() {
            other.note(note);
        }
    }
}
