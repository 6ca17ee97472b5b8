//! Asking, deciding, waiting and remembering.

pub mod callout;
pub mod decide;
pub mod grants;
mod guardian;
pub mod headline;
mod remember;
pub mod team;
pub mod terms;
pub mod trial;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;
use tollgate_model::{Answer, Approval, ApprovalId, ApprovalStatus, Decider, Decision, Error, Result, TeamName};
use tollgate_policy::ReviewDecision;
use tollgate_store::{
    Store,
    approvals::{NewApproval, PendingLimits, Unanswered},
    decisions::ApprovalChange,
    retry_while_unavailable,
    steps::Step,
};

use self::team::TeamRules;
use crate::config::LiveConfig;

/// How often a waiter reads its approval even though no hint came.
const REREAD: Duration = Duration::from_secs(30);

/// Hands a settled approval to those who wait for it. `None` tells them to read it for themselves.
type Waiter = watch::Sender<Option<Arc<Approval>>>;

/// This node's access to approvals: it asks them, settles them, and wakes those who wait for them.
pub struct Approvals {
    pub store: Store,
    pub config: LiveConfig,
    team: tokio::sync::Mutex<HashMap<TeamName, Arc<TeamRules>>>,
    waiters: Mutex<HashMap<ApprovalId, Waiter>>,
}

impl Approvals {
    pub fn start(store: Store, config: LiveConfig) -> Arc<Self> {
        let mut feed = store.bus.approvals();
        let approvals = Arc::new(Self { store, config, team: Default::default(), waiters: Mutex::default() });
        let this = approvals.clone();
        tokio::spawn(async move {
            loop {
                match feed.next().await {
                    Some(approval) if approval.status == ApprovalStatus::Pending => {}
                    Some(approval) => {
                        if let Some(waiter) = this.waiters.lock().remove(&approval.id) {
                            waiter.send_replace(Some(approval));
                        }
                    }
                    None => {
                        for waiter in this.waiters.lock().values() {
                            waiter.send_replace(None);
                        }
                    }
                }
            }
        });
        approvals
    }

    /// Puts a question to the guardian and then, if it passes, to people. The result may be settled already.
    pub async fn ask(&self, mut new: NewApproval) -> Result<Arc<Approval>> {
        self.review(&mut new).await;
        self.put(new, None).await
    }

    /// The first half of [`Self::ask`], which stores nothing and so may be dropped.
    pub async fn review(&self, new: &mut NewApproval) {
        guardian::review(self, new).await;
    }

    /// The second half, which stores the question. `step` is committed with it.
    pub async fn put(&self, new: NewApproval, step: Option<&Step<'_>>) -> Result<Arc<Approval>> {
        let (id, lifetime) =
            (ApprovalId::generate(), Duration::from_secs(self.config.get().approvals.expire_seconds.into()));
        let limits = &self.config.get().limits;
        let most = PendingLimits { approvals: limits.approvals_per_session, bytes: limits.approval_bytes_per_session };
        retry_while_unavailable(|| self.store.ask(id, &new, step, lifetime, most)).await
    }

    /// Returns the approval once it is no longer pending. Dropping the future changes nothing.
    pub async fn wait(&self, approval: &Arc<Approval>) -> Result<Arc<Approval>> {
        if approval.status != ApprovalStatus::Pending {
            return Ok(approval.clone());
        }
        let mut hints = self.waiters.lock().entry(approval.id).or_default().subscribe();
        loop {
            // Read after subscribing, so that an answer in between is seen one way or the other.
            let current = retry_while_unavailable(|| self.store.approval(approval.id)).await?;
            if current.status != ApprovalStatus::Pending {
                let current = Arc::new(current);
                if let Some(waiter) = self.waiters.lock().remove(&approval.id) {
                    waiter.send_replace(Some(current.clone()));
                }
                return Ok(current);
            }
            let left = (current.expires_at - chrono::Utc::now()).to_std().unwrap_or_default();
            match tokio::time::timeout(left.clamp(Duration::from_millis(20), REREAD), hints.changed()).await {
                Ok(_) => {
                    if let Some(settled) = hints.borrow_and_update().clone() {
                        return Ok(settled);
                    }
                }
                Err(_) if left < REREAD => self.end(approval, Unanswered::Overdue).await?,
                Err(_) => {}
            }
        }
    }

    /// Approves a question that a new grant or rule has made needless. Someone may have answered it first.
    pub async fn release(&self, id: ApprovalId, by: Decider) -> Result<Arc<Approval>> {
        let answer = Answer { by, given: Decision::new(ReviewDecision::Approved, None) };
        let settle =
            || self.store.change_approval(id, |_| Ok(Some(ApprovalChange::Settle(answer.clone(), Box::default()))));
        Ok(retry_while_unavailable(settle).await?.0)
    }

    /// Takes back a question whose answer would be ignored. Someone may have answered it first.
    pub async fn withdraw(&self, approval: &Approval, why: &str) -> Result<Arc<Approval>> {
        self.end(approval, Unanswered::One(approval.id, why)).await?;
        retry_while_unavailable(|| self.store.approval(approval.id)).await.map(Arc::new)
    }

    /// Expires the approvals that nobody is waiting on.
    pub async fn expire_overdue(&self) -> Result<()> {
        for session in self.store.sessions_with_overdue_approvals().await? {
            self.store.end_pending(session, Unanswered::Overdue).await?;
        }
        Ok(())
    }

    async fn end(&self, approval: &Approval, which: Unanswered<'_>) -> Result<()> {
        match retry_while_unavailable(|| self.store.end_pending(approval.session_id, which)).await {
            // Deleting the session ended its approvals.
            Err(Error::NotFound(_)) => Ok(()),
            other => other,
        }
    }
}
