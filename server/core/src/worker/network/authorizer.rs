//! Decides on one connection for the gate, and tells the call behind it what happened.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpStream, sync::watch};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tollgate_gate::{
    Basis, ConnectionAuthorizer, ConnectionRecord, HostVerdict, Refusal, RefusalKind, Secret, WriteReviewer,
};
use tollgate_model::{CallRef, Decider, DeciderKind, Result, config::quota::Pool};
use tollgate_policy::{AskForApproval, hosts::HostApprovalKey};

use super::{
    host_approvals,
    lists::HostLists,
    log,
    reviewer::SessionReviewer,
    write_approvals::{mode_of, nobody_is_asked},
};
use crate::{
    quota::{Permit, Priority},
    worker::{LiveSession, Origin, PolicySnapshot, Workspace, clone},
};

/// Stands in for the call of a process whose call is no longer known.
const UNKNOWN_CALL: &str = "background";
const REVOKED: &str = "its grant or rule was revoked";
const LEASE_LOST: &str = "this worker has lost its lease";
/// How long a finished command's result waits for the verdicts on its last connections.
const SETTLING: Duration = Duration::from_millis(250);

/// Lets the gate catch up with a command that connected and exited at once, so that its result has the denial.
pub async fn await_verdicts(origin: &Origin) {
    if !origin.undecided_connections.is_closed() {
        let _ = tokio::time::timeout(SETTLING, origin.undecided_connections.closed()).await;
    }
}

/// Decides on one connection by its session's policy, and asks where that says nothing.
pub struct SessionAuthorizer {
    session: Arc<LiveSession>,
    origin: Arc<Origin>,
    reviewer: SessionReviewer,
    snapshot: Mutex<PolicySnapshot>,
    /// Held until the connection has a verdict or a question, which is what [`await_verdicts`] waits for.
    undecided: Mutex<Option<watch::Receiver<()>>>,
    /// Its place among the connections of its token and of its workspace, or why it has none.
    place: Result<(Permit, TaskTrackerToken), String>,
    has_asked: AtomicBool,
}

impl SessionAuthorizer {
    /// Finds the call at once, while it is still known, and reads the rest when awaited.
    pub fn open(
        workspace: &Workspace,
        tag: Option<u64>,
        by_git_push: bool,
    ) -> Option<impl Future<Output = Result<Self>> + use<>> {
        let known = tag.and_then(|tag| workspace.origin(tag));
        let session = workspace.worker.live(known.as_ref().map_or(workspace.id, |origin| origin.session_id))?;
        let origin = match known {
            Some(origin) => origin,
            None => {
                let call = CallRef::own_work(UNKNOWN_CALL);
                Arc::new(Origin::new(u64::MAX, session.id, call, session.principal.clone(), Weak::new()))
            }
        };
        let undecided = Mutex::new(Some(origin.undecided_connections.subscribe()));
        let place = take_place(&session);
        Some(async move {
            session.worker.network.vault.keyring(&session).await?;
            let reviewer = SessionReviewer { session: session.clone(), origin: origin.clone(), by_git_push };
            Ok(Self {
                reviewer,
                snapshot: Mutex::new(session.policy_snapshot().await?),
                session,
                origin,
                undecided,
                place,
                has_asked: false.into(),
            })
        })
    }

    async fn read_snapshot(&self) -> Result<()> {
        let snapshot = self.session.policy_snapshot().await?;
        *self.snapshot.lock() = snapshot;
        Ok(())
    }

    /// The verdict for the workspace's clone. The backend named its host, so only a deny list can stop that.
    fn for_clone(&self, lists: &HostLists, key: &HostApprovalKey) -> HostVerdict {
        let settings = self.session.settings();
        let source = settings.workspace.git.as_ref();
        match (lists.denial(key), source.and_then(|source| clone::host_of(source).ok())) {
            (Some(reason), _) => HostVerdict::Deny(reason),
            (None, Some(named)) if named == *key => HostVerdict::Allow(Basis::Workspace),
            _ => lists
                .verdict(key)
                .unwrap_or_else(|| HostVerdict::Deny("it is not the host of workspace.git.url".into())),
        }
    }

    fn mode(&self) -> AskForApproval {
        mode_of(&self.origin, &self.snapshot.lock())
    }

    /// Who or what gave a connection the verdict that it ended with. The gate's own refusals have only a reason.
    fn decider(&self, record: &ConnectionRecord) -> Option<Decider> {
        let verdict = match (&record.refusal, record.basis) {
            (Some(Refusal { kind: RefusalKind::Denied, reason }), _) => HostVerdict::Deny(reason.clone()),
            (_, Some(Basis::Workspace)) => {
                return Some(Decider::new(DeciderKind::Policy, "the workspace comes from this repository"));
            }
            (_, Some(Basis::Push)) => return Some(Decider::new(DeciderKind::Policy, "a push is judged by itself")),
            (_, basis) => HostVerdict::Allow(basis?),
        };
        let listed = HostLists::of(&self.snapshot.lock()).ruling(&record.key);
        let mode = self.mode();
        if listed.is_none() && record.basis.is_none() && !mode.can_ask() && self.place.is_ok() {
            return Some(Decider::from(&tollgate_policy::Basis::Mode { mode }));
        }
        let listed = listed.filter(|(given, _)| *given == verdict).map(|(_, by)| by);
        listed.or_else(|| host_approvals::who_answered(&self.origin, &record.key, &verdict))
    }

