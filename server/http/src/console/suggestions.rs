//! Finds the rules that would save the most questions.

use std::collections::{BTreeMap, BTreeSet};

use tollgate_core::approvals::{grants::GrantSet, team::TeamRules, trial::Circumstances};
use tollgate_model::{
    Approval, ApprovalStatus, Error, Question, Result, RuleBody, RuleId, Scope, Session, SessionId, config::Config,
    network::HostAction,
};
use tollgate_policy::{AskForApproval, PartStatus, Rule, hosts::HostPattern};

use super::pattern;
use crate::api::App;

const ANSWERS: i64 = 1000;
const SUGGEST_FROM: usize = 3;
const SHOWN: usize = 8;

/// A rule that would have saved several questions.
pub struct Suggestion {
    pub kind: &'static str,
    pub pattern: String,
    pub approved: usize,
    pub sessions: BTreeSet<SessionId>,
}

/// The rule that would have answered a question, after its kind and its pattern.
fn rule_for(question: &Question) -> Option<((&'static str, String), RuleBody)> {
    if let Question::Network(asked) = question {
        let host = HostPattern::from(&asked.host_key);
        let key = ("host", host.to_string());
        return Some((key, RuleBody::Host { hosts: vec![host], action: HostAction::Allow, justification: None }));
    }
    let Question::Command(asked) = question else { return None };
    let words = asked.suggested_prefix.as_ref().filter(|_| !asked.prompted)?;
    let rule = serde_json::from_value::<Rule>(serde_json::json!({"prefix": words, "decision": "allow"})).ok()?;
    Some((("command", pattern::write(&rule.prefix)), RuleBody::Command { rule }))
}

/// The answers that people gave lately, with all that decides in their sessions.
struct Past<'a> {
    config: &'a Config,
    answers: Vec<Approval>,
    sessions: Vec<Session>,
    rules: Vec<(RuleId, RuleBody)>,
}

impl Past<'_> {
    /// Whether the `new` rules cover more of what an approval asked than the `old` do.
    fn covers_more(&self, old: &TeamRules, new: &TeamRules, approval: &Approval) -> bool {
        let Some(session) = self.sessions.iter().find(|session| session.id == approval.session_id) else {
            return false;
        };
        let (settings, grants) = (&session.settings, &GrantSet::default());
        let then = Circumstances { config: self.config, settings, mode: AskForApproval::OnRequest, grants };
        if let Question::Network(asked) = &approval.question {
            return then.host(old, &asked.host_key) != then.host(new, &asked.host_key);
        }
        let Some(action) = approval.question.command() else { return false };
        let covered =
            |rules| then.judge(rules, action).0.parts.iter().filter(|part| part.status == PartStatus::Covered).count();
        covered(new) > covered(old)
    }

    fn suggestions(&self) -> Vec<Suggestion> {
        let (approved, denied): (Vec<_>, Vec<_>) =
            self.answers.iter().partition(|approval| approval.status == ApprovalStatus::Approved);
        let mut groups = BTreeMap::new();
        for approval in approved {
            if let Some((key, rule)) = rule_for(&approval.question) {
                groups.entry(key).or_insert((rule, Vec::new())).1.push(approval);
            }
        }
        let mut groups = Vec::from_iter(groups.into_iter().filter(|(_, (_, group))| group.len() >= SUGGEST_FROM));
        groups.sort_by_key(|(_, (_, group))| std::cmp::Reverse(group.len()));
        let old = TeamRules::of(self.rules.clone());
        let suggest = |((kind, pattern), (rule, group)): (_, (_, Vec<&Approval>))| {
            let new = TeamRules::of(self.rules.iter().cloned().chain([(RuleId::generate(), rule)]));
            let helps = |approval: &&Approval| self.covers_more(&old, &new, approval);
            let sessions = group.iter().map(|approval| approval.session_id).collect();
            (group.iter().any(helps) && !denied.iter().any(helps)).then_some(Suggestion {
                kind,
                pattern,
                approved: group.len(),
                sessions,
            })
        };
        groups.into_iter().filter_map(suggest).take(SHOWN).collect()
    }
}

/// Prefixes and hosts that people approved several times, never denied, and are still asked about.
pub async fn suggestions(app: &App, scope: &Scope, rules: Vec<(RuleId, RuleBody)>) -> Result<Vec<Suggestion>> {
    let answers = app.store.past_answers(scope, ANSWERS).await?;
    let ids: Vec<_> = answers.iter().map(|approval| approval.session_id).collect();
    let (sessions, config) = (app.store.sessions_on_record(scope, &ids).await?, app.config.get());
    let find = move || Past { config: &config, answers, sessions, rules }.suggestions();
    tokio::task::spawn_blocking(find).await.map_err(Error::internal)
}
