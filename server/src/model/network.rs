//! What a session may reach, and the question that the gate asks.

use serde::{Deserialize, Serialize};
use tollgate_policy::hosts::{HostApprovalKey, HostEntry, HostPattern};
use utoipa::ToSchema;

use super::text_enum;

text_enum!(NetworkMode { Ask = "ask", None = "none" });
text_enum!(HostAction { Allow = "allow", Deny = "deny" });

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
    pub url: String,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
}

/// The name of a secret in the configuration.
#[derive(Debug, Clone, Deserialize, ToSchema)]
pub struct SecretRequest(pub String);

impl SecretRequest {
    pub fn name(&self) -> &str {
        &self.0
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
