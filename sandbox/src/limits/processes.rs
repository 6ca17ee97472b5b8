//! Finds a cell's commands in `/proc`, to keep the memory and process limits where no cgroup does.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cell::{Breach, Watched};
use super::cgroup::read;
use super::settings::bytes;

pub(super) const INTERVAL: Duration = Duration::from_millis(100);
/// Below the init come its views and their runners, which are ours.
const FIRST_COMMAND_DEPTH: usize = 3;
/// A process can fork between being listed and being killed, so killing takes several rounds.
const KILL_ROUNDS: usize = 16;

/// What all cells together may use, of each thing that no cgroup limits.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
}

struct Reading<'a> {
    cell: &'a Watched,
    pid: u32,
    threads: u64,
    kilobytes: u64,
}

pub(super) fn inspect(cells: &[Arc<Watched>], totals: Totals) {
    let mut each: Vec<Vec<Reading>> = cells.iter().map(|cell| readings(cell)).collect();
    if let Some(total) = totals.processes {
        let threads = |readings: &Vec<Reading>| readings.iter().map(|reading| reading.threads).sum::<u64>();
        let mut left: u64 = each.iter().map(threads).sum();
        each.sort_by_cached_key(|readings| Reverse(threads(readings)));
        each.retain(|readings| {
            let over = readings.first().filter(|first| left > total || threads(readings) > first.cell.limits.processes);
            over.inspect(|first| kill_commands(first.cell, Breach::Processes));
            left -= over.map_or(0, |_| threads(readings));
            over.is_none()
        });
    }
    if let Some(total) = totals.memory_bytes {
        for readings in &mut each {
            shrink(readings, readings.first().map_or(0, |first| bytes(first.cell.limits.memory_mb)));
        }
        shrink(&mut each.into_iter().flatten().collect(), total);
    }
}

fn readings(cell: &Watched) -> Vec<Reading<'_>> {
    let reading = |pid| {
        let status = read(format!("/proc/{pid}/status"));
        let kilobytes = own_memory(&status, "RssAnon:", "RssShmem:").unwrap_or(0);
        Some(Reading { cell, pid, threads: field(&status, "Threads:")?, kilobytes })
    };
    commands(cell).into_iter().filter_map(reading).collect()
}

fn own_memory(text: &str, anonymous: &str, shared: &str) -> Option<u64> {
    Some(field(text, anonymous)? + field(text, shared)?)
}

/// Kills the largest until the rest fit into `limit` bytes.
fn shrink(readings: &mut Vec<Reading>, limit: u64) {
    let over = |readings: &[Reading]| readings.iter().map(|reading| reading.kilobytes << 10).sum::<u64>() > limit;
    if !over(readings) {
        return;
    }
    // Forked processes share pages. Counting each page once is slow, so it is done only now.
    for Reading { pid, kilobytes, .. } in readings.iter_mut() {
        let rollup = read(format!("/proc/{pid}/smaps_rollup"));
        *kilobytes = own_memory(&rollup, "Pss_Anon:", "Pss_Shmem:").unwrap_or(*kilobytes);
    }
    readings.sort_unstable_by_key(|reading| reading.kilobytes);
    while over(readings)
        && let Some(largest) = readings.pop()
    {
        largest.cell.record(Breach::Memory);
        end(largest.pid);
    }
}

/// What the cell's live commands, and the children that they have collected, have written to any disk.
pub(super) fn bytes_written(cell: &Watched) -> u64 {
    commands(cell).into_iter().filter_map(|pid| field(&read(format!("/proc/{pid}/io")), "write_bytes:")).sum()
}

pub(super) fn kill_commands(cell: &Watched, breach: Breach) {
    cell.record(breach);
    let mut killed = HashSet::new();
    for _ in 0..KILL_ROUNDS {
        let fresh: Vec<u32> = commands(cell).into_iter().filter(|pid| killed.insert(*pid)).collect();
        if fresh.is_empty() {
            return;
        }
        fresh.into_iter().for_each(end);
    }
}

pub(super) fn end(pid: u32) {
    // It may have ended by itself.
    let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
}

fn commands(cell: &Watched) -> Vec<u32> {
    let mut stack: Vec<(u32, usize)> = cell.inits().into_iter().map(|init| (init, 0)).collect();
    let mut found = Vec::new();
    while let Some((pid, depth)) = stack.pop() {
        found.extend((depth >= FIRST_COMMAND_DEPTH).then_some(pid));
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
