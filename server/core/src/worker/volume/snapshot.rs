//! Takes a snapshot of a workspace, and puts one in its place.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::OwnedRwLockWriteGuard,
    time::{Instant, sleep},
};
use tollgate_model::{
    Error, Principal, RESTORE_TURN, Restored, Result, SessionStatus, Snapshot, SnapshotDetails, SnapshotId,
    SnapshotOrigin,
};
use tollgate_sandbox::{Stack, limits::DiskShare};
use tollgate_store::{
    retry_while_unavailable,
    snapshots::{NewSnapshot, PendingRestore},
};

use super::{layers::new_layer_name, merge::Merged};
use crate::worker::{LiveSession, Worker, Workspace, backups::NoBackup, progress::Reporter};

/// How long a restore waits for an upload, or for a call that it has cancelled.
const ALONE_WITHIN: Duration = Duration::from_secs(10);

/// A restore that may go ahead: its layers are here, and nothing else is changing the workspace.
pub struct Restoring {
    snapshot: Snapshot,
    previous: SnapshotId,
    _alone: OwnedRwLockWriteGuard<()>,
    _no_backup: NoBackup,
}

impl Restoring {
    /// The turn that it counts as.
    pub fn turn_id(&self) -> String {
        format!("{RESTORE_TURN}{}", self.previous)
    }
}

impl Workspace {
    /// Its stack, short enough for one more layer. `pending` is the lock on the layers.
    async fn stack_with_room(&self, pending: &mut Option<Merged>) -> Result<Stack> {
        let mut stack = self.worker.sandbox.stack(&self.id.to_string()).await?;
        let unmerged = stack.layers.clone();
        pending.iter().for_each(|merged| merged.apply(&mut stack.layers));
        if stack.layers.len() >= Stack::MOST_LAYERS {
            let merged = self.merge(&unmerged).await?;
            self.keep_merge(&merged).await?;
            stack.layers.clone_from(&pending.insert(merged).new);
        }
        Ok(stack)
    }

    /// Lets go of the layers that neither it nor its save needs any more.
    async fn release_layers(&self, pending: Option<&Merged>) -> Result<()> {
        let stack = self.worker.sandbox.stack(&self.id.to_string()).await?;
        let needed = needed_layers(&stack, pending);
        retry_while_unavailable(|| self.worker.store.hold_only_layers(self.id, &needed)).await
    }

    fn check_is_held(&self) -> Result<()> {
        if self.spec().workspace != tollgate_sandbox::Workspace::Managed {
            return Err(Error::Conflict(
                "an attached folder is the host's, and has no snapshots; upload it instead".into(),
            ));
        }
        Ok(())
    }
}

pub(super) fn needed_layers(stack: &Stack, pending: Option<&Merged>) -> Vec<String> {
    stack.all().chain(pending.iter().flat_map(|merged| &merged.new)).cloned().collect()
}

impl Worker {
    /// Records the restores that a kill cut short after they had taken effect, and forgets the others.
    pub async fn end_interrupted_restores(&self) -> Result<()> {
        for (id, restore) in self.store.pending_restores(self.lease.holder.id).await? {
            let end = async {
                let (restore, stack) = (restore?, self.sandbox.stack(&id.to_string()).await?);
                retry_while_unavailable(|| self.store.end_restore(&restore, stack.layers == restore.layers)).await
            };
            // Nobody can tell which of its paths are protected.
            if let Err(error) = end.await {
                self.fail_session(id, &format!("a restore was cut short, and cannot be completed: {error}")).await;
            }
        }
        Ok(())
    }
}

impl LiveSession {
    /// Takes a snapshot of the workspace, which this session must own.
    pub async fn take_snapshot(self: &Arc<Self>, name: Option<&str>, by: &Principal) -> Result<Snapshot> {
        let (workspace, worker, session) = (&self.workspace, &self.worker, self.id.to_string());
        workspace.check_is_held()?;
        if self.policy().await?.session.status != SessionStatus::Failed {
            self.ready().await?;
        }
        worker.store.check_new_snapshot(&self.team, name, by, worker.config.get().limits.snapshots_per_team).await?;
        workspace.check_room_to_write().await?;
        let _no_backup = worker.hold_off_backups()?;
        let _activity = workspace.volume.begin(false).await;
        let mut pending = workspace.volume.layers.lock().await;
        // This recovers whatever a kill left half-written.
        drop(workspace.service_view().await?);
        let (mut stack, top) = (workspace.stack_with_room(&mut pending).await?, new_layer_name());
        let beneath = stack.layers.clone();
        stack.layers.insert(0, top.clone());
        worker.store.add_layer(&top, self.id, self.id.0, worker.lease.holder.id).await?;
        let is_frozen = worker.uses_overlays() && workspace.if_idle(worker.sandbox.freeze(&session, &stack)).await?;
        if !is_frozen {
            let copy = workspace.copy_folders(&beneath, 0, &top);
            Reporter::new(worker, self.id, "snapshot").during("Copying the files that are in use", copy).await?;
        }
        let (id, details) = (SnapshotId::generate(), self.snapshot_details().await?);
        let snapshot = self.record_snapshot(id, SnapshotOrigin::Requested, name, by, &stack, &details).await?;
        if !is_frozen || pending.is_some() {
            // A session that goes on with its own folders has no use for their copy, and keeps its merge for later.
            pending.take_if(|_| is_frozen);
            workspace.release_layers(pending.as_ref()).await?;
        }
        if is_frozen {
            workspace.charge.touch();
            workspace.merge_if_deep(snapshot.id, stack.layers);
            let workspace = workspace.clone();
            tokio::spawn(async move { workspace.warm().await });
        }
        Ok(snapshot)
    }

