//! Lets go of the workspaces that have become another worker's.

use std::time::Duration;

use tollgate_model::{Error, Principal, Result, SessionId, SnapshotDetails, SnapshotId, SnapshotOrigin};
use tollgate_store::{moves::LeftCopy, snapshots::NewSnapshot};

use super::{Volume, layers::new_layer_name, merge::flattened_name};
use crate::worker::Worker;

/// How long the runners of a moved workspace's calls get to notice.
const RUNNERS_LEAVE_WITHIN: Duration = Duration::from_secs(5);

impl Worker {
    /// Drops all that runs of a workspace that is now another worker's. It stores nothing, and leaves the files.
    pub(super) async fn evict(&self, volume: &Volume) {
        volume.moved.cancel();
        let is_its = |known: &Volume| std::ptr::eq(known, volume);
        let family: Vec<_> =
            self.sessions.lock().extract_if(|_, it| is_its(&it.workspace.volume)).map(|(_, it)| it).collect();
        let deadline = tokio::time::Instant::now() + RUNNERS_LEAVE_WITHIN;
        for session in &family {
            session.place.lock().take();
            // A runner that saw its call cancelled would withdraw questions that are now the other worker's.
            let calls: Vec<_> = session.calls.lock().values().cloned().collect();
            for call in calls {
                let _ = call.wait_for_end(tokio::time::sleep_until(deadline)).await;
            }
        }
        for session in &family {
            session.ended.cancel();
            session.workspace.stop_for_good().await;
        }
        let mut volumes = self.volumes.by_id.lock();
        if volumes.get(&volume.id).is_some_and(|known| is_its(known)) {
            volumes.remove(&volume.id);
            self.sizes.remove(volume.id);
        }
    }

    /// Evicts the workspaces that have moved away. A worker does this before it acts on a lease that had run out.
    pub async fn evict_departed(&self) -> Result<Vec<LeftCopy>> {
        let copies = self.store.left_copies(self.lease.holder.id, None).await?;
        for volume in self.volumes.all() {
            let has_left =
                |copy: &LeftCopy| copy.session_id == volume.id && volume.fence.is_some_and(|it| it.epoch <= copy.epoch);
            if volume.moved.is_cancelled() || copies.iter().any(has_left) {
                // A workspace that was handed back has its old epoch again, and no copy any more.
                let _alone = self.volumes.moves.lock(volume.id).await;
                if volume.moved.is_cancelled()
                    || self.store.left_copies(self.lease.holder.id, Some(volume.id)).await?.iter().any(has_left)
                {
                    self.evict(&volume).await;
                }
            }
        }
        Ok(copies)
    }

    /// Removes the files of workspaces that have arrived elsewhere, and keeps lost changes as snapshots.
    pub async fn clear_departed(&self) -> Result<()> {
        let mut result = Ok(());
        for id in self.evict_departed().await?.iter().filter(|it| it.is_lost || !it.is_needed).map(|it| it.session_id) {
            let _alone = self.volumes.moves.lock(id).await;
            // It may have come back meanwhile.
            for copy in self.store.left_copies(self.lease.holder.id, Some(id)).await? {
                if copy.is_lost || !copy.is_needed {
                    result = result.and(self.give_up_copy(&copy).await);
                }
            }
        }
        result
    }

    pub(super) async fn give_up_copy(&self, copy: &LeftCopy) -> Result<()> {
        if copy.is_lost {
            match self.keep_as_snapshot(copy).await {
                // The session has been deleted.
                Ok(()) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.remove_workspace(copy.session_id).await?;
        if !copy.is_needed {
            let _ = tokio::fs::remove_dir_all(self.catalog_folder(copy.session_id)).await;
        }
        self.store.forget_left_copy(copy.id).await
    }

    /// It has the copy's id, so that doing this again after a crash makes no second one.
    async fn keep_as_snapshot(&self, copy: &LeftCopy) -> Result<()> {
        let (id, session, node) = (SnapshotId(copy.id), copy.session_id, self.lease.holder.id);
        if self.store.snapshot_by_id(id).await?.is_some() {
            return Ok(());
        }
        let (record, name, top) = (self.store.session(session).await?, session.to_string(), new_layer_name());
        let mut stack = self.sandbox.stack(&name).await?;
        self.store.add_layer(&top, session, copy.id, node).await?;
        stack.layers.insert(0, top.clone());
        self.sandbox.freeze(&name, &stack).await?;
        let details = &SnapshotDetails::of(&record, &self.sandbox.paths(&tollgate_sandbox::CellSpec::new(name)));
        let (by, new_bytes) = (&Principal::operator("its worker"), self.sandbox.layer_bytes(&top).await?);
        let (origin, layers) = (SnapshotOrigin::Recovered, &stack.layers[..]);
        let new = NewSnapshot { id, session, node, origin, name: None, by, layers, new_bytes, details };
        self.store.add_snapshot(&new).await.map(drop)
    }

    /// Removes a workspace's folders from this node, with all that describes them but the catalog of an arrival.
    pub(in crate::worker) async fn remove_workspace(&self, id: SessionId) -> Result<()> {
        let _one = self.volumes.removals.lock(id).await;
        let _ = tokio::fs::remove_file(self.start_note(id)).await;
        self.remove_server_files(id).await;
        let _ = tokio::fs::remove_dir_all(self.spool_folder(id)).await;
        self.sizes.remove(id);
        self.sandbox.remove_layer(&flattened_name(id)).await?;
        Ok(self.sandbox.remove_state(&id.to_string()).await?)
    }
}
