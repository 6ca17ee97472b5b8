//! A cell's other root filesystem: a read-only folder, or an image with the session's own changes over it.
//!
//! The init stages it beside its own root, which shows the host's system. Each view then moves into the one that its
//! kind gets:
//!
//! | View | Sees |
//! |---|---|
//! | normal, read-only | the image with the session's changes |
//! | widened | the image as it came, so that no program of the agent's runs with wider rights |
//! | service | the host's system, so that Tollgate's own work needs nothing from the image |

use std::borrow::Cow;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, umount2};
use nix::unistd::{chdir, pivot_root};

use super::layers::{Writes, overlay};
use super::namespaces::STAGE;
use crate::error::Step;
use crate::filesystem::{Access, FileSystemPolicy};
use crate::plan::{CellPlan, Mount, SYSTEM, What, beneath, image, system};
use crate::spec::ViewKind;
use crate::stack::folders_of;
use crate::sys::mount::{attach, clone_tree, locate, make_folder, mount_point};
use crate::wire::{Reply, ViewPlan};

/// The folders that every root takes from the init's.
const SHARED: [&str; 4] = ["/proc", "/dev", "/sys", "/run/tollgate"];

/// Where the init keeps one of the parts.
fn staged(name: &str) -> PathBuf {
    Path::new(STAGE).join(name)
}

/// The mounts that bring the parts of the root filesystem to the stage.
pub(super) fn parts(cell: &CellPlan) -> io::Result<Vec<Mount>> {
    let Some(rootfs) = &cell.rootfs else { return Ok(Vec::new()) };
    if !cell.writable_system {
        return Ok(system::read_only_root(cell, rootfs)?.into_iter().map(|it| it.beneath(&staged("root"))).collect());
    }
    let mut mounts = vec![
        What::Bind { source: rootfs.clone(), writable: false }.at(staged("image")),
        // Whole, because an overlay's upper and work folders must be on one mount.
        What::Bind { source: cell.state.clone(), writable: true }.at(staged("state")),
        What::Folder.at(staged("root")),
    ];
    let frozen = folders_of(&cell.state.with_file_name(""), &cell.stack.layers, SYSTEM).into_iter().enumerate();
    mounts.extend(frozen.map(|(depth, source)| What::Bind { source, writable: false }.at(frozen_at(depth))));
    mounts.extend(image::fittings(cell, rootfs).into_iter().map(|it| it.beneath(&staged("fittings"))));
    Ok(mounts)
}

/// Where the init keeps what one of the session's layers changed in the system. The newest has depth 0.
fn frozen_at(depth: usize) -> PathBuf {
    staged("frozen").join(depth.to_string())
}

/// The folders beneath all that any session wrote, topmost first.
fn pristine() -> [PathBuf; 2] {
    [staged("fittings"), staged("image")]
}

/// Puts the session's changes over its image.
pub(super) fn assemble(cell: &CellPlan) -> Reply<()> {
    if !cell.writable_system {
        return Ok(());
    }
    make_mount_points(cell).step("make room in the image")?;
    let own = staged("state").join(SYSTEM);
    let mut lower: Vec<_> = (0..).map(frozen_at).take_while(|folder| folder.exists()).chain(pristine()).collect();
    let writes = match &cell.rehearsal {
        None => Writes { upper: own, work: staged("state").join("work").join(SYSTEM) },
        Some(layer) => {
            lower.insert(0, own);
            let layer = cell.source_of(&cell.paths.store).join("layers").join(layer).join(SYSTEM);
            Writes { upper: layer.join("upper"), work: layer.join("work") }
        }
    };
    // This is the mode of `/`.
    make_folder(&writes.upper)
        .and_then(|_| fs::set_permissions(&writes.upper, fs::Permissions::from_mode(0o755)))
        .and_then(|()| overlay(&staged("root"), &lower, Some(&writes)))
        .step("put the session's changes over its image")
}

/// Makes every place that a view mounts on, where that does not count as a change by the session.
fn make_mount_points(cell: &CellPlan) -> io::Result<()> {
    let fittings = staged("fittings");
    for folder in SHARED {
        make_folder(&beneath(&fittings, Path::new(folder)))?;
    }
    for root in &cell.roots {
        mount_point(&beneath(&fittings, &root.inside), root.source.is_dir())?;
    }
    Ok(())
}

/// Moves this process, which has a mount namespace of its own, into the root that `view` gets. Returns the cell and the
/// view as they are to be planned there.
pub(super) fn enter<'a>(cell: &'a CellPlan, view: &'a ViewPlan) -> Reply<(Cow<'a, CellPlan>, Cow<'a, ViewPlan>)> {
    if cell.rootfs.is_none() {
        return Ok((Cow::Borrowed(cell), Cow::Borrowed(view)));
    }
    let is_system = |path: &Path| cell.root_of(path, |_| true).is_none();
    let with_policy = |policy: FileSystemPolicy| Cow::Owned(ViewPlan { policy, ..view.clone() });
    if view.kind == ViewKind::Service {
        let own = view.policy.entries().filter(|(path, _)| !is_system(path));
        let policy = system::readable().map(|path| (Path::new(path), Access::Read)).chain(own).collect();
        return Ok((
            Cow::Owned(CellPlan { rootfs: None, writable_system: false, ..cell.clone() }),
            with_policy(policy),
        ));
    }
    let is_pristine = cell.writable_system && view.kind == ViewKind::Widened;
    if is_pristine {
        overlay(&staged("root"), &pristine(), None).step("mount the image")?;
    }
    change_root(&staged("root")).step("enter the root filesystem")?;
    if !is_pristine {
        return Ok((Cow::Borrowed(cell), Cow::Borrowed(view)));
    }
    // An entry may name something that only the session's changes have.
    let entries = view.policy.entries().filter(|(path, _)| !is_system(path) || path.symlink_metadata().is_ok());
    let policy = entries.map(|(path, access)| (path, if is_system(path) { access.min(Access::Read) } else { access }));
    Ok((Cow::Borrowed(cell), with_policy(policy.collect())))
}

fn change_root(root: &Path) -> io::Result<()> {
    let shared = SHARED.iter().map(|folder| locate(Path::new(folder)).and_then(clone_tree));
    for (folder, tree) in SHARED.iter().zip(shared.collect::<io::Result<Vec<_>>>()?) {
        attach(tree, make_folder(&beneath(root, Path::new(folder)))?)?;
    }
    chdir(root)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(chdir("/")?)
}

/// The last steps of a view's plan, which make read-only what its policy does not let it write.
pub(super) fn seals(cell: &CellPlan, writes_system: bool) -> impl Iterator<Item = Mount> {
    let shared = SHARED.into_iter().filter(|folder| cell.rootfs.is_some() && *folder != "/proc");
    shared.chain((!writes_system).then_some("/")).map(|folder| What::Seal.at(folder))
}
