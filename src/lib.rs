//! Tollgate runs AI agents' tool calls: it checks policy, asks a person where needed, and runs each in a sandbox.
//!
//! This crate gives a program what it needs to serve with tools of its own compiled in, as `examples/weather.rs` does.
#![cfg(target_os = "linux")]

pub use tollgate_cli as cli;
pub use tollgate_core::handlers;
pub use tollgate_model as model;
