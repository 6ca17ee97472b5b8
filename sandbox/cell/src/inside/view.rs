//! A view's process: sets up its rights once, then forks runners or serves requests, which inherit them.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::poll::PollTimeout;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::{set_dumpable, set_name};
use nix::unistd::Pid;

use super::mounts::OpenedMounts;
use super::namespaces::STAGE;
use super::runner::{self, Settings};
use super::tree::Children;
use super::{Service, confine, empty, system_root};
use crate::backend::SandboxType;
use crate::error::{Failure, Step};
use crate::limits;
use crate::plan::view::Expected;
use crate::plan::{self, CellPlan, Mount, SCRATCH_DIR, What};
use crate::spec::ViewKind;
use crate::sys::mount::{identify_fd, locate, make_folder};
use crate::sys::process::fork;
use crate::sys::ready;
use crate::wire::{Channel, PinnedPath, Reply, Role, ViewPlan};

pub(super) fn run(
    cell: &CellPlan,
    view: &ViewPlan,
    mounted: Option<&Expected>,
    cgroups: Vec<OwnedFd>,
    server: &Channel,
    service: Service,
) {
    let _ = set_name(c"tollgate-view");
    match set_up(cell, view, mounted, cgroups, server) {
        Err(failure) => server.answer(&Reply::<()>::Err(failure), &[]),
        Ok(_) if view.role == Role::Requests => serve_requests(server, service),
        Ok(settings) => serve_commands(server, view.kind, &settings),
    }
}

fn set_up(
    cell: &CellPlan,
    view: &ViewPlan,
    mounted: Option<&Expected>,
    cgroups: Vec<OwnedFd>,
    server: &Channel,
) -> Reply<Settings> {
    let built = match cell.backend {
        SandboxType::Namespaces => mount(cell, view)?,
        SandboxType::Landlock => make_journal(cell, view).map(|()| Expected::default())?,
        SandboxType::Bubblewrap | SandboxType::None => Expected::default(),
    };
    let expected = mounted.unwrap_or(&built);
    let pinned = verify(expected)?;
    let root = locate(Path::new("/")).step("open the view's root")?;
    let scratch = scratch(cell, view)?;
    // A session at its limits must still be able to give up its files and take a checkpoint.
    if (view.kind, view.role) != (ViewKind::Service, Role::Requests) {
        raise_oom_score().step("shield the view")?;
        limits::enter(cgroups, &cell.limits).step("take on the session's limits")?;
    }
    if view.role == Role::Commands && cell.backend.has_mounts() {
        limits::cap_processes(&cell.limits).step("take on the session's limits")?;
    }
    let listener = confine::confine(cell, view, expected, scratch.as_ref().map(|(_, path)| path.as_path()))?;
    let fds: Vec<_> = [root.as_fd()].into_iter().chain(listener.as_ref().map(AsFd::as_fd)).collect();
    server.answer(&Reply::Ok(pinned), &fds);
    Ok(Settings { variable: scratch, filter: confine::command_filter(view.kind) })
}

/// Asks the kernel to kill this view's processes first, before the server or its database, when the whole machine runs
/// out of memory.
fn raise_oom_score() -> nix::Result<()> {
    // Only a dumpable process owns its files in /proc. Meanwhile Landlock keeps other views' commands from tracing it.
    set_dumpable(true)?;
    // This is advice, and a container may have set it higher already.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    set_dumpable(false)
}

pub(super) fn plan(cell: &CellPlan, view: &ViewPlan) -> Reply<(Vec<Mount>, Expected)> {
    make_journal(cell, view)?;
    plan::view::mounts(cell, view)
}

fn make_journal(cell: &CellPlan, view: &ViewPlan) -> Reply<()> {
    if view.role == Role::Requests {
        make_folder(&cell.source_of(&cell.paths.journal(view.kind))).step("make the journal's folder")?;
    }
    Ok(())
}

fn mount(cell: &CellPlan, view: &ViewPlan) -> Reply<Expected> {
    unshare(CloneFlags::CLONE_NEWNS).step("make the view's mount namespace")?;
    let (cell, view) = system_root::enter(cell, view)?;
    let (mut mounts, expected) = plan(&cell, &view)?;
    mounts.extend([What::Memory { mode: 0, bytes: 4096 }.at(STAGE), What::Seal.at(STAGE)]);
    mounts.extend(system_root::seals(&cell, expected.system_except.is_some()));
    OpenedMounts::new(&mounts)?.apply(Path::new("/"))?;
    Ok(expected)
}

