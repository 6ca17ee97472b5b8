//! Parses patches, plans them in memory, and applies them whole or not at all.

mod apply;
mod cli;
mod edit;
mod error;
mod parse;
mod plan;

pub use apply::{ApplyError, Bulk, JOURNAL_LOG, Transaction, open_file, recover, resolve};
pub use cli::{COMMAND_JOURNAL, cli};
pub use edit::text::wide_encoding;
pub use error::PatchError;
pub use parse::{Patch, looks_like_patch};
pub use plan::Plan;
