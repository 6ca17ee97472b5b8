//! Pending approvals, as the inbox narrows them.

use sqlx::{query, query_as, query_scalar, types::Json};
use tollgate_model::{Approval, ApprovalId, ApprovalKind, Labels, Result, Scope, SessionId};

use crate::{Rows, Store, documents::Stored, page::cut_to_size};

#[derive(Debug, Default)]
pub struct InboxFilter {
    /// A session, with its sub-agents.
    pub session: Option<SessionId>,
    pub kind: Option<ApprovalKind>,
    pub labels: Labels,
}

impl InboxFilter {
    pub fn admits(&self, approval: &Approval) -> bool {
        self.session.is_none_or(|session| session == approval.session_id || approval.ancestors.contains(&session))
            && self.kind.is_none_or(|kind| kind == approval.question.kind())
            && self.labels.iter().all(|(key, value)| approval.session_labels.get(key) == Some(value))
    }
}

/// A session that has pending approvals.
pub struct WaitingSession {
    pub id: SessionId,
    pub name: Option<String>,
    pub labels: Labels,
}

impl Store {
    /// The pending approvals that the filter admits, oldest first.
    pub async fn inbox(&self, scope: &Scope, filter: &InboxFilter, limit: usize) -> Result<Rows<Approval>> {
        self.pending(scope, filter, None, limit).await
    }

    /// The pending approvals of this one's team that have its kind and its subject, oldest first.
    pub async fn pending_like(&self, approval: &Approval, limit: usize) -> Result<Vec<Approval>> {
        let Some(subject) = approval.question.subject() else { return Ok(Vec::new()) };
        let filter = InboxFilter { kind: Some(approval.question.kind()), ..InboxFilter::default() };
        Ok(self.pending(&Scope::of_teams([&approval.team]), &filter, Some(subject), limit).await?.rows)
    }

    async fn pending(
        &self,
        scope: &Scope,
        filter: &InboxFilter,
        subject: Option<String>,
        limit: usize,
    ) -> Result<Rows<Approval>> {
        let mut sql = self.snapshot().await?;
        let keys = query! {
            r#"select a.id, octet_length(question) as "bytes!" from approvals a join sessions s on s.id = session_id
                where a.status = 'pending' and labels @> $1 and ($2::uuid is null or $2 = any(ancestors || session_id))
                  and ($3::text is null or kind = $3) and ($4::text is null or subject_digest = md5($4))
                  and ($6::text[] is null or team = any($6))
                order by a.id limit $5"#,
            Json(&filter.labels) as _, filter.session as _, filter.kind as _, subject, limit as i64, scope.teams(),
        };
        let mut keys = keys.fetch_all(&mut *sql).await?;
        let is_cut = cut_to_size(&mut keys, |key| key.bytes);
        let ids: Vec<ApprovalId> = keys.iter().map(|key| key.id.into()).collect();
        Ok(Rows { rows: self.readable_approvals(&mut sql, &ids).await?, is_cut })
    }

    pub async fn pending_ids(&self, scope: &Scope) -> Result<Vec<ApprovalId>> {
        let ids = query_scalar! {
            r#"select id as "id: _" from approvals a where status = 'pending'
                  and ($1::text[] is null or (select team from sessions where id = a.session_id) = any($1))"#,
            scope.teams(),
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }

    pub async fn pending_count(&self, scope: &Scope) -> Result<i64> {
        let count = query_scalar! {
            r#"select count(*) as "count!" from approvals a where status = 'pending'
                  and ($1::text[] is null or (select team from sessions where id = a.session_id) = any($1))"#,
            scope.teams(),
        };
        Ok(count.fetch_one(&self.pool).await?)
    }

    /// The sessions that have pending approvals, and the session `also`.
    pub async fn waiting_sessions(&self, scope: &Scope, also: Option<SessionId>) -> Result<Vec<WaitingSession>> {
        let sessions = query_as! {
            WaitingSession,
            r#"select id, name, labels::text as "labels!: Stored<_>" from sessions
                where id = any(array(select distinct session_id from approvals where status = 'pending') || $1::uuid)
                  and ($2::text[] is null or team = any($2))
                order by name, id"#,
            also as _, scope.teams(),
        };
        Ok(sessions.fetch_all(&self.pool).await?)
    }
}
