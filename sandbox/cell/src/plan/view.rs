//! Turns a view's filesystem policy into mounts. It looks at the files, so it runs in a helper, never in the server.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::check::{is_base, supplying_root, with_hidden};
use super::{CellPlan, Mount, Root, RootKind, SCRATCH_DIR, What, machine, system, withheld};
use crate::backend::{Ability, SandboxType};
use crate::error::{Error, Failure, Step};
use crate::filesystem::{Access, FileSystemPolicy};
use crate::spec::ViewKind;
use crate::sys::mount::{Identity, identify_fd, locate, make_folder, mount_point};
use crate::wire::{Reply, ViewPlan};

const MAX_LINKS: usize = 40;

/// What must be true of a finished view before anything runs in it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Expected {
    /// Each mount point, and the file that was to be bound there.
    pub mounts: Vec<(PathBuf, Option<Identity>)>,
    /// Links that lead to carve-outs.
    pub links: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// If the system can be written: the host's folders in it that cannot.
    pub system_except: Option<Vec<PathBuf>>,
}

/// An entry that needs a mount of its own.
struct Layer<'a> {
    access: Access,
    /// The root that supplies it, or `None` for the system.
    root: Option<&'a Root>,
    source: PathBuf,
    identity: Identity,
    /// Folders and links beneath it that must not be renamed.
    pins: BTreeSet<PathBuf>,
}

type Layers<'a> = BTreeMap<PathBuf, Layer<'a>>;

pub(crate) fn mounts(cell: &CellPlan, view: &ViewPlan) -> Reply<(Vec<Mount>, Expected)> {
    let (mut policy, withheld) = (with_hidden(cell, &view.policy), withheld::paths(cell));
    withheld::remove_from(&mut policy, cell, &withheld);
    let (policy, links) = follow_links(cell, policy)?;
    let writes_system = policy.access("/") == Access::Write;
    let mut layers = layers(cell, &policy, if writes_system { Access::Write } else { Access::Read })?;
    let fixed: Vec<PathBuf> =
        layers.keys().filter_map(|path| path.parent().map(Into::into)).chain(links.clone()).collect();
    for path in fixed {
        pin(&mut layers, &path);
    }
    let rebuilt = add_folders_of_hidden_files(cell, &mut layers);
    let (mut mounts, mut seals, mut expected) = (Vec::new(), Vec::new(), Expected { links, ..Expected::default() });
    let holders = machine::holders_in_var_tmp(cell);
    if !holders.is_empty() && view.kind != ViewKind::ReadOnly {
        // Here `/var/tmp` is the view's own, but for the ways to host folders, which must not take their writes.
        mounts.push(What::Memory { mode: 0o1777, bytes: cell.memory_bytes() }.at(machine::VAR_TMP));
        expected.writable.push(machine::VAR_TMP.into());
        for holder in holders.into_iter().filter(|holder| !layers.contains_key(holder)) {
            let mode = if cell.root_of(&holder, |_| true).is_some() { 0o111 } else { 0o755 };
            mounts.push(What::Memory { mode, bytes: 1 << 20 }.at(&holder));
            seals.push(What::Seal.at(holder));
        }
    }
    if writes_system {
        let is_hosts = |layer: &Layer| layer.root.is_some_and(|root| root.kind != RootKind::State);
        let read_only = layers.iter().filter(|(_, layer)| layer.access == Access::Read && is_hosts(layer));
        let is_in_work =
            |path: &Path| cell.work_roots().iter().any(|root| path.starts_with(&root.inside) && path != root.inside);
        expected.system_except =
            Some(read_only.map(|(path, _)| path.clone()).filter(|path| !is_in_work(path)).collect());
    }
    for (path, layer) in layers {
        if let Some(entries) = rebuilt.get(&path) {
            mounts.push(What::Memory { mode: 0o755, bytes: 1 << 20 }.at(&path));
            mounts.extend(entries.iter().cloned());
            seals.push(What::Seal.at(&path));
            expected.mounts.push((path, None));
            continue;
        }
        let bind = |source: PathBuf| What::Bind { source, writable: layer.access == Access::Write };
        match layer.access {
            Access::None if layer.identity.is_folder => {
                mounts.push(What::Memory { mode: 0o111, bytes: 4096 }.at(&path));
                seals.push(What::Seal.at(&path));
            }
            // Some package managers give up if their settings exist and cannot be read.
            Access::None if withheld.contains(&path) => mounts.push(What::EmptyFile.at(&path)),
            Access::None => mounts.push(What::MaskFile.at(&path)),
            _ => mounts.push(bind(layer.source.clone()).at(&path)),
        }
        if let Some(root) = layer.root
            && !layer.pins.is_empty()
        {
            // A mount point cannot be renamed, even through another mount of its folder. So the pins are covered again,
            // and files still move freely between a pinned folder and its neighbours.
            mounts.extend(layer.pins.iter().rev().map(|pin| bind(root.source_of(pin)).at(pin)));
            mounts.push(bind(layer.source.clone()).at(&path));
        }
        if layer.access == Access::Write {
            expected.writable.push(path.clone());
        }
        expected.mounts.push((path, (layer.access != Access::None).then_some(layer.identity)));
    }
    if matches!(view.kind, ViewKind::ReadOnly | ViewKind::Widened) {
        mounts.push(What::Memory { mode: 0o700, bytes: cell.memory_bytes() }.at(SCRATCH_DIR));
    }
    if view.kind == ViewKind::ReadOnly {
        seals.push(What::Seal.at("/dev/shm"));
    }
    mounts.extend(seals);
    Ok((mounts, expected))
}

