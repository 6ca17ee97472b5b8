//! `/v1/sessions/{id}/calls` and `/batches`.

use std::time::Duration;

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::time::Instant;
use tollgate_core::{
    handlers::extensions::ToolResult,
    ops::{BatchCall, CallGroup, Node, Ops, SessionOps},
    orchestrator::Submitted,
};
use tollgate_model::{Call, Error, Principal, ResponseId, Result, SessionId, ToolCallId, TurnId, to_json};
use utoipa::IntoParams;

use super::{
    App,
    bodies::{off_runtime_if_large, read_submission},
    extract::{Json, Path, Query, Seen, parse_json},
    list::{List, Paging},
};

/// How long a request that changes a call waits for it to end, unless it says.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);

/// A session's id, and a call's unique `id` or a `call_id`, which means the newest call that has it.
pub(super) type CallPath = Path<(SessionId, ToolCallId)>;
type Answer<T> = Result<(StatusCode, Json<T>)>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Waiting {
    /// Seconds to wait for a final status: 30 unless given when posting, and 0 when reading.
    #[param(minimum = 0)]
    wait: Option<f64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InTurn {
    /// A new id ends the previous turn; none continues it.
    turn_id: Option<String>,
    /// The id of the model response that the calls came from. A `call_id` need only be unique within it.
    response_id: Option<String>,
}

impl Waiting {
    pub(super) fn deadline(&self, node: &Node, default: Duration) -> Result<Instant> {
        let seconds = self.wait.unwrap_or(default.as_secs_f64());
        if seconds.is_nan() || seconds < 0.0 {
            return Err(Error::Invalid("wait must be a number of seconds, 0 or more".into()));
        }
        Ok(Instant::now() + Duration::from_secs_f64(seconds.min(node.config.get().limits.wait_seconds as f64)))
    }
}

impl InTurn {
    fn group(self) -> Result<CallGroup> {
        Ok(CallGroup {
            turn: self.turn_id.filter(|id| !id.is_empty()).map(TurnId::try_from).transpose()?,
            response: self.response_id.filter(|id| !id.is_empty()).map(ResponseId::try_from).transpose()?,
        })
    }
}

fn status(is_final: bool) -> StatusCode {
    if is_final { StatusCode::OK } else { StatusCode::ACCEPTED }
}

fn answer(call: Call) -> Answer<Call> {
    Ok((status(call.status.is_final()), Json(call)))
}

/// Post the model's tool call, unchanged
///
/// Posting the same `call_id` with the same body again returns the same call, so a client repeats until it gets 200.
///
/// Repeat a post as you first sent it. A known `call_id` with another `response_id` is a new call. With the same
/// `response_id`, or none, and another body it is a 409, and so it is with no `response_id` under another `turn_id`. An
/// id may have 8 KiB. A tool's arguments may nest 64 levels deep, and deeper ones fail the call. A result that nests
/// deeper is kept as JSON text.
///
/// `{"type": "tollgate.program_call", "call_id", "name", "arguments"}` is a call in no provider's format. Its `item`
/// has `output`, `success` and, for a command, `exit_code` or the `session_id` of a process that still runs.
///
/// A provider that refuses one item refuses every later request too, so `item` is made to fit. An image that is
/// mislabelled, over 5 MB as Base64, or over 2,000 px (5,000 px for the Responses API) becomes one that fits, and
/// `result` keeps the original. A damaged image, or one past the 20th of a result, becomes a note. For Anthropic an
/// empty error reads `The tool reported an error.`, and one that holds an image has `is_error` false. A call whose
/// `status` is `incomplete`, or whose name is empty, fails. A `shell_call` that the provider ran in its own container
/// is a 400.
#[utoipa::path(post, path = "/v1/sessions/{id}/calls", operation_id = "submit_call",
    params(("id" = SessionId, Path), Waiting, InTurn),
    request_body(content = Object,
        description = "A Responses API item, a Chat Completions tool call, an Anthropic `tool_use` block or a `tollgate.program_call`",
        example = json!({"type": "function_call", "call_id": "c1", "name": "shell", "arguments": "{\"command\":[\"ls\"]}"})),
    responses((status = 200, description = "Final", body = Call), (status = 202, description = "Not final yet", body = Call)))]
pub(super) async fn submit(session: SessionOps, turn: Query<InTurn>, wait: Query<Waiting>, body: Body) -> Answer<Call> {
    let (group, deadline) = (turn.0.group()?, wait.0.deadline(&session.ops.node, DEFAULT_WAIT)?);
    let body = read_submission(&session.ops, body).await?;
    let submit = async { session.submit_call(&parse_json(&body)?, &group).await };
    let Submitted { call, replayed } = off_runtime_if_large(&body, submit).await?;
    drop(body);
    answer(Call { replayed, ..session.wait(call, deadline).await? })
}

/// Post all the calls of one model response
///
/// It takes up to 256 calls, and skips the items that are not tool calls, or that the provider ran itself. Empty ids
/// are told apart by their position, so a repeat must keep that and its `response_id`. A batch that is refused part-way
/// (409, 429, 503) may have started its earlier items. It can be posted again, and those do not run twice.
///
/// A session's calls run in parallel, except that some wait for an earlier call to end:
///
/// | This call | Waits for earlier | Posted |
/// |---|---|---|
/// | A command, an edit, or a look at the files | edits | at any time |
/// | An edit | `view` calls of the text editor | at any time |
/// | A `bash` command | `bash` commands | at any time |
/// | An edit | commands, scripts and input to a process | in its batch |
/// | `write_stdin` | input to the same process | in its batch |
/// | A sub-agent tool | calls that spawn, message or close an agent | in its batch |
///
/// A command that only calls `apply_patch` counts as an edit.
#[utoipa::path(post, path = "/v1/sessions/{id}/batches", operation_id = "submit_batch",
    params(("id" = SessionId, Path), Waiting, InTurn),
    request_body(content = Vec<Object>, description = "Items that are not tool calls are skipped"),
    responses((status = 200, description = "All final, in order", body = List<Call>),
        (status = 202, description = "Some are not final yet", body = List<Call>)))]
