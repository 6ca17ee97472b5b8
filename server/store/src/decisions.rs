//! Changes to a pending approval. A decision, what it remembers and its events are one commit, and the first one wins.
//!
//! A change is worked out from a reading of the approval, with no lock held, and is stored only if nothing came between.

use std::sync::Arc;

use sqlx::{PgExecutor, query_scalar};
use tollgate_model::{
    Answer, Approval, ApprovalId, ApprovalStatus, Covers, Error, Grant, GrantId, GrantScope, NewEvent, NewRule,
    Question, Remembered, Result, RuleBody, Scope, SessionId,
    events::{ApprovalResolved, ApprovalUpdated, GrantCreated},
};
use uuid::Uuid;

use super::{
    Store, Transaction, approvals::Unanswered, bus::Hint, documents::encode, receipts::Receipt, rows::new_row,
};

/// What to do with a pending approval.
pub enum ApprovalChange {
    /// Count an approval, and wait for another reviewer.
    Vote(Answer),
    Settle(Answer, Box<Remembered>),
    /// Show more about it.
    Amend(Box<Question>),
}

/// The SQL type `new_grant`.
#[derive(sqlx::Type)]
#[sqlx(type_name = "new_grant")]
struct NewGrant {
    id: Uuid,
    scope: String,
    turn: Option<String>,
    covers: String,
    event: String,
}

impl NewGrant {
    fn of(settled: &Approval, scope: GrantScope, covers: Covers) -> Self {
        let grant = Grant {
            id: GrantId::generate(),
            session_id: settled.session_id,
            scope,
            turn_id: settled.session_turn.clone().filter(|_| scope == GrantScope::Turn),
            covers,
            approval_id: settled.id,
            granted_by: settled.decided_by.clone().unwrap_or_default(),
            created_at: settled.read_at,
        };
        Self {
            id: grant.id.0,
            scope: scope.as_str().to_owned(),
            turn: grant.turn_id.as_ref().map(ToString::to_string),
            covers: encode(&grant.covers),
            event: new_row(&[NewEvent::new(&GrantCreated { grant: &grant })]),
        }
    }
}

/// An approval as it is to be, with all that follows from the change.
pub(super) struct Revision {
    approval: Arc<Approval>,
    grants: Vec<NewGrant>,
    rule: Option<RuleBody>,
}

impl Revision {
    /// An approval that is still pending, with other votes or another question.
    pub fn amended(mut approval: Approval) -> Self {
        approval.revision += 1;
        Self { approval: Arc::new(approval), grants: Vec::new(), rule: None }
    }

    pub fn settled(mut approval: Approval, answer: Answer, remembered: Remembered) -> Self {
        approval.status = if answer.given.approves() { ApprovalStatus::Approved } else { ApprovalStatus::Denied };
        approval.decided_at = Some(approval.read_at);
        approval.decided_by = Some(answer.by.name.clone());
        approval.answer = Some(answer);
        let grants = remembered.grants.into_iter().map(|(scope, covers)| NewGrant::of(&approval, scope, covers));
        Self { grants: grants.collect(), rule: remembered.rule, ..Self::amended(approval) }
    }

    fn of(mut approval: Approval, change: ApprovalChange) -> Self {
        match change {
            ApprovalChange::Settle(answer, remembered) => Self::settled(approval, answer, *remembered),
            ApprovalChange::Amend(question) => Self::amended(Approval { question: *question, ..approval }),
            ApprovalChange::Vote(answer) => {
                approval.votes.push(answer);
                Self::amended(approval)
            }
        }
    }

    fn hints(&self) -> Vec<Hint> {
        vec![Hint::Events(self.approval.session_id), Hint::Approval(self.approval.clone())]
    }

