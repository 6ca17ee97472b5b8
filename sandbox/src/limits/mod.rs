//! Limits on what a cell may use.
