//! Moves a whole workspace in and out as a tar archive, and unpacks the layers of images.

mod image_layer;
mod pack;
mod sparse;
mod unpack;

pub use image_layer::{LayerDigest, UnpackLayer};
pub use pack::Pack;
pub use unpack::{Unpack, Unpacked};
