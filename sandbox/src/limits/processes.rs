//! Finds a cell's commands in `/proc`, to keep the memory and process limits where no cgroup does.

use std::collections::HashSet;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cell::{Breach, Watched, lock};
use super::cgroup::read;

pub(super) const INTERVAL: Duration = Duration::from_millis(100);
/// Below the init come its views and their runners, which are ours.
const FIRST_COMMAND_DEPTH: usize = 3;
/// A process can fork between being listed and being killed, so killing takes several rounds.
const KILL_ROUNDS: usize = 16;

pub(super) fn inspect(cell: &Watched, memory: bool, count: bool) {
    let statuses: Vec<(u32, String)> =
        commands(cell).into_iter().map(|pid| (pid, read(format!("/proc/{pid}/status")))).collect();
    if count && statuses.iter().filter_map(|(_, status)| field(status, "Threads:")).sum::<u64>() > cell.limits.processes
    {
        return kill_commands(cell, Breach::Processes);
    }
    let over =
        |sizes: &[(u64, u32)]| sizes.iter().map(|(kilobytes, _)| kilobytes).sum::<u64>() >> 10 > cell.limits.memory_mb;
    let own = |text: &str, anonymous, shared| Some(field(text, anonymous)? + field(text, shared)?);
    let mut sizes: Vec<(u64, u32)> =
        statuses.iter().filter_map(|(pid, status)| Some((own(status, "RssAnon:", "RssShmem:")?, *pid))).collect();
    if !memory || !over(&sizes) {
        return;
    }
    // Forked processes share pages. Counting each page once is slow, so it is done only now.
    for (size, pid) in &mut sizes {
        *size = own(&read(format!("/proc/{pid}/smaps_rollup")), "Pss_Anon:", "Pss_Shmem:").unwrap_or(*size);
    }
    sizes.sort_unstable();
    while over(&sizes)
        && let Some((_, largest)) = sizes.pop()
    {
        cell.record(Breach::Memory);
        end(largest);
    }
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
    let mut stack: Vec<(u32, usize)> = lock(&cell.inits).iter().map(|init| (*init, 0)).collect();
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
