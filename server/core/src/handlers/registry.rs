//! Binds each kind of the registry plan to its handler.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tollgate_model::{
    Error, Result,
    config::{Config, profiles},
};
use tollgate_tools::{
    JsonSchema, PlannedTool, ToolCall, ToolHandlerKind as Kind, ToolPayload, ToolRegistryPlan, ToolSettings,
    mcp_namespace,
};
use uuid::Uuid;

use super::{
    Activity, SessionContext, ToolHandler, agents,
    bash::Bash,
    context::ToolState,
    extensions::{self, Catalog},
    file_tools,
    look::Look,
    patch::ApplyPatch,
    request_permissions::RequestPermissions,
    request_user_input::RequestUserInput,
    shell, terminal,
    text_editor::TextEditor,
    update_plan::UpdatePlan,
};
use crate::{mcp::Resources, order::Position, worker::LiveSession};

/// The handlers of all tools, and what they keep for each live session.
#[derive(Default)]
pub struct ToolRegistry {
    /// Tools that a program built on this crate adds, by name.
    custom: HashMap<String, (Arc<PlannedTool>, Box<dyn ToolHandler>)>,
    /// The tools' state, by the `instance` of its session.
    sessions: Arc<Mutex<HashMap<Uuid, Arc<ToolState>>>>,
}

impl ToolRegistry {
    /// The tools' state for a session. It is made on first use, and dropped when the session ends.
    fn state(&self, session: &LiveSession) -> Arc<ToolState> {
        if let Some(state) = self.sessions.lock().get(&session.instance) {
            return state.clone();
        }
        let external = session.parent.as_ref().map(|parent| self.state(parent).external.clone());
        let made = Arc::new(ToolState::new(session, external.unwrap_or_default()));
        let state = self.sessions.lock().entry(session.instance).or_insert(made).clone();
        let (sessions, instance, ended) = (self.sessions.clone(), session.instance, session.ended.clone());
        tokio::spawn(async move {
            ended.cancelled().await;
            sessions.lock().remove(&instance);
        });
        state
    }

    pub(crate) fn context(&self, session: Arc<LiveSession>) -> SessionContext {
        let tools = self.state(&session);
        SessionContext::new(session, tools)
    }

    /// Stops the session's MCP servers that a reload has replaced, and tells its clients that its tools may differ.
    pub fn follow_config(&self, session: &LiveSession) {
        let state = self.sessions.lock().get(&session.instance).cloned();
        if let Some(state) = state {
            state.external.follow(session);
        }
    }

