//! Tollgate runs AI agents' tool calls: it checks policy, asks a person where needed, and runs each in a sandbox.
//!
//! Imports run down this list and never back up: `cli`; `api` and `console`; `cluster`; `orchestrator`; `handlers`;
//! `code_mode`, `effects` and `mcp`; `worker`; `gate`; `approvals`; `auth`, `store` and `telemetry`; `model`, `config`
//! and `webhook`.

pub mod api;
pub mod approvals;
pub mod auth;
pub mod cli;
pub mod cluster;
pub mod code_mode;
pub mod config;
pub mod console;
pub mod effects;
pub mod gate;
pub mod handlers;
pub mod mcp;
pub mod model;
pub mod orchestrator;
pub mod store;
pub mod telemetry;
pub mod webhook;
pub mod worker;
