//! MCP in both directions, dynamic tools, tool search, code mode, and the providers' own types.
#![cfg(test)]

mod client;
mod code_mode;
mod discovery;
mod dynamic;
mod endpoint;
mod hostile;
mod lifecycle;
mod official;
mod providers;
mod support;
