//! Carries out a command's rename of a folder on an overlay, which the kernel refuses if a lower layer has that folder.
//!
//! Each runs in a child of the init, among the caller's own mounts and with no capability. So it can do only what the
//! caller could, and a read-only or pinned folder stays so.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns};
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags, openat2, renameat_with};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;
use tollgate_patch::Transaction;

use crate::net::FolderRename;
use crate::plan::CellPlan;
use crate::spec::ViewKind;
use crate::sys::mount::{identify, identify_fd, make_folder};
use crate::sys::process::keep_capabilities;
use crate::sys::seccomp::Answer;

pub(super) fn carry_out(cell: &CellPlan, rename: &FolderRename) {
    rename.call.answer(match prepare(cell, rename) {
        Ok(answer) => answer,
        Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            Answer::Done(Err(nix::errno::Errno::ENOSPC))
        }
        // The kernel then gives the caller its own reason.
        Err(_) => Answer::Proceed,
    });
}

fn prepare(cell: &CellPlan, rename: &FolderRename) -> io::Result<Answer> {
    // No command's view has the journal, so it is reached by its descriptor.
    let journal = make_folder(&cell.source_of(&cell.paths.journal(ViewKind::Normal)))?;
    setns(&rename.mounts, CloneFlags::CLONE_NEWNS)?;
    keep_capabilities(CapabilitySet::empty())?;
    let (from, to) = (Named::open(&rename.from)?, Named::open(&rename.to)?);
    let flags = RenameFlags::from_bits_retain(rename.flags);
    // An overlay answers `EXDEV` only after every other check has passed.
    match renameat_with(&from.parent, from.name, &to.parent, to.name, flags) {
        Ok(()) => return Ok(Answer::Done(Ok(()))),
        Err(Errno::XDEV) if identify_fd(&from.parent)?.mount == identify_fd(&to.parent)?.mount => {}
        Err(error) => return Err(error.into()),
    }
    for moved in [&from].into_iter().chain(flags.contains(RenameFlags::EXCHANGE).then_some(&to)) {
        if identify(&moved.parent, moved.name.as_ref())?.is_folder {
            let path = std::fs::read_link(path_of(&moved.parent))?.join(moved.name);
            let made = Transaction::begin(&path_of(&journal)).and_then(|change| change.make_movable(&path));
            made.map_err(|error| error.source)?;
        }
    }
    Ok(Answer::Proceed)
}

/// A name in an open folder.
struct Named<'a> {
    parent: OwnedFd,
    name: &'a OsStr,
}

impl<'a> Named<'a> {
    fn open(path: &'a Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        // A link to `/proc/self/fd` would lead to this process's descriptors, and through them out of the view.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { parent: openat2(CWD, parent, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?, name })
    }
}

fn path_of(fd: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}
