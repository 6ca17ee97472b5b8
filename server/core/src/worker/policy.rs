//! What a session may do right now: a copy of its stored settings and grants.

use std::{path::PathBuf, sync::Arc};

use tollgate_model::{
    CommandAction, Covers, Grant, GrantId, Result, Rights, Session,
    config::{Config, profiles::Profile},
};
use tollgate_policy::{AskForApproval, Origin, PushRule, RuleSet, Verdict};
use tollgate_sandbox::{Access, FileSystemPolicy, View, ViewCloser, normalize};
use tollgate_store::{retry_while_unavailable, steps::Versions};

use super::{LiveSession, Workspace, ceiling::ceiling};
use crate::approvals::{grants::GrantSet, team::TeamRules};

/// A session's settings and grants as they were last read, and the file access that they give.
pub struct SessionPolicy {
    /// The configuration that this was worked out under.
    pub config: Arc<Config>,
    /// The session, within that configuration's ceilings.
    pub session: Session,
    /// Its profile, unless that has left the configuration. Its files can then still be fetched.
    pub profile: Option<Profile>,
    profile_rules: RuleSet,
    /// The session's grants and those of its parents.
    pub grants: Arc<GrantSet>,
    /// The normal view's policy, grants included.
    pub file_system: FileSystemPolicy,
    /// The most that approvals can make of it.
    pub ceiling: FileSystemPolicy,
    pub(super) generation: u64,
    /// Whether its workspace could have no cell when this was worked out.
    pub(super) is_blocked: bool,
}

/// The parts of policy that can change while a session lives, as they were at one moment.
pub struct PolicySnapshot {
    pub policy: Arc<SessionPolicy>,
    pub team: Arc<TeamRules>,
}

impl PolicySnapshot {
    pub fn versions(&self) -> Versions {
        Versions { session: self.policy.session.version, rules: self.team.version }
    }

    /// The rules for the session's commands: the configuration's, the profile's and the team's.
    pub fn rules(&self) -> [&RuleSet; 3] {
        self.team.beneath(&self.policy.config, &self.policy.profile_rules)
    }

    /// The rules for pushes: the configuration's and the team's.
    pub fn push_rules(&self) -> Vec<&PushRule> {
        self.team.pushes_beneath(&self.policy.config)
    }

    /// The verdict on a command, and the wider rights that a grant gives it.
    pub fn check_command(&self, mode: AskForApproval, action: &CommandAction) -> (Verdict, Option<&Rights>) {
        self.policy.grants.judge(&self.rules(), mode, action)
    }
}

impl SessionPolicy {
    pub(super) fn new(
        workspace: &Workspace,
        config: Arc<Config>,
        session: Session,
        grants: Arc<GrantSet>,
        generation: u64,
    ) -> Self {
        let sandbox = &session.settings.sandbox;
        let (mut file_system, grantable) = (workspace.preset(sandbox.mode), workspace.grantable_roots());
        let named = sandbox.filesystem.iter().map(|entry| {
            let path = normalize(&session.cwd.join(&entry.path));
            // The root that it lay in may have left the configuration since.
            let access = entry.access.min(workspace.most_access(&path));
            (path, access)
        });
        let named: Vec<(PathBuf, Access)> = named.collect();
        let ceiling = ceiling(&file_system, &named, &grantable);
        named.iter().for_each(|(path, access)| file_system.set(path, *access));
        for path in &session.protected {
            let is_named = named.iter().any(|(named, _)| named == path);
            let lifted = is_named || (sandbox.git_writable && *path == session.cwd.join(".git"));
            if !lifted && file_system.access(path) == Access::Write {
                file_system.set(path, Access::Read);
            }
        }
        let profile = config.profile(session.settings.profile.as_deref()).ok();
        let profile_rules = RuleSet::numbered(Origin::Profile, profile.iter().flat_map(|it| it.rules.iter().cloned()));
        let is_blocked = workspace.check_allowed().is_err();
        let mut policy =
            Self { config, session, profile, profile_rules, grants, file_system, ceiling, generation, is_blocked };
        policy.file_system = policy.widened(&policy.grants.rights);
        policy
    }

    /// The file access with `rights` added. The ceiling holds for old grants too, since the operator may have lowered it.
    pub fn widened(&self, rights: &Rights) -> FileSystemPolicy {
        let mut file_system = self.file_system.clone();
        for (path, access) in rights.entries() {
            if file_system.access(path) < access && self.ceiling.access(path) >= access {
                file_system.set(path, access);
            }
        }
        file_system
    }
}

