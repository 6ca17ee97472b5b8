//! The cgroups that a server makes beneath its own: one for all its cells, and one in that for each.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::cleanup::{TRUNK_PREFIX, remove_at_exit, remove_trunk, sweep};
use super::hierarchy::{Controller, Hierarchy, Version, locate};
use super::settings::{Limits, NodeLimits, bytes};

/// Where the server moves itself under v2, which keeps processes and controlled children apart.
const SERVER_LEAF: &str = "tollgate-server";
const CURE: &str = "run the server in a cgroup of its own that it may write, as systemd's Delegate=yes gives";

/// Numbers cgroups, so that no name is used twice by this process.
static NEXT: AtomicU64 = AtomicU64::new(0);

pub(super) struct Tree {
    trunks: Vec<Trunk>,
    shortfalls: Vec<String>,
}

/// The server's cgroup for all its cells, in one hierarchy.
struct Trunk {
    hierarchy: Hierarchy,
    path: PathBuf,
    /// Tells other servers that the owner lives, whatever PID namespace they are in.
    _lock: File,
}

/// One cell's cgroups.
#[derive(Default)]
pub(super) struct Branch {
    folders: Vec<(Version, PathBuf)>,
    counters: Vec<(Controller, File, &'static str)>,
}

impl Tree {
    pub fn plant(node: &NodeLimits) -> Self {
        let mut tree = Self { trunks: Vec::new(), shortfalls: Vec::new() };
        if !node.cgroups {
            return tree;
        }
        let mut causes = Vec::new();
        for hierarchy in own_cgroups() {
            let controllers = hierarchy.controllers.clone();
            match Trunk::plant(hierarchy, node) {
                Ok(trunk) => tree.trunks.push(trunk),
                Err(error) => causes.extend(controllers.into_iter().map(|controller| (controller, error.to_string()))),
            }
        }
        let shortfall = |controller: Controller| {
            let cause = causes.iter().find(|(failed, _)| *failed == controller);
            let cause = cause.map_or("no cgroup offers it", |(_, cause)| cause);
            format!("the {} limit is only monitored: {cause}; {CURE}", controller.name())
        };
        tree.shortfalls =
            Controller::ALL.into_iter().filter(|controller| !tree.has(*controller)).map(shortfall).collect();
        tree
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.trunks.iter().any(|trunk| trunk.hierarchy.controllers.contains(&controller))
    }

    pub fn shortfalls(&self) -> &[String] {
        &self.shortfalls
    }

