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
mod confine;
mod empty;
mod init;
mod mounts;
mod namespaces;
mod overlay;
mod runner;
mod steward;
mod tree;
mod view;
mod zygote;

use std::os::fd::{AsFd, OwnedFd};
use std::panic::catch_unwind;

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::sys::process::{exit, reset_signals};
use crate::wire::{Channel, INIT_FLAG, ZYGOTE_FLAG};

/// Answers a [`View::request`](crate::View::request) inside the view, on a thread of its own.
pub type Service = fn(request: &[u8], fds: Vec<OwnedFd>) -> Vec<u8>;

/// Call this first in `main`. It does not return if the binary was started as a part of a sandbox.
pub fn run_if_helper(service: Service) {
    let helper: fn(Channel, Service) = match std::env::args_os().nth(1) {
        Some(flag) if flag == ZYGOTE_FLAG => zygote::run,
        Some(flag) if flag == INIT_FLAG => bubblewrap::resume,
        _ => return,
    };
    let done = catch_unwind(|| take_channel().map(|server| helper(server, service)));
    exit(i32::from(!matches!(done, Ok(Ok(())))))
}

/// Moves the server's socket off standard input, and sheds what a command must not inherit.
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
