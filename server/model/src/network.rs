//! What a session may reach, and the question that the gate asks.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tollgate_policy::hosts::{HostApprovalKey, HostEntry, HostPattern};
use utoipa::ToSchema;

use super::text_enum;

text_enum!(NetworkMode { Ask = "ask", None = "none" });
text_enum!(HostAction { Allow = "allow", Deny = "deny" });

text_enum!(ConnectionResult {
    Allowed = "allowed",
    Denied = "denied",
    Unreachable = "unreachable",
    Abandoned = "abandoned",
});

/// Why a connection may pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionBasis {
    Rule,
    Grant,
    Once,
    /// It fetches the repository that the backend named.
    Workspace,
    /// It carries nothing but a push, which is judged by itself.
    Push,
}

/// The sum of connections that ended alike. Only those that were allowed are told apart by host.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectionTotal {
    pub verdict: ConnectionResult,
    pub host_key: Option<HostApprovalKey>,
    pub connections: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkRequest {
    pub mode: Option<NetworkMode>,
    #[schema(value_type = Vec<String>)]
    pub allow: Vec<HostEntry>,
    #[schema(value_type = Vec<String>)]
    pub deny: Vec<HostEntry>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct NetworkSettings {
    pub mode: NetworkMode,
    #[schema(value_type = Vec<String>)]
    pub allow: Vec<HostEntry>,
    #[schema(value_type = Vec<String>)]
    pub deny: Vec<HostEntry>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitSource {
    /// `http` or `https`, with no credentials: a secret supplies those.
    pub url: String,
    /// A branch, a tag, a commit or a full ref. The repository's default branch if left out.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// Whose commits the agent's are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<GitAuthor>,
    /// How many commits of history to fetch, of `ref` alone. All of it, and every branch, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub depth: Option<std::num::NonZeroU32>,
    /// Whether to check out its submodules, and theirs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub submodules: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitAuthor {
    pub name: String,
    pub email: String,
}

/// The name of a secret in the configuration, or a secret for this session alone.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(untagged)]
pub enum SecretRequest {
    Named(String),
    Supplied(SuppliedSecret),
}

impl SecretRequest {
    pub fn name(&self) -> &str {
        match self {
            Self::Named(name) | Self::Supplied(SuppliedSecret { name, .. }) => name,
        }
    }
}

/// This is written by hand, since a derived untagged enum would not say which field is wrong.
impl<'de> Deserialize<'de> for SecretRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(name) => Ok(Self::Named(name)),
            other => serde_json::from_value(other).map(Self::Supplied).map_err(serde::de::Error::custom),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SuppliedSecret {
    /// In capitals, also the variable in which commands find the placeholder.
    pub name: String,
    pub value: SecretValue,
    /// The URL prefixes that it is for.
    pub urls: Vec<String>,
    /// Every method, if empty.
    #[serde(default)]
    pub methods: Vec<String>,
    /// The methods with which a request may carry it unasked, besides `GET`, `HEAD` and `OPTIONS`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unasked_methods: Vec<String>,
    /// `Authorization` if left out.
    pub header: Option<String>,
    /// Sends the value as this user's password, in HTTP basic authentication.
    pub username: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SecretValue(pub String);

impl std::fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(secret)")
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct NetworkQuestion {
    #[schema(value_type = Object)]
    pub host_key: HostApprovalKey,
    /// The command that connected.
    pub command_line: Option<String>,
    /// The operator's group that holds this host.
    pub group: Option<String>,
    /// What a remembered answer covers: the host, or its whole group.
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<HostPattern>,
}