/// Checks that the mounts are what was planned, since a command in another view may have swapped a path meanwhile.
/// Returns the paths that the server must keep checking.
fn verify(expected: &Expected) -> Reply<Vec<PinnedPath>> {
    let mounts = expected.mounts.iter().map(|(path, source)| (path, Some(source)));
    let mut pinned = Vec::new();
    for (path, planned) in mounts.chain(expected.links.iter().map(|link| (link, None))) {
        let found = locate(path).and_then(identify_fd).ok().filter(|found| match planned {
            Some(source) => {
                found.is_mount_point && !found.is_link && source.is_none_or(|source| source.file == found.file)
            }
            None => found.is_link,
        });
        let changed =
            || Failure::Refused(format!("{} changed while the sandbox was set up; try again", path.display()));
        let found = found.ok_or_else(changed)?;
        let nested = expected.mounts.iter().any(|(outer, _)| outer != path && path.starts_with(outer));
        if nested || plan::system::is_system(path) {
            pinned.push((path.components().skip(1).collect(), found));
        }
    }
    Ok(pinned)
}

/// Makes the view's private folder, if its kind has one, and returns the variable that points commands at it with its
/// path.
fn scratch(cell: &CellPlan, view: &ViewPlan) -> Reply<Option<(&'static str, PathBuf)>> {
    let variable = match view.kind {
        ViewKind::ReadOnly => "TMPDIR",
        ViewKind::Widened => "HOME",
        ViewKind::Normal | ViewKind::Service => return Ok(None),
    };
    if cell.backend.has_mounts() {
        return Ok(Some((variable, SCRATCH_DIR.into())));
    }
    clean_up(cell, Pid::this());
    let folder = host_scratch(cell, Pid::this());
    DirBuilder::new().mode(0o700).create(&folder).step("make the view's scratch folder")?;
    Ok(Some((variable, folder)))
}

pub(super) fn host_scratch(cell: &CellPlan, view: Pid) -> PathBuf {
    cell.state.join("scratch").join(view.to_string())
}

/// Removes what the view with this process id left on the host.
pub(super) fn clean_up(cell: &CellPlan, view: Pid) {
    if !cell.backend.has_mounts() {
        let folder = host_scratch(cell, view);
        // Removing the session removes whatever is left.
        let _ = empty::empty(&folder).and_then(|()| std::fs::remove_dir(&folder));
    }
}

/// Answers requests until the server hangs up, with one thread for each conversation.
fn serve_requests(server: &Channel, service: Service) {
    std::thread::scope(|scope| {
        while let Some(channel) = server.accept() {
            // If no thread can be had, the channel is dropped and the server reports that.
            let _ = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, move || {
                while let Ok((request, fds)) = channel.receive_bytes() {
                    let reply = service(&request, fds);
                    drop(request);
                    if channel.send_bytes(&reply, &[]).is_err() {
                        break;
                    }
                }
            });
        }
    });
}

/// Forks a runner for each conversation. Once the server hangs up, a widened view ends, and any other stays for as long
/// as its background processes do.
#[expect(unsafe_code)]
fn serve_commands(server: &Channel, kind: ViewKind, settings: &Settings) {
    let Ok(children) = Children::helpers() else { return };
    let (mut runners, mut open) = (HashSet::new(), true);
    while open || (kind != ViewKind::Widened && !runners.is_empty()) {
        let [connected, died] = ready([open.then(|| server.as_fd()), Some(children.as_fd())], PollTimeout::NONE);
        if died {
            // A command that kills its runner does not get away from it.
            runners = children.kill_all_but(runners, |_| {});
        }
        if !connected {
            continue;
        }
        let Some(channel) = server.accept() else {
            open = false;
            continue;
        };
        // SAFETY: a view that runs commands starts no thread. Of its descriptors, the runner gets only `channel`.
        match unsafe { fork(CloneFlags::empty(), &[channel.raw_fd()], || runner::run(&channel, settings)) } {
            Ok(pid) => {
                runners.insert(pid);
            }
            Err(error) => runner::refuse(&channel, &error),
        }
    }
}
