//! Erases what sessions hold, and leaves the facts of their logs. It works in steps, each a short transaction.

use std::collections::BTreeMap;

use sqlx::{query, query_as, query_scalar};
use tollgate_model::{
    Error, NodeId, Result, SessionId, TeamName, Time,
    events::{ContentErased, SessionErased},
};

use crate::{
    Store, Transaction,
    rows::{Row, row_from},
};

/// How many rows one step takes at most, and how many bytes of events.
pub(crate) const STEP_ROWS: i64 = 500;
const STEP_BYTES: i64 = 2 << 20;

/// The stored size from which a result does not outlive its session.
const LARGE_RESULT_BYTES: i32 = 32 << 10;

/// What is known of a session even after it is deleted.
pub struct SessionTrace {
    pub team: TeamName,
    pub principal: String,
    pub node_id: NodeId,
    /// For a sub-agent, the session that owns its workspace.
    pub root: Option<SessionId>,
}

/// A session's head, locked by a transaction that may change its log.
pub(crate) struct Head {
    pub seq: i64,
    pub erased_seq: i64,
    pub erased_call: i64,
    pub active_at: Time,
}

impl Store {
    pub async fn session_trace(&self, id: SessionId) -> Result<SessionTrace> {
        let trace = query_as!(
            SessionTrace,
            r#"select team as "team: _", principal, node_id, ancestors[1] as "root: _" from sessions where id = $1"#,
            id.0
        );
        trace.fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("session", id))
    }

    /// Notes that a session is to be erased. This comes before its deletion, so that wherever the rest is cut short,
    /// [`Self::complete_erasures`] does it.
    pub async fn request_erasure(&self, root: SessionId, by: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        query!("insert into erasures values ($1, $2) on conflict do nothing", root.0, by).execute(&mut *tx.sql).await?;
        tx.commit().await
    }

    /// Erases a deleted session and its sub-agents' sessions, and returns them all.
    pub async fn erase(&self, root: SessionId, by: &str) -> Result<Vec<SessionId>> {
        let family = query_scalar!(
            r#"select id as "id: SessionId" from sessions
                where deleted_at is not null and (id = $1 or (ancestors <> '{}' and ancestors @> array[$1])) order by id"#,
            root.0
        );
        let family = family.fetch_all(&self.pool).await?;
        self.delete_snapshots_of(root).await?;
        for &member in &family {
            self.erase_session(member, by).await?;
        }
        Ok(family)
    }

    /// Finishes every erasure that was asked for, which in a private database includes a scrub of its files.
    pub async fn complete_erasures(&self) -> Result<()> {
        // Taken first, so that the erasures that wait for one scrub share the next.
        let mut scrubber = self.scrubber().await;
        let requests = query!(
            "select session_id, requested_by from erasures join sessions on id = session_id
              where not is_complete and deleted_at is not null"
        );
        let requests = requests.fetch_all(&self.pool).await?;
        if requests.is_empty() {
            return Ok(());
        }
        for request in &requests {
            self.erase(request.session_id.into(), &request.requested_by).await?;
        }
        if let Some(scrubber) = &mut scrubber {
            scrubber.scrub().await?;
        }
        let ids: Vec<_> = requests.iter().map(|request| request.session_id).collect();
        query!("update erasures set is_complete = true where session_id = any($1)", &ids).execute(&self.pool).await?;
        Ok(())
    }

    /// Erases one deleted session, unless that has been done.
    pub(crate) async fn erase_session(&self, id: SessionId, by: &str) -> Result<()> {
        // The calls go before the events, since a call that is still there could log its end.
        while self.delete_some_of(id).await? {}
        loop {
            let mut tx = self.begin().await?;
            let Some(head) = tx.open_log(id).await? else { return Ok(()) };
            let is_due = query!("select from sessions where id = $1 and erased_at is null", id.0);
            if is_due.fetch_optional(&mut *tx.sql).await?.is_none() {
                return Ok(());
            }
            let (erased, _) = tx.erase_events(id, &head, head.seq, by).await?;
            if erased.through < head.seq {
                tx.log(id, erased).await?;
                tx.commit().await?;
                continue;
            }
            let blank = query!(
                "with head as (update heads set is_erased = true where session_id = $1),
                      agent as (delete from agents where session_id = $1 or root_id = $1),
                      mail as (delete from messages where recipient = $1)
                 update sessions set erased_at = now(), name = null, labels = '{}', failure = null, settings = 'null', cwd = '',
                        protected = '[]', turn_id = null, idempotency_key = null, request_hash = null
                  where id = $1",
                id.0
            );
            blank.execute(&mut *tx.sql).await?;
            // Its name counts as part of each of its events.
            tx.drop_filters(id, 0..=head.seq).await?;
            tx.log(id, SessionErased { erased }).await?;
            return tx.commit().await;
        }
    }

    /// Deletes some of a session's calls, grants and approvals, whose facts are in its log. Returns whether it found any.
    async fn delete_some_of(&self, id: SessionId) -> Result<bool> {
        let mut tx = self.begin().await?;
        tx.open_log(id).await?;
        let deleted = query_scalar! {
            r#"with c as (delete from calls where session_id = $1
                             and id in (select id from calls where session_id = $1 limit $2) returning 1),
                    g as (delete from grants where session_id = $1),
                    p as (delete from pushes where session_id = $1),
                    a as (delete from approvals
                           where id in (select id from approvals where session_id = $1 limit $2) returning 1)
               select exists (select from c union all select from a) as "found!""#,
            id.0, STEP_ROWS,
        };
        let deleted = deleted.fetch_one(&mut *tx.sql).await?;
        tx.commit().await?;
        Ok(deleted)
    }

    /// Drops the large results of deleted sessions, which no route gives any more. Their calls and events stay.
    pub(crate) async fn drop_large_results(&self, sessions: &[SessionId]) -> Result<()> {
        let freed = query_scalar! {
            r#"with large as (select session_id, id, bytes
                                from calls, coalesce(pg_column_size(packed_result), pg_column_size(result)) bytes
                               where session_id = any($1) and finished_at is not null and bytes > $2),
                    dropped as (update calls c set packed_result = null, result_bytes = null, item = null, result = null
                                  from large l where c.session_id = l.session_id and c.id = l.id)
               select coalesce(sum(bytes), 0) as "bytes!" from large"#,
            sessions as _, LARGE_RESULT_BYTES,
        };
        self.note_freed(freed.fetch_one(&self.pool).await?);
        Ok(())
    }
}