/// Moves each entry that leads through a link to the link's target, and lists those links.
fn follow_links(cell: &CellPlan, given: FileSystemPolicy) -> Reply<(FileSystemPolicy, Vec<PathBuf>)> {
    let (mut policy, mut pinned, mut moved) = (given.clone(), Vec::new(), Vec::new());
    for (path, access) in given.entries() {
        let in_system = supplying_root(cell, path, access)?.is_none();
        if access == given.around(path) || (in_system && access == Access::Read) {
            continue;
        }
        let (real, links) = resolve(cell, path).step(format_args!("follow {}", path.display()))?;
        if !links.is_empty() {
            policy.remove(path);
            pinned.extend(links.into_iter().filter(|link| given.around(link) != Access::None));
            moved.push((path, real, access));
        }
    }
    for (path, real, access) in moved {
        // A command may have planted the link, so following it can take rights away but never add any.
        let there = policy.access(&real);
        if access < there {
            policy.set(real, access);
        } else if access == Access::Write && there != access {
            let (path, real) = (path.display(), real.display());
            return Err(Failure::Refused(format!("{path} cannot be made writable: it is a link to {real}; name that")));
        }
    }
    if cell.backend == SandboxType::Bubblewrap && pinned.iter().any(|link| policy.access(link) == Access::Write) {
        let lack = Error::Unsupported { backend: cell.backend, ability: Ability::SymlinkCarveOuts };
        return Err(Failure::Refused(format!("{}: {lack}", pinned[0].display())));
    }
    Ok((policy, pinned))
}

/// Follows `path` as a command would, and returns where it ends and the links on the way.
fn resolve(cell: &CellPlan, path: &Path) -> io::Result<(PathBuf, Vec<PathBuf>)> {
    let (mut real, mut links, mut rest) = (PathBuf::from("/"), Vec::new(), path.to_path_buf());
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { return Ok((real, links)) };
        let mut after = components.as_path().to_path_buf();
        match next {
            Component::ParentDir => {
                real.pop();
            }
            Component::CurDir => {}
            _ => real.push(next),
        }
        let leads_to_root = cell.roots.iter().any(|root| root.inside.starts_with(&real));
        if !leads_to_root && let Ok(target) = std::fs::read_link(cell.source_of(&real)) {
            if links.len() == MAX_LINKS {
                return Err(nix::errno::Errno::ELOOP.into());
            }
            links.push(real.clone());
            real.pop();
            after = target.join(after);
        }
        rest = after;
    }
}

