//! The life of one call. Every call goes through here, whatever its dialect or entry point.
//!
//! `machine` says which phase follows which, and `runner` hands each phase to the file that does its work.

mod ask;
pub mod assess;
mod attempt;
mod denials;
mod disk;
mod finish;
mod hooks;
mod images;
mod inspect;
mod journal;
pub mod machine;
mod preview;
mod recover;
mod rehearse;
mod runner;
mod scheduler;
mod submit;
mod widening;

use std::sync::Arc;

pub use preview::preview;
pub use recover::{end_abandoned_calls, end_refused_calls};
pub use submit::{BatchMemory, BatchPlace, Posted, Submitted, memory_of_request, parse};
use tollgate_model::Result;

use crate::{handlers::ToolRegistry, worker::Worker};

/// Runs the calls of this node's sessions.
pub struct ToolOrchestrator {
    pub worker: Arc<Worker>,
    pub registry: Arc<ToolRegistry>,
}

impl ToolOrchestrator {
    /// Starts the orchestrator, and takes up what an earlier run of this node left unfinished.
    pub async fn start(worker: Arc<Worker>, registry: Arc<ToolRegistry>) -> Result<Arc<Self>> {
        let orchestrator = Arc::new(Self { worker, registry });
        tokio::spawn(orchestrator.clone().follow_aborts());
        orchestrator.recover().await?;
        Ok(orchestrator)
    }

    /// Cancels a session's other calls when a reviewer answers any of its questions with `abort`.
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
