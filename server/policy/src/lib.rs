//! Approval modes, shell parsing, rules and host patterns, with no I/O.

pub mod hosts;
