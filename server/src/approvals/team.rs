//! This node's copy of the team's rules.

use std::sync::Arc;

use tollgate_policy::{Origin, RuleSet, hosts::HostPattern};

use super::Approvals;
use crate::model::{Result, RuleBody, RuleId, network::HostAction};

pub struct TeamRules {
    pub version: i64,
    pub commands: RuleSet,
    pub hosts: Vec<(RuleId, Vec<HostPattern>, HostAction)>,
    generation: u64,
}

impl Approvals {
    /// Reads the rules again if a hint says that they changed.
    pub async fn team(&self) -> Result<Arc<TeamRules>> {
        let mut copy = self.team.lock().await;
        let generation = self.store.bus.rules.get();
        if let Some(team) = copy.as_ref().filter(|team| team.generation == generation) {
            return Ok(team.clone());
        }
        let (version, rules) = self.store.rules().await?;
        let (mut commands, mut hosts) = (Vec::new(), Vec::new());
        for stored in rules {
            match stored.rule {
                RuleBody::Command { rule } => commands.push((stored.id.to_string(), rule)),
                RuleBody::Host { hosts: patterns, action } => hosts.push((stored.id, patterns, action)),
            }
        }
        let team = TeamRules { version, commands: RuleSet::new(Origin::Team, commands), hosts, generation };
        Ok(copy.insert(Arc::new(team)).clone())
    }
}
