//! Settings of the tools that are not built in: MCP servers and dynamic tools.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use standardwebhooks::Webhook;
use tollgate_policy::Decision;
use tollgate_tools::{JsonSchema, PlannedTool};
use url::Url;

use super::variable;

const MAX_SECONDS: f64 = 86_400.0;

/// An MCP server whose tools sessions get. See `docs/mcp.md`.
///
/// Each session has its own copy, which its sub-agents share. It starts in the background when the session first lists
/// its tools or servers, or calls one of its tools, and ends when the session is suspended or deleted. If it dies, its
/// open calls fail with its exit status and the end of its standard error, and are not sent again. The next call
/// restarts it, after a pause that grows from 0.1 to 30 seconds while it keeps failing.
///
/// A reload stops a server, once its open requests are answered, if it was removed or switched off, or if its command,
/// variables, folders, URL or headers changed. It also stops each one with a `command` when `sandbox.readable_roots`
/// loses a folder.
///
/// Text, images, structured content and an error's `data` all reach the model, and so does a block of an unknown type,
/// as text. The call's `result` has them uncut, as `content`, `structured_content` and `is_error`. Whole numbers beyond
/// 64 bits are rounded on their way through, so send those as strings.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct McpServerConfig {
    /// The program and arguments of a stdio server, in one list. There is no `args`. It runs in a cell of its own.
    pub command: Vec<String>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// Variables of the service's own environment to pass on.
    pub env_vars: Vec<String>,
    /// Host folders that the server may read, besides the sandbox's and the paths in `command`.
    pub readable_roots: Vec<PathBuf>,
    /// A host folder that the server runs in and may write. All sessions' copies share it.
    pub folder: Option<PathBuf>,

    /// The address of a Streamable HTTP server, which the worker itself connects to. Only a 307 or 308 within its
    /// origin is followed.
    pub url: Option<Url>,
    /// Headers for each request to `url`.
    pub headers: BTreeMap<String, String>,
    /// The variable that holds its token.
    pub bearer_token_env: Option<String>,

    /// What the model is shown while the server is off.
    pub description: String,
    /// Whether it is on. One that is off is a connector, which a session or a reviewer can switch on.
    pub enabled: bool,
    /// Whether a tool with `readOnlyHint` runs unasked.
    pub trusted: bool,
    /// `allow`, `prompt` or `forbidden`, for the tools that `tools` does not name. Without it they ask, but run unasked
    /// in the mode `never` and are refused in `always`.
    pub approval: Option<Decision>,
    /// The same, by a tool's own name. A name that the server lacks is only a warning.
    pub tools: BTreeMap<String, Decision>,
    /// The only tools that exist, by their own names.
    pub enabled_tools: Option<Vec<String>>,
    /// The tools that do not exist, by their own names.
    pub disabled_tools: Vec<String>,
    /// Whether its tools are hidden behind `tool_search`. By default they are if it has over 100.
    pub defer_loading: Option<bool>,
    /// How long a tool list waits for this server. One that takes longer joins when it is ready.
    #[serde(rename = "startup_timeout_sec", deserialize_with = "seconds")]
    pub startup_wait: Duration,
    /// How long a request may take.
    #[serde(rename = "tool_timeout_sec", deserialize_with = "seconds")]
    pub tool_timeout: Duration,
}

impl Default for McpServerConfig {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            env: BTreeMap::new(),
            env_vars: Vec::new(),
            readable_roots: Vec::new(),
            folder: None,
            url: None,
            headers: BTreeMap::new(),
            bearer_token_env: None,
            description: String::new(),
            enabled: true,
            trusted: false,
            approval: None,
            tools: BTreeMap::new(),
            enabled_tools: None,
            disabled_tools: Vec::new(),
            defer_loading: None,
            startup_wait: Duration::from_secs(5),
            tool_timeout: Duration::from_secs(120),
        }
    }
}

impl<'de> Deserialize<'de> for McpServerConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut config = Self::deserialize(deserializer)?;
        config.complete().map_err(de::Error::custom)?;
        Ok(config)
    }
}

impl McpServerConfig {
    /// Checks the settings, and reads what they name from the environment and the disk.
    fn complete(&mut self) -> Result<(), String> {
        if self.command.is_empty() == self.url.is_none() {
            return Err("an MCP server needs either `command` or `url`".to_owned());
        }
        if let Some(url) = &self.url {
            check_http(url)?;
            if !self.env.is_empty()
                || !self.env_vars.is_empty()
                || !self.readable_roots.is_empty()
                || self.folder.is_some()
            {
                return Err("`env`, `env_vars`, `readable_roots` and `folder` apply only with `command`".to_owned());
            }
        } else if !self.headers.is_empty() || self.bearer_token_env.is_some() {
            return Err("`headers` and `bearer_token_env` apply only with `url`".to_owned());
        }
        for name in &self.env_vars {
            self.env.insert(name.clone(), variable(name)?);
        }
        for path in self.readable_roots.iter_mut().chain(&mut self.folder) {
            *path = path.canonicalize().map_err(|error| format!("cannot use {}: {error}", path.display()))?;
        }
        if let Some(name) = &self.bearer_token_env {
            self.headers.retain(|header, _| !header.eq_ignore_ascii_case(AUTHORIZATION.as_str()));
            self.headers.insert(AUTHORIZATION.to_string(), format!("Bearer {}", variable(name)?));
        }
        self.http_headers().map(drop)
    }

