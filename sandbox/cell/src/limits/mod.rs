//! Limits on what a cell may use.
//!
//! A cell's views join its cgroups once, and commands inherit them, so a call pays nothing. The cell's init stays
//! outside, where neither the out-of-memory killer nor a fork bomb reaches it. What no cgroup enforces is monitored,
//! by threads that sleep while no command runs.

mod cell;
mod cgroup;
mod cleanup;
mod container;
mod disk;
mod enter;
mod hierarchy;
mod monitor;
mod processes;
mod settings;
mod shares;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use cell::{Breach, BusyGuard, CellLimits};
use cgroup::Cgroups;
use container::Container;
pub use disk::DiskUse;
use disk::Volume;
pub(crate) use disk::measure;
pub use enter::{cap_processes, enter};
use hierarchy::Controller;
use monitor::Monitor;
use processes::Totals;
pub use settings::{Enforcement, LimitError, LimitReport, Limits, NodeLimits};
pub use shares::{DiskShare, Group, Shares};

/// Why a CPU cap is refused where no cgroup can keep it.
pub(crate) const NO_CPU_CAP: &str =
    "limits.cpu_percent needs a cgroup with the cpu controller, and this worker has none; `tollgate doctor` says why";

/// Keeps the limits of all a server's cells. Its cgroups are removed when it and all its cells have been dropped.
#[derive(Clone)]
pub struct Limiter(Arc<Node>);

struct Node {
    cgroups: Cgroups,
    volume: Volume,
    /// How many processes all cells together may have.
    most_processes: u64,
    /// How much memory all cells together may have.
    most_memory_mb: u64,
    /// That of the disk, and those of the limits that have no cgroup.
    monitors: Vec<Monitor>,
}

impl Limiter {
    /// Makes the server's cgroups, and removes those of servers that were killed. Call it before starting any child:
    /// cgroup v2 hands controllers down only from a cgroup that holds no process, and outside a container the server moves
    /// none but itself.
    pub fn new(node: &NodeLimits, data_dir: &Path) -> Self {
        let cgroups = Cgroups::create(node);
        let volume = Volume::new(data_dir, node.min_free_disk_mb);
        let monitored = |controller| if cgroups.has(controller) { None } else { cgroup::node_limit(node, controller) };
        let totals = Totals { memory_bytes: monitored(Controller::Memory), processes: monitored(Controller::Pids) };
        let watched = volume.clone();
        let mut monitors =
            vec![Monitor::start("tollgate-disk", disk::INTERVAL, move |cells| disk::inspect(&watched, cells))];
        if totals.memory_bytes.is_some() || totals.processes.is_some() {
            let inspect = move |cells: &[_]| processes::inspect(cells, totals);
            monitors.push(Monitor::start("tollgate-memory", processes::INTERVAL, inspect));
        }
        if totals.memory_bytes.is_some()
            && let Some(container) = Container::find()
        {
            monitors.push(Monitor::start("tollgate-guard", container::INTERVAL, move |cells| container.inspect(cells)));
        }
        let most = |controller| cgroup::node_limit(node, controller).unwrap_or(u64::MAX);
        let (most_processes, most_memory_mb) = (most(Controller::Pids), most(Controller::Memory) >> 20);
        Self(Arc::new(Node { cgroups, volume, most_processes, most_memory_mb, monitors }))
    }

    /// Lowers a cell's limits to the node's. The size of its `/dev/shm` and its `RLIMIT_NPROC` follow from them, and
    /// must not let it fill a small container.
    pub(crate) fn within_node(&self, limits: Limits) -> Limits {
        limits.capped(&Limits { memory_mb: self.0.most_memory_mb, processes: self.0.most_processes, ..limits })
    }

    pub fn report(&self) -> LimitReport {
        let by =
            |controller| if self.0.cgroups.has(controller) { Enforcement::Enforced } else { Enforcement::Monitored };
        LimitReport {
            memory: by(Controller::Memory),
            processes: by(Controller::Pids),
            cpu: by(Controller::Cpu),
            open_files: Enforcement::Enforced,
            disk: Enforcement::Monitored,
        }
    }

    /// For each limit that a cgroup could enforce but that is only monitored, why that is and how to fix it.
    pub fn shortfalls(&self) -> &[String] {
        self.0.cgroups.shortfalls()
    }

    /// Whether the data directory's disk is under its free-space floor, so that writers should stop.
    pub fn disk_is_low(&self) -> bool {
        self.0.volume.is_low()
    }

    /// How many bytes the data directory's disk has left above its floor.
    pub fn free_disk(&self) -> u64 {
        self.0.volume.above_floor()
    }

    /// How many processes all cells together may have.
    pub fn most_processes(&self) -> u64 {
        self.0.most_processes
    }

    /// Makes a group of cells, which has no limit yet.
    pub fn group(&self, parent: Option<Arc<Group>>) -> Arc<Group> {
        Arc::new(Group::new(self.0.clone(), parent))
    }

    /// Sets up the limits of one cell. `folders` are the host's paths of what counts towards the disk limit.
    pub fn cell(&self, limits: &Limits, folders: Vec<PathBuf>, shares: Shares) -> io::Result<CellLimits> {
        let mut cgroups = match &shares.group {
            Some(group) => group.add_cell(limits.cpu_weight)?,
            None => self.0.cgroups.add("cell")?,
        };
        cgroups.set_limits(limits)?;
        cgroups.open_counters()?;
        let for_requests = shares.group.as_ref().map(|group| group.for_requests().add_cell(limits.cpu_weight));
        let for_requests = for_requests.transpose()?;
        for_requests.iter().try_for_each(|cgroups| cgroups.set_limits(limits))?;
        Ok(CellLimits::new(self.0.clone(), cgroups, for_requests, *limits, folders, shares))
    }
}
