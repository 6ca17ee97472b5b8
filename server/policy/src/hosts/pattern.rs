//! The patterns of allow and deny lists: `[protocol://]hosts[:port]`.

use std::fmt;
use std::str::FromStr;

use super::{Host, HostApprovalKey, HostError, Protocol, serde_as_text, split_authority};

/// A set of hosts, optionally narrowed to a protocol and a port.
///
/// Leaving the port out errs on the safe side both ways: allowing covers the web on 80 and 443,
/// and denying covers every port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    protocol: Option<Protocol>,
    hosts: Hosts,
    ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Hosts {
    /// `name`
    Exact(Host),
    /// `*.name`: any depth, but not the name itself.
    Below(Host),
    /// `**.name`
    AtOrBelow(Host),
    /// `*`
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Ports {
    Unstated,
    One(u16),
    Any,
}

impl Hosts {
    fn contains(&self, host: &Host) -> bool {
        match self {
            Self::Exact(only) => host == only,
            Self::Below(parent) => host.is_below(parent),
            Self::AtOrBelow(parent) => host == parent || host.is_below(parent),
            Self::Any => true,
        }
    }

    fn includes(&self, other: &Self) -> bool {
        match other {
            Self::Exact(host) => self.contains(host),
            Self::Below(host) | Self::AtOrBelow(host) => {
                self == other || (self.contains(host) && !matches!(self, Self::Exact(_)))
            }
            Self::Any => *self == Self::Any,
        }
    }
}

impl HostPattern {
    /// Whether this entry of an allow list covers `key`.
    pub fn allows(&self, key: &HostApprovalKey) -> bool {
        self.hosts.contains(&key.host) && self.allows_service(key.protocol, key.port)
    }

    /// Whether this entry of a deny list covers `key`.
    pub fn denies(&self, key: &HostApprovalKey) -> bool {
        self.hosts.contains(&key.host) && self.as_denial().allows_service(key.protocol, key.port)
    }

    /// Whether this allows all that `other` allows.
    pub fn covers(&self, other: &Self) -> bool {
        // Port 0 stands for the ports that no pattern names.
        let ports = match other.ports {
            Ports::Unstated => [80, 443],
            Ports::One(port) => [port; 2],
            Ports::Any => [0; 2],
        };
        let protocols = [Protocol::Http, Protocol::Https, Protocol::Tcp];
        let mut services = protocols.into_iter().flat_map(|protocol| ports.map(|port| (protocol, port)));
        self.hosts.includes(&other.hosts)
            && services
                .all(|(protocol, port)| !other.allows_service(protocol, port) || self.allows_service(protocol, port))
    }

    /// Whether this entry of a deny list denies everything that `allowed` allows.
    pub fn overrides(&self, allowed: &Self) -> bool {
        self.as_denial().covers(allowed)
    }

    /// Whether some host is in both, whatever their protocols and ports.
    pub fn shares_a_host_with(&self, other: &Self) -> bool {
        self.hosts.includes(&other.hosts) || other.hosts.includes(&self.hosts)
    }

    /// What this entry of an allow list allows, as sources of a browser's content security policy. A lone `*` gives
    /// none, since in a browser it would also mean that person's own machine and network.
    pub fn browser_sources(&self) -> Vec<String> {
        let hosts = match &self.hosts {
            Hosts::Exact(host) => vec![host.in_url().to_string()],
            Hosts::Below(parent) => vec![format!("*.{parent}")],
            Hosts::AtOrBelow(parent) => vec![parent.to_string(), format!("*.{parent}")],
            Hosts::Any => Vec::new(),
        };
        // To a browser, a scheme without TLS also stands for the one with it.
        let schemes: &[&str] = match self.protocol {
            Some(Protocol::Tcp) => &[],
            Some(Protocol::Https) => &["https", "wss"],
            Some(Protocol::Http) | None => &["http", "ws"],
        };
        let port = match self.ports {
            Ports::Unstated => String::new(),
            Ports::One(port) => format!(":{port}"),
            Ports::Any => ":*".into(),
        };
        let port = &port;
        hosts.iter().flat_map(|host| schemes.iter().map(move |scheme| format!("{scheme}://{host}{port}"))).collect()
    }

    /// The host, if there is no wildcard.
    pub fn exact_host(&self) -> Option<&Host> {
        match &self.hosts {
            Hosts::Exact(host) => Some(host),
            _ => None,
        }
    }

    /// Why this entry of an allow list, which looks as if it should cover `key`, does not.
    pub fn near_miss(&self, key: &HostApprovalKey) -> Option<String> {
        if matches!(&self.hosts, Hosts::Below(parent) if *parent == key.host) {
            return Some(format!("`{self}` covers names below {0} but not {0} itself, as `**.{0}` would", key.host));
        }
        if !self.hosts.contains(&key.host) || self.allows(key) {
            return None;
        }
        Some(match self.ports {
            Ports::Unstated => format!("`{self}` names no port, so it covers only HTTP and TLS on 80 and 443"),
            _ => format!("`{self}` does not cover {} on port {}", key.protocol, key.port),
        })
    }

    /// The pattern as a deny list reads it, where no port means every port.
    fn as_denial(&self) -> Self {
        Self { ports: if self.ports == Ports::Unstated { Ports::Any } else { self.ports }, ..self.clone() }
    }

    fn allows_service(&self, protocol: Protocol, port: u16) -> bool {
        self.protocol.is_none_or(|only| only == protocol)
            && match self.ports {
                Ports::Unstated => protocol != Protocol::Tcp && matches!(port, 80 | 443),
                Ports::One(only) => port == only,
                Ports::Any => true,
            }
    }
}

impl From<&HostApprovalKey> for HostPattern {
    fn from(key: &HostApprovalKey) -> Self {
        Self { protocol: Some(key.protocol), hosts: Hosts::Exact(key.host.clone()), ports: Ports::One(key.port) }
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let refuse = |reason| HostError::new(text, reason);
        let (protocol, authority) = match text.split_once("://") {
            Some((protocol, rest)) => (Some(protocol.parse()?), rest),
            None => (None, text),
        };
        if authority.contains(['/', '?', '#', '@']) {
            return Err(refuse("can never match: the gate sees a host and a port, not a path, a user or a range"));
        }
        let (hosts, port) = split_authority(authority);
        let ports = match port {
            None if protocol == Some(Protocol::Tcp) => return Err(refuse("needs a port, since tcp has no usual one")),
            None => Ports::Unstated,
            Some("*") => Ports::Any,
            Some(port) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                Ports::One(port.ok_or_else(|| refuse("has a port that is neither 1 to 65535 nor *"))?)
            }
        };
        let host = |name: &str, wild: bool| {
            if name.contains('*') {
                return Err(refuse("has a misplaced wildcard: write *.name, **.name or a lone *"));
            }
            match name.parse::<Host>()? {
                host if host.is_local() => {
                    Err(refuse("can never match: it means the session itself; name the host in [network.hosts]"))
                }
                host if wild && host.ip().is_some() => Err(refuse("can never match: an address has no names below it")),
                host => Ok(host),
            }
        };
        let hosts = match hosts.split_once('.') {
            None if hosts == "*" => Hosts::Any,
            Some(("*", parent)) => Hosts::Below(host(parent, true)?),
            Some(("**", parent)) => Hosts::AtOrBelow(host(parent, true)?),
            _ => Hosts::Exact(host(hosts, false)?),
        };
        Ok(Self { protocol, hosts, ports })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(protocol) = self.protocol {
            write!(f, "{protocol}://")?;
        }
        match &self.hosts {
            Hosts::Exact(host) => f.write_str(&host.in_url()),
            Hosts::Below(parent) => write!(f, "*.{parent}"),
            Hosts::AtOrBelow(parent) => write!(f, "**.{parent}"),
            Hosts::Any => f.write_str("*"),
        }?;
        match self.ports {
            Ports::Unstated => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
            Ports::Any => f.write_str(":*"),
        }
    }
}

serde_as_text!(HostPattern);
