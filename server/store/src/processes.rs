//! What became of the processes that outlived their calls.

use sqlx::query;
use tollgate_model::{CallId, NodeId, Result, SessionId, events::ProcessEnded, to_json};
use tollgate_tools::Outcome;

use crate::{Store, documents::CommandOutcome};

impl Store {
    /// Records how the process that a call left running has ended. A repeat changes nothing.
    pub async fn end_process(&self, session: SessionId, call: CallId, outcome: Outcome) -> Result<()> {
        let in_json = to_json(&outcome);
        let columns = CommandOutcome::of(&in_json);
        let mut tx = self.begin().await?;
        tx.lock(session).await?;
        let update = query! {
            "update calls set outcome = $3, exit_code = $4
             where session_id = $1 and id = $2 and outcome in ('running', 'lost')",
            session.0, call.0, columns.outcome, columns.exit_code,
        };
        if update.execute(&mut *tx.sql).await?.rows_affected() > 0 {
            tx.log(session, ProcessEnded { call, outcome }).await?;
        }
        tx.commit().await
    }

    /// Marks the processes whose end nobody will record: those of a node that has just `started`, of workers that have
    /// no lease, and of deleted sessions.
    pub async fn lose_processes(&self, started: Option<NodeId>) -> Result<()> {
        let update = query!(
            "update calls set outcome = 'lost' where (session_id, id) in (
                 select session_id, c.id from calls c join sessions s on s.id = c.session_id
                 where outcome = 'running' and is_command
                   and (s.node_id = $1 or s.deleted_at is not null
                        or not exists (select from nodes where id = s.node_id and lease_until > now()))
                 for no key update of c skip locked)",
            started as _
        );
        update.execute(&self.pool).await?;
        Ok(())
    }
}
