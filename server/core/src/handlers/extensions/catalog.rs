//! The external tools of a session, which it shares with its sub-agents, and the plan that they give.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tollgate_model::{
    Error, Result,
    config::{
        Config,
        extensions::{DynamicTool, DynamicToolSpec, McpServerConfig},
    },
};
use tollgate_policy::Decision;
use tollgate_store::bus::Generation;
use tollgate_tools::{
    Connector, ExternalTools, PlannedTool, ToolRegistryPlan, build_tool_registry_plan, mcp_namespace,
};

use crate::handlers::context::ToolState;
use crate::mcp::{McpServer, ServerReport};
use crate::worker::LiveSession;

/// The dynamic tools and MCP servers of a session and its sub-agents.
#[derive(Default)]
pub struct ExternalState {
    /// A copy of what the store has. Writers hold the lock, and leave `None` unless they know that they committed.
    stored: tokio::sync::Mutex<Option<Arc<Stored>>>,
    servers: Mutex<Servers>,
    changes: Arc<Generation>,
}

/// The MCP servers that have been started, and the configuration that they follow.
#[derive(Default)]
struct Servers {
    config: Option<Arc<Config>>,
    running: BTreeMap<String, Arc<McpServer>>,
}

impl ExternalState {
    /// Whether a configured tool, or a registered one as far as those have been loaded, has this name.
    pub(in crate::handlers) fn has_dynamic_tool(&self, session: &LiveSession, name: &str) -> bool {
        let is_among = |stored: &Arc<Stored>| stored.tools.contains_key(name);
        self.stored.try_lock().is_ok_and(|stored| stored.as_ref().is_some_and(is_among))
            || session.worker.config.get().extensions.tools.iter().any(|tool| tool.planned.name == name)
    }

    /// Brings the servers in line with the configuration, and returns that with the generation that it belongs to.
    pub(in crate::handlers) fn follow(&self, session: &LiveSession) -> (Arc<Config>, u64) {
        let mut servers = self.servers.lock();
        let config = session.worker.config.get();
        if let Some(earlier) = servers.config.replace(config.clone()).filter(|it| !Arc::ptr_eq(it, &config)) {
            // A server that runs here can read the roots that it was started with.
            let roots = &config.sandbox.readable_roots;
            let keeps_roots =
                earlier.sandbox.readable_roots.iter().all(|old| roots.iter().any(|root| old.starts_with(root)));
            let given = config.given(&session.team).mcp_servers;
            let settings_of = |name: &str| {
                config.mcp_servers.get(name).filter(|it| given.contains(&name) && (keeps_roots || it.url.is_some()))
            };
            servers.running.retain(|name, server| server.follow(settings_of(name)));
            self.changes.advance();
        }
        (config, self.changes.get())
    }
}

#[derive(Clone)]
struct Stored {
    tools: BTreeMap<String, Arc<DynamicTool>>,
    connectors: Vec<String>,
}

/// A session's external tools, as they were when this was made.
pub struct Catalog<'a> {
    session: &'a LiveSession,
    owner: &'a LiveSession,
    tools: Arc<ToolState>,
    config: Arc<Config>,
    generation: u64,
    stored: Arc<Stored>,
}

impl<'a> Catalog<'a> {
    pub(in crate::handlers) async fn new(session: &'a LiveSession, tools: Arc<ToolState>) -> Result<Self> {
        let owner = std::iter::successors(Some(session), |session| session.parent.as_deref()).last().unwrap_or(session);
        let (config, generation) = tools.external.follow(session);
        let stored = load(owner, &mut *tools.external.stored.lock().await).await?;
        Ok(Self { session, owner, tools, config, generation, stored })
    }

    pub fn changes(&self) -> watch::Receiver<u64> {
        self.tools.external.changes.watch()
    }

    /// The configured servers that the session's team is given.
    fn given(&self) -> impl Iterator<Item = (&String, &McpServerConfig)> {
        let given = self.config.given(&self.session.team).mcp_servers;
        self.config.mcp_servers.iter().filter(move |(name, _)| given.contains(&name.as_str()))
    }

