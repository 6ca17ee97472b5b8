//! How far a session's rights can be widened, and where the paths that it asks for really lead.

use std::path::{Path, PathBuf};

use tollgate_files::{Locate, Located};
use tollgate_model::{Confinement, Result, Rights, Session, network::NetworkMode};
use tollgate_push::FindRepositories;
use tollgate_sandbox::{Access, FileSystemPolicy, Preset, ViewKind};

use super::{LiveSession, Origin, SessionPolicy, jobs};

pub(super) const NEEDS_SANDBOX: &str = "commands may no longer run with no sandbox (sandbox.allow_unsandboxed)";

/// What the session would have if every possible question were approved: its protected paths and the grantable roots.
/// What it was created without, by its mode or by an entry of its own, stays out of reach.
pub(super) fn ceiling(
    preset: &FileSystemPolicy,
    named: &[(PathBuf, Access)],
    grantable: &[PathBuf],
) -> FileSystemPolicy {
    let mut ceiling = preset.clone();
    grantable.iter().for_each(|root| ceiling.set(root, Access::Write));
    for (path, access) in named {
        if *access != Access::Read || preset.access(path) == Access::Write {
            ceiling.set(path, *access);
        }
    }
    ceiling
}

/// The protected paths that make up the repository: `.git`, and for a linked worktree the folders that it points to.
fn repository(session: &Session) -> impl Iterator<Item = &PathBuf> {
    session.protected.iter().filter(|path| !path.ends_with(".codex") && !path.ends_with(".agents"))
}

impl SessionPolicy {
    /// The part of `rights` that the normal view does not have.
    pub fn lacking(&self, rights: &Rights) -> Rights {
        let lacks = |paths: &[PathBuf], access| {
            paths.iter().filter(|path| self.file_system.access(path) < access).cloned().collect()
        };
        Rights { read: lacks(&rights.read, Access::Read), write: lacks(&rights.write, Access::Write), ..*rights }
    }

    /// Why `rights` cannot be granted, in words for the model.
    pub fn past_ceiling(&self, rights: &Rights) -> Option<String> {
        if rights.unsandboxed && !self.config.sandbox.allow_unsandboxed {
            return Some(NEEDS_SANDBOX.into());
        }
        let (path, access) = rights.entries().find(|(path, access)| self.ceiling.access(path) < *access)?;
        let (path, verb) = (path.display(), if access == Access::Write { "writable" } else { "readable" });
        Some(format!(
            "{path} cannot be made {verb}: only the workspace's protected paths and sandbox.grantable_roots can be \
             granted, less what this session's own sandbox settings withhold"
        ))
    }

    /// Whether the processes of `origin` were started with rights that a reload has since put out of reach.
    pub fn is_exceeded_by(&self, origin: &Origin) -> bool {
        let Some((earlier, confinement)) = origin.started_with.lock().clone() else { return false };
        let rights = match confinement {
            Confinement::Widened(rights) if rights.unsandboxed => return !self.config.sandbox.allow_unsandboxed,
            Confinement::Widened(rights) => rights,
            Confinement::Normal | Confinement::ReadOnly | Confinement::Repositories => Rights::default(),
        };
        // What the same approvals would give now. What could be granted, but was not, does not count.
        let (had, approved, granted) =
            (earlier.widened(&rights), self.widened(&rights), self.widened(&earlier.grants.rights));
        let writes_git = |policy: &Self| policy.session.settings.sandbox.git_writable;
        (writes_git(&earlier) && !writes_git(self))
            || had.entries().any(|(path, access)| access > approved.access(path).max(granted.access(path)))
    }

    pub fn is_in_repository(&self, path: &Path) -> bool {
        repository(&self.session).any(|part| path.starts_with(part))
    }

    /// The right to write the repository. Git needs all its parts at once, so they are asked for together.
    pub fn repository_rights(&self) -> Rights {
        self.writable_of(repository(&self.session))
    }

    fn writable_of<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Rights {
        let write = paths.filter(|path| self.ceiling.access(path) == Access::Write).cloned().collect();
        self.lacking(&Rights { write, ..Rights::default() })
    }
}

impl LiveSession {
    /// What `require_escalated` asks for.
    pub fn widest_rights(&self, policy: &SessionPolicy) -> Rights {
        let (config, settings) = (&policy.config.sandbox, &policy.session.settings);
        // Without a sandbox nothing could keep these promises.
        let restricted = settings.sandbox.mode == Preset::ReadOnly
            || settings.sandbox.filesystem.iter().any(|entry| entry.access != Access::Write)
            || settings.network.mode == NetworkMode::None
            || self.workspace.spec().rootfs.is_some();
        if config.allow_unsandboxed && !restricted {
            return Rights { unsandboxed: true, ..Rights::default() };
        }
        policy.writable_of(policy.session.protected.iter().chain(&self.workspace.grantable_roots()))
    }

    /// What `file_system` allows, but with nothing writable except repositories and `/tmp`.
    pub(super) async fn repositories_only(&self, file_system: &FileSystemPolicy) -> Result<FileSystemPolicy> {
        let paths = &self.workspace.paths;
        let find = FindRepositories { roots: vec![paths.workspace.clone(), paths.home.clone()] };
        let found = jobs::run(&*self.workspace.service_view().await?, find, Vec::new()).await?;
        let policy = self.policy().await?;
        let kept: Vec<&PathBuf> = found.iter().chain(repository(&policy.session)).chain([&paths.tmp]).collect();
        let most =
            |path: &Path| if kept.iter().any(|kept| path.starts_with(kept)) { Access::Write } else { Access::Read };
        let writable = kept.iter().filter(|path| file_system.access(path) == Access::Write);
        let entries = file_system.entries().chain(writable.map(|path| (path.as_path(), Access::Write)));
        Ok(entries.map(|(path, access)| (path, access.min(most(path)))).collect())
    }

    /// Follows links and finds what exists, in a view that can read whatever could be granted.
    pub async fn locate(&self, paths: Vec<PathBuf>) -> Result<Vec<Option<Located>>> {
        let mut policy = self.workspace.preset(Preset::WorkspaceWrite);
        for root in &self.workspace.grantable_roots() {
            policy.set(root, policy.access(root).max(Access::Read));
        }
        let view = self.workspace.shared_view(ViewKind::Service, &policy, None).await?;
        jobs::run(&view, Locate { paths }, Vec::new()).await
    }
}
