//! The server's side: handles to cells, views and commands. It never opens a path that a command can influence.

mod cell;
mod child;
mod doctor;
mod inodes;
mod layout;
mod sandbox;
mod stream;
mod view;
mod zygote;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cell::Cell;
pub use child::{Child, Control};
pub use doctor::{Diagnosis, Finding, doctor};
pub use sandbox::Sandbox;
pub use stream::{Stream, pipe};
pub use view::{View, ViewCloser};

/// Nothing here leaves a value half-changed, so a panic elsewhere does not spoil it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
