//! This worker's right to start work, as far as it can tell without asking Postgres.

use std::sync::atomic::AtomicBool;

use tokio::{sync::watch, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tollgate_store::nodes::Holder;

pub struct Lease {
    pub holder: Holder,
    /// Cancelled when the node is asked to stop: it starts nothing more.
    pub draining: CancellationToken,
    /// Whether an operator has asked that it take no sessions, and hand over those that it has.
    pub is_emptying: AtomicBool,
    /// Attempts whose results are not yet stored.
    pub attempts: TaskTracker,
    until: watch::Sender<Instant>,
}

impl Lease {
    pub(super) fn new(holder: Holder) -> Self {
        let until = watch::Sender::new(Instant::now());
        Self {
            holder,
            draining: CancellationToken::new(),
            is_emptying: AtomicBool::new(false),
            attempts: TaskTracker::new(),
            until,
        }
    }

    /// Notes a renewal. `until` must count from before that was sent, so as to end no later than the stored lease.
    pub fn extend(&self, until: Instant) {
        self.until.send_replace(until);
    }

    /// Ends the lease now, because the store says that it has run out.
    pub fn give_up(&self) {
        self.extend(Instant::now());
    }

    pub async fn given_up(&self) {
        let _ = self.until.subscribe().wait_for(|until| *until <= Instant::now()).await;
    }

    pub fn is_held(&self) -> bool {
        *self.until.borrow() > Instant::now()
    }

    pub async fn held(&self) {
        let _ = self.until.subscribe().wait_for(|until| *until > Instant::now()).await;
    }

    pub async fn lost(&self) {
        while self.is_held() {
            let until = *self.until.borrow();
            tokio::time::sleep_until(until).await;
        }
    }
}
