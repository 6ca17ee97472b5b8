//! Gets an action cleared: by policy, by a grant, or by asking and waiting.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    assess::{Ask, Assessment},
    drive::{Drive, Stop},
};
use crate::{
    handlers::Cleared,
    model::{Action, Approval, ApprovalKind, ApprovalStatus, CallStatus, Decider, DeciderKind, Question, document},
    store::{approvals::NewApproval, steps::Versions},
    worker::Facts,
};

impl Drive {
    /// Assesses again whenever a grant or rule changes, and once more after an answer, so that a new grant releases
    /// the question and a new prohibition wins. Also returns the versions that the result rests on.
    pub async fn clear(
        &mut self,
        action: Action,
        assess: impl Fn(&Facts, &Action) -> Assessment,
    ) -> Result<(Cleared, Versions), Stop> {
        let mut asked: Option<Arc<Approval>> = None;
        loop {
            let changes = self.session.changes();
            let facts = self.session.facts().await?;
            if self.call.cancel.is_cancelled() {
                return Err(Stop::Cancelled);
            }
            let (confinement, by) = match assess(&facts, &action) {
                Assessment::Forbidden(text, by) => return Err(Stop::Rejected(text, by)),
                Assessment::Skip(confinement, by) => {
                    let open = asked.take().or_else(|| self.pending().next().cloned());
                    asked = match open {
                        Some(open) => Some(self.release(open, &by).await?),
                        None => None,
                    };
                    (confinement, asked.as_deref().map_or(Ok(by), |approval| self.approver(approval))?)
                }
                Assessment::Ask(confinement, ask) => {
                    let approval = asked.insert(self.ask(*ask).await?).clone();
                    if approval.status != ApprovalStatus::Pending {
                        (confinement, self.approver(&approval)?)
                    } else {
                        let approvals = self.session.worker.approvals.clone();
                        tokio::select! {
                            biased;
                            settled = approvals.wait(&approval) => {
                                let settled = asked.insert(self.learn(settled?));
                                self.approver(settled)?;
                            }
                            () = self.call.cancel.cancelled() => return Err(Stop::Cancelled),
                            () = changes => {}
                        }
                        continue;
                    }
                }
            };
            self.record.decided_by = Some(by.clone());
            return Ok((Cleared { action, confinement, by, approval: asked }, facts.versions()));
        }
    }

    /// Finds this question among those asked before, or asks it.
    async fn ask(&mut self, ask: Ask) -> Result<Arc<Approval>, Stop> {
        let key = self.key(&ask);
        if let Some(known) = self.approvals.iter().find(|known| known.key == key) {
            return Ok(known.clone());
        }
        self.withdraw_pending("the call now asks something else").await;
        self.store().await?;
        let mut new = NewApproval {
            session_id: self.session.id,
            call_id: self.call.id.clone(),
            key,
            reason: ask.reason,
            question: ask.question,
            submitted_by: self.call.origin.submitted_by.clone(),
            needs_admin: ask.needs_admin,
            reviewers: ask.reviewers.into(),
            answer: None,
        };
        let approvals = &self.session.worker.approvals;
        self.call.cancel.run_until_cancelled(approvals.review(&mut new)).await.ok_or(Stop::Cancelled)?;
        let approval = approvals.put(new).await?;
        self.call.note_approval(approval.id);
        self.record.status = CallStatus::AwaitingApproval;
        self.call.progress.send_modify(|now| now.call.status = CallStatus::AwaitingApproval);
        Ok(self.learn(approval))
    }

    /// Covers what would run and who must agree, and leaves out the explanations, which may change meanwhile.
    fn key(&self, ask: &Ask) -> String {
        let what = match &ask.question {
            Question::Command(question) => document(&question.action),
            Question::Escalation(question) => document(&question.action),
            other => document(other),
        };
        let whom = json!([self.call.id, ask.question.kind(), ask.needs_admin, ask.reviewers]);
        hex::encode(Sha256::new().chain_update(whom.to_string()).chain_update(what).finalize())
    }

    fn learn(&mut self, approval: Arc<Approval>) -> Arc<Approval> {
        self.approvals.retain(|known| known.id != approval.id);
        self.approvals.push(approval.clone());
        approval
    }

    /// The gate's questions are not among them: those outlive the call.
    fn pending(&self) -> impl Iterator<Item = &Arc<Approval>> {
        let own = self.approvals.iter().filter(|known| known.question.kind() != ApprovalKind::Network);
        own.filter(|known| known.status == ApprovalStatus::Pending)
    }

    async fn release(&mut self, approval: Arc<Approval>, by: &Decider) -> Result<Arc<Approval>, Stop> {
        if approval.status != ApprovalStatus::Pending {
            return Ok(approval);
        }
        let settled = self.session.worker.approvals.release(approval.id, by.clone()).await?;
        Ok(self.learn(settled))
    }

    pub async fn withdraw_pending(&mut self, why: &str) {
        for approval in self.pending().cloned().collect::<Vec<_>>() {
            if let Err(error) = self.session.worker.approvals.withdraw(&approval, why).await {
                tracing::error!(%error, "cannot withdraw an approval");
            }
            self.approvals.retain(|known| known.id != approval.id);
        }
    }

    /// Who approved it, or else how the call ends.
    fn approver(&self, approval: &Approval) -> Result<Decider, Stop> {
        let what = match approval.question.kind() {
            ApprovalKind::Command | ApprovalKind::Escalation | ApprovalKind::Effect => "exec command",
            ApprovalKind::Patch => "patch",
            ApprovalKind::Permissions | ApprovalKind::Input => "request",
            ApprovalKind::Tool | ApprovalKind::Network => "tool call",
        };
        match (approval.status, &approval.answer) {
            (ApprovalStatus::Approved, Some(answer)) => Ok(answer.by.clone()),
            (ApprovalStatus::Denied, Some(answer)) => {
                let who = if answer.by.kind == DeciderKind::Guardian { "automatic review" } else { "user" };
                let mut text = format!("{what} rejected by {who}");
                text.extend(answer.given.reason.iter().map(|reason| format!(": {reason}")));
                if approval.aborts() {
                    self.session.abort(approval);
                    text.push_str("\nThe user aborted this turn. Stop, and wait for their instructions.");
                }
                Err(Stop::Rejected(text, answer.by.clone()))
            }
            (ApprovalStatus::Expired, _) => {
                let text = format!("{what} not carried out: its approval expired before anyone answered");
                Err(Stop::Rejected(text, Decider::new(DeciderKind::Expiry, "nobody answered in time")))
            }
            _ => Err(Stop::Cancelled),
        }
    }
}
