//! Several nodes on one Postgres: which worker has a session, and getting a request to it.

mod drain;
mod forward;
pub mod moves;
pub mod retention;
mod tunnel;
pub mod upkeep;

use std::sync::Arc;

use tollgate_model::{Error, NodeId, Principal, Result, Session, SessionId, TeamName};
use tollgate_store::{
    Store,
    moves::{Cause, Moved},
};

pub use drain::Drain;
pub use forward::{ForwardError, Forwarder};
pub use tunnel::accept_tunnel;

use crate::{orchestrator::ToolOrchestrator, quota::Priority, worker::LiveSession};

/// This node's view of the cluster: its own worker, if it has one, and the way to the others.
pub struct Cluster {
    store: Store,
    /// What runs this node's calls. `None` on a node that only serves the API.
    pub orchestrator: Option<Arc<ToolOrchestrator>>,
    pub forwarder: Forwarder,
}

/// Where a session is, as seen from this node.
#[derive(Clone)]
pub enum Location {
    Here(Arc<LiveSession>),
    Elsewhere(NodeId),
    /// Its worker cannot be reached, or cannot resume it.
    Away(Error),
}

impl Cluster {
    pub fn new(store: Store, orchestrator: Option<Arc<ToolOrchestrator>>, forwarder: Forwarder) -> Self {
        Self { store, orchestrator, forwarder }
    }

    pub fn orchestrator(&self) -> Result<&Arc<ToolOrchestrator>> {
        self.orchestrator.as_ref().ok_or_else(|| Error::Unavailable("this node is no worker".into()))
    }

    /// The session, if it is live on this node and `principal` may see it.
    pub fn live(&self, id: SessionId, principal: &Principal) -> Option<Arc<LiveSession>> {
        self.orchestrator.as_ref()?.worker.live(id).filter(|session| principal.sees(&session.team, &session.principal))
    }

    pub fn is_here(&self, node: NodeId) -> bool {
        self.orchestrator.as_ref().is_some_and(|here| here.worker.lease.holder.id == node)
    }

    /// Finds a session and its team, and resumes it if it is this node's. To one who may not see it, it does not exist.
    pub async fn locate(&self, id: SessionId, principal: &Principal) -> Result<(TeamName, Location)> {
        let live = self.live(id, principal);
        if let Some(session) = live.as_ref().filter(|session| !session.workspace.may_have_moved()) {
            return Ok((session.team.clone(), Location::Here(session.clone())));
        }
        let mut record = match (self.store.session_seen_by(id, principal).await, live) {
            // It can still be stopped while the database is down.
            (Err(Error::Unavailable(_)), Some(session)) => return Ok((session.team.clone(), Location::Here(session))),
            (record, _) => record?,
        };
        if record.is_away && record.saved && !self.is_here(record.node_id) {
            self.move_workspace(record.root(), Cause::WorkerAway).await?;
            record = self.store.session(id).await?;
        }
        let team = record.team.clone();
        if !self.is_here(record.node_id) {
            return Ok((team, Location::Elsewhere(record.node_id)));
        }
        let priority = principal.within(&team).map_or(Priority::Ordinary, |member| Priority::of(&member));
        let resumed = self.resume(record, priority).await;
        // It may have been handed over since its record was read.
        if self.orchestrator()?.worker.lease.is_handing_over() {
            let node = self.store.session(id).await?.node_id;
            if !self.is_here(node) {
                resumed.iter().for_each(|stale| stale.workspace.volume.moved.cancel());
                return Ok((team, Location::Elsewhere(node)));
            }
        }
        Ok((team, resumed.map_or_else(Location::Away, Location::Here)))
    }

    async fn resume(&self, mut record: Session, priority: Priority) -> Result<Arc<LiveSession>> {
        let here = self.orchestrator()?;
        if record.is_arriving {
            here.take_in(record.root()).await?;
            record = self.store.session(record.id).await?;
        }
        match here.worker.live(record.id) {
            Some(session) => Ok(session),
            None => here.worker.resume(record, priority).await,
        }
    }

    /// Gives a workspace to another worker, which is this node's if that can take it.
    pub async fn move_workspace(&self, id: SessionId, cause: Cause<'_>) -> Result<Moved> {
        self.store.move_workspace(id, cause, self.orchestrator.as_ref().map(|here| here.worker.lease.holder.id)).await
    }

    /// The other workers that have room for a session, best first.
    pub async fn others_with_room(&self) -> Result<Vec<NodeId>> {
        let mut nodes = self.store.nodes_with_room().await?;
        nodes.retain(|&node| !self.is_here(node));
        Ok(nodes)
    }
}
