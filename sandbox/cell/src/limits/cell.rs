//! One cell's limits, and which of them a command ran into.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use nix::unistd::Pid;
use rustix::process::{Signal, pidfd_send_signal};

use super::Node;
use super::cgroup::CellCgroups;
use super::disk::{self, Usage};
use super::hierarchy::Controller;
use super::settings::Limits;
use super::shares::Shares;
use crate::error::{Error, Result};
use crate::lock;
use crate::sys::process::pidfd;
use crate::sys::{is_ready, ready};

/// The pauses between tries to remove a cell's cgroups while its processes die. After the last, they are left until the
/// server ends.
const REMOVAL_PAUSES_MS: [u64; 7] = [1, 5, 25, 125, 625, 3125, 15_625];
/// The longest wait for a killed cell to end.
const DYING_MS: u16 = 2000;

/// A limit that a cell ran into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Breach {
    Memory,
    Disk,
    /// The node's free-space floor.
    DiskFloor,
    /// The share of the disk that its team or token has.
    DiskShare,
    Processes,
}

impl Breach {
    /// Every breach, with those that kill a command first.
    const ALL: [Self; 5] = [Self::Memory, Self::Disk, Self::DiskFloor, Self::DiskShare, Self::Processes];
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
            Self::DiskShare => {
                "the command was killed because the session's team or token has used its share of the disk \
                 (quota.disk_mb); delete files or sessions"
            }
            Self::Processes => {
                "the session reached its limit of processes and threads (limits.processes), or its team or token did \
                 (quota.processes)"
            }
        })
    }
}

/// What the monitors know of a cell.
pub(super) struct MonitoredCell {
    limits: Mutex<Limits>,
    pub folders: Vec<PathBuf>,
    pub shares: Shares,
    pub usage: Mutex<Usage>,
    /// Whether the cell was over its disk limit when last measured. It is not in `usage`, because a measurement keeps
    /// that locked.
    pub is_full: AtomicBool,
    /// Set before the whole cell is killed, so that whoever sees a command die starts no other in it.
    pub is_doomed: AtomicBool,
    /// The process ids of the cell's inits. Each has a pidfd, since the id of one that has ended may go to another
    /// process.
    inits: Mutex<Vec<(u32, OwnedFd)>>,
    running: AtomicUsize,
    breaches: [AtomicU64; Breach::ALL.len()],
}

impl MonitoredCell {
    pub fn limits(&self) -> Limits {
        *lock(&self.limits)
    }

    pub fn is_busy(&self) -> bool {
        self.running.load(Ordering::SeqCst) > 0
    }

    pub fn inits(&self) -> Vec<u32> {
        lock(&self.inits).iter().filter(|(_, pidfd)| !is_ready(pidfd.as_fd())).map(|(pid, _)| *pid).collect()
    }

    /// Kills the cell, and waits until its memory is free, so that no other cell is blamed for that.
    pub fn kill_inits(&self) {
        let inits: Vec<OwnedFd> = lock(&self.inits).iter().filter_map(|(_, pidfd)| pidfd.try_clone().ok()).collect();
        for init in &inits {
            // It may have ended by itself.
            let _ = pidfd_send_signal(init, Signal::KILL);
        }
        for init in &inits {
            ready([Some(init.as_fd())], DYING_MS);
        }
    }

    /// Counts a breach. Call it before the kill, so that whoever sees the death also sees the reason.
    pub fn record(&self, breach: Breach) {
        self.breaches[breach as usize].fetch_add(1, Ordering::SeqCst);
    }
}

/// The limits of one cell. Its cgroups are removed when this and every [`BusyGuard`] have been dropped, and its
/// processes have died.
#[derive(Clone)]
pub struct CellLimits(Arc<CellState>);

struct CellState {
    cgroups: CellCgroups,
    /// Where a cell that is in a group serves requests, under the same limits again.
    for_requests: Option<CellCgroups>,
    watched: Arc<MonitoredCell>,
    node: Arc<Node>,
}

/// A guard that keeps a cell monitored. Keep it while a command, or anything that the command left behind, lives.
pub struct BusyGuard {
    cell: CellLimits,
    before: [u64; Breach::ALL.len()],
}

impl CellLimits {
    pub(super) fn new(
        node: Arc<Node>,
        cgroups: CellCgroups,
        for_requests: Option<CellCgroups>,
        limits: Limits,
        folders: Vec<PathBuf>,
        shares: Shares,
    ) -> Self {
        let usage = Mutex::new(Usage::new(&node.volume));
        let (is_full, is_doomed, inits, running, breaches) = Default::default();
        let watched = Arc::new(MonitoredCell {
            limits: limits.into(),
            folders,
            shares,
            usage,
            is_full,
            is_doomed,
            inits,
            running,
            breaches,
        });
        Self(Arc::new(CellState { cgroups, for_requests, watched, node }))
    }

