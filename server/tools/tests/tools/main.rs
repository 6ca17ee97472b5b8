//! The crate through its public interface.
#![cfg(test)]

mod calls;
mod capture;
mod plans;
mod results;
mod schemas;

use std::sync::Arc;

use serde_json::{Value, json};
use tollgate_tools::*;

fn function_call(name: &str, arguments: Value) -> ToolCall {
    parse_call(&json!({"type": "function_call", "call_id": "c", "name": name, "arguments": arguments.to_string()}))
        .unwrap()
}

fn plan(settings: Value, tools: Vec<Arc<PlannedTool>>) -> Arc<ToolRegistryPlan> {
    build_tool_registry_plan(&serde_json::from_value(settings).unwrap(), &ExternalTools { tools, ..Default::default() })
}
