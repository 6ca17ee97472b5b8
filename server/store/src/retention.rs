//! Erases content by its age, and later drops the facts too.
//!
//! Two cursors follow the log, so a sweep reads only what has come of age since the last one. Any node may sweep: each
//! step locks its session, and one that has been done changes nothing.

use sqlx::{query, query_as, query_scalar};
use tollgate_model::{EventData, Result, SessionId, Time, events::AuditTrimmed};
use uuid::Uuid;

use crate::{
    Store, Transaction,
    erasure::{Head, STEP_ROWS},
};

/// Who the log says it was.
pub const RETENTION: &str = "retention";

/// How many rows of the log a cursor moves at a time.
const SPAN_ROWS: i64 = 20_000;
/// How many deleted sessions are erased at a time.
const SESSIONS: i64 = 100;

/// What is removed of whatever is old enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aged {
    Content,
    Facts,
}

/// A call as a sweep sees it.
struct AgingCall {
    id: Uuid,
    number: i64,
    /// It was posted before the cutoff.
    is_old: bool,
    /// It also ended before then.
    is_due: bool,
    has_content: bool,
    /// The first event whose output its result quotes.
    first_output: Option<i64>,
}

impl Store {
    /// Removes some of what is older than `cutoff`, and returns whether it found any. Facts go only after their content.
    pub async fn remove_aged(&self, what: Aged, cutoff: Time) -> Result<bool> {
        let is_content = what == Aged::Content;
        let sessions = query! {
            r#"with span as materialized (
                   select position, session_id, seq from events
                    where position >= (select case when $1 then content_position else audit_position end from retention)
                      and position < (select least(position_at($2), settled_position()))
                    order by position fetch first $3 rows with ties)
               select session_id as "id!: SessionId", max(seq) as "through!", max(position) as "position!",
                      exists (select from sessions where id = session_id) as "is_session!"
                 from span group by session_id"#,
            is_content, cutoff, SPAN_ROWS,
        };
        let sessions = sessions.fetch_all(&mut *self.snapshot().await?).await?;
        for session in &sessions {
            match what {
                // Changes to tokens and rules are facts throughout.
                Aged::Content if !session.is_session => {}
                Aged::Content => {
                    let through = self.erase_aged_calls(session.id, cutoff).await?.min(session.through);
                    while self.erase_aged_step(session.id, through, cutoff).await? {}
                }
                Aged::Facts => while self.trim_step(session.id, session.is_session, session.through, cutoff).await? {},
            }
        }
        if let Some(last) = sessions.iter().map(|session| session.position).max() {
            let advance = query! {
                "update retention set content_position = greatest(content_position, case when $1 then $2::bigint + 1 end),
                                      audit_position = greatest(audit_position, case when not $1 then $2 + 1 end)",
                is_content, last,
            };
            advance.execute(&self.pool).await?;
        }
        let has_erased_sessions = is_content && self.erase_aged_sessions(cutoff).await?;
        Ok(has_erased_sessions || !sessions.is_empty())
    }

    /// Erases deleted sessions in which nothing but their end has happened since `cutoff`.
    async fn erase_aged_sessions(&self, cutoff: Time) -> Result<bool> {
        let ids = query_scalar! {
            r#"select id as "id: SessionId" from sessions s
                where deleted_at is not null and erased_at is null and created_at < $1
                  and coalesce((select at < $1 from events where session_id = s.id
                                   and type not in ('session.deleted', 'session.suspended', 'content.erased', 'audit.trimmed')
                                 order by seq desc limit 1), true)
                order by created_at limit $2"#,
            cutoff, SESSIONS,
        };
        let ids = ids.fetch_all(&self.pool).await?;
        for &id in &ids {
            self.erase_session(id, RETENTION).await?;
        }
        Ok(!ids.is_empty())
    }

    /// Erases a session's calls that ended before `cutoff`. Returns the last event that may be erased, which is short of
    /// any output that the result of another call quotes, or is going to.
    async fn erase_aged_calls(&self, session: SessionId, cutoff: Time) -> Result<i64> {
        let (mut through, mut after) = (i64::MAX, 0);
        loop {
            let mut tx = self.begin().await?;
            let Some(head) = tx.open_log(session).await? else { return Ok(through) };
            after = after.max(head.erased_call);
            let calls = query_as! {
                AgingCall,
                r#"select id, number, created_at < $3 as "is_old!", (finished_at < $3) is true as "is_due!",
                          num_nonnulls(request, packed_request) > 0 as "has_content!", output_seqs[1] as first_output
                     from calls where session_id = $1 and number > 0 and number > $2 order by number limit $4"#,
                session.0, after, cutoff, STEP_ROWS,
            };
            let calls = calls.fetch_all(&mut *tx.sql).await?;
            // The head's mark moves only over calls that have all been erased.
            let unbroken = calls.iter().take_while(|call| call.is_due && after == head.erased_call).last();
            let ids: Vec<Uuid> =
                calls.iter().filter(|call| call.is_due && call.has_content).map(|call| call.id).collect();
            tx.erase_calls(session, &ids, unbroken.map_or(head.erased_call, |call| call.number)).await?;
            tx.commit().await?;
            let spared = calls.iter().filter(|call| !call.is_due).filter_map(|call| call.first_output);
            through = spared.fold(through, |through, first| through.min(first - 1));
            match calls.last() {
                Some(last) if last.is_old && calls.len() as i64 == STEP_ROWS => after = last.number,
                _ => return Ok(through),
            }
        }
    }

    /// Erases some of a session's old approvals and events, and returns whether there may be more.
    async fn erase_aged_step(&self, session: SessionId, through: i64, cutoff: Time) -> Result<bool> {
        let mut tx = self.begin().await?;
        let Some(head) = tx.open_log(session).await? else { return Ok(false) };
        let mut has_more = tx.delete_answers(session, cutoff).await?;
        if head.erased_seq < through {
            let (erased, had_content) = tx.erase_events(session, &head, through, RETENTION).await?;
            has_more |= erased.through < through;
            if had_content {
                tx.log_without_activity(session, &head, erased).await?;
            }
        }
        tx.commit().await?;
        Ok(has_more)
    }

    /// Drops some of a chain's oldest events and erased calls, and returns whether there may be more.
    async fn trim_step(&self, session: SessionId, has_content: bool, through: i64, cutoff: Time) -> Result<bool> {
        let mut tx = self.begin().await?;
        let Some(head) = tx.open_log(session).await? else { return Ok(false) };
        let through = if has_content { through.min(head.erased_seq) } else { through };
        let calls = query! {
            "delete from calls where session_id = $1 and created_at < $3 and id in (
                 select id from calls where session_id = $1 and number > 0 and number <= $2 order by number limit $4)",
            session.0, head.erased_call, cutoff, STEP_ROWS,
        };
        let mut has_more = calls.execute(&mut *tx.sql).await?.rows_affected() == STEP_ROWS as u64;
        // Once the events are gone, nothing leads to their filters, which also hold the session's name.
        tx.drop_filters(session, 0..=through).await?;
        let last = query! {
            r#"with last as (select seq, hash from (select seq, hash from events where session_id = $1 and seq <= $2
                                                     order by seq limit $3) oldest order by seq desc limit 1),
                    dropped as (delete from events where session_id = $1 and seq <= (select seq from last)),
                    head as (update heads set trimmed_hash = last.hash from last where session_id = $1)
               select seq, hash from last"#,
            session.0, through, 4 * STEP_ROWS,
        };
        if let Some(last) = last.fetch_optional(&mut *tx.sql).await? {
            has_more |= last.seq < through;
            let trimmed = AuditTrimmed { by: RETENTION.into(), through: last.seq, hash: hex::encode(last.hash) };
            tx.log_without_activity(session, &head, trimmed).await?;
        }
        if !has_more {
            tx.forget_if_nothing_is_left(session).await?;
        }
        tx.commit().await?;
        Ok(has_more)
    }
}

