//! Operations on workers, and on the sessions of one that is lost.

use std::sync::atomic::Ordering;

use tollgate_model::{
    Error, Loss, NodeId, NodeStatus, NodeSummary,
    Permission::{Intervene, Operate},
    Result, Session, SessionId,
};
use tollgate_store::{
    moves::{Cause, Moved},
    retry_while_unavailable,
};

use super::Ops;

impl Ops {
    pub async fn nodes(&self) -> Result<Vec<NodeSummary>> {
        self.caller.require(Operate)?;
        self.node.store.nodes(None).await
    }

    /// Has a worker take no new sessions and hand over those that it has, or ends that.
    pub async fn drain_node(&self, id: NodeId, draining: bool) -> Result<NodeSummary> {
        self.perform(Operate, async move |Ops { node, caller }| {
            node.store.set_draining(id, draining, &caller.name).await?;
            // Any other worker learns of it when it renews its lease.
            if node.cluster.is_here(id) {
                node.cluster.orchestrator()?.worker.lease.is_emptying.store(draining, Ordering::Relaxed);
            }
            retry_while_unavailable(|| node.store.node(id)).await
        })
        .await
    }

    /// Gives up a worker that has been stopped. Unless `force` is set, it must have nothing that is saved nowhere else.
    pub async fn retire_node(&self, id: NodeId, force: bool) -> Result<()> {
        self.perform(Operate, async move |Ops { node, caller }| {
            let NodeSummary { status, unsaved_sessions, unsaved_snapshots, .. } = node.store.node(id).await?;
            if status == NodeStatus::Away && !force && unsaved_sessions + unsaved_snapshots > 0 {
                return Err(Error::Conflict(format!(
                    "only this node has the changes of {unsaved_sessions} sessions, and {unsaved_snapshots} snapshots; \
                     start it again and drain it, or give them up with force=true"
                )));
            }
            if !node.store.retire_node(id, &caller.name).await? {
                return Err(Error::Conflict("this node is running; drain it and stop it first".into()));
            }
            Ok(())
        })
        .await
    }

    /// Lets a session whose worker is away go on elsewhere from its last save. Returns it, and what that gives up.
    pub async fn recover_session(&self, id: SessionId) -> Result<(Session, Loss)> {
        let session = self.node.store.session_seen_by(id, &self.caller).await?;
        let team = session.team.clone();
        let recover = async move |Ops { node, caller }| {
            if session.settings.workspace.path.is_some() {
                return Err(Error::Conflict("a session on an attached folder cannot leave its worker".into()));
            }
            match node.cluster.move_workspace(session.root(), Cause::Recovery { by: &caller.name }).await? {
                Moved::To(_, loss) => {
                    Ok((retry_while_unavailable(|| node.store.session_seen_by(id, &caller)).await?, loss))
                }
                Moved::Stays => Err(Error::Conflict("this session's worker is running, so nothing is lost".into())),
                Moved::Nowhere => Err(Error::Conflict(
                    "no other worker can take this session: one needs room, the same sandbox backend, and the same \
                     [storage] as the session's worker had"
                        .into(),
                )),
            }
        };
        self.within(&team)?.perform(Intervene, recover).await
    }
}
