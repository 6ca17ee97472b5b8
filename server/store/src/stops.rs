//! Stops and cancels. Those that cannot reach a session's worker are final here, and wait for it.

use sqlx::{query, query_as};
use tollgate_model::{CallId, NodeId, Result, SessionId, Time, events::SessionStopped};

use super::{Store, Transaction};

/// What a worker has yet to end in one session.
pub struct PendingStop {
    pub session_id: SessionId,
    pub calls: Vec<CallId>,
    pub ends_processes: bool,
}

impl Store {
    /// Records that `by` stopped a session and its sub-agents at the time `at`. No call from before then runs any more.
    pub async fn record_stop(&self, id: SessionId, by: &str, at: Time) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.stop_family(id, by, Some(at)).await?;
        tx.commit().await
    }

    /// Stops a session and its sub-agents without their worker. None of their unfinished calls starts any more.
    pub async fn stop_without_worker(&self, id: SessionId, by: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        for member in tx.stop_family(id, by, None).await? {
            tx.leave_stop(member, true).await?;
        }
        tx.commit().await
    }

    /// Cancels a call without its worker, unless it has ended. It starts no further attempt.
    pub async fn cancel_without_worker(&self, session: SessionId, call: CallId) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(session).await?;
        let refuse = query! {
            "update calls set is_refused = true where session_id = $1 and id = $2 and num_nulls(finished_at) = 1",
            session.0, call.0,
        };
        if refuse.execute(&mut *tx.sql).await?.rows_affected() > 0 {
            tx.leave_stop(session, false).await?;
        }
        tx.commit().await
    }

    /// The stops that wait for a worker.
    pub async fn pending_stops(&self, node: NodeId) -> Result<Vec<PendingStop>> {
        let stops = query_as! {
            PendingStop,
            r#"select session_id, calls as "calls: _", ends_processes from pending_stops where node_id = $1"#,
            node.0,
        };
        Ok(stops.fetch_all(&self.pool).await?)
    }

    /// Forgets a stop that has been carried out, unless more has been added to it since it was read.
    pub async fn forget_stop(&self, node: NodeId, stop: &PendingStop) -> Result<()> {
        let forget = query! {
            "delete from pending_stops where node_id = $1 and session_id = $2 and calls <@ $3 and ends_processes = $4",
            node.0, stop.session_id.0, &stop.calls as _, stop.ends_processes,
        };
        forget.execute(&self.pool).await?;
        Ok(())
    }
}

impl Transaction<'_> {
    /// Logs a stop, and rules out the calls that were posted by then. Returns the session and its sub-agents.
    async fn stop_family(&mut self, id: SessionId, by: &str, at: Option<Time>) -> Result<Vec<SessionId>> {
        self.lock(id).await?;
        self.log(id, SessionStopped { by }).await?;
        let family = self.family(id).await?;
        for &member in &family {
            self.lock(member).await?;
            self.stop_calls(member, at, &format!("stopped by {by}")).await?;
        }
        Ok(family)
    }

    /// Leaves word for a session's worker to end the calls that have been ruled out, and perhaps the processes.
    async fn leave_stop(&mut self, session: SessionId, ends_processes: bool) -> Result<()> {
        let leave = query! {
            "insert into pending_stops as known
             select n.id, s.id, array(select id from calls where session_id = $1 and finished_at is null and is_refused), $2
               from sessions s join nodes n on n.id = s.node_id where s.id = $1 and n.retired_at is null
             on conflict (node_id, session_id) do update
                set calls = array(select distinct unnest(known.calls || excluded.calls)),
                    ends_processes = known.ends_processes or $2",
            session.0, ends_processes,
        };
        leave.execute(&mut *self.sql).await?;
        Ok(())
    }
}
