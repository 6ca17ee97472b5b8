//! Takes in a posted call: tells a repeat from a new call before anything runs, and starts the new one.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tollgate_model::{
    Call, CallId, CallScope, CallStatus, Error, ResponseId, Result, SessionId, ToolCallId, TurnId, config::quota::Pool,
};
use tollgate_store::{Store, documents, steps::Submission};
use tollgate_tools::{ToolCall, parse_call};

use super::{
    ToolOrchestrator, disk,
    journal::Journal,
    machine::Phase,
    runner::{COPIES_OF_A_REQUEST, CallRunner},
};
use crate::{
    code_mode::NestedCalls,
    order::Position,
    quota::{Memory, Priority, SMALL_BYTES},
    worker::{FoundCall, KnownCalls, LiveCall, LiveSession},
};

/// A call as it arrives.
pub struct Posted<'a> {
    pub request: ToolCall,
    /// What `request` was parsed from.
    pub body: &'a Value,
    pub turn: Option<&'a TurnId>,
    pub response: Option<&'a ResponseId>,
    pub place: BatchPlace<'a>,
    /// The id of the principal that posted it.
    pub submitted_by: &'a str,
    /// The call whose script made this one.
    pub parent: Option<&'a LiveCall>,
}

/// Where a call stands in its batch. The default is for a call that was posted alone.
#[derive(Default)]
pub struct BatchPlace<'a> {
    pub position: usize,
    /// The first unfinished call of the batch, unless it is that one.
    pub follows: Option<&'a LiveCall>,
    pub memory: Option<BatchMemory>,
}

/// What a call of a batch counts as in the server's memory.
#[derive(Clone, Copy)]
pub struct BatchMemory {
    pub own: usize,
    /// What the batch still has to find room for. Its first new call asks for all, so that no later one is refused.
    pub to_find: usize,
}

/// What a call counts as in the server's memory, from the length of its request.
pub fn memory_of_request(bytes: usize) -> usize {
    let held = COPIES_OF_A_REQUEST * bytes;
    if held > SMALL_BYTES { held } else { 0 }
}

/// The call that a post started or repeated.
pub struct Submitted {
    pub call: FoundCall,
    pub replayed: bool,
}

impl Submitted {
    pub fn repeat(stored: Call) -> Self {
        Self { call: FoundCall::Stored(Box::new(stored)), replayed: true }
    }
}

pub fn parse(body: &Value) -> Result<ToolCall> {
    parse_call(body).map_err(|error| Error::Invalid(error.to_string()))
}

