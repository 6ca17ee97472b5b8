//! The sessions that live on this node: their cells, processes and workspaces.
//!
//! # Lock order
//!
//! These locks are held across an `await`. A task that holds one takes only those below it.
//!
//! 1. The volume's `visits`; then a session's `known_calls`, or its `provisioning`, or its `preview`.
//! 2. The volume's `activity`, its `saving` or its place in `moves`, and its `layers`; then the workspace's
//!    `tracker.state`, or its `edits`.
//! 3. A session's `policy` and then its parent's, or the team's rules.
//! 4. The workspace's `state`, which has its cells and views.
//!
//! The locks of one purpose (a terminal's input, the catalog, a keyring, the connection log) come before all of these.
//! The rest are released before the next `await`. Of those, `Worker::sessions` comes before a session's own, a
//! session's pending host approvals and the workspace's `server_calls` before an origin's or the `origins`, and a
//! call's output before the queue of its spool. The ledgers of the quotas come after all others.

mod admission;
pub mod asking;
mod backups;
mod call;
mod capture;
mod ceiling;
mod clock;
mod clone;
mod create;
mod data_format;
mod erasure;
mod groups;
mod idle;
mod images;
pub mod jobs;
mod lease;
mod lifetime;
pub mod network;
mod origin;
mod output;
mod policy;
mod ports;
mod process;
mod progress;
mod protect;
mod provision;
mod reload;
mod reprovision;
mod room;
mod session;
mod setup;
mod sizes;
mod spool;
mod stop;
mod system;
mod tool_servers;
mod tracker;
mod transfer;
mod transfer_log;
mod volume;
mod workspace;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

pub use admission::KnownCalls;
pub use call::{FoundCall, LiveCall, Progress};
pub use capture::Capture;
pub use lease::Lease;
pub use origin::{Note, Origin};
use parking_lot::Mutex;
pub use policy::{PolicySnapshot, SessionPolicy};
pub use ports::{Duplex, PortConnection};
pub use process::{SpawnedCommand, memory_file};
use serde_json::value::RawValue;
pub use session::{LiveSession, SessionState, WeakSession};
pub use spool::{Slice, Spool};
use tollgate_model::{Error, Result, Session, SessionId, config::quota::Pool};
use tollgate_sandbox::Sandbox;
use tollgate_store::{Store, nodes::Holder};
pub use tool_servers::ServerProcess;
pub(crate) use tracker::{Tracker, TrackerState};
pub use transfer::{Download, Upload};
pub use transfer_log::TransferLog;
pub use volume::{Activity, ForkPlan, Visit, Volumes};
pub use workspace::Workspace;

use self::{groups::Groups, sizes::Sizes};
use crate::{
    approvals::Approvals,
    config::LiveConfig,
    quota::{Account, Permit, Priority, Quotas},
};

/// The part of a node that has sessions and runs their commands.
pub struct Worker {
    pub config: LiveConfig,
    pub store: Store,
    pub approvals: Arc<Approvals>,
    pub quotas: Arc<Quotas>,
    pub groups: Groups,
    pub sandbox: Sandbox,
    pub lease: Lease,
    pub network: network::Network,
    pub data_dir: PathBuf,
    pub volumes: Volumes,
    /// What the sandbox enforces.
    pub report: Box<RawValue>,
    sessions: Mutex<HashMap<SessionId, Arc<SessionState>>>,
    sizes: Arc<Sizes>,
    images: Arc<images::Images>,
}

impl Worker {
    pub async fn new(
        approvals: Arc<Approvals>,
        quotas: Arc<Quotas>,
        sandbox: Sandbox,
        network: network::Network,
        holder: Holder,
        data_dir: PathBuf,
    ) -> anyhow::Result<Arc<Self>> {
        let (config, store) = (approvals.config.clone(), approvals.store.clone());
        let folder = data_dir.clone();
        tokio::task::spawn_blocking(move || data_format::upgrade(&folder)).await??;
        network::empty_spool_folder(&data_dir).await?;
        store.narrow_sessions(holder.id, |session| config.get().narrow(session)).await?;
        quotas.set_offered(Pool::DiskMb, sandbox.limiter().free_disk());
        let volumes = Volumes::new(volume::Storage::open(&config.get().storage)?, sandbox.has_overlays().await);
        let worker = Arc::new(Self {
            volumes,
            sizes: Sizes::new(quotas.clone(), store.workspaces_on(holder.id).await?),
            images: images::Images::open(config.clone(), sandbox.clone(), &data_dir).await?,
            groups: Groups::new(quotas.clone(), sandbox.limiter().clone()),
            quotas,
            network,
            report: serde_json::value::to_raw_value(sandbox.report())?,
            lease: Lease::new(holder),
            sessions: Mutex::default(),
            config,
            store,
            approvals,
            sandbox,
            data_dir,
        });
        worker.remove_staged_layers().await?;
        Ok(worker)
    }

    /// The session, if it is not suspended.
    pub fn live(&self, id: SessionId) -> Option<Arc<LiveSession>> {
        self.sessions.lock().get(&id).map(LiveSession::using)
    }

    pub fn live_sessions(&self) -> Vec<Arc<LiveSession>> {
        self.sessions.lock().values().map(LiveSession::using).collect()
    }

    /// The session, resumed if need be.
    pub async fn session(self: &Arc<Self>, id: SessionId, priority: Priority) -> Result<Arc<LiveSession>> {
        match self.live(id) {
            Some(session) => Ok(session),
            None => self.resume(self.store.session(id).await?, priority).await,
        }
    }

    /// Makes a stored session of this node live. No cell starts until one is needed.
    pub async fn resume(self: &Arc<Self>, mut record: Session, priority: Priority) -> Result<Arc<LiveSession>> {
        if record.node_id != self.lease.holder.id {
            return Err(Error::Unavailable(format!("session {} lives on another worker", record.id)));
        }
        if record.is_arriving {
            return Err(Error::Unavailable(format!("session {} is being moved here; try again", record.id)));
        }
        let parent = match record.ancestors.last() {
            Some(&parent) => Some(Box::pin(self.session(parent, priority)).await?),
            None => None,
        };
        let place = match self.make_room(&Account::of_session(&record), priority).await {
            Ok(place) => place,
            // The last place may have gone to another request for this session.
            Err(error) => return self.live(record.id).ok_or(error),
        };
        self.config.get().narrow(&mut record);
        let workspace = match &parent {
            Some(parent) => parent.workspace.clone(),
            None => Workspace::new(self.clone(), &record, true)?,
        };
        Ok(self.admit(&LiveSession::new(workspace, &record, parent), place))
    }

    /// Adds a session to the live ones. If another request has just resumed it, returns that one instead.
    fn admit(&self, session: &LiveSession, place: Permit) -> Arc<LiveSession> {
        *session.place.lock() = Some(place);
        LiveSession::using(self.sessions.lock().entry(session.id).or_insert_with(|| session.state.clone()))
    }

    /// Refuses when the disk is nearly full, so that Postgres, decisions and deletion can go on.
    pub fn check_disk(&self) -> Result<()> {
        if self.sandbox.disk_is_low() {
            return Err(Error::NoSpace(
                "the worker's disk is nearly full (node.min_free_disk_mb), so nothing may write until space is freed; \
                 a command that is only `rm`, `du` or `ls` still runs"
                    .into(),
            ));
        }
        Ok(())
    }
}
