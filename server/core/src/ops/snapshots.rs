//! Operations on snapshots: taking, finding, restoring and deleting them.

use std::sync::Arc;

use axum::http::{Request, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tollgate_model::{
    Error,
    Permission::{Intervene, Submit},
    Principal, RESTORE_TURN, Restored, Result, SessionId, Snapshot, SnapshotId, TeamName, TurnId, check_snapshot_name,
};

use super::{Ops, SessionOps};
use crate::{effects, worker::LiveSession};

impl Ops {
    pub async fn snapshot(&self, id: SnapshotId) -> Result<Snapshot> {
        let found = self.node.store.snapshot_by_id(id).await?;
        found.filter(|snapshot| snapshot.is_seen_by(&self.caller)).ok_or_else(|| Error::no_such("snapshot", id))
    }

    /// The id of the snapshot that has this id, or this name in the caller's team.
    pub async fn snapshot_id(&self, id_or_name: &str) -> Result<SnapshotId> {
        if let Ok(id) = id_or_name.parse() {
            return Ok(id);
        }
        let team = self.caller.choose_team(None, tollgate_model::Permission::Look)?;
        Ok(self.usable_snapshot(&team, id_or_name, None).await?.id)
    }

    /// The team's snapshot with this id or name, if the caller may use it. Whoever may restore `session` may use its own.
    pub(super) async fn usable_snapshot(
        &self,
        team: &TeamName,
        name: &str,
        session: Option<SessionId>,
    ) -> Result<Snapshot> {
        let found = self.node.store.snapshot_of_team(team, name).await?;
        let is_usable = |snapshot: &Snapshot| snapshot.is_seen_by(&self.caller) || Some(snapshot.session_id) == session;
        found.filter(is_usable).ok_or_else(|| Error::no_such("snapshot", format_args!("{name:?}")))
    }

    /// Starts a session from a snapshot, with its profile's settings, on whichever worker can.
    pub async fn fork(&self, id: SnapshotId) -> Result<SessionId> {
        let snapshot = self.snapshot(id).await?;
        let name = format!("Fork of {}", snapshot.name.unwrap_or_else(|| id.to_string()));
        let body = json!({"name": name, "team": snapshot.team, "workspace": {"snapshot": id}});
        if let Some(session) =
            self.create_session(serde_json::from_value(body.clone()).map_err(Error::internal)?, None).await?
        {
            return Ok(session.id);
        }
        let request = Request::post("/v1/sessions").header(CONTENT_TYPE, "application/json").body(());
        let parts = request.map_err(Error::internal)?.into_parts().0;
        let answer = self.forward_fork(&parts, body.to_string().into(), false).await?;
        let answer = axum::body::to_bytes(answer.into_body(), 1 << 20).await.map_err(Error::internal)?;
        let answer: Value = serde_json::from_slice(&answer).map_err(Error::internal)?;
        let refusal = || Error::Conflict(answer["detail"].as_str().unwrap_or("the worker refused").to_owned());
        answer["id"].as_str().and_then(|id| id.parse().ok()).ok_or_else(refusal)
    }

    /// Deletes a snapshot. Its forks keep their files.
    pub async fn delete_snapshot(&self, id: SnapshotId) -> Result<()> {
        let snapshot = self.snapshot(id).await?;
        if !snapshot.is_managed_by(&self.caller) {
            return Err(Error::Forbidden(format!(
                "only its maker, {}, or an admin may delete this snapshot",
                snapshot.owner
            )));
        }
        let team = snapshot.team.clone();
        let delete = async move |ops: Ops| ops.node.store.delete_snapshot(&snapshot, &ops.caller.name).await;
        self.within(&team)?.perform(Submit, delete).await
    }
}

impl SessionOps {
    pub async fn take_snapshot(&self, name: Option<String>) -> Result<Snapshot> {
        self.perform(Submit, async move |ops, session| {
            name.as_deref().map(check_snapshot_name).transpose()?;
            effects::root(&session).take_snapshot(name.as_deref(), &ops.caller).await
        })
        .await
    }

    /// Ends the session's calls and processes, and gives it the files of a snapshot.
    pub async fn restore(&self, snapshot: String) -> Result<Restored> {
        self.perform(Intervene, async move |ops, session| {
            if session.parent.is_some() {
                let root = session.workspace.id;
                return Err(Error::Conflict(format!(
                    "a sub-agent's files are its parents'; restore the session {root}"
                )));
            }
            let snapshot = ops.usable_snapshot(&session.team, &snapshot, Some(session.id)).await?;
            restore(&session, snapshot, &ops.caller).await
        })
        .await
    }

    /// The snapshot that undoes `turn`, if that is one of the session's restores.
    pub(super) async fn snapshot_before(&self, turn: &TurnId) -> Result<Option<SnapshotId>> {
        let Some(id) = turn.as_str().strip_prefix(RESTORE_TURN).and_then(|id| id.parse().ok()) else { return Ok(None) };
        let found = self.ops.node.store.snapshot_by_id(id).await?;
        let gone =
            || Error::Conflict("this restore cannot be undone any more: the snapshot from before it is gone".into());
        found.filter(|snapshot| snapshot.session_id == self.id).map(|_| Some(id)).ok_or_else(gone)
    }
}

async fn restore(session: &Arc<LiveSession>, snapshot: Snapshot, by: &Principal) -> Result<Restored> {
    let restoring = session.begin_restore(snapshot, by).await?;
    let _changing = effects::before_change(session, Some(&restoring.turn_id().try_into()?)).await?;
    session.restore(&restoring, by).await
}
