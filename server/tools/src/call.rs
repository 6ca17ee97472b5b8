//! Reads a model's tool call, in any dialect.

use std::{collections::HashSet, fmt::Display};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Dialect,
    json::{MAX_DEPTH, is_too_deep},
};

/// Some gateways put a model's signed reasoning into the ids of its calls.
pub const MAX_CALL_ID_BYTES: usize = 8 << 10;
const MAX_NAME_BYTES: usize = 256;
const MCP_CALL: &str = "tollgate.mcp_call";
const NESTED_CALL: &str = "tollgate.nested_call";
const PROGRAM_CALL: &str = "tollgate.program_call";
/// Stands for a name that no tool can have, so that the model is told and the rest of its response still runs.
const INVALID_NAME: &str = "(invalid name)";

/// One tool call of a model, in a form that is the same for every dialect.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub call_id: String,
    pub name: String,
    pub namespace: Option<String>,
    pub payload: ToolPayload,
    pub reply: Reply,
    /// Which of the provider's programs made the call, which its answer must repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToolPayload {
    Function {
        arguments: Value,
    },
    Custom {
        input: String,
    },
    LocalShell {
        params: Value,
    },
    ToolSearch {
        arguments: Value,
    },
    /// Arguments that cannot be read. The call still counts, so that the model is told what was wrong with it.
    Malformed {
        error: String,
    },
}

/// The kind of item that answers a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    Function,
    Custom,
    LocalShell,
    Shell {
        max_output_length: Option<usize>,
    },
    ApplyPatch,
    ToolSearch,
    Chat,
    Anthropic,
    /// An MCP `CallToolResult`.
    Mcp,
    /// The value that a script's `tools.NAME()` gives.
    Nested,
    /// The bare text and how a command ended, for an adapter that frames them in its own way.
    Program,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotACall {
    #[error(
        "this is not a tool call: expected a Responses call item, a Chat Completions tool call or an Anthropic tool_use block"
    )]
    OtherItem,
    #[error("the provider runs this shell_call in its own container, so it must not run here too")]
    RunByProvider,
    #[error("{0}")]
    Malformed(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum FunctionCallError {
    /// A mistake that the model can correct.
    #[error("{0}")]
    RespondToModel(String),
    /// A rule or a reviewer refused the call.
    #[error("{0}")]
    Rejected(String),
    /// A failure that ends the turn.
    #[error("{0}")]
    Fatal(String),
}

impl FunctionCallError {
    pub fn bad_arguments(error: impl Display) -> Self {
        Self::RespondToModel(format!("failed to parse function arguments: {error}"))
    }
}

impl Reply {
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Chat => Dialect::Chat,
            Self::Anthropic => Dialect::Anthropic,
            Self::Mcp | Self::Nested | Self::Program => Dialect::Mcp,
            _ => Dialect::Responses,
        }
    }
}

impl ToolCall {
    /// The body of a call that came in over MCP.
    pub fn mcp_body(call_id: &str, name: &str, arguments: Value) -> Value {
        json!({"type": MCP_CALL, "call_id": call_id, "name": name, "arguments": arguments})
    }

    /// The body of a call that a script made. A string is freeform input.
    pub fn nested_body(call_id: &str, name: &str, arguments: Value) -> Value {
        let arguments = if arguments.is_string() { json!({"input": arguments}) } else { arguments };
        json!({"type": NESTED_CALL, "call_id": call_id, "name": name, "arguments": arguments})
    }
}

pub fn parse_call(item: &Value) -> Result<ToolCall, NotACall> {
    let named = |holder: &Value| word(&holder["name"], "name");
    let fixed = |name: &str| Ok(name.to_owned());
    // Some Chat Completions servers leave the type out.
    let kind = item["type"].as_str().or(item["function"].is_object().then_some("function"));
    let (name, mut payload, reply) = match kind.ok_or(NotACall::OtherItem)? {
        "function_call" => (named(item), function(&item["arguments"]), Reply::Function),
        "custom_tool_call" => (named(item), custom(&item["input"]), Reply::Custom),
        "local_shell_call" => (
            fixed("local_shell"),
            object(&item["action"], |params| ToolPayload::LocalShell { params }),
            Reply::LocalShell,
        ),
        "shell_call" if item["environment"]["type"].as_str().is_some_and(|place| place != "local") => {
            return Err(NotACall::RunByProvider);
        }
        "shell_call" => {
            let max_output_length = item["action"]["max_output_length"].as_u64().map(|length| length as usize);
            (fixed("shell_call"), function(&item["action"]), Reply::Shell { max_output_length })
        }
        "apply_patch_call" => (fixed("apply_patch"), patch_operation(&item["operation"]), Reply::ApplyPatch),
        "tool_search_call" if item["execution"] != "server" => {
            let payload = object(&item["arguments"], |arguments| ToolPayload::ToolSearch { arguments });
            (fixed("tool_search"), payload, Reply::ToolSearch)
        }
        "function" => (named(&item["function"]), function(&item["function"]["arguments"]), Reply::Chat),
        "custom" => (named(&item["custom"]), custom(&item["custom"]["input"]), Reply::Chat),
        "tool_use" => (named(item), function(&item["input"]), Reply::Anthropic),
        MCP_CALL => (named(item), function(&item["arguments"]), Reply::Mcp),
        NESTED_CALL => (named(item), function(&item["arguments"]), Reply::Nested),
        PROGRAM_CALL => (named(item), function(&item["arguments"]), Reply::Program),
        _ => return Err(NotACall::OtherItem),
    };
    let id_field = match reply {
        Reply::Chat | Reply::Anthropic => "id",
        Reply::LocalShell if item["call_id"].is_null() => "id",
        _ => "call_id",
    };
    let namespace = match item["namespace"].as_str() {
        None | Some("" | "functions") => None,
        Some(_) => Some(word(&item["namespace"], "namespace")?),
    };
    if item["status"] == "incomplete" {
        payload = malformed("the call was cut off before its end, so it was not run; send it again, whole");
    }
    let caller = item.get("caller").filter(|caller| caller.is_object() && !is_too_deep(caller)).cloned();
    Ok(ToolCall { call_id: call_id(&item[id_field], id_field)?, name: name?, namespace, payload, reply, caller })
}

