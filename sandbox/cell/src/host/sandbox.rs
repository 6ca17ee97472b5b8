//! The entry point: chooses a backend that really works on this host, and opens cells with it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::OnceCell;

use super::cell::Cell;
use super::doctor;
use super::layout::{FOLDERS, Layout, prepare};
use super::zygote::Zygote;
use crate::backend::{Ability, SandboxReport, SandboxType};
use crate::error::{Error, Result};
use crate::filesystem::{FileSystemPolicy, Preset};
use crate::limits::{DiskUse, Enforcement, Limiter, NO_CPU_CAP, Shares, measure};
use crate::plan::check::check_policy;
use crate::plan::{BIN_DIR, CellPlan, FALLBACK_DIR};
use crate::spec::{CellPaths, CellSpec, Config};
use crate::sys::landlock_abi;
use crate::wire::{Reply, ZygoteOrder};

/// The first version of Landlock that keeps a command's signals away from the server and its database.
const SCOPED_ABI: i32 = 6;

/// A node's working backend, with which it opens cells.
#[derive(Clone)]
pub struct Sandbox {
    pub(super) shared: Arc<SandboxState>,
    report: Arc<SandboxReport>,
}

pub(super) struct SandboxState {
    pub layout: Layout,
    pub limiter: Limiter,
    pub zygote: Zygote,
    pub bwrap: Option<PathBuf>,
    pub has_overlays: OnceCell<bool>,
}

impl Sandbox {
    /// Chooses a backend and tries it by running a command in a cell, so a host that cannot confine one is found out
    /// here.
    ///
    /// Call it before starting any other child: cgroup v2 hands out controllers only while the server is alone.
    pub async fn start(config: Config) -> Result<Self> {
        // Each live cell holds a handful of sockets, and the usual soft limit is 1024.
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
            .map_err(io::Error::from)?;
        let limiter = limiter(&config)?;
        let mut passed_over = Vec::new();
        for backend in config.backend.map_or(SandboxType::CONFINING.into(), |chosen| vec![chosen]) {
            match Self::with_backend(&config, backend, &limiter).await {
                Ok(sandbox) => return Ok(sandbox.with_notice(&passed_over)),
                Err(error) => passed_over.push(format!("{backend}: {error}")),
            }
        }
        Err(Error::Setup(format!("this host cannot run a sandbox.\n{}", passed_over.join("\n"))))
    }

    pub(super) async fn with_backend(config: &Config, backend: SandboxType, limiter: &Limiter) -> Result<Self> {
        let refuse = |reason: &str| Err(Error::Setup(reason.into()));
        match (backend, landlock_abi()) {
            (SandboxType::None, _) => return refuse("it is no backend; see sandbox.allow_unsandboxed"),
            (_, 0) => {
                return refuse(
                    "the kernel offers no Landlock; it takes Linux 5.13 or later, with `landlock` in `lsm=`",
                );
            }
            (SandboxType::Landlock, ..SCOPED_ABI) => {
                return refuse("before Linux 6.12, Landlock alone would let a command signal the server");
            }
            _ => {}
        }
        let layout = Layout::new(config, backend)?;
        let bwrap = if backend == SandboxType::Bubblewrap { Some(find_bwrap(config)?) } else { None };
        let (abilities, lacks) = Ability::ALL.into_iter().partition(|ability| backend.has(*ability));
        let shared = Arc::new(SandboxState {
            layout,
            limiter: limiter.clone(),
            zygote: Zygote::default(),
            bwrap,
            has_overlays: OnceCell::new(),
        });
        let sandbox = Self {
            shared,
            report: Arc::new(SandboxReport { backend, abilities, lacks, limits: limiter.report(), notice: None }),
        };
        doctor::smoke_test(&sandbox).await?;
        Ok(sandbox)
    }

    /// Adds to the report what the operator should hear at start-up.
    fn with_notice(mut self, passed_over: &[String]) -> Self {
        let mut notes = Vec::new();
        if !passed_over.is_empty() {
            let lacks: Vec<_> = self.report.lacks.iter().map(|ability| ability.description()).collect();
            notes.push(format!(
                "falling back to the {} sandbox, which cannot {}",
                self.report.backend,
                lacks.join("; or ")
            ));
            notes.extend_from_slice(passed_over);
        }
        notes.extend_from_slice(self.shared.limiter.shortfalls());
        notes.extend(why_moves_fail().map(String::from));
        if !notes.is_empty() {
            Arc::make_mut(&mut self.report).notice = Some(notes.join("\n"));
        }
        self
    }

    pub fn report(&self) -> &SandboxReport {
        &self.report
    }

    pub fn has(&self, ability: Ability) -> bool {
        self.report.backend.has(ability)
    }

    /// Whether the disk is under its free-space floor, so that writers should stop.
    pub fn disk_is_low(&self) -> bool {
        self.shared.limiter.disk_is_low()
    }

    /// What keeps the limits of this node's cells.
    pub fn limiter(&self) -> &Limiter {
        &self.shared.limiter
    }

    /// Measures what counts towards a session's disk limit, whether or not it has a cell.
    pub async fn disk_used(&self, name: &str) -> Result<DiskUse> {
        let plan = self.shared.layout.plan(&CellSpec::new(name))?;
        blocking(move || Ok(measure(&plan.measured_folders()))).await
    }

    pub fn paths(&self, spec: &CellSpec) -> CellPaths {
        self.shared.layout.paths(spec)
    }

