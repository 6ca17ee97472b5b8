//! Grants: answers remembered for a turn or a session.

use tollgate_model::{Error, Grant, GrantId, Result, Session, SessionId, events::GrantRevoked};

use super::{Store, documents::Stored};

/// Runs a statement that gives rows of `grants`, and reads them.
macro_rules! query_grants {
    ($statement:literal, $($argument:tt)+) => {
        sqlx::query_as!(
            Grant,
            "with found as (" + $statement + r#")
               select id, session_id, scope as "scope: _", turn_id as "turn_id: _", covers as "covers: Stored<_>",
                      approval_id, granted_by, created_at from found order by id"#,
            $($argument)+
        )
    };
}

impl Store {
    /// The live grants of these sessions, oldest first.
    pub async fn grants(&self, sessions: &[SessionId]) -> Result<Vec<Grant>> {
        let grants =
            query_grants!("select * from grants where session_id = any($1) and ended_at is null", sessions as _);
        Ok(grants.fetch_all(&self.pool).await?)
    }

    /// The grants with these ids, also those that have ended.
    pub async fn grants_among(&self, ids: &[GrantId]) -> Result<Vec<Grant>> {
        Ok(query_grants!("select * from grants where id = any($1)", ids as _).fetch_all(&self.pool).await?)
    }

    /// The live grants that apply to a session: its own and its parents'.
    pub async fn grants_of(&self, session: &Session) -> Result<Vec<Grant>> {
        self.grants(&[&session.ancestors[..], &[session.id]].concat()).await
    }

    pub async fn revoke_grant(&self, session: SessionId, id: GrantId, by: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(session).await?;
        let grant = query_grants! {
            "update grants set ended_at = now() where id = $1 and session_id = $2 and ended_at is null returning *",
            id.0, session.0
        };
        let grant = grant.fetch_optional(&mut *tx.sql).await?.ok_or_else(|| Error::no_such("grant", id))?;
        tx.invalidate(session).await?;
        tx.log(session, GrantRevoked { grant: &grant, by }).await?;
        tx.commit().await
    }
}
