//! Binds each kind of the registry plan to its handler.

use std::{collections::HashMap, sync::Arc};

use tollgate_tools::{PlannedTool, ToolHandlerKind as Kind};

use super::{
    ToolHandler, agents, bash::Bash, extensions, look, patch::ApplyPatch, request_permissions::RequestPermissions,
    request_user_input::RequestUserInput, shell, terminal, text_editor::TextEditor, update_plan::UpdatePlan,
};

#[derive(Default)]
pub struct ToolRegistry {
    /// Tools that a program built on this crate adds, by name.
    pub(super) custom: HashMap<String, (Arc<PlannedTool>, Box<dyn ToolHandler>)>,
}

impl ToolRegistry {
    pub fn handler(&self, tool: &PlannedTool) -> &dyn ToolHandler {
        if let Some((_, handler)) = self.custom.get(&tool.name) {
            return handler.as_ref();
        }
        match tool.kind {
            Kind::Shell => &shell::Shell,
            Kind::ShellCommand => &shell::ShellCommand,
            Kind::ShellBatch => &shell::ShellBatch,
            Kind::UpdatePlan => &UpdatePlan,
            Kind::RequestUserInput => &RequestUserInput,
            Kind::RequestPermissions => &RequestPermissions,
            Kind::SpawnAgent
            | Kind::SendMessage
            | Kind::FollowupTask
            | Kind::WaitAgent
            | Kind::ListAgents
            | Kind::CloseAgent => &agents::Agents,
            Kind::ExecCommand => &terminal::ExecCommand,
            Kind::WriteStdin => &terminal::WriteStdin,
            Kind::Bash => &Bash,
            Kind::ApplyPatch => &ApplyPatch,
            Kind::TextEditor => &TextEditor,
            Kind::ListDir => &look::ListDir,
            Kind::ViewImage => &look::ViewImage,
            Kind::FileSearch => &look::FileSearch,
            _ => extensions::handler(tool.kind),
        }
    }
}
