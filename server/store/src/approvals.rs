//! Approvals: asking, reading, and ending those that get no answer.

use std::{sync::Arc, time::Duration};

use sqlx::{PgConnection, PgExecutor, query, query_as, query_scalar};
use tollgate_model::{
    Answer, Approval, ApprovalId, ApprovalKind, ApprovalStatus, CallId, CallRef, Error, Principal, Question,
    Remembered, Result, Scope, SessionId, Time,
    events::{ApprovalRequested, ApprovalResolved},
    outgoing::PushDiffs,
};

use super::{
    Page, Rows, Store, Transaction,
    bus::Hint,
    decisions::Revision,
    documents::{Stored, encode, if_readable},
    page::cut_to_size,
    steps::{Step, Stepped},
    storable,
};

/// Selects approvals `a` with what they show of their sessions. The first argument is the console's URL.
macro_rules! select_approvals {
    ($condition:literal, $($argument:tt)+) => {
        query_as!(
            Approval,
            r#"select a.id, a.session_id, s.name as session_name, s.labels::text as "session_labels!: Stored<_>",
                      call as "call: _", call_id as "call_id: _", a.status as "status: _", reason, key,
                      $1 || '/approvals/' || a.id as "url!", question as "question: Stored<_>", needs_admin, reviewers,
                      votes as "votes: Stored<_>", decision as "answer!: Stored<_>", decided_by, decided_at,
                      a.created_at, expires_at, s.principal as owner, submitted_by, s.team as "team: _",
                      s.ancestors as "ancestors: _", revision, now() as "read_at!", s.turn_id as "session_turn: _"
                 from approvals a join sessions s on s.id = a.session_id where "# + $condition,
            $($argument)+
        )
    };
}

/// A question that is yet to be stored.
pub struct NewApproval {
    pub session_id: SessionId,
    pub call: CallRef,
    /// What makes two questions the same. While an approval with this key is pending, asking again joins it.
    pub key: String,
    pub reason: String,
    pub question: Question,
    pub submitted_by: String,
    pub needs_admin: bool,
    pub reviewers: i32,
    /// The answer, if it was settled before anyone saw it.
    pub answer: Option<Answer>,
    pub diffs: Option<Arc<PushDiffs>>,
}

#[derive(Debug, Default)]
pub struct ApprovalFilter {
    pub status: Option<ApprovalStatus>,
    pub session_id: Option<SessionId>,
    pub kind: Option<ApprovalKind>,
}

/// How much a session may have waiting for an answer.
#[derive(Debug, Clone, Copy)]
pub struct PendingLimits {
    pub approvals: i64,
    pub bytes: i64,
}

