//! Finds what came with a workspace and stays read-only: `.git`, what it points to, `.codex` and `.agents`.

use std::path::PathBuf;

use tollgate_files::{Inspect, Protected};
use tollgate_model::{Error, Result, events::SessionChange};
use tollgate_store::retry_while_unavailable;

use super::{LiveSession, Workspace, jobs};

impl Workspace {
    pub(super) async fn inspect(&self) -> Result<Protected> {
        jobs::run(&*self.service_view().await?, Inspect { workspace: self.paths.workspace.clone() }, Vec::new()).await
    }

    /// The protected paths of an attached folder. A linked worktree's repository lies outside it, and is brought in
    /// if the operator lets it be attached.
    pub(super) async fn protect_attached(&self) -> Result<Vec<PathBuf>> {
        let mut found = self.inspect().await?;
        // One round finds the worktree's own folder, and the next the repository's.
        for _ in 0..2 {
            let outside: Vec<_> =
                found.unseen.iter().filter_map(|path| self.worker.attachable(&self.team, path).ok()).collect();
            if outside.is_empty() {
                break;
            }
            for folder in &outside {
                self.attach(folder).await;
            }
            found = self.inspect().await?;
            // An earlier agent may have written the pointer, to be shown a folder that nobody gave it.
            if found.misleads {
                return Err(Error::Conflict(format!(
                    "the workspace's .git points to {}, which is not its git folder; if the worktree was moved, run \
                     `git worktree repair` in it",
                    outside[0].display()
                )));
            }
        }
        Ok(found.paths)
    }
}

impl LiveSession {
    /// Protects what is in the workspace now and was not `before`. What the agent made itself stays its own.
    pub(super) async fn protect_arrivals(&self, before: &[PathBuf]) -> Result<()> {
        let mut protected = retry_while_unavailable(|| self.policy()).await?.session.protected.clone();
        let mut arrived = self.workspace.inspect().await?.paths;
        arrived.retain(|path| !before.contains(path) && !protected.contains(path));
        if arrived.is_empty() {
            return Ok(());
        }
        protected.extend(arrived);
        self.protect(&protected).await
    }

    /// Forgets the protected paths that are missing, which would refuse every later call. In a workspace that we hold,
    /// only an approved call can have removed one. In an attached one the host may have, and may bring it back.
    pub async fn stop_protecting_removed(&self) -> Result<()> {
        let protected = self.policy().await?.session.protected.clone();
        if protected.is_empty() || matches!(self.workspace.spec().workspace, tollgate_sandbox::Workspace::Attached(_)) {
            return Ok(());
        }
        // The inspection also finds a link that leads nowhere.
        let (found, located) = (self.workspace.inspect().await?.paths, self.locate(protected.clone()).await?);
        let remaining = protected.iter().zip(located).filter(|(path, located)| {
            found.contains(path) || located.as_ref().is_none_or(|located| located.existing == located.real)
        });
        let remaining: Vec<_> = remaining.map(|(path, _)| path.clone()).collect();
        if remaining.len() == protected.len() { Ok(()) } else { self.protect(&remaining).await }
    }

    async fn protect(&self, paths: &[PathBuf]) -> Result<()> {
        let change = SessionChange { protected: Some(paths), ..SessionChange::default() };
        retry_while_unavailable(|| self.worker.store.change_session(self.workspace.id, &change)).await
    }
}
