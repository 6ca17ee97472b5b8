//! Suspends idle sessions, and clears away expired and deleted ones.

use std::{path::Path, sync::Arc, time::Duration};

use tollgate_model::{Error, NewEvent, Result, SessionId, events::SessionSuspended};

use super::{SessionState, Worker};

impl SessionState {
    /// The commands that run in the session's cell.
    pub async fn processes(&self) -> Result<Vec<tollgate_sandbox::ProcessInfo>> {
        let mut all = Vec::new();
        for cell in self.workspace.cells().await {
            all.extend(cell.processes().await?);
        }
        Ok(all)
    }

    pub async fn kill(&self, pid: i32) -> Result<()> {
        for cell in self.workspace.cells().await {
            if cell.kill(pid).await? {
                return Ok(());
            }
        }
        Err(Error::no_such("process", pid))
    }

    /// Whether it was in use lately. The store cannot tell, since transfers and background processes leave no event.
    async fn was_used_within(&self, time: Duration) -> bool {
        !self.calls.lock().is_empty()
            || self.used_at.lock().elapsed() < time
            || self.processes().await.is_ok_and(|processes| !processes.is_empty())
    }

    /// Kills this session's processes, and leaves those of the other agents in the workspace.
    pub async fn kill_own_processes(&self) {
        self.kill_tagged(|tag| self.owns(tag)).await;
    }

    /// Whether the workspace's processes with this tag are this session's.
    pub(super) fn owns(&self, tag: u64) -> bool {
        self.workspace.origin(tag).map_or(self.workspace.id, |origin| origin.session_id) == self.id
    }

    /// Kills the workspace's processes whose tag is `wanted`.
    pub(super) async fn kill_tagged(&self, wanted: impl Fn(u64) -> bool) {
        for process in self.processes().await.unwrap_or_default() {
            if wanted(process.tag) {
                let _ = self.kill(process.pid).await;
            }
        }
    }
}

impl Worker {
    /// Suspends the sessions that have had no call and no process for `idle`.
    async fn suspend(&self, idle: Duration) {
        let sessions: Vec<_> = self.sessions.lock().values().cloned().collect();
        for session in sessions {
            let is_unused = session.used_at.lock().elapsed() >= idle;
            if is_unused && self.unlist_if_idle(&session).await {
                self.finish_suspending(&session).await;
            }
        }
    }

    /// Takes a session out of the live ones and frees its place, unless it is in use or has a process.
    pub(super) async fn unlist_if_idle(&self, session: &Arc<SessionState>) -> bool {
        let used_at = *session.used_at.lock();
        if session.processes().await.is_ok_and(|processes| !processes.is_empty()) {
            return false;
        }
        let mut sessions = self.sessions.lock();
        // Requests take their guards under this lock. Another task may have suspended the session meanwhile.
        let is_listed = sessions.get(&session.id).is_some_and(|listed| Arc::ptr_eq(listed, session));
        if !is_listed || !session.uses.is_empty() || *session.used_at.lock() != used_at {
            return false;
        }
        sessions.remove(&session.id);
        session.place.lock().take();
        true
    }

    pub(super) async fn finish_suspending(&self, session: &SessionState) {
        if session.parent.is_none() {
            session.workspace.stop().await;
            session.workspace.volume.save_soon();
        }
        let _ = self.store.append(session.id, &[NewEvent::new(&SessionSuspended {})]).await;
    }

    pub async fn tidy(&self) -> Result<()> {
        self.renew_cells().await;
        let workspaces = &self.config.get().workspaces;
        self.suspend(Duration::from_secs(workspaces.idle_seconds)).await;
        self.collect_images().await?;
        let Some(retention) = self.config.get().unused_session_age() else { return Ok(()) };
        for id in self.store.unused_sessions(self.lease.holder.id, retention).await? {
            match self.live(id) {
                Some(session) if session.was_used_within(retention).await => {}
                _ => self.delete(id, "retention").await?,
            }
        }
        Ok(())
    }

    /// Removes the files of sessions that were deleted while this node could not be told. Folders that the database
    /// does not know are kept: it may be the wrong database.
    pub async fn remove_deleted(&self) -> Result<()> {
        let mut ids = self.sessions_named_in(&self.data_dir.join("sessions")).await;
        ids.extend(self.sessions_named_in(&self.data_dir.join("output")).await);
        ids.extend(self.sizes.ids());
        for id in self.store.deleted_among(&ids).await? {
            self.discard(id).await;
        }
        Ok(())
    }

    /// The session ids among the names in a folder. A folder that cannot be read has none.
    pub async fn sessions_named_in(&self, folder: &Path) -> Vec<SessionId> {
        let folder = folder.to_owned();
        let list = move || {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
        };
        tokio::task::spawn_blocking(list).await.unwrap_or_default()
    }
}
