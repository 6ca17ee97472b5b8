//! What goes between an image and a session's own changes to it: the files that make it fit a cell.
//!
//! They are a layer and not mounts, so a package can replace them, as `adduser` does with `/etc/passwd`.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::{CellPlan, Mount, What, system};
use crate::sys::mount::locate;

/// How much is read of an image's list of users or groups.
const MAX_LIST_BYTES: u64 = 1 << 20;

/// The settings with which Debian's packages install under a `sudo` that gives no rights.
const FOR_DPKG: [(&str, &str); 3] = [
    // Apt would give up root for its downloads, and check that it had.
    ("/etc/apt/apt.conf.d/00tollgate", "APT::Sandbox::User \"root\";\n"),
    // To flush a file dpkg opens it again, which only a real root can do if it is read-only.
    ("/etc/dpkg/dpkg.cfg.d/tollgate", "force-unsafe-io\n"),
    // No service starts because it was installed.
    ("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n"),
];

/// The layer's files, as commands name them.
pub(crate) fn fittings(cell: &CellPlan, image: &Path) -> Vec<Mount> {
    let mut mounts = system::settings(cell, &read(image, "/etc/passwd"), &read(image, "/etc/group"));
    mounts.push(What::Link("/proc/self/mounts".into()).at("/etc/mtab"));
    for (path, content) in FOR_DPKG {
        // A folder of this layer would hide a link of the image's.
        let folder = Path::new(path).parent().and_then(|folder| folder.strip_prefix("/").ok());
        let is_folder =
            |folder: &Path| open(image, folder, OFlag::O_DIRECTORY, ResolveFlag::RESOLVE_NO_SYMLINKS).is_some();
        if has(image, "/usr/bin/dpkg") && folder.is_some_and(is_folder) {
            mounts.push(What::Script(content.as_bytes().into()).at(path));
        }
    }
    let usual = ["/run/lock", "/run/postgresql", "/var/tmp"].into_iter().filter(|path| !has(image, path));
    mounts.extend(usual.map(|path| What::Folder.at(path)));
    if !has(image, "/var/run") {
        mounts.push(What::Link("/run".into()).at("/var/run"));
    }
    mounts
}

/// Whether the image has `path`.
pub(super) fn has(image: &Path, path: &str) -> bool {
    open(image, Path::new(path), OFlag::O_PATH, ResolveFlag::empty()).is_some()
}

/// The text of a file of the image's, which is empty if it has none.
fn read(image: &Path, path: &str) -> String {
    let mut bytes = Vec::new();
    if let Some(file) = open(image, Path::new(path), OFlag::O_NONBLOCK, ResolveFlag::empty()) {
        let _ = File::from(file).take(MAX_LIST_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Opens `path` as if the image were the root, so that none of its links leads out of it.
fn open(image: &Path, path: &Path, flags: OFlag, resolve: ResolveFlag) -> Option<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve | ResolveFlag::RESOLVE_IN_ROOT);
    openat2(locate(image).ok()?, path, how).ok()
}
