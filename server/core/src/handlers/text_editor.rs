//! Anthropic's text editor tool. Its edits are decided and applied as patches are.

use serde_json::Value;
use tollgate_files::{Edit, ViewStyle};
use tollgate_model::{Action, Footprint};
use tollgate_tools::{FunctionCallError, ToolOutput, args};

use super::{Activity, BuiltInHandler, Cleared, HandlerError, ToolInvocation, look, patch};

pub struct TextEditor;

impl BuiltInHandler for TextEditor {
    fn activity(&self, arguments: &Value) -> Activity {
        if arguments["command"] == "view" { Activity::ReadText } else { Activity::Edit }
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        let edit = match invocation.args()? {
            args::TextEditor::View { .. } => return Ok(invocation.unasked(Footprint::Reads)),
            args::TextEditor::Create { path, file_text } => Edit::Create { path, text: file_text },
            args::TextEditor::StrReplace { path, old_str, new_str } => {
                Edit::Replace { path, old: old_str, new: new_str }
            }
            args::TextEditor::Insert { path, insert_line, insert_text } => {
                Edit::Insert { path, line: insert_line, text: insert_text }
            }
        };
        patch::resolve(invocation, edit, invocation.session.paths().workspace.clone()).await
    }

    async fn handle(&self, invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
        let args::TextEditor::View { path, view_range } = invocation.args()? else {
            return patch::handle(invocation, cleared).await;
        };
        look::text(invocation, path, view_range.map(Into::into), ViewStyle::Editor).await
    }
}