    /// Those of them that the session has not disabled, and whether each is on.
    fn configured(&self) -> impl Iterator<Item = (&String, &McpServerConfig, bool)> {
        let settings = self.session.settings();
        self.given().filter_map(move |(name, config)| {
            let (namespace, settings) = (mcp_namespace(name), &settings.tools);
            let is_on = config.enabled || settings.enable.contains(&namespace) || self.stored.connectors.contains(name);
            (!settings.disable.contains(&namespace)).then_some((name, config, is_on))
        })
    }

    /// The servers that are on and whose names pass `wanted`. Those not running yet start in the background.
    pub fn servers(&self, wanted: impl Fn(&str) -> bool) -> Vec<(&str, Arc<McpServer>)> {
        let Servers { config: newest, running } = &mut *self.tools.external.servers.lock();
        let chosen = self.configured().filter(|(name, _, is_on)| *is_on && wanted(name));
        let started = chosen.filter_map(|(name, ..)| {
            // There may have been a reload since this catalog was made.
            let config = newest.as_ref()?.mcp_servers.get(name)?;
            let start = || McpServer::start(self.owner, name, config, self.tools.external.changes.clone());
            Some((name.as_str(), running.entry(name.clone()).or_insert_with(start).clone()))
        });
        started.collect()
    }

    pub fn server(&self, name: &str) -> Result<Arc<McpServer>> {
        let found = self.servers(|candidate| candidate == name).pop();
        found
            .map(|(_, server)| server)
            .ok_or_else(|| Error::NotFound(format!("there is no MCP server `{name}` in this session")))
    }

    /// Starts every server, and waits for each as long as its settings allow.
    pub async fn settle(&self) -> Vec<(&str, Arc<McpServer>)> {
        let servers = self.servers(|_| true);
        join_all(servers.iter().map(|(_, server)| server.settle())).await;
        servers
    }

    pub fn reports(&self) -> Vec<ServerReport> {
        let report = |name: &str| self.server(name).map_or_else(|_| ServerReport::off(name), |server| server.report());
        self.given().map(|(name, _)| report(name)).collect()
    }

    /// The servers that are off, and that the model may ask for.
    pub fn connectors(&self) -> Vec<Connector> {
        let off = self.configured().filter(|(.., is_on)| !is_on);
        off.map(|(name, config, _)| Connector { id: name.clone(), description: config.description.clone() }).collect()
    }

    pub fn dynamic_tools(&self) -> impl Iterator<Item = &Arc<DynamicTool>> {
        self.config.extensions.tools.iter().chain(self.stored.tools.values())
    }

    pub fn dynamic_tool(&self, name: &str) -> Result<&Arc<DynamicTool>> {
        // The operator's settings may have changed since it was registered.
        self.stored.tools.get(name).map(|tool| self.check_rights(&tool.spec)).transpose()?;
        self.dynamic_tools().find(|tool| tool.planned.name == name).ok_or_else(|| Error::no_such("tool", name))
    }

    /// The plan with the tools that are known by now. `custom` are those that are compiled into the program.
    pub fn plan(&self, custom: impl Iterator<Item = Arc<PlannedTool>>) -> Arc<ToolRegistryPlan> {
        let (settings, mut latest) = (self.session.settings(), self.tools.latest_plan.lock());
        if let Some((_, plan)) = latest
            .as_ref()
            .filter(|(generation, plan)| *generation >= self.generation && *plan.settings() == settings.tools)
        {
            return plan.clone();
        }
        let mut tools: Vec<_> = custom.chain(self.dynamic_tools().map(|tool| tool.planned.clone())).collect();
        let on: Vec<_> = self.configured().filter(|(.., is_on)| *is_on).collect();
        let servers = self.tools.external.servers.lock();
        tools.extend(on.iter().filter_map(|(name, ..)| servers.running.get(*name)).flat_map(|server| server.tools()));
        drop(servers);
        let external = ExternalTools { tools, has_mcp_servers: !on.is_empty(), connectors: self.connectors() };
        latest.insert((self.generation, build_tool_registry_plan(&settings.tools, &external))).1.clone()
    }

    pub async fn enable_connector(&self, name: &str) -> Result<()> {
        let store = &self.owner.worker.store;
        let enable = |stored: &mut Stored| {
            stored.connectors.push(name.to_owned());
            Ok(())
        };
        self.change(enable, store.enable_connector(self.owner.id, name)).await
    }

