//! What the server does: the call machine, the tools' handlers, approvals, live sessions and their placement.
//!
//! Imports run down this list and never back up: `ops`; `cluster`; `orchestrator`; `handlers`; `code_mode`, `effects`
//! and `mcp`; `worker`; `webhook`; `approvals`; `quota`; `auth`, `config`, `order`, `relay`, `telemetry` and `text`.

pub mod approvals;
pub mod auth;
pub mod cluster;
pub mod code_mode;
pub mod config;
pub mod effects;
pub mod handlers;
pub mod mcp;
pub mod ops;
pub mod orchestrator;
pub mod order;
pub mod quota;
pub mod telemetry;
pub mod text;
pub mod webhook;
pub mod worker;
