//! Limits on what a cell may use.
//!
//! A cell's views join its cgroups once, and commands inherit them, so a call pays nothing. The cell's init stays
//! outside, where neither the out-of-memory killer nor a fork bomb reaches it. What no cgroup enforces is monitored,
//! by threads that sleep while no command runs.

mod cell;
mod cgroup;
mod cleanup;
mod disk;
mod enter;
mod hierarchy;
mod patrol;
mod processes;
mod settings;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use cell::{Breach, CellLimits, Running};
use cgroup::Tree;
use disk::Volume;
pub use enter::{cap_processes, enter};
use hierarchy::Controller;
use patrol::Patrol;
use processes::Totals;
pub use settings::{Enforcement, LimitError, LimitReport, Limits, NodeLimits};

/// One for a server. Its cgroups go when it and all its cells have been dropped.
#[derive(Clone)]
pub struct Limiter(Arc<Node>);

struct Node {
    tree: Tree,
    volume: Volume,
    disk_patrol: Patrol,
    /// Only where memory or processes have no cgroup.
    process_patrol: Option<Patrol>,
}

impl Limiter {
    /// Also removes the cgroups of servers that were killed. Call it before starting any child: cgroup v2 hands
    /// controllers down only from a cgroup that holds no process, and the server moves none but itself.
    pub fn new(node: &NodeLimits, data_dir: &Path) -> Self {
        let tree = Tree::plant(node);
        let volume = Volume::new(data_dir, node.min_free_disk_mb);
        let unkept = |controller| (!tree.has(controller)).then(|| cgroup::node_limit(node, controller)).flatten();
        let totals = Totals { memory_bytes: unkept(Controller::Memory), processes: unkept(Controller::Pids) };
        let process_patrol = totals.memory_bytes.or(totals.processes).map(|_| {
            Patrol::start("tollgate-memory", processes::INTERVAL, move |cells| processes::inspect(cells, totals))
        });
        let watched = volume.clone();
        let disk_patrol = Patrol::start("tollgate-disk", disk::INTERVAL, move |cells| disk::inspect(&watched, cells));
        Self(Arc::new(Node { tree, volume, disk_patrol, process_patrol }))
    }

    pub fn report(&self) -> LimitReport {
        let by = |controller| if self.0.tree.has(controller) { Enforcement::Enforced } else { Enforcement::Monitored };
        LimitReport {
            memory: by(Controller::Memory),
            processes: by(Controller::Pids),
            cpu: by(Controller::Cpu),
            open_files: Enforcement::Enforced,
            disk: Enforcement::Monitored,
        }
    }

    /// Why a limit that a cgroup could enforce is only monitored, and the cure.
    pub fn shortfalls(&self) -> &[String] {
        self.0.tree.shortfalls()
    }

    /// Whether the data directory's disk is under its free-space floor, so that writers should stop.
    pub fn disk_is_low(&self) -> bool {
        self.0.volume.is_low()
    }

    /// `folders` are the host's paths of what counts towards the disk limit.
    pub fn cell(&self, limits: &Limits, folders: Vec<PathBuf>) -> io::Result<CellLimits> {
        Ok(CellLimits::new(self.0.clone(), self.0.tree.branch(limits)?, *limits, folders))
    }
}
