//! A worker's OCI images: what a name means, getting that onto the disk once, and removing it when nothing uses it.
//!
//! An image is found by its digest, whichever team pulled it. A session gets a digest only from a repository that it
//! may name, whose registry has said that it holds that image.

mod archive;
mod client;
mod manifest;
mod pull;
mod registry;
mod shelf;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    task::block_in_place,
};
use tollgate_model::{
    Error, Result, SessionId, SessionSettings, TeamName,
    events::SessionProgress,
    image::{ImageDigest, ImageReference, ImageVersion, PinnedImage},
};
use tollgate_sandbox::{Ability, Sandbox};

use self::{archive::Archive, client::Clients, pull::PullState, registry::Repository, shelf::Shelf};
use crate::config::LiveConfig;

/// How many images one team may be pulling at once. Its others wait.
const PULLS_PER_TEAM: usize = 2;
/// How long a new session waits to hear what its image's name means.
const PIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a pull's progress is reported.
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
/// What a pull is called in reports of progress.
const TASK: &str = "image";

pub struct Images {
    config: LiveConfig,
    sandbox: Sandbox,
    shelf: Arc<Shelf>,
    clients: Clients,
    pulls: Mutex<HashMap<ImageDigest, watch::Receiver<PullState>>>,
    turns: Mutex<HashMap<TeamName, Arc<Semaphore>>>,
}

/// A session's need for its image.
pub(super) struct Need<'a> {
    pub session: SessionId,
    pub team: &'a TeamName,
    pub image: &'a PinnedImage,
    /// Where the image is, if it has no registry.
    pub archive: Option<PathBuf>,
}

/// Puts `what` before an error's text, and keeps its kind.
fn in_context(what: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| {
        let text = format!("{what}: {error}");
        match error {
            Error::Invalid(_) => Error::Invalid(text),
            Error::Forbidden(_) => Error::Forbidden(text),
            Error::Unavailable(_) => Error::Unavailable(text),
            Error::Internal(_) => Error::Internal(text),
            _ => Error::Conflict(text),
        }
    }
}

impl Images {
    /// Opens the node's images, and removes what pulls left when its last process ended.
    pub(super) async fn open(config: LiveConfig, sandbox: Sandbox, data_dir: &Path) -> anyhow::Result<Arc<Self>> {
        let shelf = Arc::new(block_in_place(|| Shelf::open(data_dir.join("images")))?);
        let states = block_in_place(|| std::fs::read_dir(data_dir.join("sessions"))?.collect::<Result<Vec<_>, _>>())?;
        for name in states.iter().filter_map(|entry| entry.file_name().into_string().ok()) {
            if name.starts_with(pull::STATE_PREFIX) {
                sandbox.remove_state(&name).await?;
            }
        }
        Ok(Arc::new(Self {
            config,
            sandbox,
            shelf,
            clients: Clients::default(),
            pulls: Mutex::default(),
            turns: Mutex::default(),
        }))
    }

    /// Where an image's files are, once it is here.
    pub(super) fn root(&self, image: &PinnedImage) -> PathBuf {
        self.shelf.root(&image.digest)
    }

    /// Whether a session with these settings must wait for a pull.
    pub(super) fn is_missing(&self, settings: &SessionSettings) -> bool {
        settings.pinned_image.as_ref().is_some_and(|image| !self.shelf.has(&image.digest))
    }

    /// Ties a new session to what its image's name, or its environment's, means now. One that is tied already stays so.
    pub(super) async fn pin(&self, settings: &mut SessionSettings) -> Result<()> {
        let config = self.config.get();
        let environment = config.environment_of(settings);
        let reference = settings.image.as_ref().or(environment.and_then(|it| it.image.as_ref()));
        let archive = environment.and_then(|it| it.archive.as_ref());
        if settings.pinned_image.is_some() || (reference.is_none() && archive.is_none()) {
            return Ok(());
        }
        if !self.sandbox.has(Ability::Environments) {
            let backend = self.sandbox.report().backend;
            return Err(tollgate_sandbox::Error::Unsupported { backend, ability: Ability::Environments }.into());
        }
        settings.pinned_image = match (reference, archive) {
            (Some(reference), _) => {
                Some(self.look_up(reference).await.map_err(in_context(format!("the image {reference}")))?)
            }
            (None, Some(path)) => Some(read_archive(path).await.map_err(in_context("the environment's archive"))?),
            (None, None) => None,
        };
        Ok(())
    }

    /// What a name means. While its registry is away, an image that is here keeps the name that it had.
    async fn look_up(&self, name: &ImageReference) -> Result<PinnedImage> {
        let known = self.shelf.meaning(name).filter(|(image, _)| self.shelf.has(&image.digest));
        let trusted_for = match name.version {
            ImageVersion::Tag(_) => Duration::from_secs(self.config.get().images.recheck_seconds),
            ImageVersion::Digest(_) => Duration::MAX,
        };
        if let Some((image, _)) = known.clone().filter(|(_, age)| *age < trusted_for) {
            return Ok(image);
        }
        let late = |_| Err(Error::Unavailable("its registry does not answer".into()));
        match (tokio::time::timeout(PIN_TIMEOUT, self.ask_registry(name)).await.unwrap_or_else(late), known) {
            (Err(error @ Error::Unavailable(_)), Some((image, _))) => {
                tracing::warn!(image = %name, %error, "using what an image's tag last meant");
                Ok(image)
            }
            (asked, _) => asked,
        }
    }

