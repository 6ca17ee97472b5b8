//! This node's layers: sending them to the object store, fetching them, and removing those that nothing holds.

use std::path::{Path, PathBuf};

use tollgate_model::{Error, Result};
use tollgate_sandbox::{LAYERED, LAYERS_DIR};
use tollgate_store::saves::Objects;
use tollgate_workspace::{Archive, Save};
use uuid::Uuid;

use crate::worker::{Worker, progress::Reporter};

/// How the name begins of a folder that a job is filling. None is of use after a restart.
const STAGED: &str = "staged-";

pub(super) fn new_layer_name() -> String {
    Uuid::now_v7().simple().to_string()
}

/// A layer's folder, as a job on the disk names it.
pub(super) fn layer_folder(layer: &str) -> PathBuf {
    Path::new(LAYERS_DIR).join(layer)
}

pub(super) fn layered_parts() -> Vec<String> {
    LAYERED.map(String::from).into()
}

impl Worker {
    /// Gives `work` the name of an empty folder among the layers. Whatever it leaves under that name is removed.
    pub(super) async fn with_staged<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(String) -> F,
    ) -> Result<T> {
        let staged = format!("{STAGED}{}", new_layer_name());
        self.sandbox.make_layer(&staged).await?;
        let result = work(staged.clone()).await;
        if let Err(error) = self.sandbox.remove_layer(&staged).await {
            tracing::warn!(%error, "cannot remove an unfinished layer");
        }
        result
    }

    pub(in crate::worker) async fn remove_staged_layers(&self) -> Result<()> {
        for layer in self.sandbox.layers().await?.iter().filter(|layer| layer.starts_with(STAGED)) {
            self.sandbox.remove_layer(layer).await?;
        }
        Ok(())
    }

    /// Whether each of `layers` is on this node, or in its object store.
    pub async fn can_provide(&self, layers: &[String]) -> Result<bool> {
        let missing = self.sandbox.missing_layers(layers).await?;
        if missing.is_empty() {
            return Ok(true);
        }
        let Ok(store) = async { self.storage()?.id().await }.await else { return Ok(false) };
        Ok(self.store.layers(&missing).await?.iter().all(|layer| layer.store == Some(store)))
    }

    /// Fetches those of `layers` that are not on this node. The caller must be holding them.
    pub(in crate::worker) async fn provide_layers(&self, layers: &[String], reporter: &Reporter) -> Result<()> {
        for id in self.sandbox.missing_layers(layers).await? {
            let (_one, only) = (self.volumes.transfers.lock(id.clone()).await, std::slice::from_ref(&id));
            if self.sandbox.missing_layers(only).await?.is_empty() {
                continue;
            }
            self.check_disk()?;
            let elsewhere =
                || Error::Conflict("the snapshot is on another worker, and not in this one's [storage]".into());
            let store = self.storage().map_err(|_| elsewhere())?.id().await?;
            let layer =
                self.store.layers(only).await?.pop().filter(|it| it.store == Some(store)).ok_or_else(elsewhere)?;
            let (id, archive) = (&*id, Archive { manifests: layer.manifests, packs: layer.packs });
            self.with_staged(|staged| async move {
                self.fetch_archive((id, archive), &staged, None, reporter).await?;
                Ok(self.sandbox.rename_layer(&staged, id).await?)
            })
            .await?;
        }
        Ok(())
    }

    /// Sends those of `layers` that the object store does not have, or with `again` all of them.
    pub(super) async fn store_layers(&self, layers: &[String], again: bool) -> Result<()> {
        let storage = self.storage()?;
        let store = storage.id().await?;
        let is_wanted = |layer: &tollgate_store::layers::Layer| again || layer.store != Some(store);
        for id in self.store.layers(layers).await?.into_iter().filter(is_wanted).map(|layer| layer.id) {
            let _one = self.volumes.transfers.lock(id.clone()).await;
            let Some(old) = self.store.layers(std::slice::from_ref(&id)).await?.pop().filter(is_wanted) else {
                continue;
            };
            storage.check().await?;
            let job = Save { folder: layer_folder(&id), parts: layered_parts(), extra: Vec::new(), is_in_use: false };
            let (Archive { manifests, packs }, sent) = self.send_archive(&id, job, Vec::new()).await?;
            storage.check().await?;
            let is_held = self.store.layer_stored(&id, &Objects { store, manifests, packs }).await?;
            storage.delete(&id, if is_held { [old.manifests, old.packs].concat() } else { sent }).await?;
        }
        Ok(())
    }

    /// Sends the layers of this node's snapshots that no object store has. One that fails holds up no other.
    pub async fn store_new_layers(&self) -> Result<()> {
        let mut result = Ok(());
        for layer in self.store.unstored_layers(self.lease.holder.id).await? {
            result = result.and(self.store_layers(&[layer], false).await);
        }
        result
    }

    /// Removes from this node's disk the layers that nothing holds any more.
    pub async fn collect_layers(&self) -> Result<()> {
        let here = self.sandbox.layers().await?;
        if here.is_empty() && self.volumes.storage.is_none() {
            return Ok(());
        }
        let Ok(_no_backup) = self.hold_off_backups() else { return Ok(()) };
        self.store.discard_unheld_layers().await?;
        for layer in self.store.discarded_among(&here).await? {
            let _one = self.volumes.transfers.lock(layer.clone()).await;
            self.sandbox.remove_layer(&layer).await?;
        }
        Ok(())
    }

    /// Deletes the objects of discarded layers and of deleted sessions.
    pub async fn collect_objects(&self) -> Result<()> {
        let Some(storage) = &self.volumes.storage else { return Ok(()) };
        loop {
            let owners = self.store.objects_to_sweep().await?;
            if owners.is_empty() {
                return Ok(());
            }
            storage.check().await?;
            for owner in &owners {
                storage.delete_all(owner).await?;
                self.store.objects_swept(owner).await?;
            }
        }
    }
}