    pub fn http_headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let invalid = || format!("the header `{name}` is not valid");
            let mut value = HeaderValue::from_str(value).map_err(|_| invalid())?;
            value.set_sensitive(true);
            headers.insert(name.parse::<reqwest::header::HeaderName>().map_err(|_| invalid())?, value);
        }
        Ok(headers)
    }

    /// Whether a server that was started with `earlier` is the one that these settings describe.
    pub fn is_same_server(&self, earlier: &Self) -> bool {
        (&self.command, &self.env, &self.readable_roots, &self.folder, &self.url, &self.headers)
            == (
                &earlier.command,
                &earlier.env,
                &earlier.readable_roots,
                &earlier.folder,
                &earlier.url,
                &earlier.headers,
            )
    }

    pub fn offers(&self, tool: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == tool);
        self.enabled_tools.as_deref().is_none_or(lists) && !lists(&self.disabled_tools)
    }

    /// The operator's rule for a tool, if there is one.
    pub fn rule_for(&self, tool: &str) -> Option<Decision> {
        self.tools.get(tool).or(self.approval.as_ref()).copied()
    }
}

/// Dynamic tools. See `docs/extending.md`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExtensionsConfig {
    /// The file of tools for every session, relative to the configuration file. It is `dynamic_tools.toml` unless
    /// given.
    pub dynamic_tools_file: Option<PathBuf>,
    /// The URLs beneath which a backend may register webhook tools.
    pub webhook_urls: Vec<Url>,
    /// How many tools a backend may register on one session.
    pub max_dynamic_tools: usize,
    pub scripts: ScriptLimits,
    /// The tools in that file, which every session has.
    #[serde(skip)]
    pub tools: Vec<Arc<DynamicTool>>,
}

impl Default for ExtensionsConfig {
    fn default() -> Self {
        Self {
            dynamic_tools_file: None,
            webhook_urls: Vec::new(),
            max_dynamic_tools: 4096,
            scripts: ScriptLimits::default(),
            tools: Vec::new(),
        }
    }
}

/// Bounds on code mode. A script also has at most 256 MiB of memory.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScriptLimits {
    /// How many scripts a session may have running.
    pub per_session: usize,
    /// How many calls a script may make in all.
    pub calls: u32,
    /// How many of them may be under way at once.
    pub open_calls: usize,
    /// How long a script may run. Waiting for nested calls does not count, since they may wait for a person.
    pub seconds: u64,
    /// The size of one call's arguments, or of one stored value.
    pub value_bytes: usize,
    /// How much of a script's output may be unread.
    pub output_bytes: usize,
    /// How much a session's `store()` may hold.
    pub store_bytes: usize,
}

impl Default for ScriptLimits {
    fn default() -> Self {
        let (value_bytes, output_bytes, store_bytes) = (256 << 10, 16 << 20, 4 << 20);
        Self { per_session: 16, calls: 1000, open_calls: 16, seconds: 300, value_bytes, output_bytes, store_bytes }
    }
}

impl ExtensionsConfig {
    /// Reads the tools' file. `folder` is the configuration file's.
    pub fn load(&mut self, folder: &Path) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            tools: Vec<Arc<DynamicTool>>,
        }
        let path = folder.join(self.dynamic_tools_file.as_deref().unwrap_or(Path::new("dynamic_tools.toml")));
        if self.dynamic_tools_file.is_none() && !path.exists() {
            return Ok(());
        }
        let read = || -> anyhow::Result<_> {
            let File { tools } = toml::from_str(&std::fs::read_to_string(&path)?)?;
            DynamicTool::check_distinct(&tools).map_err(anyhow::Error::msg)?;
            Ok(tools)
        };
        self.tools = read().with_context(|| format!("cannot load {}", path.display()))?;
        Ok(())
    }

    pub fn allows_webhook(&self, url: &Url) -> bool {
        self.webhook_urls.iter().any(|root| {
            let rest = url.path().strip_prefix(root.path().trim_end_matches('/'));
            url.origin() == root.origin() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }
}

/// A dynamic tool as it is written, in `dynamic_tools.toml` or in a request.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DynamicToolSpec {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: String,
    /// Makes the full name `NAMESPACE__NAME`.
    pub namespace: Option<String>,
    /// What the model is told of it.
    pub description: String,
    /// A JSON Schema of an object, whose references must be local. Arguments are checked against it as it is written.
    /// The model's copy differs only where a provider would refuse it:
    ///
    /// - `properties` or `items` with no `type` get `object` or `array`, and an array with no `items` gets `"items":
    ///   {}`.
    /// - `true` and `false` as schemas become `{}` and `{"not": {}}`.
    /// - At the root, `anyOf`, `oneOf` and `allOf` become the properties of all their branches, and `enum`, `const`,
    ///   `not` and `if` are dropped.
    /// - A root property whose name Anthropic refuses, such as `$filter`, becomes `_filter`. The tool gets it under its
    ///   own name.
    /// - An older draft's tuples and exclusive bounds take their forms in 2020-12.
    /// - A keyword whose value is not valid in 2020-12, a `$ref` that leads outside, and a `pattern` that engines read
    ///   differently are dropped.
    #[serde(default, alias = "inputSchema", alias = "parameters")]
    pub input_schema: Value,
    /// Leaves it out of the tool list until `tool_search` finds it.
    #[serde(default, alias = "deferLoading")]
    pub defer_loading: bool,
    /// Runs in the session's sandbox, with the arguments as JSON on standard input.
    pub command: Option<Vec<String>>,
    /// With neither this nor `command`, the backend answers the call.
    pub webhook: Option<WebhookTarget>,
    /// `allow`, `prompt` or `forbidden`. Without it the tool asks, but runs unasked in the mode `never` and is refused
    /// in `always`.
    #[schema(value_type = Option<String>)]
    pub approval: Option<Decision>,
    /// How long a call may take. It is 120 unless given, and 3600 for a tool that the backend answers.
    pub timeout_sec: Option<u32>,
}