    async fn ask_registry(&self, name: &ImageReference) -> Result<PinnedImage> {
        let repository = Repository::open(&self.clients, &self.config.get(), name).await?;
        let digest = repository.digest().await?;
        let exact = name.at(&digest);
        let image = match self.shelf.meaning(&exact) {
            Some((image, _)) => image,
            None => {
                let env = manifest::contents(&repository, &digest).await?.env;
                let image = PinnedImage { reference: Some(exact.clone()), digest, env };
                self.shelf.remember(&exact, &image).map(|()| image).map_err(Error::internal)?
            }
        };
        self.shelf.remember(name, &image).map(|()| image).map_err(Error::internal)
    }

    /// Keeps an image that is here for as long as a snapshot is, whose forks would otherwise depend on its registry.
    pub(super) fn keep_for(&self, snapshot: tollgate_model::SnapshotId, image: &PinnedImage) -> Result<()> {
        block_in_place(|| self.shelf.take(SessionId(snapshot.0), &image.digest)).map(drop).map_err(Error::internal)
    }

    /// Waits until a session's image is here, and keeps it for as long as the session is. Sessions share one pull, which
    /// goes on if they leave.
    pub(super) async fn provide<F: Future>(
        self: &Arc<Self>,
        need: Need<'_>,
        report: impl Fn(SessionProgress) -> F,
    ) -> Result<()> {
        let name = need.image.reference.as_ref().map_or_else(|| need.image.digest.to_string(), ToString::to_string);
        // The pull that is under way may be from another registry, whose failure says nothing of this one.
        while !block_in_place(|| self.shelf.take(need.session, &need.image.digest)).map_err(Error::internal)? {
            let (mut pull, is_own) = self.join_or_start(&need);
            let mut reported = Default::default();
            let end = loop {
                let ended =
                    tokio::time::timeout(PROGRESS_PERIOD, async { pull.wait_for(|it| it.end.is_some()).await.is_ok() });
                let has_died = ended.await == Ok(false);
                let state = pull.borrow().clone();
                if (state.bytes, state.layers) != reported && !matches!(state.end, Some(Err(_))) {
                    reported = (state.bytes, state.layers);
                    report(state.progress()).await;
                }
                if let Some(end) = state.end.or(has_died.then(|| Err(Error::internal("its pull was cut short")))) {
                    break end;
                }
            };
            if is_own {
                return end.map_err(in_context(format!("cannot pull the image {name}")));
            }
        }
        Ok(())
    }

    /// The pull of an image, and whether it has just been started for this need.
    fn join_or_start(self: &Arc<Self>, need: &Need) -> (watch::Receiver<PullState>, bool) {
        let mut pulls = self.pulls.lock();
        pulls.retain(|_, pull| pull.has_changed().is_ok() && pull.borrow().end.is_none());
        if let Some(pull) = pulls.get(&need.image.digest) {
            return (pull.clone(), false);
        }
        let (state, pull) = watch::channel(PullState::default());
        pulls.insert(need.image.digest.clone(), pull.clone());
        let turns =
            self.turns.lock().entry(need.team.clone()).or_insert_with(|| Semaphore::new(PULLS_PER_TEAM).into()).clone();
        let (images, image, archive) = (self.clone(), need.image.clone(), need.archive.clone());
        tokio::spawn(async move {
            let _turn = turns.acquire().await;
            let end = if images.shelf.has(&image.digest) { Ok(()) } else { images.pull(&image, archive, &state).await };
            state.send_modify(|state| state.end = Some(end));
        });
        (pull, true)
    }

    /// Removes the images that no session has used for long enough, or at once if the disk is nearly full.
    pub(super) async fn collect(&self, is_here: impl Fn(SessionId) -> bool) -> Result<()> {
        let seconds = if self.sandbox.disk_is_low() { 0 } else { self.config.get().images.unused_seconds };
        block_in_place(|| self.shelf.collect(Duration::from_secs(seconds), is_here)).map_err(Error::internal)?;
        for folder in self.shelf.trash() {
            self.sandbox.remove_image(&folder).await?;
        }
        Ok(())
    }
}

async fn read_archive(path: &Path) -> Result<PinnedImage> {
    let image = block_in_place(|| Archive::open(path))?.image().await?;
    Ok(PinnedImage { reference: None, digest: image.digest, env: image.env })
}

impl PullState {
    fn progress(&self) -> SessionProgress {
        let ((fetched, bytes), (unpacked, layers)) = (self.bytes, self.layers);
        if fetched < bytes {
            let message = format!("Fetching the image: {} of {} MB", fetched >> 20, bytes.div_ceil(1 << 20));
            return SessionProgress { task: TASK, message, done: Some(fetched), total: Some(bytes) };
        }
        let message = format!("Unpacking the image: {unpacked} of {layers} layers");
        SessionProgress { task: TASK, message, done: Some(unpacked as u64), total: Some(layers as u64) }
    }
}
