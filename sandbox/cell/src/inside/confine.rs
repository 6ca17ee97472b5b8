//! Takes away what a view must not have: capabilities, then paths and signals (Landlock), then system calls (seccomp).

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath};
use landlock::{Ruleset, RulesetAttr, RulesetCreatedAttr, Scope};
use rustix::thread::CapabilitySet;

use crate::backend::SandboxType;
use crate::error::{Failure, Step};
use crate::filesystem::Access;
use crate::plan::check::supplying_root;
use crate::plan::view::Expected;
use crate::plan::{CellPlan, system, withheld};
use crate::seccomp::{Filter, Group};
use crate::spec::ViewKind;
use crate::sys::landlock_abi;
use crate::sys::mount::{identify_fd, locate};
use crate::sys::process::keep_capabilities;
use crate::wire::{Reply, Role, ViewPlan};

/// The capabilities that override a file's mode. In a cell's user namespace they reach only the session's own files.
const OVER_OWN_FILES: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::FOWNER);
/// The host's files in which a command looks up users and host names, when it has no root of its own.
const HOST_NAMES: [&str; 4] = ["/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf"];

type Rules = Vec<(PathBuf, BitFlags<AccessFs>)>;

/// Confines this process to a view's rights, and returns the seccomp filter's listener if it has one.
pub(super) fn confine(
    cell: &CellPlan,
    view: &ViewPlan,
    expected: &Expected,
    scratch: Option<&Path>,
) -> Reply<Option<OwnedFd>> {
    if cell.backend == SandboxType::None {
        return Ok(None);
    }
    // Checkpoints must read a file whose mode is 000.
    let keeps_files =
        cell.backend == SandboxType::Namespaces && (view.kind, view.role) == (ViewKind::Service, Role::Requests);
    keep_capabilities(if keeps_files { OVER_OWN_FILES } else { CapabilitySet::empty() }).step("drop capabilities")?;

    let abi = ABI::from(landlock_abi());
    let mut rules = if cell.backend.has_mounts() {
        rules_with_mounts(view, expected, abi)
    } else {
        rules_without_mounts(cell, view, abi)?
    };
    if let Some(folder) = scratch {
        rules.push((folder.into(), AccessFs::from_all(abi)));
    }
    let scoped = view.kind == ViewKind::ReadOnly || cell.backend == SandboxType::Landlock;
    restrict(rules, abi, scoped && abi >= ABI::V6)?;
    Filter::new(&groups(cell, view)).install().step("install the seccomp filter")
}

/// Confines this process, which runs no command, to some folders. With `overrides_modes` it can read and write all of
/// its user's files in them.
pub(super) fn to_folders(readable: Vec<PathBuf>, writable: Vec<PathBuf>, overrides_modes: bool) -> Reply<()> {
    keep_capabilities(if overrides_modes { OVER_OWN_FILES } else { CapabilitySet::empty() })
        .step("drop capabilities")?;
    let abi = ABI::from(landlock_abi());
    let readable = readable.into_iter().map(|path| (path, AccessFs::from_read(abi)));
    let writable = writable.into_iter().map(|path| (path, AccessFs::from_all(abi)));
    restrict(readable.chain(writable).collect(), abi, false)?;
    Filter::new(&[Group::NoSockets]).install().map(drop).step("install the seccomp filter")
}

/// The extra filter for a view's commands, if they need one. Where Landlock cannot confine a read-only view's signals,
/// its commands may send none. The filter is not the whole view's, because the runner must still send them.
pub(super) fn command_filter(kind: ViewKind) -> Option<Filter> {
    (kind == ViewKind::ReadOnly && ABI::from(landlock_abi()) < ABI::V6).then(|| Filter::new(&[Group::NoSignals]))
}

fn groups(cell: &CellPlan, view: &ViewPlan) -> Vec<Group> {
    let (read_only, on_the_host) = (view.kind == ViewKind::ReadOnly, cell.backend == SandboxType::Landlock);
    let captured = cell.capture && !read_only && view.role == Role::Commands;
    let emulated = !read_only && view.role == Role::Commands;
    let wanted = [
        (Group::Openat2, view.role == Role::Requests),
        (Group::Emulated, emulated),
        (Group::SudoIds, emulated && cell.writable_system),
        (Group::Base, true),
        (Group::OneOwner, emulated && !on_the_host),
        (Group::NoSockets, read_only || on_the_host),
        (Group::NoOtherProcesses, read_only || on_the_host),
        (Group::ChmodProxy, on_the_host && view.role == Role::Commands),
        // Requests are our own code, which changes only files that Landlock has let it make.
        (Group::NoMetadata, on_the_host && (read_only || view.role == Role::Commands)),
        (Group::Capture, captured),
        (
            Group::Overlays,
            (cell.rehearsal.is_some() || cell.writes_over_layers()) && !read_only && view.role == Role::Commands,
        ),
    ];
    wanted.into_iter().filter_map(|(group, wanted)| wanted.then_some(group)).collect()
}

