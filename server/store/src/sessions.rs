//! Sessions. A deleted one keeps its row, so that its calls and events can still be audited.

use std::time::Duration;

use sqlx::{PgConnection, PgExecutor, query, query_scalar, types::Json};
use tollgate_model::{
    Error, Labels, NewEvent, NodeId, Principal, Result, Scope, Session, SessionId, SessionStatus, TeamName,
    events::{SessionChange, SessionCreated, SessionDeleted},
};

use super::{
    Page, Store, Transaction,
    approvals::Unanswered,
    bus::Hint,
    documents::{Mode, Stored, encode, if_readable},
    letter_case::{capitals_of, folded},
    receipts::Receipt,
    retry_while_unavailable,
    rows::new_row,
    storable,
};

/// Selects sessions that have not been deleted or, after `where`, any that meet the condition.
macro_rules! select_sessions {
    ($condition:literal, $($argument:tt)+) => {
        select_sessions!(where "deleted_at is null and " $condition, $($argument)+)
    };
    (where $($condition:literal)+, $($argument:tt)+) => {
        sqlx::query_as!(
            Session,
            r#"select id, name, labels::text as "labels!: Stored<_>", status as "status: _", failure as reason, cwd,
                      approval_mode as "approval_mode: Mode", protected as "protected: Stored<_>", principal, owner,
                      turn_id as "turn_id: _", turn_number, node_id, ancestors as "ancestors: _", settings as "settings: Stored<_>",
                      (select report from nodes where id = node_id) as "enforced!: Stored<_>",
                      array(select s.name from session_secrets s
                             where s.session_id = coalesce(sessions.ancestors[1], sessions.id)) as "supplied_secrets!",
                      created_at, active_at, setup_pending, coalesce(version, 0) as "version!", sessions.team as "team: _",
                      is_saved(root) as "saved!", not has_lease(node_id) as "is_away!",
                      (select epoch from heads h where h.session_id = root) as "epoch!",
                      exists (select from saves s where s.session_id = root and is_arriving) as "is_arriving!",
                      (select text from notices n where n.session_id = id) as notice
                 from sessions join heads on session_id = id, coalesce(ancestors[1], id) root
                where "# $(+ $condition)+,
            $($argument)+
        )
    };
}

/// An `Idempotency-Key`, and a hash of the request that it came with.
#[derive(Debug, Clone)]
pub struct Idempotency {
    pub key: String,
    pub request_hash: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct SessionFilter<'a> {
    pub status: Option<SessionStatus>,
    pub labels: Labels,
    /// Text that the name must contain.
    pub search: Option<&'a str>,
    pub ancestor: Option<SessionId>,
}

/// Stores a new session with its first event and `receipt`, and returns false if the idempotency key is taken.
pub(super) async fn insert(
    sql: impl PgExecutor<'_>,
    new: &Session,
    idempotency: Option<&Idempotency>,
    receipt: Option<Receipt>,
) -> sqlx::Result<bool> {
    let (key, request_hash) = idempotency.map(|given| (&*given.key, &*given.request_hash)).unzip();
    let (cwd, event) = (new.cwd.to_string_lossy(), new_row(&[NewEvent::new(&SessionCreated { session: new })]));
    let is_new = query_scalar! {
        r#"with made as (select create_session($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16,
                                               $17, $18) as is_new),
                receipt as (insert into receipts select $19::uuid from made where is_new and $19 is not null)
           select is_new as "is_new!" from made"#,
        new.id.0, new.principal, new.owner, new.node_id.0, new.ancestors as _, new.name, Json(&new.labels) as _,
        new.status.as_str(), new.approval_mode.as_str(), encode(&new.settings), &*cwd, encode(&new.protected),
        new.setup_pending, key, request_hash, new.created_at, event, new.team.as_str(), receipt.map(|it| it.0),
    };
    is_new.fetch_one(sql).await
}

/// Deletes a session with its sub-agents' sessions, and gives them. `None` if it is gone, or any has a pending approval.
async fn delete(
    sql: impl PgExecutor<'_>,
    id: SessionId,
    by: &str,
    origin: u64,
    receipt: Receipt,
) -> sqlx::Result<Option<Vec<SessionId>>> {
    let delete = query_scalar! {
        r#"select delete_session($1, $2, $3, $4) as "ids: Vec<SessionId>""#,
        id.0, new_row(&[NewEvent::new(&SessionDeleted { by })]), origin.to_string(), receipt.0,
    };
    delete.fetch_one(sql).await
}

