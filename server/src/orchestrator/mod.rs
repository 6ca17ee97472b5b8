//! The life of one call. Every call goes through here, whatever its dialect or entry point.

mod ask;
pub mod assess;
mod attempt;
mod denials;
mod drive;
mod escalate;
mod hooks;
mod life;
mod record;
mod recover;
mod rehearse;
mod widening;

use std::sync::Arc;

use async_trait::async_trait;
pub use recover::interrupt_abandoned;
pub use rehearse::preview;
use serde_json::Value;
use tokio::sync::Semaphore;
use tollgate_tools::{ToolCall, parse_call};

use self::drive::Drive;
use crate::{
    handlers::{NestedCalls, ToolRegistry, order::BatchStart},
    model::{Call, CallId, CallStatus, Error, Result, SessionId, TurnId, document},
    store::{Store, steps::Submission},
    worker::{LiveCall, LiveSession, Worker},
};

pub struct ToolOrchestrator {
    pub worker: Arc<Worker>,
    pub registry: ToolRegistry,
    /// One permit for each unfinished call.
    capacity: Arc<Semaphore>,
}

/// A call as it arrives.
pub struct Posted<'a> {
    pub request: ToolCall,
    /// What `request` was parsed from.
    pub body: &'a Value,
    pub turn: Option<TurnId>,
    /// A principal's id.
    pub submitted_by: &'a str,
    pub parent: Option<&'a LiveCall>,
    /// The first call of its batch, unless it is that one.
    pub follows: Option<&'a LiveCall>,
}

pub fn parse(body: &Value) -> Result<ToolCall> {
    parse_call(body).map_err(|error| Error::Invalid(error.to_string()))
}

fn other_body(id: &CallId) -> Error {
    Error::Conflict(format!("the call_id {id} was already posted with another body"))
}

/// The stored call that `request` repeats.
pub async fn stored_repeat(store: &Store, session: SessionId, request: &ToolCall) -> Result<Call> {
    let id = CallId::try_from(request.call_id.clone())?;
    let body = serde_json::from_str(&store.call_request(session, &id).await?).map_err(Error::internal)?;
    if parse(&body)? != *request {
        return Err(other_body(&id));
    }
    store.call(session, &id).await
}

impl ToolOrchestrator {
    /// Takes up what an earlier run of this node left unfinished.
    pub async fn start(worker: Arc<Worker>, registry: ToolRegistry) -> Result<Arc<Self>> {
        let capacity = Arc::new(Semaphore::new(worker.config.limits.calls_per_node));
        let orchestrator = Arc::new(Self { worker, registry, capacity });
        tokio::spawn(orchestrator.clone().follow_aborts());
        orchestrator.recover().await?;
        Ok(orchestrator)
    }

    /// Starts a call, or finds the one that it repeats. It goes on whatever becomes of the caller.
    pub async fn submit(self: &Arc<Self>, session: &Arc<LiveSession>, posted: Posted<'_>) -> Result<Arc<LiveCall>> {
        let id = CallId::try_from(posted.request.call_id.clone())?;
        loop {
            if let Some(known) = session.call(&id) {
                match known.request == posted.request {
                    true => return Ok(known),
                    // It may itself turn out to clash with a stored call, which this one repeats.
                    false => match known.stored().await {
                        Err(Error::Conflict(_)) => tokio::task::yield_now().await,
                        stored => return stored.and(Err(other_body(&id))),
                    },
                }
            } else if let Some(call) = self.begin(session, &id, &posted).await? {
                return Ok(call);
            }
        }
    }

    /// `None` if another request with this id got in first.
    async fn begin(
        self: &Arc<Self>,
        session: &Arc<LiveSession>,
        id: &CallId,
        posted: &Posted<'_>,
    ) -> Result<Option<Arc<LiveCall>>> {
        let (worker, limits) = (&self.worker, &self.worker.config.limits);
        if worker.lease.draining.is_cancelled() {
            return Err(Error::Unavailable("this session's worker is stopping; post the call again shortly".into()));
        }
        let permit = self.capacity.clone().try_acquire_owned().map_err(|_| {
            Error::Unavailable(format!("{} calls are unfinished here (limits.calls_per_node)", limits.calls_per_node))
        })?;
        let turn_id = match posted.parent {
            Some(parent) => parent.turn_id.clone(),
            None => session.enter_turn(posted.turn.clone(), id).await?,
        };
        let mode = session.standing().await?.session.approval_mode;
        let name = &posted.request.name;
        let call = Call {
            call_id: id.clone(),
            session_id: session.id,
            turn_id,
            parent_call_id: posted.parent.map(|parent| parent.id.clone()),
            tool: name[..name.floor_char_boundary(256)].to_owned(),
            summary: String::new(),
            status: CallStatus::Queued,
            approval_ids: Vec::new(),
            decided_by: None,
            item: None,
            result: None,
            created_at: crate::model::now(),
            finished_at: None,
            number: 0,
        };
        let cancel = posted.parent.map_or(&session.ended, |parent| &parent.cancel).child_token();
        let call = LiveCall::new(session, call, posted.request.clone(), mode, posted.submitted_by.to_owned(), cancel);
        call.slots.get_or(|| BatchStart(posted.follows.map(|first| first.origin.tag)));
        if session.add_call(&call, limits.calls_per_session)?.is_some() {
            return Ok(None);
        }
        let submitted_by = posted.submitted_by.to_owned();
        let submission = Submission { request: document(posted.body), submitted_by, mode };
        Drive::new(self.clone(), session.clone(), call.clone(), Some(submission)).spawn(Some(permit));
        Ok(Some(call))
    }

    /// `abort` cancels the session's other calls, whichever kind of question it answered.
    async fn follow_aborts(self: Arc<Self>) {
        let mut feed = self.worker.store.bus.approvals();
        loop {
            if let Some(approval) = feed.next().await
                && approval.aborts()
                && let Some(session) = self.worker.live(approval.session_id)
            {
                session.abort(&approval);
            }
        }
    }
}

#[async_trait]
impl NestedCalls for ToolOrchestrator {
    async fn submit(
        self: Arc<Self>,
        session: &Arc<LiveSession>,
        parent: &LiveCall,
        body: Value,
    ) -> Result<Arc<LiveCall>> {
        let submitted_by = &parent.origin.submitted_by;
        let posted = Posted {
            request: parse(&body)?,
            body: &body,
            turn: None,
            submitted_by,
            parent: Some(parent),
            follows: None,
        };
        ToolOrchestrator::submit(&self, session, posted).await
    }
}
