//! What is known of who is changing a workspace. `effects::tracker` keeps it up to date, and takes checkpoints by it.

use std::{
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tollgate_model::{Error, Session};
use tollgate_workspace::{IdlePeriod, Owner};

use super::Worker;

/// How long an upload that has all its bytes is given to put them in place.
const UPLOADS_END_WITHIN: Duration = Duration::from_secs(10);

/// Knows who may be changing a live workspace.
#[derive(Default)]
pub(crate) struct Tracker {
    /// A symlink, as the cheapest thing that is written at once: its target says how an empty workspace was first used.
    pub start_note: Option<PathBuf>,
    /// That target, once it is known. It never changes.
    pub first_use: OnceLock<PathBuf>,
    pub state: tokio::sync::Mutex<TrackerState>,
    pub calls: AtomicUsize,
    pub uploads: AtomicUsize,
    /// Cancelled, and replaced, to end the uploads that are still arriving.
    pub(super) uploads_ended: parking_lot::Mutex<CancellationToken>,
    /// Counts the changes that have ended.
    pub ended: AtomicU64,
    /// In an attached folder, when no call was running since the turn last took it over.
    pub idle: parking_lot::Mutex<Vec<IdlePeriod>>,
}

#[derive(Default)]
pub(crate) struct TrackerState {
    /// Whose the present changes are. `None` if only the store knows.
    pub owner: Option<Owner>,
    /// The latest turn whose checkpoint could not be taken, and why. Cleared by the next that can.
    pub missed: Option<(String, Error)>,
    pub turn: Option<String>,
    /// How many paths the last checkpoint scanned, and how long that took.
    pub paths: u64,
    pub cost: Duration,
}

impl Tracker {
    pub(super) fn new(worker: &Worker, owner: &Session) -> Self {
        let source = &owner.settings.workspace;
        let began_empty =
            source.path.is_none() && source.git.is_none() && worker.setup_scripts(&owner.settings).is_empty();
        Self {
            start_note: began_empty.then(|| worker.start_note(owner.id)),
            idle: Vec::from_iter(source.path.is_some().then(IdlePeriod::default)).into(),
            ..Self::default()
        }
    }

    /// Makes the uploads that are still arriving fail, with nothing written, and waits for all to end.
    pub async fn end_uploads(&self) {
        let deadline = Instant::now() + UPLOADS_END_WITHIN;
        while self.uploads.load(SeqCst) > 0 && Instant::now() < deadline {
            std::mem::take(&mut *self.uploads_ended.lock()).cancel();
            sleep(Duration::from_millis(10)).await;
        }
    }
}
