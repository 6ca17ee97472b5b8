//! A call made over MCP. One that waits for a person outlives its request, as a task or as a handle.

use std::time::Duration;

use rmcp::{
    RoleServer,
    model::{
        CallToolResponse, CreateTaskResult, DetailedTask, ProgressNotificationParam, Task, TaskPayload, TaskStatus,
    },
    service::RequestContext,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, sleep_until};
use tollgate_core::{
    ops::CallGroup,
    worker::{FoundCall, LiveCall},
};
use tollgate_model::{ApprovalStatus, Call, CallId, CallScope, CallStatus, Error, Result, ToolCallId};
use tollgate_tools::{MCP_WAIT_TOOL, ToolCall};

use super::service::Endpoint;

const ID_PREFIX: &str = "mcp-";
const DEFAULT_WAIT_SECONDS: f64 = 25.0;
/// The longest wait. Many clients give up after a minute.
const MAX_WAIT_SECONDS: f64 = 50.0;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub(super) fn wait_tool() -> Value {
    let seconds =
        json!({"type": "number", "description": "The longest wait. Defaults to 25; give less if this call times out."});
    json!({
        "name": MCP_WAIT_TOOL,
        "description": "Waits for a call that was left waiting for a reviewer, and returns its result.",
        "inputSchema": {"type": "object", "properties": {"call_id": {"type": "string"}, "seconds": seconds}, "required": ["call_id"]},
        "annotations": {"readOnlyHint": true},
    })
}

pub(super) fn typed<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(Error::internal)
}

fn item<T: DeserializeOwned>(call: &Call) -> Result<T> {
    serde_json::from_str(call.item.as_ref().map_or("null", |item| item.get())).map_err(Error::internal)
}

fn waits_for_someone(status: CallStatus) -> bool {
    matches!(status, CallStatus::AwaitingApproval | CallStatus::AwaitingClient)
}

impl Endpoint {
    /// The `call_id` for a request. Request ids are unique only within one client, so `None` if the client has no id.
    fn id_of_request(&self, request_id: &Value) -> Option<String> {
        let digest =
            Sha256::new().chain_update(self.client_id.as_ref()?).chain_update(format!("\n{request_id}")).finalize();
        Some(format!("{ID_PREFIX}{}", hex::encode(&digest[..16])))
    }

    /// The id of the call that has this `call_id`. Only calls made over MCP count: others' items are in other dialects.
    fn id_of(&self, call_id: &str) -> Result<CallId> {
        if !call_id.starts_with(ID_PREFIX) {
            return Err(Error::no_such("MCP call", call_id));
        }
        Ok(CallId::derive(self.session.id, CallScope::Session, &ToolCallId::try_from(call_id.to_owned())?, 0))
    }

    /// Cancels the call that a request made. A notification has no answer, so one for an unknown request is ignored.
    pub async fn cancel_request(&self, request_id: &Value) {
        if let Some(Ok(id)) = self.id_of_request(request_id).map(|call_id| self.id_of(&call_id)) {
            let _ = self.cancel(id).await;
        }
    }

    pub async fn cancel(&self, id: CallId) -> Result<()> {
        self.ops.cancel_call(&ToolCallId::try_from(id.to_string())?).await.map(drop)
    }

    pub async fn stored(&self, call_id: &str) -> Result<Call> {
        self.app.store.call(self.session.id, self.id_of(call_id)?).await
    }

