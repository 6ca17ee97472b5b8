//! Writes a call's life: each step is one commit, and repeating a step changes nothing.

use std::sync::Arc;

use sqlx::Connection;
use tollgate_model::{Action, Call, NewEvent, Result};
use tollgate_policy::AskForApproval;

use super::{
    Store, Transaction,
    bus::Hint,
    documents::encode,
    nodes::Holder,
    results::Printed,
    retry_while_unavailable,
    saves::Fence,
    step_rows::{self, StepRow, Written},
    turns::NewTurn,
};

/// What is stored with a call's first step.
#[derive(Debug, Clone)]
pub struct Submission {
    /// The body that was posted, as an encoded document.
    pub request: String,
    pub submitted_by: String,
    pub mode: AskForApproval,
}

/// A call's resolved action, ready to be stored.
pub struct EncodedAction {
    pub(super) document: String,
    pub(super) is_command: bool,
}

impl EncodedAction {
    pub fn new(action: &Action) -> Self {
        Self { document: encode(action), is_command: matches!(action, Action::Command(_)) }
    }
}

/// The versions of the grants and of the rules that a decision was made on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Versions {
    pub session: i64,
    pub rules: i64,
}

/// One change in a call's life.
pub struct Step<'a> {
    /// A random number by which the store knows a step that is sent twice.
    pub id: i64,
    /// The call as it is after this step.
    pub call: &'a Call,
    pub first: Option<&'a Submission>,
    pub action: Option<&'a EncodedAction>,
    /// A turn of the session that is to start first.
    pub new_turn: Option<&'a NewTurn>,
    pub holder: Option<Holder>,
    /// For a workspace that can move, what its worker takes it to be. The step is refused if it has moved.
    pub fence: Option<Fence>,
    /// Whether it starts an attempt that may change such a workspace.
    pub changes_files: bool,
    /// What the decision to start rests on. The step is refused if these are out of date, or the lease is not held.
    pub decided_on: Option<Versions>,
    pub starts_attempt: Option<i32>,
    pub ends_attempt: Option<i32>,
    /// What the ended attempt gave, if the call goes on.
    pub attempt_output: Option<&'a str>,
    pub events: &'a [NewEvent],
    /// What the call's earlier steps have logged of its output.
    pub printed: &'a Printed,
}

impl<'a> Step<'a> {
    pub fn to(call: &'a Call, events: &'a [NewEvent]) -> Self {
        Self {
            id: rand::random(),
            call,
            first: None,
            action: None,
            new_turn: None,
            holder: None,
            fence: None,
            changes_files: false,
            decided_on: None,
            starts_attempt: None,
            ends_attempt: None,
            attempt_output: None,
            events,
            printed: Printed::NOTHING,
        }
    }
}

/// Whether a step was stored, or else why not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Stepped {
    Done,
    /// Another process has stored or ended this call.
    Taken,
    /// The session has been deleted.
    Deleted,
    /// A denial, an expiry, an abort or a stop has ruled out any further attempt.
    Refused,
    /// The grants or the rules have changed since the decision.
    Stale,
    NoLease,
    /// The workspace is now another worker's.
    Moved,
}

impl Store {
    /// Commits a step, and waits for the database for as long as that takes.
    pub async fn step(&self, step: &Step<'_>) -> Result<Stepped> {
        let row = Arc::new(StepRow::of(step));
        let Written { stepped, changed } = retry_while_unavailable(|| self.send_step(&row)).await?;
        for session in changed {
            self.bus.publish(Hint::Session(session));
        }
        if stepped == Stepped::Done && (!step.events.is_empty() || step.new_turn.is_some()) {
            self.bus.publish(Hint::Events(step.call.session_id));
        }
        Ok(stepped)
    }

    /// Sends steps in one statement, on a connection that is kept for that.
    pub(super) async fn send_rows(&self, rows: &[&StepRow]) -> Result<Vec<Option<Written>>> {
        let kept = std::iter::from_fn(|| self.hot.lock().pop()).find(|kept| kept.is_current());
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.pool.acquire().await?,
        };
        let written = step_rows::write(&mut *connection, rows).await?;
        connection.shrink_buffers();
        let mut hot = self.hot.lock();
        if hot.len() < self.pool.options().get_max_connections() as usize / 2 {
            hot.push(connection);
        }
        Ok(written)
    }
}

impl Transaction<'_> {
    pub(super) async fn step(&mut self, step: &Step<'_>) -> Result<Stepped> {
        let Written { stepped, changed } =
            Written::only(step_rows::write(&mut *self.sql, &[&StepRow::of(step)]).await?)?;
        self.hints.extend(changed.into_iter().map(Hint::Session));
        Ok(stepped)
    }
}
