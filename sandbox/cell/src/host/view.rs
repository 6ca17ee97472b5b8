//! A handle to a view: one set of rights in a cell, in which commands run and requests are served.

use std::os::fd::OwnedFd;
use std::path::{Component, Path};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::cell::{Cell, InitHandle};
use super::child::Child;
use super::inodes::Inodes;
use crate::backend::SandboxType;
use crate::error::{Error, Result};
use crate::filesystem::Access;
use crate::limits::BusyGuard;
use crate::lock;
use crate::plan::check::check_policy;
use crate::plan::{CellPlan, RootKind};
use crate::spec::{Command, ViewKind, ViewSpec};
use crate::sys::mount::identify;
use crate::wire::{AsyncChannel, InitOrder, PinnedPath, Reply, Role, ViewPlan};

/// How many runners, or threads for requests, are kept waiting for the next call.
const MAX_IDLE: usize = 4;

/// A handle to a view. Dropping the last one retires the view: it takes no more work, and its background processes live
/// on unless it is a widened view.
#[derive(Clone)]
pub struct View(Arc<RetireOnDrop>, #[expect(dead_code, reason = "it is only dropped")] Option<Arc<dyn Send + Sync>>);

/// A handle that can close a view, but does not keep it from retiring.
pub struct ViewCloser(Arc<Inner>);

/// The value that a view's handles share, which retires the view when the last of them drops it.
struct RetireOnDrop(Arc<Inner>);

struct Inner {
    cell: Cell,
    spec: ViewSpec,
    commands: OnceCell<ViewProcess>,
    requests: OnceCell<ViewProcess>,
    closed: AtomicBool,
}

/// The process inside the cell that plays one of a view's roles.
pub(super) struct ViewProcess {
    id: u32,
    init: Arc<InitHandle>,
    channel: AsyncChannel,
    idle: Mutex<Vec<AsyncChannel>>,
    /// The view's root folder, and the paths in it that must not change. The folder is used only to check them.
    pinned: Option<(OwnedFd, Vec<PinnedPath>)>,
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
        Self(Arc::new(RetireOnDrop(inner)), None)
    }

    /// Another handle to the view, which keeps `guard` for as long as it or a clone of it lives.
    #[must_use]
    pub fn holding(&self, guard: impl Send + Sync + 'static) -> Self {
        Self(self.0.clone(), Some(Arc::new(guard)))
    }

    /// Does ahead of time what the first [`Self::spawn`] would have to.
    pub async fn prepare(&self) -> Result<()> {
        self.process(Role::Commands).await.map(drop)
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
        let channel = process.take_channel().await?;
        channel.send_bytes(request, &fds).await?;
        drop(fds);
        let reply = channel.receive_bytes().await?;
        process.give_back(channel);
        Ok(reply)
    }

    /// Returns a guard to keep during a request that adds to the session's files, so that they count towards its disk
    /// limit.
    pub async fn begin_writing(&self) -> Result<BusyGuard> {
        self.cell().limits().begin_writing().await
    }

    pub fn kind(&self) -> ViewKind {
        self.inner().spec.kind
    }

    /// Whether the view can still be used. It cannot once it has died, or something outside it has replaced a carve-out
    /// or a granted path.
    pub fn is_current(&self) -> bool {
        !self.inner().closed.load(Ordering::SeqCst) && self.inner().started().all(ViewProcess::is_current)
    }

    /// Ends the view, and returns when everything that ran in it is dead.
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

    pub(super) fn give_back_runner(&self, channel: AsyncChannel) {
        if let Some(process) = self.inner().commands.get() {
            process.give_back(channel);
        }
    }

    async fn process(&self, role: Role) -> Result<&ViewProcess> {
        let slot = if role == Role::Commands { &self.inner().commands } else { &self.inner().requests };
        let process = slot.get_or_try_init(|| Box::pin(self.start(role))).await?;
        // Checked afterwards, since `close` does not see a process that is still starting.
        if self.inner().closed.load(Ordering::SeqCst) {
            process.close().await;
            return Err(Error::Gone);
        }
        Ok(process)
    }

    async fn start(&self, role: Role) -> Result<ViewProcess> {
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
        for path in granted.missing() {
            policy.remove(path);
        }
        if kind == ViewKind::Service {
            policy.set(&paths.store, Access::Write);
        }
        if role == Role::Requests && kind != ViewKind::ReadOnly {
            policy.set(paths.journal(kind), Access::Write);
        }
        let plan = ViewPlan { id: cell.next_view_id(), kind, role, policy };
        let (id, init) = (plan.id, cell.init_for(&plan).await?);
        let entry = if role == Role::Requests { cell.limits().entry_for_requests() } else { cell.limits().entry() }?;
        let (channel, pinned, fds) =
            init.channel.ask::<Reply<Vec<PinnedPath>>>(&InitOrder::OpenView(plan.clone()), entry).await?;
        let (pinned, mut fds) = (pinned?, fds.into_iter());
        let pinned = match fds.next() {
            Some(root) if !pinned.is_empty() => Some((root, pinned)),
            _ => None,
        };
        if let Some(listener) = fds.next() {
            init.channel.ask::<Reply<()>>(&InitOrder::Watch(plan), vec![listener]).await?.1?;
        }
        Ok(ViewProcess { id, init, channel, idle: Mutex::default(), pinned, granted })
    }
}

impl Inner {
    fn started(&self) -> impl Iterator<Item = &ViewProcess> {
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
        self.0.closed.load(Ordering::SeqCst) && !self.0.started().any(|process| process.channel.is_open())
    }
}

impl Drop for RetireOnDrop {
    fn drop(&mut self) {
        self.0.closed.store(true, Ordering::SeqCst);
        for process in self.0.started() {
            lock(&process.idle).clear();
            process.channel.stop_sending();
        }
    }
}

impl ViewProcess {
    /// Takes a channel to an idle runner or request thread, or has a new one started.
    pub(super) async fn take_channel(&self) -> Result<AsyncChannel> {
        while let Some(channel) = self.pop_idle() {
            if channel.is_open() {
                return Ok(channel);
            }
        }
        self.channel.connect().await
    }

    fn pop_idle(&self) -> Option<AsyncChannel> {
        lock(&self.idle).pop()
    }

    fn give_back(&self, channel: AsyncChannel) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE {
            idle.push(channel);
        }
    }

    fn is_current(&self) -> bool {
        let is_unchanged = |root: &OwnedFd, (path, expected): &PinnedPath| {
            path.components().all(|part| matches!(part, Component::Normal(_)))
                && identify(root, path).is_ok_and(|found| found == *expected)
        };
        self.channel.is_open()
            && self.granted.are_current()
            && self.pinned.iter().all(|(root, pinned)| pinned.iter().all(|pin| is_unchanged(root, pin)))
    }

    async fn close(&self) {
        // If the init is gone, so is the view.
        let _ = self.init.channel.ask::<()>(&InitOrder::CloseView(self.id), Vec::new()).await;
    }
}

/// Rewrites an unsandboxed command's folder, `HOME` and `TMPDIR` to the host's paths. Such a command starts from the
/// workspace.
fn use_host_paths(cell: &CellPlan, command: &mut Command) {
    command.cwd = match command.cwd.strip_prefix(&cell.paths.workspace) {
        Ok(within) => Path::new(".").join(within),
        Err(_) => cell.source_of(&command.cwd),
    };
    for (_, value) in command.env.iter_mut().filter(|(name, _)| name == "HOME" || name == "TMPDIR") {
        *value = cell.source_of(Path::new(value)).to_string_lossy().into_owned();
    }
}
