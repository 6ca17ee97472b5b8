//! File work that runs inside a cell.

mod archive;
mod browse;
mod edit;
mod image;
mod inspect;
mod job;
mod list;
mod near;
mod search;
mod stat;
mod transfer;
mod view;

pub use archive::{LayerDigest, Pack, Unpack, UnpackLayer, Unpacked};
pub use browse::{Browsed, EntryKind, FolderEntry, ListFolder};
pub use edit::{Apply, Edit, EditFiles, Edited, Preview, Recover};
pub use image::{FitImage, Image, ViewImage};
pub use inspect::{Inspect, Locate, Located, Protected};
pub use job::{Job, JobError, JobErrorKind};
pub use list::ListDir;
pub use search::{Found, Glob, Grep, GrepMode, Listing, SearchFiles};
pub use stat::{FileInfo, FileKind, Stat, Stated};
pub use transfer::{ReadFile, WriteFile, Written};
pub use view::{ViewStyle, ViewText};
