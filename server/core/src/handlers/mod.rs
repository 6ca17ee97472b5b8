//! One file per tool, and the registry that binds the plan to them.

mod agents;
mod bash;
mod built_in;
pub mod command;
mod context;
pub mod extensions;
mod file_tools;
mod look;
mod patch;
mod pipe;
mod registry;
mod request_permissions;
mod request_user_input;
mod search;
mod shell;
mod terminal;
mod text_editor;
mod update_plan;

use std::sync::Arc;

use async_trait::async_trait;
use built_in::BuiltInHandler;
pub use context::SessionContext;
pub use registry::ToolRegistry;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use terminal::TerminalState;
use tollgate_model::{Action, Approval, CommandAction, Confinement, Decider, Error, Footprint, Result, ToolAction};
use tollgate_policy::ExecApprovalRequirement;
use tollgate_tools::{FunctionCallError, PlannedTool, ToolOutput, ToolRegistryPlan, args};

pub use crate::order::Activity;
use crate::{code_mode::NestedCalls, worker::LiveCall};

/// The code behind one tool.
#[async_trait]
pub trait ToolHandler: Send + Sync {
    /// What a call with these arguments does, which settles the calls that it waits for and that wait for it. The
    /// arguments are as they were posted, and have not been checked yet.
    fn activity(&self, _arguments: &Value) -> Activity {
        Activity::Independent
    }

    /// Whether its calls share the session's shell, and so run strictly one after another.
    fn uses_shell(&self) -> bool {
        false
    }

    /// Works out what the call would do, and changes nothing: it may be called again, also after a restart.
    /// By default the tool needs no approval and is assumed to change something outside the workspace.
    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        Ok(invocation.unasked(Footprint::Outside))
    }

    /// Does what was cleared. A command or a patch must watch `invocation.call.cancel`; any other is dropped.
    async fn handle(&self, invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError>;

    /// Keeps for later calls what a rehearsed `handle` only noted in its output, once that rehearsal counts.
    /// `is_approved` says that it was asked about.
    async fn adopt(&self, _invocation: &ToolInvocation, _output: &mut ToolOutput, _is_approved: bool) {}

    /// The command of an earlier call, if this call returns more of its output.
    fn continued_command(&self, _invocation: &ToolInvocation) -> Option<Arc<CommandAction>> {
        None
    }

    /// Whether `handle` does nothing but run a process, and keeps nothing for later calls. If such a process only
    /// reads, it may run before its attempt is committed.
    fn is_stateless(&self) -> bool {
        false
    }
}

/// A call as its handler sees it.
#[derive(Clone)]
pub struct ToolInvocation {
    pub session: SessionContext,
    pub call: Arc<LiveCall>,
    pub plan: Arc<ToolRegistryPlan>,
    pub tool: Arc<PlannedTool>,
    /// An object that fits the tool's schema.
    pub arguments: Value,
    /// The way back into the orchestrator.
    pub(crate) nested: Arc<dyn NestedCalls>,
    /// Whether an edit must be planned before it is decided, because applying it without a plan did not work.
    pub needs_plan: bool,
}

/// An action that may run, and how.
#[derive(Debug, Clone)]
pub struct Cleared {
    pub action: Action,
    pub confinement: Confinement,
    pub by: Decider,
    /// The approval that cleared it, with the reviewer's answers.
    pub approval: Option<Arc<Approval>>,
}

/// Why `handle` gave no output.
#[derive(Debug)]
pub enum HandlerError {
    Call(FunctionCallError),
    /// Nothing was done, because the action is no longer what was cleared. It is resolved and decided afresh.
    Changed,
    /// Nothing was done, because the edit cannot be applied without a plan. It is resolved again, with one.
    NeedsPlan,
}

impl From<FunctionCallError> for HandlerError {
    fn from(error: FunctionCallError) -> Self {
        Self::Call(error)
    }
}

impl From<Error> for HandlerError {
    fn from(error: Error) -> Self {
        Self::Call(error.into())
    }
}

impl ToolInvocation {
    pub fn args<T: DeserializeOwned>(&self) -> Result<T, FunctionCallError> {
        args::parse(&self.arguments)
    }

    /// This call as an action that needs no approval.
    pub fn unasked(&self, footprint: Footprint) -> Action {
        Action::Tool(self.tool_action(footprint))
    }

    /// The same, for a tool that goes on to say what it needs.
    fn tool_action(&self, footprint: Footprint) -> ToolAction {
        ToolAction {
            tool: self.tool.name.clone(),
            server: None,
            runs: None,
            reviewers: None,
            arguments: self.arguments.clone(),
            requirement: ExecApprovalRequirement::Skip,
            footprint,
        }
    }
}
