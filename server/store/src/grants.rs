//! Grants: answers remembered for a turn or a session.

use tollgate_model::{
    Approval, Covers, Error, Grant, GrantId, GrantScope, Result, Session, SessionId, events::GrantRevoked,
};

use super::{
    Store, Transaction,
    documents::{Stored, encode},
};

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

impl Transaction<'_> {
    /// Stores a grant, unless the session has it already or it is for a turn that has ended.
    pub(super) async fn grant(
        &mut self,
        approval: &Approval,
        scope: GrantScope,
        covers: &Covers,
    ) -> Result<Option<Grant>> {
        let grant = query_grants! {
            "insert into grants (id, session_id, turn_id, scope, covers, approval_id, granted_by)
             select $1, s.id, case when $3 = 'turn' then s.turn_id end, $3, $4, $5, $6 from sessions s
              where s.id = $2
                and ($3 <> 'turn' or not exists (select from calls
                     where session_id = s.id and id = $7 and turn_id is distinct from s.turn_id))
                and not exists (select from grants
                     where session_id = s.id and ended_at is null and scope = $3 and covers = $4)
             returning *",
            GrantId::generate().0, approval.session_id.0, scope.as_str(), encode(covers), approval.id.0,
            approval.decided_by, approval.call as _
        };
        Ok(grant.fetch_optional(&mut *self.sql).await?)
    }
}
