//! What the lists, the team's rules and a session's grants say about a host. Every denial comes before any allowance.

use tollgate_gate::{Basis, HostVerdict};
use tollgate_model::{
    Covers,
    network::{HostAction, NetworkMode},
};
use tollgate_policy::hosts::{HostApprovalKey, HostEntry, HostPattern};

use crate::worker::PolicySnapshot;

/// The allow and deny lists that hold for one session.
pub struct HostLists<'a> {
    pub snapshot: &'a PolicySnapshot,
}

impl HostLists<'_> {
    pub fn verdict(&self, key: &HostApprovalKey) -> Option<HostVerdict> {
        if self.snapshot.policy.session.settings.network.mode == NetworkMode::None {
            return Some(HostVerdict::Deny("this session's network.mode is none".into()));
        }
        let granted =
            |covers: &Covers| matches!(covers, Covers::Host { hosts } if hosts.iter().any(|host| host.allows(key)));
        match self.denial(key) {
            Some(reason) => Some(HostVerdict::Deny(reason)),
            None if self.allowed().any(|pattern| pattern.allows(key)) => Some(HostVerdict::Allow(Basis::Rule)),
            None => self.snapshot.policy.grants.find(granted).map(|_| HostVerdict::Allow(Basis::Grant)),
        }
    }

    pub fn denial(&self, key: &HostApprovalKey) -> Option<String> {
        let (list, pattern) = self.denied().find(|(_, pattern)| pattern.denies(key))?;
        Some(format!("{list} forbids {pattern}"))
    }

    /// The patterns of what the session reaches unasked. One of which a denial takes any part is left out.
    pub fn wholly_allowed(&self) -> Vec<&HostPattern> {
        if self.snapshot.policy.session.settings.network.mode == NetworkMode::None {
            return Vec::new();
        }
        let granted = self.snapshot.policy.grants.others.iter().flat_map(|grant| match &grant.covers {
            Covers::Host { hosts } => &hosts[..],
            _ => &[],
        });
        let is_whole = |allowed: &&HostPattern| self.denied().all(|(_, denied)| !denied.shares_a_host_with(allowed));
        granted.chain(self.allowed()).filter(is_whole).collect()
    }

    /// Every denial, with the name of its list.
    fn denied(&self) -> impl Iterator<Item = (&'static str, &HostPattern)> {
        let operators =
            self.listed(&self.snapshot.policy.config.network.deny).map(|it| ("the server's network.deny", it));
        let own = self
            .listed(&self.snapshot.policy.session.settings.network.deny)
            .map(|it| ("the session's network.deny", it));
        operators.chain(own).chain(self.team(HostAction::Deny).map(|it| ("a team rule", it)))
    }

    /// Why a person has to be asked.
    pub fn gap(&self, key: &HostApprovalKey) -> String {
        let near_miss = self.allowed().find_map(|pattern| pattern.near_miss(key));
        format!("no rule or grant covers {key}{}", near_miss.map(|miss| format!(": {miss}")).unwrap_or_default())
    }

    fn allowed(&self) -> impl Iterator<Item = &HostPattern> {
        let operators = self.listed(&self.snapshot.policy.config.network.allow);
        operators
            .chain(self.listed(&self.snapshot.policy.session.settings.network.allow))
            .chain(self.team(HostAction::Allow))
    }

    /// The patterns of a list. A group that has since left the configuration has none.
    fn listed<'a>(&'a self, entries: &'a [HostEntry]) -> impl Iterator<Item = &'a HostPattern> {
        entries.iter().flat_map(|entry| self.snapshot.policy.config.network.groups.members(entry).unwrap_or_default())
    }

    fn team(&self, wanted: HostAction) -> impl Iterator<Item = &HostPattern> {
        self.snapshot.team.hosts.iter().filter(move |(_, _, action)| *action == wanted).flat_map(|(_, hosts, _)| hosts)
    }
}
