//! One question about a push or a request. It outlives its connection, and an approval lets exactly one through.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tollgate_gate::Basis;
use tollgate_model::{
    Approval, ApprovalId, ApprovalStatus, Decider, DeciderKind, Error, Question, Result, config::quota::Pool,
    outgoing::PushDiffs,
};
use tollgate_policy::{AskForApproval, WriteVerdict, hosts::HostApprovalKey};
use tollgate_store::{approvals::NewApproval, retry_while_unavailable};

use super::authorizer::pending_denial;
use crate::{
    approvals::headline,
    quota::Priority,
    worker::{
        LiveSession, Note, Origin, PolicySnapshot, Worker,
        asking::{Ask, Asker, Waited},
    },
};

const OUTRUN: &str = "the same push was waiting twice, and the other has used the approval; fetch to see its result";

/// What policy says of a write. It is asked again at every change.
pub type Judge = Arc<dyn Fn(&PolicySnapshot) -> WriteVerdict + Send + Sync>;

/// Something that waits to leave.
pub struct Write<'a> {
    pub host: &'a HostApprovalKey,
    /// What another must share with it to be the same one, tried again.
    pub identity: Value,
    pub question: Question,
    pub diffs: Option<Arc<PushDiffs>>,
    pub judge: Judge,
}

pub enum Ruling {
    Pass(Basis),
    Refuse { reason: String, by_reviewer: bool },
}

#[derive(Clone)]
enum Stage {
    Opening,
    Pending(ApprovalId),
    Settled(Result<Arc<Approval>>),
}

/// A session's open questions about writes, by the keys of their approvals. Each waiting connection has a receiver.
#[derive(Default)]
pub struct PendingWrites(Mutex<HashMap<String, watch::Sender<Stage>>>);

/// The mode that holds for a call's connections.
pub fn mode_of(origin: &Origin, snapshot: &PolicySnapshot) -> AskForApproval {
    origin.call().map_or(snapshot.policy.session.approval_mode, |call| call.mode())
}

pub fn nobody_is_asked(reason: &str, mode: AskForApproval) -> String {
    format!("{reason}, and under approval_mode {} nobody is asked", mode.as_str())
}

/// Decides on a write by rules and grants, or else by asking. A prohibition that comes meanwhile wins over an approval.
pub async fn decide(session: &LiveSession, origin: &Origin, write: Write<'_>) -> Result<Ruling> {
    let (store, refuse) = (&session.worker.store, |reason| Ok(Ruling::Refuse { reason, by_reviewer: false }));
    let (mut approved_by, mut was_outrun) = (0, false);
    // A request may be meant to go twice. A push cannot, since its twin has moved the refs from where it expects them.
    let goes_once = matches!(&write.question, Question::Push(push) if !push.unseen);
    loop {
        let snapshot = session.policy_snapshot().await?;
        let mode = mode_of(origin, &snapshot);
        let (reviewers, prompted, reason) = match (write.judge)(&snapshot) {
            WriteVerdict::Forbidden(reason) => return refuse(reason),
            WriteVerdict::Ask { reviewers, .. } if approved_by >= reviewers => return Ok(Ruling::Pass(Basis::Once)),
            WriteVerdict::Ask { reason, .. } if !mode.can_ask() => return refuse(nobody_is_asked(&reason, mode)),
            WriteVerdict::Ask { .. } if was_outrun && goes_once => return refuse(OUTRUN.into()),
            WriteVerdict::Ask { reviewers, prompted, reason } => (reviewers, prompted, reason),
            WriteVerdict::ByRule => return Ok(Ruling::Pass(Basis::Rule)),
            WriteVerdict::ByGrant => return Ok(Ruling::Pass(Basis::Grant)),
        };
        let digest = Sha256::new().chain_update([reviewers]).chain_update(write.identity.to_string()).finalize();
        let key = format!("{} {}", write.question.kind(), hex::encode(digest));
        let earlier = match retry_while_unavailable(|| store.unspent_approval(session.id, &key)).await? {
            Some(id) => Some(retry_while_unavailable(|| store.approval(id)).await?).filter(|it| !was_released(it)),
            None => None,
        };
        let approval = match earlier {
            Some(earlier) => Arc::new(earlier),
            None => {
                let mut question = write.question.clone();
                if let Question::Push(push) = &mut question {
                    push.prompted = prompted;
                }
                let new = Ask { question, reason, needs_admin: false, reviewers }.to_approval(origin, key);
                wait(session, origin, &write, NewApproval { diffs: write.diffs.clone(), ..new }).await?
            }
        };
        if let Some(call) = origin.call() {
            call.note_approval(approval.id);
        }
        if approval.status != ApprovalStatus::Approved {
            return Ok(Ruling::Refuse {
                reason: refusal(&approval),
                by_reviewer: approval.status == ApprovalStatus::Denied,
            });
        }
        if was_released(&approval) {
            continue;
        }
        was_outrun = !retry_while_unavailable(|| store.spend_approval(approval.id)).await?;
        if !was_outrun {
            approval.notes_for_the_model().into_iter().for_each(|text| origin.note(Note { text, denial: None }));
            approved_by = reviewers;
        }
    }
}

