//! MCP, dynamic tools, tool search and code mode.

use async_trait::async_trait;
use tollgate_tools::{FunctionCallError, ToolOutput};

use super::{Cleared, HandlerError, ToolHandler, ToolInvocation};

pub struct Unbound;

#[async_trait]
impl ToolHandler for Unbound {
    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        Err(FunctionCallError::RespondToModel(format!("unsupported call: {}", invocation.tool.name)).into())
    }
}

pub(super) fn handler(_kind: tollgate_tools::ToolHandlerKind) -> &'static dyn ToolHandler {
    &Unbound
}

impl super::ToolRegistry {
    /// The session's tools. `wanted` names the tool that is about to be called; `None` asks for the whole list.
    pub async fn plan(
        &self,
        session: &std::sync::Arc<crate::worker::LiveSession>,
        _wanted: Option<&tollgate_tools::ToolCall>,
    ) -> crate::model::Result<std::sync::Arc<tollgate_tools::ToolRegistryPlan>> {
        Ok(tollgate_tools::build_tool_registry_plan(&session.settings.tools, &Default::default()))
    }

    /// Refuses a new session's `tools` if they name what does not exist.
    pub fn check(
        &self,
        _config: &crate::config::Config,
        tools: &tollgate_tools::ToolSettings,
    ) -> crate::model::Result<()> {
        tools.check(|name| self.custom.contains_key(name)).map_err(crate::model::Error::Invalid)
    }
}
