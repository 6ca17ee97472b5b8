//! Writes a call's life: each step is one commit, and repeating a step changes nothing.

use sqlx::{Connection, PgExecutor};
use tollgate_model::{Action, Call, NewEvent, Result};
use tollgate_policy::AskForApproval;

use super::{
    Store,
    bus::Hint,
    documents::{CommandOutcome, encode},
    nodes::Holder,
    packing::{Dictionary, pack},
    results::Printed,
    retry_while_unavailable,
    rows::NewRows,
    saves::Fence,
    storable,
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
    document: String,
    is_command: bool,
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
        let stepped = retry_while_unavailable(|| self.try_step(step)).await?;
        if stepped == Stepped::Done && !step.events.is_empty() {
            self.bus.publish(Hint::Events(step.call.session_id));
        }
        Ok(stepped)
    }

    async fn try_step(&self, step: &Step<'_>) -> Result<Stepped> {
        let kept = std::iter::from_fn(|| self.hot.lock().pop()).find(|kept| kept.is_current());
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.pool.acquire().await?,
        };
        let stepped = write(&mut *connection, step).await?;
        connection.shrink_buffers();
        let mut hot = self.hot.lock();
        if hot.len() < self.pool.options().get_max_connections() as usize / 2 {
            hot.push(connection);
        }
        Ok(stepped)
    }
}

/// The one statement that writes a call's status.
pub(super) async fn write(executor: impl PgExecutor<'_>, step: &Step<'_>) -> Result<Stepped> {
    let Step { call, first, action, holder, decided_on, events, printed, .. } = *step;
    let (item, result) = (call.item.as_ref().map(|item| item.get()), call.result.as_ref().map(|result| result.get()));
    let CommandOutcome { outcome, exit_code } = result.map(CommandOutcome::of).unwrap_or_default();
    let mut decided_by = call.decided_by.as_ref().map(encode);
    let ending = item.zip(result);
    let packed_result = ending.map(|(item, result)| {
        // It moves into the result, and the empty text that stays here clears its column.
        let decided_by = decided_by.as_mut().map(std::mem::take).unwrap_or_default();
        printed.pack(events, item, result, &decided_by)
    });
    let rows = NewRows::of(events);
    let stepped = sqlx::query_scalar! {
        r#"select case when $34::uuid is not null and not hold_workspace($34, $35, $1, $36, null) then 'moved'
             else step_call($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20,
                            $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33) end as "stepped!: Stepped""#,
        call.session_id.0, call.id.0, step.id, call.status.as_str(), call.approval_ids as _,
        call.call_id.as_str(), call.response_id as _, call.turn_id as _, call.parent_call_id as _,
        first.map(|first| &first.submitted_by), first.map(|first| first.mode.as_str()), storable(&call.tool),
        first.map(|first| pack(Dictionary::Request, &[&first.request])), storable(&call.summary),
        action.map(|action| pack(Dictionary::Action, &[&action.document])),
        action.map(|action| action.is_command), decided_by,
        holder.map(|holder| holder.id.0), holder.map(|holder| holder.lease),
        decided_on.map(|versions| versions.session), decided_on.map(|versions| versions.rules),
        step.starts_attempt, step.ends_attempt, step.attempt_output,
        packed_result, ending.map(|(item, result)| (item.len() + result.len()) as i32), printed.takes(events),
        outcome, exit_code, call.created_at, call.finished_at, &rows.types, &rows.data,
        step.fence.map(|fence| fence.workspace.0), step.fence.map(|fence| fence.epoch), step.changes_files.then_some(call.id.0),
    };
    Ok(stepped.fetch_one(executor).await?)
}
