//! The phases in which a call is authorized: by policy, by a grant, or by asking and waiting.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};
use tollgate_model::{
    Action, Approval, ApprovalStatus, CallId, Decider, Question, config::quota::Pool, effect::EffectQuestion, to_json,
};
use tollgate_policy::AskForApproval;
use tollgate_store::steps::Versions;

use super::{
    assess::{Ask, Assessment, assess},
    machine::{Circumstances, Clearance, Ending, Event, Stop, Task, refusal},
    runner::CallRunner,
};
use crate::{
    quota::{Priority, json_bytes},
    worker::{
        PolicySnapshot,
        asking::{Asker, Waited},
    },
};

/// How many copies of its question a call holds while it waits.
const COPIES_OF_A_QUESTION: usize = 8;

/// The questions that a call has asked, also before a restart. Those about connections are not among them.
pub(super) struct Questions {
    /// Oldest first, each as it was last seen.
    asked: Vec<Arc<Approval>>,
    /// Whether the last one is about what the call is now trying to do, and not about an attempt that it has made since.
    last_is_current: bool,
}

impl Questions {
    pub fn new(asked: Vec<Arc<Approval>>) -> Self {
        Self { asked, last_is_current: true }
    }

    pub fn all(&self) -> &[Arc<Approval>] {
        &self.asked
    }

    /// Notes that an attempt has been made, so that the answers so far say nothing about a further one.
    pub fn move_on(&mut self) {
        self.last_is_current = false;
    }

    /// The last question, if it was about the changes of a rehearsal.
    pub fn effect(&self) -> Option<&EffectQuestion> {
        match &self.asked.last()?.question {
            Question::Effect(shown) => Some(shown),
            Question::Command(_)
            | Question::Patch(_)
            | Question::Tool(_)
            | Question::Permissions(_)
            | Question::Escalation(_)
            | Question::Network(_)
            | Question::Input(_)
            | Question::Push(_)
            | Question::Request(_) => None,
        }
    }

    fn current(&self) -> Option<Arc<Approval>> {
        self.asked.last().filter(|_| self.last_is_current).cloned()
    }

    /// The earlier question that is the same as `ask`.
    fn find(&self, call: CallId, ask: &Ask) -> Option<Arc<Approval>> {
        let wanted = key(call, &ask.question, ask.needs_admin, ask.reviewers.into());
        // An earlier release may have made the stored key in another way.
        let is_same = |known: &&Arc<Approval>| {
            known.key == wanted || key(call, &known.question, known.needs_admin, known.reviewers) == wanted
        };
        self.asked.iter().rev().find(is_same).cloned()
    }

    fn update(&mut self, approval: &Arc<Approval>) {
        self.asked.retain(|known| known.id != approval.id);
        self.asked.push(approval.clone());
        self.last_is_current = true;
    }
}

/// Names a question by what would run and who must agree. It leaves out the explanations, which may change meanwhile.
fn key(call: CallId, question: &Question, needs_admin: bool, reviewers: i32) -> String {
    let what = match question {
        Question::Command(asked) => to_json(&asked.action),
        Question::Escalation(asked) => to_json(&asked.action),
        Question::Effect(_)
        | Question::Patch(_)
        | Question::Tool(_)
        | Question::Permissions(_)
        | Question::Input(_)
        | Question::Network(_)
        | Question::Push(_)
        | Question::Request(_) => to_json(question),
    };
    let whom = json!([call, question.kind(), needs_admin, reviewers]);
    hex::encode(Sha256::new().chain_update(whom.to_string()).chain_update(what).finalize())
}

impl CallRunner {
    /// Decides on the task. This runs again after every answer and every change of policy, so that a new grant makes
    /// an open question needless, and a new prohibition wins over an approval.
    pub async fn authorize(&mut self, task: &Task) -> Result<Event, Stop> {
        let snapshot = self.session.policy_snapshot().await?;
        if self.call.cancel.is_cancelled() {
            return Err(Stop::CANCELLED);
        }
        self.check_config()?;
        let versions = snapshot.versions();
        let assessment = assess(&snapshot, self.call.mode(), task);
        let (confinement, by, approval) = match assessment {
            Assessment::Forbidden(text, by) => return Err(Stop::refused(text, by)),
            Assessment::Rehearse => return Ok(Event::NeedsRehearsal(versions)),
            Assessment::Skip(confinement, by) => match self.questions.current() {
                Some(approval) => {
                    let approval = self.release(approval, by).await?;
                    (confinement, approver(&approval)?, Some(approval))
                }
                None => (confinement, by, None),
            },
            Assessment::Ask(confinement, ask) => match self.questions.find(self.call.id, &ask) {
                Some(approval) if approval.status != ApprovalStatus::Pending => {
                    (confinement, approver(&approval)?, Some(approval))
                }
                _ => return Ok(Event::NeedsAnswer(ask, versions)),
            },
        };
        let by = with_all_grounds(by, &snapshot, self.call.mode(), task, approval.as_deref());
        Ok(Event::Allowed(Clearance { confinement, by, approval, versions }, self.circumstances()?))
    }