impl Transaction<'_> {
    /// Locks a session, deleted or not, and lets this transaction change its log. `None` if it is gone altogether.
    pub(crate) async fn open_log(&mut self, session: SessionId) -> Result<Option<Head>> {
        let head = query_as!(
            Head,
            "select seq, erased_seq, erased_call, active_at from heads, set_config('tollgate.erasing', 'on', true)
              where session_id = $1 for no key update of heads",
            session.0
        );
        Ok(head.fetch_optional(&mut *self.sql).await?)
    }

    /// Erases the content of the next events, up to `through` at most. Returns the record of that, which the caller must
    /// log unless the second value, whether any had content, is false.
    pub(crate) async fn erase_events(
        &mut self,
        session: SessionId,
        head: &Head,
        through: i64,
        by: &str,
    ) -> Result<(ContentErased, bool)> {
        let rows = query! {
            "select session_id, seq, position, at, type as kinds, data, content, hash,
                    case when data is not null then hash_before(session_id, seq, type) end as previous
               from (select *, sum(size) over (order by seq) - size as bytes_before
                       from (select *, coalesce(bytes, octet_length(data)) as size from events
                              where session_id = $1 and seq > $2 and seq <= $3 order by seq limit $4) page) sized
              where bytes_before < $5 order by seq",
            session.0, head.erased_seq, through, STEP_ROWS, STEP_BYTES,
        };
        let rows = rows.fetch_all(&mut *self.sql).await?;
        let through = rows.last().map_or(through, |last| last.seq);
        let mut record = ContentErased { by: by.to_owned(), through, remains: BTreeMap::new(), broken: Vec::new() };
        let (mut seqs, mut contents, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for found in rows {
            let row = row_from!(found);
            let Some(erased) = row.erased() else { continue };
            if let Some(remains) = erased.unsealed {
                // This is the last time that its hash can be checked, and an erasure must not hide a forgery.
                let previous = found.previous.unwrap_or_default();
                if row.entries(&previous).iter().any(|entry| entry.hash_after(&previous) != row.hash) {
                    record.broken.push(row.seq);
                }
                record.remains.insert(row.seq, remains.remains_digest());
            }
            seqs.push(row.seq);
            contents.push(erased.content);
            sizes.push(erased.bytes);
        }
        let erase = query! {
            "with head as (update heads set erased_seq = greatest(erased_seq, $5) where session_id = $1)
             update events e set data = null, content = new.content, bytes = new.bytes
               from unnest($2::bigint[], $3::bytea[], $4::integer[]) new (seq, content, bytes)
              where e.session_id = $1 and e.seq = new.seq and e.seq = any($2)",
            session.0, &seqs, &contents, &sizes, through,
        };
        erase.execute(&mut *self.sql).await?;
        if let (Some(&first), Some(&last)) = (seqs.first(), seqs.last()) {
            self.drop_filters(session, first..=last).await?;
        }
        Ok((record, !seqs.is_empty()))
    }
}
