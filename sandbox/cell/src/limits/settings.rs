//! The limits that can be set, and the report of how each is kept.

use serde::{Deserialize, Serialize};

/// The limits of one session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub memory_mb: u64,
    /// The most processes. Threads count as processes, as they do for the kernel.
    pub processes: u64,
    /// The session's share of a busy CPU, where 100 is an equal share.
    pub cpu_weight: u64,
    /// The most open files of each process.
    pub open_files: u64,
    /// The most that the workspace, `HOME`, `/tmp` and the changes to an image may hold together.
    pub disk_mb: u64,
    /// The most CPU time, where 100 is all of one core.
    pub cpu_percent: Option<u64>,
    /// How long after its creation the session ends. The server keeps this one, not the cell.
    pub lifetime_seconds: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_mb: 4096,
            processes: 2048,
            cpu_weight: 100,
            open_files: 16_384,
            disk_mb: 20_480,
            cpu_percent: None,
            lifetime_seconds: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("limits.{name} must be between {least} and {most}")]
pub struct LimitError {
    name: &'static str,
    least: u64,
    most: u64,
}

impl Limits {
    /// Each limit's name and value, the least that leaves room for a shell, and the most that the kernel takes.
    fn fields(&self) -> [(&'static str, Option<u64>, u64, u64); 7] {
        [
            ("memory_mb", Some(self.memory_mb), 16, 1 << 30),
            ("processes", Some(self.processes), 8, 1 << 22),
            ("cpu_weight", Some(self.cpu_weight), 1, 10_000),
            ("open_files", Some(self.open_files), 32, 1 << 30),
            ("disk_mb", Some(self.disk_mb), 1, 1 << 40),
            ("cpu_percent", self.cpu_percent, 1, 1_000_000),
            ("lifetime_seconds", self.lifetime_seconds, 1, 1_000_000_000),
        ]
    }

    pub fn validate(&self) -> Result<(), LimitError> {
        for (name, value, least, most) in self.fields() {
            if value.is_some_and(|value| !(least..=most).contains(&value)) {
                return Err(LimitError { name, least, most });
            }
        }
        Ok(())
    }

    pub fn capped(&self, ceiling: &Self) -> Self {
        Self {
            memory_mb: self.memory_mb.min(ceiling.memory_mb),
            processes: self.processes.min(ceiling.processes),
            cpu_weight: self.cpu_weight.min(ceiling.cpu_weight),
            open_files: self.open_files.min(ceiling.open_files),
            disk_mb: self.disk_mb.min(ceiling.disk_mb),
            cpu_percent: self.cpu_percent.into_iter().chain(ceiling.cpu_percent).min(),
            lifetime_seconds: self.lifetime_seconds.into_iter().chain(ceiling.lifetime_seconds).min(),
        }
    }

    /// The name of the first limit that is above its ceiling.
    pub fn exceeding(&self, ceiling: &Self) -> Option<&'static str> {
        let mut pairs = self.fields().into_iter().zip(self.capped(ceiling).fields());
        pairs.find(|(own, capped)| own.1 != capped.1).map(|(own, _)| own.0)
    }
}

/// The limits of all a node's sessions together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeLimits {
    /// The most memory. By default it is four fifths of what the server may use.
    pub memory_mb: Option<u64>,
    /// The most processes. By default it is half of what the server may start.
    pub processes: Option<u64>,
    /// The free disk space below which commands that write are killed, and uploads and calls that may write are
    /// refused. With a private database so are calls that only read, since their results would be stored. A plain `rm`
    /// or `rmdir`, decisions, deletions and erasures go on.
    pub min_free_disk_mb: u64,
    /// Whether to use cgroups where the host allows it. Without them, limits are only monitored.
    pub cgroups: bool,
}

impl Default for NodeLimits {
    fn default() -> Self {
        Self { memory_mb: None, processes: None, min_free_disk_mb: 512, cgroups: true }
    }
}

/// How a limit is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    /// The kernel keeps it.
    Enforced,
    /// It is measured at intervals, so a command can pass it briefly before it is killed. For the CPU, commands run
    /// at a lower priority than the server.
    Monitored,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitReport {
    pub memory: Enforcement,
    pub processes: Enforcement,
    pub cpu: Enforcement,
    pub open_files: Enforcement,
    pub disk: Enforcement,
}

pub(super) fn bytes(megabytes: u64) -> u64 {
    megabytes.saturating_mul(1 << 20)
}
