//! Mounts a session's folders over its frozen layers.
//!
//! Paths here are relative to the folder of state folders, which must be the current one.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::mount::{MsFlags, mount};

use super::{empty, mounts};
use crate::error::Step;
use crate::plan::{CellPlan, RootKind};
use crate::stack::folders_of;
use crate::sys::mount::make_folder;
use crate::wire::Reply;

/// How long a cell waits for the session's previous one to end.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Replaces the first two `trees`, the workspace and `HOME`, with their overlays. Returns a read-only tree of the
/// workspace as a fork began with it.
pub(super) fn cover(cell: &CellPlan, trees: &mut [OwnedFd]) -> Reply<Option<OwnedFd>> {
    if cell.writes_over_layers() {
        lock(&own_folder(cell, "work")).step("have the workspace to this cell alone")?;
    }
    for ((tree, root), part) in trees.iter_mut().zip(&cell.roots).zip(["workspace", "home"]) {
        let lower = lower_folders(cell, part);
        if root.kind == RootKind::State && !lower.is_empty() {
            *tree = open_over(cell, part, lower)?;
        }
    }
    if cell.rehearsal.is_some() || cell.stack.start.is_empty() {
        return Ok(None);
    }
    // An overlay with no upper folder needs two lower ones.
    let (mut lower, place) =
        (folders_of(Path::new(""), &cell.stack.start, "workspace"), own_folder(cell, "work/start"));
    lower.push(place.clone());
    make_folder(&place).and_then(|_| overlay(&place, &lower, None)).step("mount the fork's starting point")?;
    mounts::open(&place, false).map(Some)
}

/// The folders called `part` in the session's layers, newest first.
fn lower_folders(cell: &CellPlan, part: &str) -> Vec<PathBuf> {
    folders_of(Path::new(""), &cell.stack.layers, part)
}

/// Opens an overlay of the session's folder `part` over `lower`. A rehearsal's cell gets one that is read-only, since
/// the session's own cell is writing through another.
fn open_over(cell: &CellPlan, part: &str, mut lower: Vec<PathBuf>) -> Reply<OwnedFd> {
    let (own, work) = (own_folder(cell, part), own_folder(cell, "work").join(part));
    let mounted = if cell.rehearsal.is_some() {
        lower.insert(0, own.clone());
        overlay(&own, &lower, None)
    } else {
        overlay(&own, &lower, Some(&Writes { upper: own.clone(), work }))
    };
    mounted.step(format_args!("mount the layers of {part}"))?;
    mounts::open(&own, true)
}

fn own_folder(cell: &CellPlan, name: &str) -> PathBuf {
    Path::new(cell.state.file_name().unwrap_or_default()).join(name)
}

/// Where an overlay keeps what is written to it.
pub(super) struct Writes {
    pub upper: PathBuf,
    pub work: PathBuf,
}

/// Mounts an overlay of the `lower` folders, topmost first, at `place`.
pub(super) fn overlay(place: &Path, lower: &[PathBuf], writes: Option<&Writes>) -> io::Result<()> {
    let lower: Vec<_> = lower.iter().map(|folder| folder.to_string_lossy()).collect();
    let mut options = format!("lowerdir={},userxattr,index=off", lower.join(":"));
    if let Some(Writes { upper, work }) = writes {
        // Without `volatile`, each first write to a file would wait for the disk, and unmounting would sync all of it.
        // Such a mount leaves a mark in its work folder, which would refuse the next.
        make_folder(work)?;
        empty::empty(work)?;
        options += &format!(",upperdir={},workdir={},volatile", upper.display(), work.display());
    }
    Ok(mount(Some("overlay"), place, Some("overlay"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options.as_str()))?)
}

/// Locks a folder until this process ends. Two overlays that write to one folder would corrupt each other.
fn lock(folder: &Path) -> io::Result<()> {
    let (folder, started) = (File::open(folder)?, Instant::now());
    loop {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(1));
            }
            locked => {
                locked?;
                let _stays_open = folder.into_raw_fd();
                return Ok(());
            }
        }
    }
}
