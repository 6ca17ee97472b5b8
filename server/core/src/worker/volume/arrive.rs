//! Takes in a workspace that has been given to this worker.

use std::{sync::Arc, time::Duration};

use tokio::sync::OwnedMutexGuard;
use tollgate_model::{Error, Result, Session, SessionId, SessionStatus, events::SessionChange};
use tollgate_sandbox::{Stack, limits::DiskShare};
use tollgate_store::saves::{Fence, Save};
use tollgate_workspace::Archive;

use super::save::Extras;
use crate::{
    quota::{Account, Priority},
    worker::{Spool, Worker, progress::Reporter},
};

/// A workspace whose files are here, and that nothing may use until [`Worker::finish_arrival`].
pub struct Arrival {
    record: Session,
    /// How the session was at its save, if it has gone back to that.
    rewound: Option<Extras>,
    was_never_saved: bool,
    _alone: OwnedMutexGuard<()>,
}

impl Worker {
    /// Brings a workspace's files here. `None` if it has arrived already.
    pub async fn begin_arrival(self: &Arc<Self>, id: SessionId) -> Result<Option<Arrival>> {
        let _alone = self.volumes.moves.lock(id).await;
        let record = self.store.session(id).await?;
        let fence = Fence { workspace: id, epoch: record.epoch };
        if record.node_id != self.lease.holder.id {
            return Err(fence.moved());
        }
        if !record.is_arriving {
            return Ok(None);
        }
        if let Some(earlier) = self.volumes.get(id) {
            self.evict(&earlier).await;
        }
        let save = self.store.save_of(id).await?;
        let was_never_saved = save.store.is_none();
        // One that was handed back has its own files.
        if save.is_damaged && self.sandbox.stack(&id.to_string()).await?.epoch == record.epoch {
            return Ok(Some(Arrival { record, rewound: None, was_never_saved, _alone }));
        }
        let has_loss = save.has_loss;
        match self.fetch_workspace(&record, save).await {
            Ok(extras) => Ok(Some(Arrival { record, rewound: has_loss.then_some(extras), was_never_saved, _alone })),
            Err(Error::Conflict(fault)) if self.store.hand_back(fence, self.lease.holder.id).await? => {
                tracing::error!(session = %id, fault, "a workspace goes back to the worker that it came from");
                Err(Error::Unavailable(format!("{fault}, so the session stays on its worker; try again")))
            }
            Err(Error::Conflict(fault)) => {
                Err(Error::Conflict(format!("the session's save cannot be restored: {fault}")))
            }
            Err(error) => Err(error),
        }
    }

    /// Restores a save. Whatever this worker had of the workspace stays until all of it is here.
    async fn fetch_workspace(self: &Arc<Self>, record: &Session, save: Save) -> Result<Extras> {
        let (id, name, reporter) = (record.id, &record.id.to_string(), &Reporter::new(self, record.id, "move"));
        let stack = Stack { layers: save.layers, start: save.start, epoch: record.epoch };
        self.check_disk()?;
        self.provide_layers(&stack.all().cloned().collect::<Vec<_>>(), reporter).await?;
        if save.store.is_none() {
            self.clear_way_for(id).await?;
            self.set_first_stack(record, &stack).await?;
            let setup_pending = !self.setup_scripts(&record.settings).is_empty();
            return Ok(Extras { setup_pending, protected: record.protected.clone(), ..Extras::default() });
        }
        if save.store != Some(self.storage()?.id().await?) {
            return Err(Error::Conflict("it is in another object store than this worker's [storage]".into()));
        }
        let (archive, catalogs) = (&Archive { manifests: save.manifests, packs: save.packs }, &self.catalogs(id));
        let extras = self.with_staged(|staged| async move {
            let extra =
                self.fetch_archive((name, archive.clone()), &staged, Some(catalogs.create()?.into()), reporter).await?;
            self.clear_way_for(id).await?;
            self.sandbox.install(&staged, name).await?;
            postcard::from_bytes::<Extras>(&extra).map_err(Error::internal)
        });
        let extras = extras.await?;
        catalogs.keep(archive)?;
        if let Some(text) = &extras.start_note {
            self.set_start_note(id, text).await?;
        }
        for (member, state) in &extras.shells {
            Spool::new(self.clone(), *member).save_shell_state(state.clone()).await.map_err(Error::internal)?;
        }
        self.sandbox.set_stack(name, &stack).await?;
        Ok(extras)
    }

    /// Removes what an earlier stay, or an arrival that was cut short, left of a workspace here.
    async fn clear_way_for(&self, id: SessionId) -> Result<()> {
        for copy in self.store.left_copies(self.lease.holder.id, Some(id)).await? {
            self.give_up_copy(&copy).await?;
        }
        self.remove_workspace(id).await
    }

    /// Lets requests use the workspace.
    pub async fn finish_arrival(self: &Arc<Self>, arrival: &Arrival) -> Result<()> {
        let Arrival { record, rewound, was_never_saved, .. } = arrival;
        let must_clone = *was_never_saved && record.settings.workspace.git.is_some();
        let status = if must_clone { SessionStatus::Provisioning } else { SessionStatus::Ready };
        let status = (record.status != SessionStatus::Failed).then_some(status);
        let change = rewound.as_ref().map(|saved| SessionChange {
            status,
            protected: Some(&saved.protected),
            setup_pending: Some(saved.setup_pending),
            ..SessionChange::default()
        });
        self.store.arrived(Fence { workspace: record.id, epoch: record.epoch }, change.as_ref()).await?;
        self.sizes.of(record.id, &Account::of_session(record)).touch();
        if !record.saved {
            self.volume_of(record)?.save_within(Duration::ZERO);
        }
        if rewound.is_some() && status == Some(SessionStatus::Provisioning) {
            self.session(record.id, Priority::Recovered).await?.start_provisioning();
        }
        Ok(())
    }
}
