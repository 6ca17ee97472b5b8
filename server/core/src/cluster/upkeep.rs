//! What a node does on a timer: renewing its lease, and sweeping up after others.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use tollgate_model::{Error, Result};
use tollgate_store::{Store, quotas::NodeUse};

use crate::{approvals::Approvals, orchestrator::end_abandoned_calls, worker::Worker};

const QUOTA_PERIOD: Duration = Duration::from_secs(1);
const INDEX_PERIOD: Duration = Duration::from_secs(3);

/// Renews the lease once. Returns false if another process has taken this node's identity.
pub async fn renew(worker: &Worker) -> Result<bool> {
    let (sent, length) = (Instant::now(), Duration::from_secs(worker.config.get().cluster.lease_seconds.into()));
    let is_stopping = worker.lease.draining.is_cancelled();
    let renewal = timeout(length, async {
        let renewed = worker.store.renew_lease(worker.lease.holder, length, worker.room(), is_stopping).await?;
        if renewed.is_some() {
            worker.obey_pending_stops().await?;
        }
        Ok::<_, Error>(renewed)
    });
    let renewed = renewal.await.map_err(|_| Error::Unavailable("the database gave no answer".into()))??;
    let Some(is_emptying) = renewed else { return Ok(false) };
    worker.lease.is_emptying.store(is_emptying, Ordering::Relaxed);
    if !worker.lease.is_held() && worker.volumes.storage.is_some() {
        // No more can leave now, but some may have.
        worker.evict_departed().await?;
    }
    worker.lease.extend(sent + length);
    Ok(true)
}

/// Keeps renewing the lease. Ends only if another process has taken this node's identity.
pub async fn keep_lease(worker: Arc<Worker>) {
    let mut reloads = worker.config.watch();
    loop {
        let period = Duration::from_secs(reloads.borrow_and_update().cluster.lease_seconds.into()) / 5;
        if worker.lease.is_held() {
            tokio::select! {
                () = sleep(period) => {}
                () = worker.lease.given_up() => {}
                _ = reloads.changed() => {}
            }
        }
        match renew(&worker).await {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => {
                tracing::warn!(%error, "cannot renew the lease");
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

/// Expires approvals, and ends the calls of workers that did not come back.
pub async fn sweep_cluster(approvals: Arc<Approvals>) {
    let mut reloads = approvals.config.watch();
    loop {
        let config = reloads.borrow_and_update().clone();
        let shortest = config.cluster.abandon_seconds.min(config.approvals.expire_seconds);
        let _ = timeout(Duration::from_secs(shortest.clamp(1, 10).into()), reloads.changed()).await;
        let abandon = Duration::from_secs(approvals.config.get().cluster.abandon_seconds.into());
        let swept = approvals.expire_overdue().await.and(end_abandoned_calls(&approvals.store, abandon).await);
        if let Err(error) = swept {
            tracing::warn!(%error, "cannot sweep approvals and calls");
        }
    }
}

/// Suspends idle sessions and removes expired and deleted ones.
pub async fn sweep_worker(worker: Arc<Worker>) {
    let (mut reloads, mut removed_at) = (worker.config.watch(), None);
    loop {
        let config = reloads.borrow_and_update().clone();
        let shortest =
            config.workspaces.idle_seconds.min(config.unused_session_age().map_or(u64::MAX, |age| age.as_secs()));
        let shortest = shortest.min(config.images.unused_seconds);
        let period = (Duration::from_secs(shortest) / 4).min(Duration::from_secs(30));
        let mut swept = Ok(());
        if removed_at.is_none_or(|at: Instant| at.elapsed() > Duration::from_secs(600)) {
            swept = worker.remove_deleted().await;
            removed_at = swept.is_ok().then(Instant::now);
        }
        let _ = timeout(period, reloads.changed()).await;
        if let Err(error) = swept.and(worker.tidy().await) {
            tracing::warn!(%error, "cannot sweep sessions");
        }
    }
}

/// Keeps the shares that are measured rather than counted, and ends sessions whose lifetime is over.
pub async fn keep_quotas(worker: Arc<Worker>) {
    // Apart from the rest, since it must go on while the database is down.
    let balance = async {
        loop {
            sleep(QUOTA_PERIOD).await;
            let worker = worker.clone();
            let _ = tokio::task::spawn_blocking(move || worker.groups.balance()).await;
        }
    };
    let exchange = async {
        let mut reported = None;
        loop {
            let exchanged = worker.end_outlived().await.and(worker.exchange_sizes().await);
            if let Err(error) = exchanged.and(report_pool_use(&worker, &mut reported).await) {
                tracing::warn!(%error, "cannot keep lifetimes, or tell other nodes what is used here");
            }
            sleep(QUOTA_PERIOD).await;
        }
    };
    tokio::join!(balance, exchange, worker.keep_measuring());
}

/// Stores what each team holds here, unless that is what was `reported` last.
async fn report_pool_use(worker: &Worker, reported: &mut Option<NodeUse>) -> Result<()> {
    let teams = worker.config.get().team_names().into_iter();
    let now: NodeUse = teams.map(|team| (team.clone(), worker.quotas.use_by(&team))).collect();
    if reported.as_ref() != Some(&now) {
        worker.store.report_pool_use(worker.lease.holder.id, &now).await?;
        *reported = Some(now);
    }
    Ok(())
}

/// Sums up activity for the overview, and drops old sign-ins and deliveries. Postgres keeps nodes from doing any twice.
pub async fn sweep_console(store: Store) {
    loop {
        sleep(Duration::from_secs(10)).await;
        let sweep = async {
            store.sum_up_activity().await?;
            store.lose_processes(None).await?;
            store.drop_expired_sign_ins().await?;
            store.drop_expired_links().await?;
            store.drop_old_receipts().await?;
            store.drop_old_deliveries().await
        };
        if let Err(error) = sweep.await {
            tracing::warn!(%error, "the console's housekeeping failed");
        }
    }
}

/// Keeps the index of the audit search up to date. While the log is being written, that gets a tenth of one core.
pub async fn index_log(store: Store) {
    let step = || async {
        let (started, end) = (Instant::now(), store.end_of_log().await?);
        if !store.index_a_stretch().await? {
            return Ok(INDEX_PERIOD);
        }
        Ok::<_, Error>(if store.end_of_log().await? == end { Duration::ZERO } else { started.elapsed() * 9 })
    };
    loop {
        let pause = step().await.inspect_err(|error| tracing::warn!(%error, "cannot index the log"));
        sleep(pause.unwrap_or(INDEX_PERIOD)).await;
    }
}
