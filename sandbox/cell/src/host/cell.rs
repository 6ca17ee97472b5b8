//! A handle to a cell, and to the init that keeps it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};

use super::inodes::Inodes;
use super::sandbox::SandboxState;
use super::stream::{Stream, pipe};
use super::view::View;
use crate::backend::SandboxType;
use crate::error::{Error, Result};
use crate::limits::{CellLimits, Limits};
use crate::lock;
use crate::net::{self, Connections};
use crate::plan::{CellPlan, RootKind};
use crate::spec::{ProcessInfo, ViewSpec};
use crate::sys::process::pid_of;
use crate::sys::{is_ready, watch};
use crate::wire::{AsyncChannel, InitOrder, Reply, ViewPlan, ZygoteOrder};

/// The distance between the process ids of two inits in one list. Under `bwrap` each view numbers its processes from 1,
/// so each init's ids are shifted by a multiple of Linux's largest id.
const PID_SPAN: i32 = 1 << 22;
const MAX_INITS: i32 = i32::MAX / PID_SPAN;

/// A handle to a cell. The cell ends when the last handle to it, and to its views and commands, is dropped.
#[derive(Clone)]
pub struct Cell(Arc<Inner>);

struct Inner {
    sandbox: Arc<SandboxState>,
    plan: CellPlan,
    limits: CellLimits,
    /// The cell's inits. Under `bwrap` there is one per view, and otherwise just one.
    inits: Mutex<Vec<Arc<InitHandle>>>,
    /// The cell's end of the gate's channel, for inits that are yet to start.
    gate: Mutex<Option<OwnedFd>>,
    connections: Mutex<Option<Connections>>,
    attached: Inodes,
    next_view: AtomicU32,
    closed: AtomicBool,
}

/// The server's connection to one init.
pub(super) struct InitHandle {
    pub channel: AsyncChannel,
    pidfd: AsyncFd<OwnedFd>,
    pid_offset: i32,
}

