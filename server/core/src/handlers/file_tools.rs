//! `read`, `write` and `edit`: the text editor's work, under Claude Code's parameters.

use serde_json::Value;
use tollgate_files::{Edit, ViewStyle};
use tollgate_model::{Action, Footprint};
use tollgate_tools::{FunctionCallError, ToolOutput, args};

use super::{Activity, BuiltInHandler, Cleared, HandlerError, ToolInvocation, look, patch};

const DEFAULT_LINES: u32 = 2000;
const IMAGE_ENDINGS: [&str; 5] = [".png", ".jpg", ".jpeg", ".gif", ".webp"];

pub struct Read;

pub enum Change {
    Write,
    Edit,
}

impl BuiltInHandler for Read {
    fn activity(&self, _: &Value) -> Activity {
        Activity::ReadText
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        Ok(invocation.unasked(Footprint::Reads))
    }

    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        let args::Read { file_path, offset, limit } = invocation.args()?;
        if IMAGE_ENDINGS.iter().any(|ending| file_path.to_lowercase().ends_with(ending)) {
            return look::image(invocation, file_path, false).await;
        }
        let first = i64::from(offset.max(1));
        let range = (first, first + i64::from(limit.unwrap_or(DEFAULT_LINES)) - 1);
        look::text(invocation, file_path, Some(range), ViewStyle::Read).await
    }
}

impl BuiltInHandler for Change {
    fn activity(&self, _: &Value) -> Activity {
        Activity::Edit
    }

    /// It is always planned first, so that the timeline has a diff even when nobody is asked.
    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        let edit = match self {
            Self::Write => {
                let args::Write { file_path: path, content: text } = invocation.args()?;
                Edit::Create { path, text }
            }
            Self::Edit => {
                let args::Edit { file_path: path, old_string: old, new_string: new, replace_all } =
                    invocation.args()?;
                if replace_all { Edit::ReplaceAll { path, old, new } } else { Edit::Replace { path, old, new } }
            }
        };
        let planned = patch::resolve_with_plan(invocation, edit, invocation.session.paths().workspace.clone()).await;
        planned.map_err(|error| match error {
            // The text editor has another name for the parameter.
            FunctionCallError::RespondToModel(text) => {
                FunctionCallError::RespondToModel(text.replacen(" old_str `", " old_string `", 1))
            }
            other => other,
        })
    }

    async fn handle(&self, invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
        patch::handle(invocation, cleared).await
    }
}
