//! The helper processes. Each is forked from the one above, and has a single thread for as long as it forks:
//!
//! ```text
//! zygote              one per server; the only one that is executed, so that cells share its memory
//!   init              one per cell; owns the namespaces, captures connections, lists and kills
//!     view            one set of mounts, Landlock rules and seccomp filter
//!       runner        the subreaper above one command at a time
//!         command
//! ```

mod bubblewrap;
mod chmod_proxy;
mod confine;
mod empty;
mod folder_renames;
mod init;
mod layers;
mod mounts;
mod namespaces;
mod on_disk;
mod overlay;
mod ports;
mod runner;
mod sudo;
mod system_root;
mod tree;
mod view;
mod zygote;

use std::os::fd::{AsFd, OwnedFd};
use std::panic::catch_unwind;

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::sys::process::{exit, reset_signals};
use crate::wire::{AS_ROOT_FLAG, Channel, INIT_FLAG, SUDO_FLAG, ZYGOTE_FLAG};

/// The function that answers a [`View::request`](crate::View::request). It runs inside the view, on a thread of its
/// own.
pub type Service = fn(request: &[u8], fds: Vec<OwnedFd>) -> Vec<u8>;

/// Becomes a helper process, and never returns, if the binary was started as one. Otherwise it does nothing.
///
/// Call it first in `main`, before any thread starts or any file is opened. A helper closes every descriptor that it
/// inherits and then forks, and all the `unsafe` blocks in this module rely on its being alone in the process.
pub fn run_if_helper(service: Service) {
    let helper: fn(Channel, Service) = match std::env::args_os().nth(1) {
        Some(flag) if flag == ZYGOTE_FLAG => zygote::run,
        Some(flag) if flag == INIT_FLAG => bubblewrap::resume,
        Some(flag) if flag == SUDO_FLAG => exit(sudo::run(std::env::args_os().skip(2))),
        Some(flag) if flag == AS_ROOT_FLAG => exit(sudo::run_as_root(std::env::args_os().skip(2))),
        _ => return,
    };
    match catch_unwind(|| take_channel().map(|server| helper(server, service))) {
        Ok(Ok(())) => exit(0),
        _ => exit(1),
    }
}

/// Moves the server's socket off standard input, blocks all signals, and resets what a command must not inherit.
fn take_channel() -> std::io::Result<Channel> {
    let server = std::io::stdin().as_fd().try_clone_to_owned()?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    dup2_stderr(&null)?;
    SigSet::all().thread_set_mask()?;
    reset_signals();
    umask(Mode::from_bits_truncate(0o022));
    Ok(Channel(server))
}
