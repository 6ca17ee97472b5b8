//! Saves workspaces to the object store, some time after they have changed.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::{sync::Semaphore, task::block_in_place, time::Instant};
use tollgate_model::{Error, Result, Session, SessionId, SessionStatus};
use tollgate_store::{
    retry_while_unavailable,
    saves::{Fence, NewSave, Objects},
};
use tollgate_workspace::{Archive, Save};

use super::{Volume, merge::is_half_flattened, snapshot::needed_layers};
use crate::worker::{LiveSession, Spool, Worker};

/// The folders of a session that are saved. The checkpoints come first, so that they are never newer than the files.
const SAVED: [&str; 6] = ["store", "journals", "workspace", "home", "system", "tmp"];
const SAVES_AT_ONCE: usize = 4;
const RETRY_AFTER: Duration = Duration::from_secs(2);
const KILLED_CALLS_END_WITHIN: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(200);

/// What a save holds besides the session's folders.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Extras {
    pub start_note: Option<PathBuf>,
    /// The state of the `bash` tool, for the session and each sub-agent.
    pub shells: Vec<(SessionId, Vec<u8>)>,
    pub protected: Vec<PathBuf>,
    pub setup_pending: bool,
}

/// The folder in which a worker keeps the catalog of a workspace's save. A catalog is named after its archive, so that
/// one which a crash has left behind is never taken for the latest.
pub(super) struct Catalogs(PathBuf);

impl Catalogs {
    fn path_for(&self, archive: &Archive) -> PathBuf {
        self.0.join(blake3::hash(archive.objects().cloned().collect::<String>().as_bytes()).to_hex().as_str())
    }

    pub fn create(&self) -> Result<File> {
        let create = || {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.0)
                .and_then(|()| File::create(self.0.join("new")))
        };
        block_in_place(create).map_err(Error::internal)
    }

    /// Keeps the one that was last created, as that of `archive`, and no other.
    pub fn keep(&self, archive: &Archive) -> Result<()> {
        let kept = self.path_for(archive);
        let keep = || {
            fs::rename(self.0.join("new"), &kept)?;
            let mut others = fs::read_dir(&self.0)?.flatten().map(|entry| entry.path()).filter(|path| *path != kept);
            others.try_for_each(fs::remove_file)
        };
        block_in_place(keep).map_err(|error: io::Error| Error::internal(error))
    }
}

impl Worker {
    pub(in crate::worker) fn catalog_folder(&self, id: SessionId) -> PathBuf {
        self.data_dir.join("catalogs").join(id.to_string())
    }

    pub(super) fn catalogs(&self, id: SessionId) -> Catalogs {
        Catalogs(self.catalog_folder(id))
    }

    /// Tells the database which object store this worker has, and finds the workspaces that are not saved there.
    pub async fn announce_storage(&self) -> Result<()> {
        let (node, report) = (self.lease.holder.id, self.sandbox.report());
        let place = self.sandbox.paths(&tollgate_sandbox::CellSpec::new("session")).workspace;
        let kind = format!("{} {} {}", std::env::consts::ARCH, report.backend, place.display());
        let Some(storage) = &self.volumes.storage else { return self.store.set_node_storage(node, None, &kind).await };
        self.store.set_node_storage(node, Some(storage.check().await?), &kind).await?;
        for ids in self.store.workspaces_held_by(node, true).await?.chunks(1000) {
            for record in self.store.sessions_among(ids).await? {
                self.volume_of(&record).iter().for_each(|volume| volume.save_within(Duration::ZERO));
            }
        }
        Ok(())
    }

    /// Saves each workspace when it is due, the longest overdue first. It never ends.
    pub async fn keep_saving(self: &Arc<Self>) {
        let places = Arc::new(Semaphore::new(SAVES_AT_ONCE));
        loop {
            tokio::time::sleep(TICK).await;
            let due_at =
                |volume: Arc<Volume>| Some(({ *volume.save_at.lock() }.filter(|at| *at <= Instant::now())?, volume));
            let mut due: Vec<_> = self.volumes.all().into_iter().filter_map(due_at).collect();
            due.sort_by_key(|(at, _)| *at);
            for (_, volume) in due {
                let Ok(place) = places.clone().acquire_owned().await else { return };
                if volume.saving.try_lock().is_err() || !self.volumes.storage.as_ref().is_some_and(|it| it.is_up()) {
                    continue;
                }
                let worker = self.clone();
                tokio::spawn(async move {
                    if let Err(error) = worker.save(&volume).await {
                        tracing::warn!(session = %volume.id, %error, "cannot save a workspace");
                    }
                    drop(place);
                });
            }
        }
    }

    /// Ends every process and saves every change, for a worker that is about to stop.
    pub async fn save_all(self: &Arc<Self>) {
        let save = |volume: Arc<Volume>| async move {
            if let Some(session) = self.live(volume.id) {
                session.workspace.stop().await;
            }
            // The save is current only once the calls that this has killed are stored.
            volume.changes.close();
            let _ = tokio::time::timeout(KILLED_CALLS_END_WITHIN, volume.changes.wait()).await;
            if let Err(error) = self.save(&volume).await {
                tracing::warn!(session = %volume.id, %error, "a workspace has changes that only this worker has");
            }
        };
        let saved = self.volumes.all().into_iter().filter(|volume| volume.fence.is_some());
        stream::iter(saved).for_each_concurrent(SAVES_AT_ONCE, save).await;
    }

