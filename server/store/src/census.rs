//! Counts for the whole cluster, as metrics show them.

use tollgate_model::Result;

use super::Store;

pub struct Census {
    pub pending_approvals: i64,
    pub oldest_pending_seconds: i64,
    pub unfinished_calls: i64,
    pub live_workers: i64,
    pub away_workers: i64,
    pub unavailable_sessions: i64,
    pub failing_webhooks: i64,
}

impl Store {
    /// Takes the counts, with those of the configured `webhooks`. It reads partial indexes only, so its cost does not grow with history.
    pub async fn census(&self, webhooks: &[String]) -> Result<Census> {
        let census = sqlx::query_as!(
            Census,
            r#"select count(*) as "pending_approvals!",
                      coalesce(extract(epoch from now() - min(created_at)), 0)::bigint as "oldest_pending_seconds!",
                      (select count(*) from calls where finished_at is null) as "unfinished_calls!",
                      (select count(*) from nodes where lease_until > now()) as "live_workers!",
                      (select count(*) from nodes where lease_until <= now() and retired_at is null) as "away_workers!",
                      (select count(*) from webhooks where name = any($1) and last_error is not null) as "failing_webhooks!",
                      (select count(*) from nodes n join sessions s on s.node_id = n.id
                        where lease_until <= now() and deleted_at is null and ancestors = '{}' and s.status <> 'failed'
                          and not is_saved(s.id)) as "unavailable_sessions!"
                 from approvals where status = 'pending'"#,
            webhooks
        );
        Ok(census.fetch_one(&self.pool).await?)
    }
}
