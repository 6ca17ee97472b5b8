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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GuardianTable {
    url: Url,
    token_env: Option<String>,
    model: Option<String>,
    instructions: Option<String>,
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

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HooksConfig {
    #[serde(alias = "PreToolUse")]
    pub pre_tool_use: Vec<Hook>,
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
    matcher: Option<String>,
    command: Option<Vec<String>>,
    url: Option<Url>,
    token_env: Option<String>,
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