impl Transaction<'_> {
    /// Logs what retention did, which must not make an idle session look as if it were in use.
    async fn log_without_activity(&mut self, session: SessionId, head: &Head, event: impl EventData) -> Result<()> {
        self.log(session, event).await?;
        let restore = query!("update heads set active_at = $2 where session_id = $1", session.0, head.active_at);
        restore.execute(&mut *self.sql).await?;
        Ok(())
    }

    /// Erases calls, and notes that none up to the number `last` has content. Their rows and ids stay, so that a repeat
    /// is still recognised.
    async fn erase_calls(&mut self, session: SessionId, ids: &[Uuid], last: i64) -> Result<()> {
        // The result of a call that was handed to the backend goes with it.
        let erase = query! {
            "with head as (update heads set erased_call = $3 where session_id = $1),
                  posted as (delete from call_results where session_id = $1 and call = any($2))
             update calls set summary = '', approval_ids = '{}', decided_by = null, request = null, action = null,
                    item = null, result = null, packed_request = null, packed_action = null, packed_result = null,
                    result_bytes = null, output_seqs = null
              where session_id = $1 and id = any($2)",
            session.0, ids, last,
        };
        erase.execute(&mut *self.sql).await?;
        Ok(())
    }

    /// Deletes old grants and approvals that nothing rests on any more, and returns whether there may be more.
    async fn delete_answers(&mut self, session: SessionId, cutoff: Time) -> Result<bool> {
        let grants = query!(
            "delete from grants where session_id = $1 and ended_at is not null and created_at < $2",
            session.0,
            cutoff
        );
        grants.execute(&mut *self.sql).await?;
        let pushes = query!("delete from pushes where session_id = $1 and created_at < $2", session.0, cutoff);
        pushes.execute(&mut *self.sql).await?;
        let approvals = query! {
            "delete from approvals where id in (
                 select id from approvals a
                  where session_id = $1 and decided_at < $2 and not exists (select from grants where approval_id = a.id)
                    and id not in (select unnest(approval_ids) from calls where finished_at is null)
                  limit $3)",
            session.0, cutoff, STEP_ROWS,
        };
        Ok(approvals.execute(&mut *self.sql).await?.rows_affected() == STEP_ROWS as u64)
    }

    /// Removes the last rows of an erased session whose log tells only of its own shortening.
    async fn forget_if_nothing_is_left(&mut self, session: SessionId) -> Result<()> {
        let forget = query!(
            "with gone as (delete from sessions
                            where id = $1 and erased_at is not null and not exists (
                                  select from events where session_id = $1 and type not in ('content.erased', 'audit.trimmed'))
                           returning id),
                  log as (delete from events where session_id = (select id from gone))
             delete from heads where session_id = (select id from gone)",
            session.0
        );
        forget.execute(&mut *self.sql).await?;
        Ok(())
    }
}
