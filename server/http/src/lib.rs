//! REST, WebSocket, MCP and the console's pages. Each parses a request, calls down, and renders the answer.

pub mod api;
pub mod console;
pub mod preview;
