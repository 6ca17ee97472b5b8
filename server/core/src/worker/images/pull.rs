//! Fetches an image's layers and unpacks them, in a cell of their own, since a tar file is untrusted.

use std::{fs::File, path::PathBuf, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::{sync::watch, task::block_in_place};
use tokio_util::task::AbortOnDropHandle;
use tollgate_files::{LayerDigest, UnpackLayer, Unpacked};
use tollgate_model::{
    Error, Result,
    image::{ImageDigest, ImageReference, PinnedImage},
};
use tollgate_sandbox::{Cell, CellSpec, Preset, ViewKind, ViewSpec};
use uuid::Uuid;

use super::{
    Images,
    archive::{Archive, Span},
    in_context, manifest,
    registry::Repository,
};
use crate::worker::jobs;

/// The start of the name of a state folder in which an image is unpacked.
pub(super) const STATE_PREFIX: &str = "image-";
/// How many layers are fetched at once.
const DOWNLOADS: usize = 3;

/// How far a pull has come.
#[derive(Clone, Default)]
pub(super) struct PullState {
    /// The compressed bytes that have been fetched, of how many.
    pub bytes: (u64, u64),
    /// The layers that have been unpacked, of how many.
    pub layers: (usize, usize),
    pub end: Option<Result<()>>,
}

/// A layer that is ready to be unpacked.
struct Layer {
    name: String,
    file: File,
    span: Span,
    unchecked_digest: Option<LayerDigest>,
}

type Layers = BoxStream<'static, Result<Layer>>;

impl Images {
    /// Puts an image on the shelf. `archive` is where it is if it has no registry.
    pub(super) async fn pull(
        &self,
        image: &PinnedImage,
        archive: Option<PathBuf>,
        state: &watch::Sender<PullState>,
    ) -> Result<()> {
        let spec = CellSpec::new(format!("{STATE_PREFIX}{}", Uuid::now_v7()));
        let cell = self.sandbox.open_cell(spec.clone()).await;
        let unpack = async {
            let layers = match (&image.reference, archive) {
                (Some(reference), _) => self.fetched_layers(reference, &image.digest, state).await?,
                (None, Some(archive)) => archived_layers(archive, &image.digest, state).await?,
                (None, None) => return Err(Error::Conflict("its environment no longer has an archive".into())),
            };
            self.unpack(cell.as_ref().map_err(|error| Error::Unavailable(error.to_string()))?, &spec, layers, state)
                .await
        };
        let seconds = self.config.get().limits.provision_seconds;
        let late = |_| Err(Error::Conflict(format!("it took more than {seconds} s (limits.provision_seconds)")));
        let mut result = tokio::time::timeout(Duration::from_secs(seconds), unpack).await.unwrap_or_else(late);
        if let Ok(cell) = cell {
            cell.close().await;
        }
        if result.is_ok() {
            result = self.keep(&spec.name, &image.digest).await;
        }
        if let Err(error) = self.sandbox.remove_state(&spec.name).await {
            tracing::warn!(%error, "cannot remove what is left of a pull");
        }
        result
    }

    async fn keep(&self, state_name: &str, digest: &ImageDigest) -> Result<()> {
        block_in_place(|| self.shelf.expect(digest)).map_err(Error::internal)?;
        self.sandbox.keep_as_image(state_name, &self.shelf.root(digest)).await?;
        let (shelf, digest) = (self.shelf.clone(), digest.clone());
        tokio::task::spawn_blocking(move || {
            if let Err(error) = shelf.flush(digest.hex()) {
                tracing::warn!(%error, "cannot flush an image, so it will be pulled again after the machine restarts");
            }
        });
        Ok(())
    }

    /// The most that an image may take on the disk.
    fn most_bytes(&self) -> u64 {
        (self.config.get().images.max_mb << 20).min(self.sandbox.limiter().free_disk())
    }

    async fn fetched_layers(
        &self,
        reference: &ImageReference,
        digest: &ImageDigest,
        state: &watch::Sender<PullState>,
    ) -> Result<Layers> {
        let repository = Repository::open(&self.clients, &self.config.get(), reference).await?;
        let layers = manifest::contents(&repository, digest).await?.layers;
        let (total, most) =
            (layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size)), self.most_bytes());
        if total > most {
            let excess = format!("it is larger than {} MB (images.max_mb, or the disk's free space)", most >> 20);
            return Err(Error::TooLarge(excess));
        }
        state.send_modify(|state| (state.bytes.1, state.layers.1) = (total, layers.len()));
        let (shelf, state) = (self.shelf.clone(), state.clone());
        let download = move |layer: manifest::Descriptor| {
            let (state, name, span) = (state.clone(), layer.digest.to_string(), Span { offset: 0, length: layer.size });
            let arrived = move |bytes| state.send_modify(|state| state.bytes.0 += bytes);
            // In a task, so that it goes on while an earlier layer is unpacked.
            let task =
                AbortOnDropHandle::new(tokio::spawn(repository.clone().download(layer, shelf.trash_path(), arrived)));
            async move { Ok(Layer { name, file: task.await.map_err(Error::internal)??, span, unchecked_digest: None }) }
        };
        Ok(stream::iter(layers).map(download).buffered(DOWNLOADS).boxed())
    }

    async fn unpack(
        &self,
        cell: &Cell,
        spec: &CellSpec,
        mut layers: Layers,
        state: &watch::Sender<PullState>,
    ) -> Result<()> {
        let view =
            cell.view(ViewSpec { kind: ViewKind::Service, policy: self.sandbox.policy(spec, Preset::WorkspaceWrite) });
        let (mut so_far, images) = (Unpacked::default(), &self.config.get().images);
        while let Some(Layer { name, file, span, unchecked_digest }) = layers.try_next().await? {
            let job = UnpackLayer {
                root: self.sandbox.paths(spec).workspace,
                offset: span.offset,
                length: span.length,
                digest: unchecked_digest,
                so_far,
                max_bytes: (images.max_mb << 20).min(so_far.bytes.saturating_add(self.most_bytes())),
                max_entries: images.max_entries,
            };
            so_far = jobs::run(&view, job, vec![file.into()]).await.map_err(in_context(format!("the layer {name}")))?;
            state.send_modify(|state| state.layers.0 += 1);
        }
        Ok(())
    }
}

async fn archived_layers(path: PathBuf, digest: &ImageDigest, state: &watch::Sender<PullState>) -> Result<Layers> {
    let archive = block_in_place(|| Archive::open(&path))?;
    let image = archive.image().await?;
    if image.digest != *digest {
        return Err(Error::Conflict("its environment's archive now holds another image".into()));
    }
    state.send_modify(|state| state.layers.1 = image.layers.len());
    let layer = move |(span, digest): (Span, LayerDigest)| {
        let (LayerDigest::AsStored(name) | LayerDigest::Decompressed(name)) = digest.clone();
        Ok(Layer {
            name,
            file: archive.file.try_clone().map_err(Error::internal)?,
            span,
            unchecked_digest: Some(digest),
        })
    };
    Ok(stream::iter(image.layers).map(layer).boxed())
}
