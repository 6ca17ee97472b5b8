//! What programs expect of any machine besides its programs: places for temporary files and locks, a loopback
//! interface in `/sys`, and a size of memory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{CellPlan, Mount, What};

pub(super) const VAR_TMP: &str = "/var/tmp";

/// The links of a system that cannot be written. Those to `/tmp` give these places its rights, its limit and its
/// lifetime.
const LINKS: [(&str, &str); 5] = [
    ("/etc/mtab", "/proc/self/mounts"),
    ("/run/lock", "/tmp"),
    ("/run/postgresql", "/tmp"),
    ("/var/run", "/run"),
    (VAR_TMP, "/tmp"),
];

/// What the kernel would say of a cell's only network interface.
const LOOPBACK: [(&str, &str); 7] = [
    ("address", "00:00:00:00:00:00"),
    ("carrier", "1"),
    ("flags", "0x9"),
    ("ifindex", "1"),
    ("mtu", "65536"),
    ("operstate", "unknown"),
    ("type", "772"),
];

/// The links, but for those in whose place a host folder must go.
pub(super) fn links(cell: &CellPlan) -> impl Iterator<Item = Mount> {
    let is_free = |(path, _): &(&str, &str)| cell.roots.iter().all(|root| !root.inside.starts_with(path));
    LINKS.into_iter().filter(is_free).map(|(path, to)| What::Link(to.into()).at(path))
}

/// The entries of `/var/tmp` that hold host folders. If there are any, it cannot be a link.
pub(super) fn holders_in_var_tmp(cell: &CellPlan) -> BTreeSet<PathBuf> {
    if cell.writable_system || cell.root_of(Path::new(VAR_TMP), |_| true).is_some() {
        return BTreeSet::new();
    }
    let names = cell.roots.iter().filter_map(|root| root.inside.strip_prefix(VAR_TMP).ok()?.components().next());
    names.map(|name| Path::new(VAR_TMP).join(name)).collect()
}

/// The files that stand for the kernel's. They go on top of `/proc`.
pub(super) fn kernel_files(cell: &CellPlan) -> impl Iterator<Item = Mount> {
    let interface = LOOPBACK.into_iter().map(|(name, value)| {
        What::File(format!("{value}\n").into_bytes().into()).at(Path::new("/sys/class/net/lo").join(name))
    });
    interface.chain([What::Cover(memory_report(cell).into_bytes().into()).at("/proc/meminfo")])
}

/// A `/proc/meminfo` with the session's limit as the machine's memory, since runtimes size their heaps from that.
fn memory_report(cell: &CellPlan) -> String {
    let total = crate::sys::memory_within(cell.limits.memory_mb).totalram >> 10;
    let whole = ["MemTotal", "MemFree", "MemAvailable"].map(|name| (name, total));
    let none = ["Buffers", "Cached", "SwapCached", "Active", "Inactive", "SwapTotal", "SwapFree", "Shmem", "Slab"];
    let lines = whole.into_iter().chain(none.map(|name| (name, 0)));
    lines.map(|(name, kilobytes)| format!("{:<16}{kilobytes:>8} kB\n", format!("{name}:"))).collect()
}
