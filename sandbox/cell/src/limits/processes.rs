//! Finds a cell's commands in `/proc`, to keep the memory and process limits where no cgroup does.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cell::{Breach, MonitoredCell};
use super::cgroup::read;
use super::settings::bytes;
use super::shares::Group;

pub(super) const INTERVAL: Duration = Duration::from_millis(100);
/// How far beneath the init commands begin. Its views and their runners lie between.
const FIRST_COMMAND_DEPTH: usize = 3;
/// How often a cell's commands are listed and killed, since a process can fork between the two.
const KILL_ROUNDS: usize = 16;

/// What all cells together may use, of each thing that no cgroup limits.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
}

pub(super) struct ProcessUsage<'a> {
    cell: &'a MonitoredCell,
    pub pid: u32,
    threads: u64,
    pub kilobytes: u64,
    /// Whether it has let go of its memory, but is not yet dead.
    pub is_ending: bool,
}

/// Kills the commands that take a cell, a group or all cells together, over a limit.
pub(super) fn inspect(cells: &[Arc<MonitoredCell>], totals: Totals) {
    let mut by_cell: Vec<Vec<ProcessUsage>> = cells.iter().map(|cell| usages(cell)).collect();
    if let Some(total) = totals.processes {
        let threads = |usages: &Vec<ProcessUsage>| usages.iter().map(|usage| usage.threads).sum::<u64>();
        let mut left: u64 = by_cell.iter().map(threads).sum();
        let mut by_group: HashMap<*const Group, u64> = HashMap::new();
        for (cell, usages) in cells.iter().zip(&by_cell) {
            for group in cell.shares.groups() {
                *by_group.entry(Arc::as_ptr(group)).or_default() += threads(usages);
            }
        }
        by_cell.sort_by_cached_key(|usages| Reverse(threads(usages)));
        by_cell.retain(|usages| {
            let Some(ProcessUsage { cell, .. }) = usages.first() else { return true };
            let is_over = left > total
                || threads(usages) > cell.limits().processes
                || cell.shares.groups().any(|group| by_group[&Arc::as_ptr(group)] > group.most_processes());
            if is_over {
                kill_commands(cell, Breach::Processes);
                left -= threads(usages);
                for group in cell.shares.groups() {
                    *by_group.entry(Arc::as_ptr(group)).or_default() -= threads(usages);
                }
            }
            !is_over
        });
        for group in cells.iter().flat_map(|cell| cell.shares.groups()) {
            group.set_counted_processes(by_group[&Arc::as_ptr(group)]);
        }
    }
    if let Some(total) = totals.memory_bytes {
        for usages in &mut by_cell {
            kill_largest(usages, usages.first().map_or(0, |first| bytes(first.cell.limits().memory_mb)));
        }
        kill_largest(&mut by_cell.into_iter().flatten().collect(), total);
    }
}

pub(super) fn usages(cell: &MonitoredCell) -> Vec<ProcessUsage<'_>> {
    let usage = |pid| {
        let status = read(format!("/proc/{pid}/status"));
        let (threads, kilobytes) = (field(&status, "Threads:")?, own_memory(&status, "RssAnon:", "RssShmem:"));
        let is_dead = threads == 1 && status.contains("\nState:\tZ");
        let is_ending = kilobytes.is_none() && !is_dead;
        Some(ProcessUsage { cell, pid, threads, kilobytes: kilobytes.unwrap_or(0), is_ending })
    };
    commands(cell).into_iter().filter_map(usage).collect()
}

fn own_memory(text: &str, anonymous: &str, shared: &str) -> Option<u64> {
    Some(field(text, anonymous)? + field(text, shared)?)
}

/// Kills the processes that use the most memory, until the rest fit into `limit` bytes.
fn kill_largest(usages: &mut Vec<ProcessUsage>, limit: u64) {
    let over = |usages: &[ProcessUsage]| usages.iter().map(|usage| usage.kilobytes << 10).sum::<u64>() > limit;
    if !over(usages) {
        return;
    }
    // Forked processes share pages. Counting each page once is slow, so it is done only now.
    for ProcessUsage { pid, kilobytes, .. } in usages.iter_mut() {
        let rollup = read(format!("/proc/{pid}/smaps_rollup"));
        *kilobytes = own_memory(&rollup, "Pss_Anon:", "Pss_Shmem:").unwrap_or(*kilobytes);
    }
    usages.sort_unstable_by_key(|usage| usage.kilobytes);
    while over(usages)
        && let Some(largest) = usages.pop()
    {
        largest.cell.record(Breach::Memory);
        kill_process(largest.pid);
    }
}

/// What the cell's live commands, and the children that they have collected, have written to any disk.
pub(super) fn bytes_written(cell: &MonitoredCell) -> u64 {
    commands(cell).into_iter().filter_map(|pid| field(&read(format!("/proc/{pid}/io")), "write_bytes:")).sum()
}

pub(super) fn kill_commands(cell: &MonitoredCell, breach: Breach) {
    cell.record(breach);
    let mut killed = HashSet::new();
    for _ in 0..KILL_ROUNDS {
        let fresh: Vec<u32> = commands(cell).into_iter().filter(|pid| killed.insert(*pid)).collect();
        if fresh.is_empty() {
            return;
        }
        for pid in fresh {
            kill_process(pid);
        }
    }
}

pub(super) fn kill_process(pid: u32) {
    // It may have ended by itself.
    let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
}

fn commands(cell: &MonitoredCell) -> Vec<u32> {
    let mut stack: Vec<(u32, usize)> = cell.inits().into_iter().map(|init| (init, 0)).collect();
    let mut found = Vec::new();
    while let Some((pid, depth)) = stack.pop() {
        if depth >= FIRST_COMMAND_DEPTH {
            found.push(pid);
        }
        for thread in std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = read(thread.path().join("children"));
            stack.extend(children.split_whitespace().filter_map(|child| Some((child.parse().ok()?, depth + 1))));
        }
    }
    found
}

/// The number after `key` in a file such as `/proc/PID/status`.
pub(super) fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}
