//! The zygote: forks a cell for each order. It keeps the server's privileges, and no command can reach it.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::sched::CloneFlags;

use super::init::Init;
use super::namespaces::Launcher;
use super::{Service, bubblewrap, empty, on_disk};
use crate::backend::SandboxType;
use crate::error::{Failure, Step};
use crate::plan::{CellPlan, RootKind};
use crate::sys::process::{become_user, close_all_but, fork, keep_dead_children};
use crate::wire::{Channel, Reply, ZygoteOrder};

/// Serves the server's orders until it hangs up.
#[expect(unsafe_code)]
pub(super) fn run(server: Channel, service: Service) {
    // Leaves the server's terminal and process group. Cells end when the server hangs up, however it dies.
    let _ = nix::unistd::setsid();
    // SAFETY: this process has just been executed, and `server` is the only descriptor that anything in it owns.
    let _ = unsafe { close_all_but(&[server.raw_fd()]) };
    keep_dead_children(false);
    let mut launcher = Launcher::new();
    while let Some(channel) = server.accept() {
        let Ok((order, fds)) = channel.receive() else { continue };
        let keep: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).chain([channel.raw_fd()]).collect();
        let started = match order {
            ZygoteOrder::Cell(cell) if cell.backend == SandboxType::Namespaces => {
                let child = |built: Reply<CellPlan>| {
                    send_failure(&channel, built.and_then(|cell| init(cell, fds, &channel, service)))
                };
                // SAFETY: the zygote starts no thread. The child uses only `fds` and `channel`, which are kept.
                unsafe { launcher.launch(cell, &keep, child) }
            }
            order => {
                let child = || send_failure(&channel, carry_out(order, fds, &channel, service));
                // SAFETY: the zygote starts no thread. The child uses only `fds` and `channel`, which are kept.
                unsafe { fork(CloneFlags::empty(), &keep, child) }.map(drop).step("start a cell")
            }
        };
        send_failure(&channel, started);
    }
}

/// Carries out an order that needs no namespaces of our own making, in a child of the zygote.
fn carry_out(order: ZygoteOrder, fds: Vec<OwnedFd>, server: &Channel, service: Service) -> Reply<()> {
    match order {
        ZygoteOrder::Cell(cell) => init(prepare_on_host(cell)?, fds, server, service),
        ZygoteOrder::Bubblewrap { program, cell, view } => {
            bubblewrap::start(&program, prepare_on_host(cell)?, &view, fds, server)
        }
        ZygoteOrder::OnDisk { sessions, readable, writable, user } => {
            on_disk::serve(&sessions, (readable, writable), user, server, service)
        }
        ZygoteOrder::Empty { state, folders, user } => {
            // The folders above may be closed to the cells' user.
            nix::unistd::chdir(&state).step("enter the session's folder")?;
            if let Some(user) = user {
                become_user(user).step("give up root")?;
            }
            folders.iter().try_for_each(empty::empty).step("remove the session's files")?;
            server.answer(&Reply::Ok(()), &[]);
            Ok(())
        }
    }
}

/// Tells the server about a failure. On success, the process that was started answers for itself.
pub(super) fn send_failure(channel: &Channel, result: Reply<()>) {
    if result.is_err() {
        channel.answer(&result, &[]);
    }
}

fn init(cell: CellPlan, mut fds: Vec<OwnedFd>, server: &Channel, service: Service) -> Reply<()> {
    Init::new(cell, None, fds.pop(), service)?.serve(server)
}

/// Prepares a cell that starts from the host's own paths: gives up root, and checks that its user can reach them.
fn prepare_on_host(cell: CellPlan) -> Reply<CellPlan> {
    // An unsandboxed command gets its folder relative to this one, which works beneath a folder closed to it.
    nix::unistd::chdir(&cell.roots[0].source).step("enter the workspace")?;
    if let Some(user) = cell.user {
        become_user(user).step("give up root")?;
    }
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

/// Refuses an attached folder that the cell's user cannot write.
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
