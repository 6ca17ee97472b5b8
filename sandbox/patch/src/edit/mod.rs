//! Edits one file's bytes, with no I/O.

pub(crate) mod editor;
pub(crate) mod hunks;
pub(crate) mod preview;
mod seek;
pub(crate) mod text;

pub(crate) struct Edited {
    /// In order, and never touching.
    pub splices: Vec<text::Splice>,
    /// Something the model should know about how the edit was placed.
    pub note: Option<String>,
}
