//! A handle to a cell, and to the init that keeps it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};

use super::inodes::Inodes;
use super::lock;
use super::sandbox::Shared;
use super::stream::{Stream, pipe};
use super::view::View;
use crate::backend::SandboxType;
use crate::error::{Error, Result};
use crate::limits::{CellLimits, Running};
use crate::net::{self, Connections};
use crate::plan::{CellPlan, RootKind};
use crate::spec::{Process, ViewSpec};
use crate::sys::process::pid_of;
use crate::sys::{is_ready, watch};
use crate::wire::{InitOrder, Line, Reply, ViewPlan, ZygoteOrder};

/// Under `bwrap` each view numbers its processes from 1, so the lists are told apart by multiples of Linux's largest id.
const PID_SPAN: i32 = 1 << 22;
const MAX_INITS: i32 = i32::MAX / PID_SPAN;

/// Dropping the last handle to a cell, and to its views and commands, ends it.
#[derive(Clone)]
pub struct Cell(Arc<Inner>);

struct Inner {
    sandbox: Arc<Shared>,
    plan: CellPlan,
    limits: CellLimits,
    /// Has one more owner for each command that runs or has left processes.
    busy: Arc<()>,
    /// One, but under `bwrap` one per view.
    inits: Mutex<Vec<Arc<Init>>>,
    /// The cell's end of the gate's channel, for inits that are yet to start.
    gate: Mutex<Option<OwnedFd>>,
    connections: Mutex<Option<Connections>>,
    attached: Inodes,
    next_view: AtomicU32,
    closed: AtomicBool,
}

pub(super) struct Init {
    pub line: Line,
    pidfd: AsyncFd<OwnedFd>,
    pid_offset: i32,
}

/// Held while a command, or anything that it left behind, lives.
pub(super) struct Busy {
    pub running: Running,
    _counted: Arc<()>,
}

impl Cell {
    pub(super) async fn open(sandbox: Arc<Shared>, plan: CellPlan, limits: CellLimits) -> Result<Self> {
        let (connections, gate) = plan.capture.then(net::channel).transpose()?.unzip();
        let cell = Self(Arc::new(Inner {
            sandbox,
            attached: Inodes::of(
                plan.roots.iter().filter(|root| root.kind == RootKind::Attached).map(|root| root.source.clone()),
            ),
            plan,
            limits,
            busy: Arc::default(),
            inits: Mutex::default(),
            gate: Mutex::new(gate),
            connections: Mutex::new(connections),
            next_view: AtomicU32::new(0),
            closed: AtomicBool::new(false),
        }));
        if cell.bwrap().is_none() {
            let gate = lock(&cell.0.gate).take();
            cell.start_init(ZygoteOrder::Cell(cell.0.plan.clone()), gate.into_iter().collect()).await?;
        }
        Ok(cell)
    }

    fn bwrap(&self) -> Option<&std::path::PathBuf> {
        self.0.sandbox.bwrap.as_ref().filter(|_| self.0.plan.backend.has_mounts())
    }

    async fn start_init(&self, order: ZygoteOrder, fds: Vec<OwnedFd>) -> Result<Arc<Init>> {
        let (line, reply, mut fds) = self.0.sandbox.zygote.line()?.ask::<Reply<()>>(&order, fds).await?;
        reply?;
        let pidfd = watch(fds.pop().ok_or(Error::Gone)?, Interest::READABLE)?;
        self.0.limits.watch(pid_of(&pidfd).ok_or(Error::Gone)?).map_err(|_| Error::Gone)?;
        let mut inits = lock(&self.0.inits);
        inits.retain(|init| init.is_alive());
        // A session may have an unsandboxed cell beside its own, and their processes are listed together.
        let slots = if self.0.plan.backend == SandboxType::None { MAX_INITS - 1..MAX_INITS } else { 0..MAX_INITS - 1 };
        let free = slots.map(|slot| slot * PID_SPAN).find(|offset| inits.iter().all(|init| init.pid_offset != *offset));
        let pid_offset = free.ok_or_else(|| Error::Refused("the session has too many views open".into()))?;
        if self.0.closed.load(Ordering::SeqCst) {
            return Err(Error::Gone);
        }
        let init = Arc::new(Init { line, pidfd, pid_offset });
        inits.push(init.clone());
        Ok(init)
    }

