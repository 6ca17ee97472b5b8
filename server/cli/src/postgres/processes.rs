//! Kills a cluster's processes when they do not end by themselves.
//!
//! Each leads a session of its own, so they share no group to signal. A stuck one outlives its postmaster, and keeps the
//! shared memory that the next would need.

use std::{
    fs::{self, File, Metadata},
    os::unix::fs::MetadataExt,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// Kills the processes that both work in a child of the cluster's folder and have the descriptor that we gave them.
pub(super) fn kill_all(folder: &File) {
    let identity = |found: Metadata| (found.dev(), found.ino());
    let Ok(folder) = folder.metadata().map(identity) else { return };
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = process.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let is_folder = |link: &str| fs::metadata(process.path().join(link)).is_ok_and(|it| identity(it) == folder);
        if is_folder("fd/9") && is_folder("cwd/..") {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}
