//! Stops a session: kills what runs in it, and then records that.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tollgate_model::{Error, Result, now};
use tollgate_store::{retry_while_unavailable, stops::PendingStop};

use super::{LiveSession, Worker};

/// How long a request waits for a stop to be recorded.
const RECORD_TIMEOUT: Duration = Duration::from_secs(5);

impl Worker {
    /// Carries out the stops and cancels that were recorded because they could not reach this worker.
    pub async fn obey_pending_stops(&self) -> Result<()> {
        let node = self.lease.holder.id;
        for stop in self.store.pending_stops(node).await? {
            if let Some(session) = self.live(stop.session_id) {
                session.obey(&stop);
            }
            // Only now, so that a lost reply loses no stop.
            self.store.forget_stop(node, &stop).await?;
        }
        Ok(())
    }
}

impl LiveSession {
    fn obey(self: Arc<Self>, stop: &PendingStop) {
        stop.calls.iter().filter_map(|&id| self.call(id)).for_each(|call| call.cancel.cancel());
        if stop.ends_processes {
            self.interrupt();
            let posted_since = self.calls().into_iter().filter(|call| !call.cancel.is_cancelled());
            let spared: Vec<_> = posted_since.map(|call| call.origin.tag).collect();
            tokio::spawn(async move { self.kill_tagged(|tag| self.owns(tag) && !spared.contains(&tag)).await });
        }
    }

    /// Cancels the calls and kills the processes of the session and its sub-agents. The killing comes first and needs
    /// no database, and all of it goes on if the caller leaves.
    pub async fn stop(self: &Arc<Self>, by: &str) -> Result<()> {
        let (session, by, at) = (self.clone(), by.to_owned(), now());
        let (recorded, is_recorded) = tokio::sync::oneshot::channel();
        let stopped = tokio::spawn(async move {
            let family = session.family();
            let cancelled: Vec<_> = family.iter().map(|member| member.cancel_calls()).collect();
            join_all(family.iter().map(|member| member.kill_own_processes())).await;
            let _ =
                recorded.send(retry_while_unavailable(|| session.worker.store.record_stop(session.id, &by, at)).await);
            // A cancelled call may have been starting a process meanwhile. Calls posted since the stop keep theirs.
            let tags: Vec<_> = join_all(cancelled).await.iter().flatten().map(|call| call.origin.tag).collect();
            session.kill_tagged(|tag| tags.contains(&tag)).await;
        });
        let Ok(recorded) = tokio::time::timeout(RECORD_TIMEOUT, is_recorded).await else {
            let why = "the session is being stopped, and that will be recorded once the database answers";
            return Err(Error::Unavailable(why.into()));
        };
        recorded.map_err(Error::internal)??;
        stopped.await.map_err(Error::internal)
    }
}