    async fn snapshot_details(&self) -> Result<SnapshotDetails> {
        Ok(SnapshotDetails::of(&self.policy().await?.session, &self.workspace.paths))
    }

    async fn record_snapshot(
        &self,
        id: SnapshotId,
        origin: SnapshotOrigin,
        name: Option<&str>,
        by: &Principal,
        stack: &Stack,
        details: &SnapshotDetails,
    ) -> Result<Snapshot> {
        let (layers, node) = (&stack.layers[..], self.worker.lease.holder.id);
        let new_bytes = self.worker.sandbox.layer_bytes(&layers[0]).await?;
        let new = NewSnapshot { id, session: self.id, node, origin, name, by, layers, new_bytes, details };
        let snapshot = self.worker.store.add_snapshot(&new).await?;
        details.pinned_image.iter().try_for_each(|image| self.worker.images.keep_for(id, image))?;
        Ok(snapshot)
    }

    /// Checks that a snapshot fits this session, which must own the workspace, and then stops the session.
    pub async fn begin_restore(self: &Arc<Self>, snapshot: Snapshot, by: &Principal) -> Result<Restoring> {
        let (workspace, settings) = (&self.workspace, self.settings());
        workspace.check_is_held()?;
        let instead = "so it cannot be restored here; start a session from it instead";
        if let Some(entry) = snapshot.details.narrowing(&settings.sandbox, &workspace.paths).first() {
            let path = entry.path.display();
            return Err(Error::Conflict(format!(
                "the snapshot hides or protects {path} and this session does not, {instead}"
            )));
        }
        let digest = |image: &Option<tollgate_model::image::PinnedImage>| image.as_ref().map(|it| it.digest.clone());
        if digest(&snapshot.details.pinned_image) != digest(&settings.pinned_image) {
            return Err(Error::Conflict(format!("the snapshot was taken on another image, {instead}")));
        }
        self.ready().await?;
        self.worker.provide_layers(&snapshot.layers, &Reporter::new(&self.worker, self.id, "restore")).await?;
        let _no_backup = self.worker.hold_off_backups()?;
        self.stop(&by.name).await?;
        workspace.tracker.end_uploads().await;
        let deadline = Instant::now() + ALONE_WITHIN;
        loop {
            if let Some(_alone) = workspace.volume.try_alone() {
                return Ok(Restoring { snapshot, previous: SnapshotId::generate(), _alone, _no_backup });
            }
            if Instant::now() > deadline {
                return Err(Error::Conflict(
                    "a call or an upload is changing the workspace; restore once it has ended".into(),
                ));
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Keeps the session's files as a snapshot, and gives it those of another.
    pub async fn restore(&self, restoring: &Restoring, by: &Principal) -> Result<Restored> {
        let (workspace, worker, session) = (&self.workspace, &self.worker, self.id.to_string());
        let (Restoring { snapshot, previous, .. }, turn_id) = (restoring, restoring.turn_id());
        let _change = workspace.volume.changes.token();
        let mut pending = workspace.volume.layers.lock().await;
        worker.store.hold_layers(self.id, &snapshot.layers).await?;
        workspace.mark_unsaved("a restore").await?;
        drop(workspace.service_view().await?);
        let (mut stack, top) = (workspace.stack_with_room(&mut pending).await?, new_layer_name());
        worker.store.add_layer(&top, self.id, self.id.0, worker.lease.holder.id).await?;
        stack.layers.insert(0, top);
        let (snapshot_id, previous_snapshot_id, layers) = (snapshot.id, *previous, snapshot.layers.clone());
        let (protected, by_name) = (snapshot.details.protected_in(&workspace.paths), by.name.clone());
        let restore =
            PendingRestore { session_id: self.id, snapshot_id, previous_snapshot_id, layers, protected, by_name };
        // Read now, since the policy's lock comes before that of the cells.
        let details = self.snapshot_details().await?;
        let replace = async {
            worker.sandbox.freeze(&session, &stack).await?;
            self.record_snapshot(*previous, SnapshotOrigin::BeforeRestore, None, by, &stack, &details).await?;
            worker.store.begin_restore(&restore).await?;
            worker.sandbox.set_stack(&session, &Stack { layers: snapshot.layers.clone(), ..stack.clone() }).await?;
            Ok(())
        };
        workspace.while_stopped(replace).await?;
        retry_while_unavailable(|| worker.store.end_restore(&restore, true)).await?;
        *pending = None;
        workspace.release_layers(None).await?;
        workspace.charge.touch();
        workspace.volume.save_within(workspace.volume.save_after);
        Ok(Restored { snapshot_id, previous_snapshot_id, turn_id })
    }
}