fn device_rights() -> BitFlags<AccessFs> {
    AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev
}

/// The Landlock rules for a view whose mounts enforce its policy. They close what a read-only mount leaves open: FIFOs,
/// sockets and devices.
fn rules_with_mounts(view: &ViewPlan, expected: &Expected, abi: ABI) -> Rules {
    let mut rules: Rules = vec![("/".into(), AccessFs::from_read(abi)), ("/dev".into(), device_rights())];
    if view.kind != ViewKind::ReadOnly {
        rules.push(("/proc".into(), AccessFs::WriteFile | AccessFs::Truncate));
        rules.push(("/dev/shm".into(), AccessFs::from_all(abi)));
    }
    rules.extend(expected.writable.iter().map(|path| (path.clone(), AccessFs::from_all(abi))));
    if let Some(read_only) = &expected.system_except {
        allow_writing("/".into(), read_only, abi, &mut rules);
    }
    rules
}

/// Adds the rules to write `path`, but no FIFO or socket in the `read_only` folders. In a folder that holds one of
/// those, entries can be made and removed, and the ones that are there are allowed one by one.
fn allow_writing(path: PathBuf, read_only: &[PathBuf], abi: ABI, rules: &mut Rules) {
    if !read_only.iter().any(|inner| inner.starts_with(&path)) {
        rules.push((path, AccessFs::from_all(abi)));
    } else if !read_only.contains(&path) {
        entries_but_links(&path).for_each(|entry| allow_writing(entry, read_only, abi, rules));
        rules.push((path, AccessFs::from_all(abi) & !AccessFs::from_file(abi)));
    }
}

/// The entries of a folder that can have rules. A link needs none, since it is its target that counts.
fn entries_but_links(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())).map(|entry| entry.path())
}

/// The Landlock rules for a view on the host's own filesystem, where they alone enforce the policy. The server has
/// checked that it has no carve-outs.
fn rules_without_mounts(cell: &CellPlan, view: &ViewPlan, abi: ABI) -> Reply<Rules> {
    let system = system::host_paths().into_iter().chain(system::local_settings()).chain(HOST_NAMES.map(Into::into));
    let own = ["/proc".into(), cell.program.clone(), cell.state.with_file_name(crate::plan::HOST_BIN_DIR)];
    let system = system.chain(own).filter_map(|path| Some((path.canonicalize().ok()?, Access::Read)));
    let withheld: Vec<_> = withheld::paths(cell).iter().flat_map(|path| cell.source_of(path).canonicalize()).collect();
    let mut rules: Rules = system::DEVICES.map(|device| (device.into(), device_rights())).into();
    for (path, access) in system.chain(granted(cell, view)?) {
        if access == Access::Write {
            rules.push((path, AccessFs::from_all(abi)));
        } else {
            allow_reading(path, &withheld, abi, &mut rules);
        }
    }
    Ok(rules)
}

/// Adds the rules to read `path`, but nothing of `withheld`. Landlock cannot take a right away beneath a folder, so one
/// that holds such a path may only be listed, and its entries are allowed one by one.
fn allow_reading(path: PathBuf, withheld: &[PathBuf], abi: ABI, rules: &mut Rules) {
    if !withheld.iter().any(|inner| inner.starts_with(&path)) {
        rules.push((path, AccessFs::from_read(abi)));
    } else if !withheld.contains(&path) {
        entries_but_links(&path).for_each(|entry| allow_reading(entry, withheld, abi, rules));
        rules.push((path, AccessFs::ReadDir.into()));
    }
}

/// The host paths that a policy without carve-outs opens, beyond the system.
pub(super) fn granted(cell: &CellPlan, view: &ViewPlan) -> Reply<Vec<(PathBuf, Access)>> {
    let mut granted = Vec::new();
    for (path, access) in view.policy.entries().filter(|(path, access)| *access > view.policy.around(path)) {
        if let Some(root) = supplying_root(cell, path, access)? {
            granted.push((root.source_of(path), access));
        }
    }
    Ok(granted)
}

fn restrict(rules: Rules, abi: ABI, scoped: bool) -> Reply<()> {
    let handled = AccessFs::from_all(abi);
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled);
    if scoped {
        ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(abi)));
    }
    let mut ruleset = ruleset.and_then(Ruleset::create).step("make a Landlock ruleset")?;
    for (path, rights) in rules {
        let refuse = |why: &dyn std::fmt::Display| Failure::Refused(format!("cannot allow {}: {why}", path.display()));
        let (identity, place) =
            locate(&path).and_then(|place| Ok((identify_fd(&place)?, place))).map_err(|error| refuse(&error))?;
        if identity.is_link {
            return Err(refuse(&"it is a symbolic link; name its target"));
        }
        let possible = if identity.is_folder { handled } else { AccessFs::from_file(abi) };
        ruleset = ruleset.add_rule(PathBeneath::new(place, rights & possible)).map_err(|error| refuse(&error))?;
    }
    ruleset.restrict_self().map(drop).step("enter the Landlock domain")
}
