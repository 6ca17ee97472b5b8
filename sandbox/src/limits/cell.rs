//! One cell's limits, and which of them a command ran into.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use nix::unistd::Pid;

use super::Node;
use super::cgroup::Branch;
use super::disk::{self, Usage};
use super::hierarchy::Controller;
use super::settings::{Limits, bytes};
use crate::sys::is_ready;
use crate::sys::process::pidfd;

/// How long a cell's processes may take to die before its cgroups are left for the server's end.
const REMOVAL_PAUSES_MS: [u64; 7] = [1, 5, 25, 125, 625, 3125, 15_625];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Breach {
    Memory,
    Disk,
    /// The node's free-space floor.
    DiskFloor,
    Processes,
}

impl Breach {
    /// Those that kill come first.
    const ALL: [Self; 4] = [Self::Memory, Self::Disk, Self::DiskFloor, Self::Processes];
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => {
                "a process was killed because the session ran out of memory (limits.memory_mb, node.memory_mb)"
            }
            Self::Disk => {
                "the command was killed because the session is over its disk limit (limits.disk_mb); delete files"
            }
            Self::DiskFloor => {
                "the command was killed because the server's disk is nearly full (node.min_free_disk_mb)"
            }
            Self::Processes => "the session reached its limit of processes and threads (limits.processes)",
        })
    }
}

/// What the patrols know of a cell.
pub(super) struct Watched {
    pub limits: Limits,
    pub folders: Vec<PathBuf>,
    pub usage: Mutex<Usage>,
    /// Whether it was over its disk limit when last measured. Apart from `usage`, which a measurement keeps locked.
    pub is_full: AtomicBool,
    /// Each with a pidfd, since the number of one that has ended may go to a stranger.
    inits: Mutex<Vec<(u32, OwnedFd)>>,
    running: AtomicUsize,
    breaches: [AtomicU64; Breach::ALL.len()],
}

impl Watched {
    pub fn is_busy(&self) -> bool {
        self.running.load(Ordering::SeqCst) > 0
    }

    pub fn inits(&self) -> Vec<u32> {
        lock(&self.inits).iter().filter(|(_, pidfd)| !is_ready(pidfd.as_fd())).map(|(pid, _)| *pid).collect()
    }

    /// Call it before the kill, so that whoever sees the death also sees the reason.
    pub fn record(&self, breach: Breach) {
        self.breaches[breach as usize].fetch_add(1, Ordering::SeqCst);
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cgroups go when this and every [`Running`] have been dropped, and the cell's processes have died.
#[derive(Clone)]
pub struct CellLimits(Arc<Held>);

struct Held {
    branch: Branch,
    watched: Arc<Watched>,
    node: Arc<Node>,
}

/// Keeps the cell monitored. Hold it while a command, or anything that it left behind, lives.
pub struct Running {
    cell: CellLimits,
    before: [u64; Breach::ALL.len()],
}

impl CellLimits {
    pub(super) fn new(node: Arc<Node>, branch: Branch, limits: Limits, folders: Vec<PathBuf>) -> Self {
        let usage = Mutex::new(Usage::new(&node.volume));
        let (is_full, inits, running, breaches) = Default::default();
        let watched = Arc::new(Watched { limits, folders, usage, is_full, inits, running, breaches });
        Self(Arc::new(Held { branch, watched, node }))
    }

    /// What [`enter`](super::enter) takes.
    pub fn entry(&self) -> io::Result<Vec<OwnedFd>> {
        self.0.branch.entry()
    }

    /// Names a process whose children are views, whose children in turn are the runners of commands.
    pub fn watch(&self, init_pid: u32) -> io::Result<()> {
        let pidfd = pidfd(Pid::from_raw(init_pid.cast_signed()))?;
        let mut inits = lock(&self.0.watched.inits);
        inits.retain(|(_, pidfd)| !is_ready(pidfd.as_fd()));
        inits.push((init_pid, pidfd));
        Ok(())
    }

    pub fn begin(&self) -> Running {
        let Held { watched, node, .. } = &*self.0;
        if watched.running.fetch_add(1, Ordering::SeqCst) == 0 {
            node.process_patrol.iter().chain([&node.disk_patrol]).for_each(|patrol| patrol.visit(watched));
        }
        Running { cell: self.clone(), before: Breach::ALL.map(|breach| self.count(breach)) }
    }

    /// For a writer that is no command, and so is never killed: `None` while the cell is over its disk limit.
    pub async fn begin_writing(&self) -> Option<Running> {
        let watched = self.0.watched.clone();
        // Files may have been deleted since, which alone leads to no new measurement.
        let is_full = watched.is_full.load(Ordering::SeqCst)
            && tokio::task::spawn_blocking(move || disk::used(&watched) > bytes(watched.limits.disk_mb))
                .await
                .unwrap_or(true);
        (!is_full).then(|| self.begin())
    }

    fn count(&self, breach: Breach) -> u64 {
        let by_kernel = match breach {
            Breach::Memory => self.0.branch.count(Controller::Memory),
            Breach::Processes => self.0.branch.count(Controller::Pids),
            Breach::Disk | Breach::DiskFloor => 0,
        };
        by_kernel + self.0.watched.breaches[breach as usize].load(Ordering::SeqCst)
    }
}

impl Running {
    /// The limit that the cell ran into since this began.
    pub fn breach(&self) -> Option<Breach> {
        Breach::ALL.into_iter().find(|breach| self.cell.count(*breach) > self.before[*breach as usize])
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cell.0.watched.running.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        lock(&self.watched.inits).clear();
        if self.branch.remove() {
            return;
        }
        let (mut branch, node) = (std::mem::take(&mut self.branch), self.node.clone());
        // Without a thread, the cgroups stay until the server's own are removed.
        let _ = std::thread::Builder::new().spawn(move || {
            let _keeps_the_parent = node;
            REMOVAL_PAUSES_MS.into_iter().any(|pause| {
                std::thread::sleep(Duration::from_millis(pause));
                branch.remove()
            })
        });
    }
}
