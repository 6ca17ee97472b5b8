//! Patches, file tools and terminals.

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