impl Posted<'_> {
    fn call_id(&self) -> Result<ToolCallId> {
        ToolCallId::try_from(self.request.call_id.clone())
    }

    fn id(&self, session: SessionId) -> Result<CallId> {
        let scope = match (self.parent, self.response) {
            (Some(parent), _) => CallScope::Parent(parent.id),
            (None, Some(response)) => CallScope::Response(response),
            (None, None) => CallScope::Session,
        };
        Ok(CallId::derive(session, scope, &self.call_id()?, self.place.position))
    }

    /// The stored call that this post repeats, if there is one.
    pub async fn stored_repeat(&self, store: &Store, session: SessionId) -> Result<Option<Call>> {
        self.stored_repeat_of(store, session, self.id(session)?).await
    }

    async fn stored_repeat_of(&self, store: &Store, session: SessionId, id: CallId) -> Result<Option<Call>> {
        let Some((call, body)) = store.call_with_request(session, id).await? else { return Ok(None) };
        let request = parse(&body)?;
        self.check_repeats(&request, call.turn_id.as_ref())?;
        Ok(Some(call))
    }

    /// Refuses a post that has the id of an earlier call, but is not that call.
    fn check_repeats(&self, earlier: &ToolCall, turn: Option<&TurnId>) -> Result<()> {
        const ADVICE: &str = "if this is a new call, pass the id of the model's response as response_id";
        let id = &self.request.call_id;
        let why = match (self.response, *earlier == self.request) {
            (Some(_), true) => return Ok(()),
            (Some(response), false) => {
                format!("the call_id {id:?} of the response {response} was already posted with another body")
            }
            (None, true) if self.turn.is_none() || self.turn == turn => return Ok(()),
            (None, true) => format!("the call_id {id:?} was already posted in another turn; {ADVICE}"),
            (None, false) => format!("the call_id {id:?} was already posted with another body; {ADVICE}"),
        };
        Err(Error::Conflict(why))
    }

    fn live_repeat(&self, session: &LiveSession, id: CallId) -> Result<Option<Submitted>> {
        let Some(call) = session.call(id) else { return Ok(None) };
        self.check_repeats(&call.request, call.turn_id.as_ref())?;
        Ok(Some(Submitted { call: FoundCall::Live(call), replayed: true }))
    }

    /// The call that this post repeats: the one with its id or, if it names no response, the newest with its `call_id`.
    async fn repeat(&self, session: &LiveSession, known: &KnownCalls, id: CallId) -> Result<Option<Submitted>> {
        let repeat = self.repeat_of(session, known, id).await?;
        let names_no_scope = self.response.is_none() && self.parent.is_none() && !self.request.call_id.is_empty();
        if repeat.is_some() || !names_no_scope || !known.may_have_responses() {
            return Ok(repeat);
        }
        match session.call_named(&self.call_id()?).await {
            Ok(newest) => self.repeat_of(session, known, newest.id()).await,
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn repeat_of(&self, session: &LiveSession, known: &KnownCalls, id: CallId) -> Result<Option<Submitted>> {
        if let Some(repeat) = self.live_repeat(session, id)? {
            return Ok(Some(repeat));
        }
        if !known.may_have(id) {
            return Ok(None);
        }
        Ok(self.stored_repeat_of(&session.worker.store, session.id, id).await?.map(Submitted::repeat))
    }
}

impl ToolOrchestrator {
    /// Starts a call, or finds the one that it repeats. A started call goes on whatever becomes of the caller.
    pub async fn submit(self: &Arc<Self>, session: &Arc<LiveSession>, posted: Posted<'_>) -> Result<Submitted> {
        let id = posted.id(session.id)?;
        // A client that is waiting for its call should not queue behind a post that waits for the database.
        if let Some(repeat) = posted.live_repeat(session, id)? {
            return Ok(repeat);
        }
        let mut known = session.known_calls.lock().await;
        known.read(session).await?;
        if let Some(repeat) = posted.repeat(session, &known, id).await? {
            return Ok(repeat);
        }

        let permit = self.worker.quotas.take(Pool::UnfinishedCalls, &session.account, Priority::Ordinary)?;
        session.check_room_for_call()?;
        let request = documents::encode(posted.body);
        disk::check_request(session, request.len())?;
        let mut holding = Memory::new(&self.worker.quotas, session.account.clone()).holding();
        if let Some(BatchMemory { own, to_find }) = posted.place.memory {
            holding.check_room(to_find)?;
            holding.grow_anyway(own);
        } else {
            holding.grow(memory_of_request(request.len()))?;
        }
        session.take_ordinary_place().await?;
        let batch_start = posted.place.follows.map(|first| first.origin.tag);
        let position = Position { batch_start, ..self.registry.position(session, &posted.request) };
        let call = new_call(session, id, &posted, position).await?;
        known.add(id, posted.response.is_some());
        session.add_call(&call);
        drop(known);

        let submitted_by = posted.submitted_by.to_owned();
        let submission = Submission { request, submitted_by, mode: call.mode() };
        let journal = Journal::posted(session.clone(), call.clone(), submission);
        let runner = CallRunner::new(self.clone(), session.clone(), call.clone(), journal, Vec::new(), holding);
        runner.spawn(Phase::first(), permit);
        Ok(Submitted { call: FoundCall::Live(call), replayed: false })
    }
}

async fn new_call(session: &LiveSession, id: CallId, posted: &Posted<'_>, position: Position) -> Result<Arc<LiveCall>> {
    let turn_id = match posted.parent {
        Some(parent) => parent.turn_id.clone(),
        None => session.enter_turn(posted.turn.cloned()).await?,
    };
    let mode = session.policy().await?.session.approval_mode;
    let call = Call {
        id,
        call_id: posted.call_id()?,
        response_id: posted.response.cloned(),
        session_id: session.id,
        turn_id,
        parent_call_id: posted.parent.map(|parent| parent.call_id.clone()),
        tool: posted.request.name.clone(),
        summary: String::new(),
        status: CallStatus::Queued,
        approval_ids: Vec::new(),
        decided_by: None,
        item: None,
        result: None,
        created_at: tollgate_model::now(),
        finished_at: None,
        replayed: false,
        number: 0,
    };
    let cancel = posted.parent.map_or(&session.ended, |parent| &parent.cancel).child_token();
    Ok(LiveCall::new(session, call, posted.request.clone(), mode, posted.submitted_by.to_owned(), position, cancel))
}

#[async_trait]
impl NestedCalls for ToolOrchestrator {
    async fn call(self: Arc<Self>, parent: &LiveCall, body: Value) -> Result<Value> {
        let session =
            self.worker.live(parent.session_id).ok_or_else(|| Error::no_such("session", parent.session_id))?;
        let posted = Posted {
            request: parse(&body)?,
            body: &body,
            turn: None,
            response: parent.response_id.as_ref(),
            place: BatchPlace::default(),
            submitted_by: &parent.origin.submitted_by,
            parent: Some(parent),
        };
        let FoundCall::Live(call) = self.submit(&session, posted).await?.call else {
            return Err(Error::internal(format!("a script made the call {} twice", body["call_id"])));
        };
        let _cancel_if_abandoned = call.cancel.drop_guard_ref();
        let item = call.wait(std::future::pending()).await?.item;
        serde_json::from_str(item.as_ref().map_or("{}", |item| item.get())).map_err(Error::internal)
    }
}
