//! Why a patch was refused, in words that tell a model how to mend it.

use std::io;

const EXCERPT_BYTES: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("invalid patch: {0}")]
    Invalid(String),
    #[error("invalid hunk at line {line}, {why}")]
    InvalidHunk { line: usize, why: String },
    /// The patch is well formed, but does not fit the files.
    #[error("{0}")]
    Refused(String),
    #[error("{what}: {source}")]
    Io { what: String, source: io::Error },
}

/// The start of `text`, so that an error never repeats a huge line.
pub(crate) fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(EXCERPT_BYTES);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
