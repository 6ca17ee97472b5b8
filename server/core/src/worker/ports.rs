//! The ports on which a session's commands listen, and connections to them from outside.

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tollgate_model::{Error, Result, config::quota::Pool};
use tollgate_policy::hosts::HostPattern;
use tollgate_sandbox::{Ability, ListeningPort};

use super::{LiveSession, network::HostLists};
use crate::quota::{Permit, Priority};

/// The most bytes of a preview's list of hosts. It is in its policy twice, and proxies refuse large headers.
const MOST_SOURCE_BYTES: usize = 1200;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection to a port in a session's cell.
pub struct PortConnection {
    pub stream: Box<dyn Duplex>,
    /// What a page from that port may fetch from, as sources of a content security policy.
    pub page_sources: String,
    /// Its place among the worker's streams, if this node is the worker. Keep it for as long as the stream.
    pub permit: Option<Permit>,
}

impl LiveSession {
    /// The ports on which the workspace's commands listen, each once, in order.
    pub async fn ports(&self) -> Result<Vec<ListeningPort>> {
        let mut all = Vec::new();
        for cell in self.workspace.cells().await {
            all.extend(cell.ports().await?);
        }
        all.sort_by_key(|found| (found.port, found.address));
        all.dedup_by_key(|found| found.port);
        Ok(all)
    }

    pub async fn connect(&self, port: u16) -> Result<PortConnection> {
        if !self.worker.sandbox.has(Ability::LocalSockets) {
            let backend = self.worker.sandbox.report().backend;
            return Err(tollgate_sandbox::Error::Unsupported { backend, ability: Ability::LocalSockets }.into());
        }
        let permit = Some(self.worker.quotas.take(Pool::Streams, &self.account, Priority::Ordinary)?);
        let page_sources = self.page_sources().await?;
        Ok(PortConnection { stream: Box::new(self.connect_in_cell(port).await?), page_sources, permit })
    }

    /// Connects to whatever listens on a port of the workspace's loopback.
    pub(super) async fn connect_in_cell(&self, port: u16) -> Result<TcpStream> {
        for cell in self.workspace.cells().await {
            if let Some(stream) = cell.connect(port).await? {
                return Ok(stream);
            }
        }
        Err(Error::Conflict(format!("nothing listens on port {port} in this session")))
    }

    /// The hosts that the session reaches unasked, less any pattern that takes in the console or other previews.
    async fn page_sources(&self) -> Result<String> {
        let snapshot = self.policy_snapshot().await?;
        let console =
            self.worker.store.public_url().parse::<url::Url>().ok().and_then(|url| url.host_str()?.parse().ok());
        let previews =
            snapshot.policy.config.previews.url.as_ref().and_then(|url| format!("*.{}", url.parent).parse().ok());
        let own: Vec<HostPattern> = console.into_iter().chain(previews).collect();
        let (lists, mut sources) = (HostLists::of(&snapshot), String::new());
        for pattern in lists.wholly_allowed().into_iter().filter(|it| own.iter().all(|own| !own.shares_a_host_with(it)))
        {
            let more = pattern.browser_sources().iter().fold(String::new(), |all, source| all + " " + source);
            if sources.len() + more.len() <= MOST_SOURCE_BYTES {
                sources += &more;
            }
        }
        Ok(sources.trim_start().to_owned())
    }
}
