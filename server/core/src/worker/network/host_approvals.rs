//! One question about a host, shared by every connection that needs it, and outliving them.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tollgate_gate::{Basis, HostVerdict};
use tollgate_model::{
    Approval, ApprovalId, ApprovalStatus, Decider, DeciderKind, Error, Question, Result, config::quota::Pool,
    network::NetworkQuestion,
};
use tollgate_policy::{
    ReviewDecision,
    hosts::{HostApprovalKey, HostPattern},
};
use tollgate_store::retry_while_unavailable;

use super::lists::HostLists;
use crate::quota::Priority;
use crate::worker::{
    LiveSession, Note, Origin, PolicySnapshot, Worker,
    asking::{Ask, Asker, Waited},
};

/// An answer about some hosts that holds for the rest of one call.
pub struct HostAnswer {
    hosts: Vec<HostPattern>,
    verdict: HostVerdict,
    /// Nobody, if the question expired or was withdrawn.
    by: Option<Decider>,
    /// Whether it was given to what a finished call left running, and so does not end with the call.
    to_leftovers: bool,
}

/// What a reviewer has answered about this host for the call, if that still holds.
pub fn answer_for(origin: &Origin, key: &HostApprovalKey) -> Option<HostVerdict> {
    let holds =
        |given: &&HostAnswer| (given.to_leftovers || is_current(origin)) && given.hosts.iter().any(|it| it.allows(key));
    origin.host_answers.lock().iter().rfind(holds).map(|given| given.verdict.clone())
}

/// Who last gave this verdict on the host for the call.
pub fn who_answered(origin: &Origin, key: &HostApprovalKey, verdict: &HostVerdict) -> Option<Decider> {
    let fits = |given: &&HostAnswer| given.verdict == *verdict && given.hosts.iter().any(|it| it.allows(key));
    origin.host_answers.lock().iter().rfind(fits)?.by.clone()
}

/// Whether a call or its command still goes on. One that `exec_command` started does so after its call has returned.
fn is_current(origin: &Origin) -> bool {
    origin.is_running() || origin.call().is_some()
}

#[derive(Clone)]
enum Stage {
    Opening,
    Pending(ApprovalId),
    /// The verdict, which is `None` if the answer became a grant or a rule.
    Settled(Result<Option<HostVerdict>>),
}

/// A call that has tried the host.
struct Waiter {
    origin: Arc<Origin>,
    /// Counts its connections that wait for the answer.
    connections: TaskTracker,
}

impl Waiter {
    fn is_interested(&self) -> bool {
        !self.connections.is_empty() || is_current(&self.origin)
    }
}

/// A question that has no answer yet, and the calls that wait for one.
struct Pending {
    stage: watch::Receiver<Stage>,
    waiters: Vec<Waiter>,
}

impl Pending {
    /// Counts a connection of `origin` as waiting, until the token is dropped.
    fn add_connection(&mut self, origin: &Arc<Origin>) -> TaskTrackerToken {
        self.waiters.retain(Waiter::is_interested);
        if let Some(waiter) = self.waiters.iter().find(|waiter| Arc::ptr_eq(&waiter.origin, origin)) {
            return waiter.connections.token();
        }
        let connections = TaskTracker::new();
        self.waiters.push(Waiter { origin: origin.clone(), connections: connections.clone() });
        connections.token()
    }
}

/// A session's open questions about hosts, by the key of their approvals.
#[derive(Default)]
pub struct PendingHostApprovals(Mutex<HashMap<String, Pending>>);

