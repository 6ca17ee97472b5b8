//! Which root supplies each entry of a policy, and which policies a cell refuses.

use std::path::Path;

use super::{CellPlan, Root, RootKind, system};
use crate::backend::{Ability, SandboxType};
use crate::error::{Error, Failure, Result};
use crate::filesystem::{Access, FileSystemPolicy};
use crate::wire::Reply;

/// Refuses what the cell could not enforce, or must not give.
pub(crate) fn check_policy(cell: &CellPlan, policy: &FileSystemPolicy) -> Result<()> {
    if cell.backend == SandboxType::None {
        return Ok(());
    }
    for (path, access) in policy.entries().filter(|(_, access)| *access != Access::None) {
        let root = supplying_root(cell, path, access)?;
        let refuse = |why: &str| Err(Error::Refused(format!("{} {why}", path.display())));
        let is_within = |folders: &[&Path]| root.is_some_and(|root| folders.contains(&root.inside.as_path()));
        let is_hidden = cell.hidden.iter().any(|hidden| {
            // The operator may name a root inside the data directory; a session may not.
            let reaches = |root: &Root| match root.kind {
                RootKind::State => false,
                RootKind::Attached => true,
                _ => hidden.starts_with(&root.inside),
            };
            path.starts_with(hidden) && root.is_some_and(reaches)
        });
        if is_hidden || is_within(&[&cell.paths.store, &cell.paths.journals]) {
            return refuse("belongs to Tollgate itself, and no policy can open it");
        }
        let rehearsed = root.is_none() || is_within(&[&cell.paths.workspace, &cell.paths.home, &cell.paths.tmp]);
        if cell.rehearsal.is_some() && access == Access::Write && !rehearsed {
            return refuse(
                "is writable but outside the workspace, so a rehearsal would not show what is written there",
            );
        }
    }
    if !cell.backend.has(Ability::CarveOuts) && with_hidden(cell, policy).carve_outs().next().is_some() {
        return Err(Error::Unsupported { backend: cell.backend, ability: Ability::CarveOuts });
    }
    Ok(())
}

/// Masks the service's own files wherever the policy would show them.
pub(super) fn with_hidden(cell: &CellPlan, policy: &FileSystemPolicy) -> FileSystemPolicy {
    let mut policy = policy.clone();
    for path in &cell.hidden {
        let shown_by = policy.governing(path).map(|(entry, _)| cell.root_of(entry, |_| true));
        let is_the_hosts = match shown_by {
            Some(Some(root)) => root.kind != RootKind::State,
            _ => cell.rootfs.is_none() && system::PROGRAMS.iter().any(|folder| path.starts_with(folder)),
        };
        if is_the_hosts && (!cell.backend.has_mounts() || cell.source_of(path).exists()) {
            policy.set(path, Access::None);
        }
    }
    policy
}

/// The root that supplies an entry, or `None` for the system.
pub(crate) fn supplying_root<'a>(cell: &'a CellPlan, path: &Path, access: Access) -> Reply<Option<&'a Root>> {
    let refuse = |why: &str| Err(Failure::Refused(format!("{} {why}", path.display())));
    let mut root = cell.root_of(path, |_| true);
    let is_writable_system = cell.writable_system && root.is_none();
    if access == Access::Write && root.is_some_and(|root| root.kind == RootKind::Readable) {
        root = cell.root_of(path, |kind| matches!(kind, RootKind::Attached | RootKind::Grantable));
    }
    match (root, access) {
        (None, Access::Write) if !is_writable_system => {
            refuse("cannot be made writable: it is outside the workspace and sandbox.grantable_roots")
        }
        (None, Access::Read) if !is_base(cell, path) => {
            refuse("cannot be made readable: it is outside the workspace and sandbox.readable_roots")
        }
        (None, Access::None) if ["/proc", "/dev"].iter().any(|needed| path.starts_with(needed)) || path == "/" => {
            refuse("cannot be hidden: the sandbox itself needs it")
        }
        _ => Ok(root),
    }
}

/// Whether `path` is supplied by the cell's root filesystem, when no root covers it.
pub(super) fn is_base(cell: &CellPlan, path: &Path) -> bool {
    cell.rootfs.is_some() || system::is_system(path)
}