/// The live sessions with these ids, newest first. One that cannot be read is logged and left out.
async fn readable_sessions(sql: &mut PgConnection, ids: &[SessionId]) -> Result<Vec<Session>> {
    let select = |ids: &[SessionId]| select_sessions!("id = any($1) order by id desc", ids as _);
    if let Some(all) = if_readable("a list of sessions at once", select(ids).fetch_all(&mut *sql).await)? {
        return Ok(all);
    }
    let mut readable = Vec::new();
    for &id in ids {
        readable.extend(if_readable(format!("session {id}"), select(&[id]).fetch_optional(&mut *sql).await)?.flatten());
    }
    Ok(readable)
}

/// Passes the session through `narrow`, and returns whether that changed it.
fn is_narrowed_by(session: &mut Session, narrow: &impl Fn(&mut Session)) -> bool {
    let before = (session.approval_mode, encode(&session.settings));
    narrow(session);
    (session.approval_mode, encode(&session.settings)) != before
}

impl Store {
    /// Stores a new session, and returns false if the idempotency key is taken.
    pub async fn insert_session(&self, session: &Session, idempotency: Option<&Idempotency>) -> Result<bool> {
        let (mut sql, receipt) = (self.pool.acquire().await?, Receipt::new());
        let inserted = async move { insert(&mut *sql, session, idempotency, Some(receipt)).await };
        let inserted = self.confirm(receipt, inserted).await?;
        self.bus.publish(Hint::Events(session.id));
        Ok(inserted)
    }

