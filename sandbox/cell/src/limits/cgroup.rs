//! The cgroups that a server makes beneath its own: one for all its cells, and in that one for each group and cell.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::cleanup::{SERVER_CGROUP_PREFIX, remove_at_exit, remove_server_cgroup, remove_stale};
use super::hierarchy::{Controller, Hierarchy, Version, locate};
use super::settings::{Limits, NodeLimits, bytes};

/// The cgroup into which the server moves itself under v2, where a cgroup that hands controllers down may hold no
/// process.
const SERVER_LEAF: &str = "tollgate-server";
const REMEDY: &str = "run the server in a cgroup of its own that it may write, as systemd's Delegate=yes and Docker's \
                      `--security-opt writable-cgroups=true` give";
/// How often a cgroup's processes are moved out, since a container's health check can start another meanwhile.
const MOVE_ROUNDS: usize = 8;

/// The period of a CPU cap, which is also the kernel's default.
const CPU_PERIOD_MICROS: u64 = 100_000;
/// The most that `pids.max` takes as a number.
const MOST_PIDS: u64 = 1 << 22;

/// The number for the next cgroup, so that this process uses no name twice.
static NEXT: AtomicU64 = AtomicU64::new(0);

/// The server's cgroups in every hierarchy that it can use.
pub(super) struct Cgroups {
    server_cgroups: Vec<ServerCgroup>,
    shortfalls: Vec<String>,
}

/// The server's cgroup for all its cells, in one hierarchy.
struct ServerCgroup {
    hierarchy: Hierarchy,
    path: PathBuf,
    /// A lock that tells other servers that the owner is alive, whatever PID namespace they are in.
    _lock: File,
}

/// The cgroups of one cell, or of one group of cells.
#[derive(Default)]
pub(super) struct CellCgroups {
    /// In each hierarchy, with `own` as its folder there.
    folders: Vec<Hierarchy>,
    counters: Vec<(Controller, File, &'static str)>,
}

impl Cgroups {
    pub fn create(node: &NodeLimits) -> Self {
        let mut cgroups = Self { server_cgroups: Vec::new(), shortfalls: Vec::new() };
        if !node.cgroups {
            return cgroups;
        }
        let mut causes = Vec::new();
        for hierarchy in own_cgroups() {
            let controllers = hierarchy.controllers.clone();
            match ServerCgroup::create(hierarchy, node) {
                Ok(cgroup) => cgroups.server_cgroups.push(cgroup),
                Err(error) => causes.extend(controllers.into_iter().map(|controller| (controller, error.to_string()))),
            }
        }
        let shortfall = |controller: Controller| {
            let cause = causes.iter().find(|(failed, _)| *failed == controller);
            let cause = cause.map_or("no cgroup offers it", |(_, cause)| cause);
            format!("the {} limit is only monitored: {cause}; {REMEDY}", controller.name())
        };
        cgroups.shortfalls =
            Controller::ALL.into_iter().filter(|controller| !cgroups.has(*controller)).map(shortfall).collect();
        cgroups
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.server_cgroups.iter().any(|cgroup| cgroup.hierarchy.controllers.contains(&controller))
    }

    pub fn shortfalls(&self) -> &[String] {
        &self.shortfalls
    }