    /// Adds dynamic tools. `is_custom` tells the names of the tools that are compiled into the program.
    pub async fn register(
        &self,
        specs: Vec<DynamicToolSpec>,
        is_custom: impl Fn(&str) -> bool,
        by: &str,
    ) -> Result<()> {
        let worker = &self.owner.worker;
        let config = &self.config.extensions;
        let too_many = || {
            Error::Invalid(format!(
                "a session can register at most {} tools (extensions.max_dynamic_tools)",
                config.max_dynamic_tools
            ))
        };
        if specs.len() > config.max_dynamic_tools {
            return Err(too_many());
        }
        specs.iter().try_for_each(|spec| self.check_rights(spec))?;
        let tools = compile(specs).await?;
        DynamicTool::check_distinct(config.tools.iter().chain(&tools)).map_err(Error::Invalid)?;
        if let Some(name) = tools.iter().map(|tool| &tool.planned.name).find(|name| is_custom(name)) {
            return Err(Error::Invalid(format!("the tool name `{name}` is reserved for a built-in tool")));
        }
        let add = |stored: &mut Stored| {
            stored.tools.extend(tools.iter().map(|tool| (tool.planned.name.clone(), tool.clone())));
            if stored.tools.len() > config.max_dynamic_tools { Err(too_many()) } else { Ok(()) }
        };
        let sealed = |tool: &DynamicTool| worker.network.vault.sealer.seal_tool(self.owner.id, tool.spec.clone());
        let stored = tools.iter().map(|tool| Ok((tool.planned.name.as_str(), sealed(tool)?)));
        let stored = stored.collect::<Result<Vec<_>>>()?;
        self.change(add, worker.store.put_dynamic_tools(self.owner.id, &stored, by)).await
    }

    /// A backend's tool gets no more than the backend has: its profile may forbid unasked work, and the server's
    /// network and environment are not its own.
    fn check_rights(&self, spec: &DynamicToolSpec) -> Result<()> {
        let runs_here = spec.command.is_some() || spec.webhook.is_some();
        let refusal = match &spec.webhook {
            _ if runs_here && spec.approval == Some(Decision::Allow) => {
                "only the operator can let a command or a webhook run unasked"
            }
            Some(webhook) if webhook.secret_env.is_some() => "only dynamic_tools.toml can use `secret_env`",
            Some(webhook) if !self.config.extensions.allows_webhook(&webhook.url) => {
                "its URL is not beneath any of extensions.webhook_urls"
            }
            _ => return Ok(()),
        };
        Err(Error::Forbidden(format!("the tool `{}`: {refusal}", spec.name)))
    }

    pub async fn unregister(&self, name: &str, by: &str) -> Result<()> {
        let remove = |stored: &mut Stored| {
            stored.tools.remove(name);
            Ok(())
        };
        self.change(remove, self.owner.worker.store.delete_dynamic_tool(self.owner.id, name, by)).await
    }

    async fn change(
        &self,
        edit: impl FnOnce(&mut Stored) -> Result<()>,
        commit: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut copy = self.tools.external.stored.lock().await;
        let mut changed = Stored::clone(&*load(self.owner, &mut copy).await?);
        edit(&mut changed)?;
        *copy = None;
        self.tools.external.changes.advance();
        commit.await?;
        *copy = Some(Arc::new(changed));
        Ok(())
    }
}

async fn load(owner: &LiveSession, copy: &mut Option<Arc<Stored>>) -> Result<Arc<Stored>> {
    if let Some(stored) = copy {
        return Ok(stored.clone());
    }
    let store = &owner.worker.store;
    let (specs, connectors) = tokio::try_join!(store.dynamic_tools(owner.id), store.connectors(owner.id))?;
    let sealer = &owner.worker.network.vault.sealer;
    let specs = specs.into_iter().filter_map(|(_, spec)| sealer.unseal_tool(owner.id, spec)).collect();
    let tools = compile(specs).await?.into_iter().map(|tool| (tool.planned.name.clone(), tool)).collect();
    Ok(copy.insert(Arc::new(Stored { tools, connectors })).clone())
}

/// Compiles the schemas on a blocking thread, since there may be thousands.
async fn compile(specs: Vec<DynamicToolSpec>) -> Result<Vec<Arc<DynamicTool>>> {
    let compile = || specs.into_iter().map(|spec| spec.try_into().map(Arc::new).map_err(Error::Invalid)).collect();
    tokio::task::spawn_blocking(compile).await.map_err(Error::internal)?
}