    pub fn circumstances(&self) -> Result<Circumstances, Stop> {
        let is_stateless = Self::handler(&self.orchestrator, &*self.invocation()?).is_stateless();
        Ok(Circumstances { is_stateless, is_stored: self.journal.is_stored() })
    }

    /// Asks unless the question is open already, and waits. `versions` are those of the policy that called for it.
    pub async fn ask(&mut self, ask: &Ask, versions: Versions) -> Result<Event, Stop> {
        let open = self.questions.find(self.call.id, ask);
        let priority = if open.is_some() { Priority::Recovered } else { Priority::Ordinary };
        let _pending = self.session.worker.quotas.take(Pool::PendingApprovals, &self.session.account, priority)?;
        let bytes = COPIES_OF_A_QUESTION * json_bytes(&ask.question);
        let approval = match open {
            Some(open) => {
                self.holding.grow_anyway(bytes);
                open
            }
            None => {
                self.holding.grow(bytes)?;
                self.put(ask).await?
            }
        };
        self.questions.update(&approval);
        let asker = Asker::new(&self.session);
        let is_outdated = |now: &PolicySnapshot| now.versions() != versions || self.check_config().is_err();
        let waited = tokio::select! {
            biased;
            waited = asker.wait(&approval, |now| is_outdated(now).then_some(())) => waited?,
            () = self.call.cancel.cancelled() => return Err(Stop::CANCELLED),
        };
        if let Waited::Settled(settled) = waited {
            self.questions.update(&settled);
            approver(&settled)?;
        }
        Ok(Event::Reconsider)
    }

    async fn put(&mut self, ask: &Ask) -> Result<Arc<Approval>, Stop> {
        self.withdraw_questions("the call now asks something else").await?;
        let key = key(self.call.id, &ask.question, ask.needs_admin, ask.reviewers.into());
        let mut new = ask.to_approval(&self.call.origin, key);
        let approvals = self.session.worker.approvals.clone();
        self.journal.store_if_slow(approvals.review(&mut new)).await?;
        self.journal.ask(new).await
    }

    /// Approves an open question in the name of the grant or rule that made it needless.
    async fn release(&mut self, approval: Arc<Approval>, by: Decider) -> Result<Arc<Approval>, Stop> {
        if approval.status != ApprovalStatus::Pending {
            return Ok(approval);
        }
        let settled = Asker::new(&self.session).release(&approval, by).await?;
        self.questions.update(&settled);
        Ok(settled)
    }

    /// Takes back the call's open question. If someone has just denied it, that ends the call.
    pub async fn withdraw_questions(&mut self, why: &str) -> Result<(), Stop> {
        let open: Vec<_> = self.questions.asked.extract_if(.., |it| it.status == ApprovalStatus::Pending).collect();
        for approval in open {
            let ended = Asker::new(&self.session).withdraw(&approval, why).await?;
            if ended.refuses_its_call() {
                approver(&ended)?;
            }
        }
        Ok(())
    }
}

/// Adds to a decision the earlier reviewers, the rules that spoke of the question, and the paths that were granted.
fn with_all_grounds(
    by: Decider,
    snapshot: &PolicySnapshot,
    mode: AskForApproval,
    task: &Task,
    approval: Option<&Approval>,
) -> Decider {
    let grants = &snapshot.policy.grants;
    let mut by = by.and(approval.iter().flat_map(|approval| &approval.votes).map(|vote| vote.by.clone()));
    let Action::Command(action) = &task.action else { return by };
    if approval.is_some() {
        let (verdict, _) = snapshot.check_command(mode, action);
        by = by.and(grants.deciders_of(verdict.parts.iter()));
    }
    by.and(grants.path_deciders())
}

/// Who approved a question that is no longer open, or else how the call ends.
fn approver(approval: &Approval) -> Result<Decider, Stop> {
    match (approval.status, &approval.answer) {
        (ApprovalStatus::Approved, Some(answer)) => Ok(answer.by.clone()),
        _ => Err(Stop::End(refusal(approval).map_or(Ending::Cancelled, Ending::Refused))),
    }
}
