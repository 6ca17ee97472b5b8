//! Carries out `[retention]`, and completes the erasures that a restart or a failure cut short.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tollgate_model::{Result, Time, now};
use tollgate_store::{Store, retention::Aged};

use crate::{config::LiveConfig, worker::Worker};

/// How often the settings are looked at, so that a change takes effect soon.
const TICK: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_secs(30);
const HOUR: Duration = Duration::from_secs(3600);

/// Says when work that is repeated is due. It is due at once the first time.
#[derive(Default)]
struct Timer(Option<Instant>);

impl Timer {
    fn is_due(&mut self, period: Duration) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= period);
        if is_due {
            self.0 = Some(Instant::now());
        }
        is_due
    }
}

/// Completes erasures, and gives the disk back what deletions have freed.
pub async fn sweep_erasures(store: Store, worker: Option<Arc<Worker>>) {
    let mut retry = Timer::default();
    loop {
        let mut swept = store.give_space_back(worker.as_ref().is_some_and(|it| it.check_disk().is_err())).await;
        if retry.is_due(RETRY_EVERY) {
            swept = swept.and(store.complete_erasures().await);
        }
        if let Err(error) = swept {
            tracing::warn!(%error, "cannot take erased content out of the database's files yet");
            sleep(RETRY_EVERY).await;
        }
        sleep(TICK).await;
    }
}

/// Removes what has come of age: within a twentieth of that age, or an hour if that is less.
pub async fn sweep_aged(config: LiveConfig, store: Store, worker: Option<Arc<Worker>>) {
    let (mut sweep, mut scrub, mut has_removed) = (Timer::default(), Timer::default(), false);
    loop {
        sleep(TICK).await;
        let retention = config.get().retention;
        let Some(content_age) = retention.content_age() else { continue };
        if !sweep.is_due((content_age / 20).min(HOUR)) {
            continue;
        }
        let swept = async {
            if let Some(worker) = &worker {
                worker.remove_old_output(content_age).await?;
            }
            // One moment for both, so that facts never come of age before their content has.
            let started = now();
            store.delete_aged_snapshots(started - content_age).await?;
            has_removed |= remove_aged(&store, Aged::Content, started - content_age).await?;
            if let Some(audit_age) = retention.audit_age() {
                has_removed |= remove_aged(&store, Aged::Facts, started - audit_age).await?;
            }
            if has_removed && scrub.is_due(HOUR) {
                store.scrub_if_small().await?;
                has_removed = false;
            }
            Ok(())
        };
        let swept: Result<()> = swept.await;
        if let Err(error) = swept {
            tracing::warn!(%error, "cannot remove what is past its retention");
        }
    }
}

/// Returns whether anything had come of age.
async fn remove_aged(store: &Store, what: Aged, cutoff: Time) -> Result<bool> {
    let mut found_any = false;
    while store.remove_aged(what, cutoff).await? {
        found_any = true;
    }
    Ok(found_any)
}
