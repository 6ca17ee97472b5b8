//! What the gate keeps: which answers for "once" are used up, and sessions' sealed secrets.

use sqlx::{PgExecutor, query, query_scalar};
use tollgate_model::{ApprovalId, NodeId, Result, SessionId, events::SecretRenewed};

use super::Store;

impl Store {
    /// The session's latest approval under `key`, if it is approved, unused and not too old.
    pub async fn unspent_approval(&self, session: SessionId, key: &str) -> Result<Option<ApprovalId>> {
        let id = query_scalar! {
            r#"select id as "id: _"
                 from (select * from approvals where session_id = $1 and key = $2 order by id desc limit 1) a
                where status = 'approved' and expires_at > now()
                  and not exists (select from spent_approvals where approval_id = a.id)"#,
            session.0, key,
        };
        Ok(id.fetch_optional(&self.pool).await?)
    }

    /// Returns whether it was still unused.
    pub async fn spend_approval(&self, id: ApprovalId) -> Result<bool> {
        let spend = query!("insert into spent_approvals values ($1) on conflict do nothing", id.0);
        let mut tx = self.begin().await?;
        let was_unused = spend.execute(&mut *tx.sql).await?.rows_affected() == 1;
        tx.commit().await.map(|()| was_unused)
    }

    /// The sessions of a node that have supplied secrets, or registered tools, which may have one.
    pub async fn sessions_with_sealed_secrets(&self, node: NodeId) -> Result<Vec<SessionId>> {
        let ids = query_scalar!(
            r#"select id as "id: _" from sessions where node_id = $1 and deleted_at is null
                  and id in (select session_id from session_secrets union select session_id from dynamic_tools)"#,
            node.0
        );
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// The session's secrets, each with its name.
    pub async fn sealed_secrets(&self, session: SessionId) -> Result<Vec<(String, Vec<u8>)>> {
        let secrets = query!("select name, sealed from session_secrets where session_id = $1", session.0);
        Ok(secrets.map(|row| (row.name, row.sealed)).fetch_all(&self.pool).await?)
    }

    /// Stores the same value under another seal, which is no change to the session and so no event.
    pub async fn put_sealed_secret(&self, session: SessionId, name: &str, sealed: &[u8]) -> Result<()> {
        put_secret(&self.pool, session, name, sealed).await
    }

    /// Gives a new value to a secret of `owner`, and logs that in `session`, which is that one or a sub-agent's.
    pub async fn renew_secret(&self, owner: SessionId, session: SessionId, name: &str, sealed: &[u8]) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(session).await?;
        put_secret(&mut *tx.sql, owner, name, sealed).await?;
        tx.log(session, SecretRenewed { name }).await?;
        tx.commit().await
    }
}

pub(super) async fn put_secret(sql: impl PgExecutor<'_>, session: SessionId, name: &str, sealed: &[u8]) -> Result<()> {
    let insert = query! {
        "insert into session_secrets select id, $2, $3 from sessions where id = $1 and deleted_at is null
             on conflict (session_id, name) do update set sealed = excluded.sealed",
        session.0, name, sealed,
    };
    insert.execute(sql).await?;
    Ok(())
}
