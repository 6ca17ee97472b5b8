//! Makes one layer of several: to keep a stack shallow, to copy folders that are in use, or to do without overlays.

use std::{fs::File, os::fd::OwnedFd, path::PathBuf, sync::Arc};

use tollgate_model::{Error, Result, SnapshotId};
use tollgate_sandbox::{Stack, ViewKind};
use tollgate_workspace::Combine;

use super::layers::{layer_folder, layered_parts, new_layer_name};
use crate::worker::{Workspace, jobs};

/// The depth above which a stack is merged. Each layer makes a file that is not in it a little slower to find.
const SHALLOW: usize = 8;

/// How the name begins of the layer that is about to become a session's own folders.
const FLATTENED: &str = "flattened-";

/// Two lists of layers that show the same files.
pub(super) struct Merged {
    old: Vec<String>,
    pub new: Vec<String>,
}

impl Merged {
    /// Shortens `layers`, if they still rest on those that were merged.
    pub fn apply(&self, layers: &mut Vec<String>) {
        if let Some(newer) = layers.strip_suffix(&self.old[..]) {
            *layers = [newer, &self.new].concat();
        }
    }
}

/// How many of the newest layers to merge, given their sizes. It takes in a further one only if that is not much larger
/// than those above it, so that a large one is seldom copied.
fn count_to_merge(sizes: &[u64]) -> usize {
    let mut count = (sizes.len() + 1).saturating_sub(SHALLOW).max(2);
    while sizes.get(count).is_some_and(|next| *next <= 2 * sizes[..count].iter().sum::<u64>() + (1 << 20)) {
        count += 1;
    }
    count
}

pub(in crate::worker) fn is_half_flattened(stack: &Stack) -> bool {
    stack.layers.iter().any(|layer| layer.starts_with(FLATTENED))
}

pub(super) fn flattened_name(session: impl std::fmt::Display) -> String {
    format!("{FLATTENED}{session}")
}

impl Workspace {
    /// Makes the layer `name` of the first `count` folders of `stack`.
    async fn combine(&self, stack: Vec<PathBuf>, count: usize, journals: Vec<PathBuf>, name: &str) -> Result<()> {
        let (worker, spec) = (&self.worker, self.spec());
        worker.check_disk()?;
        let image = spec.rootfs.filter(|_| spec.writable_system);
        let image =
            image.map(|root| tokio::task::block_in_place(|| File::open(root))).transpose().map_err(Error::internal)?;
        worker
            .with_staged(|staged| async move {
                let folders = (stack.clone(), vec![layer_folder(&staged)]);
                let job = Combine { stack, count, parts: layered_parts(), target: layer_folder(&staged), journals };
                jobs::run_on_disk(&worker.sandbox, folders, job, image.into_iter().map(OwnedFd::from).collect())
                    .await?;
                Ok(worker.sandbox.rename_layer(&staged, name).await?)
            })
            .await
    }

    /// Copies its own folders, with the first `depth` of the `layers` beneath them, into the new layer `name`.
    pub(super) async fn copy_folders(&self, layers: &[String], depth: usize, name: &str) -> Result<()> {
        let own = PathBuf::from(self.id.to_string());
        let journal = |kind| Some(own.join("journals").join(self.paths.journal(kind).file_name()?));
        let journals =
            [ViewKind::Service, ViewKind::Normal, ViewKind::Widened].into_iter().filter_map(journal).collect();
        let stack = [own.clone()].into_iter().chain(layers.iter().map(|layer| layer_folder(layer))).collect();
        self.combine(stack, 1 + depth, journals, name).await
    }

    /// Merges the newest of `layers`, which the session must be holding.
    pub(super) async fn merge(&self, layers: &[String]) -> Result<Merged> {
        let (store, name) = (&self.worker.store, new_layer_name());
        let sizes: Vec<_> =
            store.layers(layers).await?.iter().map(|it| it.bytes.unwrap_or(0).cast_unsigned()).collect();
        let count = count_to_merge(&sizes).min(layers.len());
        // It is recorded only when it is made, since a save lets go of whatever layer the session does not yet have.
        let unlisted = format!("staged-{name}");
        self.combine(layers.iter().map(|layer| layer_folder(layer)).collect(), count, Vec::new(), &unlisted).await?;
        Ok(Merged { old: layers.to_vec(), new: [&[name], &layers[count..]].concat() })
    }

    /// Records the layer that [`Self::merge`] has made. The caller holds the lock on the layers.
    pub(super) async fn keep_merge(&self, merged: &Merged) -> Result<()> {
        let (worker, name) = (&self.worker, &merged.new[0]);
        let unlisted = format!("staged-{name}");
        let keep = async {
            // Otherwise the session may have let go of them, and they may have been removed while they were read.
            if !worker.sandbox.stack(&self.id.to_string()).await?.layers.ends_with(&merged.old) {
                return Err(Error::Conflict("the workspace got other layers meanwhile".into()));
            }
            worker.store.add_layer(name, self.id, self.id.0, worker.lease.holder.id).await?;
            worker.sandbox.rename_layer(&unlisted, name).await?;
            worker.store.set_layer_bytes(name, worker.sandbox.layer_bytes(name).await?).await
        };
        keep.await.and(worker.sandbox.remove_layer(&unlisted).await.map_err(Error::from))
    }

    /// Merges a deep stack in the background, for the snapshot that was just taken and for the next freeze.
    pub(super) fn merge_if_deep(self: &Arc<Self>, snapshot: SnapshotId, layers: Vec<String>) {
        if layers.len() <= SHALLOW {
            return;
        }
        let workspace = self.clone();
        tokio::spawn(async move {
            let Ok(_one) = workspace.volume.merging.try_lock() else { return };
            let merge = async {
                let merged = workspace.merge(&layers).await?;
                let mut pending = workspace.volume.layers.lock().await;
                workspace.keep_merge(&merged).await?;
                workspace.worker.store.replace_snapshot_layers(snapshot, &pending.insert(merged).new).await
            };
            if let Err(error) = merge.await {
                tracing::debug!(session = %workspace.id, %error, "a stack of layers stays as deep as it is");
            }
        });
    }

    /// Copies its layers into its own folders, if this worker uses no overlays. No cell may be running.
    ///
    /// The session has the same files after each step, and the next start goes on from there.
    pub(in crate::worker) async fn flatten_unless_overlaid(&self) -> Result<()> {
        if self.worker.uses_overlays() {
            return Ok(());
        }
        let (sandbox, session, whole) = (&self.worker.sandbox, &self.id.to_string(), &flattened_name(self.id));
        let mut stack = sandbox.stack(session).await?;
        if stack.layers.is_empty() {
            return Ok(());
        }
        if stack.layers != [whole.clone()] {
            sandbox.remove_layer(whole).await?;
            self.copy_folders(&stack.layers, stack.layers.len(), whole).await?;
            stack.layers = vec![whole.clone()];
            sandbox.set_stack(session, &stack).await?;
        }
        self.worker.with_staged(|old| async move { Ok(sandbox.replace_folders(session, whole, &old).await?) }).await?;
        stack.layers.clear();
        sandbox.set_stack(session, &stack).await?;
        Ok(sandbox.remove_layer(whole).await?)
    }
}