    pub async fn session(&self, id: SessionId) -> Result<Session> {
        select_sessions!("id = $1", id.0).fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("session", id))
    }

    /// The team of a session, which may have been deleted.
    pub async fn team_of_session(&self, id: SessionId) -> Result<TeamName> {
        let team = query_scalar!(r#"select team as "team: TeamName" from heads where session_id = $1"#, id.0);
        team.fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("session", id))
    }

    /// Refuses a session of a team that is out of scope, as if it did not exist. It may have been deleted.
    pub async fn check_in_scope(&self, scope: &Scope, id: SessionId) -> Result<()> {
        if scope.has(&self.team_of_session(id).await?) { Ok(()) } else { Err(Error::no_such("session", id)) }
    }

    pub async fn sessions_among(&self, ids: &[SessionId]) -> Result<Vec<Session>> {
        readable_sessions(&mut *self.pool.acquire().await?, ids).await
    }

    /// The sessions in scope with these ids, also those that have been deleted, unless they have been erased.
    pub async fn sessions_on_record(&self, scope: &Scope, ids: &[SessionId]) -> Result<Vec<Session>> {
        let sessions = select_sessions! {
            where "id = any($1) and erased_at is null and ($2::text[] is null or sessions.team = any($2))",
            ids as _, scope.teams()
        };
        Ok(sessions.fetch_all(&self.pool).await?.into_iter().map(Session::shown).collect())
    }

    /// The session, if this principal may see it. To anyone else it does not exist.
    pub async fn session_seen_by(&self, id: SessionId, principal: &Principal) -> Result<Session> {
        Some(self.session(id).await?)
            .filter(|it| principal.sees(&it.team, &it.principal))
            .map(Session::shown)
            .ok_or_else(|| Error::no_such("session", id))
    }

    /// The session that an earlier request with this key made.
    pub async fn session_for_key(
        &self,
        team: &TeamName,
        principal: &str,
        idempotency: &Idempotency,
    ) -> Result<Option<Session>> {
        let earlier = query! {
            "select id, request_hash from sessions
              where principal = $1 and idempotency_key = $2 and team = $3 and deleted_at is null",
            principal, idempotency.key, team.as_str(),
        };
        let Some(earlier) = earlier.fetch_optional(&self.pool).await? else { return Ok(None) };
        if earlier.request_hash.as_ref() != Some(&idempotency.request_hash) {
            return Err(Error::Conflict("this Idempotency-Key was used with another body".into()));
        }
        Ok(select_sessions!("id = $1", earlier.id).fetch_optional(&self.pool).await?)
    }

    /// A page of sessions, newest first.
    pub async fn sessions(
        &self,
        scope: &Scope,
        filter: &SessionFilter<'_>,
        mut page: Page<SessionId>,
    ) -> Result<Vec<Session>> {
        let (mut sql, mut sessions) = (self.snapshot().await?, Vec::new());
        let search = filter.search.map(folded);
        let (capitals, small) = capitals_of(search.as_deref().unwrap_or_default());
        // This goes round again only to make up for sessions that cannot be read.
        loop {
            let ids = query_scalar! {
                r#"select id as "id: SessionId" from sessions
                    where deleted_at is null and ($1::text is null or principal = $1)
                      and ($2::text is null or $2 = shown_status(status, node_id, coalesce(ancestors[1], id)))
                      and ($3::jsonb = '{}' or labels @> $3)
                      and ($4::text is null or strpos(translate(lower(name), $9, $10), $4) > 0)
                      and ($5::uuid is null or (ancestors <> '{}' and ancestors @> array[$5]))
                      and ($6::uuid is null or id < $6) and ($8::text[] is null or team = any($8))
                    order by id desc limit $7"#,
                scope.owner(), filter.status as _, Json(&filter.labels) as _, search, filter.ancestor as _,
                page.after as _, page.limit - sessions.len() as i64, scope.teams(), capitals, small,
            };
            let ids = ids.fetch_all(&mut *sql).await?;
            let found = readable_sessions(&mut sql, &ids).await?;
            let is_whole = found.len() == ids.len();
            sessions.extend(found.into_iter().map(Session::shown));
            if is_whole {
                return Ok(sessions);
            }
            page.after = ids.last().copied();
        }
    }

    /// Those of `ids` that were deleted, as opposed to unknown to this database.
    pub async fn deleted_among(&self, ids: &[SessionId]) -> Result<Vec<SessionId>> {
        let ids = query_scalar!(
            r#"select id as "id: _" from sessions where id = any($1) and deleted_at is not null"#,
            ids as _
        );
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// Sessions on `node` in which nothing has happened for `age`, nor in their sub-agents.
    pub async fn unused_sessions(&self, node: NodeId, age: Duration) -> Result<Vec<SessionId>> {
        let ids = query_scalar! {
            r#"select coalesce(ancestors[1], id) as "id!: _" from sessions join heads on session_id = id
                where node_id = $1 and deleted_at is null
                group by 1 having max(active_at) < now() - $2 * interval '1 second' limit 1000"#,
            node.0, age.as_secs_f64(),
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// Changes a session, and its sub-agents with it unless the change has `settings`, of which each has its own.
    /// The status of a session whose lifetime has ended is final.
    pub async fn change_session(&self, id: SessionId, change: &SessionChange<'_>) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(id).await?;
        if change.status.is_some() {
            let is_outlived = query_scalar!("select is_outlived from sessions where id = $1", id.0);
            if is_outlived.fetch_one(&mut *tx.sql).await? {
                return Err(Error::Conflict("this session's lifetime is over (limits.lifetime_seconds)".into()));
            }
        }
        tx.change_session(id, change).await?;
        tx.commit().await
    }

    /// Passes each session on `node` through `narrow`, stores those that it changes, and returns how many.
    /// A session that cannot be read is left as it is, since it cannot be used either.
    pub async fn narrow_sessions(&self, node: NodeId, narrow: impl Fn(&mut Session)) -> Result<usize> {
        let ids =
            query_scalar!(r#"select id as "id: _" from sessions where node_id = $1 and deleted_at is null"#, node.0);
        let ids: Vec<SessionId> = ids.fetch_all(&self.pool).await?;
        let mut count = 0;
        for ids in ids.chunks(1000) {
            for mut session in self.sessions_among(ids).await? {
                if !is_narrowed_by(&mut session, &narrow) {
                    continue;
                }
                match self.narrow_session(session.id, &narrow).await {
                    Ok(is_changed) => count += usize::from(is_changed),
                    // It has been deleted meanwhile.
                    Err(Error::NotFound(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(count)
    }

    /// Narrows a session as it is under its lock, so that no change made meanwhile is undone.
    async fn narrow_session(&self, id: SessionId, narrow: &impl Fn(&mut Session)) -> Result<bool> {
        let mut tx = self.begin().await?;
        tx.lock(id).await?;
        // A change to its parent writes this row under the parent's lock.
        query!("select from sessions where id = $1 for no key update", id.0).fetch_optional(&mut *tx.sql).await?;
        let found = select_sessions!("id = $1", id.0).fetch_optional(&mut *tx.sql).await?;
        let mut session = found.ok_or_else(|| Error::no_such("session", id))?;
        let is_changed = is_narrowed_by(&mut session, narrow);
        if is_changed {
            let (approval_mode, settings) = (Some(session.approval_mode), Some(&session.settings));
            let change = SessionChange { approval_mode, settings, by: Some("profile"), ..Default::default() };
            tx.change_session(id, &change).await?;
        }
        tx.commit().await?;
        Ok(is_changed)
    }

    /// Deletes a session with its sub-agents' sessions, and returns them all.
    pub async fn delete_session(&self, id: SessionId, by: &str) -> Result<Vec<SessionId>> {
        let (mut sql, origin, receipt, name) =
            (self.pool.acquire().await?, self.bus.origin, Receipt::new(), by.to_owned());
        let at_once = async move { delete(&mut *sql, id, &name, origin, receipt).await };
        if !self.announce(receipt, Vec::new(), at_once).await? {
            let mut tx = self.begin().await?;
            tx.withdraw_family_approvals(id).await?;
            let members = delete(&mut *tx.sql, id, by, origin, tx.receipt).await?;
            tx.hints.extend(members.into_iter().flatten().map(Hint::Session));
            tx.commit().await?;
        }
        // Read apart from the deletion, whose reply may have been lost.
        let deleted = retry_while_unavailable(|| self.deleted_with(id)).await?;
        for &member in &deleted {
            self.bus.publish(Hint::Events(member));
        }
        if let Err(error) = self.drop_large_results(&deleted).await {
            tracing::warn!(%error, session = %id, "cannot drop the results of a deleted session");
        }
        Ok(deleted)
    }

    /// A deleted session and the sub-agents' sessions that went with it, parents first.
    async fn deleted_with(&self, id: SessionId) -> Result<Vec<SessionId>> {
        let ids = query_scalar! {
            r#"select id as "id: _" from sessions
                where (id = $1 or (ancestors <> '{}' and ancestors @> array[$1]))
                  and deleted_at = (select deleted_at from sessions where id = $1) order by id"#,
            id.0,
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }
}

impl Transaction<'_> {
    /// Applies and logs a change to a session that is locked.
    pub(super) async fn change_session(&mut self, id: SessionId, change: &SessionChange<'_>) -> Result<()> {
        let update = query! {
            "update sessions set approval_mode = coalesce($2, approval_mode), status = coalesce($3, status),
                    failure = coalesce($4, failure), setup_pending = coalesce($5, setup_pending),
                    protected = coalesce($6, protected), settings = coalesce($7, settings)
              where id = $1 or ($7::text is null and ancestors <> '{}' and ancestors @> array[$1])",
            id.0, change.approval_mode.map(|mode| mode.as_str()), change.status as _, change.reason.map(storable),
            change.setup_pending, change.protected.map(|paths| encode(&paths.to_vec())), change.settings.map(encode),
        };
        update.execute(&mut *self.sql).await?;
        if let Some(seconds) = change.settings.and_then(|settings| settings.limits.lifetime_seconds) {
            self.set_lifetime(id, seconds).await?;
        }
        self.invalidate(id).await?;
        self.log(id, *change).await
    }

    /// The session and its sub-agents' sessions, parents first, which is the order in which they are locked.
    pub(super) async fn family(&mut self, id: SessionId) -> Result<Vec<SessionId>> {
        let ids = query_scalar!(
            r#"select id as "id: _" from sessions
                where deleted_at is null and (id = $1 or (ancestors <> '{}' and ancestors @> array[$1])) order by id"#,
            id.0
        );
        Ok(ids.fetch_all(&mut *self.sql).await?)
    }

    async fn withdraw_family_approvals(&mut self, id: SessionId) -> Result<()> {
        self.lock(id).await?;
        for member in self.family(id).await? {
            self.lock(member).await?;
            self.end_pending(member, Unanswered::All("the session was deleted")).await?;
        }
        Ok(())
    }
}
