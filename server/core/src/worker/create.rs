//! Makes and deletes sessions on this node.

use std::{path::PathBuf, sync::Arc};

use tollgate_model::{
    Error, Principal, Result, Session, SessionId, SessionRequest, SessionStatus, TeamName, config::quota::Pool,
};
use tollgate_sandbox::{Access, normalize};
use tollgate_store::sessions::Idempotency;

use super::{ForkPlan, LiveSession, Worker, Workspace};
use crate::quota::{Account, Permit, Priority, bounds::Held};

impl Worker {
    /// How many more sessions this node takes.
    pub fn room(&self) -> usize {
        if self.lease.is_handing_over() || self.check_disk().is_err() {
            return 0;
        }
        self.config.get().limits.sessions_per_node.saturating_sub(self.quotas.total(Pool::Sessions) as usize)
    }

    /// Makes a session. Returns `None` if another request took the idempotency key meanwhile.
    pub async fn create(
        self: &Arc<Self>,
        principal: &Principal,
        team: &TeamName,
        request: &SessionRequest,
        fork: Option<&ForkPlan>,
        idempotency: Option<&Idempotency>,
    ) -> Result<Option<Session>> {
        let mut record = self.draft(principal, team, request)?;
        if let Some(fork) = fork {
            fork.apply(self, &mut record).await?;
        }
        self.images.pin(&mut record.settings).await?;
        if self.images.is_missing(&record.settings) {
            record.status = SessionStatus::Provisioning;
        }
        let (id, account) = (record.id, Account::of_session(&record));
        let counted = self.quotas.take(Pool::Sessions, &account, Priority::Ordinary)?;
        self.quotas.set_offered(Pool::DiskMb, self.sandbox.limiter().free_disk());
        self.quotas.check(Pool::DiskMb, &account, 1)?;
        if record.setup_pending || record.status == SessionStatus::Provisioning {
            self.check_room_to_provision(&account).await?;
        }
        let place = self.make_room(&account, Priority::Ordinary).await?;
        self.sizes.add(id, account, counted, 0, true);
        let created = self.establish(record, request, fork, idempotency, place).await;
        if !matches!(created, Ok(Some(_))) {
            self.remove_files(id).await;
        }
        created
    }

    fn draft(&self, principal: &Principal, team: &TeamName, request: &SessionRequest) -> Result<Session> {
        let (settings, approval_mode) = self.config.get().session_settings(principal, team, request)?;
        let now = tollgate_model::now();
        let mut record = Session {
            id: SessionId::generate(),
            name: request.name.clone(),
            labels: request.labels.clone().unwrap_or_default(),
            status: if settings.workspace.git.is_some() { SessionStatus::Provisioning } else { SessionStatus::Ready },
            reason: None,
            approval_mode,
            cwd: PathBuf::new(),
            protected: Vec::new(),
            turn_id: None,
            turn_number: 0,
            supplied_secrets: request.supplied_secrets(),
            team: team.clone(),
            principal: principal.id.clone(),
            owner: principal.name.clone(),
            node_id: self.lease.holder.id,
            ancestors: Vec::new(),
            enforced: Some(self.report.clone()),
            created_at: now,
            active_at: now,
            setup_pending: !self.setup_scripts(&settings).is_empty(),
            version: 0,
            saved: false,
            epoch: 0,
            is_away: false,
            is_arriving: false,
            notice: None,
            settings,
        };
        record.cwd = self.sandbox.paths(&self.cell_spec(&self.config.get(), &record)?).workspace;
        Ok(record)
    }

    async fn establish(
        self: &Arc<Self>,
        mut record: Session,
        request: &SessionRequest,
        fork: Option<&ForkPlan>,
        idempotency: Option<&Idempotency>,
        place: Permit,
    ) -> Result<Option<Session>> {
        self.network.check(self, &record, request)?;
        let workspace = Workspace::new(self.clone(), &record, false)?;
        Self::check_entries(&workspace, &record)?;
        if record.settings.workspace.path.is_some() {
            record.protected = workspace.protect_attached().await?;
        }
        let session = LiveSession::new(workspace, &record, None);
        session.prime(record.clone()).await;
        self.sandbox.check(&session.workspace.spec(), &session.policy().await?.file_system)?;
        session.check_setup().await?;
        if let Some(fork) = fork {
            fork.lay_out(self, &record).await?;
        }
        if !self.insert(&record, request, fork, idempotency).await? {
            return Ok(None);
        }
        session.workspace.volume.schedule_first_save();
        let session = self.admit(&session, place);
        if record.status == SessionStatus::Provisioning {
            session.start_provisioning();
        } else {
            tokio::spawn(async move { session.workspace.warm().await });
        }
        Ok(Some(record))
    }

