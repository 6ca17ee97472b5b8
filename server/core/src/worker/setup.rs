//! What a workspace's cells are built from, and how that follows a reload.
//!
//! A cell cannot be given more once it runs, and a reload ends no process. So a running cell only loses what was taken
//! away, and is replaced when nothing uses it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tollgate_model::{Environment, Error, Result, Session, config::Config};
use tollgate_sandbox::{Access, CellSpec, FileSystemPolicy, Preset, ViewKind};

use super::{Worker, Workspace, system};

/// The variables that tell programs that there is no person to page for, or to type a password.
const UNATTENDED: &[(&str, &str)] = &[
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("EDITOR", "false"),
    ("GIT_MERGE_AUTOEDIT", "no"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // What git falls back on when nothing names an author.
    ("EMAIL", "agent@tollgate.invalid"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

/// A cell's spec, and the variables that its commands start with.
#[derive(PartialEq)]
pub(super) struct CellSetup {
    pub spec: CellSpec,
    env: Arc<Environment>,
    /// Those of Tollgate's own commands, which run on the host's system and take nothing from an image.
    service_env: Arc<Environment>,
}

/// A workspace's setup, and the one that is to replace it.
pub(super) struct Setups {
    config: Arc<Config>,
    pub current: CellSetup,
    /// What `config` calls for if the running cell was built from something else, or why it allows this workspace no cell.
    next: Option<Result<CellSetup>>,
}

impl Setups {
    pub fn new(worker: &Worker, owner: &Session) -> Result<Self> {
        let (config, mut owner) = (worker.config.get(), owner.clone());
        config.narrow(&mut owner);
        Ok(Self { current: worker.cell_setup(&config, &owner)?, config, next: None })
    }

    pub fn has_next(&self) -> bool {
        matches!(self.next, Some(Ok(_)))
    }

    /// Takes up the next setup. No cell may be running.
    pub fn advance(&mut self) {
        if let Some(Ok(next)) = self.next.take_if(|next| next.is_ok()) {
            self.current = next;
        }
    }
}

impl Worker {
    pub(super) fn cell_spec(&self, config: &Config, session: &Session) -> Result<CellSpec> {
        let settings = &session.settings;
        let mut spec = CellSpec::new(session.id.to_string());
        if let Some(path) = &settings.workspace.path {
            // Checked at every resume: the operator's roots may have changed, or a link may have taken its place.
            if self.attachable(&session.team, path)? != *path {
                return Err(Error::Conflict(format!("{} is no longer the folder that was attached", path.display())));
            }
            spec.workspace = tollgate_sandbox::Workspace::Attached(path.clone());
            let outside = session.protected.iter().filter(|protected| !protected.starts_with(path));
            spec.attached = outside
                .filter(|folder| self.attachable(&session.team, folder).as_ref() == Ok(folder))
                .cloned()
                .collect();
        }
        if let Some(name) = &settings.environment {
            let gone = || Error::Conflict(format!("the configuration no longer has [environments.{name}]"));
            spec.rootfs = config.environments.get(name).ok_or_else(gone)?.rootfs.clone();
        }
        if let Some(image) = &settings.pinned_image {
            (spec.rootfs, spec.writable_system) = (Some(self.images.root(image)), true);
        }
        spec.readable_roots = config.sandbox.readable_roots.clone();
        spec.grantable_roots = config.given(&session.team).grantable_roots.to_vec();
        spec.limits = settings.limits;
        Ok(spec)
    }

    fn cell_setup(&self, config: &Config, session: &Session) -> Result<CellSetup> {
        let mut spec = self.cell_spec(config, session)?;
        let (settings, mut chosen) = (&session.settings, Environment::new());
        self.network.equip(self, session, &mut spec, &mut chosen)?;
        chosen.extend(
            config.environment_of(settings).into_iter().flat_map(|it| it.env.clone()).chain(settings.env.clone()),
        );
        let variables = |spec: &CellSpec, of_image: Environment| {
            let mut env = self.sandbox.environment(spec);
            env.extend(UNATTENDED.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
            env.extend(of_image.into_iter().chain(chosen.clone()));
            Arc::new(env)
        };
        let of_image = settings.pinned_image.as_ref().map(|image| system::variables(&self.sandbox, image));
        let env = variables(&spec, of_image.unwrap_or_default());
        let service_env = match spec.rootfs {
            Some(_) => variables(&CellSpec { rootfs: None, ..spec.clone() }, Environment::new()),
            None => env.clone(),
        };
        Ok(CellSetup { spec, env, service_env })
    }
}

impl Workspace {
    pub fn spec(&self) -> CellSpec {
        CellSpec { shares: self.shares.clone(), ..self.setups.lock().current.spec.clone() }
    }

    /// What every command starts with.
    pub fn env(&self) -> Arc<Environment> {
        self.setups.lock().current.env.clone()
    }

    /// What a command in a view of this kind starts with.
    pub(super) fn env_in(&self, kind: ViewKind) -> Arc<Environment> {
        if kind == ViewKind::Service { self.setups.lock().current.service_env.clone() } else { self.env() }
    }

    pub fn preset(&self, preset: Preset) -> FileSystemPolicy {
        self.worker.sandbox.policy(&self.setups.lock().current.spec, preset)
    }

    /// The host folders to which an approval may open it, which are its team's.
    pub fn grantable_roots(&self) -> Vec<PathBuf> {
        self.setups.lock().current.spec.grantable_roots.clone()
    }

    /// The most access to `path` that the operator's roots leave room for.
    pub(super) fn most_access(&self, path: &Path) -> Access {
        if self.grantable_roots().iter().any(|root| path.starts_with(root)) {
            return Access::Write;
        }
        self.preset(Preset::WorkspaceWrite).access(path)
    }

    /// The configuration that it last followed.
    pub(super) fn config(&self) -> Arc<Config> {
        self.setups.lock().config.clone()
    }

    pub(super) fn follows(&self, config: &Arc<Config>) -> bool {
        Arc::ptr_eq(&self.config(), config)
    }

    /// Refuses a workspace whose folder or environment has left the configuration.
    pub fn check_allowed(&self) -> Result<()> {
        match &self.setups.lock().next {
            Some(Err(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Takes from later commands whatever `config` no longer gives. `owner` has been narrowed to it.
    pub(super) async fn follow(&self, config: &Arc<Config>, owner: &Session) {
        let next = self.worker.cell_setup(config, owner);
        self.change_setups(|setups| {
            setups.config = config.clone();
            if setups.next.is_none() && next.as_ref() == Ok(&setups.current) {
                return;
            }
            if let Ok(CellSetup { spec: next, .. }) = &next {
                let spec = &mut setups.current.spec;
                spec.attached = in_both(&spec.attached, &next.attached);
                spec.readable_roots = in_both(&spec.readable_roots, &next.readable_roots);
                spec.grantable_roots = in_both(&spec.grantable_roots, &next.grantable_roots);
                spec.limits = next.limits;
            }
            setups.next = Some(next);
        })
        .await;
    }
}

/// The folders that lie within both lists of roots.
pub(super) fn in_both(old: &[PathBuf], new: &[PathBuf]) -> Vec<PathBuf> {
    let is_within = |path: &Path, roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
    let kept = old.iter().filter(|root| is_within(root, new));
    kept.chain(new.iter().filter(|root| is_within(root, old) && !old.contains(root))).cloned().collect()
}
