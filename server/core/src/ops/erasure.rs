//! The operation that erases a session.

use std::time::Duration;

use axum::http::{Request, StatusCode};
use tollgate_model::{Erasure, Error, NodeId, Permission::Administer, Result, SessionId};
use tollgate_store::{erasure::SessionTrace, retry_while_unavailable};

use super::Ops;

/// How long a request waits for the database's files to be rewritten. That goes on afterwards.
const SCRUB_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_ANSWER_BYTES: usize = 16 << 20;

impl Ops {
    /// The session, deleted or not, if the caller may erase it.
    ///
    /// That takes an admin of its team. An agent may delete its session, but must not be able to remove the record of what it did.
    pub async fn erasable(&self, id: SessionId) -> Result<SessionTrace> {
        let session = self.node.store.session_trace(id).await?;
        if !self.caller.sees(&session.team, &session.principal) {
            return Err(Error::no_such("session", id));
        }
        self.within(&session.team)?.caller.require(Administer)?;
        if let Some(root) = session.root {
            let why = "a sub-agent's files, task and reports are also its parents'";
            return Err(Error::Conflict(format!("{why}; erase the session {root}, which covers its sub-agents")));
        }
        Ok(session)
    }

    /// Deletes a session, unless that has been done, and erases its content and that of its sub-agents.
    /// With `may_forward`, the work is left to the session's worker if that is another node and can be reached.
    pub async fn erase_session(&self, id: SessionId, may_forward: bool) -> Result<Erasure> {
        let session = self.erasable(id).await?;
        let erase = async move |ops: Ops| {
            let is_here = ops.node.cluster.is_here(session.node_id);
            if !is_here
                && may_forward
                && let Some(erasure) = ops.erase_on(session.node_id, id).await
            {
                return Ok(erasure);
            }
            ops.erase_from_here(id, is_here).await
        };
        self.perform(Administer, erase).await
    }

    /// Asks another node to erase one of its sessions. `None` if it did not.
    async fn erase_on(&self, worker: NodeId, id: SessionId) -> Option<Erasure> {
        let (parts, ()) = Request::post(format!("/v1/sessions/{id}/erase")).body(()).ok()?.into_parts();
        let answer = self.node.cluster.forwarder.send(worker, &self.caller, &parts, "".into()).await.ok()?;
        if answer.status() != StatusCode::OK {
            return None;
        }
        serde_json::from_slice(&axum::body::to_bytes(answer.into_body(), MOST_ANSWER_BYTES).await.ok()?).ok()
    }

    async fn erase_from_here(&self, id: SessionId, is_worker: bool) -> Result<Erasure> {
        let (store, by) = (&self.node.store, &self.caller.name);
        let worker = self.node.cluster.orchestrator.as_ref().filter(|_| is_worker).map(|here| &here.worker);
        store.request_erasure(id, by).await?;
        // From here on there is no way back, so each part waits for the database.
        let delete = || async {
            match worker {
                Some(worker) => worker.delete_and_let_calls_end(id, by).await,
                None => store.delete_session(id, by).await.map(drop),
            }
        };
        let deleted = retry_while_unavailable(delete).await;
        if !matches!(deleted, Err(Error::NotFound(_))) {
            deleted?;
        }
        let snapshots = retry_while_unavailable(|| store.delete_snapshots_of(id)).await?;
        let forks = retry_while_unavailable(|| store.forks_of(id)).await?;
        let sessions = retry_while_unavailable(|| store.erase(id, by)).await?;

        let files = match worker {
            Some(worker) => worker.remove_every_file(&sessions).await.map_err(|error| error.to_string()),
            None => Err("its worker is away, and removes its files when it is back".to_owned()),
        };
        let completing = store.clone();
        let completed =
            tokio::time::timeout(SCRUB_TIMEOUT, tokio::spawn(async move { completing.complete_erasures().await }));
        let database = match completed.await {
            _ if !store.is_private() => {
                Err("the database is not Tollgate's own, so its files and its backups may still hold the content"
                    .to_owned())
            }
            Ok(done) => done.map_err(Error::internal)?.map_err(|error| format!("{error}; it will be tried again")),
            Err(_) => Err("the database's files are still being rewritten".to_owned()),
        };
        let (files_removed, database_scrubbed) = (files.is_ok(), database.is_ok());
        let remarks = files.err().into_iter().chain(database.err()).collect();
        Ok(Erasure { sessions, snapshots, forks, files_removed, database_scrubbed, remarks })
    }
}