    /// Stores the approval with its event and its grants, and gives the sessions whose grants changed.
    /// `None` means that it is no longer as it was read.
    async fn write(
        &self,
        sql: impl PgExecutor<'_>,
        origin: u64,
        receipt: Receipt,
    ) -> sqlx::Result<Option<Vec<SessionId>>> {
        let approval = &*self.approval;
        let amended = Some(approval).filter(|it| it.status == ApprovalStatus::Pending);
        let event = match amended {
            Some(approval) => NewEvent::new(&ApprovalUpdated { approval }),
            None => NewEvent::new(&ApprovalResolved { approval }),
        };
        let (kind, answer) = (event.kind, approval.answer.as_ref());
        let revise = query_scalar! {
            r#"select revise_approval($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
                      as "changed: Vec<SessionId>""#,
            approval.session_id.0, approval.id.0, approval.revision - 1, approval.status.as_str(),
            amended.map(|it| encode(&it.votes)), amended.map(|it| encode(&it.question)),
            answer.map(encode), approval.decided_by, answer.map(|it| it.by.kind.as_str()), approval.decided_at,
            approval.refuses_its_call(), kind, new_row(&[event]), &self.grants as _, origin.to_string(),
            receipt.0,
        };
        revise.fetch_one(sql).await
    }
}

impl Store {
    /// Makes the change that `choose` gives, if the approval is still pending.
    /// Returns the approval as it then is, and whether it was changed.
    pub async fn change_approval(
        &self,
        id: ApprovalId,
        choose: impl Fn(&Approval) -> Result<Option<ApprovalChange>>,
    ) -> Result<(Arc<Approval>, bool)> {
        loop {
            let approval = self.approval(id).await?;
            if approval.status != ApprovalStatus::Pending {
                return Ok((Arc::new(approval), false));
            }
            if approval.expires_at <= approval.read_at {
                match self.end_pending(approval.session_id, Unanswered::Overdue).await {
                    // Deleting the session has ended it.
                    Ok(()) | Err(Error::NotFound(_)) => return Ok((Arc::new(self.approval(id).await?), false)),
                    Err(error) => return Err(error),
                }
            }
            let Some(change) = choose(&approval)? else { return Ok((Arc::new(approval), false)) };
            if let Some(approval) = self.revise(Revision::of(approval, change)).await? {
                return Ok((approval, true));
            }
        }
    }

    /// Stores a revision, unless another came first. Only one that saves a rule or aborts needs a transaction.
    async fn revise(&self, revision: Revision) -> Result<Option<Arc<Approval>>> {
        if revision.rule.is_some() || revision.approval.aborts() {
            let mut tx = self.begin().await?;
            let approval = tx.revise(revision).await?;
            tx.commit().await?;
            return Ok(approval);
        }
        let (mut sql, origin, receipt) = (self.pool.acquire().await?, self.bus.origin, Receipt::new());
        let (approval, hints) = (revision.approval.clone(), revision.hints());
        let write = async move { revision.write(&mut *sql, origin, receipt).await };
        Ok(self.announce(receipt, hints, write).await?.then_some(approval))
    }
}

impl Transaction<'_> {
    /// Stores a revision, unless another came first.
    pub(super) async fn revise(&mut self, revision: Revision) -> Result<Option<Arc<Approval>>> {
        let Some(changed) = revision.write(&mut *self.sql, self.store.bus.origin, self.receipt).await? else {
            return Ok(None);
        };
        let hints = changed.into_iter().map(Hint::Session).chain(revision.hints());
        let Revision { approval, rule, .. } = revision;
        let by = approval.decided_by.as_deref().unwrap_or_default();
        if let Some(rule) = rule {
            self.change_rules(&Scope::ALL, &[], &[NewRule { team: Some(approval.team.clone()), rule }], by).await?;
        }
        // After the rule's hint, so that the call which wakes finds the rule.
        self.hints.extend(hints);
        if approval.aborts() {
            self.stop_calls(approval.session_id, None, &format!("aborted by {by}")).await?;
        }
        Ok(Some(approval))
    }
}