    /// Stores a new session, unless its team or token has its quota of them on all nodes together.
    async fn insert(
        &self,
        record: &Session,
        request: &SessionRequest,
        fork: Option<&ForkPlan>,
        idempotency: Option<&Idempotency>,
    ) -> Result<bool> {
        let has_quota = self.config.get().lowest_quota(&record.team, Pool::Sessions).is_some();
        let secrets = self.network.vault.seal_supplied(record.id, request.secrets.as_deref().unwrap_or_default())?;
        if !has_quota && fork.is_none() && secrets.is_empty() && record.settings.limits.lifetime_seconds.is_none() {
            return self.store.insert_session(record, idempotency).await;
        }
        let check = |by_team, by_token| {
            let held = Held { by_token, by_team, by_all: by_team };
            self.quotas.check_installation(Pool::Sessions, &Account::of_session(record), held)
        };
        let fork = fork.map(ForkPlan::stored);
        self.store
            .insert_limited_session(record, idempotency, has_quota.then_some(check), fork.as_ref(), &secrets)
            .await
    }

    /// Refuses a session whose own filesystem entries reach past the operator's roots.
    fn check_entries(workspace: &Workspace, record: &Session) -> Result<()> {
        for entry in &record.settings.sandbox.filesystem {
            let path = normalize(&record.cwd.join(&entry.path));
            if entry.access > workspace.most_access(&path) {
                let setting = if entry.access == Access::Write { "grantable_roots" } else { "readable_roots" };
                let path = path.display();
                return Err(Error::Forbidden(format!("sandbox.filesystem: {path} is not within sandbox.{setting}")));
            }
        }
        Ok(())
    }

    /// Ends what is left here of a session that the store says is deleted.
    pub async fn discard(&self, id: SessionId) {
        let live = self.sessions.lock().remove(&id);
        if let Some(session) = live {
            session.place.lock().take();
            session.ended.cancel();
            match &session.parent {
                None => session.workspace.stop_for_good().await,
                Some(_) => session.kill_own_processes().await,
            }
            session.spool.flush().await;
        }
        self.remove_files(id).await;
    }

    pub async fn delete(&self, id: SessionId, by: &str) -> Result<()> {
        let workspace = self.live(id).filter(|session| session.parent.is_none()).map(|it| it.workspace.clone());
        let family = self.store.delete_session(id, by).await?;
        if let Some(workspace) = workspace {
            for session in family.iter().filter_map(|&id| self.live(id)) {
                session.ended.cancel();
            }
            workspace.stop_for_good().await;
        }
        for member in family.into_iter().rev() {
            self.discard(member).await;
        }
        Ok(())
    }

    /// Where checkpoints note how an empty workspace was first used.
    pub fn start_note(&self, id: SessionId) -> PathBuf {
        self.data_dir.join("starts").join(id.to_string())
    }

    pub fn unsettled_folder(&self) -> PathBuf {
        self.data_dir.join("unsettled")
    }

    /// A link to the attached folder, which exists while the session may be changing that.
    pub fn unsettled_note(&self, id: SessionId) -> PathBuf {
        self.unsettled_folder().join(id.to_string())
    }

    async fn remove_files(&self, id: SessionId) {
        self.volumes.remove(id);
        // The next sweep for deleted sessions finds what is left.
        let Ok(_no_backup) = self.hold_off_backups() else { return };
        if let Err(error) = self.recover_attached_folder(id).await {
            tracing::warn!(session = %id, %error, "cannot look for an interrupted change in an attached folder");
        }
        let _ = tokio::fs::remove_file(self.unsettled_note(id)).await;
        let _ = tokio::fs::remove_dir_all(self.catalog_folder(id)).await;
        if let Err(error) = self.remove_workspace(id).await {
            tracing::warn!(session = %id, %error, "cannot remove a deleted session's files");
        }
    }
}