    async fn ask_if_allowed(&self, key: &HostApprovalKey) -> Result<HostVerdict> {
        let mode = self.mode();
        let gap = HostLists::of(&self.snapshot.lock()).gap(key);
        if !mode.can_ask() {
            return Ok(HostVerdict::Deny(nobody_is_asked(&gap, mode)));
        }
        self.has_asked.store(true, Ordering::Relaxed);
        // This denial stays in the result if the call ends first.
        let (fact, text) = pending_denial(key, "its approval is still pending");
        self.origin.deny(fact.clone(), text);
        self.undecided.lock().take();
        let verdict = self.await_answer(key, gap).await;
        self.origin.retract(&fact);
        verdict
    }

    async fn await_answer(&self, key: &HostApprovalKey, gap: String) -> Result<HostVerdict> {
        // A rule for another host of the same group ends the shared question, and leaves this host to ask anew.
        loop {
            let answer = host_approvals::join(&self.session, &self.origin, key, gap.clone()).await;
            // What holds now wins: a rule may have come, or the grant may have gone, since the answer.
            self.read_snapshot().await?;
            if let Some(verdict) = self.known_verdict(key).or(answer?) {
                return Ok(verdict);
            }
        }
    }
}

#[async_trait]
impl ConnectionAuthorizer for SessionAuthorizer {
    fn known_verdict(&self, key: &HostApprovalKey) -> Option<HostVerdict> {
        if !self.session.worker.lease.is_held() {
            return Some(HostVerdict::Deny(LEASE_LOST.into()));
        }
        let snapshot = self.snapshot.lock();
        let lists = HostLists::of(&snapshot);
        if clone::is_clone(&self.origin) {
            return Some(self.for_clone(&lists, key));
        }
        lists.verdict(key).or_else(|| host_approvals::answer_for(&self.origin, key))
    }

    async fn refresh(&self) {
        // It fails only for a session that has been deleted, whose cell is going too.
        let _ = self.read_snapshot().await;
    }

    async fn ask(&self, key: &HostApprovalKey) -> HostVerdict {
        self.ask_if_allowed(key).await.unwrap_or_else(|error| HostVerdict::Deny(error.to_string()))
    }

    async fn revoked(&self, key: &HostApprovalKey, basis: Basis) -> String {
        self.undecided.lock().take();
        loop {
            let changes = self.session.changes();
            match self.read_snapshot().await.map(|()| self.known_verdict(key)) {
                Err(error) => return error.to_string(),
                Ok(Some(HostVerdict::Deny(reason))) => return reason,
                Ok(None) if basis != Basis::Once => return REVOKED.into(),
                Ok(_) => {}
            }
            tokio::select! {
                () = changes => {}
                () = self.session.worker.lease.lost() => return LEASE_LOST.into(),
                () = self.session.ended.cancelled() => return "its session has ended".into(),
            }
        }
    }

    async fn connect_to_session(&self, port: u16) -> Result<TcpStream, String> {
        // A command has those ports on its loopback anyway. An MCP server does not, and must not gain them.
        if self.origin.reference.call.is_none() || self.origin.is_tool_server {
            return Err("only a call's own commands can reach the session's ports".into());
        }
        self.session.connect_in_cell(port).await.map_err(|error| error.to_string())
    }

    fn secrets(&self) -> Vec<Arc<Secret>> {
        self.session.worker.network.vault.secrets_of(&self.session)
    }

    fn reviewer(&self) -> &dyn WriteReviewer {
        &self.reviewer
    }

    fn lack_of_room(&self) -> Option<String> {
        self.place.as_ref().err().cloned()
    }

    fn refused(&self, key: &HostApprovalKey, refusal: &Refusal) {
        let (fact, text) = denial(key, log::result_of(refusal.kind).as_str(), &refusal.reason);
        self.origin.deny(fact, text);
        self.undecided.lock().take();
    }

    fn closed(&self, record: ConnectionRecord) {
        let has_asked = self.has_asked.load(Ordering::Relaxed);
        log::record(&self.session, &self.origin.reference, &record, self.decider(&record), has_asked);
    }
}

fn take_place(session: &LiveSession) -> Result<(Permit, TaskTrackerToken), String> {
    let (worker, open) = (&session.worker, &session.workspace.connections);
    let counted = open.token();
    if open.len() > worker.config.get().network.max_session_connections {
        return Err("too many connections are open (network.max_session_connections)".into());
    }
    let permit = worker.quotas.take(Pool::OutboundConnections, &session.account, Priority::Ordinary);
    Ok((permit.map_err(|error| error.to_string())?, counted))
}

/// An entry of `result.denials`, and what the model is told.
pub(super) fn denial(key: &HostApprovalKey, verdict: &str, reason: &str) -> (Value, String) {
    let fact = json!({"kind": "network", "host_key": key, "verdict": verdict, "reason": reason});
    let ending = if verdict == log::result_of(RefusalKind::Unreachable).as_str() { "failed" } else { "was blocked" };
    (fact, format!("Network access to {key} {ending}: {reason}"))
}

/// The same for a connection that waits for a reviewer. The model may read it while the command is still running, as
/// after `exec_command` has yielded, or once that has given up.
pub(super) fn pending_denial(key: &HostApprovalKey, state: &str) -> (Value, String) {
    let reason =
        format!("{state}; once it is approved a running command goes on, and one that gave up can be repeated");
    (denial(key, "pending", &reason).0, format!("Network access to {key} is on hold: {reason}"))
}
