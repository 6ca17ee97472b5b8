//! Keeps the server's own container under its memory limit, where no cgroup can be made for the cells.
//!
//! At that limit the kernel kills, and under Kubernetes it kills every process in the container. So this goes by the
//! container's own count, which also has the memory that no process maps, and acts before the kernel does.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::cell::{Breach, MonitoredCell};
use super::cgroup::{host_memory, read, tightest};
use super::hierarchy::{Controller, Version};
use super::processes::{ProcessUsage, field, kill_commands, usages};

/// Short, since a process can take gigabytes in a second. One look reads one file.
pub(super) const INTERVAL: Duration = Duration::from_millis(10);

/// The cgroup around the server that limits its memory.
pub(super) struct Container {
    version: Version,
    statistics: PathBuf,
    /// Nine tenths of the limit. The rest is what commands can take between two looks.
    most_bytes: u64,
}

impl Container {
    /// `None` if only the machine limits the server's memory.
    pub fn find() -> Option<Self> {
        let (limit, cgroup) = tightest(Controller::Memory).filter(|(limit, _)| *limit < host_memory())?;
        Some(Self { version: cgroup.version, statistics: cgroup.own.join("memory.stat"), most_bytes: limit / 10 * 9 })
    }

    /// Ends the cell that holds the most memory, if the container is nearly full. Killing its commands would not be
    /// enough, since its `/dev/shm` and its shared memory outlive them.
    pub fn inspect(&self, cells: &[Arc<MonitoredCell>]) {
        let used = unreclaimable_bytes(&read(&self.statistics), self.version);
        if used <= self.most_bytes {
            return;
        }
        let commands: Vec<_> = cells.iter().map(|cell| usages(cell)).collect();
        let holdings = commands.iter().zip(cells).filter_map(|(usages, cell)| Some((held_bytes(usages)?, cell)));
        let holdings: Vec<_> = holdings.collect();
        let Some((most, largest)) = holdings.iter().max_by_key(|(bytes, _)| *bytes) else { return };
        // A process that is ending shows no memory while the kernel frees it, and another cell must not pay for that.
        let unexplained = used.saturating_sub(holdings.iter().map(|(bytes, _)| bytes).sum());
        if unexplained > *most && commands.iter().flatten().any(|usage| usage.is_ending) {
            return;
        }
        largest.is_doomed.store(true, Ordering::SeqCst);
        kill_commands(largest, Breach::Memory);
        largest.kill_inits();
    }
}

/// What a cgroup's `memory.stat` counts that the kernel cannot drop to make room.
pub(super) fn unreclaimable_bytes(statistics: &str, version: Version) -> u64 {
    let keys: &[&str] = match version {
        Version::V1 => &["total_rss ", "total_shmem "],
        Version::V2 => &["anon ", "shmem ", "kernel_stack ", "pagetables ", "slab_unreclaimable ", "sock "],
    };
    keys.iter().filter_map(|key| field(statistics, key)).sum()
}

/// The memory of a cell's commands, their files in memory and their `/dev/shm`. `None` if it runs no command.
fn held_bytes(usages: &[ProcessUsage]) -> Option<u64> {
    let shared = usages.iter().map(|usage| bytes_in_shm(usage.pid)).max()?;
    Some(shared + usages.iter().map(|usage| (usage.kilobytes << 10) + bytes_in_memfds(usage.pid)).sum::<u64>())
}

fn bytes_in_shm(pid: u32) -> u64 {
    let status = rustix::fs::statvfs(format!("/proc/{pid}/root/dev/shm"));
    status.map_or(0, |status| status.f_blocks.saturating_sub(status.f_bfree) * status.f_frsize)
}

fn bytes_in_memfds(pid: u32) -> u64 {
    let is_memfd = |fd: &PathBuf| fs::read_link(fd).is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:"));
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    open.filter(is_memfd).filter_map(|fd| fd.metadata().ok()).map(|file| file.blocks() * 512).sum()
}
