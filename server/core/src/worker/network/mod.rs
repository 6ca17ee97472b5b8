//! Connects cells to the gate, and rules on their connections.

mod authorizer;
mod host_approvals;
mod lists;
mod log;
mod push_reader;
mod reviewer;
mod sealing;
mod secrets;
mod unseen;
mod write_approvals;

use std::sync::Weak;

pub use authorizer::await_verdicts;
pub(super) use host_approvals::{HostAnswer, PendingHostApprovals};
pub(crate) use lists::HostLists;
pub(super) use log::ConnectionLog;
pub(super) use reviewer::empty_spool_folder;
pub use sealing::Sealer;
pub(super) use secrets::Keyring;
use tokio::task::JoinSet;
use tollgate_gate::{Gate, GateSettings, Trust};
use tollgate_model::{Environment, Error, Result, Session, SessionRequest, config::Config, network::NetworkMode};
use tollgate_sandbox::{Ability, Cell, CellSpec, net::Connection};
pub(crate) use unseen::UnseenPushes;
pub(super) use write_approvals::PendingWrites;

use self::{
    authorizer::SessionAuthorizer,
    secrets::{Secrets, Vault},
};
use super::{LiveSession, Worker, Workspace, clone};

/// How many entries a session's own allow and deny lists may have together.
const MOST_ENTRIES: usize = 1024;

/// A worker's gate, and the secrets that it adds to requests.
pub struct Network {
    gate: Gate,
    pub vault: Vault,
}

/// What a worker reads from the files and variables that the configuration names.
pub struct LoadedNetwork {
    gate: GateSettings,
    secrets: Secrets,
}

impl LoadedNetwork {
    /// Reads them, and changes nothing. `running` is the network that is to be given them, if there is one yet.
    pub fn load(config: &Config, running: Option<&Network>) -> anyhow::Result<Self> {
        let gate = GateSettings::load(&config.network, running.map(|network| &network.gate))?;
        Ok(Self { gate, secrets: secrets::of_operator(config)? })
    }
}

impl Network {
    pub fn new(loaded: LoadedNetwork, sealer: Sealer) -> Self {
        Self { gate: Gate::new(loaded.gate), vault: Vault::new(loaded.secrets, sealer) }
    }

    /// Takes new settings and secrets. Open connections use the secrets from their next request.
    pub fn replace(&self, loaded: LoadedNetwork) {
        self.gate.replace(loaded.gate);
        self.vault.replace(loaded.secrets);
    }

    /// Refuses a new session's hosts and secrets if they go past the ceilings, before anything is stored.
    pub(super) fn check(&self, worker: &Worker, session: &Session, request: &SessionRequest) -> Result<()> {
        let (settings, config) = (&session.settings, &worker.config.get().network);
        let (own, profile) = (&settings.network, worker.config.get().profile(settings.profile.as_deref())?);
        let uses_network = !own.allow.is_empty() || !settings.secrets.is_empty() || settings.workspace.git.is_some();
        if uses_network && !worker.sandbox.has(Ability::Network) {
            let backend = worker.sandbox.report().backend;
            return Err(tollgate_sandbox::Error::Unsupported { backend, ability: Ability::Network }.into());
        }
        if own.allow.len() + own.deny.len() > MOST_ENTRIES {
            return Err(Error::Invalid(format!("network: allow and deny may have {MOST_ENTRIES} entries together")));
        }
        if own.mode == NetworkMode::None && !own.allow.is_empty() {
            return Err(Error::Invalid("network.allow can never apply, since network.mode is \"none\"".into()));
        }
        for entries in [&own.allow, &own.deny] {
            config.groups.expand(entries).map_err(|why| Error::Invalid(format!("network: {why}")))?;
        }
        for entry in &own.allow {
            config.check_allowable(entry).map_err(|why| Error::Forbidden(format!("network.allow: {why}")))?;
            if !worker.config.get().is_allowable(&profile, entry) {
                return Err(Error::Forbidden(format!("network.allow: \"{entry}\" is not within allowable_hosts")));
            }
        }
        settings.workspace.git.as_ref().map(clone::host_of).transpose()?;
        self.vault.check(&profile, request.secrets.as_deref().unwrap_or_default())
    }

    /// Gives a new value to a secret that the backend supplied. Open connections use it from their next request.
    pub async fn renew_secret(&self, session: &LiveSession, name: &str, value: String) -> Result<()> {
        self.vault.renew(session, name, value).await
    }

    /// Gives a workspace's cells what they need to use the gate.
    pub(super) fn equip(
        &self,
        worker: &Worker,
        session: &Session,
        spec: &mut CellSpec,
        env: &mut Environment,
    ) -> Result<()> {
        // With `network.mode` "none" too, so that a blocked connection is reported rather than just failing.
        spec.network = worker.sandbox.has(Ability::Network);
        let secrets = &session.settings.secrets;
        if spec.network && (self.gate.trust().has_extra() || !secrets.is_empty()) {
            spec.files.extend(self.gate.trust().files());
            env.extend(Trust::environment().chain(self.vault.environment(session)));
        }
        Ok(())
    }
}

/// Serves the connections of a cell that has just started, until it ends.
pub(super) fn serve(workspace: Weak<Workspace>, cell: &Cell) {
    let Some(connections) = cell.take_connections() else { return };
    tokio::spawn(async move {
        let mut open = JoinSet::new();
        loop {
            tokio::select! {
                connection = connections.next() => match (connection, workspace.upgrade()) {
                    (Some(connection), Some(workspace)) => admit(&workspace, connection, &mut open),
                    _ => return,
                },
                Some(_) = open.join_next() => {}
            }
        }
    });
}

fn admit(workspace: &Workspace, connection: Connection, open: &mut JoinSet<()>) {
    let Some(opening) = SessionAuthorizer::open(workspace, connection.tag, connection.by_git_push) else { return };
    let worker = workspace.worker.clone();
    open.spawn(async move {
        match opening.await {
            Ok(authorizer) => worker.network.gate.serve(connection, &authorizer).await,
            Err(error) => tracing::debug!(%error, "closed a connection of a session that has ended"),
        }
    });
}
