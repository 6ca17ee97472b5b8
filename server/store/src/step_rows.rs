//! A step as the SQL function `step_calls` takes it, and the one statement that writes a call's status.

use sqlx::{PgExecutor, query};
use tollgate_model::{Error, Result, SessionId, Time};
use uuid::Uuid;

use super::{
    documents::{CommandOutcome, encode},
    packing::{Dictionary, pack},
    rows::NewRows,
    steps::{Step, Stepped},
    storable,
};

/// The SQL type `call_step`, field by field.
#[derive(sqlx::Type)]
#[sqlx(type_name = "call_step")]
pub(super) struct StepRow {
    session: Uuid,
    call: Uuid,
    step: i64,
    status: String,
    approvals: Vec<Uuid>,
    call_id: String,
    response: Option<String>,
    turn: Option<String>,
    parent: Option<String>,
    submitted_by: Option<String>,
    mode: Option<String>,
    tool: String,
    request: Option<Vec<u8>>,
    summary: String,
    action: Option<Vec<u8>>,
    is_command: Option<bool>,
    decided_by: Option<String>,
    node: Option<Uuid>,
    lease: Option<Uuid>,
    version: Option<i64>,
    rules_version: Option<i64>,
    starts: Option<i32>,
    ends: Option<i32>,
    output: Option<String>,
    result: Option<Vec<u8>>,
    result_bytes: Option<i32>,
    is_quoted: bool,
    outcome: Option<String>,
    exit_code: Option<i32>,
    created: Time,
    finished: Option<Time>,
    types: Vec<String>,
    data: Vec<String>,
    workspace: Option<Uuid>,
    epoch: Option<i32>,
    changing_call: Option<Uuid>,
    new_turn: Option<String>,
    turn_number: Option<i64>,
    turn_event: Option<String>,
}

/// What the store made of a step.
pub(super) struct Written {
    pub stepped: Stepped,
    /// The sessions that lost a grant, because the step began a turn.
    pub changed: Vec<SessionId>,
}

impl Written {
    /// The answer to a step that was sent alone, and so has waited for its session.
    pub fn only(mut all: Vec<Option<Self>>) -> Result<Self> {
        all.pop().flatten().ok_or_else(|| Error::internal("the database did not take a step"))
    }
}

impl StepRow {
    pub fn of(step: &Step<'_>) -> Self {
        let Step { call, first, action, holder, decided_on, events, printed, fence, new_turn, .. } = *step;
        let (item, result) = (call.item.as_ref().map(|it| it.get()), call.result.as_ref().map(|it| it.get()));
        let CommandOutcome { outcome, exit_code } = result.map(CommandOutcome::of).unwrap_or_default();
        let mut decided_by = call.decided_by.as_ref().map(encode);
        let ending = item.zip(result);
        let packed_result = ending.map(|(item, result)| {
            // It moves into the result, and the empty text that stays here clears its column.
            let decided_by = decided_by.as_mut().map(std::mem::take).unwrap_or_default();
            printed.pack(events, item, result, &decided_by)
        });
        let NewRows { types, data } = NewRows::of(events);
        Self {
            session: call.session_id.0,
            call: call.id.0,
            step: step.id,
            status: call.status.as_str().to_owned(),
            approvals: call.approval_ids.iter().map(|id| id.0).collect(),
            call_id: call.call_id.to_string(),
            response: call.response_id.as_ref().map(ToString::to_string),
            turn: call.turn_id.as_ref().map(ToString::to_string),
            parent: call.parent_call_id.as_ref().map(ToString::to_string),
            submitted_by: first.map(|first| first.submitted_by.clone()),
            mode: first.map(|first| first.mode.as_str().to_owned()),
            tool: storable(&call.tool),
            request: first.map(|first| pack(Dictionary::Request, &[&first.request])),
            summary: storable(&call.summary),
            action: action.map(|action| pack(Dictionary::Action, &[&action.document])),
            is_command: action.map(|action| action.is_command),
            decided_by,
            node: holder.map(|holder| holder.id.0),
            lease: holder.map(|holder| holder.lease),
            version: decided_on.map(|versions| versions.session),
            rules_version: decided_on.map(|versions| versions.rules),
            starts: step.starts_attempt,
            ends: step.ends_attempt,
            output: step.attempt_output.map(str::to_owned),
            result: packed_result,
            result_bytes: ending.map(|(item, result)| (item.len() + result.len()) as i32),
            is_quoted: printed.takes(events),
            outcome: outcome.map(str::to_owned),
            exit_code,
            created: call.created_at,
            finished: call.finished_at,
            types,
            data,
            workspace: fence.map(|fence| fence.workspace.0),
            epoch: fence.map(|fence| fence.epoch),
            changing_call: step.changes_files.then_some(call.id.0),
            new_turn: new_turn.map(|turn| turn.id.to_string()),
            turn_number: new_turn.map(|turn| turn.number),
            turn_event: new_turn.map(|turn| turn.event()),
        }
    }

    /// The session whose lock the step takes first.
    pub fn first_lock(&self) -> SessionId {
        self.workspace.unwrap_or(self.session).into()
    }

    /// The size of the fields that can be large.
    pub fn bytes(&self) -> usize {
        let packed = [&self.request, &self.action, &self.result].into_iter().flatten().map(Vec::len);
        packed.chain(self.data.iter().chain(&self.output).map(String::len)).sum()
    }
}

/// Stores the steps, and answers for each. `None` stands for one of several whose session was locked.
pub(super) async fn write(sql: impl PgExecutor<'_>, rows: &[&StepRow]) -> Result<Vec<Option<Written>>> {
    let steps = query! {
        r#"select nullif(stepped, 'busy') as "stepped: Stepped", changed as "changed!: Vec<SessionId>"
             from step_calls($1)"#,
        rows as _,
    };
    let answers = steps.fetch_all(sql).await?.into_iter();
    Ok(answers.map(|row| row.stepped.map(|stepped| Written { stepped, changed: row.changed })).collect())
}
