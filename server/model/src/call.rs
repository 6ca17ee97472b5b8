//! A tool call, as clients see it.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{ApprovalId, CallId, CallRef, Decider, ResponseId, SessionId, ToolCallId, TurnId, text_enum};

text_enum!(CallStatus {
    Queued = "queued",
    AwaitingApproval = "awaiting_approval",
    AwaitingClient = "awaiting_client",
    Running = "running",
    Completed = "completed",
    Failed = "failed",
    Rejected = "rejected",
    Cancelled = "cancelled",
    Interrupted = "interrupted",
});

impl CallStatus {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::AwaitingApproval | Self::AwaitingClient | Self::Running)
    }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Call {
    /// Unique, unlike `call_id`. Every `/calls/{call_id}` route accepts it.
    pub id: CallId,
    pub call_id: ToolCallId,
    pub response_id: Option<ResponseId>,
    pub session_id: SessionId,
    pub turn_id: Option<TurnId>,
    /// The call that made this one.
    pub parent_call_id: Option<ToolCallId>,
    pub tool: String,
    /// The start of its command, or the like.
    pub summary: String,
    pub status: CallStatus,
    pub approval_ids: Vec<ApprovalId>,
    pub decided_by: Option<Decider>,
    /// Once final: what to append to the conversation, in the dialect of the request.
    #[schema(value_type = Option<Object>)]
    pub item: Option<Box<RawValue>>,
    /// Once final: the outcome, for programs.
    #[schema(value_type = Option<Object>)]
    pub result: Option<Box<RawValue>>,
    pub created_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// The post that this answers repeats an earlier one, and so started nothing.
    pub replayed: bool,
    /// Its place in the order of calls. It is zero until read back from the store.
    #[serde(skip)]
    pub number: i64,
}

impl Call {
    /// The length of its item and its result, as JSON.
    pub fn result_bytes(&self) -> usize {
        self.item.iter().chain(&self.result).map(|json| json.get().len()).sum()
    }

    pub fn reference(&self) -> CallRef {
        CallRef { call: Some(self.id), call_id: self.call_id.clone() }
    }
}

text_enum!(OutputStream { Stdout = "stdout", Stderr = "stderr" });
