//! Logs how far slow work on a workspace has come. Quick work logs nothing.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tollgate_model::{NewEvent, SessionId, events::SessionProgress};
use tollgate_store::Store;

use super::Worker;

/// How long work goes on before its first report, and between two.
const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    store: Store,
    session: SessionId,
    task: &'static str,
    quiet_until: Mutex<Instant>,
}

impl Reporter {
    pub fn new(worker: &Worker, session: SessionId, task: &'static str) -> Self {
        Self { store: worker.store.clone(), session, task, quiet_until: Mutex::new(Instant::now() + PERIOD) }
    }

    /// `count` is how much is done, and of how much.
    pub fn report(&self, message: &str, count: Option<(u64, u64)>) {
        let mut quiet_until = self.quiet_until.lock();
        if Instant::now() < *quiet_until {
            return;
        }
        *quiet_until = Instant::now() + PERIOD;
        let (done, total) = count.unzip();
        let event = NewEvent::new(&SessionProgress { task: self.task, message: message.to_owned(), done, total });
        let (store, session) = (self.store.clone(), self.session);
        tokio::spawn(async move { store.append(session, &[event]).await });
    }

    /// Waits for work that cannot tell how far it has come.
    pub async fn during<T>(&self, message: &str, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(done) = timeout(PERIOD, &mut work).await {
            return done;
        }
        self.report(message, None);
        work.await
    }
}
