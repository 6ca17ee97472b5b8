//! The only way from a cell to the network.
//!
//! The gate works out what a captured connection is, has a [`ConnectionAuthorizer`] rule on it, and relays it.
//! Where it can read the requests, a [`WriteReviewer`] rules on pushes and on writes that carry a secret.
//! It knows nothing of sessions, approvals or the database.

mod authorizer;
mod client;
mod connection;
mod dial;
mod git;
mod inspect;
mod mask;
mod opening;
mod relay;
mod requests;
mod reviewer;
mod secret;
mod spool;
mod trust;
mod upstream;

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;
use tollgate_model::config::network::NetworkConfig;
use tollgate_sandbox::net::Connection;

pub use authorizer::{Basis, ConnectionAuthorizer, ConnectionRecord, HostVerdict, Refusal, RefusalKind};
pub use dial::proxy_for;
pub use reviewer::{Holdings, IncomingPush, PushReview, RemoteHistory, WriteReviewer};
pub use secret::{PLACEHOLDER, Secret};
pub use trust::Trust;

/// What all the connections of a node share.
pub struct Gate {
    settings: RwLock<GateSettings>,
}

/// The `[network]` table, with the files that it names.
pub struct GateSettings {
    config: Arc<NetworkConfig>,
    trust: Arc<Trust>,
}

impl GateSettings {
    /// Reads the settings. Those for a `running` gate keep its authority, which the running cells trust.
    pub fn load(config: &NetworkConfig, running: Option<&Gate>) -> anyhow::Result<Self> {
        Ok(Self { config: Arc::new(config.clone()), trust: Trust::load(&config.ca_files, running.map(Gate::trust))? })
    }
}

impl Gate {
    pub fn new(settings: GateSettings) -> Self {
        Self { settings: settings.into() }
    }

    /// Replaces the settings. Connections that have been dialled stay as they are.
    pub fn replace(&self, settings: GateSettings) {
        *self.settings.write() = settings;
    }

    fn config(&self) -> Arc<NetworkConfig> {
        self.settings.read().config.clone()
    }

    pub fn trust(&self) -> Arc<Trust> {
        self.settings.read().trust.clone()
    }

    /// Sees one connection to its end. Dropping the future cuts the connection, which is logged all the same.
    pub async fn serve(&self, connection: Connection, authorizer: &dyn ConnectionAuthorizer) {
        let Connection { socket, host, port, .. } = connection;
        match (host.parse(), tokio::net::TcpStream::from_std(socket)) {
            (Ok(host), Ok(socket)) => connection::GatedConnection::new(self, authorizer, host, port).run(socket).await,
            (Err(error), _) => tracing::debug!(%error, "closed a connection to an invalid host"),
            (_, Err(error)) => tracing::warn!(%error, "cannot take a connection from a cell"),
        }
    }

    fn silence(&self) -> Duration {
        Duration::from_millis(self.config().silence_ms)
    }
}
