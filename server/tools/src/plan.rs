//! The registry plan: which tools a session advertises, and which handler answers each name.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use serde_json::{Value, json};

use crate::builtins::{self, BuiltIn, Offer, PATCH_GRAMMAR};
use crate::search::{self, SearchIndex};
use crate::{
    Dialect, FunctionCallError, OutputBody, PatchForm, PlannedTool, Reply, SearchMode, SpecForm, ToolCall,
    ToolHandlerKind, ToolOutput, ToolPayload, ToolSettings, args, code_mode, is_valid_tool_name,
};

/// The most tools that Chat Completions takes.
const CHAT_TOOLS: usize = 128;
/// How many are listed when there are more, which leaves room for those that a search finds.
const CHAT_TOOLS_WHEN_CUT: usize = 112;

/// The tools of a session that are not built in.
#[derive(Debug, Clone, Default)]
pub struct ExternalTools {
    pub tools: Vec<Arc<PlannedTool>>,
    pub has_mcp_servers: bool,
    pub connectors: Vec<Connector>,
}

/// A configured MCP server that is off, and that the model may ask for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Connector {
    pub id: String,
    pub description: String,
}

/// The tools of one session: those that are advertised, deferred and callable.
#[derive(Debug)]
pub struct ToolRegistryPlan {
    settings: ToolSettings,
    advertised: Vec<Arc<PlannedTool>>,
    /// What Chat Completions gets instead, if the list is too long for it.
    advertised_in_chat: Option<Vec<Arc<PlannedTool>>>,
    deferred: Vec<Arc<PlannedTool>>,
    /// The deferred tools and those that Chat Completions has no room for, by name.
    searchable: Vec<Arc<PlannedTool>>,
    by_name: HashMap<String, Arc<PlannedTool>>,
    index: OnceLock<SearchIndex>,
}

/// A call whose tool exists and whose arguments fit that tool's schema.
#[derive(Debug, Clone)]
pub struct BoundCall {
    pub tool: Arc<PlannedTool>,
    /// The arguments, which are an object whatever the dialect. Freeform text is its `input`.
    pub arguments: Value,
}

/// Builds a session's plan. Sessions with the default settings and no external tools all share one.
pub fn build_tool_registry_plan(settings: &ToolSettings, external: &ExternalTools) -> Arc<ToolRegistryPlan> {
    static DEFAULT: LazyLock<Arc<ToolRegistryPlan>> =
        LazyLock::new(|| Arc::new(build(&ToolSettings::default(), &ExternalTools::default())));
    let is_bare = external.tools.is_empty() && external.connectors.is_empty() && !external.has_mcp_servers;
    if is_bare && *settings == DEFAULT.settings { DEFAULT.clone() } else { Arc::new(build(settings, external)) }
}