    /// Saves a workspace, if it has changed. Unless that makes its save current, another is scheduled.
    pub(super) async fn save(self: &Arc<Self>, volume: &Volume) -> Result<()> {
        let _one = volume.saving.lock().await;
        let Some(fence) = volume.fence.filter(|_| volume.save_at.lock().take().is_some()) else { return Ok(()) };
        match self.try_save(volume, fence).await {
            Ok(true) => {}
            Ok(false) => volume.save_within(volume.save_after),
            // It has been deleted.
            Err(Error::NotFound(_)) if matches!(self.store.session(volume.id).await, Err(Error::NotFound(_))) => {
                let _ = tokio::fs::remove_dir_all(self.catalog_folder(volume.id)).await;
            }
            Err(error) if error == fence.moved() => self.evict(volume).await,
            Err(error) => {
                volume.save_within(if matches!(error, Error::Unavailable(_)) {
                    RETRY_AFTER
                } else {
                    volume.save_after
                });
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns whether the save has all that had begun before it.
    async fn try_save(self: &Arc<Self>, volume: &Volume, fence: Fence) -> Result<bool> {
        let (storage, name) = (self.storage()?, volume.id.to_string());
        let store = storage.check().await?;
        // In this order: a change that was recorded by now, and is not under way a moment later, is on the disk.
        let (changes, family) = self.store.begin_save(fence).await?;
        let was_quiet = volume.changes.is_empty() && !self.has_processes(volume.id).await;
        let (record, old) = (self.store.session(volume.id).await?, self.store.save_of(volume.id).await?);
        let stack = {
            let _settled = volume.layers.lock().await;
            self.sandbox.stack(&name).await?
        };
        if record.status == SessionStatus::Provisioning || is_half_flattened(&stack) {
            return Ok(false);
        }
        self.store_layers(&needed_layers(&stack, None), old.is_damaged).await?;

        let (catalogs, earlier) = (self.catalogs(volume.id), Archive { manifests: old.manifests, packs: old.packs });
        let mut fds = vec![catalogs.create()?.into()];
        if old.store == Some(store) && !old.is_damaged {
            fds.extend(block_in_place(|| File::open(catalogs.path_for(&earlier))).ok().map(Into::into));
        }
        self.sandbox.make_state(&name).await?;
        let extra = postcard::to_stdvec(&self.extras(&record, family).await?).map_err(Error::internal)?;
        let job = Save { folder: (&name).into(), parts: SAVED.map(String::from).into(), extra, is_in_use: !was_quiet };
        let (archive, sent) = self.send_archive(&name, job, fds).await?;
        storage.check().await?;

        let objects = Objects { store, manifests: archive.manifests.clone(), packs: archive.packs.clone() };
        let pending = volume.layers.lock().await;
        let (layers, start, held) = (&stack.layers, &stack.start, &needed_layers(&stack, pending.as_ref()));
        let save = NewSave { objects: &objects, layers, start, held, changes: &changes, was_quiet };
        let finished = if self.sandbox.stack(&name).await? == stack {
            retry_while_unavailable(|| self.finish_save(fence, &save)).await?
        } else {
            // Its folders became a layer while they were read.
            false
        };
        drop(pending);
        if !finished {
            storage.delete(&name, sent).await?;
            volume.save_within(TICK);
            return Ok(false);
        }
        catalogs.keep(&archive)?;
        let kept: HashSet<_> = archive.objects().collect();
        storage.delete(&name, earlier.objects().filter(|name| !kept.contains(name)).cloned().collect()).await?;
        Ok(was_quiet)
    }

    /// Returns false if the session has been deleted, so that the new objects are nobody's.
    async fn finish_save(&self, fence: Fence, save: &NewSave<'_>) -> Result<bool> {
        match self.store.finish_save(fence, save).await {
            Ok(()) => Ok(true),
            Err(Error::NotFound(_)) => Ok(false),
            // An earlier try may have been committed, so the objects stay.
            Err(error) if error == fence.moved() => Err(Error::Conflict(error.to_string())),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn has_processes(&self, id: SessionId) -> bool {
        let Some(session) = self.live(id) else { return false };
        !session.processes().await.is_ok_and(|processes| processes.is_empty())
    }

    async fn extras(self: &Arc<Self>, record: &Session, family: Vec<SessionId>) -> Result<Extras> {
        let mut shells = Vec::new();
        for member in family {
            shells.push((member, Spool::new(self.clone(), member).shell_state().await.map_err(Error::internal)?));
        }
        shells.retain(|(_, state)| !state.is_empty());
        let start_note = tokio::fs::read_link(self.start_note(record.id)).await.ok();
        Ok(Extras { start_note, shells, protected: record.protected.clone(), setup_pending: record.setup_pending })
    }
}

impl LiveSession {
    /// Keeps the state of the `bash` tool, which is part of the workspace's save.
    pub async fn save_shell_state(&self, state: Vec<u8>) -> Result<()> {
        let workspace = &self.workspace;
        if workspace.volume.fence.is_some() && self.spool.shell_state().await.is_ok_and(|known| known == state) {
            return Ok(());
        }
        let _change = workspace.volume.begin(true).await;
        // A running call that may write is recorded as unsaved, and stays so until this has ended too.
        if workspace.tracker.calls.load(Ordering::SeqCst) == 0 {
            workspace.mark_unsaved("the shell's folder and variables").await?;
        }
        self.spool.save_shell_state(state).await.map_err(Error::internal)
    }
}
