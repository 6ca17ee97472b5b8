//! A workspace's files as a whole: their layers, their snapshots, their saves, and their moves between workers.
//!
//! Postgres says which worker has a workspace, and whether its save is current. What is here only follows that.

mod archives;
mod arrive;
mod depart;
mod fork;
mod hand_over;
mod layers;
mod locks;
mod merge;
mod save;
mod snapshot;
mod storage;
mod visit;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use fork::ForkPlan;
pub(super) use merge::is_half_flattened;
use parking_lot::Mutex;
pub use storage::Storage;
use tokio::{
    sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock},
    time::Instant,
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use tollgate_model::{Error, Result, Session, SessionId};
use tollgate_store::{retry_while_unavailable, saves::Fence};

pub use self::visit::Visit;
use self::{locks::KeyedLocks, merge::Merged};
use super::{Worker, Workspace};

/// How soon a new workspace is first saved.
const FIRST_SAVE: Duration = Duration::from_secs(1);

/// The workspaces on this node's disk that have been used since it started.
pub struct Volumes {
    pub storage: Option<Storage>,
    has_overlays: bool,
    by_id: Mutex<HashMap<SessionId, Arc<Volume>>>,
    /// Held while a workspace's folders are replaced or given up because of a move.
    moves: KeyedLocks<SessionId>,
    /// Held while a workspace's folders are removed, since a deletion can be noticed twice at once.
    removals: KeyedLocks<SessionId>,
    /// Held while a layer is sent or fetched.
    transfers: KeyedLocks<String>,
}

/// What a worker keeps of a workspace, also while its session is suspended.
pub struct Volume {
    pub id: SessionId,
    /// `None` if it is never saved, and so never moves.
    pub fence: Option<Fence>,
    /// Cancelled once it is another worker's. Its calls are then dropped here, as they are.
    pub moved: CancellationToken,
    /// Counts the handles to its views that have been given out.
    pub(super) lent_views: TaskTracker,
    /// Shared by every [`Activity`]. Nobody waits to hold it alone, so one activity may begin within another.
    activity: Arc<RwLock<()>>,
    /// Shared by every [`Visit`], and held alone during a hand-over.
    visits: Arc<RwLock<()>>,
    /// Counts the activities that may change it.
    changes: TaskTracker,
    /// Held while its layers change. It has a merge of some of them, which the next freeze takes up.
    layers: tokio::sync::Mutex<Option<Merged>>,
    merging: tokio::sync::Mutex<()>,
    saving: tokio::sync::Mutex<()>,
    save_at: Mutex<Option<Instant>>,
    save_after: Duration,
}

/// A guard for work that a restore or a move must not cut short: an attempt, an upload, an undo or a snapshot.
pub struct Activity {
    _shared: OwnedRwLockReadGuard<()>,
    change: Option<(Arc<Volume>, TaskTrackerToken)>,
    /// Makes a drain wait for a change that is no call.
    _work: Option<TaskTrackerToken>,
}

impl Drop for Activity {
    fn drop(&mut self) {
        if let Some((volume, _)) = &self.change {
            volume.save_within(volume.save_after);
        }
    }
}

impl Volumes {
    pub(super) fn new(storage: Option<Storage>, has_overlays: bool) -> Self {
        Self {
            storage,
            has_overlays,
            by_id: Mutex::default(),
            moves: KeyedLocks::default(),
            removals: KeyedLocks::default(),
            transfers: KeyedLocks::default(),
        }
    }

    fn get(&self, id: SessionId) -> Option<Arc<Volume>> {
        self.by_id.lock().get(&id).cloned()
    }

    fn all(&self) -> Vec<Arc<Volume>> {
        self.by_id.lock().values().cloned().collect()
    }

    pub(super) fn remove(&self, id: SessionId) {
        self.by_id.lock().remove(&id);
    }

    /// How many workspaces here wait for a save.
    pub fn unsaved(&self) -> usize {
        self.all().iter().filter(|volume| volume.save_at.lock().is_some() || volume.saving.try_lock().is_err()).count()
    }
}

