//! Stops a worker in good order. It serves its sessions for as long as it can, and hands them over if it can.
//!
//! With `cluster.drain_seconds` as the unit, work that was running has until 1, work that began meanwhile has until
//! 1.5, and the last saves have until 2.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::upkeep;
use crate::worker::Worker;

/// How often the sessions that have become quiet are handed over.
const PERIOD: Duration = Duration::from_millis(250);
/// How long a request may take to come from a node that has just found this one in the database.
const REQUESTS_IN_TRANSIT: Duration = Duration::from_millis(250);

pub struct Drain {
    worker: Arc<Worker>,
    start: Instant,
    unit: Duration,
}

impl Drain {
    /// From here on the worker takes no new sessions.
    pub fn begin(worker: Arc<Worker>) -> Self {
        worker.lease.draining.cancel();
        let unit = Duration::from_secs(worker.config.get().cluster.drain_seconds.into());
        Self { worker, start: Instant::now(), unit }
    }

    /// Lets what is running end. Calls that have not started by then stay stored.
    pub async fn finish_work(&self) {
        let lease = &self.worker.lease;
        // The renewal tells other nodes that this one is stopping.
        let announce = timeout_at(self.start + self.unit, upkeep::renew(&self.worker));
        let _ = tokio::join!(announce, self.wait_for(&lease.earlier_work, self.start + self.unit));
        lease.closed.cancel();
        self.wait_for(&lease.later_work, self.start + self.unit * 3 / 2).await;
        if self.worker.volumes.storage.is_some() {
            sleep(REQUESTS_IN_TRANSIT).await;
        }
    }

    /// Waits for `work` to end, and hands over sessions meanwhile.
    async fn wait_for(&self, work: &TaskTracker, deadline: Instant) {
        work.close();
        let rounds = async {
            loop {
                let (has_ended, worker) = (work.is_empty(), self.worker.clone());
                // In a task of its own, so that the deadline cuts no save short.
                if let Ok(Err(error)) = tokio::spawn(async move { worker.hand_over_live().await }).await {
                    tracing::warn!(%error, "cannot hand workspaces over");
                }
                if has_ended {
                    return;
                }
                let _ = timeout(PERIOD, work.wait()).await;
            }
        };
        let _ = timeout_at(deadline, rounds).await;
    }

    /// Saves what is still here. No request may be changing it any more.
    pub async fn save(&self) {
        let _ = timeout_at(self.start + self.unit * 2, self.worker.save_all()).await;
    }
}
