//! Parses patches, plans them in memory, and applies them whole or not at all.

mod apply;

pub use apply::{ApplyError, Transaction, open_file, recover, resolve};
