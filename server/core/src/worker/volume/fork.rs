//! Gives a new session the layers of a snapshot, and the settings that its files depend on.

use std::path::Path;

use tollgate_model::{Error, Result, Session, SessionRequest, SessionStatus, Snapshot};
use tollgate_sandbox::Stack;
use tollgate_store::snapshots::Fork;

use crate::worker::{LiveSession, Worker, progress::Reporter};

/// A snapshot, and how a session on this worker begins with it.
pub struct ForkPlan {
    snapshot: Snapshot,
    stack: Stack,
    has_storage: bool,
}

impl ForkPlan {
    /// `None` if this worker cannot get the snapshot's files.
    pub async fn new(worker: &Worker, snapshot: Snapshot) -> Result<Option<Self>> {
        if !worker.can_provide(&snapshot.layers).await? {
            return Ok(None);
        }
        let start = if worker.uses_overlays() { snapshot.layers.clone() } else { Vec::new() };
        let stack = Stack { layers: snapshot.layers.clone(), start, epoch: 0 };
        Ok(Some(Self { snapshot, stack, has_storage: worker.volumes.storage.is_some() }))
    }

    /// The request, with the snapshot's id for its name, and with the snapshot's system unless it names another.
    pub fn complete(&self, mut request: SessionRequest) -> Result<SessionRequest> {
        let details = &self.snapshot.details;
        request.workspace.get_or_insert_default().snapshot = Some(self.snapshot.id.to_string());
        let system = (details.environment.clone(), details.image.as_ref().map(ToString::to_string));
        if request.environment.is_none() && request.image.is_none() {
            (request.environment, request.image) = system;
        } else if details.pinned_image.is_some() && (request.environment.clone(), request.image.clone()) != system {
            return Err(Error::Invalid(
                "the snapshot was taken on another image; leave out environment and image".into(),
            ));
        }
        Ok(request)
    }

    pub(in crate::worker) async fn apply(&self, worker: &Worker, record: &mut Session) -> Result<()> {
        let (details, paths) =
            (&self.snapshot.details, worker.sandbox.paths(&worker.cell_spec(&worker.config.get(), record)?));
        let entries = details.narrowing(&record.settings.sandbox, &paths);
        let own = &mut record.settings.sandbox.filesystem;
        let is_replaced = |path: &Path| {
            entries.iter().any(|new| new.path == tollgate_sandbox::normalize(&paths.workspace.join(path)))
        };
        own.retain(|entry| !is_replaced(&entry.path));
        own.extend(entries);
        record.settings.environment_is_set_up =
            details.environment.is_some() && details.environment == record.settings.environment;
        record.setup_pending = !worker.setup_scripts(&record.settings).is_empty();
        record.protected = details.protected_in(&paths);
        record.settings.pinned_image.clone_from(&details.pinned_image);
        if !worker.sandbox.missing_layers(&self.stack.layers).await?.is_empty() {
            record.status = SessionStatus::Provisioning;
        }
        Ok(())
    }

    pub(in crate::worker) async fn lay_out(&self, worker: &Worker, record: &Session) -> Result<()> {
        worker.set_first_stack(record, &self.stack).await
    }

    pub(in crate::worker) fn stored(&self) -> Fork<'_> {
        Fork { snapshot: &self.snapshot, saved_start: self.has_storage.then_some(&self.stack.start[..]) }
    }
}

impl Worker {
    /// Gives a workspace that has never been used its layers.
    pub(super) async fn set_first_stack(&self, record: &Session, stack: &Stack) -> Result<()> {
        if stack.start.is_empty() && !stack.layers.is_empty() {
            // Its checkpoints have no starting point to read later, so the first must look at every file.
            self.set_start_note(record.id, Path::new("used")).await?;
        }
        Ok(self.sandbox.set_stack(&record.id.to_string(), stack).await?)
    }

    pub(super) async fn set_start_note(&self, id: tollgate_model::SessionId, text: &Path) -> Result<()> {
        let note = self.start_note(id);
        tokio::fs::create_dir_all(note.with_file_name("")).await.map_err(Error::internal)?;
        tokio::fs::symlink(text, note).await.map_err(Error::internal)
    }
}

impl LiveSession {
    /// Fetches the layers of a fork that are not on this node.
    pub(in crate::worker) async fn provide_own_layers(&self) -> Result<()> {
        let stack = self.worker.sandbox.stack(&self.id.to_string()).await?;
        self.worker.provide_layers(&stack.layers, &Reporter::new(&self.worker, self.id, "fork")).await
    }
}