/// The entries that need mounts, on a root filesystem that gives `system_access` where nothing is mounted.
fn layers<'a>(cell: &'a CellPlan, policy: &FileSystemPolicy, system_access: Access) -> Reply<Layers<'a>> {
    let mut layers = Layers::new();
    for (path, access) in policy.entries() {
        let root = supplying_root(cell, path, access)?;
        let above = path.ancestors().find_map(|ancestor| layers.get(ancestor));
        let in_base = if root.is_none() { is_base(cell, path) } else { system::is_system(path) };
        let base = if in_base || system_access == Access::Write { system_access } else { Access::None };
        let (around, outer) = above.map_or((base, None), |layer| (layer.access, layer.root));
        let same_root = root.map(std::ptr::from_ref) == outer.map(std::ptr::from_ref);
        if access == around && (access == Access::None || same_root) {
            continue;
        }
        let source = root.map_or_else(|| path.into(), |root| root.source_of(path));
        let identity = match locate(&source).and_then(identify_fd) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                let path = path.display();
                return Err(Failure::Refused(format!(
                    "the filesystem policy names {path}, which does not exist; upload it first"
                )));
            }
            found => found.step(format_args!("look at {}", path.display()))?,
        };
        // Mount points deep in a root go on a mask of this view's own, where no other view finds them.
        if let Some(root) =
            root.filter(|root| above.is_none() && !in_base && root.kind != RootKind::State && root.inside != path)
        {
            let (source, identity) = (root.source.clone(), Identity { is_folder: true, ..identity });
            layers.insert(
                root.inside.clone(),
                Layer { access: Access::None, root: Some(root), source, identity, pins: BTreeSet::new() },
            );
        }
        // A host folder that is itself under /tmp needs a place in the session's own /tmp.
        if let Some(outer) = outer.filter(|outer| outer.kind == RootKind::State && !same_root) {
            let place = outer.source_of(path);
            // Without capabilities, as under `bwrap`, nothing more could be made inside a closed folder.
            let made = if identity.is_folder { make_folder(&place) } else { mount_point(&place, false) };
            made.step(format_args!("make room for {}", path.display()))?;
        }
        layers.insert(path.into(), Layer { access, root, source, identity, pins: BTreeSet::new() });
    }
    Ok(layers)
}

/// Gives a layer to each read-only folder that holds a hidden file, and returns the mounts that rebuild it in memory.
///
/// The kernel drops a mask when the host renames another file over the one that it covers, as editors do. In a rebuilt
/// folder the mask is on a file of the view's own, and no new file appears.
fn add_folders_of_hidden_files<'a>(cell: &'a CellPlan, layers: &mut Layers<'a>) -> BTreeMap<PathBuf, Vec<Mount>> {
    let mut rebuilt = BTreeMap::new();
    for file in &cell.hidden {
        let (Some(mask), Some(folder)) = (layers.get(file), file.parent()) else { continue };
        let (root, identity) = (cell.root_of(folder, |_| true), Identity { is_folder: true, ..mask.identity });
        let above = folder.ancestors().find_map(|ancestor| layers.get(ancestor));
        // Of the host's `/etc` a cell gets only parts, so no folder of it may be rebuilt whole.
        let is_among_programs = cell.rootfs.is_none() && system::PROGRAMS.iter().any(|top| folder.starts_with(top));
        let is_read_only = root.map_or(is_among_programs, |root| root.kind == RootKind::Readable)
            && above.is_none_or(|layer| layer.access == Access::Read);
        if mask.identity.is_folder || !is_read_only {
            continue;
        }
        let source = cell.source_of(folder);
        let entries = std::fs::read_dir(&source).into_iter().flatten().flatten().filter_map(|entry| {
            let (target, source) = (folder.join(entry.file_name()), entry.path());
            let what = if source.symlink_metadata().ok()?.is_symlink() {
                What::Link(source.read_link().ok()?)
            } else {
                What::Bind { source, writable: false }
            };
            (!layers.contains_key(&target)).then(|| what.at(&target))
        });
        rebuilt.insert(folder.to_path_buf(), entries.collect::<Vec<_>>());
        layers.insert(folder.into(), Layer { access: Access::Read, root, source, identity, pins: BTreeSet::new() });
    }
    rebuilt
}

/// Keeps `path` and the folders above it from being renamed, up to the writable mount that they are in.
fn pin(layers: &mut Layers, path: &Path) {
    let Some(top) = path.ancestors().find(|ancestor| layers.contains_key(*ancestor)) else { return };
    if let Some(layer) = layers.get_mut(top).filter(|layer| layer.access == Access::Write) {
        layer.pins.extend(path.ancestors().take_while(|ancestor| *ancestor != top).map(Into::into));
    }
}
