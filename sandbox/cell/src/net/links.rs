//! Answers the hard links that commands make in a cell with overlays.
//!
//! In a user namespace, an overlay gives a new link to an inherited file another inode number than the file has.
//! `git clone` of a local folder takes that for an attack and stops, but it copies what it is told it cannot link.

use std::os::fd::BorrowedFd;

use nix::errno::Errno;

use super::caller::Caller;
use crate::sys::seccomp::{Answer, InterceptedCall};

pub fn answer(call: &InterceptedCall, proc_dir: BorrowedFd) -> Answer {
    match Caller::of(proc_dir, call.thread()) {
        Ok(caller) if caller.is_git_clone_that_may_copy(proc_dir) => Answer::Done(Err(Errno::EXDEV)),
        _ => Answer::Proceed,
    }
}