    /// The base policy of a session: the system, the readable roots and toolchains, and its own folders. Carve-outs and
    /// grants go on top.
    pub fn policy(&self, spec: &CellSpec, preset: Preset) -> FileSystemPolicy {
        self.shared.layout.policy(spec, preset)
    }

    pub fn environment(&self, spec: &CellSpec) -> BTreeMap<String, String> {
        self.shared.layout.environment(spec)
    }

    /// The `PATH` of a cell on another root filesystem, whose own programs are in `folders`.
    pub fn search_path(&self, folders: &str) -> String {
        format!("{BIN_DIR}:{folders}:{FALLBACK_DIR}")
    }

    /// Refuses, by name and with no I/O, whatever this backend could not enforce.
    pub fn check(&self, spec: &CellSpec, policy: &FileSystemPolicy) -> Result<()> {
        if spec.limits.cpu_percent.is_some() && self.report.limits.cpu != Enforcement::Enforced {
            return Err(Error::Refused(NO_CPU_CAP.into()));
        }
        check_policy(&self.shared.layout.plan(spec)?, policy)
    }

    /// Opens a cell, and makes the session's state folder if it is new.
    pub async fn open_cell(&self, spec: CellSpec) -> Result<Cell> {
        self.open(self.shared.layout.plan(&spec)?, spec.shares).await
    }

    /// Opens a cell that confines nothing, but still does not run as root. Its commands see the host's paths.
    pub async fn open_unsandboxed(&self, spec: CellSpec) -> Result<Cell> {
        let shares = spec.shares.clone();
        let plan = self.shared.layout.plan(&CellSpec {
            network: false,
            rootfs: None,
            writable_system: false,
            rehearsal: None,
            ..spec
        })?;
        self.open(CellPlan { backend: SandboxType::None, ..plan }, shares).await
    }

    async fn open(&self, mut plan: CellPlan, shares: Shares) -> Result<Cell> {
        let limiter = self.shared.limiter.clone();
        plan.limits = limiter.within_node(plan.limits);
        let prepared = blocking(move || {
            prepare(&mut plan)?;
            let limits = limiter.cell(&plan.limits, plan.measured_folders(), shares);
            Ok((limits.map_err(|error| Error::Setup(format!("cannot set the session's limits: {error}")))?, plan))
        });
        let (limits, plan) = prepared.await?;
        Cell::open(self.shared.clone(), plan, limits).await
    }

    /// The names of the rehearsals whose layers are in a session's store. Only a job in its cell may touch those.
    pub async fn rehearsals(&self, name: &str) -> Vec<String> {
        let Ok(state) = self.shared.layout.state(name) else { return Vec::new() };
        let list = move || {
            let entries = std::fs::read_dir(state.join("store/layers"))?.flatten();
            Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect())
        };
        blocking(list).await.unwrap_or_default()
    }

    /// Removes a session's own folders, and leaves it the layers beneath them. Close its cells first.
    pub async fn remove_own_folders(&self, name: &str) -> Result<()> {
        let state = self.shared.layout.state(name)?;
        if !state.exists() {
            return Ok(());
        }
        let folders: Vec<_> = FOLDERS.into_iter().filter(|name| state.join(name).exists()).map(String::from).collect();
        let order = ZygoteOrder::Empty { state: state.clone(), folders, user: self.shared.layout.user };
        self.shared.zygote.channel()?.ask::<Reply<()>>(&order, Vec::new()).await?.1?;
        blocking(move || FOLDERS.iter().try_for_each(|name| remove_empty_folder(&state.join(name)))).await
    }

    /// Removes a session's folders, but never an attached one. Close its cells first.
    pub async fn remove_state(&self, name: &str) -> Result<()> {
        self.remove_own_folders(name).await?;
        let state = self.shared.layout.state(name)?;
        blocking(move || {
            super::layers::remove_stack(&state);
            remove_empty_folder(&state)
        })
        .await
    }
}

/// Says why commands cannot move or link files between folders, if this kernel's Landlock has no way to allow that.
pub fn why_moves_fail() -> Option<&'static str> {
    (landlock_abi() == 1).then_some(
        "on this kernel, a command in the sandbox cannot move or hard-link a file from one folder to another. `mv` \
         copies instead, but `git mv`, cargo and others fail with \"Invalid cross-device link\". The worker needs Linux \
         5.19 or later; on Ubuntu 22.04, install linux-generic-hwe-22.04",
    )
}

fn remove_empty_folder(folder: &std::path::Path) -> Result<()> {
    match std::fs::remove_dir(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::Setup(format!("cannot remove {}: {error}", folder.display())))
        }
        _ => Ok(()),
    }
}

/// Makes the node's limiter, after checking the settings that every backend needs and making the folder whose disk it
/// watches.
pub(super) fn limiter(config: &Config) -> Result<Limiter> {
    Layout::new(config, SandboxType::Namespaces)?;
    Ok(Limiter::new(&config.node, &config.state_root))
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// The first `bwrap` on `PATH` that no session could have put there.
fn find_bwrap(config: &Config) -> Result<PathBuf> {
    let workspaces = config.workspace_roots.iter().chain([&config.state_root]);
    let workspaces: Vec<_> = workspaces.filter_map(|root| root.canonicalize().ok()).collect();
    let is_trusted = |path: &PathBuf| !workspaces.iter().any(|root| path.starts_with(root));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    let folders = folders.filter_map(|folder| folder.canonicalize().ok()).filter(is_trusted);
    let mut found = folders.filter_map(|folder| folder.join("bwrap").canonicalize().ok());
    found
        .find(is_trusted)
        .ok_or_else(|| Error::Setup("there is no `bwrap` on PATH; install the package bubblewrap".into()))
}