pub(super) async fn submit_batch(
    session: SessionOps,
    turn: Query<InTurn>,
    wait: Query<Waiting>,
    body: Body,
) -> Result<Response> {
    let (group, deadline) = (turn.0.group()?, wait.0.deadline(&session.ops.node, DEFAULT_WAIT)?);
    let body = read_submission(&session.ops, body).await?;
    let submit = async { session.submit_batch(&parse_json(&body)?, &group).await };
    let mut batch = off_runtime_if_large(&body, submit).await?;
    drop(body);
    session.wait_for_batch(&mut batch, deadline).await?;
    let status = status(batch.iter().all(BatchCall::is_final));
    if !batch.iter().all(BatchCall::is_at_hand) {
        return Ok((status, [(header::CONTENT_TYPE, "application/json")], one_by_one(session, batch)).into_response());
    }
    let calls: Vec<_> = stream::iter(batch).then(|call| session.read_batch_call(call)).try_collect().await?;
    Ok((status, List::whole(calls)).into_response())
}

/// A batch as a [`List`], each of whose calls is read only once the client has taken the one before.
fn one_by_one(session: SessionOps, batch: Vec<BatchCall>) -> Body {
    let memory = session.ops.node.memory_of(&session.ops.caller);
    let calls = stream::iter(batch).enumerate().then(move |(position, call)| {
        let (session, memory) = (session.clone(), memory.clone());
        async move {
            let mut json = to_json(&session.read_batch_call(call).await.map_err(std::io::Error::other)?);
            if position > 0 {
                json.insert(0, ',');
            }
            std::io::Result::Ok(memory.until_sent(json.into()))
        }
    });
    let fixed = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    Body::from_stream(fixed(r#"{"data":["#).chain(calls.try_flatten()).chain(fixed(r#"],"next":null}"#)))
}

/// List a session's calls
///
/// They come in the order of posting. One that was first stored after you began to page comes after those that were
/// there, so following `next`, or asking again with your last cursor, skips none.
#[utoipa::path(get, path = "/v1/sessions/{id}/calls", operation_id = "list_calls", params(("id" = SessionId, Path), Paging),
    responses((status = 200, description = "Oldest first", body = List<Call>)))]
pub(super) async fn list(
    app: App,
    caller: Principal,
    Seen(session): Seen,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Call>>> {
    let page = paging.page()?;
    let _room = app.memory_of(&caller).work_on_a_page().await;
    let Json(List { data, next }) = List::of(app.store.calls(session.id, page).await?, page, |(_, place)| *place);
    Ok(Json(List { data: data.into_iter().map(|(call, _)| call).collect(), next }))
}

/// Get a call
#[utoipa::path(get, path = "/v1/sessions/{id}/calls/{call_id}", operation_id = "get_call",
    params(("id" = SessionId, Path), ("call_id" = ToolCallId, Path, description = "Or the call's unique `id`"), Waiting),
    responses((status = 200, description = "Final", body = Call), (status = 202, description = "Not final yet", body = Call)))]
pub(super) async fn show(ops: Ops, Path((id, name)): CallPath, Query(wait): Query<Waiting>) -> Answer<Call> {
    answer(ops.await_call(id, &name, wait.deadline(&ops.node, Duration::ZERO)?).await?)
}

/// Cancel a call, killing its whole process tree
#[utoipa::path(post, path = "/v1/sessions/{id}/calls/{call_id}/cancel", operation_id = "cancel_call",
    params(("id" = SessionId, Path), ("call_id" = ToolCallId, Path, description = "Or the call's unique `id`")),
    responses((status = 200, description = "Final: cancelled, unless it had ended", body = Call),
        (status = 202, description = "It is still stopping", body = Call)))]
pub(super) async fn cancel(session: SessionOps, Path((_, name)): CallPath) -> Answer<Call> {
    let call = session.cancel_call(&name).await?;
    answer(session.wait(call, Instant::now() + DEFAULT_WAIT).await?)
}

/// Give the result of a call that is `awaiting_client`
///
/// Posting the same result again changes nothing.
///
/// Another result, or one for a call in another status, is a 409. If your model repeats its call ids, post to the
/// call's unique `id`, since a `call_id` means the newest.
#[utoipa::path(post, path = "/v1/sessions/{id}/calls/{call_id}/result", operation_id = "post_call_result",
    params(("id" = SessionId, Path), ("call_id" = ToolCallId, Path, description = "Or the call's unique `id`")), request_body = ToolResult,
    responses((status = 200, description = "Final", body = Call), (status = 202, description = "Its hooks still run", body = Call)))]
pub(super) async fn give_result(
    session: SessionOps,
    Path((_, name)): CallPath,
    result: Json<ToolResult>,
) -> Answer<Call> {
    let call = session.give_result(name, result.0).await?;
    answer(session.wait(call, Instant::now() + DEFAULT_WAIT).await?)
}