    pub fn branch(&self, limits: &Limits) -> io::Result<Branch> {
        let name = format!("cell-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut branch = Branch::default();
        for Trunk { hierarchy: Hierarchy { version, controllers, .. }, path, .. } in &self.trunks {
            let folder = path.join(&name);
            fs::create_dir(&folder).map_err(naming(&folder))?;
            branch.folders.push((*version, folder.clone()));
            for controller in controllers {
                let value = match (controller, version) {
                    (Controller::Memory, _) => bytes(limits.memory_mb),
                    (Controller::Pids, _) => limits.processes,
                    (Controller::Cpu, Version::V1) => limits.cpu_weight * 1024 / 100,
                    (Controller::Cpu, Version::V2) => limits.cpu_weight,
                };
                set_limit(&folder, *controller, *version, value)?;
                if let Some((file, key)) = controller.counter(*version) {
                    branch.counters.push((*controller, File::open(folder.join(file))?, key));
                }
            }
        }
        Ok(branch)
    }
}

impl Trunk {
    fn plant(mut hierarchy: Hierarchy, node: &NodeLimits) -> io::Result<Self> {
        let (version, own) = (hierarchy.version, hierarchy.own.clone());
        // Held until our own lock is, so that a server starting beside us does not take the new cgroup for a stale one.
        let starting = File::open(&own).map_err(naming(&own))?;
        starting.lock()?;
        if version == Version::V2 {
            let offered = read(own.join("cgroup.controllers"));
            hierarchy.controllers.retain(|controller| offered.split_whitespace().any(|name| name == controller.name()));
            delegate(&own, &hierarchy.controllers)?;
        }
        sweep(&own);
        let path = own.join(format!("{TRUNK_PREFIX}{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).map_err(naming(&path))?;
        remove_at_exit(&path);
        let lock = File::open(&path)?;
        lock.lock()?;
        let trunk = Self { hierarchy, path, _lock: lock };
        for controller in &trunk.hierarchy.controllers {
            if let Some(value) = node_limit(node, *controller) {
                set_limit(&trunk.path, *controller, version, value)?;
            }
        }
        if version == Version::V2 {
            enable(&trunk.path, &trunk.hierarchy.controllers)?;
        }
        Ok(trunk)
    }
}

impl Drop for Trunk {
    fn drop(&mut self) {
        remove_trunk(&self.path);
    }
}

impl Branch {
    /// The files to which a process writes `0` to join. Moving one thread by v1's `tasks` takes no global lock, and
    /// so does not wait for an RCU grace period.
    pub fn entry(&self) -> io::Result<Vec<OwnedFd>> {
        let open = |(version, folder): &(Version, PathBuf)| {
            let file = folder.join(if *version == Version::V1 { "tasks" } else { "cgroup.procs" });
            File::options().write(true).open(&file).map(OwnedFd::from).map_err(naming(&file))
        };
        self.folders.iter().map(open).collect()
    }

    /// How often the controller's limit has bitten.
    pub fn count(&self, controller: Controller) -> u64 {
        let read = |(_, file, key): &(Controller, File, &str)| {
            let mut buffer = [0; 256];
            let length = file.read_at(&mut buffer, 0).ok()?;
            str::from_utf8(&buffer[..length]).ok()?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        self.counters.iter().find(|counter| counter.0 == controller).and_then(read).unwrap_or(0)
    }

    /// Returns false while processes remain.
    pub fn remove(&mut self) -> bool {
        self.counters.clear();
        self.folders
            .retain(|(_, folder)| fs::remove_dir(folder).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy));
        self.folders.is_empty()
    }
}

impl Drop for Branch {
    fn drop(&mut self) {
        self.remove();
    }
}

fn set_limit(folder: &Path, controller: Controller, version: Version, value: u64) -> io::Result<()> {
    write(&folder.join(controller.limit_file(version)), &value.to_string())?;
    // Otherwise a runaway command would fill the swap before it is killed. Hosts that do not count swap lack the file.
    let (file, swap) = match (controller, version) {
        (Controller::Memory, Version::V1) => ("memory.memsw.limit_in_bytes", value),
        (Controller::Memory, Version::V2) => ("memory.swap.max", 0),
        _ => return Ok(()),
    };
    match write(&folder.join(file), &swap.to_string()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        written => written,
    }
}

/// Hands v2 controllers down from the server's cgroup, stepping out of it if it is the only process there.
fn delegate(own: &Path, controllers: &[Controller]) -> io::Result<()> {
    if controllers.is_empty() {
        return Err(io::Error::other(format!("{} is not given the controller", own.display())));
    }
    if read(own.join("cgroup.procs")).trim() == std::process::id().to_string() {
        let leaf = own.join(SERVER_LEAF);
        fs::create_dir_all(&leaf).map_err(naming(&leaf))?;
        write(&leaf.join("cgroup.procs"), "0")?;
    }
    enable(own, controllers)
}

fn enable(folder: &Path, controllers: &[Controller]) -> io::Result<()> {
    let names: Vec<String> = controllers.iter().map(|controller| format!("+{}", controller.name())).collect();
    write(&folder.join("cgroup.subtree_control"), &names.join(" "))
}

fn own_cgroups() -> Vec<Hierarchy> {
    locate(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
}

/// What all cells together may use. Unless set, it is a part of what the host and the server's own cgroup allow.
pub(super) fn node_limit(node: &NodeLimits, controller: Controller) -> Option<u64> {
    let ours = |host: u64| {
        let allowed = |Hierarchy { version, own, .. }| {
            let own = if own.ends_with(SERVER_LEAF) { own.with_file_name("") } else { own };
            number(own.join(controller.limit_file(version)))
        };
        own_cgroups().into_iter().map(allowed).fold(host, u64::min)
    };
    match controller {
        Controller::Memory => Some(node.memory_mb.map_or_else(|| ours(host_memory()) / 5 * 4, bytes)),
        Controller::Pids => Some(node.processes.unwrap_or_else(|| ours(host_processes()) / 2)),
        Controller::Cpu => None,
    }
}

fn host_memory() -> u64 {
    super::processes::field(&read("/proc/meminfo"), "MemTotal:").map_or(u64::MAX, |kilobytes| kilobytes << 10)
}

fn host_processes() -> u64 {
    number("/proc/sys/kernel/pid_max").min(number("/proc/sys/kernel/threads-max"))
}

/// A missing file, or `max`, is no limit.
fn number(file: impl AsRef<Path>) -> u64 {
    read(file).trim().parse().unwrap_or(u64::MAX)
}

pub(super) fn read(file: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    let opened = File::options().write(true).open(file);
    opened.and_then(|mut opened| io::Write::write_all(&mut opened, text.as_bytes())).map_err(naming(file))
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}
