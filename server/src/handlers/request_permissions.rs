//! `request_permissions`: the model asks for wider rights ahead of needing them.

use async_trait::async_trait;
use tollgate_tools::{FunctionCallError, ToolOutput};

use super::{Cleared, HandlerError, ToolHandler, ToolInvocation};

pub struct RequestPermissions;

#[async_trait]
impl ToolHandler for RequestPermissions {
    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        Err(FunctionCallError::RespondToModel(format!("unsupported call: {}", invocation.tool.name)).into())
    }
}
