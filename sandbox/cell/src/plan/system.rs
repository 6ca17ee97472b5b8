//! The part of the plan that every view shares: programs, libraries, what they need of `/etc`, and devices.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::{
    BIN_DIR, CellPlan, FILES_DIR, GIT_CONFIG, HOST_NAME, INSIDE_ID, Mount, USER_NAME, What, machine, programs,
};

pub(crate) const PROGRAMS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// Where programs are installed with an `etc` of their own.
pub(super) const PREFIXES: [&str; 2] = ["/usr", "/usr/local"];
/// The folder in which runtimes count processors.
pub(crate) const PROCESSORS: &str = "/sys/devices/system/cpu";
pub(crate) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// What programs need of the host's `/etc`. Files that often carry a registry token or a password (`npmrc`, `pip.conf`,
/// Maven's `settings.xml`) are left out on purpose, and `gitconfig` is replaced by its harmless part.
const SETTINGS: &[&str] = &[
    "alternatives",
    "bash.bashrc",
    "ca-certificates",
    "chromium.d",
    "crypto-policies",
    "debian_version",
    "dpkg",
    "fonts",
    "gitattributes",
    "inputrc",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "locale.alias",
    "localtime",
    "manpath.config",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
    "timezone",
];
/// Runtimes whose settings are in a folder named for their version.
const VERSIONED_SETTINGS: &[&str] = &["java", "perl", "php", "python3", "R"];

/// The lists of what is installed.
const PACKAGE_DATABASES: [&str; 3] = ["/var/lib/dpkg", "/var/lib/pacman/local", "/var/lib/rpm"];

/// The folders that are never taken from another root filesystem.
const PRIVATE: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

/// Whether `path` is in the part of the system that every view can read.
pub(crate) fn is_system(path: &Path) -> bool {
    readable().any(|folder| path.starts_with(folder))
}

pub(crate) fn readable() -> impl Iterator<Item = &'static str> {
    PROGRAMS.into_iter().chain(["/etc", "/dev", "/proc", PROCESSORS, BIN_DIR, FILES_DIR])
}

/// The host's own files that a cell may read, whether or not they exist.
pub(crate) fn host_paths() -> Vec<PathBuf> {
    let folders = PROGRAMS.into_iter().chain([PROCESSORS]).chain(PACKAGE_DATABASES);
    folders.map(PathBuf::from).chain(settings_in(Path::new("/etc"))).collect()
}

/// What programs need of the `etc` of each of the [`PREFIXES`], whether or not it exists.
pub(crate) fn local_settings() -> Vec<PathBuf> {
    PREFIXES.iter().flat_map(|prefix| settings_in(&Path::new(prefix).join("etc"))).collect()
}

/// What programs need of a folder such as `/etc`, whether or not it exists.
pub(super) fn settings_in(folder: &Path) -> Vec<PathBuf> {
    let versioned =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).filter(|name| {
            let name = name.to_string_lossy();
            let rest = VERSIONED_SETTINGS.iter().find_map(|prefix| name.strip_prefix(prefix));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
        });
    SETTINGS.iter().map(Into::into).chain(versioned).map(|name| folder.join(name)).collect()
}

pub(crate) fn host_mounts() -> Vec<Mount> {
    host_paths().iter().filter_map(|path| host_mount(path)).collect()
}

/// The mounts of a cell's own root, which shows the host's system. `host` is what [`host_mounts`] gives.
///
/// A cell with another root filesystem has this one too, for its service views.
pub(crate) fn mounts(cell: &CellPlan, host: &[Mount]) -> Vec<Mount> {
    let mut mounts = host.to_vec();
    mounts.push(What::File(cell.git_config.clone()).at(Path::new("/etc").join(GIT_CONFIG)));
    mounts.extend(read_only_settings(cell));
    mounts.extend([
        What::Proc.at("/proc"),
        What::Devices.at("/dev"),
        What::Memory { mode: 0o1777, bytes: cell.memory_bytes() }.at("/dev/shm"),
    ]);
    mounts.extend(machine::kernel_files(cell).chain(programs::mounts(cell)));
    mounts.extend(
        cell.files.iter().map(|(name, content)| What::File(content.clone()).at(Path::new(FILES_DIR).join(name))),
    );
    mounts
}

