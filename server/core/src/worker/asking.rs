//! Asking and waiting, which calls and connections do in the same way.
//!
//! A question ends with an answer, or when a change of policy makes it needless. However it ends, an answer of `abort`
//! cancels the session's other calls.

use std::sync::Arc;

use tollgate_model::{Approval, Decider, Error, Question, Result};
use tollgate_store::approvals::NewApproval;

use super::{LiveSession, Origin, PolicySnapshot, WeakSession};
use crate::approvals::Approvals;

/// A question that has to be put, and who may answer it.
#[derive(Debug, Clone)]
pub struct Ask {
    pub question: Question,
    pub reason: String,
    pub needs_admin: bool,
    pub reviewers: u8,
}

impl Ask {
    /// A question that any one reviewer may answer.
    pub fn new(question: Question, reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { question, reason: reason.into(), needs_admin: false, reviewers: 1 })
    }

    /// The approval to store for it. Questions of one session that have the same `key` are the same question.
    pub fn to_approval(&self, origin: &Origin, key: String) -> NewApproval {
        NewApproval {
            session_id: origin.session_id,
            call: origin.reference.clone(),
            key,
            reason: self.reason.clone(),
            question: self.question.clone(),
            submitted_by: origin.submitted_by.clone(),
            needs_admin: self.needs_admin,
            reviewers: self.reviewers.into(),
            answer: None,
            diffs: None,
        }
    }
}

/// How the wait for an answer ended.
pub enum Waited<T> {
    /// The approval is no longer pending.
    Settled(Arc<Approval>),
    /// Policy changed first, with this consequence. The approval is still pending.
    Overtaken(T),
}

/// Waits on a session's questions, and ends them. It does not keep the session from being suspended.
pub struct Asker {
    approvals: Arc<Approvals>,
    pub session: WeakSession,
}

impl Asker {
    pub fn new(session: &LiveSession) -> Self {
        Self { approvals: session.worker.approvals.clone(), session: session.downgrade() }
    }

    /// Waits for the answer, or until `overtakes` finds something in the policy. It is asked now and at each change.
    pub async fn wait<T>(
        &self,
        approval: &Arc<Approval>,
        overtakes: impl Fn(&PolicySnapshot) -> Option<T>,
    ) -> Result<Waited<T>> {
        let overtaken = async {
            loop {
                let session = self.live_session()?;
                let changes = session.changes();
                let snapshot = session.policy_snapshot().await?;
                if let Some(consequence) = overtakes(&snapshot) {
                    return Ok(Waited::Overtaken(consequence));
                }
                drop(session);
                changes.await;
            }
        };
        tokio::select! {
            biased;
            settled = self.approvals.wait(approval) => Ok(Waited::Settled(self.obey_abort(settled?))),
            overtaken = overtaken => overtaken,
        }
    }

    /// Approves a question in the name of the grant or rule that made it needless, unless it has been answered.
    pub async fn release(&self, approval: &Approval, by: Decider) -> Result<Arc<Approval>> {
        Ok(self.obey_abort(self.approvals.release(approval.id, by).await?))
    }

    /// Takes a question back, unless it has been answered.
    pub async fn withdraw(&self, approval: &Approval, why: &str) -> Result<Arc<Approval>> {
        Ok(self.obey_abort(self.approvals.withdraw(approval, why).await?))
    }

    pub fn live_session(&self) -> Result<Arc<LiveSession>> {
        self.session.upgrade().ok_or_else(|| Error::Conflict("its session has ended".into()))
    }

    /// Carries out an answer of `abort`. The worker also hears of one by a hint, but that may be lost.
    fn obey_abort(&self, approval: Arc<Approval>) -> Arc<Approval> {
        if approval.aborts()
            && let Some(session) = self.session.upgrade()
        {
            session.abort(&approval);
        }
        approval
    }
}
