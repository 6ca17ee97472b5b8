//! A handle to a view: one set of rights in a cell, in which commands run and requests are served.

use std::os::fd::OwnedFd;
use std::path::{Component, Path};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::cell::{Cell, Init};
use super::child::Child;
use super::lock;
use crate::backend::{Ability, SandboxType};
use crate::error::{Error, Result};
use crate::filesystem::{Access, FileSystemPolicy};
use crate::plan::view::{supplier, with_hidden};
use crate::plan::{CellPlan, RootKind};
use crate::spec::{Command, ViewKind, ViewSpec};
use crate::sys::mount::identify;
use crate::wire::{Guard, InitOrder, Line, Reply, Role, ViewPlan};

/// How many runners, or threads for requests, are kept waiting for the next call.
const MAX_IDLE: usize = 4;

/// Dropping the last handle retires the view: its background processes live on, unless it is a widened one.
#[derive(Clone)]
pub struct View(Arc<Inner>);

struct Inner {
    cell: Cell,
    spec: ViewSpec,
    commands: OnceCell<Process>,
    requests: OnceCell<Process>,
    closed: AtomicBool,
}

/// The process inside the cell that plays one of a view's roles.
pub(super) struct Process {
    id: u32,
    init: Arc<Init>,
    line: Line,
    idle: Mutex<Vec<Line>>,
    /// The view's root folder, which is only ever used to compare the guards.
    guards: Option<(OwnedFd, Vec<Guard>)>,
}

impl View {
    pub(super) fn new(cell: Cell, spec: ViewSpec) -> Self {
        Self(Arc::new(Inner {
            cell,
            spec,
            commands: OnceCell::new(),
            requests: OnceCell::new(),
            closed: AtomicBool::new(false),
        }))
    }

    pub async fn spawn(&self, mut command: Command) -> Result<Child> {
        let plan = self.cell().plan();
        if plan.backend == SandboxType::None {
            use_host_paths(plan, &mut command);
        }
        Child::spawn(self, self.process(Role::Commands).await?, command).await
    }

    /// Has the [`Service`](crate::Service) answer `request` with this view's rights. The reply is untrusted.
    pub async fn request(&self, request: &[u8], fds: Vec<OwnedFd>) -> Result<Vec<u8>> {
        let process = self.process(Role::Requests).await?;
        let line = process.take_line().await?;
        line.send_bytes(request, &fds).await?;
        drop(fds);
        let reply = line.receive_bytes().await?;
        process.give_back(line);
        Ok(reply)
    }

    /// `false` once the view has died, or something outside it has replaced a file that a carve-out was mounted on.
    pub fn is_current(&self) -> bool {
        !self.0.closed.load(Ordering::SeqCst) && self.started().all(Process::is_current)
    }

    /// Returns when everything that ran in the view is dead.
    pub async fn close(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
        for process in self.started() {
            process.close().await;
        }
    }

    pub(super) fn cell(&self) -> &Cell {
        &self.0.cell
    }

    pub(super) fn give_back_runner(&self, line: Line) {
        if let Some(process) = self.0.commands.get() {
            process.give_back(line);
        }
    }

    fn started(&self) -> impl Iterator<Item = &Process> {
        self.0.commands.get().into_iter().chain(self.0.requests.get())
    }

    async fn process(&self, role: Role) -> Result<&Process> {
        let slot = if role == Role::Commands { &self.0.commands } else { &self.0.requests };
        let process = slot.get_or_try_init(|| Box::pin(self.start(role))).await?;
        // Checked afterwards, since `close` does not see a process that is still starting.
        if self.0.closed.load(Ordering::SeqCst) {
            process.close().await;
            return Err(Error::Gone);
        }
        Ok(process)
    }