/// The mounts that show `rootfs` read-only, with our settings in place of its own.
pub(crate) fn read_only_root(cell: &CellPlan, rootfs: &Path) -> io::Result<Vec<Mount>> {
    let own = read_only_settings(cell);
    let taken = own.iter().map(|mount| &mount.target).chain(cell.roots.iter().map(|root| &root.inside));
    let taken: Vec<&Path> = taken.map(PathBuf::as_path).chain(PRIVATE.map(Path::new)).collect();
    let mut mounts = vec![What::Memory { mode: 0o755, bytes: 1 << 20 }.at("/")];
    bind_around(rootfs, Path::new("/"), &taken, &mut mounts)?;
    mounts.extend(own);
    Ok(mounts)
}

fn host_mount(path: &Path) -> Option<Mount> {
    let source = fs::canonicalize(path).ok()?;
    let is_alias = source != path && source.starts_with("/usr");
    Some(if is_alias { What::Link(source) } else { What::Bind { source, writable: false } }.at(path))
}

/// Binds `source` at `target`, but entry by entry wherever something of ours must go beneath it.
fn bind_around(source: &Path, target: &Path, taken: &[&Path], mounts: &mut Vec<Mount>) -> io::Result<()> {
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (source, target, kind) = (entry.path(), target.join(entry.file_name()), entry.file_type()?);
        if taken.contains(&target.as_path()) {
            continue;
        }
        if taken.iter().any(|path| path.starts_with(&target)) {
            if kind.is_dir() {
                bind_around(&source, &target, taken, mounts)?;
            }
        } else if kind.is_symlink() {
            mounts.push(What::Link(fs::read_link(source)?).at(target));
        } else {
            mounts.push(What::Bind { source, writable: false }.at(target));
        }
    }
    Ok(())
}

fn text(path: &str, text: &str) -> Mount {
    What::File(text.as_bytes().into()).at(path)
}

/// The files in `/etc` that describe the cell. `users` and `groups` are the lists that the agent is added to.
pub(super) fn settings(cell: &CellPlan, users: &str, groups: &str) -> Vec<Mount> {
    let (home, id) = (cell.paths.home.display(), INSIDE_ID);
    let agent = format!("{USER_NAME}:x:{id}:{id}:Tollgate agent:{home}:/bin/bash");
    let users = if users.is_empty() { "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false" } else { users };
    let groups = if groups.is_empty() { "root:x:0:\nnogroup:x:65534:" } else { groups };
    vec![
        text("/etc/passwd", &with_entry(users, &agent)),
        text("/etc/group", &with_entry(groups, &format!("{USER_NAME}:x:{id}:"))),
        text("/etc/hosts", &format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n")),
        text("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        text("/etc/resolv.conf", crate::net::RESOLV_CONF),
        // A distribution's own would make `bash -lc` replace the session's PATH.
        text("/etc/profile", ""),
    ]
}

/// A list of users or groups with the agent's `entry` after root's, so that it comes before any other with its id.
fn with_entry(list: &str, entry: &str) -> String {
    let mut lines: Vec<&str> = list.lines().filter(|line| line.split(':').next() != Some(USER_NAME)).collect();
    lines.insert(lines.len().min(1), entry);
    lines.join("\n") + "\n"
}

/// What is added to a system whose files belong to someone else.
fn read_only_settings(cell: &CellPlan) -> Vec<Mount> {
    let mut mounts = settings(cell, "", "");
    // ssh rejects included files whose owner it does not know, and in a user namespace that goes for root's.
    mounts.push(text("/etc/ssh/ssh_config", ""));
    mounts.extend(machine::links(cell));
    mounts
}
