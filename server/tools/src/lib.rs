//! What a model sees of its tools: their specs, the calls it makes and the results it reads. No I/O.

pub mod args;
mod builtins;
mod call;
mod capture;
pub mod code_mode;
mod json;
mod naming;
mod output;
mod plan;
mod render;
mod schema;
mod search;
mod settings;
mod spec;
mod tool;

pub use builtins::ToolHandlerKind;
pub use call::{FunctionCallError, MAX_CALL_ID_BYTES, NotACall, Reply, ToolCall, ToolPayload, calls_in, parse_call};
pub use capture::{CaptureBuffer, Captured, complete_prefix, count_newlines};
pub use json::{check_value_count, well_formed};
pub use naming::{is_valid_tool_name, mcp_namespace, mcp_tool_name};
pub use output::{CommandRun, ContentItem, Outcome, OutputBody, ToolOutput};
pub use plan::{BoundCall, Connector, ExternalTools, ToolRegistryPlan, build_tool_registry_plan};
pub use render::{Style, on_screen, render};
pub use schema::JsonSchema;
pub use settings::{PatchForm, SearchMode, ToolSettings};
pub use spec::{Dialect, SpecForm, ToolSpec};
pub use tool::{MCP_WAIT_TOOL, McpOrigin, PlannedTool};