    /// The session's external tools.
    pub async fn catalog<'a>(&self, session: &'a LiveSession) -> Result<Catalog<'a>> {
        Catalog::new(session, self.state(session)).await
    }

    /// Waits for news of a process that `exec_command` left running, until `timeout` ends.
    pub async fn watch_terminal(
        &self,
        session: &LiveSession,
        id: u32,
        linger: Duration,
        timeout: impl Future<Output = ()>,
    ) -> Result<terminal::TerminalState> {
        self.state(session).terminals.watch(id, linger, timeout).await
    }

    pub async fn kill_terminal(&self, session: &LiveSession, id: u32) -> Result<()> {
        self.state(session).terminals.kill(id).await
    }

    /// The place that a posted call's tool declares for it. MCP and dynamic tools are independent.
    pub(crate) fn position(&self, session: &LiveSession, call: &ToolCall) -> Position {
        let state = self.state(session);
        let plan = state.built_in_plan(session);
        let is_replaced = |name: &str| self.is_custom(name) || state.external.has_dynamic_tool(session, name);
        let built_in = plan.tool(&call.name, call.namespace.as_deref());
        let built_in = built_in.filter(|tool| !(tool.kind.gives_way() && is_replaced(&tool.name)));
        let tool = built_in.or_else(|| self.custom.get(&call.name).map(|(tool, _)| tool));
        let handler = tool.map(|tool| self.handler(tool));
        let arguments = match &call.payload {
            ToolPayload::Function { arguments } | ToolPayload::LocalShell { params: arguments } => arguments,
            ToolPayload::Custom { .. } | ToolPayload::ToolSearch { .. } | ToolPayload::Malformed { .. } => &Value::Null,
        };
        Position {
            activity: handler.map_or(Activity::Independent, |handler| handler.activity(arguments)),
            uses_shell: handler.is_some_and(|handler| handler.uses_shell()),
            batch_start: None,
        }
    }

    pub fn handler(&self, tool: &PlannedTool) -> &dyn ToolHandler {
        match tool.kind {
            Kind::Shell => &shell::Shell,
            Kind::ShellCommand => &shell::ShellCommand,
            Kind::ShellBatch => &shell::ShellBatch,
            Kind::UpdatePlan => &UpdatePlan,
            Kind::RequestUserInput => &RequestUserInput,
            Kind::RequestPermissions => &RequestPermissions,
            Kind::SpawnAgent | Kind::SendMessage | Kind::FollowupTask | Kind::CloseAgent => {
                &agents::Agents(Activity::ChangeAgents)
            }
            Kind::WaitAgent | Kind::ListAgents => &agents::Agents(Activity::WatchAgents),
            Kind::ExecCommand => &terminal::ExecCommand,
            Kind::WriteStdin => &terminal::WriteStdin,
            Kind::Bash => &Bash,
            Kind::ApplyPatch => &ApplyPatch,
            Kind::TextEditor => &TextEditor,
            Kind::ListDir => &Look::ListDir,
            Kind::ViewImage => &Look::ViewImage,
            Kind::FileSearch => &Look::FileSearch,
            Kind::Read => &file_tools::Read,
            Kind::Write => &file_tools::Change::Write,
            Kind::Edit => &file_tools::Change::Edit,
            Kind::Glob => &Look::Glob,
            Kind::Grep => &Look::Grep,
            Kind::ToolSearch => &extensions::ToolSearch,
            Kind::ToolSuggest => &extensions::ToolSuggest,
            Kind::ListMcpResources => &extensions::ListResources(Resources::Fixed),
            Kind::ListMcpResourceTemplates => &extensions::ListResources(Resources::Templates),
            Kind::ReadMcpResource => &extensions::ReadResource,
            Kind::CodeExec => &extensions::Exec,
            Kind::CodeWait => &extensions::Wait,
            Kind::Mcp => &extensions::Mcp,
            Kind::Dynamic => self.custom.get(&tool.name).map_or(&extensions::Dynamic, |(_, handler)| handler.as_ref()),
        }
    }

    /// Adds a tool to every session.
    ///
    /// # Panics
    /// If the name is not valid or is a built-in tool's, or `input_schema` is not a JSON Schema of an object.
    pub fn with_tool(
        mut self,
        name: &str,
        description: &str,
        input_schema: Value,
        handler: impl ToolHandler + 'static,
    ) -> Self {
        let tool = JsonSchema::new(input_schema)
            .and_then(|schema| PlannedTool::dynamic(None, name, description, schema, false));
        let tool = tool.unwrap_or_else(|error| panic!("cannot add the tool `{name}`: {error}"));
        self.custom.insert(name.to_owned(), (Arc::new(tool), Box::new(handler)));
        self
    }

    pub fn is_custom(&self, name: &str) -> bool {
        self.custom.contains_key(name)
    }

    /// The session's tools. `wanted` is about to be called, and waits only for what it needs; `None` asks for the
    /// whole list.
    pub async fn plan(&self, session: &LiveSession, wanted: Option<&ToolCall>) -> Result<Arc<ToolRegistryPlan>> {
        let built_in = self.state(session).built_in_plan(session);
        let kind = wanted.and_then(|call| built_in.tool(&call.name, call.namespace.as_deref())).map(|tool| tool.kind);
        match (wanted, kind) {
            (None, _) | (_, Some(Kind::ToolSearch | Kind::CodeExec)) => {
                self.catalog(session).await?.settle().await;
            }
            (Some(_), Some(kind)) if kind.gives_way() => {}
            (Some(_), Some(_)) => return Ok(built_in),
            (Some(call), None) => {
                let catalog = self.catalog(session).await?;
                let known = self.known(&catalog);
                if known.tool(&call.name, call.namespace.as_deref()).is_some() {
                    return Ok(known);
                }
                let full = format!("{}__", call.namespace.as_deref().unwrap_or(&call.name));
                for (_, server) in catalog.servers(|name| full.starts_with(&format!("{}__", mcp_namespace(name)))) {
                    server.refresh().await.map_err(Error::Unavailable)?;
                }
            }
        }
        Ok(self.known(&self.catalog(session).await?))
    }

    fn known(&self, catalog: &Catalog<'_>) -> Arc<ToolRegistryPlan> {
        catalog.plan(self.custom.values().map(|(tool, _)| tool.clone()))
    }

    /// Refuses a profile that names an unknown tool, since a misspelt name under `disable` would leave its tool on.
    pub fn check_profiles(&self, config: &Config) -> anyhow::Result<()> {
        config.own_profiles().try_for_each(|(name, profile)| {
            let checked = profile.tools.iter().try_for_each(|tools| self.check(config, tools));
            anyhow::Context::with_context(checked, || format!("cannot use [{}]", profiles::table(name)))
        })
    }

    /// Refuses a new session's `tools` if they name what does not exist. A server's own tools are not known yet.
    pub fn check(&self, config: &Config, tools: &ToolSettings) -> Result<()> {
        let is_external = |name: &str| {
            let is_servers = |server: &String| format!("{name}__").starts_with(&format!("{}__", mcp_namespace(server)));
            let mut dynamic = config.extensions.tools.iter().map(|tool| &tool.planned);
            self.is_custom(name)
                || config.mcp_servers.keys().any(is_servers)
                || dynamic.any(|tool| tool.name == name || tool.namespace.as_deref() == Some(name))
        };
        tools.check(is_external).map_err(Error::Invalid)
    }
}