    /// Lowers each limit that is above its value in `ceiling`.
    pub fn lower(&self, ceiling: &Limits) -> io::Result<()> {
        let earlier = self.0.watched.limits();
        let lowered = earlier.capped(ceiling);
        if lowered == earlier {
            return Ok(());
        }
        *lock(&self.0.watched.limits) = lowered;
        let for_requests = self.0.for_requests.iter().try_for_each(|cgroups| cgroups.set_limits(&lowered));
        self.0.cgroups.set_limits(&lowered).and(for_requests)
    }

    /// Opens the files through which [`enter`](super::enter) joins the cell's cgroups.
    pub fn entry(&self) -> io::Result<Vec<OwnedFd>> {
        self.0.cgroups.entry()
    }

    /// The same as [`Self::entry`], for a process that serves requests and runs no command.
    pub fn entry_for_requests(&self) -> io::Result<Vec<OwnedFd>> {
        self.0.for_requests.as_ref().unwrap_or(&self.0.cgroups).entry()
    }

    /// Tells the monitors about an init of the cell. Its children are views, and theirs are the runners of commands.
    pub fn watch(&self, init_pid: u32) -> io::Result<()> {
        let pidfd = pidfd(Pid::from_raw(init_pid.cast_signed()))?;
        let mut inits = lock(&self.0.watched.inits);
        inits.retain(|(_, pidfd)| !is_ready(pidfd.as_fd()));
        inits.push((init_pid, pidfd));
        Ok(())
    }

    /// Starts to monitor the cell, for as long as the guard lives.
    pub fn begin(&self) -> BusyGuard {
        let CellState { watched, node, .. } = &*self.0;
        if watched.running.fetch_add(1, Ordering::SeqCst) == 0 {
            if let Some(share) = &watched.shares.disk {
                share.forgive();
            }
            for monitor in &node.monitors {
                monitor.add(watched);
            }
        }
        BusyGuard { cell: self.clone(), before: Breach::ALL.map(|breach| self.count(breach)) }
    }

    /// Measures the cell before something is refused, since deleting files alone leads to no measurement in time.
    async fn measure(&self) {
        let (watched, volume) = (self.0.watched.clone(), self.0.node.volume.clone());
        let _ = tokio::task::spawn_blocking(move || disk::used(&watched, &volume)).await;
    }

    /// Does what [`Self::begin`] does for a writer that is not a command, and so is never killed. It is refused while
    /// the cell is over its disk limit, or its share of the disk is used up.
    pub async fn begin_writing(&self) -> Result<BusyGuard> {
        let (watched, volume) = (&self.0.watched, &self.0.node.volume);
        let check = || {
            if watched.is_full.load(Ordering::SeqCst) {
                return Err(Error::Full);
            }
            if disk::room_in_share(watched, volume) == 0 { Err(Error::OverDiskShare) } else { Ok(()) }
        };
        if check().is_err() {
            self.measure().await;
            check()?;
        }
        Ok(self.begin())
    }

    /// Whether any [`BusyGuard`] of the cell is alive.
    pub fn is_busy(&self) -> bool {
        self.0.watched.is_busy()
    }

    /// Whether the cell is being killed for its memory.
    pub fn is_doomed(&self) -> bool {
        self.0.watched.is_doomed.load(Ordering::SeqCst)
    }

    /// How often the cell has run into one limit.
    fn count(&self, breach: Breach) -> u64 {
        let by_kernel = match breach {
            Breach::Memory => self.0.cgroups.count(Controller::Memory),
            Breach::Processes => self.0.cgroups.count(Controller::Pids),
            Breach::Disk | Breach::DiskFloor | Breach::DiskShare => 0,
        };
        by_kernel + self.0.watched.breaches[breach as usize].load(Ordering::SeqCst)
    }
}

impl BusyGuard {
    /// The limit that the cell ran into since this began.
    pub fn breach(&self) -> Option<Breach> {
        Breach::ALL.into_iter().find(|breach| self.cell.count(*breach) > self.before[*breach as usize])
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        let watched = &self.cell.0.watched;
        watched.running.fetch_sub(1, Ordering::SeqCst);
        if let Some(share) = &watched.shares.disk {
            share.touch();
        }
    }
}

impl Drop for CellState {
    fn drop(&mut self) {
        lock(&self.watched.inits).clear();
        let mut left = vec![std::mem::take(&mut self.cgroups)];
        left.extend(self.for_requests.take());
        left.retain_mut(|cgroups| !cgroups.remove());
        if left.is_empty() {
            return;
        }
        let parents = (self.watched.shares.group.clone(), self.node.clone());
        // Without a thread, the cgroups stay until the server's own are removed.
        let _ = std::thread::Builder::new().spawn(move || {
            let _keeps_the_parents = parents;
            for pause in REMOVAL_PAUSES_MS {
                std::thread::sleep(Duration::from_millis(pause));
                left.retain_mut(|cgroups| !cgroups.remove());
                if left.is_empty() {
                    break;
                }
            }
        });
    }
}
