//! Limits on what a cell may use.

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub memory_mb: u64,
    pub processes: u64,
    pub cpu_weight: u64,
    pub open_files: u64,
    pub disk_mb: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_mb: 4096, processes: 512, cpu_weight: 100, open_files: 4096, disk_mb: 20480 }
    }
}

/// Puts the calling process, and so its children, under the limits.
pub fn enter(entry: Vec<OwnedFd>, limits: &Limits) -> io::Result<()> {
    entry.iter().try_for_each(|cgroup| nix::unistd::write(cgroup, b"0").map(drop))?;
    let most = limits.open_files.min(getrlimit(Resource::RLIMIT_NOFILE)?.1);
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}
