//! The sub-agent tools.

use async_trait::async_trait;
use tollgate_tools::{FunctionCallError, ToolOutput};

use super::{Cleared, HandlerError, ToolHandler, ToolInvocation};

pub struct Agents;

#[async_trait]
impl ToolHandler for Agents {
    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        Err(FunctionCallError::RespondToModel(format!("unsupported call: {}", invocation.tool.name)).into())
    }
}
