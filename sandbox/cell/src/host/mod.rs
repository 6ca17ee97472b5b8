//! The server's side: handles to cells, views and commands. It never opens a path that a command can influence.

mod cell;
mod child;
mod doctor;
mod images;
mod inodes;
mod layers;
mod layout;
mod ports;
mod sandbox;
mod stream;
mod view;
mod zygote;

pub use cell::Cell;
pub use child::{Child, Control};
pub use doctor::{Diagnosis, Finding, doctor};
pub use sandbox::{Sandbox, why_moves_fail};
pub use stream::{Stream, pipe};
pub use view::{View, ViewCloser};