/// Asks about a host unless that question is open, and waits for the answer. `None` means that the lists now have it.
pub async fn join(
    session: &LiveSession,
    origin: &Arc<Origin>,
    key: &HostApprovalKey,
    reason: String,
) -> Result<Option<HostVerdict>> {
    let config = session.worker.config.get();
    let group = config.network.groups.containing(key);
    let name = group.map_or_else(|| format!("network {key}"), |(group, _)| format!("network @{group}"));
    let (mut stage, _waiting) = {
        let mut all = session.host_approvals.0.lock();
        // This is looked at under the lock, since a question hands out its answer as it leaves the list.
        if let Some(verdict) = answer_for(origin, key) {
            return Ok(Some(verdict));
        }
        let pending = all.entry(name.clone()).or_insert_with(|| {
            let question = NetworkQuestion {
                host_key: key.clone(),
                command_line: Some(origin.command_line.lock().clone()).filter(|line| !line.is_empty()),
                group: group.map(|(group, _)| group.to_owned()),
                hosts: group.map_or_else(|| vec![key.into()], |(_, hosts)| hosts.to_vec()),
            };
            let (sender, stage) = watch::channel(Stage::Opening);
            let (worker, pending) = (session.worker.clone(), session.host_approvals.clone());
            let task = HostQuestion { asker: Asker::new(session), worker, pending, name, question, stage: sender };
            tokio::spawn(session.ended.clone().run_until_cancelled_owned(task.run(origin.clone(), reason)));
            Pending { stage, waiters: Vec::new() }
        });
        (pending.stage.clone(), pending.add_connection(origin))
    };
    let (_pause, mut _held) = (origin.clock.pause(), None);
    loop {
        let now = stage.borrow_and_update().clone();
        match now {
            Stage::Opening => {}
            Stage::Pending(id) => _held = origin.call().map(|call| call.hold_connection(id)),
            Stage::Settled(answer) => return answer,
        }
        stage.changed().await.map_err(|_| Error::no_such("session", session.id))?;
    }
}

/// The task that puts one question about a host, and hands its answer to the calls that wait.
struct HostQuestion {
    asker: Asker,
    worker: Arc<Worker>,
    pending: Arc<PendingHostApprovals>,
    name: String,
    question: NetworkQuestion,
    stage: watch::Sender<Stage>,
}

impl HostQuestion {
    async fn run(self, first: Arc<Origin>, reason: String) {
        let answer = self.answer(&first, reason).await;
        let mut all = self.pending.0.lock();
        let mut waiters = Vec::new();
        if all.get(&self.name).is_some_and(|pending| pending.stage.same_channel(&self.stage.subscribe()))
            && let Some(own) = all.remove(&self.name)
        {
            waiters = own.waiters;
        }
        if let Ok(Some((approval, verdict))) = &answer {
            self.pass_on_note(approval, &waiters);
            for waiter in &waiters {
                if let Some(call) = waiter.origin.call() {
                    call.note_approval(approval.id);
                }
                if let Some(verdict) = verdict.clone()
                    && waiter.is_interested()
                {
                    let (hosts, to_leftovers) = (self.question.hosts.clone(), !is_current(&waiter.origin));
                    let by = approval.answer.as_ref().map(|answer| answer.by.clone());
                    waiter.origin.host_answers.lock().push(HostAnswer { hosts, verdict, by, to_leftovers });
                }
            }
        }
        self.stage.send_replace(Stage::Settled(answer.map(|answer| answer.and_then(|(_, verdict)| verdict))));
    }

    /// The settled approval and what it means for its calls, or `None` if nobody had to be asked.
    async fn answer(&self, first: &Origin, reason: String) -> Result<Option<(Arc<Approval>, Option<HostVerdict>)>> {
        // The previous question may have ended in a grant since the connection was looked at.
        if self.is_listed().await? {
            return Ok(None);
        }
        let approval = match self.unspent_approval(first).await? {
            Some(earlier) => earlier,
            None => self.ask(first, reason).await?,
        };
        let is_overtaken = approval.status == ApprovalStatus::Withdrawn && self.is_listed().await?;
        let verdict = if is_overtaken { None } else { verdict(&approval) };
        // With nobody left to use it, "once" stays in the store for the next call to try.
        if verdict == Some(HostVerdict::Allow(Basis::Once)) && self.is_wanted() {
            retry_while_unavailable(|| self.worker.store.spend_approval(approval.id)).await?;
        }
        Ok(Some((approval, verdict)))
    }

