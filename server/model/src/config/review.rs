//! The `[guardian]` and `[hooks]` tables.

use std::time::Duration;

use regex::Regex;
use reqwest::header::HeaderValue;
use serde::{Deserialize, Deserializer};
use tollgate_policy::checked_table;
use url::Url;

const DEFAULT_TIMEOUT_SECONDS: u64 = 30;

/// An operator's service that takes a JSON `POST`.
#[derive(Debug)]
pub struct Endpoint {
    pub url: Url,
    pub authorization: Option<HeaderValue>,
}

impl Endpoint {
    fn new(url: Url, token_env: Option<String>) -> Result<Self, String> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err("url must start with http:// or https://".into());
        }
        let bearer = |name: String| {
            let token = super::variable(&name).map_err(|why| format!("token_env: {why}"))?;
            let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            let mut header =
                header.map_err(|_| format!("token_env: the value of {name} cannot be sent in a header"))?;
            header.set_sensitive(true);
            Ok::<_, String>(header)
        };
        Ok(Self { url, authorization: token_env.map(bearer).transpose()? })
    }
}

fn timeout(seconds: Option<u64>) -> Result<Duration, String> {
    match seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS) {
        seconds @ 1..=3600 => Ok(Duration::from_secs(seconds)),
        _ => Err("timeout_seconds must be between 1 and 3600".into()),
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "GuardianTable")]
pub struct GuardianConfig {
    pub endpoint: Endpoint,
    /// The model to ask through Chat Completions. Without one, the endpoint is a webhook.
    pub model: Option<String>,
    /// The team's own policy, in words.
    pub instructions: Option<String>,
    pub timeout: Duration,
}

/// A model or a webhook that sees each question before people do. A webhook is posted the question as JSON, with the
/// fields of an approval. Either kind answers `{"decision": "approve", "rationale": "runs the project's tests"}`, where
/// `decision` is `approve`, `deny` or `pass`. An error, a time-out or any other answer passes the question to people,
/// with the cause added to its `reason`.
///
/// The guardian approves one call and leaves no grant. It cannot approve what needs an admin or two reviewers,
/// `request_permissions`, or a push or request that is flagged or not shown whole.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GuardianTable {
    /// The webhook, or with `model` the base of a Chat Completions API, such as `https://models.example.com/v1`.
    url: Url,
    /// The variable that holds a bearer token.
    token_env: Option<String>,
    /// The model to ask.
    model: Option<String>,
    /// The team's own policy, in words.
    instructions: Option<String>,
    /// How long it may take to answer, from 1 to 3600. It is 30 unless given.
    timeout_seconds: Option<u64>,
}

impl TryFrom<GuardianTable> for GuardianConfig {
    type Error = String;

    fn try_from(table: GuardianTable) -> Result<Self, String> {
        let GuardianTable { mut url, token_env, model, instructions, timeout_seconds } = table;
        if model.is_some() {
            let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
            url.set_path(&format!("{base}/chat/completions"));
        }
        Ok(Self { endpoint: Endpoint::new(url, token_env)?, model, instructions, timeout: timeout(timeout_seconds)? })
    }
}

