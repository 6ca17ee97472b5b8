//! Keeps each cell's disk limit, and the node's free-space floor.
//!
//! Measuring a tree is slow and asking the filesystem for its free space is not. A cell cannot have grown by more than
//! the whole filesystem has, so it is measured only when that would take it past its limit.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::cell::{Breach, Watched, lock};
use super::processes::kill_commands;
use super::settings::bytes;

pub(super) const INTERVAL: Duration = Duration::from_millis(100);
/// Deletions elsewhere can hide a cell's growth, so a busy cell is measured this often in any case.
const MAX_AGE: Duration = Duration::from_secs(30);
/// After measuring a cell, this many times as long passes before the next time.
const REST: u32 = 4;
/// A cell that is over its limit may still run commands, so that it can delete files. It may not grow by more.
const SLACK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Volume {
    path: PathBuf,
    floor: u64,
    /// The free space when it was last looked at, and the sum of all its falls.
    history: Arc<(AtomicU64, AtomicU64)>,
}

impl Volume {
    pub fn new(path: &Path, floor_mb: u64) -> Self {
        Self { path: path.to_owned(), floor: bytes(floor_mb), history: Arc::default() }
    }

    pub fn is_low(&self) -> bool {
        self.free() < self.floor
    }

    fn free(&self) -> u64 {
        let status = nix::sys::statvfs::statvfs(&self.path);
        status.map_or(u64::MAX, |status| status.blocks_available().saturating_mul(status.fragment_size()))
    }

    /// A count of the bytes written to the filesystem, which never falls.
    fn written(&self) -> u64 {
        let (free, (last_free, total)) = (self.free(), &*self.history);
        let fall = last_free.swap(free, Ordering::Relaxed).saturating_sub(free);
        total.fetch_add(fall, Ordering::Relaxed).wrapping_add(fall)
    }
}

/// A cell's last measurement.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    bytes: u64,
    /// What the volume had written by then.
    written: u64,
    taken: Instant,
    cost: Duration,
}

impl Usage {
    pub fn new(volume: &Volume) -> Self {
        Self { bytes: 0, written: volume.written(), taken: Instant::now(), cost: Duration::ZERO }
    }
}

pub(super) fn inspect(volume: &Volume, cells: &[Arc<Watched>]) {
    let (written, free) = (volume.written(), volume.free());
    for cell in cells {
        let last = *lock(&cell.usage);
        let (limit, growth, age) =
            (bytes(cell.limits.disk_mb), written.wrapping_sub(last.written), last.taken.elapsed());
        let may_breach = growth > SLACK_BYTES && (last.bytes.saturating_add(growth) > limit || free < volume.floor);
        if age < last.cost * REST || !may_breach && age < MAX_AGE {
            continue;
        }
        let started = Instant::now();
        let (used, complete) = measure(&cell.folders);
        let grew = used > last.bytes + SLACK_BYTES;
        let breach = match free < volume.floor {
            _ if grew && used > limit => Some(Breach::Disk),
            // Files that cannot be measured might be what is filling the disk.
            true if grew || !complete && may_breach => Some(Breach::DiskFloor),
            _ => None,
        };
        // Slow growth past the limit must add up, so the mark does not follow it.
        let bytes = if breach.is_none() && used > limit { used.min(last.bytes) } else { used };
        *lock(&cell.usage) = Usage { bytes, written, taken: Instant::now(), cost: started.elapsed() };
        if let Some(breach) = breach {
            kill_commands(cell, breach);
        }
    }
}

/// The bytes in use, and whether every folder could be read. The server opens no path that a cell can influence, so
/// `du` does: it follows no link, reads no contents, and counts a hard-linked file once.
fn measure(folders: &[PathBuf]) -> (u64, bool) {
    if folders.is_empty() {
        return (0, true);
    }
    let mut du = Command::new("du");
    match du.args(["-s", "-k", "-x", "--"]).args(folders).stdin(Stdio::null()).stderr(Stdio::null()).output() {
        Ok(output) => {
            let sizes = String::from_utf8_lossy(&output.stdout);
            let kilobytes: u64 = sizes.lines().filter_map(|line| line.split('\t').next()?.parse::<u64>().ok()).sum();
            (kilobytes << 10, output.status.success())
        }
        Err(error) => {
            tracing::warn!(%error, "cannot run du, so the disk limit is not kept");
            (0, false)
        }
    }
}
