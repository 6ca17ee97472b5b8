//! A workspace's system, where that is an image: getting it here, and the variables that come with it.

use tollgate_model::{Environment, Result, SessionSettings, image::PinnedImage};
use tollgate_sandbox::Sandbox;

use super::{Worker, Workspace, images::Need};

/// The variables that let package managers change an image, which is the session's own, with nobody to ask.
const INSTALLING: [(&str, &str); 3] =
    [("DEBIAN_FRONTEND", "noninteractive"), ("PIP_BREAK_SYSTEM_PACKAGES", "1"), ("PIP_ROOT_USER_ACTION", "ignore")];
/// The variables that describe the user whom an image was built for. Commands run as the agent.
const OF_ITS_USER: [&str; 3] = ["HOME", "LOGNAME", "USER"];

/// What an image adds to the variables of commands.
pub(super) fn variables(sandbox: &Sandbox, image: &PinnedImage) -> Environment {
    let mut env: Environment = INSTALLING.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    env.extend(image.env.clone().into_iter().filter(|(name, _)| !OF_ITS_USER.contains(&name.as_str())));
    if let Some(folders) = env.get_mut("PATH") {
        *folders = sandbox.search_path(folders);
    }
    env
}

/// The image that a workspace runs on.
pub(super) struct WorkspaceImage {
    pinned: PinnedImage,
    environment: Option<String>,
    /// Set once the image is on this node.
    provided: tokio::sync::OnceCell<()>,
}

impl WorkspaceImage {
    pub fn of(settings: &SessionSettings) -> Option<Self> {
        Some(Self {
            pinned: settings.pinned_image.clone()?,
            environment: settings.environment.clone(),
            provided: Default::default(),
        })
    }
}

impl Workspace {
    /// Waits until its image is on this node, if it has one. That can take minutes, so hold no lock meanwhile.
    pub(super) async fn provide_image(&self) -> Result<()> {
        let Some(image) = self.image.as_ref().filter(|image| !image.provided.initialized()) else { return Ok(()) };
        let config = self.worker.config.get();
        let archive = image.environment.as_ref().and_then(|name| config.environments.get(name)?.archive.clone());
        let need = Need { session: self.id, team: &self.team, image: &image.pinned, archive };
        let report = |progress| self.progress(progress);
        image.provided.get_or_try_init(|| Box::pin(self.worker.images.provide(need, report))).await?;
        Ok(())
    }
}

impl Worker {
    /// Removes the images that no session on this node uses, and that no snapshot was taken on here.
    pub(super) async fn collect_images(&self) -> Result<()> {
        let Ok(_no_backup) = self.hold_off_backups() else { return Ok(()) };
        let states = self.data_dir.join("sessions");
        let snapshots = self.store.snapshots_taken_on(self.lease.holder.id).await?;
        let snapshots: std::collections::HashSet<_> = snapshots.into_iter().map(|id| id.0).collect();
        self.images
            .collect(|id| snapshots.contains(&id.0) || self.live(id).is_some() || states.join(id.to_string()).exists())
            .await
    }
}