/// Which of a session's pending approvals end without an answer.
#[derive(Debug, Clone, Copy)]
pub enum Unanswered<'a> {
    All(&'a str),
    One(ApprovalId, &'a str),
    /// Those of one call, but not those about its connections, which outlive it.
    OfCall(CallId, &'a str),
    Overdue,
}

impl Store {
    pub async fn approval(&self, id: ApprovalId) -> Result<Approval> {
        self.find_approval(&self.pool, id).await?.ok_or_else(|| Error::no_such("approval", id))
    }

    /// The approval, if this principal may see it. To anyone else it does not exist.
    pub async fn approval_seen_by(&self, id: ApprovalId, principal: &Principal) -> Result<Approval> {
        Some(self.approval(id).await?)
            .filter(|it| principal.sees(&it.team, &it.owner))
            .ok_or_else(|| Error::no_such("approval", id))
    }

    async fn find_approval(&self, sql: impl PgExecutor<'_>, id: ApprovalId) -> sqlx::Result<Option<Approval>> {
        select_approvals!("a.id = $2", self.public_url(), id.0).fetch_optional(sql).await
    }

    /// The approvals with these ids, which are in order. One that cannot be read is logged and left out.
    pub(super) async fn readable_approvals(&self, sql: &mut PgConnection, ids: &[ApprovalId]) -> Result<Vec<Approval>> {
        let all = select_approvals!("a.id = any($2) order by a.id", self.public_url(), ids as _);
        if let Some(all) = if_readable("a list of approvals at once", all.fetch_all(&mut *sql).await)? {
            return Ok(all);
        }
        let mut readable = Vec::new();
        for &id in ids {
            readable.extend(if_readable(format!("approval {id}"), self.find_approval(&mut *sql, id).await)?.flatten());
        }
        Ok(readable)
    }

    /// The session's latest approvals about commands before this one, newest first.
    pub async fn commands_asked_before(&self, approval: &Approval, limit: i64) -> Result<Vec<Approval>> {
        let earlier = select_approvals! {
            "a.session_id = $2 and a.id < $3 and kind in ('command', 'escalation', 'effect') order by a.id desc limit $4",
            self.public_url(), approval.session_id.0, approval.id.0, limit
        };
        Ok(if_readable("earlier approvals", earlier.fetch_all(&self.pool).await)?.unwrap_or_default())
    }

    /// A page of approvals, oldest first.
    pub async fn approvals(
        &self,
        scope: &Scope,
        filter: &ApprovalFilter,
        mut page: Page<ApprovalId>,
    ) -> Result<Rows<Approval>> {
        let (mut sql, mut rows) = (self.snapshot().await?, Vec::new());
        // This goes round again only to make up for approvals that cannot be read.
        loop {
            let wanted = page.limit - rows.len() as i64;
            let keys = query! {
                r#"select a.id, octet_length(question) as "bytes!" from approvals a join sessions s on s.id = session_id
                    where ($1::text is null or a.status = $1) and ($2::text is null or kind = $2)
                      and ($3::uuid is null or session_id = $3) and ($4::uuid is null or a.id > $4)
                      and ($5::text is null or principal = $5) and ($7::text[] is null or team = any($7))
                    order by a.id limit $6"#,
                filter.status as _, filter.kind as _, filter.session_id as _, page.after as _, scope.owner(), wanted,
                scope.teams(),
            };
            let mut keys = keys.fetch_all(&mut *sql).await?;
            let is_cut = cut_to_size(&mut keys, |key| key.bytes);
            let ids: Vec<ApprovalId> = keys.iter().map(|key| key.id.into()).collect();
            let found = self.readable_approvals(&mut sql, &ids).await?;
            let is_whole = found.len() == ids.len();
            rows.extend(found);
            if is_whole || is_cut && !rows.is_empty() {
                return Ok(Rows { rows, is_cut });
            }
            page.after = ids.last().copied();
        }
    }

    /// Stores the question under `id`, together with the step that shows its call as waiting, if there is one.
    /// Repeating it returns the same approval.
    pub async fn ask(
        &self,
        id: ApprovalId,
        new: &NewApproval,
        step: Option<&Step<'_>>,
        life: Duration,
        most: PendingLimits,
    ) -> Result<Arc<Approval>> {
        let mut tx = self.begin().await?;
        tx.lock(new.session_id).await?;
        if let Some(step) = step
            && tx.step(step).await? != Stepped::Done
        {
            return Err(Error::Conflict("the call has ended".into()));
        }
        let known = select_approvals! {
            "a.id = $2 or (a.session_id = $3 and a.key = $4 and a.status = 'pending') limit 1",
            self.public_url(), id.0, new.session_id.0, new.key
        };
        if let Some(known) = known.fetch_optional(&mut *tx.sql).await? {
            tx.commit().await?;
            return Ok(Arc::new(known));
        }
        let inserted = query_scalar! {
            r#"with new as (
                   insert into approvals (id, session_id, call, call_id, key, kind, reason, question, subject_digest,
                                          submitted_by, needs_admin, reviewers, expires_at)
                   select $1, $2, $3, $4, $5, $6, $7, $8, md5($9::text), $10, $11, $12,
                          now() + $13 * interval '1 second'
                    where (select count(*) < $14 and coalesce(sum(octet_length(question)), 0) < $15
                             from approvals where session_id = $2 and status = 'pending')
                   returning id),
               listed as (
                   update calls set approval_ids = approval_ids || $1::uuid
                    where session_id = $2 and id = $3 and exists (select from new))
               select id from new"#,
            id.0, new.session_id.0, new.call.call as _, new.call.call_id.as_str(), new.key,
            new.question.kind().as_str(), storable(&new.reason), encode(&new.question), new.question.subject(),
            new.submitted_by, new.needs_admin, new.reviewers, life.as_secs_f64(), most.approvals, most.bytes,
        };
        if inserted.fetch_optional(&mut *tx.sql).await?.is_none() {
            return Err(Error::TooMany(format!(
                "a session may have {} approvals pending (limits.approvals_per_session), of {} bytes in all \
                 (limits.approval_bytes_per_session); wait for an answer",
                most.approvals, most.bytes
            )));
        }
        if let Some(diffs) = &new.diffs {
            tx.store_diffs(id, diffs).await?;
        }
        let approval = tx.approval(id).await?;
        let approval = match &new.answer {
            Some(answer) => {
                let settled = tx.revise(Revision::settled(approval, answer.clone(), Remembered::default())).await?;
                settled.ok_or_else(|| Error::no_such("approval", id))?
            }
            None => {
                tx.log(new.session_id, ApprovalRequested { approval: &approval }).await?;
                tx.publish(approval)
            }
        };
        tx.commit().await?;
        Ok(approval)
    }

    pub async fn end_pending(&self, session: SessionId, which: Unanswered<'_>) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(session).await?;
        tx.end_pending(session, which).await?;
        tx.commit().await
    }

    pub async fn sessions_with_overdue_approvals(&self) -> Result<Vec<SessionId>> {
        let sessions = query_scalar!(
            r#"select distinct session_id as "id: _" from approvals where status = 'pending' and expires_at <= now()"#
        );
        Ok(sessions.fetch_all(&self.pool).await?)
    }
}

impl Transaction<'_> {
    async fn approval(&mut self, id: ApprovalId) -> Result<Approval> {
        self.store.find_approval(&mut *self.sql, id).await?.ok_or_else(|| Error::no_such("approval", id))
    }

    /// Makes an expiry final: no attempt of the call starts after this commits, whatever is granted later.
    async fn refuse_call_of(&mut self, approval: &Approval) -> Result<()> {
        if approval.refuses_its_call() {
            let (session, call) = (approval.session_id, approval.call);
            let refuse =
                query!("update calls set is_refused = true where session_id = $1 and id = $2", session.0, call as _);
            refuse.execute(&mut *self.sql).await?;
        }
        Ok(())
    }

    /// Rules out any further attempt of the session's unfinished calls, and withdraws its questions.
    /// With `posted_by`, calls that were posted later are spared.
    pub(super) async fn stop_calls(&mut self, session: SessionId, posted_by: Option<Time>, why: &str) -> Result<()> {
        let refuse = query! {
            "update calls set is_refused = true
              where session_id = $1 and finished_at is null and created_at <= coalesce($2, created_at)",
            session.0, posted_by,
        };
        refuse.execute(&mut *self.sql).await?;
        self.end_pending(session, Unanswered::All(why)).await
    }

    /// Takes back a principal's approvals of requests that wait for a second reviewer, and returns how many.
    pub(super) async fn withdraw_votes(&mut self, scope: &Scope, principal: &str) -> Result<usize> {
        let voted = query! {
            "select a.id, session_id from approvals a join sessions s on s.id = session_id
              where a.status = 'pending' and reviewers > 1 and ($1::text[] is null or team = any($1))
              order by session_id, a.id",
            scope.teams(),
        };
        let mut withdrawn = 0;
        for row in voted.fetch_all(&mut *self.sql).await? {
            // A session that has been deleted meanwhile has nothing pending.
            match self.lock(row.session_id.into()).await {
                Err(Error::NotFound(_)) => continue,
                locked => locked?,
            }
            let found = self.store.find_approval(&mut *self.sql, row.id.into()).await;
            let Some(mut approval) = if_readable(format!("approval {}", row.id), found)?.flatten() else { continue };
            let before = approval.votes.len();
            approval.votes.retain(|vote| vote.by.id.as_deref() != Some(principal));
            if approval.status == ApprovalStatus::Pending && approval.votes.len() < before {
                self.revise(Revision::amended(approval)).await?;
                withdrawn += 1;
            }
        }
        Ok(withdrawn)
    }

    pub(super) async fn end_pending(&mut self, session: SessionId, which: Unanswered<'_>) -> Result<()> {
        let (status, only, call, why) = match which {
            Unanswered::All(why) => (ApprovalStatus::Withdrawn, None, None, Some(why)),
            Unanswered::One(id, why) => (ApprovalStatus::Withdrawn, Some(id), None, Some(why)),
            Unanswered::OfCall(call, why) => (ApprovalStatus::Withdrawn, None, Some(call), Some(why)),
            Unanswered::Overdue => (ApprovalStatus::Expired, None, None, None),
        };
        let ended = query_scalar! {
            r#"update approvals set status = $2, decided_by = $3, decided_at = now()
                where session_id = $1 and status = 'pending' and ($4::uuid is null or id = $4)
                  and ($5::uuid is null or (call = $5 and kind not in ('network', 'push', 'request')))
                  and ($2 <> 'expired' or expires_at <= clock_timestamp())
               returning id as "id: ApprovalId""#,
            session.0, status.as_str(), why, only as _, call as _,
        };
        let mut ended = ended.fetch_all(&mut *self.sql).await?;
        ended.sort();
        for id in ended {
            let found = self.store.find_approval(&mut *self.sql, id).await;
            // One that cannot be read ends too, with no event. A call that waits for it reads it again, and fails.
            let Some(approval) = if_readable(format!("approval {id}"), found)?.flatten() else {
                self.hints.push(Hint::Missed);
                continue;
            };
            self.refuse_call_of(&approval).await?;
            self.log(session, ApprovalResolved { approval: &approval }).await?;
            self.publish(approval);
        }
        Ok(())
    }

    /// Shows the approval's new state to whoever watches, once the transaction commits.
    fn publish(&mut self, approval: Approval) -> Arc<Approval> {
        let approval = Arc::new(approval);
        self.hints.push(Hint::Approval(approval.clone()));
        approval
    }
}
