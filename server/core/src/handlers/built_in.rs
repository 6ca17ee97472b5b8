//! The form of [`ToolHandler`] that the built-in tools implement, with plain `async fn`s.
//!
//! `#[async_trait]` gives each method lifetime bounds, under which the compiler cannot cache its proofs that a future is
//! `Send`. The built-in tools' futures reach most of the server's types, so that took seconds for each method.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tollgate_model::{Action, CommandAction, Footprint};
use tollgate_tools::{FunctionCallError, ToolOutput};

use super::{Activity, Cleared, HandlerError, ToolHandler, ToolInvocation};

/// The code behind a built-in tool. Each method is that of [`ToolHandler`], and has the same default.
pub trait BuiltInHandler: Send + Sync {
    fn activity(&self, _arguments: &Value) -> Activity {
        Activity::Independent
    }

    fn uses_shell(&self) -> bool {
        false
    }

    fn resolve(&self, invocation: &ToolInvocation) -> impl Future<Output = Result<Action, FunctionCallError>> + Send {
        std::future::ready(Ok(invocation.unasked(Footprint::Outside)))
    }

    fn handle(
        &self,
        invocation: &ToolInvocation,
        cleared: &Cleared,
    ) -> impl Future<Output = Result<ToolOutput, HandlerError>> + Send;

    fn adopt(
        &self,
        _invocation: &ToolInvocation,
        _output: &mut ToolOutput,
        _is_approved: bool,
    ) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }

    fn continued_command(&self, _invocation: &ToolInvocation) -> Option<Arc<CommandAction>> {
        None
    }

    fn is_stateless(&self) -> bool {
        false
    }
}

#[async_trait]
impl<T: BuiltInHandler> ToolHandler for T {
    fn activity(&self, arguments: &Value) -> Activity {
        BuiltInHandler::activity(self, arguments)
    }

    fn uses_shell(&self) -> bool {
        BuiltInHandler::uses_shell(self)
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        BuiltInHandler::resolve(self, invocation).await
    }

    async fn handle(&self, invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
        BuiltInHandler::handle(self, invocation, cleared).await
    }

    async fn adopt(&self, invocation: &ToolInvocation, output: &mut ToolOutput, is_approved: bool) {
        BuiltInHandler::adopt(self, invocation, output, is_approved).await;
    }

    fn continued_command(&self, invocation: &ToolInvocation) -> Option<Arc<CommandAction>> {
        BuiltInHandler::continued_command(self, invocation)
    }

    fn is_stateless(&self) -> bool {
        BuiltInHandler::is_stateless(self)
    }
}
