//! What a session may do right now: a copy of its stored settings and grants.

use std::{path::PathBuf, sync::Arc};

use tollgate_policy::RuleSet;
use tollgate_sandbox::{Access, FileSystemPolicy};

use super::{LiveSession, Workspace};
use crate::{
    approvals::{grants::GrantSet, team::TeamRules},
    model::{Result, Rights, Session},
    store::{persistently, steps::Versions},
};

pub struct Standing {
    pub session: Session,
    /// Its own and its parents'.
    pub grants: GrantSet,
    /// The normal view's policy, grants included.
    pub policy: FileSystemPolicy,
    pub(super) generation: u64,
}

/// Everything that a decision rests on.
pub struct Facts {
    pub standing: Arc<Standing>,
    pub team: Arc<TeamRules>,
}

impl Facts {
    pub fn versions(&self) -> Versions {
        Versions { session: self.standing.session.version, rules: self.team.version }
    }

    pub fn rules<'a>(&'a self, session: &'a LiveSession) -> [&'a RuleSet; 3] {
        [&session.worker.approvals.config_rules, &session.profile_rules, &self.team.commands]
    }
}

impl Standing {
    pub(super) fn new(workspace: &Workspace, session: Session, grants: GrantSet, generation: u64) -> Self {
        let sandbox = &session.settings.sandbox;
        let mut policy = workspace.preset(sandbox.mode);
        let named: Vec<PathBuf> = sandbox
            .filesystem
            .iter()
            .map(|entry| tollgate_sandbox::normalize(&session.cwd.join(&entry.path)))
            .collect();
        for (path, entry) in named.iter().zip(&sandbox.filesystem) {
            policy.set(path, entry.access);
        }
        for path in &session.protected {
            let lifted = named.contains(path) || (sandbox.git_writable && *path == session.cwd.join(".git"));
            if !lifted && policy.access(path) == Access::Write {
                policy.set(path, Access::Read);
            }
        }
        Self { policy: widen(policy, &grants.rights), session, grants, generation }
    }

    pub fn widened(&self, rights: &Rights) -> FileSystemPolicy {
        widen(self.policy.clone(), rights)
    }
}

fn widen(mut policy: FileSystemPolicy, rights: &Rights) -> FileSystemPolicy {
    for (paths, access) in [(&rights.read, Access::Read), (&rights.write, Access::Write)] {
        for path in paths {
            if policy.access(path) < access {
                policy.set(path, access);
            }
        }
    }
    policy
}

impl LiveSession {
    /// Reads it again if a hint says that it changed. By the time this returns, revoked rights have ended.
    pub async fn standing(&self) -> Result<Arc<Standing>> {
        let mut copy = self.standing.lock().await;
        let generation = self.signals.changed.get();
        if let Some(current) = copy.as_ref().filter(|standing| standing.generation == generation) {
            return Ok(current.clone());
        }
        // The session first: its version must be no newer than the grants.
        let session = self.worker.store.session(self.id).await?;
        let family: Vec<_> = session.ancestors.iter().copied().chain([self.id]).collect();
        let grants = self.worker.store.grants(&family).await?.into_iter().collect();
        let standing = Arc::new(Standing::new(&self.workspace, session, grants, generation));
        self.workspace.end_rights_beyond(self.id, &standing.grants.rights).await;
        Ok(copy.insert(standing).clone())
    }

    /// Waits for the database if it has to.
    pub async fn facts(&self) -> Result<Facts> {
        persistently(|| async {
            Ok(Facts { standing: self.standing().await?, team: self.worker.approvals.team().await? })
        })
        .await
    }

    /// Ends at the first change to the session or the team's rules after this call.
    pub fn changes(&self) -> impl Future<Output = ()> + use<> {
        let (mut own, mut rules) = (self.signals.changed.watch(), self.worker.store.bus.rules.watch());
        async move {
            tokio::select! {
                _ = own.changed() => {}
                _ = rules.changed() => {}
            }
        }
    }

    /// Postgres knows of a change that no hint brought.
    pub fn distrust_facts(&self) {
        self.signals.changed.advance();
        self.worker.store.bus.rules.advance();
    }
}