/// Whether a grant or a rule ended it. It then allows nothing by itself.
fn was_released(approval: &Approval) -> bool {
    approval.answer.as_ref().is_some_and(|answer| matches!(answer.by.kind, DeciderKind::Grant | DeciderKind::Rule))
}

fn refusal(approval: &Approval) -> String {
    let by = approval.decided_by.as_deref().unwrap_or_default();
    match (&approval.answer, approval.status) {
        (Some(answer), _) => {
            format!("{by} denied it{}", answer.given.reason.iter().map(|why| format!(": {why}")).collect::<String>())
        }
        (None, ApprovalStatus::Withdrawn) => format!("its approval was withdrawn: {by}"),
        (None, _) => "its approval expired before anyone answered".into(),
    }
}

/// Puts the question unless it is open, and waits until it is settled.
async fn wait(session: &LiveSession, origin: &Origin, write: &Write<'_>, new: NewApproval) -> Result<Arc<Approval>> {
    let state = format!("the {} is still waiting for approval", new.question.kind());
    let open = |key: &String| {
        let (stage, pending) = (watch::Sender::new(Stage::Opening), session.write_approvals.clone());
        let (asker, worker, judge) = (Asker::new(session), session.worker.clone(), write.judge.clone());
        let task = OpenQuestion { asker, worker, pending, key: key.clone(), judge, stage: stage.clone() };
        (stage, task)
    };
    let mut stage = {
        let mut all = session.write_approvals.0.lock();
        match all.get(&new.key) {
            Some(stage) => stage.subscribe(),
            None => {
                let (stage, task) = open(&new.key);
                let receiver = all.entry(new.key.clone()).or_insert(stage).subscribe();
                tokio::spawn(session.ended.clone().run_until_cancelled_owned(task.run(new)));
                receiver
            }
        }
    };
    // This denial stays in the result if the client gives up first.
    let (fact, text) = pending_denial(write.host, &state);
    origin.deny(fact.clone(), text);
    let (_pause, mut _held) = (origin.clock.pause(), None);
    loop {
        let now = stage.borrow_and_update().clone();
        match now {
            Stage::Opening => {}
            Stage::Pending(id) => _held = origin.call().map(|call| call.hold_connection(id)),
            Stage::Settled(approval) => {
                origin.retract(&fact);
                return approval;
            }
        }
        stage.changed().await.map_err(|_| Error::no_such("session", session.id))?;
    }
}

/// The task that puts one question and waits for its answer.
struct OpenQuestion {
    asker: Asker,
    worker: Arc<Worker>,
    pending: Arc<PendingWrites>,
    key: String,
    judge: Judge,
    stage: watch::Sender<Stage>,
}

impl OpenQuestion {
    async fn run(self, new: NewApproval) {
        let settled = self.ask(new).await;
        self.pending.0.lock().remove(&self.key);
        if let (true, Ok(approval), Some(session)) = (self.stage.is_closed(), &settled, self.asker.session.upgrade()) {
            let what = format!(
                "The {} that was waiting ({})",
                approval.question.kind(),
                headline::subject(&approval.question)
            );
            session.note_for_next_call(match approval.status {
                ApprovalStatus::Approved => format!("{what} is approved. It has not been sent; send the same again."),
                _ => format!("{what} was refused: {}", refusal(approval)),
            });
        }
        self.stage.send_replace(Stage::Settled(settled));
    }

    async fn ask(&self, new: NewApproval) -> Result<Arc<Approval>> {
        let account = self.asker.live_session()?.account.clone();
        let _pending = self.worker.quotas.take(Pool::PendingApprovals, &account, Priority::Ordinary)?;
        let approval = self.worker.approvals.ask(new).await?;
        self.stage.send_replace(Stage::Pending(approval.id));
        let overtakes = |snapshot: &PolicySnapshot| match (self.judge)(snapshot) {
            WriteVerdict::Ask { .. } => None,
            WriteVerdict::Forbidden(reason) => Some(Err(reason)),
            WriteVerdict::ByRule => Some(Ok(DeciderKind::Rule)),
            WriteVerdict::ByGrant => Some(Ok(DeciderKind::Grant)),
        };
        match self.asker.wait(&approval, overtakes).await? {
            Waited::Settled(settled) => Ok(settled),
            Waited::Overtaken(Ok(kind)) => {
                self.asker.release(&approval, Decider::new(kind, "it now covers this")).await
            }
            Waited::Overtaken(Err(reason)) => self.asker.withdraw(&approval, &reason).await,
        }
    }
}
