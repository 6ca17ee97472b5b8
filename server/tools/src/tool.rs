//! One entry of a registry plan: a spec, and which handler answers it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Dialect, JsonSchema, ToolHandlerKind, ToolSpec, builtins::is_reserved, is_valid_tool_name, mcp_namespace,
    mcp_tool_name,
};

/// A tool that a session can call.
#[derive(Debug, Clone)]
pub struct PlannedTool {
    /// The full name, with the namespace if there is one.
    pub name: String,
    pub namespace: Option<String>,
    pub kind: ToolHandlerKind,
    pub spec: ToolSpec,
    /// Whether the tool is left out of the model's list until `tool_search` finds it. It is callable either way.
    pub deferred: bool,
    pub origin: Option<McpOrigin>,
}

/// An MCP tool as its server knows it. Routing and approvals use this, never the exposed name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpOrigin {
    pub server: String,
    pub tool: String,
    /// Whether the server claims that the tool only reads.
    pub read_only: bool,
}

/// The tool that the MCP endpoint adds to a session's own.
pub const MCP_WAIT_TOOL: &str = "wait_for_call";

impl PlannedTool {
    pub(crate) fn new(kind: ToolHandlerKind, spec: ToolSpec) -> Self {
        Self { name: spec.name.clone(), namespace: None, kind, spec, deferred: false, origin: None }
    }

    pub fn mcp(origin: McpOrigin, description: &str, parameters: JsonSchema, deferred: bool) -> Self {
        let spec = ToolSpec::function(mcp_tool_name(&origin.server, &origin.tool), description, parameters);
        let namespace = Some(mcp_namespace(&origin.server));
        Self { namespace, deferred, origin: Some(origin), ..Self::new(ToolHandlerKind::Mcp, spec) }
    }

    pub fn dynamic(
        namespace: Option<&str>,
        name: &str,
        description: &str,
        parameters: JsonSchema,
        deferred: bool,
    ) -> Result<Self, String> {
        let full = namespace.map_or_else(|| name.to_owned(), |namespace| format!("{namespace}__{name}"));
        if name.is_empty() || !is_valid_tool_name(&full) {
            return Err(format!("the tool name `{full}` must be 1 to 64 letters, digits, `_` or `-`"));
        }
        if is_reserved(&full) || full == MCP_WAIT_TOOL || full.starts_with("mcp__") {
            return Err(format!("the tool name `{full}` is reserved for a built-in or MCP tool"));
        }
        parameters.check().map_err(|error| format!("the input schema of `{full}` is not valid: {error}"))?;
        let spec = ToolSpec::function(full, description, parameters);
        Ok(Self { namespace: namespace.map(str::to_owned), deferred, ..Self::new(ToolHandlerKind::Dynamic, spec) })
    }

    /// The tool's declaration in a dialect, or `None` if the dialect has no way to declare it.
    pub fn export(&self, dialect: Dialect) -> Option<Value> {
        let mut spec = self.spec.export(dialect)?;
        let only_reads = self.kind.only_reads() || self.origin.as_ref().is_some_and(|origin| origin.read_only);
        if dialect == Dialect::Mcp && only_reads {
            spec["annotations"] = json!({"readOnlyHint": true});
        }
        Some(spec)
    }

    /// The name within its namespace.
    pub fn short_name(&self) -> &str {
        let inner =
            self.namespace.as_deref().and_then(|namespace| self.name.strip_prefix(namespace)?.strip_prefix("__"));
        inner.unwrap_or(&self.name)
    }

    pub(crate) fn is_among(&self, names: &[String]) -> bool {
        names.iter().any(|name| *name == self.name || Some(name) == self.namespace.as_ref())
    }
}