fn build(settings: &ToolSettings, external: &ExternalTools) -> ToolRegistryPlan {
    let mut external_tools: Vec<_> =
        external.tools.iter().filter(|tool| !tool.is_among(&settings.disable)).cloned().collect();
    external_tools.sort_by(|a, b| a.name.cmp(&b.name));
    external_tools.dedup_by(|a, b| a.name == b.name);
    let (deferred, listed): (Vec<_>, Vec<_>) =
        external_tools.iter().cloned().partition(|tool| tool.deferred && !settings.enable.contains(&tool.name));

    let is_offered = |entry: &BuiltIn| match entry.offer {
        Offer::Never => false,
        // The backend's own `web_search` replaces the provider's, and its own `read` replaces ours.
        _ if external_tools.iter().any(|tool| tool.name == entry.tool.name) => false,
        _ if entry.is_enabled_by(&settings.enable) => true,
        Offer::Always => true,
        Offer::OnRequest => false,
        Offer::WithMcpServers => external.has_mcp_servers,
        Offer::WithDeferredTools => !deferred.is_empty() || settings.tool_search == SearchMode::Client,
        Offer::WithConnectors => !external.connectors.is_empty(),
    };
    let enabled = || builtins::all().iter().filter(|entry| !entry.is_disabled_by(settings));
    let offered: Vec<_> =
        enabled().filter(|entry| is_offered(entry)).map(|entry| entry.tool.clone()).chain(listed).collect();
    let advertised: Vec<_> =
        offered.iter().map(|tool| for_session(tool, settings, external, &offered, &deferred)).collect();

    let (mut searchable, mut advertised_in_chat) = (deferred.clone(), None);
    if advertised.len() > CHAT_TOOLS {
        let mut kept: Vec<_> = advertised.iter().filter(|it| it.kind != ToolHandlerKind::ToolSearch).cloned().collect();
        kept.sort_by_key(|tool| !(tool.kind.is_built_in() || settings.enable.contains(&tool.name)));
        searchable.extend(kept.drain(CHAT_TOOLS_WHEN_CUT - 1..));
        searchable.sort_by(|a, b| a.name.cmp(&b.name));
        let search = enabled().find(|entry| entry.tool.kind == ToolHandlerKind::ToolSearch);
        kept.extend(search.map(|entry| for_session(&entry.tool, settings, external, &offered, &searchable)));
        advertised_in_chat = Some(kept);
    }

    let callable = enabled().filter(|entry| entry.is_callable()).map(|entry| entry.tool.clone()).chain(external_tools);
    let by_name = callable.map(|tool| (tool.name.clone(), tool)).collect();
    ToolRegistryPlan {
        settings: settings.clone(),
        advertised,
        advertised_in_chat,
        deferred,
        searchable,
        by_name,
        index: OnceLock::new(),
    }
}

/// Adapts a tool's spec to the session. Only a few specs depend on it, and the others are shared as they are.
fn for_session(
    tool: &Arc<PlannedTool>,
    settings: &ToolSettings,
    external: &ExternalTools,
    offered: &[Arc<PlannedTool>],
    deferred: &[Arc<PlannedTool>],
) -> Arc<PlannedTool> {
    let (form, addition) = match tool.kind {
        ToolHandlerKind::ApplyPatch
            if settings.apply_patch == PatchForm::Freeform && tool.spec.form == SpecForm::Function =>
        {
            (SpecForm::Freeform { grammar: Some(PATCH_GRAMMAR) }, String::new())
        }
        ToolHandlerKind::CodeExec => (tool.spec.form, code_mode::declare(offered)),
        ToolHandlerKind::ToolSearch => (tool.spec.form, search::describe_sources(deferred)),
        ToolHandlerKind::ToolSuggest => {
            (tool.spec.form, external.connectors.iter().map(|c| format!("\n- {}: {}", c.id, c.description)).collect())
        }
        _ => return tool.clone(),
    };
    let mut adapted = PlannedTool::clone(tool);
    adapted.spec.form = form;
    adapted.spec.description.push_str(&addition);
    Arc::new(adapted)
}

impl ToolRegistryPlan {
    pub fn settings(&self) -> &ToolSettings {
        &self.settings
    }

    /// The specs to hand to the model, in a stable order.
    pub fn export(&self, dialect: Dialect) -> Vec<Value> {
        self.export_with(dialect, &[])
    }

    /// The same, with those of `more` that can be called but would not be listed.
    pub fn export_with(&self, dialect: Dialect, more: &[&str]) -> Vec<Value> {
        let mut tools: Vec<_> = match (dialect, &self.advertised_in_chat) {
            // An MCP client calls only what it was shown, and does its own deferring.
            (Dialect::Mcp, _) => self.discoverable().filter(|tool| tool.kind != ToolHandlerKind::ToolSearch).collect(),
            (Dialect::Chat, Some(fewer)) => fewer.iter().collect(),
            _ => self.advertised.iter().collect(),
        };
        for tool in more.iter().filter_map(|name| self.by_name.get(*name)) {
            let has_room = dialect != Dialect::Chat || tools.len() < CHAT_TOOLS;
            if has_room && is_valid_tool_name(&tool.name) && tools.iter().all(|listed| listed.name != tool.name) {
                tools.push(tool);
            }
        }
        // The Responses API's own shell and patch tools take the place, and the names, of ours.
        let is_replaced = |tool: &PlannedTool| {
            let replaces = |form| matches!(form, SpecForm::Responses { tool_type } if tool_type == tool.name);
            dialect == Dialect::Responses
                && tool.kind.is_built_in()
                && !replaces(tool.spec.form)
                && tools.iter().any(|other| replaces(other.spec.form))
        };
        tools.iter().filter(|tool| !is_replaced(tool)).filter_map(|tool| tool.export(dialect)).collect()
    }

