//! The task that takes one call from posted to final, and what it remembers on the way.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tollgate_tools::{FunctionCallError, ToolOutput};
use tracing::Instrument;

use super::ToolOrchestrator;
use crate::{
    handlers::HandlerError,
    model::{Action, Approval, Call, Decider, Error},
    store::steps::{Submission, Versions},
    telemetry::ObservedCall,
    worker::{LiveCall, LiveSession},
};

pub(super) struct Drive {
    pub orchestrator: Arc<ToolOrchestrator>,
    pub session: Arc<LiveSession>,
    pub call: Arc<LiveCall>,
    /// The call as the next step will store it.
    pub record: Call,
    /// Until the first step has stored it.
    pub submission: Option<Submission>,
    /// The resolved action, until a step has stored it.
    pub unstored_action: Option<String>,
    /// The number of the latest attempt.
    pub attempts: i32,
    /// The latest attempt, until its end is stored.
    pub open: Option<OpenAttempt>,
    /// The questions asked so far, also before a restart.
    pub approvals: Vec<Arc<Approval>>,
    /// After a restart: the attempt that had finished, and its output.
    pub resumed: Option<(Action, ToolOutput)>,
    pub started: Instant,
    pub observed: ObservedCall,
}

pub(super) struct OpenAttempt {
    /// Given while its start is not stored, which only an attempt that changes nothing may leave for later.
    pub unstored: Option<Versions>,
    /// Makes a draining node wait.
    pub _token: TaskTrackerToken,
}

/// Why a call goes no further on its present course.
#[derive(Debug)]
pub(super) enum Stop {
    Failed(FunctionCallError),
    /// The model's text, and who refused.
    Rejected(String, Decider),
    Cancelled,
    /// What the decision rested on has changed, and nothing was done. Resolve and decide again.
    Again,
    /// The store has this call from another request, or has ended it.
    Taken,
    /// The store will not have it.
    Refused(Error),
}

impl From<FunctionCallError> for Stop {
    fn from(error: FunctionCallError) -> Self {
        Self::Failed(error)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<HandlerError> for Stop {
    fn from(error: HandlerError) -> Self {
        match error {
            HandlerError::Call(error) => Self::Failed(error),
            HandlerError::Changed => Self::Again,
        }
    }
}

impl Drive {
    /// `submission` is `None` for a call that the store has already.
    pub fn new(
        orchestrator: Arc<ToolOrchestrator>,
        session: Arc<LiveSession>,
        call: Arc<LiveCall>,
        submission: Option<Submission>,
    ) -> Self {
        let record = call.progress.borrow().call.clone();
        call.progress.send_modify(|now| now.stored = submission.is_none());
        Self {
            orchestrator,
            session,
            call,
            observed: ObservedCall::start(&record),
            record,
            submission,
            unstored_action: None,
            attempts: 0,
            open: None,
            approvals: Vec::new(),
            resumed: None,
            started: Instant::now(),
        }
    }

    pub fn spawn(mut self, permit: Option<OwnedSemaphorePermit>) {
        let span = tracing::info_span!("call", session_id = %self.session.id, call_id = %self.call.id);
        let drive = async move {
            loop {
                let ending = AssertUnwindSafe(self.life()).catch_unwind().await.unwrap_or_else(|_| {
                    Err(FunctionCallError::Fatal("Tollgate failed while handling this call".into()).into())
                });
                if self.conclude(ending).await.is_break() {
                    break drop(permit);
                }
            }
        };
        // Begun here, so that its first commit is on its way before another thread is woken for it.
        let mut drive = Box::pin(drive.instrument(span));
        if (&mut drive).now_or_never().is_none() {
            tokio::spawn(drive);
        }
    }
}