    /// Tells the model what a reviewer wrote with an approval: with the calls that waited for it, or else the next one.
    fn pass_on_note(&self, approval: &Approval, waiters: &[Waiter]) {
        let current: Vec<_> = waiters.iter().filter(|waiter| is_current(&waiter.origin)).collect();
        for text in approval.notes_for_the_model() {
            if current.is_empty()
                && let Some(session) = self.asker.session.upgrade()
            {
                session.note_for_next_call(text.clone());
            }
            for waiter in &current {
                waiter.origin.note(Note { text: text.clone(), denial: None });
            }
        }
    }

    /// Whether anyone still waits. If not, it leaves the list at once, so that nobody joins an answer that is not spent.
    fn is_wanted(&self) -> bool {
        let mut all = self.pending.0.lock();
        let is_wanted = all.get(&self.name).is_some_and(|pending| pending.waiters.iter().any(Waiter::is_interested));
        if !is_wanted {
            all.remove(&self.name);
        }
        is_wanted
    }

    /// An earlier "once" for the same hosts that no connection has used.
    async fn unspent_approval(&self, first: &Origin) -> Result<Option<Arc<Approval>>> {
        let store = &self.worker.store;
        let Some(id) = retry_while_unavailable(|| store.unspent_approval(first.session_id, &self.name)).await? else {
            return Ok(None);
        };
        let earlier = retry_while_unavailable(|| store.approval(id)).await?;
        // A group may have changed between two runs of the server.
        let is_same = matches!(&earlier.question, Question::Network(asked) if asked.hosts == self.question.hosts);
        Ok((is_same && verdict(&earlier) == Some(HostVerdict::Allow(Basis::Once))).then(|| Arc::new(earlier)))
    }

    /// Puts the question, and returns its approval once an answer, a rule or a grant has settled it.
    async fn ask(&self, first: &Origin, reason: String) -> Result<Arc<Approval>> {
        let new = Ask::new(Question::Network(self.question.clone()), reason).to_approval(first, self.name.clone());
        let account = self.asker.live_session()?.account.clone();
        let _pending = self.worker.quotas.take(Pool::PendingApprovals, &account, Priority::Ordinary)?;
        let approval = self.worker.approvals.ask(new).await?;
        self.stage.send_replace(Stage::Pending(approval.id));
        match self.asker.wait(&approval, |snapshot| self.listed(snapshot)).await? {
            Waited::Settled(settled) => Ok(settled),
            Waited::Overtaken((HostVerdict::Allow(_), by)) => self.asker.release(&approval, by).await,
            Waited::Overtaken((HostVerdict::Deny(reason), _)) => self.asker.withdraw(&approval, &reason).await,
        }
    }

    /// What the lists, the rules and the grants say about the host.
    fn listed(&self, snapshot: &PolicySnapshot) -> Option<(HostVerdict, Decider)> {
        HostLists::of(snapshot).ruling(&self.question.host_key)
    }

    async fn is_listed(&self) -> Result<bool> {
        let session = self.asker.live_session()?;
        let snapshot = session.policy_snapshot().await?;
        Ok(self.listed(&snapshot).is_some())
    }
}

/// What an approval means for its own calls. `None` if a grant or a rule now speaks for it.
fn verdict(approval: &Approval) -> Option<HostVerdict> {
    let by = approval.decided_by.as_deref().unwrap_or_default();
    match (approval.status, &approval.answer) {
        (ApprovalStatus::Approved, Some(answer)) => {
            let released = matches!(answer.by.kind, DeciderKind::Grant | DeciderKind::Rule);
            (answer.given.decision == ReviewDecision::Approved && !released).then_some(HostVerdict::Allow(Basis::Once))
        }
        (_, Some(answer)) if answer.given.decision == ReviewDecision::NetworkPolicyAmendment => None,
        (_, Some(answer)) => Some(HostVerdict::Deny(match &answer.given.reason {
            Some(reason) => format!("{by} denied it: {reason}"),
            None => format!("{by} denied it"),
        })),
        (ApprovalStatus::Withdrawn, _) => Some(HostVerdict::Deny(format!("its approval was withdrawn: {by}"))),
        (status, None) => Some(HostVerdict::Deny(format!("its approval is {status}"))),
    }
}
