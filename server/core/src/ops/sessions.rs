//! Operations that make, change, stop and delete sessions, and those of sub-agents.

use axum::{
    http::{StatusCode, request::Parts},
    response::Response,
};
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tollgate_model::{
    AgentStatus, Error, MessageId,
    Permission::{Intervene, Submit},
    Result, Session, SessionId, SessionRequest, SessionStatus, check_text,
    events::SessionChange,
};
use tollgate_policy::AskForApproval;
use tollgate_store::sessions::Idempotency;

use super::{Ops, SessionOps};
use crate::{auth::FORWARDED, orchestrator::end_refused_calls, worker::ForkPlan};

/// Pairs an idempotency key with a hash of its request, in which the order of keys does not count.
pub fn idempotency(key: &str, mut request: Value) -> Result<Idempotency> {
    check_text("Idempotency-Key", key, 256)?;
    request.sort_all_objects();
    Ok(Idempotency { key: key.to_owned(), request_hash: Sha256::digest(request.to_string()).to_vec() })
}

impl Ops {
    /// Makes a session on this node, or finds the one that an earlier request with this key made.
    /// `None` means that this node has no room, or cannot get the snapshot: see [`Self::forward_to_any_worker`].
    pub async fn create_session(&self, request: SessionRequest, key: Option<Idempotency>) -> Result<Option<Session>> {
        let team = self.caller.choose_team(request.team.clone(), Submit)?;
        self.node.config.get().team(&team)?;
        let create = async move |ops: Ops| loop {
            let Ops { node, caller } = &ops;
            if let Some(key) = &key
                && let Some(earlier) = node.store.session_for_key(&team, &caller.id, key).await?
            {
                return Ok(Some(earlier));
            }
            let snapshot = match request.workspace.as_ref().and_then(|source| source.snapshot.as_ref()) {
                Some(name) => Some(ops.usable_snapshot(&team, name, None).await?),
                None => None,
            };
            let Some(here) = &node.cluster.orchestrator else { return Ok(None) };
            let _work = here.worker.lease.begin_work();
            if here.worker.room() == 0 {
                return Ok(None);
            }
            if let Some(tools) = &request.tools {
                here.registry.check(&node.config.get(), tools)?;
            }
            let created = match snapshot {
                Some(snapshot) => {
                    let Some(fork) = ForkPlan::new(&here.worker, snapshot).await? else { return Ok(None) };
                    here.worker
                        .create(caller, &team, &fork.complete(request.clone())?, Some(&fork), key.as_ref())
                        .await?
                }
                None => here.worker.create(caller, &team, &request, None, key.as_ref()).await?,
            };
            if created.is_some() {
                return Ok(created);
            }
        };
        self.perform(Submit, create).await
    }

    /// Finds or makes the caller's standing session, and replaces one whose lifetime is over.
    /// `None` is as for [`Self::create_session`].
    pub async fn standing_session(&self) -> Result<Option<SessionOps>> {
        // One key for each principal gives one session, however many requests race to make it.
        let request = json!({"name": "MCP"});
        let key = idempotency("tollgate.standing-session", request.clone())?;
        loop {
            let request = serde_json::from_value(request.clone()).map_err(Error::internal)?;
            let Some(session) = self.create_session(request, Some(key.clone())).await? else { return Ok(None) };
            if session.status != SessionStatus::Failed || !self.node.store.free_key_if_outlived(session.id).await? {
                return self.clone().session(session.id).await.map(Some);
            }
        }
    }

    /// Passes a request that makes a session to the other workers with room, until one takes it.
    /// Unless `is_repeatable`, it goes no further than the first that may have received it.
    pub async fn forward_to_any_worker(&self, parts: &Parts, body: Bytes, is_repeatable: bool) -> Result<Response> {
        let why = "no worker has room for a session: each is stopping, drained or full \
            (limits.sessions_per_node, node.min_free_disk_mb)";
        self.forward_refused(parts, body, is_repeatable, Error::Unavailable(why.into())).await
    }

