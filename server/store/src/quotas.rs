//! What quotas and lifetimes keep across restarts and nodes.

use std::collections::BTreeMap;

use sqlx::{query, query_as, query_scalar, types::Json};
use tollgate_model::{NodeId, Result, Session, SessionId, TeamName, config::quota::TeamUse, events::SessionChange};

use super::{
    Store,
    bus::Hint,
    network::put_secret,
    sessions::{self, Idempotency},
};

/// What each team holds of one node's pools.
pub type NodeUse = BTreeMap<TeamName, TeamUse>;

/// A workspace on a node's disk.
pub struct WorkspaceSize {
    pub id: SessionId,
    pub team: TeamName,
    pub principal: String,
    pub bytes: i64,
    /// Whether nothing has happened in its session, or a sub-agent's, since it was measured.
    pub is_current: bool,
}

/// The workspaces of one principal in one team.
pub struct Holdings {
    pub team: TeamName,
    pub principal: String,
    pub sessions: i64,
    pub bytes: i64,
}

impl Store {
    /// Stores a new session that has a lifetime, a quota or sealed secrets, or is a fork. Returns false if the
    /// idempotency key is taken.
    ///
    /// `check` is given the number of sessions that its team and its principal have. No other node adds one meanwhile.
    pub async fn insert_limited_session(
        &self,
        session: &Session,
        idempotency: Option<&Idempotency>,
        check: Option<impl FnOnce(u64, u64) -> Result<()>>,
        fork: Option<&super::snapshots::Fork<'_>>,
        secrets: &[(String, Vec<u8>)],
    ) -> Result<bool> {
        let mut tx = self.begin().await?;
        if let Some(check) = check {
            let team = session.team.as_str();
            query!("select from pg_advisory_xact_lock(hashtextextended('sessions of ' || $1::text, 0))", team)
                .execute(&mut *tx.sql)
                .await?;
            let counts = query! {
                r#"select count(*) as "team!", count(*) filter (where principal = $2) as "principal!" from sessions
                    where team = $1 and deleted_at is null and ancestors = '{}'"#,
                team, session.principal,
            };
            let counts = counts.fetch_one(&mut *tx.sql).await?;
            check(counts.team.cast_unsigned(), counts.principal.cast_unsigned())?;
        }
        if !sessions::insert(&mut *tx.sql, session, idempotency, None).await? {
            return Ok(false);
        }
        for (name, sealed) in secrets {
            put_secret(&mut *tx.sql, session.id, name, sealed).await?;
        }
        if let Some(seconds) = session.settings.limits.lifetime_seconds {
            tx.set_lifetime(session.id, seconds).await?;
        }
        if let Some(fork) = fork {
            tx.record_fork(session.id, fork).await?;
        }
        tx.hints.push(Hint::Events(session.id));
        tx.commit().await?;
        Ok(true)
    }

    /// The sessions on `node` whose lifetime is over, and that have not been ended for it yet.
    pub async fn outlived_sessions(&self, node: NodeId) -> Result<Vec<SessionId>> {
        let ids = query_scalar!(
            r#"select id as "id: _" from sessions
                where node_id = $1 and lifetime_ends_at <= now() and deleted_at is null and not is_outlived
                order by lifetime_ends_at limit 200"#,
            node.0
        );
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// Notes that a session's lifetime is over, and applies `failure` unless it has failed already.
    pub async fn end_lifetime(&self, id: SessionId, failure: &SessionChange<'_>) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(id).await?;
        let has_failed = query_scalar!(
            r#"update sessions set is_outlived = true where id = $1 returning status = 'failed' as "has_failed!""#,
            id.0
        );
        if !has_failed.fetch_one(&mut *tx.sql).await? {
            tx.change_session(id, failure).await?;
        }
        tx.commit().await
    }

    /// Lets a new session have this one's idempotency key if its lifetime has ended, and returns whether it has.
    pub async fn free_key_if_outlived(&self, id: SessionId) -> Result<bool> {
        let update = query!("update sessions set idempotency_key = null where id = $1 and is_outlived", id.0);
        Ok(update.execute(&self.pool).await?.rows_affected() > 0)
    }

    pub async fn workspaces_on(&self, node: NodeId) -> Result<Vec<WorkspaceSize>> {
        let sizes = query_as!(
            WorkspaceSize,
            r#"select id, s.team as "team: _", principal, disk_bytes as bytes,
                      coalesce(measured_at >= active_at, false) and not exists (
                          select from sessions agent join heads head on head.session_id = agent.id
                           where agent.ancestors <> '{}' and agent.ancestors @> array[s.id]
                             and head.active_at > s.measured_at) as "is_current!"
                 from sessions s join heads on session_id = id
                where node_id = $1 and deleted_at is null and ancestors = '{}'"#,
            node.0
        );
        Ok(sizes.fetch_all(&self.pool).await?)
    }

    pub async fn save_workspace_sizes(&self, sizes: impl Iterator<Item = (SessionId, u64)>) -> Result<()> {
        let (ids, bytes): (Vec<SessionId>, Vec<i64>) = sizes.map(|(id, bytes)| (id, bytes.cast_signed())).unzip();
        let update = query! {
            "update sessions set disk_bytes = new.bytes, measured_at = now()
               from unnest($1::uuid[], $2::bigint[]) new (id, bytes) where sessions.id = new.id",
            ids as _, &bytes,
        };
        update.execute(&self.pool).await?;
        Ok(())
    }

    /// What the principals of these teams keep in layers, and in workspaces on every node but `except`.
    pub async fn holdings(&self, teams: &[TeamName], except: Option<NodeId>) -> Result<Vec<Holdings>> {
        let teams: Vec<&str> = teams.iter().map(TeamName::as_str).collect();
        let holdings = query_as! {
            Holdings,
            r#"select team as "team!: _", principal as "principal!", sum(sessions)::bigint as "sessions!",
                      coalesce(sum(bytes), 0)::bigint as "bytes!"
                 from (select team, principal, 1 as sessions, disk_bytes as bytes from sessions
                        where team = any($1) and deleted_at is null and ancestors = '{}' and node_id is distinct from $2
                       union all select team, principal, 0, bytes from layers where team = any($1)) held
                group by team, principal"#,
            teams as _, except as _,
        };
        Ok(holdings.fetch_all(&self.pool).await?)
    }

    pub async fn report_pool_use(&self, node: NodeId, teams: &NodeUse) -> Result<()> {
        query!("update nodes set pool_use = $2 where id = $1", node.0, Json(teams) as _).execute(&self.pool).await?;
        Ok(())
    }

    /// What each worker with a lease last reported, other than `except`.
    pub async fn pool_use(&self, except: Option<NodeId>) -> Result<Vec<NodeUse>> {
        let reports = query_scalar!(
            r#"select pool_use as "pool_use: Json<NodeUse>" from nodes
                where lease_until > now() and id is distinct from $1"#,
            except as _
        );
        Ok(reports.fetch_all(&self.pool).await?.into_iter().map(|report| report.0).collect())
    }
}

impl super::Transaction<'_> {
    /// Sets how long after its creation a session ends. A sub-agent's ends with its parent.
    pub(super) async fn set_lifetime(&mut self, id: SessionId, seconds: u64) -> Result<()> {
        let update = query! {
            "update sessions set lifetime_ends_at = created_at + $2 * interval '1 second'
              where id = $1 and ancestors = '{}'",
            id.0, seconds as f64,
        };
        update.execute(&mut *self.sql).await?;
        Ok(())
    }
}