impl Volume {
    /// Begins an activity. One that `changes` the files must also be recorded as unsaved before it does.
    pub async fn begin(self: &Arc<Self>, changes: bool) -> Activity {
        let _shared = self.activity.clone().read_owned().await;
        let change = (changes && self.fence.is_some()).then(|| (self.clone(), self.changes.token()));
        if change.is_some() {
            self.save_within(self.save_after);
        }
        Activity { _shared, change, _work: None }
    }

    fn is_busy(&self) -> bool {
        self.try_alone().is_none()
    }

    /// Keeps every activity from beginning, unless one is under way.
    fn try_alone(&self) -> Option<OwnedRwLockWriteGuard<()>> {
        self.activity.clone().try_write_owned().ok()
    }

    pub(super) fn save_within(&self, time: Duration) {
        if self.fence.is_some() {
            let (mut save_at, latest) = (self.save_at.lock(), Instant::now() + time);
            *save_at = Some(save_at.map_or(latest, |at| at.min(latest)));
        }
    }

    /// Has it saved now, if it has changed.
    pub(super) fn save_soon(&self) {
        if let Some(save_at) = &mut *self.save_at.lock() {
            *save_at = Instant::now();
        }
    }

    pub(super) fn schedule_first_save(&self) {
        self.save_within(FIRST_SAVE);
    }

    /// Notes that the store says that it has moved, and returns the error for whoever was using it.
    pub fn found_moved(&self) -> Error {
        self.moved.cancel();
        Fence { workspace: self.id, epoch: 0 }.moved()
    }
}

impl Worker {
    /// The volume of a workspace that is this worker's.
    pub(super) fn volume_of(&self, owner: &Session) -> Result<Arc<Volume>> {
        let fence = Fence { workspace: owner.id, epoch: owner.epoch };
        let is_saved = self.volumes.storage.is_some() && owner.settings.workspace.path.is_none();
        let new = || Volume {
            id: owner.id,
            fence: is_saved.then_some(fence),
            moved: CancellationToken::new(),
            lent_views: TaskTracker::new(),
            activity: Arc::default(),
            visits: Arc::default(),
            changes: TaskTracker::new(),
            layers: None.into(),
            merging: ().into(),
            saving: ().into(),
            save_at: Mutex::default(),
            save_after: Duration::from_secs(self.config.get().storage.save_seconds.into()),
        };
        let volume = self.volumes.by_id.lock().entry(owner.id).or_insert_with(|| Arc::new(new())).clone();
        if volume.moved.is_cancelled() || volume.fence.is_some_and(|known| known.epoch != owner.epoch) {
            return Err(fence.moved());
        }
        Ok(volume)
    }

    /// Whether sessions here write over shared layers, and not in copies. A command outside the sandbox could see none.
    fn uses_overlays(&self) -> bool {
        self.volumes.has_overlays && !self.config.get().sandbox.allow_unsandboxed
    }
}

impl Workspace {
    /// Whether only the database can say that it is still this worker's.
    pub fn may_have_moved(&self) -> bool {
        self.volume.fence.is_some() && (self.volume.moved.is_cancelled() || !self.worker.lease.is_held())
    }

    /// Begins a change that is no call. `what` names it, should it be lost with this worker.
    pub async fn begin_change(&self, what: &str) -> Result<Activity> {
        let mut activity = self.volume.begin(true).await;
        activity._work = Some(self.worker.lease.begin_work());
        self.mark_unsaved(what).await.map(|()| activity)
    }

    pub(super) async fn mark_unsaved(&self, what: &str) -> Result<()> {
        let Some(fence) = self.volume.fence else { return Ok(()) };
        // Also before, since a failed request may still have reached the database.
        self.volume.save_within(self.volume.save_after);
        let is_here = retry_while_unavailable(|| self.worker.store.mark_unsaved(fence, what)).await?;
        if is_here { Ok(()) } else { Err(self.volume.found_moved()) }
    }
}
