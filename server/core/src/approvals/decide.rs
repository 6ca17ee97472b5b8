//! A reviewer's decision: who may give it, and when it settles the approval.

use std::sync::Arc;

use tollgate_model::{
    Answer, Approval, ApprovalId, ApprovalStatus, Covers, Decider, Decision, Error, Permission, Principal, Question,
    Result,
};
use tollgate_policy::ReviewDecision;
use tollgate_store::decisions::ApprovalChange;

use super::{Approvals, remember::remembered, terms::Terms};

const LONGEST_REASON: usize = 10_000;

/// Why a reviewer cannot approve an approval. Any reviewer can still deny it.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// It leaves the sandbox, and so reaches every team's files.
    NeedsAdmin,
    /// It needs two reviewers, and this one submitted its call or owns its session.
    IsSubmitter,
    /// It needs two reviewers, and this one was the first.
    HasVoted,
}

impl Obstacle {
    fn find(who: &Principal, approval: &Approval) -> Option<Self> {
        if approval.needs_admin && !who.is_operator() {
            Some(Self::NeedsAdmin)
        } else if approval.reviewers > 1 && (who.id == approval.submitted_by || who.id == approval.owner) {
            Some(Self::IsSubmitter)
        } else if approval.votes.iter().any(|vote| vote.by.id.as_ref() == Some(&who.id)) {
            Some(Self::HasVoted)
        } else {
            None
        }
    }
}

/// The ways in which one reviewer can approve one approval.
#[derive(Default)]
pub struct Choices<'a> {
    pub obstacle: Option<Obstacle>,
    /// The first value of the prefix, if the reviewer is offered one.
    pub prefix: Option<&'a [String]>,
    /// What approving for the session would grant, if it can be remembered.
    pub grants: Option<Vec<Covers>>,
    pub command_rule: bool,
    /// A team rule for its hosts, or for the refs that it pushes.
    pub host_rule: bool,
}

impl<'a> Choices<'a> {
    pub fn of(who: &Principal, approval: &'a Approval) -> Self {
        if let Some(obstacle) = Obstacle::find(who, approval) {
            return Self { obstacle: Some(obstacle), ..Self::default() };
        }
        let Terms { command, hosts, push, path_prefix, .. } = Terms::of(&approval.question);
        let prefix = command.as_ref().and_then(|command| command.offered_prefix).or(path_prefix);
        let grants = session_grants(approval, prefix.filter(|words| !words.is_empty()).map(Vec::from)).ok();
        let saves_rules = grants.is_some() && who.may_in(&approval.team, Permission::Administer);
        let command_rule = saves_rules && prefix.is_some() && command.is_some_and(|command| !command.prompted);
        let host_rule = saves_rules && (hosts.is_some() || push.is_some_and(|push| !push.prompted));
        Self { obstacle: None, prefix, grants, command_rule, host_rule }
    }
}

/// What approving for the session would grant, by the same code that grants it.
pub fn session_grants(approval: &Approval, prefix: Option<Vec<String>>) -> Result<Vec<Covers>> {
    let decision = Decision { prefix, ..Decision::new(ReviewDecision::ApprovedForSession, None) };
    Ok(remembered(approval, &decision)?.grants.into_iter().map(|(_, covers)| covers).collect())
}

impl Approvals {
    /// Records a reviewer's decision. Repeating one's own succeeds and changes nothing.
    pub(crate) async fn decide(
        &self,
        id: ApprovalId,
        principal: &Principal,
        mut decision: Decision,
    ) -> Result<Arc<Approval>> {
        decision.reason = decision.reason.filter(|reason| !reason.trim().is_empty());
        if decision.reason.as_ref().is_some_and(|reason| reason.len() > LONGEST_REASON) {
            return Err(Error::Invalid(format!("reason must be at most {LONGEST_REASON} bytes long")));
        }
        let answer = Answer { by: Decider::reviewer(principal, decision.reason.clone()), given: decision };
        let choose = |pending: &Approval| verdict(pending, &decider(principal, pending)?, &answer);
        let (approval, changed) = self.store.change_approval(id, choose).await?;
        decider(principal, &approval)?;
        let own = |earlier: &Answer| earlier.by.id == answer.by.id && earlier.given.same_effect(&answer.given);
        if changed
            || approval.status == ApprovalStatus::Pending
            || approval.answer.iter().chain(&approval.votes).any(own)
        {
            return Ok(approval);
        }
        Err(Error::Conflict(match (approval.status, &approval.decided_by) {
            (ApprovalStatus::Withdrawn, Some(why)) => format!("this approval was withdrawn: {why}"),
            (status, Some(by)) => format!("this approval was already {status} by {by}"),
            (status, None) => format!("this approval is {status}"),
        }))
    }
}

/// The principal with only its role in the approval's team, if that lets it decide.
fn decider(principal: &Principal, approval: &Approval) -> Result<Principal> {
    let seeing = principal.within(&approval.team).filter(|it| it.sees(&approval.team, &approval.owner));
    let seeing = seeing.ok_or_else(|| Error::no_such("approval", approval.id))?;
    seeing.require(Permission::Decide)?;
    Ok(seeing)
}

/// What `answer` does to a pending approval. `None` means that it repeats a vote.
fn verdict(approval: &Approval, principal: &Principal, answer: &Answer) -> Result<Option<ApprovalChange>> {
    let decision = &answer.given;
    let obstacle = if decision.approves() { Obstacle::find(principal, approval) } else { None };
    let saves_a_rule = decision.decision.needs_admin();
    if obstacle == Some(Obstacle::NeedsAdmin) {
        return Err(Error::Forbidden("only an admin of the whole installation may approve this".into()));
    }
    if saves_a_rule && !principal.may(Permission::Administer) {
        return Err(Error::Forbidden("only an admin may give this decision here".into()));
    }
    check_answers(&approval.question, decision)?;
    let remembered = remembered(approval, decision)?;
    match obstacle {
        Some(Obstacle::HasVoted) => Ok(None),
        Some(_) => Err(Error::Forbidden("this needs two reviewers, and neither may be its submitter".into())),
        None if decision.approves() && approval.votes.len() + 1 < approval.reviewers as usize => {
            Ok(Some(ApprovalChange::Vote(answer.clone())))
        }
        None => Ok(Some(ApprovalChange::Settle(answer.clone(), Box::new(remembered)))),
    }
}

fn check_answers(question: &Question, decision: &Decision) -> Result<()> {
    match (Terms::of(question).input, &decision.answers) {
        (None, Some(_)) => Err(Error::Invalid("answers go only with an approval of kind input".into())),
        (Some(input), answers) if decision.approves() => {
            let answers = answers.as_ref().filter(|answers| !answers.is_empty());
            let answers = answers.ok_or_else(|| Error::Invalid("answers: give one for each question's id".into()))?;
            match answers.keys().find(|id| input.questions.iter().all(|asked| asked.id != **id)) {
                Some(id) => Err(Error::Invalid(format!("answers: no question has the id {id:?}"))),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
