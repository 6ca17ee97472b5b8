//! Provisions again the sessions whose pull, clone or `setup` was cut short by their worker's end.

use std::sync::Arc;

use tollgate_model::{Error, Result, Session, SessionId, SessionStatus, events::SessionChange};
use tollgate_store::{provisioning::Interrupted, retry_while_unavailable};

use super::{Worker, volume::is_half_flattened};
use crate::quota::Priority;

/// How often that is done for one session, whose `setup` may be what takes the worker down.
const MOST_INTERRUPTIONS: i32 = 3;

impl Worker {
    /// Does so in the background. It is called at the start, before any cell is open.
    pub async fn resume_provisioning(self: &Arc<Self>) -> Result<()> {
        for interrupted in self.store.interrupt_provisioning(self.lease.holder.id).await? {
            if let Err(error) = self.provision_again(&interrupted).await {
                let reason = format!("its worker stopped while it was being provisioned, and {error}");
                self.fail_session(interrupted.id, &reason).await;
            }
        }
        Ok(())
    }

    async fn provision_again(self: &Arc<Self>, interrupted: &Interrupted) -> Result<()> {
        let Interrupted { id, has_uploads, interruptions } = *interrupted;
        if interruptions > MOST_INTERRUPTIONS {
            return Err(Error::Conflict("that is not tried again; create a new session".into()));
        }
        if has_uploads {
            // Its `setup` is still pending, and runs over these files before the next call.
            let ready = SessionChange { status: Some(SessionStatus::Ready), ..SessionChange::default() };
            return retry_while_unavailable(|| self.store.change_session(id, &ready)).await;
        }
        let record = retry_while_unavailable(|| self.store.session(id)).await?;
        if self.can_start_afresh(&record).await? {
            self.sandbox.remove_own_folders(&id.to_string()).await?;
        }
        self.resume(record, Priority::Recovered).await?.start_provisioning();
        Ok(())
    }

    /// Whether all in a workspace's own folders came from provisioning, given that nothing was uploaded.
    /// That is not so for an attached folder, nor for a fork whose snapshot was copied into them.
    async fn can_start_afresh(&self, record: &Session) -> Result<bool> {
        let source = &record.settings.workspace;
        if source.snapshot.is_none() {
            return Ok(source.path.is_none());
        }
        let stack = self.sandbox.stack(&record.id.to_string()).await?;
        Ok(!stack.layers.is_empty() && !is_half_flattened(&stack))
    }

    /// Gives up a session that a start cannot take up. Its files can still be fetched.
    pub(super) async fn fail_session(&self, id: SessionId, reason: &str) {
        tracing::error!(session = %id, reason, "a session has failed");
        let change = SessionChange { status: Some(SessionStatus::Failed), reason: Some(reason), ..Default::default() };
        if let Err(error) = retry_while_unavailable(|| self.store.change_session(id, &change)).await {
            tracing::warn!(session = %id, %error, "cannot record that a session has failed");
        }
    }
}