/// A service that runs a tool. Tollgate posts `{"type": "tool.call", "session_id", "turn_id", "call_id", "tool",
/// "arguments"}` once, signed as a Standard Webhook. It follows no redirect and never retries. The answer is a 2xx with
/// a result of up to 16 MiB.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookTarget {
    /// Where to post.
    #[schema(value_type = String)]
    pub url: Url,
    /// A Standard Webhooks secret: `whsec_` and base64.
    pub secret: Option<String>,
    /// The variable that holds the secret. Only in `dynamic_tools.toml`.
    pub secret_env: Option<String>,
}

impl WebhookTarget {
    pub fn signer(&self) -> Result<Webhook, String> {
        let secret = match (&self.secret, &self.secret_env) {
            (Some(secret), None) if !secret.is_empty() => secret.clone(),
            (None, Some(name)) => variable(name)?,
            _ => return Err("a webhook needs either `secret` or `secret_env`".to_owned()),
        };
        Webhook::new(&secret).map_err(|_| "a webhook's secret must be `whsec_` followed by base64".to_owned())
    }
}

/// A dynamic tool that has been checked.
#[derive(Debug, Deserialize)]
#[serde(try_from = "DynamicToolSpec")]
pub struct DynamicTool {
    pub spec: DynamicToolSpec,
    pub planned: Arc<PlannedTool>,
}

impl TryFrom<DynamicToolSpec> for DynamicTool {
    type Error = String;

    fn try_from(spec: DynamicToolSpec) -> Result<Self, String> {
        let of_tool = |error: &str| format!("the tool `{}`: {error}", spec.name);
        match (&spec.command, &spec.webhook) {
            (Some(_), Some(_)) => return Err(of_tool("give `command` or `webhook`, not both")),
            (Some(command), None) if command.is_empty() => return Err(of_tool("`command` is empty")),
            (None, Some(webhook)) => {
                check_http(&webhook.url).and_then(|()| webhook.signer()).map_err(|error| of_tool(&error))?;
            }
            _ => {}
        }
        if let Some(timeout) = spec.timeout_sec {
            duration(timeout.into()).map_err(|error| of_tool(&error))?;
        }
        // In TOML, a key below `[tools.input_schema]` belongs to the schema.
        let own = ["command", "webhook", "approval", "timeout_sec", "defer_loading"];
        if let Some(key) = own.into_iter().find(|key| spec.input_schema.get(key).is_some()) {
            return Err(of_tool(&format!("`{key}` is inside its input_schema; put it before that table")));
        }
        let schema = JsonSchema::new(spec.input_schema.clone()).map_err(|error| of_tool(&error))?;
        let planned =
            PlannedTool::dynamic(spec.namespace.as_deref(), &spec.name, &spec.description, schema, spec.defer_loading)?;
        Ok(Self { planned: Arc::new(planned), spec })
    }
}

impl DynamicTool {
    pub fn check_distinct<'a>(tools: impl IntoIterator<Item = &'a Arc<Self>>) -> Result<(), String> {
        let mut seen = HashSet::new();
        match tools.into_iter().map(|tool| &tool.planned.name).find(|name| !seen.insert(*name)) {
            Some(name) => Err(format!("two tools are named `{name}`")),
            None => Ok(()),
        }
    }
}

fn check_http(url: &Url) -> Result<(), String> {
    if matches!(url.scheme(), "http" | "https") { Ok(()) } else { Err("`url` must be http or https".to_owned()) }
}

fn duration(seconds: f64) -> Result<Duration, String> {
    let is_sound = seconds > 0.0 && seconds <= MAX_SECONDS;
    is_sound
        .then(|| Duration::from_secs_f64(seconds))
        .ok_or_else(|| format!("a time-out must be above 0 and at most {MAX_SECONDS} seconds"))
}

fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration(f64::deserialize(deserializer)?).map_err(de::Error::custom)
}