impl Cell {
    pub(super) async fn open(sandbox: Arc<SandboxState>, plan: CellPlan, limits: CellLimits) -> Result<Self> {
        let (connections, gate) =
            if plan.capture || plan.writes_over_layers() { Some(net::channel()?) } else { None }.unzip();
        let cell = Self(Arc::new(Inner {
            sandbox,
            attached: Inodes::of(
                plan.roots.iter().filter(|root| root.kind == RootKind::Attached).map(|root| root.source.clone()),
            ),
            plan,
            limits,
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

    /// The path of `bwrap`, if this cell's views are started through it.
    fn bwrap(&self) -> Option<&std::path::PathBuf> {
        if self.0.plan.backend.has_mounts() { self.0.sandbox.bwrap.as_ref() } else { None }
    }

    async fn start_init(&self, order: ZygoteOrder, fds: Vec<OwnedFd>) -> Result<Arc<InitHandle>> {
        let (channel, reply, mut fds) = self.0.sandbox.zygote.channel()?.ask::<Reply<()>>(&order, fds).await?;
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
        let init = Arc::new(InitHandle { channel, pidfd, pid_offset });
        inits.push(init.clone());
        Ok(init)
    }

    /// The init that is to start `view`.
    pub(super) async fn init_for(&self, view: &ViewPlan) -> Result<Arc<InitHandle>> {
        let Some(program) = self.bwrap().cloned() else { return self.inits().pop().ok_or(Error::Gone) };
        let (errors, theirs) = pipe()?;
        let gate = lock(&self.0.gate).as_ref().map(OwnedFd::try_clone).transpose()?;
        let order = ZygoteOrder::Bubblewrap { program, cell: self.0.plan.clone(), view: view.clone() };
        match self.start_init(order, gate.into_iter().chain([theirs]).collect()).await {
            Err(Error::Gone) if self.is_alive() => {
                let mut text = Vec::new();
                Stream::new(errors)?.take(4096).read_to_end(&mut text).await?;
                Err(Error::Setup(format!("bubblewrap did not start: {}", String::from_utf8_lossy(&text).trim())))
            }
            started => started,
        }
    }

    pub(super) fn inits(&self) -> Vec<Arc<InitHandle>> {
        lock(&self.0.inits).clone()
    }

    pub(super) fn plan(&self) -> &CellPlan {
        &self.0.plan
    }

    pub(super) fn limits(&self) -> &CellLimits {
        &self.0.limits
    }

    pub(super) fn next_view_id(&self) -> u32 {
        self.0.next_view.fetch_add(1, Ordering::Relaxed)
    }

    /// Gives a running cell lower limits, except on open files. A cell that uses more memory than that loses a process.
    pub async fn lower_limits(&self, limits: Limits) -> Result<()> {
        let own = self.0.limits.clone();
        // The kernel reclaims memory during the write.
        Ok(tokio::task::spawn_blocking(move || own.lower(&limits)).await.map_err(std::io::Error::other)??)
    }

    /// Makes a handle to a new view. Its processes start with its first command or request, which reports any failure
    /// to set it up.
    pub fn view(&self, spec: ViewSpec) -> View {
        View::new(self.clone(), spec)
    }

    /// Takes the stream of connections that commands make to the outside. Only the first caller gets it, and only if
    /// the cell captures connections.
    pub fn take_connections(&self) -> Option<Connections> {
        lock(&self.0.connections).take()
    }

    /// Whether a command, or anything that one left behind, is running. Unlike [`Self::processes`], it asks no init.
    pub fn is_busy(&self) -> bool {
        self.0.limits.is_busy()
    }

    /// Lists the commands and their descendants, but none of the cell's own processes.
    pub async fn processes(&self) -> Result<Vec<ProcessInfo>> {
        let mut all = Vec::new();
        if !self.0.limits.is_busy() {
            return Ok(all);
        }
        for init in self.inits() {
            let mut listed = match init.channel.ask::<Vec<ProcessInfo>>(&InitOrder::Processes, Vec::new()).await {
                Err(Error::Gone) => continue,
                answer => answer?.1,
            };
            listed.iter_mut().for_each(|found| init.renumber(found));
            all.extend(listed);
        }
        Ok(all)
    }

    /// Kills one of [`Self::processes`] with its descendants, or returns `false` if there is no such process.
    pub async fn kill(&self, pid: i32) -> Result<bool> {
        let owner = self.inits().into_iter().find(|init| init.is_alive() && init.pid_offset == pid - pid % PID_SPAN);
        let Some(init) = owner else { return Ok(false) };
        Ok(init.channel.ask(&InitOrder::Kill(pid % PID_SPAN), Vec::new()).await?.1)
    }

    /// Whether the cell can still be used. It cannot once an attached folder has been replaced on the host, since it
    /// would still show the old one.
    pub fn is_alive(&self) -> bool {
        let has_init = self.bwrap().is_some() || lock(&self.0.inits).iter().any(|init| init.is_alive());
        let is_ending = self.0.closed.load(Ordering::SeqCst) || self.0.limits.is_doomed();
        has_init && !is_ending && self.0.attached.are_current()
    }

    /// Ends the cell, and returns when all its processes are gone.
    pub async fn close(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
        lock(&self.0.gate).take();
        let inits = self.inits();
        for init in &inits {
            init.channel.stop_sending();
        }
        for init in inits {
            let _ = init.pidfd.readable().await;
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        for init in lock(&self.inits).iter() {
            init.channel.stop_sending();
        }
    }
}

impl InitHandle {
    /// Gives a process that this init listed the ids that it has in the cell's list.
    pub(super) fn renumber(&self, process: &mut ProcessInfo) {
        for pid in [&mut process.pid, &mut process.parent] {
            *pid = *pid % PID_SPAN + self.pid_offset;
        }
    }

    fn is_alive(&self) -> bool {
        !is_ready(self.pidfd.as_fd())
    }
}
