//! A process for one job on folders as they are on the disk, such as copying or saving a layer.
//!
//! It has no root filesystem of its own, and runs no program. Landlock keeps it to the folders that the job is about.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::{set_dumpable, set_name, set_pdeathsig};
use nix::sys::signal::Signal;
use nix::unistd::{chdir, getegid, geteuid};

use super::{Service, confine};
use crate::error::Step;
use crate::sys::process::become_user;
use crate::wire::{Channel, Reply};

/// Answers one request, from the folder `sessions`. The other paths are relative to that.
pub(super) fn serve(
    sessions: &Path,
    (readable, writable): (Vec<PathBuf>, Vec<PathBuf>),
    user: Option<u32>,
    server: &Channel,
    service: Service,
) -> Reply<()> {
    let _ = set_name(c"tollgate-layers");
    // The folders above may be closed to the cells' user.
    chdir(sessions).step("enter the sessions' folder")?;
    if let Some(user) = user {
        become_user(user).step("give up root")?;
    }
    // On a host without user namespaces, a file that its owner may not read fails the job, by name.
    let overrides_modes = enter_user_namespace().is_ok();
    set_dumpable(false).and_then(|()| set_pdeathsig(Signal::SIGKILL)).step("shield the job")?;
    confine::to_folders(readable, writable, overrides_modes)?;
    server.answer(&Reply::Ok(()), &[]);
    if let Ok((request, fds)) = server.receive_bytes() {
        let _ = server.send_bytes(&service(&request, fds), &[]);
    }
    Ok(())
}

/// Gives this process capabilities over its own user's files, and over no others.
fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    // Only a dumpable process owns its files in /proc.
    set_dumpable(true)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}