    pub async fn call(
        &self,
        name: &str,
        arguments: Value,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse> {
        let fresh = || format!("{ID_PREFIX}{}", uuid::Uuid::now_v7().simple());
        let body = ToolCall::mcp_body(&self.id_of_request(&json!(context.id)).unwrap_or_else(fresh), name, arguments);
        let live = match self.ops.submit_call(&body, &CallGroup::default()).await?.call {
            FoundCall::Live(call) => call,
            FoundCall::Stored(call) => return self.result_or_handle(&call).await,
        };

        let has_tasks = context.client_capabilities().is_some_and(|client| client.supports_tasks());
        let wait_until = Instant::now() + if has_tasks { Duration::ZERO } else { self.wait };
        let mut progress = live.progress.subscribe();
        let needs_a_handle = async {
            sleep_until(wait_until).await;
            let _ = progress.wait_for(|now| waits_for_someone(now.status())).await;
        };
        let call = self.wait_with_progress(&live, needs_a_handle, context).await?;
        // Revisions with a handshake cancel by notification, and say that a lost connection cancels nothing.
        if context.ct.is_cancelled() && context.protocol_version().is_some_and(|version| !version.has_initialize()) {
            self.cancel(live.id).await?;
        }
        if has_tasks && !call.status.is_final() {
            return Ok(CallToolResponse::Task(CreateTaskResult::new(self.task(&call).await?.task)));
        }
        self.result_or_handle(&call).await
    }

    /// Runs the wait tool. Giving up on this wait leaves the call as it is.
    pub async fn wait_again(
        &self,
        arguments: &Value,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse> {
        let seconds = arguments["seconds"].as_f64().unwrap_or(DEFAULT_WAIT_SECONDS).clamp(0.0, MAX_WAIT_SECONDS);
        let id = arguments["call_id"].as_str().ok_or_else(|| Error::Invalid("`call_id` must be a string".into()))?;
        let call = match self.session.call(self.id_of(id)?) {
            Some(live) => self.wait_with_progress(&live, sleep(Duration::from_secs_f64(seconds)), context).await?,
            None => self.stored(id).await?,
        };
        self.result_or_handle(&call).await
    }

    /// Reports progress until the call is final, `timeout` ends, or nobody is left to answer to.
    async fn wait_with_progress(
        &self,
        live: &LiveCall,
        timeout: impl Future<Output = ()>,
        context: &RequestContext<RoleServer>,
    ) -> Result<Call> {
        let report = async {
            let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
            for count in 1_u32.. {
                sleep(PROGRESS_EVERY).await;
                let status = live.progress.borrow().status();
                let progress =
                    ProgressNotificationParam::new(token.clone(), count.into()).with_message(status.to_string());
                let _ = context.peer.notify_progress(progress).await;
            }
        };
        self.ops.visit().end();
        live.wait(async {
            tokio::select! {
                () = timeout => {}
                () = report => {}
                () = context.ct.cancelled() => {}
                () = self.app.stopping.cancelled() => {}
            }
        })
        .await
    }

    async fn result_or_handle(&self, call: &Call) -> Result<CallToolResponse> {
        if call.status.is_final() {
            return item(call).map(CallToolResponse::Complete);
        }
        let (id, url) = (&call.call_id, self.pending_url(call).await?);
        let state = describe(url.as_deref());
        let text =
            format!("{state} Do not repeat the call: use {MCP_WAIT_TOOL} with call_id \"{id}\" to get its result.");
        // Many clients show a model only the structured content.
        let structured = json!({"call_id": id, "status": call.status, "approval_url": url, "message": text});
        let handle = json!({"content": [{"type": "text", "text": text}], "structuredContent": structured});
        typed(handle).map(CallToolResponse::Complete)
    }

    pub async fn task(&self, call: &Call) -> Result<DetailedTask> {
        let updated = call.finished_at.unwrap_or(call.created_at);
        let task =
            Task::new(call.call_id.as_str(), TaskStatus::Working, call.created_at.to_rfc3339(), updated.to_rfc3339());
        Ok(match call.status {
            CallStatus::Cancelled => DetailedTask::new(task, TaskPayload::Cancelled),
            status if status.is_final() => {
                let mut result: Value = item(call)?;
                result["resultType"] = json!("complete");
                DetailedTask::new(task, TaskPayload::Completed { result: typed(result)? })
            }
            _ => DetailedTask::new(
                task.with_status_message(describe(self.pending_url(call).await?.as_deref()))
                    .with_poll_interval_ms(1000),
                TaskPayload::Working,
            ),
        })
    }

    /// The link to the question that a call is waiting on.
    async fn pending_url(&self, call: &Call) -> Result<Option<String>> {
        let Some(&id) = call.approval_ids.last() else { return Ok(None) };
        let approval = self.app.store.approval_seen_by(id, &self.ops.ops.caller).await?;
        Ok((approval.status == ApprovalStatus::Pending).then(|| approval.url.to_string()))
    }
}

fn describe(pending_url: Option<&str>) -> String {
    match pending_url {
        Some(url) => format!("The call is waiting for a reviewer, at {url} ."),
        None => "The call has not finished yet.".to_owned(),
    }
}
