//! Jobs on a session's folders and on frozen layers, as they are on the disk: copying, merging, saving and restoring.
//!
//! They keep what overlays need (whiteouts and opaque folders) and what programs see: modes, modification times, hard
//! links, holes and user attributes.

mod archive;
mod build;
mod combine;
mod item;
mod restore;
mod save;

pub use self::{
    archive::{Archive, object_name},
    combine::Combine,
    restore::Restore,
    save::Save,
};
