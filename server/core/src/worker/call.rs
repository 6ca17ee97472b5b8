//! A call that is not final yet, and what those who wait on it can see.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tollgate_model::{
    ApprovalId, Call, CallId, CallRef, CallStatus, Error, NewEvent, ResponseId, Result, SessionId, ToolCallId, TurnId,
    config::profiles::Profile,
};
use tollgate_policy::AskForApproval;
use tollgate_store::Store;
use tollgate_tools::ToolCall;

use super::{LiveSession, Origin, output::LiveOutput};
use crate::{
    order::Position,
    quota::{Holding, Memory, SMALL_BYTES, Work},
};

/// A call that is not final yet.
pub struct LiveCall {
    pub id: CallId,
    pub call_id: ToolCallId,
    pub response_id: Option<ResponseId>,
    /// Whether a newer call of its session has the same `call_id`.
    pub is_superseded: AtomicBool,
    pub session_id: SessionId,
    pub turn_id: Option<TurnId>,
    pub request: ToolCall,
    mode: Mutex<AskForApproval>,
    pub cancel: CancellationToken,
    /// Shared with the call's processes, which may outlive it.
    pub origin: Arc<Origin>,
    pub output: LiveOutput,
    pub position: Position,
    pub progress: watch::Sender<Progress>,
    events: Mutex<Vec<NewEvent>>,
    pub memory: Memory,
    /// The room that its output has, from when that is read into memory until it is stored.
    work: Mutex<Work>,
    store: Store,
}

/// A call, wherever it was found.
pub enum FoundCall {
    Live(Arc<LiveCall>),
    Stored(Box<Call>),
}

impl FoundCall {
    pub fn id(&self) -> CallId {
        match self {
            Self::Live(call) => call.id,
            Self::Stored(call) => call.id,
        }
    }

    /// The call once it is final, or as it is when `timeout` ends.
    pub async fn wait(self, timeout: impl Future<Output = ()>) -> Result<Call> {
        match self {
            Self::Live(call) => call.wait(timeout).await,
            Self::Stored(call) => Ok(*call),
        }
    }

    pub fn cancel(&self) {
        if let Self::Live(call) = self {
            call.cancel.cancel();
        }
    }
}

/// How far a call has come.
pub struct Progress {
    pub call: Call,
    /// Counts the result in `call`. `None` once a result has been left out for want of room, and only the store has it.
    result_holding: Option<Holding>,
    /// Whether Postgres has the call. Until then no client may be told of it.
    pub stored: bool,
    /// Whether it waits for an earlier call, which waits for a person.
    pub is_behind_a_question: bool,
    /// Whether it waits for earlier calls of its own batch.
    pub is_behind_its_batch: bool,
    /// How many of its connections wait for a person.
    pub held_connections: usize,
    /// Whether it goes on on another worker, to which its workspace has moved.
    pub has_left: bool,
    /// Why it never became a call.
    pub refused: Option<Error>,
}

impl Progress {
    /// Shows the call as the store has it.
    pub fn set_stored(&mut self, call: Call) {
        (self.call, self.stored) = (call, true);
        if !self.result_holding.as_mut().is_some_and(|holding| holding.grow_if_spare(self.call.result_bytes())) {
            (self.call.item, self.call.result, self.result_holding) = (None, None, None);
        }
    }

    /// Whether the call is final, was never stored, or has left this worker.
    pub fn has_ended(&self) -> bool {
        self.refused.is_some() || self.has_left || self.call.status.is_final()
    }

    /// The status that clients see: a running call awaits approval while one of its connections does.
    pub fn status(&self) -> CallStatus {
        if self.call.status == CallStatus::Running { self.while_running() } else { self.call.status }
    }

    /// The status that clients see during an attempt.
    pub fn while_running(&self) -> CallStatus {
        if self.held_connections > 0 { CallStatus::AwaitingApproval } else { CallStatus::Running }
    }
}

/// A connection that waits for an answer. While one lives, its call shows `awaiting_approval`.
pub struct HeldConnection(Arc<LiveCall>);

/// How many copies of a result exist while it is encoded, compressed and stored.
const COPIES_OF_A_RESULT: usize = 5;

static TAGS: AtomicU64 = AtomicU64::new(1);

impl LiveCall {
    /// The session's mode when the call was posted, unless its profile has ruled that out since.
    pub fn mode(&self) -> AskForApproval {
        *self.mode.lock()
    }

    pub fn narrow_mode(&self, profile: &Profile) {
        let mut mode = self.mode.lock();
        *mode = profile.narrow_mode(*mode);
    }

