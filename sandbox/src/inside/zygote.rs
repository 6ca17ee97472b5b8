//! The zygote: forks a cell for each order. It keeps the server's privileges, and no command can reach it.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::sched::CloneFlags;

use super::init::Init;
use super::namespaces::Launcher;
use super::{Service, bubblewrap, empty};
use crate::backend::SandboxType;
use crate::error::{Failure, Step};
use crate::plan::{CellPlan, RootKind};
use crate::sys::process::{become_user, close_all_but, fork, keep_dead_children};
use crate::wire::{Channel, Reply, ZygoteOrder};

pub(super) fn run(server: Channel, service: Service) {
    // Leaves the server's terminal and process group. Cells end when the server hangs up, however it dies.
    let _ = nix::unistd::setsid();
    let _ = close_all_but(&[server.number()]);
    keep_dead_children(false);
    let mut launcher = Launcher::new();
    while let Some(line) = server.accept() {
        let Ok((order, fds)) = line.receive() else { continue };
        let keep: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).chain([line.number()]).collect();
        let in_child = |work: &mut dyn FnMut() -> Reply<()>| {
            fork(CloneFlags::empty(), &keep, || report(&line, work())).map(drop).step("start a cell")
        };
        let mut fds = Some(fds);
        let mut fds = || fds.take().unwrap_or_default();
        let started = match order {
            ZygoteOrder::Cell(cell) if cell.backend == SandboxType::Namespaces => {
                launcher
                    .launch(cell, &keep, |cell| report(&line, cell.and_then(|cell| init(cell, fds(), &line, service))))
            }
            ZygoteOrder::Cell(cell) => in_child(&mut || init(on_the_host(cell.clone())?, fds(), &line, service)),
            ZygoteOrder::Bubblewrap { program, cell, view } => {
                in_child(&mut || bubblewrap::start(&program, on_the_host(cell.clone())?, &view, fds(), &line))
            }
            ZygoteOrder::Empty { state, folders, user } => in_child(&mut || {
                // The folders above may be closed to the cells' user.
                nix::unistd::chdir(&state).step("enter the session's folder")?;
                user.map(become_user).transpose().step("give up root")?;
                folders.iter().try_for_each(empty::empty).step("remove the session's files")?;
                line.answer(&Reply::Ok(()), &[]);
                Ok(())
            }),
        };
        report(&line, started);
    }
}

pub(super) fn report(line: &Channel, result: Reply<()>) {
    if result.is_err() {
        line.answer(&result, &[]);
    }
}

fn init(cell: CellPlan, mut fds: Vec<OwnedFd>, server: &Channel, service: Service) -> Reply<()> {
    Init::new(cell, None, fds.pop(), service)?.serve(server)
}

/// Prepares a cell that starts from the host's own paths, so the user that it runs as must be able to reach them.
fn on_the_host(cell: CellPlan) -> Reply<CellPlan> {
    // An unsandboxed command gets its folder relative to this one, which works beneath a folder closed to it.
    nix::unistd::chdir(&cell.roots[0].source).step("enter the workspace")?;
    cell.user.map(become_user).transpose().step("give up root")?;
    if cell.backend == SandboxType::None {
        return Ok(cell);
    }
    for path in cell.roots.iter().map(|root| &root.source).chain([&cell.state]) {
        std::fs::metadata(path).map_err(|error| {
            let (backend, path) = (cell.backend, path.display());
            let user = nix::unistd::getuid();
            Failure::Setup(format!(
                "the {backend} sandbox runs as user {user}, which cannot reach {path} ({error}); move it, or let that \
                 user search the folders above it"
            ))
        })?;
    }
    check_attached(&cell)?;
    Ok(cell)
}

pub(super) fn check_attached(cell: &CellPlan) -> Reply<()> {
    for root in cell.roots.iter().filter(|root| root.kind == RootKind::Attached) {
        nix::unistd::access(&root.source, nix::unistd::AccessFlags::W_OK).map_err(|error| {
            let who = match cell.user {
                Some(id) => format!("its owner cannot be mapped here, and commands run as user {id}, which"),
                None => "the user that runs Tollgate".into(),
            };
            Failure::Refused(format!(
                "cannot attach {}: {who} cannot write it ({})",
                root.inside.display(),
                error.desc()
            ))
        })?;
    }
    Ok(())
}
