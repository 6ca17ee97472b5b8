//! A handle to a view: one set of rights in a cell, in which commands run and requests are served.

use std::os::fd::OwnedFd;
use std::path::{Component, Path};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::cell::{Cell, Init};
use super::child::Child;
use super::inodes::Inodes;
use super::lock;
use crate::backend::SandboxType;
use crate::error::{Error, Result};
use crate::filesystem::Access;
use crate::limits::Running;
use crate::plan::check::check_policy;
use crate::plan::{CellPlan, RootKind};
use crate::spec::{Command, ViewKind, ViewSpec};
use crate::sys::mount::identify;
use crate::wire::{Guard, InitOrder, Line, Reply, Role, ViewPlan};

/// How many runners, or threads for requests, are kept waiting for the next call.
const MAX_IDLE: usize = 4;

/// Dropping the last handle retires the view: its background processes live on, unless it is a widened one.
#[derive(Clone)]
pub struct View(Arc<Retirement>);

/// Can close a view without keeping it from retiring.
pub struct ViewCloser(Arc<Inner>);

/// Shared by a view's handles, and dropped with the last of them.
struct Retirement(Arc<Inner>);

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
    granted: Inodes,
}

impl View {
    pub(super) fn new(cell: Cell, spec: ViewSpec) -> Self {
        let inner = Arc::new(Inner {
            cell,
            spec,
            commands: OnceCell::new(),
            requests: OnceCell::new(),
            closed: AtomicBool::new(false),
        });
        Self(Arc::new(Retirement(inner)))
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

    /// Hold the result during a request that adds to the session's files, so that they count towards its disk limit.
    pub async fn begin_writing(&self) -> Result<Running> {
        self.cell().limits().begin_writing().await.ok_or(Error::Full)
    }

    /// `false` once the view has died, or something outside it has replaced a carve-out or a granted path.
    pub fn is_current(&self) -> bool {
        !self.inner().closed.load(Ordering::SeqCst) && self.inner().started().all(Process::is_current)
    }

    /// Returns when everything that ran in the view is dead.
    pub async fn close(&self) {
        self.closer().close().await;
    }

    pub fn closer(&self) -> ViewCloser {
        ViewCloser(self.inner().clone())
    }

    fn inner(&self) -> &Arc<Inner> {
        &self.0.0
    }

    pub(super) fn cell(&self) -> &Cell {
        &self.inner().cell
    }

    pub(super) fn give_back_runner(&self, line: Line) {
        if let Some(process) = self.inner().commands.get() {
            process.give_back(line);
        }
    }

    async fn process(&self, role: Role) -> Result<&Process> {
        let slot = if role == Role::Commands { &self.inner().commands } else { &self.inner().requests };
        let process = slot.get_or_try_init(|| Box::pin(self.start(role))).await?;
        // Checked afterwards, since `close` does not see a process that is still starting.
        if self.inner().closed.load(Ordering::SeqCst) {
            process.close().await;
            return Err(Error::Gone);
        }
        Ok(process)
    }

    async fn start(&self, role: Role) -> Result<Process> {
        let (cell, kind) = (self.cell(), self.inner().spec.kind);
        let paths = &cell.plan().paths;
        let mut policy = self.inner().spec.policy.clone();
        if kind == ViewKind::ReadOnly {
            policy = policy.without_writes();
        }
        check_policy(cell.plan(), &policy)?;
        // A granted path that the host has removed opens nothing, until it is back.
        let is_granted =
            |path: &Path| cell.plan().root_of(path, |_| true).is_some_and(|root| root.kind == RootKind::Grantable);
        let widening = policy.entries().filter(|(path, access)| *access > policy.around(path) && is_granted(path));
        let granted = Inodes::of(widening.map(|(path, _)| path.into()));
        granted.missing().for_each(|path| policy.remove(path));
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
        Ok(Process { id, init, line, idle: Mutex::default(), guards, granted })
    }
}

impl Inner {
    fn started(&self) -> impl Iterator<Item = &Process> {
        self.commands.get().into_iter().chain(self.requests.get())
    }
}

impl ViewCloser {
    pub async fn close(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
        for process in self.0.started() {
            process.close().await;
        }
    }

    /// Whether the view is retired or closed, and its last process has ended.
    pub fn is_finished(&self) -> bool {
        self.0.closed.load(Ordering::SeqCst) && !self.0.started().any(|process| process.line.is_open())
    }
}

impl Drop for Retirement {
    fn drop(&mut self) {
        self.0.closed.store(true, Ordering::SeqCst);
        for process in self.0.started() {
            lock(&process.idle).clear();
            process.line.stop_sending();
        }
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
        self.line.is_open()
            && self.granted.are_current()
            && self.guards.iter().all(|(root, guards)| guards.iter().all(|guard| holds(root, guard)))
    }

    async fn close(&self) {
        // If the init is gone, so is the view.
        let _ = self.init.line.ask::<()>(&InitOrder::CloseView(self.id), Vec::new()).await;
    }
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