    /// The same for a session that begins with a snapshot.
    pub async fn forward_fork(&self, parts: &Parts, body: Bytes, is_repeatable: bool) -> Result<Response> {
        let why = "no worker that has this snapshot, or can fetch it from [storage], has room for a session";
        self.forward_refused(parts, body, is_repeatable, Error::Unavailable(why.into())).await
    }

    /// The same, with this node's own `refusal`. That is the answer unless a worker takes it, or says that it is over a quota.
    pub async fn forward_refused(
        &self,
        parts: &Parts,
        body: Bytes,
        is_repeatable: bool,
        refusal: Error,
    ) -> Result<Response> {
        let mut answer = Err(refusal);
        if !parts.headers.contains_key(FORWARDED) {
            for worker in self.node.cluster.others_with_room().await? {
                match self.node.cluster.forwarder.send(worker, &self.caller, parts, body.clone().into()).await {
                    // The caller may have some of its share left on the next.
                    Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => answer = Ok(response),
                    Ok(response) if response.status() != StatusCode::SERVICE_UNAVAILABLE => return Ok(response),
                    Err(failure) if failure.may_have_arrived && !is_repeatable => return Err(failure.error),
                    _ => {}
                }
            }
        }
        answer
    }

    /// Records how a sub-agent stands.
    pub async fn report_agent(&self, id: SessionId, status: AgentStatus) -> Result<()> {
        let session = self.node.store.session_seen_by(id, &self.caller).await?;
        self.within(&session.team)?
            .perform(Submit, async move |ops| ops.node.store.report(&session, &status).await)
            .await
    }

    /// Takes a message out of an agent's mailbox.
    pub async fn take_message(&self, id: SessionId, message: MessageId) -> Result<()> {
        let team = self.node.store.session_seen_by(id, &self.caller).await?.team;
        self.within(&team)?.perform(Submit, async move |ops| ops.node.store.take_message(id, message).await).await
    }
}

impl SessionOps {
    /// Changes the approval mode of later calls, also while the worker is away.
    pub async fn change_mode(&self, mode: AskForApproval) -> Result<Session> {
        let id = self.id;
        let change = async move |Ops { node, caller }| {
            let session = node.store.session(id).await?;
            if !session.ancestors.is_empty() {
                return Err(Error::Conflict("a sub-agent has its parent's approval mode; change that".into()));
            }
            let own_profile = session.settings.profile.as_deref();
            for profile in [own_profile, caller.profile.as_deref().or(own_profile)] {
                node.config.get().profile(profile)?.check_mode(mode)?;
            }
            let change = SessionChange { approval_mode: Some(mode), by: Some(&caller.name), ..Default::default() };
            node.store.change_session(id, &change).await?;
            Ok(Session { approval_mode: mode, ..session })
        };
        self.ops.perform(Submit, change).await
    }

    /// Cancels every call and kills every process. The killing needs no database. A worker that is away does it when it
    /// is back, and none of the calls starts meanwhile.
    pub async fn stop(&self) -> Result<()> {
        self.ops.caller.require(Intervene)?;
        if let Ok(session) = self.live() {
            return session.stop(&self.ops.caller.name).await;
        }
        let id = self.id;
        let stop = async move |Ops { node, caller }| {
            if !node.cluster.is_here(node.store.session(id).await?.node_id) {
                node.store.stop_without_worker(id, &caller.name).await?;
                return end_refused_calls(&node.store, id).await;
            }
            // It could not be woken, and need not be: nothing runs in a suspended session.
            match node.cluster.live(id, &caller) {
                Some(session) => session.stop(&caller.name).await,
                None => node.store.record_stop(id, &caller.name, tollgate_model::now()).await,
            }
        };
        self.ops.perform(Intervene, stop).await
    }

    /// Deletes the session. A worker that is away removes its files when it is back.
    pub async fn delete(&self) -> Result<()> {
        let (id, is_live) = (self.id, self.live().is_ok());
        let delete = async move |Ops { node, caller }| {
            if is_live || node.cluster.is_here(node.store.session(id).await?.node_id) {
                node.cluster.orchestrator()?.worker.delete(id, &caller.name).await
            } else {
                node.store.delete_session(id, &caller.name).await.map(drop)
            }
        };
        self.ops.perform(Submit, delete).await
    }
}