    /// Makes empty cgroups directly beneath the server's.
    pub fn add(&self, kind: &str) -> io::Result<CellCgroups> {
        CellCgroups::create(self.server_cgroups.iter().map(|cgroup| (&cgroup.hierarchy, &*cgroup.path)), kind)
    }
}

impl ServerCgroup {
    fn create(mut hierarchy: Hierarchy, node: &NodeLimits) -> io::Result<Self> {
        let (version, own) = (hierarchy.version, hierarchy.own.clone());
        // Held until our own lock is, so that a server starting beside us does not take the new cgroup for a stale one.
        let starting = File::open(&own).map_err(write_error(&own))?;
        starting.lock()?;
        if version == Version::V2 {
            let offered = read(own.join("cgroup.controllers"));
            hierarchy.controllers.retain(|controller| offered.split_whitespace().any(|name| name == controller.name()));
            delegate(&own, &hierarchy.controllers)?;
        }
        remove_stale(&own);
        let path =
            own.join(format!("{SERVER_CGROUP_PREFIX}{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).map_err(write_error(&path))?;
        remove_at_exit(&path);
        let lock = File::open(&path)?;
        lock.lock()?;
        let cgroup = Self { hierarchy, path, _lock: lock };
        for controller in &cgroup.hierarchy.controllers {
            if let Some(value) = node_limit(node, *controller) {
                set_limit(&cgroup.path, *controller, version, value)?;
            }
        }
        if version == Version::V2 {
            enable(&cgroup.path, &cgroup.hierarchy.controllers)?;
        }
        Ok(cgroup)
    }
}

impl Drop for ServerCgroup {
    fn drop(&mut self) {
        remove_server_cgroup(&self.path);
    }
}

impl CellCgroups {
    fn create<'a>(parents: impl Iterator<Item = (&'a Hierarchy, &'a Path)>, kind: &str) -> io::Result<Self> {
        let name = format!("{kind}-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut made = Self::default();
        for (hierarchy, parent) in parents {
            let own = parent.join(&name);
            fs::create_dir(&own).map_err(write_error(&own))?;
            made.folders.push(Hierarchy { own, ..hierarchy.clone() });
        }
        Ok(made)
    }

    /// Makes empty cgroups beneath these.
    pub fn add(&self, kind: &str) -> io::Result<Self> {
        Self::create(self.folders.iter().map(|folder| (folder, &*folder.own)), kind)
    }

    /// Lets the cgroups beneath these have limits. Under v2, these can then hold no process themselves.
    pub fn hand_down(&self) -> io::Result<()> {
        let mut unified = self.folders.iter().filter(|folder| folder.version == Version::V2);
        unified.try_for_each(|folder| enable(&folder.own, &folder.controllers))
    }

    fn folder(&self, controller: Controller) -> Option<&Hierarchy> {
        self.folders.iter().find(|folder| folder.controllers.contains(&controller))
    }

    fn set(&self, controller: Controller, value: u64) -> io::Result<()> {
        self.folder(controller).map_or(Ok(()), |folder| set_limit(&folder.own, controller, folder.version, value))
    }

    /// Sets every limit that can be set, and returns the first failure. Under v1, a memory limit below what is in use
    /// is one.
    pub fn set_limits(&self, limits: &Limits) -> io::Result<()> {
        self.set(Controller::Memory, bytes(limits.memory_mb))
            .and(self.limit_processes(limits.processes))
            .and(self.weigh(limits.cpu_weight))
            .and(limits.cpu_percent.map_or(Ok(()), |percent| self.cap_cpu(percent)))
    }

    /// Starts to count how often a cell hits its limits.
    pub fn open_counters(&mut self) -> io::Result<()> {
        for Hierarchy { version, own, controllers } in &self.folders {
            for controller in controllers {
                if let Some((file, key)) = controller.counter(*version) {
                    self.counters.push((*controller, File::open(own.join(file))?, key));
                }
            }
        }
        Ok(())
    }

    pub fn limit_processes(&self, most: u64) -> io::Result<()> {
        self.set(Controller::Pids, most.min(MOST_PIDS))
    }

    pub fn weigh(&self, cpu_weight: u64) -> io::Result<()> {
        let is_v1 = self.folder(Controller::Cpu).is_some_and(|folder| folder.version == Version::V1);
        self.set(Controller::Cpu, if is_v1 { cpu_weight * 1024 / 100 } else { cpu_weight })
    }

    fn cap_cpu(&self, percent: u64) -> io::Result<()> {
        let folder = self.folder(Controller::Cpu).ok_or_else(|| io::Error::other(super::NO_CPU_CAP))?;
        let micros = percent * CPU_PERIOD_MICROS / 100;
        if folder.version == Version::V2 {
            return write(&folder.own.join("cpu.max"), &format!("{micros} {CPU_PERIOD_MICROS}"));
        }
        match write(&folder.own.join("cpu.cfs_quota_us"), &micros.to_string()) {
            // Version 1 refuses a cap above that of an enclosing cgroup, and the lower one holds.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            written => written,
        }
    }

    /// How many processes and threads are in these cgroups and beneath them, if the kernel counts that.
    pub fn processes(&self) -> Option<u64> {
        read(self.folder(Controller::Pids)?.own.join("pids.current")).trim().parse().ok()
    }

    /// The files to which a process writes `0` to join. Moving one thread by v1's `tasks` takes no global lock, and
    /// so does not wait for an RCU grace period.
    pub fn entry(&self) -> io::Result<Vec<OwnedFd>> {
        let open = |Hierarchy { version, own, .. }: &Hierarchy| {
            let file = own.join(if *version == Version::V1 { "tasks" } else { "cgroup.procs" });
            File::options().write(true).open(&file).map(OwnedFd::from).map_err(write_error(&file))
        };
        self.folders.iter().map(open).collect()
    }

    /// How often the cell has hit the controller's limit.
    pub fn count(&self, controller: Controller) -> u64 {
        let read = |(_, file, key): &(Controller, File, &str)| {
            let mut buffer = [0; 256];
            let length = file.read_at(&mut buffer, 0).ok()?;
            str::from_utf8(&buffer[..length]).ok()?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        self.counters.iter().find(|counter| counter.0 == controller).and_then(read).unwrap_or(0)
    }

    /// Removes the cgroups, and returns `false` if processes remain in one.
    pub fn remove(&mut self) -> bool {
        self.counters.clear();
        self.folders
            .retain(|folder| fs::remove_dir(&folder.own).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy));
        self.folders.is_empty()
    }
}

impl Drop for CellCgroups {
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

/// Hands v2 controllers down from the server's cgroup, which must then hold no process. The server steps out if it is
/// alone there. In a container it takes along the others, such as the container's init.
fn delegate(own: &Path, controllers: &[Controller]) -> io::Result<()> {
    if controllers.is_empty() {
        return Err(io::Error::other(format!("{} is not given the controller", own.display())));
    }
    let leaf = own.join(SERVER_LEAF);
    for _ in 0..MOVE_ROUNDS {
        let members = read(own.join("cgroup.procs"));
        let is_alone = members.trim() == std::process::id().to_string();
        if members.is_empty() || !(is_alone || is_a_containers_root(own)) {
            break;
        }
        fs::create_dir_all(&leaf).map_err(write_error(&leaf))?;
        for pid in members.lines() {
            // It may have ended. If it stays, `enable` fails.
            let _ = write(&leaf.join("cgroup.procs"), pid);
        }
    }
    enable(own, controllers)
}

/// Whether a v2 cgroup is the topmost that is mounted, but not the machine's root, which has no `cgroup.type`.
fn is_a_containers_root(cgroup: &Path) -> bool {
    cgroup.join("cgroup.type").exists() && !cgroup.join("../cgroup.procs").exists()
}

fn enable(folder: &Path, controllers: &[Controller]) -> io::Result<()> {
    let names: Vec<String> = controllers.iter().map(|controller| format!("+{}", controller.name())).collect();
    write(&folder.join("cgroup.subtree_control"), &names.join(" "))
}

/// The cgroups that this process was given, also if it has since stepped out of them or was started beside a server.
fn own_cgroups() -> Vec<Hierarchy> {
    let mut found = locate(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
    for Hierarchy { own, .. } in &mut found {
        if own.ends_with(SERVER_LEAF) {
            own.pop();
        }
    }
    found
}

/// The lowest limit among the server's cgroup and those above it, and the cgroup that has it.
pub(super) fn tightest(controller: Controller) -> Option<(u64, Hierarchy)> {
    let hierarchy = own_cgroups().into_iter().find(|hierarchy| hierarchy.controllers.contains(&controller))?;
    let cgroups = hierarchy.own.ancestors().take_while(|folder| folder.join("cgroup.procs").exists());
    let limits = cgroups.map(|folder| (number(folder.join(controller.limit_file(hierarchy.version))), folder));
    let (limit, own) = limits.min().map(|(limit, folder)| (limit, folder.to_owned()))?;
    Some((limit, Hierarchy { own, ..hierarchy }))
}

/// What all cells together may use. Unless set, it is a part of what the host and the server's own cgroups allow.
pub(super) fn node_limit(node: &NodeLimits, controller: Controller) -> Option<u64> {
    let ours = |host: u64| tightest(controller).map_or(host, |(limit, _)| limit.min(host));
    match controller {
        Controller::Memory => Some(node.memory_mb.map_or_else(|| ours(host_memory()) / 5 * 4, bytes)),
        Controller::Pids => Some(node.processes.unwrap_or_else(|| ours(host_processes()) / 2)),
        Controller::Cpu => None,
    }
}

pub(super) fn host_memory() -> u64 {
    super::processes::field(&read("/proc/meminfo"), "MemTotal:").map_or(u64::MAX, |kilobytes| kilobytes << 10)
}

fn host_processes() -> u64 {
    number("/proc/sys/kernel/pid_max").min(number("/proc/sys/kernel/threads-max"))
}

/// Reads a limit from a file. A missing file, or `max`, is no limit.
fn number(file: impl AsRef<Path>) -> u64 {
    read(file).trim().parse().unwrap_or(u64::MAX)
}

pub(super) fn read(file: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    let opened = File::options().write(true).open(file);
    opened.and_then(|mut opened| io::Write::write_all(&mut opened, text.as_bytes())).map_err(write_error(file))
}

fn write_error(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}
