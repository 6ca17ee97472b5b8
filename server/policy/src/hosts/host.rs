//! A host in its normal form, and the key under which reaching it is approved.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{HostError, serde_as_text};

/// A DNS name in lower-case ASCII with no final dot, or an IP address. Equal hosts are spelt alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Host(String);

impl Host {
    /// The name, or the address without brackets.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.0.parse().ok()
    }

    /// Whether this always means the session itself, so that the gate never sees it.
    pub fn is_local(&self) -> bool {
        match self.ip() {
            Some(ip) => ip.is_loopback() || ip.is_unspecified(),
            None => self.0 == "localhost" || self.0.ends_with(".localhost"),
        }
    }

    /// The host as it stands in a URL: an IPv6 address has brackets.
    pub fn in_url(&self) -> String {
        if self.0.contains(':') { format!("[{}]", self.0) } else { self.0.clone() }
    }

    pub(super) fn is_below(&self, parent: &Host) -> bool {
        self.0.strip_suffix(&parent.0).is_some_and(|labels| labels.ends_with('.'))
    }
}

impl From<IpAddr> for Host {
    fn from(ip: IpAddr) -> Self {
        Self(ip.to_canonical().to_string())
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let refuse = |reason| Err(HostError::new(text, reason));
        if let Some(inside) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            return inside.parse::<Ipv6Addr>().map_or(refuse("is not an IPv6 address"), |ip| Ok(IpAddr::V6(ip).into()));
        }
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Ok(ip.into());
        }
        let ascii = if text.is_ascii() {
            text.to_ascii_lowercase()
        } else {
            idna::domain_to_ascii(text).map_err(|_| HostError::new(text, "is not a valid host name"))?
        };
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        if name.is_empty() {
            return refuse("is empty, and names no host");
        }
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return refuse("is not a host name, which has only letters, digits, hyphens, underscores and dots");
        }
        if name.len() > 253 || name.split('.').any(|label| label.is_empty() || label.len() > 63) {
            return refuse("is not a host name: a label has 1 to 63 characters, and the whole at most 253");
        }
        // Resolvers read `2130706433` and `0x7f.1` as addresses, which a rule on the address would miss.
        let last = name.rsplit('.').next().unwrap_or(name);
        let (digits, radix) = last.strip_prefix("0x").map_or((last, 10), |digits| (digits, 16));
        if digits.chars().all(|digit| digit.is_digit(radix)) {
            return refuse("ends in a number but is not an address in the usual form");
        }
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Host);

/// Splits `host`, `host:port` or `[address]:port`. A bare IPv6 address has no port.
pub fn split_authority(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

/// What a connection carries. Any TLS counts as `https`, and whatever is neither that nor HTTP as `tcp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    Https,
    Tcp,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Tcp => "tcp",
        }
    }
}

impl FromStr for Protocol {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let known = [Self::Http, Self::Https, Self::Tcp].into_iter().find(|p| p.as_str().eq_ignore_ascii_case(text));
        known.ok_or_else(|| HostError::new(text, "is not a protocol: use http, https or tcp"))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What one network approval or grant covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostApprovalKey {
    pub host: Host,
    pub protocol: Protocol,
    pub port: u16,
}

impl HostApprovalKey {
    /// How a URL on this host starts. The protocol's usual port is left out.
    pub fn origin(&self) -> String {
        match (self.protocol, self.port) {
            (Protocol::Http, 80) | (Protocol::Https, 443) => format!("{}://{}", self.protocol, self.host.in_url()),
            (Protocol::Tcp, 22) => format!("ssh://{}", self.host.in_url()),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for HostApprovalKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.protocol, self.host.in_url(), self.port)
    }
}
