//! `request_user_input`: the model's questions, answered in the console.

use async_trait::async_trait;
use serde_json::json;
use tollgate_tools::{FunctionCallError, ToolOutput, args};

use super::{Cleared, HandlerError, ToolHandler, ToolInvocation};
use crate::model::{Action, InputAction};

pub struct RequestUserInput;

#[async_trait]
impl ToolHandler for RequestUserInput {
    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        let args::RequestUserInput { questions } = invocation.args()?;
        Ok(Action::Input(InputAction { questions }))
    }

    async fn handle(&self, _: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
        let answers = cleared.approval.as_ref().and_then(|approval| approval.answer.as_ref()?.given.answers.clone());
        Ok(ToolOutput::json(json!({"answers": answers.unwrap_or_default()})))
    }
}
