//! Starts a real Tollgate, with a real database, for end-to-end tests and benchmarks.
//!
//! Helpers panic with what they saw instead of returning errors, and every wait ends after [`PATIENCE`].

mod app;
mod call;
mod client;
mod host;
mod mock;
mod postgres;
mod registry;
mod s3;
mod server;
mod session;
mod streams;
mod wait;

pub use std::time::Duration;

pub use app::{Builder, CLUSTER_KEY, TestApp};
pub use call::{Call, custom_tool_call, function_call, sh, shell, unique};
pub use client::{Client, Reply};
pub use host::{
    binary, cache_dir, debian_dir, host_dir, node_modules, on_host, processes_matching, python, python_packages,
    repo_root, run, venv_bin, with_own_mount,
};
pub use mock::{Mock, PYTHON_INDEX, Recorded, files};
pub use nix::sys::signal::Signal;
pub use postgres::{PgBouncer, Postgres, psql};
pub use registry::{Image, Registry, digest_of};
pub use reqwest::Method;
pub use s3::S3;
pub use serde_json::{Value, json};
pub use session::Session;
pub use streams::{Event, Events, Socket};
pub use wait::{PATIENCE, bounded, eventually, wait_until};
pub use {axum, reqwest};
