//! A call that is not final yet, and what those who wait on it can see.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tollgate_policy::AskForApproval;
use tollgate_tools::ToolCall;

use super::{LiveSession, Origin, Slots, output::LiveOutput};
use crate::{
    model::{ApprovalId, Call, CallId, CallStatus, Error, NewEvent, Result, SessionId, TurnId},
    store::{Store, persistently},
};

pub struct LiveCall {
    pub id: CallId,
    pub session_id: SessionId,
    pub turn_id: Option<TurnId>,
    pub request: ToolCall,
    /// The session's mode when the call was posted.
    pub mode: AskForApproval,
    pub cancel: CancellationToken,
    /// Shared with the call's processes, which may outlive it.
    pub origin: Arc<Origin>,
    pub output: LiveOutput,
    /// What a handler keeps between resolving and running.
    pub slots: Slots,
    pub progress: watch::Sender<Progress>,
    holds: Mutex<usize>,
    /// Orders the writes of `hold` and its release.
    showing: tokio::sync::Mutex<()>,
    events: Mutex<Vec<NewEvent>>,
    store: Store,
}

#[derive(Debug, Clone)]
pub struct Progress {
    pub call: Call,
    /// Until Postgres has the call, no client may be told of it.
    pub stored: bool,
    /// It waits for an earlier call, which waits for a person.
    pub is_behind_a_question: bool,
    /// It waits for earlier calls of its own batch.
    pub is_behind_its_batch: bool,
    /// Why it never became a call.
    pub refused: Option<Error>,
}

/// While one lives, the call shows `awaiting_approval`.
pub struct Hold(Arc<LiveCall>);

static TAGS: AtomicU64 = AtomicU64::new(1);

impl LiveCall {
    pub fn new(
        session: &LiveSession,
        call: Call,
        request: ToolCall,
        mode: AskForApproval,
        submitted_by: String,
        cancel: CancellationToken,
    ) -> Arc<Self> {
        let tag = TAGS.fetch_add(1, Ordering::Relaxed);
        Arc::new_cyclic(|this| Self {
            id: call.call_id.clone(),
            session_id: session.id,
            turn_id: call.turn_id.clone(),
            origin: Arc::new(Origin::new(tag, session.id, call.call_id.clone(), submitted_by, this.clone())),
            output: LiveOutput::new(session, &call.call_id),
            slots: Slots::default(),
            progress: watch::Sender::new(Progress {
                call,
                stored: false,
                is_behind_a_question: false,
                is_behind_its_batch: false,
                refused: None,
            }),
            holds: Mutex::new(0),
            showing: tokio::sync::Mutex::new(()),
            events: Mutex::default(),
            store: session.worker.store.clone(),
            request,
            mode,
            cancel,
        })
    }

    /// The call once it is final, or as it is when `patience` ends. It is always a stored call.
    pub async fn wait(&self, patience: impl Future<Output = ()>) -> Result<Call> {
        let mut progress = self.progress.subscribe();
        tokio::select! {
            biased;
            _ = progress.wait_for(|now| now.refused.is_some() || now.call.status.is_final()) => {}
            () = patience => {}
        }
        self.stored().await?;
        Ok(self.progress.borrow().call.clone())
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
            let new = !now.call.approval_ids.contains(&id);
            now.call.approval_ids.extend(new.then_some(id));
            new
        });
    }

    /// For a question that arises in the middle of an attempt.
    pub fn hold(self: &Arc<Self>, approval: ApprovalId) -> Hold {
        self.note_approval(approval);
        self.change_holds(|holds| *holds += 1);
        Hold(self.clone())
    }

    fn change_holds(self: &Arc<Self>, change: impl FnOnce(&mut usize)) {
        change(&mut self.holds.lock());
        let status = |call: &Self| match *call.holds.lock() {
            0 => CallStatus::Running,
            _ => CallStatus::AwaitingApproval,
        };
        self.progress.send_modify(|now| {
            if !now.call.status.is_final() {
                now.call.status = status(self);
            }
        });
        let call = self.clone();
        tokio::spawn(async move {
            let _turn = call.showing.lock().await;
            let approvals = call.progress.borrow().call.approval_ids.clone();
            let show = || call.store.show_call_as(call.session_id, &call.id, status(&call), &approvals);
            if let Err(error) = persistently(show).await {
                tracing::error!(%error, "cannot store a call's status");
            }
        });
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.change_holds(|holds| *holds -= 1);
    }
}
