//! Lets the steps of all sessions share round trips and syncs.
//!
//! A step is sent at once while few others are on their way. Otherwise it waits for one of those to return, and then
//! goes in one statement with all that have gathered. Whatever goes wrong in a group, each of its steps is tried alone.

use std::{
    collections::{HashSet, VecDeque},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use tokio::sync::oneshot;
use tollgate_model::{Result, SessionId};

use super::{
    Store,
    retry::ATTEMPT_TIMEOUT,
    step_rows::{StepRow, Written},
};

const MOST_IN_A_GROUP: usize = 64;

/// A step of this size would slow the others in its group, and gains little from one.
const LARGE_BYTES: usize = 64 << 10;

/// How long a statement keeps others from being sent. One that takes longer may be waiting for a lock.
const LONGEST_TURN: Duration = Duration::from_millis(25);

/// The steps that wait to be sent, and what they wait for.
pub(super) struct StepQueue {
    /// How many more statements may be on their way.
    free_lanes: usize,
    /// The sessions that those on their way have locked.
    locked: HashSet<SessionId>,
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    row: Arc<StepRow>,
    /// Dropped unanswered, it tells the step to go alone.
    answer: oneshot::Sender<Written>,
}

/// The right to have one statement on its way. Dropping it sends the steps that wait.
struct Lane {
    store: Store,
    sessions: HashSet<SessionId>,
}

enum Admission {
    Now(Box<Lane>),
    Later(oneshot::Receiver<Written>),
}

impl Default for StepQueue {
    fn default() -> Self {
        // Each statement on its way keeps one core of the database busy.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { free_lanes: (cores / 2).clamp(2, 8), locked: HashSet::new(), waiting: VecDeque::new() }
    }
}

impl StepQueue {
    fn take_lane(&mut self, store: &Store, sessions: HashSet<SessionId>) -> Lane {
        self.free_lanes -= 1;
        self.locked.extend(&sessions);
        Lane { store: store.clone(), sessions }
    }

    /// Takes out the oldest steps whose sessions no statement has locked.
    fn take_group(&mut self) -> Vec<Waiting> {
        let mut group = Vec::new();
        for step in std::mem::take(&mut self.waiting) {
            if step.answer.is_closed() {
                continue;
            }
            if group.len() < MOST_IN_A_GROUP && !self.locked.contains(&step.row.first_lock()) {
                group.push(step);
            } else {
                self.waiting.push_back(step);
            }
        }
        group
    }
}

impl Lane {
    /// Waits for `statement`, and keeps the lane until that ends or has had its turn.
    async fn run<T>(self, statement: impl Future<Output = T>) -> T {
        let mut statement = pin!(statement);
        if let Ok(done) = tokio::time::timeout(LONGEST_TURN, &mut statement).await {
            return done;
        }
        drop(self);
        statement.await
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut queue = self.store.steps.lock();
        queue.free_lanes += 1;
        queue.locked.retain(|session| !self.sessions.contains(session));
        let group = queue.take_group();
        if group.is_empty() {
            return;
        }
        let lane = queue.take_lane(&self.store, group.iter().map(|step| step.row.first_lock()).collect());
        drop(queue);
        tokio::spawn(self.store.clone().send_group(lane, group));
    }
}

impl Store {
    /// Sends a step once, alone or with others.
    pub(super) async fn send_step(&self, row: &Arc<StepRow>) -> Result<Written> {
        if row.bytes() < LARGE_BYTES {
            match self.admit(row) {
                Admission::Now(lane) => return lane.run(self.send_alone(row)).await,
                Admission::Later(answer) => {
                    if let Ok(written) = answer.await {
                        return Ok(written);
                    }
                }
            }
        }
        self.send_alone(row).await
    }

    fn admit(&self, row: &Arc<StepRow>) -> Admission {
        let mut queue = self.steps.lock();
        if queue.free_lanes > 0 && !queue.locked.contains(&row.first_lock()) {
            return Admission::Now(Box::new(queue.take_lane(self, HashSet::from([row.first_lock()]))));
        }
        let (answer, answered) = oneshot::channel();
        queue.waiting.push_back(Waiting { row: row.clone(), answer });
        Admission::Later(answered)
    }

    async fn send_alone(&self, row: &StepRow) -> Result<Written> {
        Written::only(self.send_rows(&[row]).await?)
    }

    async fn send_group(self, lane: Lane, group: Vec<Waiting>) {
        let rows: Vec<&StepRow> = group.iter().map(|step| &*step.row).collect();
        let Ok(Ok(all)) = tokio::time::timeout(ATTEMPT_TIMEOUT, lane.run(self.send_rows(&rows))).await else { return };
        for (step, written) in group.into_iter().zip(all) {
            if let Some(written) = written {
                let _ = step.answer.send(written);
            }
        }
    }
}