    /// The init that is to start `view`.
    pub(super) async fn init_for(&self, view: &ViewPlan) -> Result<Arc<Init>> {
        let Some(program) = self.bwrap().cloned() else { return self.inits().pop().ok_or(Error::Gone) };
        let (complaints, theirs) = pipe()?;
        let gate = lock(&self.0.gate).as_ref().map(OwnedFd::try_clone).transpose()?;
        let order = ZygoteOrder::Bubblewrap { program, cell: self.0.plan.clone(), view: view.clone() };
        match self.start_init(order, gate.into_iter().chain([theirs]).collect()).await {
            Err(Error::Gone) if self.is_alive() => {
                let mut text = Vec::new();
                Stream::new(complaints)?.take(4096).read_to_end(&mut text).await?;
                Err(Error::Setup(format!("bubblewrap did not start: {}", String::from_utf8_lossy(&text).trim())))
            }
            started => started,
        }
    }

    fn inits(&self) -> Vec<Arc<Init>> {
        lock(&self.0.inits).clone()
    }

    pub(super) fn plan(&self) -> &CellPlan {
        &self.0.plan
    }

    pub(super) fn limits(&self) -> &CellLimits {
        &self.0.limits
    }

    pub(super) fn begin(&self) -> Busy {
        Busy { running: self.0.limits.begin(), _counted: self.0.busy.clone() }
    }

    pub(super) fn next_view_id(&self) -> u32 {
        self.0.next_view.fetch_add(1, Ordering::Relaxed)
    }

    /// The view's processes start with its first command or request, which reports any failure to set it up.
    pub fn view(&self, spec: ViewSpec) -> View {
        View::new(self.clone(), spec)
    }

    /// The connections that commands aim outside. There is one such stream, if the cell captures them at all.
    pub fn take_connections(&self) -> Option<Connections> {
        lock(&self.0.connections).take()
    }

    /// Commands and their descendants, but none of the cell's own processes. An idle cell is not even asked.
    pub async fn processes(&self) -> Result<Vec<Process>> {
        let mut all = Vec::new();
        if Arc::strong_count(&self.0.busy) == 1 {
            return Ok(all);
        }
        for init in self.inits() {
            let listed = match init.line.ask::<Vec<Process>>(&InitOrder::Processes, Vec::new()).await {
                Err(Error::Gone) => continue,
                answer => answer?.1,
            };
            let shift = |pid: i32| pid % PID_SPAN + init.pid_offset;
            all.extend(listed.into_iter().map(|found| Process {
                pid: shift(found.pid),
                parent: shift(found.parent),
                ..found
            }));
        }
        Ok(all)
    }

    /// Kills one of [`Self::processes`] with its descendants, or returns `false` if there is no such process.
    pub async fn kill(&self, pid: i32) -> Result<bool> {
        let owner = self.inits().into_iter().find(|init| init.is_alive() && init.pid_offset == pid - pid % PID_SPAN);
        let Some(init) = owner else { return Ok(false) };
        Ok(init.line.ask(&InitOrder::Kill(pid % PID_SPAN), Vec::new()).await?.1)
    }

    /// Also `false` once an attached folder has been replaced on the host, since the cell still shows the old one.
    pub fn is_alive(&self) -> bool {
        let has_init = self.bwrap().is_some() || lock(&self.0.inits).iter().any(|init| init.is_alive());
        has_init && !self.0.closed.load(Ordering::SeqCst) && self.0.attached.are_current()
    }

    /// Returns when every process of the cell is gone.
    pub async fn close(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
        lock(&self.0.gate).take();
        let inits = self.inits();
        inits.iter().for_each(|init| init.line.stop_sending());
        for init in inits {
            let _ = init.pidfd.readable().await;
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        lock(&self.inits).iter().for_each(|init| init.line.stop_sending());
    }
}

impl Init {
    fn is_alive(&self) -> bool {
        !is_ready(self.pidfd.as_fd())
    }
}