/// Hooks run before and after every tool, nested calls included, and take Codex's payloads and replies. The payload has
/// `session_id`, `turn_id` (`"0"` until a turn is named), `tool_use_id`, `cwd`, `hook_event_name`, `permission_mode`,
/// `tool_name` and `tool_input`, and afterwards `tool_response`, which is the output as text. A hook replies in one of
/// these ways:
///
/// - Nothing, `{}`, or a decision of `allow` lets the call go on to be decided, or lets its output stand.
/// - Exit code 2 with a reason on standard error, `{"decision": "block", "reason": ...}`, `permissionDecision: "deny"`
///   or `"continue": false` rejects the call. Afterwards the reason replaces the output, and nothing is undone.
/// - `hookSpecificOutput.updatedToolOutput`, or else `updatedMCPToolOutput`, replaces the output, and
///   `result.updated_by_hook` is true. It is a text, `{"stdout", "stderr"}` for a command, an MCP result or its list of
///   content blocks, or any other JSON. A command keeps its exit code. Before the tool, it rejects the call.
/// - `hookSpecificOutput.additionalContext` is added to the output.
/// - `systemMessage` becomes a `hook.message` event.
/// - `suppressOutput` does nothing, since what a hook prints is never shown.
/// - Any other field, such as `updatedInput`, a decision of `ask`, any other exit code or status, a time-out or bad
///   JSON rejects the call, or withholds its output.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HooksConfig {
    /// The hooks that run before a call is decided.
    #[serde(alias = "PreToolUse")]
    pub pre_tool_use: Vec<Hook>,
    /// The hooks that run after a tool, in the order written, each on what the last one left. The original output
    /// reaches nobody else. For a call that one matches, `call.output` events and `GET .../output` wait for the hooks,
    /// and have the original only if they let it stand. Of a stream longer than `limits.result_bytes` they see the two
    /// ends, and only those are kept. They also see a first attempt that the sandbox stopped, before the reviewer does,
    /// and a rehearsal's question shows its diff without its output.
    #[serde(alias = "PostToolUse")]
    pub post_tool_use: Vec<Hook>,
}

#[derive(Debug)]
pub struct Hook {
    /// A pattern for the whole names of the tools that it sees. Without it the hook sees every tool.
    pub matcher: Option<Regex>,
    pub target: HookTarget,
    pub timeout: Duration,
}

#[derive(Debug)]
pub enum HookTarget {
    Command { program: String, arguments: Vec<String> },
    Http(Endpoint),
}

impl HooksConfig {
    /// The hooks of one event, each with its name for people, such as "PreToolUse hook 2 (check.py)".
    /// A name has no argument and no path of a URL, since those may be secret.
    pub fn named(&self, is_pre: bool) -> impl Iterator<Item = (String, &Hook)> {
        let (event, hooks) =
            if is_pre { ("PreToolUse", &self.pre_tool_use) } else { ("PostToolUse", &self.post_tool_use) };
        hooks
            .iter()
            .zip(1..)
            .map(move |(hook, number)| (format!("{event} hook {number} ({})", hook.target.name()), hook))
    }
}

impl HookTarget {
    fn name(&self) -> &str {
        match self {
            Self::Command { program, .. } => program.rsplit('/').next().unwrap_or(program),
            Self::Http(endpoint) => endpoint.url.host_str().unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HookTable {
    /// A regular expression for the whole names of the tools that it sees. Without it, it sees all. Every command tool
    /// also matches `Bash`, and so does `write_stdin` after it has run. A change by the text editor also matches
    /// `apply_patch`.
    matcher: Option<String>,
    /// A program and its arguments. It runs on the server, unsandboxed, with the payload on standard input.
    command: Option<Vec<String>>,
    /// Where to post the payload, in place of `command`.
    url: Option<Url>,
    /// The variable that holds a bearer token for `url`.
    token_env: Option<String>,
    /// How long it may take, from 1 to 3600. It is 30 unless given.
    timeout_seconds: Option<u64>,
}

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        checked_table::<D, HookTable, Self>(deserializer)
    }
}

impl TryFrom<HookTable> for Hook {
    type Error = String;

    fn try_from(table: HookTable) -> Result<Self, String> {
        let target = match (table.command.as_deref(), table.url) {
            (Some([program, arguments @ ..]), None) if table.token_env.is_none() => {
                HookTarget::Command { program: program.clone(), arguments: arguments.to_vec() }
            }
            (None, Some(url)) => HookTarget::Http(Endpoint::new(url, table.token_env)?),
            _ => return Err("a hook takes either a command, or a url and perhaps a token_env".into()),
        };
        let pattern = table.matcher.filter(|pattern| !matches!(pattern.as_str(), "" | "*"));
        let matcher = pattern.map(|pattern| Regex::new(&format!("^(?:{pattern})$"))).transpose();
        let matcher = matcher.map_err(|error| format!("matcher: {error}"))?;
        Ok(Self { matcher, target, timeout: timeout(table.timeout_seconds)? })
    }
}
