//! The `[network]` and `[secrets.NAME]` settings.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

use hyper::header::{AUTHORIZATION, HeaderName};
use serde::Deserialize;
use tollgate_policy::PushRule;
use tollgate_policy::hosts::{Host, HostApprovalKey, HostEntry, HostGroups, HostPattern, is_public};
use url::Url;

/// The gate. `docs/network.md` has the patterns of hosts. An entry that could never apply, such as one with a path or
/// one that `deny` overrides, is refused. A reload cuts an open connection only if its host is no longer allowed.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkConfig {
    /// What every session reaches unasked.
    pub allow: Vec<HostEntry>,
    /// What no session reaches, whatever else allows it.
    pub deny: Vec<HostEntry>,
    /// Named lists of hosts, which `@name` stands for. A question about a member names its group, and the answer covers
    /// all of it.
    pub groups: HostGroups,
    /// Hosts that may have a private address, each with the address or the name to dial, without a port. Quote the key,
    /// or TOML splits it at its dots. Listing a host does not allow it.
    pub hosts: BTreeMap<Host, Host>,
    /// `http://[user:password@]host[:port]`, the way out to every host that is in neither `hosts` nor `no_proxy`. The
    /// server's `HTTPS_PROXY` is not read. The proxy resolves names, so refusing internal ones is up to it.
    pub proxy: Option<ProxyUrl>,
    /// The hosts that are dialled directly, as patterns that are read as in `deny`.
    pub no_proxy: Vec<HostPattern>,
    /// PEM files of authorities that the gate and the sessions trust beside the system's.
    pub ca_files: Vec<PathBuf>,
    /// How many connections of a node's sessions may be open or held at once.
    pub max_connections: usize,
    /// The same, for one workspace.
    pub max_session_connections: usize,
    /// How many of a session's connections get an event each. Further ones are logged as totals.
    pub logged_per_hour: NonZeroU32,
    /// The time limit of dialling. An open connection has none.
    pub connect_timeout_seconds: u64,
    /// How long a client must say nothing to count as `tcp`, for protocols in which the server speaks first. A host
    /// that is already allowed for `tcp` does not wait, unless it is behind the proxy.
    pub silence_ms: u64,
    pub pushes: Vec<PushRule>,
    /// How much a workspace's pushes, LFS objects and request bodies may hold together while they wait for review.
    pub max_push_mb: u64,
    /// The most new commits in one push.
    pub max_push_commits: usize,
    /// How much of a push's diff is kept, and as much again of its commits' diffs together. A longer diff is cut and
    /// flagged.
    pub max_push_diff_mb: usize,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            deny: Vec::new(),
            groups: HostGroups::default(),
            hosts: BTreeMap::new(),
            proxy: None,
            no_proxy: Vec::new(),
            ca_files: Vec::new(),
            max_connections: 8192,
            max_session_connections: 512,
            logged_per_hour: const { NonZeroU32::new(10_000).expect("it is not zero") },
            connect_timeout_seconds: 30,
            silence_ms: 1000,
            pushes: Vec::new(),
            max_push_mb: 2048,
            max_push_commits: 10_000,
            max_push_diff_mb: 8,
        }
    }
}

impl NetworkConfig {
    /// Refuses settings that could never take effect.
    pub fn validate(&self) -> Result<(), String> {
        self.groups.expand(&self.deny).map_err(|error| format!("network.deny: {error}"))?;
        self.allow
            .iter()
            .try_for_each(|entry| self.check_allowable(entry))
            .map_err(|why| format!("network.allow: {why}"))?;
        if let Some(host) = self.hosts.keys().find(|host| host.is_local()) {
            return Err(format!(
                "network.hosts: \"{host}\" always means the session itself; give the host another name"
            ));
        }
        if let Some((name, _)) = self.groups.0.iter().find(|(_, members)| members.is_empty()) {
            return Err(format!("network.groups: \"{name}\" has no hosts"));
        }
        let limits = [
            ("max_connections", self.max_connections as u64),
            ("max_session_connections", self.max_session_connections as u64),
            ("connect_timeout_seconds", self.connect_timeout_seconds),
            ("silence_ms", self.silence_ms),
            ("max_push_mb", self.max_push_mb),
            ("max_push_commits", self.max_push_commits as u64),
            ("max_push_diff_mb", self.max_push_diff_mb as u64),
        ];
        match limits.iter().find(|(_, value)| !(1..=1_000_000).contains(value)) {
            Some((name, _)) => Err(format!("network.{name} must be between 1 and 1000000")),
            None => Ok(()),
        }
    }

