//! What other team rules would have made of past commands, connections and pushes, by the code that decides real ones. No I/O.

use std::fmt;

use tollgate_gate::{Basis, HostVerdict};
use tollgate_model::{CommandAction, SessionSettings, config::Config, events::NetworkConnection};
use tollgate_policy::{
    AskForApproval, ExecApprovalRequirement, Origin, RuleSet, Verdict, WriteVerdict, hosts::HostApprovalKey, judge_push,
};
use tollgate_store::pushes::PastPush;

use super::{grants::GrantSet, team::TeamRules};
use crate::worker::network::HostLists;

/// What becomes of a command or a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Runs,
    /// It runs on a copy, and asks if that changes files.
    Rehearsed,
    Asks,
    AsksTwo,
    Refused,
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runs => "runs",
            Self::Rehearsed => "rehearsed",
            Self::Asks => "asks",
            Self::AsksTwo => "asks two",
            Self::Refused => "refused",
        })
    }
}

/// All that decides in a session, except for the team's rules.
pub struct Circumstances<'a> {
    pub config: &'a Config,
    pub settings: &'a SessionSettings,
    pub mode: AskForApproval,
    pub grants: &'a GrantSet,
}

impl Circumstances<'_> {
    /// The verdict on a command, and whether it needs rights that no grant gives.
    pub fn judge(&self, team: &TeamRules, action: &CommandAction) -> (Verdict, bool) {
        let profile = self.config.profile(self.settings.profile.as_deref());
        let profile_rules = RuleSet::numbered(Origin::Profile, profile.into_iter().flat_map(|profile| profile.rules));
        let (verdict, granted) = self.grants.judge(&team.beneath(self.config, &profile_rules), self.mode, action);
        (verdict, granted.is_none() && !self.grants.rights.includes(&action.rights))
    }

    pub fn command(&self, team: &TeamRules, action: &CommandAction) -> Fate {
        let (verdict, lacks_rights) = self.judge(team, action);
        match verdict.requirement {
            ExecApprovalRequirement::Forbidden { .. } => Fate::Refused,
            ExecApprovalRequirement::Skip if !lacks_rights => Fate::Runs,
            _ if verdict.reviewers > 1 => Fate::AsksTwo,
            _ if verdict.rehearse && action.rights.is_empty() => Fate::Rehearsed,
            _ => self.question(),
        }
    }

    pub fn host(&self, team: &TeamRules, key: &HostApprovalKey) -> Fate {
        self.listed(team, key).unwrap_or_else(|| self.question())
    }

    /// The fate of a logged connection, which itself says whether a grant let it pass.
    pub fn connection(&self, team: &TeamRules, past: &NetworkConnection) -> Fate {
        let passed_unasked = matches!(past.basis, Some(Basis::Grant | Basis::Workspace | Basis::Push)) && !past.asked;
        self.listed(team, &past.host_key).unwrap_or_else(|| if passed_unasked { Fate::Runs } else { self.question() })
    }

    /// The fate of a recorded push, which itself says whether a grant covered it.
    pub fn push(&self, team: &TeamRules, past: &PastPush) -> Fate {
        match judge_push(&past.push, &team.pushes_beneath(self.config), |_| past.by_grant) {
            WriteVerdict::ByRule | WriteVerdict::ByGrant => Fate::Runs,
            WriteVerdict::Ask { reviewers: 2.., .. } if self.mode.can_ask() => Fate::AsksTwo,
            WriteVerdict::Ask { .. } => self.question(),
            WriteVerdict::Forbidden(_) => Fate::Refused,
        }
    }

    fn listed(&self, team: &TeamRules, key: &HostApprovalKey) -> Option<Fate> {
        let lists = HostLists { config: self.config, settings: &self.settings.network, team, grants: self.grants };
        lists
            .verdict(key)
            .map(|verdict| if matches!(verdict, HostVerdict::Allow(_)) { Fate::Runs } else { Fate::Refused })
    }

    fn question(&self) -> Fate {
        if self.mode.can_ask() { Fate::Asks } else { Fate::Refused }
    }
}
