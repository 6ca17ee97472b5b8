//! What a worker does on a timer for its workspaces' files: saving them, moving them, and collecting what is left over.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use tokio::time::sleep;
use tollgate_model::Result;
use tollgate_store::moves::Cause;

use crate::orchestrator::ToolOrchestrator;

const PERIOD: Duration = Duration::from_secs(1);
const SLOW_PERIOD: Duration = Duration::from_secs(5);
const ARRIVALS_AT_ONCE: usize = 4;

/// Does all of that. It never ends.
pub async fn keep_workspaces(here: Arc<ToolOrchestrator>) {
    let worker = &here.worker;
    let collect = repeat(SLOW_PERIOD, "cannot remove unused layers", || async {
        worker.clear_departed().await.and(worker.collect_layers().await)
    });
    let with_storage = async {
        while let Err(error) = worker.announce_storage().await {
            tracing::warn!(%error, "nothing is being saved");
            sleep(PERIOD).await;
        }
        let Some(storage) = &worker.volumes.storage else { return };
        tokio::join!(
            worker.keep_saving(),
            repeat(2 * PERIOD, "nothing is being saved", || async { storage.check().await.map(drop) }),
            repeat(PERIOD, "cannot save a snapshot", || worker.store_new_layers()),
            repeat(SLOW_PERIOD, "cannot delete unused objects", || worker.collect_objects()),
            repeat(PERIOD, "cannot take in workspaces", || take_in_all(&here)),
            repeat(PERIOD / 4, "cannot hand workspaces over", || async {
                if worker.lease.is_emptying.load(Ordering::Relaxed) { worker.hand_over_all().await } else { Ok(()) }
            }),
        );
    };
    tokio::join!(collect, with_storage);
}

/// Does `work` again and again, and less often while it fails.
async fn repeat<F: Future<Output = Result<()>>>(period: Duration, failure: &str, work: impl Fn() -> F) {
    loop {
        if let Err(error) = work().await {
            tracing::warn!(%error, "{failure}");
            sleep(2 * period).await;
        }
        sleep(period).await;
    }
}

/// Takes in the workspaces that this worker has been given, and those in which a call waits for a worker that is away.
async fn take_in_all(here: &Arc<ToolOrchestrator>) -> Result<()> {
    let (worker, node) = (&here.worker, here.worker.lease.holder.id);
    if !worker.lease.is_held() || worker.lease.draining.is_cancelled() {
        return Ok(());
    }
    for id in worker.store.stranded_workspaces().await? {
        worker.store.move_workspace(id, Cause::WorkerAway, None).await?;
    }
    let arrivals = stream::iter(worker.store.arriving_at(node).await?).map(|id| here.take_in(id));
    arrivals.buffer_unordered(ARRIVALS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}