    /// The tools that the model is told of, or can find.
    pub fn discoverable(&self) -> impl Iterator<Item = &Arc<PlannedTool>> {
        self.advertised.iter().chain(&self.deferred)
    }

    /// Every tool that can be called, advertised or not, in no order.
    pub fn callable(&self) -> impl Iterator<Item = &Arc<PlannedTool>> {
        self.by_name.values()
    }

    pub fn tool(&self, name: &str, namespace: Option<&str>) -> Option<&Arc<PlannedTool>> {
        let Some(namespace) = namespace else { return self.by_name.get(name) };
        let namespace = namespace.trim_end_matches("__");
        let already_full = || self.by_name.get(name).filter(|tool| tool.namespace.as_deref() == Some(namespace));
        self.by_name.get(&format!("{namespace}__{name}")).or_else(already_full)
    }

    /// Finds a call's tool, and checks its arguments.
    pub fn bind(&self, call: &ToolCall) -> Result<BoundCall, FunctionCallError> {
        let tool = self.tool(&call.name, call.namespace.as_deref()).ok_or_else(|| self.unsupported(call))?;
        let mut arguments = match &call.payload {
            ToolPayload::Function { arguments }
            | ToolPayload::ToolSearch { arguments }
            | ToolPayload::LocalShell { params: arguments } => arguments.clone(),
            ToolPayload::Custom { input } => json!({"input": input}),
            ToolPayload::Malformed { error } => return Err(FunctionCallError::bad_arguments(error)),
        };
        if tool.kind.is_built_in() {
            args::tidy(&mut arguments);
        }
        tool.spec.parameters.restore_names(&mut arguments);
        tool.spec.parameters.validate(&arguments).map_err(FunctionCallError::bad_arguments)?;
        args::check(tool.kind, &arguments).map_err(|error| FunctionCallError::RespondToModel(error.to_owned()))?;
        Ok(BoundCall { tool: tool.clone(), arguments })
    }

    fn unsupported(&self, call: &ToolCall) -> FunctionCallError {
        let what = if call.reply == Reply::Custom { "custom tool call" } else { "call" };
        let namespace = call.namespace.as_ref().map(|namespace| format!("{namespace}:")).unwrap_or_default();
        let is_disabled = builtins::all().iter().any(|e| e.tool.name == call.name && e.is_disabled_by(&self.settings));
        let why = if is_disabled { " (this tool is disabled in this session)" } else { "" };
        FunctionCallError::RespondToModel(format!("unsupported {what}: {namespace}{}{why}", call.name))
    }

    /// The deferred tools that best match `query`, best first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<Arc<PlannedTool>> {
        let index = self.index.get_or_init(|| SearchIndex::new(&self.searchable));
        let named = self.searchable.binary_search_by(|tool| tool.name.as_str().cmp(query.trim())).ok();
        let ranked = index.rank(query).into_iter().filter(|position| Some(*position) != named);
        named.into_iter().chain(ranked).take(limit).map(|position| self.searchable[position].clone()).collect()
    }

    /// The answer to `tool_search`. `result.tools` holds the specs that the backend adds to its next request.
    pub fn search_output(&self, query: &str, limit: usize, dialect: Dialect) -> ToolOutput {
        let hits = self.search(query, limit);
        let specs: Vec<_> = hits.iter().filter_map(|tool| tool.spec.export(dialect)).collect();
        let shown = if dialect == Dialect::Responses { search::group(&hits) } else { specs.clone() };
        ToolOutput::new(OutputBody::Tools(shown), true).with_detail("tools", Value::Array(specs))
    }
}
