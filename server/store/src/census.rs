//! Counts for the whole cluster, as metrics show them.

use tollgate_model::Result;

use super::Store;

pub struct Census {
    pub pending_approvals: i64,
    pub oldest_pending_seconds: i64,
    pub unfinished_calls: i64,
    pub live_workers: i64,
    pub unavailable_sessions: i64,
}

impl Store {
    /// Takes the counts. It reads partial indexes only, so its cost does not grow with history.
    pub async fn census(&self) -> Result<Census> {
        let census = sqlx::query_as!(
            Census,
            r#"select count(*) as "pending_approvals!",
                      coalesce(extract(epoch from now() - min(created_at)), 0)::bigint as "oldest_pending_seconds!",
                      (select count(*) from calls where finished_at is null) as "unfinished_calls!",
                      (select count(*) from nodes where lease_until > now()) as "live_workers!",
                      (select count(*) from nodes n join sessions s on s.node_id = n.id
                        where lease_until <= now() and deleted_at is null and ancestors = '{}' and s.status <> 'failed'
                          and not is_saved(s.id)) as "unavailable_sessions!"
                 from approvals where status = 'pending'"#
        );
        Ok(census.fetch_one(&self.pool).await?)
    }
}