    async fn start(&self, role: Role) -> Result<Process> {
        let (cell, kind) = (self.cell(), self.0.spec.kind);
        let paths = &cell.plan().paths;
        let mut policy = self.0.spec.policy.clone();
        if kind == ViewKind::ReadOnly {
            policy = policy.without_writes();
        }
        check_policy(cell.plan(), &policy)?;
        if kind == ViewKind::Service {
            policy.set(&paths.store, Access::Write);
        }
        if role == Role::Requests && kind != ViewKind::ReadOnly {
            policy.set(paths.journal(kind), Access::Write);
        }
        let plan = ViewPlan { id: cell.next_view_id(), kind, role, policy };
        let (id, init) = (plan.id, cell.init_for(&plan).await?);
        let (line, guards, fds) =
            init.line.ask::<Reply<Vec<Guard>>>(&InitOrder::OpenView(plan.clone()), cell.limits().entry()?).await?;
        let (guards, mut fds) = (guards?, fds.into_iter());
        let guards = fds.next().filter(|_| !guards.is_empty()).map(|root| (root, guards));
        if let Some(listener) = fds.next() {
            init.line.ask::<Reply<()>>(&InitOrder::Watch(plan), vec![listener]).await?.1?;
        }
        Ok(Process { id, init, line, idle: Mutex::default(), guards })
    }
}

impl Process {
    pub(super) async fn take_line(&self) -> Result<Line> {
        let idle = std::iter::from_fn(|| lock(&self.idle).pop()).find(Line::is_open);
        match idle {
            Some(line) => Ok(line),
            None => self.line.dial().await,
        }
    }

    fn give_back(&self, line: Line) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE {
            idle.push(line);
        }
    }

    fn is_current(&self) -> bool {
        let holds = |root: &OwnedFd, (path, expected): &Guard| {
            path.components().all(|part| matches!(part, Component::Normal(_)))
                && identify(root, path).is_ok_and(|found| found == *expected)
        };
        self.line.is_open() && self.guards.iter().all(|(root, guards)| guards.iter().all(|guard| holds(root, guard)))
    }

    async fn close(&self) {
        // If the init is gone, so is the view.
        let _ = self.init.line.ask::<()>(&InitOrder::CloseView(self.id), Vec::new()).await;
    }
}

/// Refuses what the cell could not enforce, or must not give.
pub(super) fn check_policy(cell: &CellPlan, policy: &FileSystemPolicy) -> Result<()> {
    if cell.backend == SandboxType::None {
        return Ok(());
    }
    for (path, access) in policy.entries().filter(|(_, access)| *access != Access::None) {
        let root = supplier(cell, path, access)?;
        let refuse = |why: &str| Err(Error::Refused(format!("{} {why}", path.display())));
        let is_within = |folders: &[&Path]| root.is_some_and(|root| folders.contains(&root.inside.as_path()));
        let is_hidden = cell.hidden.iter().any(|hidden| {
            path.starts_with(hidden)
                && root.is_some_and(|root| root.kind != RootKind::State && hidden.starts_with(&root.inside))
        });
        if is_hidden || is_within(&[&cell.paths.store, &cell.paths.journals]) {
            return refuse("belongs to Tollgate itself, and no policy can open it");
        }
        let rehearsed = is_within(&[&cell.paths.workspace, &cell.paths.home, &cell.paths.tmp]);
        if cell.rehearsal.is_some() && access == Access::Write && !rehearsed {
            return refuse(
                "is writable but outside the workspace, so a rehearsal would not show what is written there",
            );
        }
    }
    if !cell.backend.has(Ability::CarveOuts) && with_hidden(cell, policy).carve_outs().next().is_some() {
        return Err(Error::Unsupported { backend: cell.backend, ability: Ability::CarveOuts });
    }
    Ok(())
}

/// An unsandboxed command starts from the workspace, and sees the session's folders where the host has them.
fn use_host_paths(cell: &CellPlan, command: &mut Command) {
    command.cwd = match command.cwd.strip_prefix(&cell.paths.workspace) {
        Ok(within) => Path::new(".").join(within),
        Err(_) => cell.source_of(&command.cwd),
    };
    for (_, value) in command.env.iter_mut().filter(|(name, _)| name == "HOME" || name == "TMPDIR") {
        *value = cell.source_of(Path::new(value)).to_string_lossy().into_owned();
    }
}
