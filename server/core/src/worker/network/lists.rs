//! What the lists, the team's rules and a session's grants say about a host. Every denial comes before any allowance.

use tollgate_gate::{Basis, HostVerdict};
use tollgate_model::{
    Covers, Decider, DeciderKind,
    config::Config,
    network::{HostAction, NetworkMode, NetworkSettings},
};
use tollgate_policy::hosts::{HostApprovalKey, HostPattern};

use crate::{
    approvals::{
        grants::{GrantSet, by_grant},
        team::{HostRule, TeamRules},
    },
    worker::PolicySnapshot,
};

/// The allow and deny lists that hold for one session.
pub struct HostLists<'a> {
    pub config: &'a Config,
    pub settings: &'a NetworkSettings,
    pub team: &'a TeamRules,
    pub grants: &'a GrantSet,
}

/// One pattern, and where it comes from.
struct Listed<'a> {
    pattern: &'a HostPattern,
    /// The list, in words.
    list: &'static str,
    rule: Option<&'a HostRule>,
}

impl Listed<'_> {
    fn decider(&self) -> Decider {
        let why = match self.rule {
            Some(_) => format!("the team rule `{}`", self.pattern),
            None => format!("`{}` in {}", self.pattern, self.list),
        };
        Decider { id: self.rule.map(|rule| rule.id.to_string()), ..Decider::new(DeciderKind::Rule, why) }
    }

    fn refusal(&self) -> String {
        let why = self.rule.and_then(|rule| rule.justification.as_ref()).map(|why| format!(": {why}"));
        format!("{} forbids {}{}", self.list, self.pattern, why.unwrap_or_default())
    }
}

impl<'a> HostLists<'a> {
    pub fn of(snapshot: &'a PolicySnapshot) -> Self {
        let policy = &snapshot.policy;
        Self {
            config: &policy.config,
            settings: &policy.session.settings.network,
            team: &snapshot.team,
            grants: &policy.grants,
        }
    }

    pub fn verdict(&self, key: &HostApprovalKey) -> Option<HostVerdict> {
        self.ruling(key).map(|(verdict, _)| verdict)
    }

    /// The verdict, with the list, rule or grant that gives it.
    pub fn ruling(&self, key: &HostApprovalKey) -> Option<(HostVerdict, Decider)> {
        if self.settings.mode == NetworkMode::None {
            let why = "this session's network.mode is none";
            return Some((HostVerdict::Deny(why.into()), Decider::new(DeciderKind::Policy, why)));
        }
        if let Some(denied) = self.denied(key) {
            return Some((HostVerdict::Deny(denied.refusal()), denied.decider()));
        }
        if let Some(allowed) = self.listed(HostAction::Allow).find(|it| it.pattern.allows(key)) {
            return Some((HostVerdict::Allow(Basis::Rule), allowed.decider()));
        }
        let granted =
            |covers: &Covers| matches!(covers, Covers::Host { hosts } if hosts.iter().any(|host| host.allows(key)));
        self.grants.find(granted).map(|grant| (HostVerdict::Allow(Basis::Grant), by_grant(grant)))
    }

    pub fn denial(&self, key: &HostApprovalKey) -> Option<String> {
        self.denied(key).map(|denied| denied.refusal())
    }

    /// The patterns of what the session reaches unasked. One of which a denial takes any part is left out.
    pub fn wholly_allowed(&self) -> Vec<&'a HostPattern> {
        if self.settings.mode == NetworkMode::None {
            return Vec::new();
        }
        let granted = self.grants.others.iter().flat_map(|grant| match &grant.covers {
            Covers::Host { hosts } => &hosts[..],
            _ => &[],
        });
        let is_whole = |allowed: &&HostPattern| {
            self.listed(HostAction::Deny).all(|denied| !denied.pattern.shares_a_host_with(allowed))
        };
        granted.chain(self.listed(HostAction::Allow).map(|it| it.pattern)).filter(is_whole).collect()
    }

    /// Why a person has to be asked.
    pub fn gap(&self, key: &HostApprovalKey) -> String {
        let near_miss = self.listed(HostAction::Allow).find_map(|it| it.pattern.near_miss(key));
        format!("no rule or grant covers {key}{}", near_miss.map(|miss| format!(": {miss}")).unwrap_or_default())
    }

    fn denied(&self, key: &HostApprovalKey) -> Option<Listed<'a>> {
        self.listed(HostAction::Deny).find(|it| it.pattern.denies(key))
    }

    /// The operator's patterns, the session's and the team's. A group that has left the configuration has none.
    fn listed(&self, action: HostAction) -> impl Iterator<Item = Listed<'a>> + use<'a> {
        let (operators, own) = (&self.config.network, self.settings);
        let lists = match action {
            HostAction::Allow => {
                [("the server's network.allow", &operators.allow), ("the session's network.allow", &own.allow)]
            }
            HostAction::Deny => {
                [("the server's network.deny", &operators.deny), ("the session's network.deny", &own.deny)]
            }
        };
        let fixed = lists.into_iter().flat_map(move |(list, entries)| {
            let patterns = entries.iter().flat_map(move |entry| operators.groups.members(entry).unwrap_or_default());
            patterns.map(move |pattern| Listed { pattern, list, rule: None })
        });
        let rules = self.team.hosts.iter().filter(move |rule| rule.action == action);
        fixed.chain(rules.flat_map(|rule| {
            rule.hosts.iter().map(move |pattern| Listed { pattern, list: "a team rule", rule: Some(rule) })
        }))
    }
}
