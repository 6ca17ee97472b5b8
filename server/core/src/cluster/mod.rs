//! Several nodes on one Postgres: which worker has a session, and getting a request to it.

mod forward;
pub mod retention;
mod tunnel;
pub mod upkeep;

use std::sync::Arc;

use tollgate_model::{Error, NodeId, Principal, Result, SessionId, TeamName};
use tollgate_store::Store;

pub use forward::Forwarder;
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
        if let Some(session) = self.live(id, principal) {
            return Ok((session.team.clone(), Location::Here(session)));
        }
        let record = self.store.session_seen_by(id, principal).await?;
        let team = record.team.clone();
        if !self.is_here(record.node_id) {
            return Ok((team, Location::Elsewhere(record.node_id)));
        }
        let priority = principal.within(&team).map_or(Priority::Ordinary, |member| Priority::of(&member));
        let resumed = self.orchestrator()?.worker.resume(record, priority).await;
        Ok((team, resumed.map_or_else(Location::Away, Location::Here)))
    }

    /// The other workers that have room for a session, best first.
    pub async fn others_with_room(&self) -> Result<Vec<NodeId>> {
        let mut nodes = self.store.nodes_with_room().await?;
        nodes.retain(|&node| !self.is_here(node));
        Ok(nodes)
    }
}