    pub fn new(
        session: &LiveSession,
        call: Call,
        request: ToolCall,
        mode: AskForApproval,
        submitted_by: String,
        position: Position,
        cancel: CancellationToken,
    ) -> Arc<Self> {
        let tag = TAGS.fetch_add(1, Ordering::Relaxed);
        let memory = Memory::new(&session.worker.quotas, session.account.clone());
        Arc::new_cyclic(|this| Self {
            id: call.id,
            call_id: call.call_id.clone(),
            response_id: call.response_id.clone(),
            is_superseded: AtomicBool::new(false),
            session_id: session.id,
            turn_id: call.turn_id.clone(),
            origin: Arc::new(Origin::new(tag, session.id, call.reference(), submitted_by, this.clone())),
            output: LiveOutput::new(session, &call, &memory),
            position,
            progress: watch::Sender::new(Progress {
                call,
                result_holding: Some(memory.holding()),
                stored: false,
                is_behind_a_question: false,
                is_behind_its_batch: false,
                held_connections: 0,
                has_left: false,
                refused: None,
            }),
            events: Mutex::default(),
            memory,
            work: Mutex::default(),
            store: session.worker.store.clone(),
            request,
            mode: Mutex::new(mode),
            cancel,
        })
    }

    /// The call once it is final, or as it is when `timeout` ends. It is always a stored call.
    pub async fn wait(&self, timeout: impl Future<Output = ()>) -> Result<Call> {
        self.wait_for_end(timeout).await?;
        self.read().await
    }

    /// Waits until the call has ended or `timeout` has, and in either case until it is stored.
    pub async fn wait_for_end(&self, timeout: impl Future<Output = ()>) -> Result<()> {
        let mut progress = self.progress.subscribe();
        tokio::select! {
            biased;
            _ = progress.wait_for(Progress::has_ended) => {}
            () = timeout => {}
        }
        self.stored().await
    }

    /// The call as it is now.
    pub async fn read(&self) -> Result<Call> {
        let whole = {
            let now = self.progress.borrow();
            now.result_holding.is_some().then(|| Call { status: now.status(), ..now.call.clone() })
        };
        match whole {
            Some(call) => Ok(call),
            None => self.store.call(self.session_id, self.id).await,
        }
    }

    pub fn has_large_result(&self) -> bool {
        let now = self.progress.borrow();
        now.result_holding.is_none() || now.call.result_bytes() > SMALL_BYTES
    }

    /// Waits for room to turn an output into a stored result, in place of the room that it had.
    /// `json_bytes` is the output's length in JSON, without what has yet to become events.
    pub async fn make_room_for_output(&self, json_bytes: usize) {
        let bytes = COPIES_OF_A_RESULT * json_bytes + self.output.work_bytes();
        if !self.work.lock().shrink_to(bytes) {
            self.give_up_room();
            let work = self.memory.work(bytes).await;
            *self.work.lock() = work;
        }
    }

    /// Lets other accounts have its output's room, before it waits for something slow.
    pub fn step_aside(&self) {
        self.work.lock().step_aside(&self.memory);
    }

    pub fn give_up_room(&self) {
        *self.work.lock() = Work::default();
    }

    pub async fn stored(&self) -> Result<()> {
        let mut progress = self.progress.subscribe();
        let known = progress.wait_for(|now| now.stored || now.refused.is_some());
        match tokio::time::timeout(Duration::from_secs(10), known).await {
            Ok(Ok(now)) => now.refused.clone().map_or(Ok(()), Err),
            _ => Err(Error::Unavailable("the call is not stored yet; post it again with the same call_id".into())),
        }
    }

    pub fn is_final(&self) -> bool {
        self.progress.borrow().call.status.is_final()
    }

    /// Logs an event with the call's next commit.
    pub fn log(&self, event: NewEvent) {
        self.events.lock().push(event);
    }

    pub fn has_events(&self) -> bool {
        !self.events.lock().is_empty() || self.output.has_unsent()
    }

    pub fn reference(&self) -> CallRef {
        CallRef { call: Some(self.id), call_id: self.call_id.clone() }
    }

    pub fn take_events(&self) -> Vec<NewEvent> {
        let mut events = std::mem::take(&mut *self.events.lock());
        events.extend(self.output.take_events());
        events
    }

    /// Forgets what an attempt printed that turned out not to count.
    pub fn discard_output(&self) {
        self.events.lock().clear();
        self.output.reset();
    }

    pub fn note_approval(&self, id: ApprovalId) {
        self.progress.send_if_modified(|now| {
            let is_new = !now.call.approval_ids.contains(&id);
            if is_new {
                now.call.approval_ids.push(id);
            }
            is_new
        });
    }

    /// Notes that one of its connections waits for this approval.
    pub fn hold_connection(self: &Arc<Self>, approval: ApprovalId) -> HeldConnection {
        self.note_approval(approval);
        self.progress.send_modify(|now| now.held_connections += 1);
        HeldConnection(self.clone())
    }
}

impl Drop for HeldConnection {
    fn drop(&mut self) {
        self.0.progress.send_modify(|now| now.held_connections -= 1);
    }
}
