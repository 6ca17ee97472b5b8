//! This node's copy of each team's rules.

use std::sync::Arc;

use tollgate_model::{
    Error, NewRule, Result, RuleBody, RuleId, Scope, TeamName, TeamRule,
    config::{Config, check_can_apply},
    network::HostAction,
};
use tollgate_policy::{
    Origin, PushRule, RuleSet,
    hosts::{HostEntry, HostPattern},
};

use super::Approvals;

const MOST_RULES: usize = 5000;

pub struct TeamRules {
    pub version: i64,
    pub commands: RuleSet,
    pub hosts: Vec<HostRule>,
    pub pushes: Vec<PushRule>,
    generation: u64,
}

pub struct HostRule {
    pub id: RuleId,
    pub hosts: Vec<HostPattern>,
    pub action: HostAction,
    pub justification: Option<String>,
}

impl TeamRules {
    /// Indexes rules. They count as older than any that are stored.
    pub fn of(rules: impl IntoIterator<Item = (RuleId, RuleBody)>) -> Self {
        let (mut commands, mut host_rules, mut pushes) = (Vec::new(), Vec::new(), Vec::new());
        for (id, rule) in rules {
            match rule {
                RuleBody::Command { rule } => commands.push((id.to_string(), rule)),
                RuleBody::Push { rule } => pushes.push(rule),
                RuleBody::Host { hosts, action, justification } => {
                    host_rules.push(HostRule { id, hosts, action, justification })
                }
            }
        }
        Self { version: 0, commands: RuleSet::new(Origin::Team, commands), hosts: host_rules, pushes, generation: 0 }
    }

    /// All the rules for pushes.
    pub fn pushes_beneath<'a>(&'a self, config: &'a Config) -> Vec<&'a PushRule> {
        config.network.pushes.iter().chain(&self.pushes).collect()
    }

    /// All the rules for commands, given those of a session's profile.
    pub fn beneath<'a>(&'a self, config: &'a Config, profile: &'a RuleSet) -> [&'a RuleSet; 3] {
        [&config.rule_set, profile, &self.commands]
    }
}

impl Approvals {
    /// Removes and adds rules in one transaction. Refuses a rule that the configuration would always overrule.
    pub(crate) async fn save_rules(
        &self,
        scope: &Scope,
        remove: &[RuleId],
        rules: &[NewRule],
        by: &str,
    ) -> Result<Vec<TeamRule>> {
        if rules.len() > MOST_RULES {
            return Err(Error::TooLarge(format!("save at most {MOST_RULES} rules at once")));
        }
        let config = self.config.get();
        for new in rules {
            match &new.rule {
                RuleBody::Command { rule } => check_can_apply(rule, &config.rule_set).map_err(Error::Invalid)?,
                RuleBody::Host { hosts, .. } if hosts.is_empty() => {
                    return Err(Error::Invalid("hosts is empty".into()));
                }
                RuleBody::Host { hosts, action: HostAction::Allow, .. } => {
                    let check = |host: &HostPattern| config.network.check_allowable(&HostEntry::Pattern(host.clone()));
                    hosts.iter().try_for_each(check).map_err(Error::Invalid)?;
                }
                RuleBody::Host { .. } | RuleBody::Push { .. } => {}
            }
        }
        self.store.change_rules(scope, remove, rules, by).await
    }

    /// The rules that bind a team. They are read again if a hint says that they changed.
    pub async fn team(&self, name: &TeamName) -> Result<Arc<TeamRules>> {
        let mut copies = self.team.lock().await;
        let generation = self.store.bus.rules.get();
        if let Some(team) = copies.get(name).filter(|team| team.generation == generation) {
            return Ok(team.clone());
        }
        let (version, rules) = self.store.rules(&Scope::of_teams([name])).await?;
        let rules = TeamRules::of(rules.into_iter().map(|stored| (stored.id, stored.rule)));
        let team = Arc::new(TeamRules { version, generation, ..rules });
        copies.insert(name.clone(), team.clone());
        Ok(team)
    }
}
