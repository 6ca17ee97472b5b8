//! File work that runs inside a cell.

mod job;

pub use job::{Job, JobError, JobErrorKind};