/// A widened view, with the grants that it rests on.
pub(super) struct WidenedView {
    grants: Vec<GrantId>,
    view: ViewCloser,
}

impl LiveSession {
    /// The session's policy, worked out again after a reload or if a hint says that it changed. When this returns,
    /// revoked rights have ended.
    pub async fn policy(&self) -> Result<Arc<SessionPolicy>> {
        let mut copy = self.policy.lock().await;
        let (generation, config) = (self.signals.changed.get(), self.worker.config.get());
        // A folder that was missing may be back, which no reload or hint tells of.
        if let Some(blocked) = copy.clone().filter(|it| it.is_blocked && Arc::ptr_eq(&it.config, &config)) {
            self.update_workspace(&config, &blocked.session).await?;
            if self.workspace.check_allowed().is_ok() {
                *copy = None;
            }
        }
        let (mut session, grants) = match copy.as_ref().filter(|policy| policy.generation == generation) {
            Some(current) if Arc::ptr_eq(&current.config, &config) => return Ok(current.clone()),
            Some(current) => (current.session.clone(), current.grants.clone()),
            None => {
                // The session first: its version must be no newer than the grants.
                let session = self.worker.store.session(self.id).await?;
                let grants: GrantSet = self.worker.store.grants_of(&session).await?.into_iter().collect();
                (session, Arc::new(grants))
            }
        };
        // The store is narrowed only after a reload has taken effect.
        config.narrow(&mut session);
        if !self.workspace.follows(&config) {
            self.update_workspace(&config, &session).await?;
        }
        *self.settings.lock() = Arc::new(session.settings.clone());
        let policy = Arc::new(SessionPolicy::new(&self.workspace, config, session, grants, generation));
        self.workspace.end_rights_beyond(self.id, &policy.grants.rights).await;
        self.end_untied_views(&policy).await;
        Ok(copy.insert(policy).clone())
    }

    /// Has the session that owns the workspace bring it in line with `config`.
    async fn update_workspace(&self, config: &Arc<Config>, session: &Session) -> Result<()> {
        match &self.parent {
            Some(parent) => drop(Box::pin(parent.policy()).await?),
            None => self.workspace.follow(config, session).await,
        }
        Ok(())
    }

    /// Makes a widened view end with the grants whose rights it has: the session's paths, and the command's own.
    pub(super) fn tie_to_grants(&self, policy: &SessionPolicy, rights: &Rights, view: &Arc<View>) {
        let rests_on = |grant: &&Grant| match &grant.covers {
            Covers::Escalation { rights: granted, .. } => granted == rights,
            covers => matches!(covers, Covers::Paths { .. }),
        };
        let grants = policy.grants.others.iter().filter(rests_on).map(|grant| grant.id).collect();
        let mut views = self.widened_views.lock();
        views.retain(|widened| !widened.view.is_finished());
        views.push(WidenedView { grants, view: view.closer() });
    }

    async fn end_untied_views(&self, policy: &SessionPolicy) {
        let lives = |id: &GrantId| policy.grants.others.iter().any(|grant| grant.id == *id);
        let ended: Vec<_> = self.widened_views.lock().extract_if(.., |it| !it.grants.iter().all(lives)).collect();
        for widened in ended {
            widened.view.close().await;
        }
    }

    /// The session's policy and the team's rules. Waits for the database if it has to.
    pub async fn policy_snapshot(&self) -> Result<PolicySnapshot> {
        retry_while_unavailable(|| async {
            Ok(PolicySnapshot { policy: self.policy().await?, team: self.worker.approvals.team(&self.team).await? })
        })
        .await
    }

    /// Ends at the first change to the session, the team's rules or the configuration after this call.
    pub fn changes(&self) -> impl Future<Output = ()> + use<> {
        let (mut own, mut rules) = (self.signals.changed.watch(), self.worker.store.bus.rules.watch());
        let mut config = self.worker.config.watch();
        async move {
            tokio::select! {
                _ = config.changed() => {}
                _ = own.changed() => {}
                _ = rules.changed() => {}
            }
        }
    }

    /// Makes the next reader go to Postgres, which knows of a change that no hint brought.
    pub fn invalidate_policy(&self) {
        self.signals.changed.advance();
        self.worker.store.bus.rules.advance();
    }
}