/// The calls of one model response, in order, each with its own body. Other items are skipped.
pub fn calls_in(batch: &Value) -> Result<Vec<(ToolCall, &Value)>, NotACall> {
    let items = batch.as_array().ok_or_else(|| NotACall::Malformed("a batch must be a JSON array".to_owned()))?;
    let provider_outputs = items.iter().filter(|item| item["type"] == "shell_call_output");
    let already_run: HashSet<_> = provider_outputs.filter_map(|item| item["call_id"].as_str()).collect();
    let mut calls = Vec::new();
    for (position, item) in items.iter().enumerate() {
        let inner =
            item["tool_calls"].as_array().or(item["content"].as_array()).filter(|_| item["role"] == "assistant");
        for body in inner.map_or(std::slice::from_ref(item), Vec::as_slice) {
            match parse_call(body) {
                Ok(call) if body["type"] == "shell_call" && already_run.contains(call.call_id.as_str()) => {}
                Ok(call) => calls.push((call, body)),
                Err(NotACall::OtherItem | NotACall::RunByProvider) => {}
                Err(error) => return Err(NotACall::Malformed(format!("item {position}: {error}"))),
            }
        }
    }
    Ok(calls)
}

/// Reads a call's id, which some models leave empty.
fn call_id(value: &Value, field: &str) -> Result<String, NotACall> {
    if value == "" {
        return Ok(String::new());
    }
    one_line(value, field, MAX_CALL_ID_BYTES)
}

/// Reads a name.
fn word(value: &Value, field: &str) -> Result<String, NotACall> {
    match one_line(value, field, MAX_NAME_BYTES) {
        Err(_) if value.is_string() => Ok(INVALID_NAME.to_owned()),
        read => read,
    }
}

/// Reads an id or a name. These end up in URLs and logs, so they hold no control characters.
fn one_line(value: &Value, field: &str, max_bytes: usize) -> Result<String, NotACall> {
    let text = value.as_str().filter(|text| (1..=max_bytes).contains(&text.len()) && !text.contains(char::is_control));
    text.map(str::to_owned).ok_or_else(|| {
        NotACall::Malformed(format!(
            "the call needs `{field}`: a string of 1 to {max_bytes} bytes with no control characters"
        ))
    })
}

fn malformed(error: impl Display) -> ToolPayload {
    ToolPayload::Malformed { error: error.to_string() }
}

fn function(arguments: &Value) -> ToolPayload {
    object(arguments, |arguments| ToolPayload::Function { arguments })
}

fn object(arguments: &Value, wrap: fn(Value) -> ToolPayload) -> ToolPayload {
    let parsed = match arguments {
        Value::String(text) if text.trim().is_empty() => Ok(Value::Null),
        Value::String(text) => {
            let counted = crate::check_value_count(text.as_bytes()).map_err(serde::de::Error::custom);
            counted.and_then(|()| serde_json::from_str(text))
        }
        other => Ok(other.clone()),
    };
    match parsed {
        Ok(Value::Null) => wrap(json!({})),
        Ok(fields) if is_too_deep(&fields) => {
            malformed(format!("the arguments are nested more than {MAX_DEPTH} levels deep"))
        }
        Ok(fields @ Value::Object(_)) => wrap(fields),
        Ok(_) => malformed("the arguments must be a JSON object"),
        Err(error) => malformed(error),
    }
}

fn custom(input: &Value) -> ToolPayload {
    match input.as_str() {
        Some(input) => ToolPayload::Custom { input: input.to_owned() },
        None => malformed("`input` must be a string"),
    }
}

/// Wraps one file's operation in a patch's envelope.
fn patch_operation(operation: &Value) -> ToolPayload {
    let line = |field: &str| operation[field].as_str().filter(|text| !text.is_empty() && !text.contains(['\n', '\r']));
    let Some(path) = line("path") else { return malformed("`operation.path` must be a path on one line") };
    let (header, diff) = match (operation["type"].as_str(), operation["diff"].as_str()) {
        (Some("create_file"), Some(diff)) => (format!("Add File: {path}"), diff),
        (Some("update_file"), Some(diff)) => match line("move_to") {
            Some(target) => (format!("Update File: {path}\n*** Move to: {target}"), diff),
            None => (format!("Update File: {path}"), diff),
        },
        (Some("delete_file"), _) => (format!("Delete File: {path}"), ""),
        (Some("create_file" | "update_file"), None) => return malformed("`operation.diff` must be a string"),
        _ => return malformed("`operation.type` must be create_file, update_file or delete_file"),
    };
    if diff.lines().any(|line| line.starts_with("*** ") && line.trim_end() != "*** End of File") {
        return malformed("`operation.diff` holds the lines of one file, with no `***` headers");
    }
    let newline = if diff.is_empty() || diff.ends_with('\n') { "" } else { "\n" };
    ToolPayload::Custom { input: format!("*** Begin Patch\n*** {header}\n{diff}{newline}*** End Patch\n") }
}
