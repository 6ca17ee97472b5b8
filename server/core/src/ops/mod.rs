//! Everything that a user can do, each as one function. REST, the console and MCP parse a request, call one, and render.
//!
//! An operation checks the caller's permission itself. One that changes something goes on if its request is dropped.
//! Those of [`SessionOps`] belong on the session's worker: [`Ops::session`] finds that node, and if it is another, the
//! original request goes there through [`SessionOps::forward`] and calls the operation there.

mod admin;
mod batches;
mod calls;
mod erasure;
mod nodes;
mod policy;
mod ports;
mod reload;
mod routing;
mod sandbox;
mod sessions;
mod snapshots;
mod usage;
mod workspace;

use std::sync::Arc;

pub use batches::BatchCall;
pub use calls::CallGroup;
pub use policy::{CheckRequest, Checked};
pub use ports::{PreviewLink, PreviewNames, may_open_ports};
pub use reload::Reloader;
pub use routing::{IsStop, Payload};
pub use sessions::idempotency;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tollgate_model::{Error, Permission, Principal, Result, SessionId, TeamName};
use tollgate_store::Store;
use tracing::Instrument;

use crate::{
    approvals::Approvals,
    auth::Auth,
    cluster::{Cluster, Location},
    config::LiveConfig,
    quota::{Account, Memory, Quotas},
    worker::{LiveSession, Visit},
};

/// The parts of one running server.
pub struct Node {
    pub config: LiveConfig,
    pub reloader: Reloader,
    pub store: Store,
    pub auth: Arc<Auth>,
    pub approvals: Arc<Approvals>,
    pub quotas: Arc<Quotas>,
    pub cluster: Cluster,
    pub previews: PreviewNames,
    /// Cancelled when requests that wait should answer, so that the server can stop.
    pub stopping: CancellationToken,
}

impl Node {
    /// The memory that a caller's requests and their answers are charged to.
    pub fn memory_of(&self, caller: &Principal) -> Memory {
        Memory::new(&self.quotas, Account::of_caller(caller))
    }

    /// Sleeps until `deadline`, or until the server stops.
    async fn sleep_until(&self, deadline: Instant) {
        if deadline > Instant::now() {
            self.stopping.run_until_cancelled(tokio::time::sleep_until(deadline)).await;
        }
    }
}

/// The operations that any node can perform, on behalf of one principal.
#[derive(Clone)]
pub struct Ops {
    pub node: Arc<Node>,
    pub caller: Principal,
}

impl Ops {
    /// Finds a session that the caller may see, and resumes it if it is this node's.
    pub async fn session(self, id: SessionId) -> Result<SessionOps> {
        let (team, location) = self.node.cluster.locate(id, &self.caller).await?;
        Ok(SessionOps { ops: self.within(&team)?, id, location, asker: self.caller, visit: None })
    }

    /// The same operations, with only the caller's role in one team.
    fn within(&self, team: &TeamName) -> Result<Self> {
        let caller = self.caller.within(team).ok_or_else(|| Error::no_such("team", team))?;
        Ok(Self { node: self.node.clone(), caller })
    }

    /// Checks `permission`, and then runs `change` in a task of its own, so that it is never abandoned half-way.
    async fn perform<T: Send + 'static, F>(&self, permission: Permission, change: impl FnOnce(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.caller.require(permission)?;
        tokio::spawn(change(self.clone()).in_current_span()).await.map_err(Error::internal)?
    }
}

/// The operations on one session, on behalf of a principal who may see it.
///
/// While the worker is away, those that need only Postgres still work, and the others fail with the reason.
#[derive(Clone)]
pub struct SessionOps {
    /// Its caller has only the role that it has in the session's team.
    pub ops: Ops,
    pub id: SessionId,
    /// The caller with all its roles, as the worker is told of it.
    asker: Principal,
    location: Location,
    /// Keeps the session on this node, once the request has entered it.
    visit: Option<Visit>,
}

impl SessionOps {
    /// Whether another node is the session's worker, and has not been tried yet.
    pub fn is_elsewhere(&self) -> bool {
        matches!(self.location, Location::Elsewhere(_))
    }

    /// The session on this node, or why it is not here.
    pub fn live(&self) -> Result<&Arc<LiveSession>> {
        match &self.location {
            Location::Here(session) => Ok(session),
            Location::Away(error) => Err(error.clone()),
            Location::Elsewhere(_) => Err(Error::internal("the request was not forwarded to the session's worker")),
        }
    }

    /// The session on this node, if the caller has `permission`.
    fn authorize(&self, permission: Permission) -> Result<Arc<LiveSession>> {
        self.ops.caller.require(permission)?;
        self.live().cloned()
    }

    /// Like [`Ops::perform`], for a change that needs the session on this node.
    async fn perform<T: Send + 'static, F>(
        &self,
        permission: Permission,
        change: impl FnOnce(Ops, Arc<LiveSession>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let session = self.authorize(permission)?;
        self.ops.perform(permission, |ops| change(ops, session)).await
    }
}