    /// Refuses an entry of any allow list that these settings would always overrule.
    pub fn check_allowable(&self, entry: &HostEntry) -> Result<(), String> {
        let denied = self.groups.expand(&self.deny).map_err(|error| error.to_string())?;
        let obstacle = |pattern: &HostPattern| match denied.iter().find(|denial| denial.overrides(pattern)) {
            Some(denial) => Some(format!("network.deny has \"{denial}\"")),
            None => self.check_address(pattern.exact_host()?).err(),
        };
        let members = self.groups.members(entry).map_err(|error| error.to_string())?;
        match members.iter().map(obstacle).collect::<Option<Vec<_>>>() {
            Some(obstacles) => Err(format!("\"{entry}\" can never apply: {}", obstacles.join("; "))),
            None => Ok(()),
        }
    }

    /// Refuses a literal address that is neither public nor listed.
    pub fn check_address(&self, host: &Host) -> Result<(), String> {
        match host.ip() {
            Some(ip) if !is_public(ip) && !self.hosts.contains_key(host) => {
                Err(format!("{ip} is not a public address, and is not listed in [network.hosts]"))
            }
            _ => Ok(()),
        }
    }
}

/// A proxy's `http://[user:password@]host[:port]`. Neither its errors nor its `Debug` show the password.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct ProxyUrl(pub Url);

impl TryFrom<String> for ProxyUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
        url.map(Self).ok_or("a proxy is written http://[user:password@]host[:port]")
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

/// A credential that the gate adds to requests, so that no sandbox holds it. Commands find `tollgate-placeholder` in
/// its variable. Where the header holds that, even inside basic authentication, the value takes its place. Otherwise
/// the header is set: `Authorization` to `Bearer VALUE`, or to the value alone if that has a space in it, and any other
/// to the value. Git is set up to answer a challenge with the placeholder.
///
/// Sessions that have secrets are given a CA bundle, through `SSL_CERT_FILE` and the like for curl, wget, git, Python,
/// Node, npm, cargo, apt, gRPC and the JVM. After a reload, an open connection's next request gets the new value.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretConfig {
    /// The server's environment variable that holds the value.
    pub value_env: Option<String>,
    /// The file that holds the value, in place of a variable. Each reload reads it again.
    pub value_file: Option<PathBuf>,
    /// The prefixes of the URLs that get it, matched by whole path segments. A path that contains `..` gets no secret.
    pub urls: Vec<UrlPrefix>,
    /// The HTTP methods that it is added to. Empty means all but `TRACE`.
    #[serde(default)]
    pub methods: Vec<String>,
    /// The methods with which a request may carry it unasked, besides `GET`, `HEAD` and `OPTIONS`. A method override,
    /// in a header or as `_method` in the query, counts as that method too. An `Upgrade`, as for a WebSocket, counts as
    /// `UPGRADE`. No list exempts a push.
    #[serde(default)]
    pub unasked_methods: Vec<String>,
    /// The header that carries it, which is `Authorization` if unset.
    pub header: Option<String>,
    /// The user whose password the value is, for HTTP basic authentication.
    pub username: Option<String>,
    /// The variable in which commands find the placeholder: `value_env`, or the name in capitals, if unset.
    pub env: Option<String>,
}

impl SecretConfig {
    pub fn header_name(&self) -> Result<HeaderName, String> {
        let Some(header) = &self.header else { return Ok(AUTHORIZATION) };
        match header.parse::<HeaderName>() {
            Ok(name) if !["host", "content-length", "transfer-encoding", "connection"].contains(&name.as_str()) => {
                Ok(name)
            }
            _ => Err(format!("{header:?} is not a header that can carry a secret")),
        }
    }
}

/// An origin, and the start of a path on it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct UrlPrefix {
    pub origin: HostApprovalKey,
    pub path: String,
}

impl TryFrom<String> for UrlPrefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Url::parse(&text).map_err(|error| format!("not a URL: {error}"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL may not hold a user or a password; supply a secret for it".into());
        }
        if !matches!(url.scheme(), "http" | "https") || url.query().is_some() || url.fragment().is_some() {
            return Err(format!("{text:?} is not an http or https URL without a query"));
        }
        if text.contains('*') {
            return Err(format!("{text:?} is matched as a prefix, and takes no `*`"));
        }
        let host: Host = url.host_str().unwrap_or_default().parse().map_err(|error| format!("{error}"))?;
        if host.is_local() {
            return Err(format!("{text:?} means the session itself; name the host in [network.hosts]"));
        }
        let protocol = url.scheme().parse().map_err(|error| format!("{error}"))?;
        let port = url.port_or_known_default().unwrap_or_default();
        Ok(Self { origin: HostApprovalKey { host, protocol, port }, path: url.path().to_owned() })
    }
}
