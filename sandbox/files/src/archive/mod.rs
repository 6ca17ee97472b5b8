//! Moves a whole workspace in and out as a tar archive.

mod pack;
mod sparse;
mod unpack;

pub use pack::Pack;
pub use unpack::{Unpack, Unpacked};
