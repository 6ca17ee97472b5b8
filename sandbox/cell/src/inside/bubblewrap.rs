//! The `bubblewrap` backend: hands the mount plan to the host's `bwrap`, which runs our binary as the init.
//!
//! What `bwrap` starts can make no further mounts, so each view gets a `bwrap`, and namespaces, of its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::init::Init;
use super::{Service, view, zygote};
use crate::error::Step;
use crate::plan::view::Expected;
use crate::plan::{BIN_DIR, CellPlan, HOST_NAME, INSIDE_ID, Mount, What, system};
use crate::sys::process::{close_all_but, keep_dead_children};
use crate::wire::{Channel, INIT_FLAG, Reply, ViewPlan};

/// Replaces this process with `bwrap`, and returns only if that failed.
pub(super) fn start(
    bwrap: &Path,
    cell: CellPlan,
    view: &ViewPlan,
    mut fds: Vec<OwnedFd>,
    server: &Channel,
) -> Reply<()> {
    let (own, expected) = view::plan(&cell, view)?;
    let mut plan = system::mounts(&cell, &system::host_mounts());
    plan.extend(own.into_iter().chain([What::Seal.at("/")]));

    let mut command = Command::new(bwrap);
    let id = INSIDE_ID.to_string();
    command.args(["--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--as-pid-1"]);
    command.args(["--uid", &id, "--gid", &id, "--hostname", HOST_NAME, "--chdir", "/"]);
    let mut contents = Vec::new();
    for mount in &plan {
        command.args(arguments(mount, &mut contents).step("pass a file to bwrap")?).arg(&mount.target);
    }
    command.arg(Path::new(BIN_DIR).join("tollgate")).arg(INIT_FLAG);
    if let Some(errors) = fds.pop() {
        command.stderr(errors);
    }

    // The init finds the plan and the server's socket waiting on its standard input.
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().step("make a socket")?;
    let cell = CellPlan { files: Vec::new(), ..cell };
    let passed: Vec<_> = [server.as_fd()].into_iter().chain(fds.iter().map(AsFd::as_fd)).collect();
    ours.set_nonblocking(true).step("make a socket")?;
    Channel(ours.into()).answer(&(cell, expected), &passed);
    keep_dead_children(true);
    Err(command.stdin(OwnedFd::from(theirs)).exec()).step(format_args!("run {}", bwrap.display()))
}

/// The arguments that make `bwrap` do one mount, without the target, which always comes last. Files that `bwrap` must
/// inherit are added to `contents`.
fn arguments(mount: &Mount, contents: &mut Vec<File>) -> io::Result<Vec<OsString>> {
    let words = |words: &[&str]| words.iter().map(OsString::from).collect();
    Ok(match &mount.what {
        What::Bind { source, writable } => vec![if *writable { "--bind" } else { "--ro-bind" }.into(), source.into()],
        What::Memory { mode, bytes } => {
            words(&["--perms", &format!("{mode:o}"), "--size", &bytes.to_string(), "--tmpfs"])
        }
        What::Seal => words(&["--remount-ro"]),
        What::MaskFile => words(&["--ro-bind", "/dev/null"]),
        What::EmptyFile => words(&["--dev-bind", "/dev/null"]),
        What::File(content) => words(&["--perms", "644", "--file", &pass(content, contents)?]),
        What::Script(content) => words(&["--perms", "755", "--file", &pass(content, contents)?]),
        What::Cover(content) => words(&["--perms", "444", "--ro-bind-data", &pass(content, contents)?]),
        What::Folder => words(&["--dir"]),
        What::Link(to) => vec!["--symlink".into(), to.into()],
        What::Proc => words(&["--proc"]),
        What::Devices => words(&["--dev"]),
    })
}

/// Adds a file with this content to those that `bwrap` inherits, and returns its descriptor's number.
fn pass(content: &[u8], contents: &mut Vec<File>) -> io::Result<String> {
    let mut file = File::from(memfd_create("content", MFdFlags::empty())?);
    file.write_all(content)?;
    file.rewind()?;
    let number = file.as_raw_fd().to_string();
    contents.push(file);
    Ok(number)
}

/// Continues as process 1 and the cell's init, inside what `bwrap` has built.
#[expect(unsafe_code)]
pub(super) fn resume(handover: Channel, service: Service) {
    // SAFETY: this process has just been executed, and `handover` is the only descriptor that anything in it owns.
    let _ = unsafe { close_all_but(&[handover.raw_fd()]) };
    let Ok(((cell, expected), fds)) = handover.receive::<(CellPlan, Expected)>() else { return };
    let mut fds = fds.into_iter();
    let Some(server) = fds.next().map(Channel) else { return };
    zygote::send_failure(
        &server,
        Init::new(cell, Some(expected), fds.next(), service).and_then(|init| init.serve(&server)),
    );
}
