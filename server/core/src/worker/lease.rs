//! This worker's right to start work, as far as it can tell without asking Postgres.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::{sync::watch, task::JoinHandle, time::Instant};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use tollgate_store::nodes::Holder;

pub struct Lease {
    pub holder: Holder,
    /// Cancelled when the node is asked to stop: it takes no more sessions, and goes on serving those that it has.
    pub draining: CancellationToken,
    /// Cancelled later in the drain: from then on a call is stored, and left for the next run or another worker.
    pub closed: CancellationToken,
    /// Whether an operator has asked that it take no sessions, and hand over those that it has.
    pub is_emptying: AtomicBool,
    /// The unfinished work that began before the drain.
    pub earlier_work: TaskTracker,
    /// That which began during it, and the events that have yet to be stored.
    pub later_work: TaskTracker,
    until: watch::Sender<Instant>,
}

impl Lease {
    pub(super) fn new(holder: Holder) -> Self {
        let until = watch::Sender::new(Instant::now());
        Self {
            holder,
            draining: CancellationToken::new(),
            closed: CancellationToken::new(),
            is_emptying: AtomicBool::new(false),
            earlier_work: TaskTracker::new(),
            later_work: TaskTracker::new(),
            until,
        }
    }

    /// Makes a drain wait until the token is dropped. A drain that is not seen after this call does wait.
    pub fn begin_work(&self) -> TaskTrackerToken {
        let earlier = self.earlier_work.token();
        if self.draining.is_cancelled() { self.later_work.token() } else { earlier }
    }

    /// Spawns a task that stores events. A drain waits for it last.
    pub fn spawn_logging(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.later_work.spawn(task)
    }

    pub fn unfinished_work(&self) -> usize {
        self.earlier_work.len() + self.later_work.len()
    }

    /// Whether the worker is giving its sessions to others.
    pub fn is_handing_over(&self) -> bool {
        self.draining.is_cancelled() || self.is_emptying.load(Ordering::Relaxed)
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
