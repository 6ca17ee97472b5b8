//! Gives workspaces to other workers, each at a moment when no request and no call is at work in it.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{
    sync::{OwnedRwLockWriteGuard, RwLockWriteGuard},
    time::{sleep, timeout},
};
use tollgate_model::{Error, Result, SessionId};
use tollgate_store::{
    moves::{Cause, Moved},
    retry_while_unavailable,
};

use super::Volume;
use crate::worker::Worker;

const PROCESSES_ENDED: &str =
    "This session has moved to another machine. Its files are the same, but its processes have ended.";
const MOVES_AT_ONCE: usize = 4;
/// How long new requests are held back so that a workspace can become quiet. A busier one is tried again later.
const QUIET_WITHIN: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);

impl Worker {
    /// Hands over every workspace that is not in the middle of a long call.
    pub async fn hand_over_all(self: &Arc<Self>) -> Result<()> {
        self.hand_over_each(self.store.workspaces_held_by(self.lease.holder.id, false).await?).await
    }

    /// The same for those of live sessions. A restart leaves the others here, and each moves only if it is needed.
    pub async fn hand_over_live(self: &Arc<Self>) -> Result<()> {
        let mut sessions = self.live_sessions();
        sessions.retain(|session| session.parent.is_none() && session.workspace.volume.fence.is_some());
        let ids = sessions.into_iter().map(|session| session.id).collect();
        self.hand_over_each(ids).await
    }

    async fn hand_over_each(self: &Arc<Self>, mut ids: Vec<SessionId>) -> Result<()> {
        if ids.is_empty() || !self.store.has_successor(self.lease.holder.id).await? {
            return Ok(());
        }
        ids.sort_by_cached_key(|&id| self.volumes.get(id).is_some_and(|volume| volume.is_busy()));
        let hand_over = |id| async move {
            match self.hand_over(id).await {
                // It has been deleted meanwhile.
                Ok(()) | Err(Error::NotFound(_)) => {}
                Err(error) => tracing::warn!(session = %id, %error, "cannot hand a workspace over"),
            }
        };
        stream::iter(ids).for_each_concurrent(MOVES_AT_ONCE, hand_over).await;
        Ok(())
    }

    async fn hand_over(self: &Arc<Self>, id: SessionId) -> Result<()> {
        let record = self.store.session(id).await?;
        if record.node_id != self.lease.holder.id || record.is_arriving {
            return Ok(());
        }
        let volume = self.volume_of(&record)?;
        let Some(fence) = volume.fence else { return Ok(()) };
        // Most of it is sent while the session can still work.
        if !volume.is_busy() {
            self.save(&volume).await?;
        }
        let Ok(_quiet) = timeout(QUIET_WITHIN, self.quieten(&volume)).await else { return Ok(()) };
        if volume.moved.is_cancelled() {
            return Ok(());
        }
        let notice = self.has_processes(id).await.then_some(PROCESSES_ENDED);
        if let Some(session) = self.live(id).filter(|_| notice.is_some()) {
            session.workspace.stop().await;
        }
        self.save(&volume).await?;
        let _no_arrival = self.volumes.moves.lock(id).await;
        match retry_while_unavailable(|| self.store.move_workspace(id, Cause::Drain { fence, notice }, None)).await? {
            Moved::To(..) => self.evict(&volume).await,
            // If an earlier try was committed, the next sweep finds that.
            Moved::Stays => volume.save_within(Duration::ZERO),
            Moved::Nowhere => {}
        }
        Ok(())
    }

    /// Holds back new requests, and waits until nothing is at work in a workspace. It stays so while the guards live.
    async fn quieten<'a>(&self, volume: &'a Volume) -> (RwLockWriteGuard<'a, ()>, OwnedRwLockWriteGuard<()>) {
        let no_visits = volume.visits.write().await;
        let family = self.live(volume.id).map(|session| session.family()).unwrap_or_default();
        loop {
            // The next worker takes up only the calls that the database has.
            let are_stored = family.iter().flat_map(|member| member.calls()).all(|call| call.progress.borrow().stored);
            if are_stored && let Some(alone) = volume.try_alone() {
                return (no_visits, alone);
            }
            sleep(POLL).await;
        }
    }
}
