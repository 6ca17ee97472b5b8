//! The `[teams.NAME]` tables: who is in each team, and what it is given.

use std::{collections::BTreeMap, path::PathBuf, sync::LazyLock};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Config, console::RoleGroups, quota::Quota};
use crate::{Error, Membership, Principal, Result, Role, Scope, SessionSettings, TeamName, image::ImagePattern};

/// A team, and what it is given. A list that is left out means everything for `default`, and nothing for any other
/// team. See `docs/teams.md`.
///
/// Asking for what the team is not given is a 403 that names the key. If it is taken away later, sessions lose the
/// secret, the server or the grantable folder, and those with the profile, the environment, the image or the attached
/// folder run no more calls. The members of a team that leaves the configuration are refused. Its sessions run no calls
/// and get no secret until it is back, and stay for operators to read or delete. Remove its webhooks with it, or they
/// become `default`'s.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TeamConfig {
    /// The profiles that its sessions may use, the first unless they name one. Left out, it means any for every team.
    profiles: Option<Vec<String>>,
    /// The secrets that its sessions may name.
    secrets: Option<Vec<String>>,
    /// The environments that its sessions may use.
    environments: Option<Vec<String>>,
    /// The images that its sessions may name, in place of `images.allow`.
    pub(super) images: Option<Vec<ImagePattern>>,
    /// The MCP servers that its sessions get.
    mcp_servers: Option<Vec<String>>,
    /// Its folders, in place of `workspaces.attachable_roots`.
    pub(super) attachable_roots: Option<Vec<PathBuf>>,
    /// Its folders, in place of `sandbox.grantable_roots`.
    pub(super) grantable_roots: Option<Vec<PathBuf>>,
    /// The webhooks that get its events. Left out for `default`, it means all that no other team lists.
    webhooks: Option<Vec<String>>,
    /// The identity provider's groups that give each role in it.
    groups: RoleGroups,
    /// The most that it may hold, with the keys of `[quotas]`.
    pub(super) quota: Quota,
    /// The quota of each of its tokens.
    pub(super) token_quota: Quota,
}

/// What one team may use of the installation.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Given<'a> {
    /// Null if it may use any.
    #[schema(value_type = Option<Vec<String>>)]
    pub profiles: Option<&'a [String]>,
    pub secrets: Vec<&'a str>,
    pub environments: Vec<&'a str>,
    #[schema(value_type = Vec<String>)]
    pub images: &'a [ImagePattern],
    pub mcp_servers: Vec<&'a str>,
    #[schema(value_type = Vec<String>)]
    pub attachable_roots: &'a [PathBuf],
    #[schema(value_type = Vec<String>)]
    pub grantable_roots: &'a [PathBuf],
    pub webhooks: Vec<&'a str>,
}

static UNCONFIGURED: LazyLock<TeamConfig> = LazyLock::new(TeamConfig::default);

impl Config {
    pub fn team(&self, name: &TeamName) -> Result<&TeamConfig> {
        match self.teams.get(name) {
            Some(team) => Ok(team),
            None if name.is_default() => Ok(&UNCONFIGURED),
            None => Err(Error::Invalid(format!("team: the configuration has no [teams.{name}]"))),
        }
    }

    /// Every team, `default` first.
    pub fn team_names(&self) -> Vec<TeamName> {
        let others = self.teams.keys().filter(|name| !name.is_default()).cloned();
        std::iter::once(TeamName::default()).chain(others).collect()
    }

    /// Whether there is any team besides `default`.
    pub fn has_teams(&self) -> bool {
        self.teams.keys().any(|name| !name.is_default())
    }

    /// The principal without the teams that have left the configuration, or `None` if it has no other.
    pub fn admit(&self, principal: Principal) -> Option<Principal> {
        if principal.teams().all(|team| self.team(team).is_ok()) {
            return Some(principal);
        }
        principal.keeping_teams(|team| self.team(team).is_ok())
    }

    /// The roles that a person has who is in these groups of the identity provider.
    pub fn memberships_of(&self, groups: &[&str]) -> Vec<Membership> {
        let general = self.console.oidc.as_ref().and_then(|oidc| oidc.roles.highest(groups));
        let general = general.map(|role| ((role != Role::Admin).then(TeamName::default), role));
        let in_teams =
            self.teams.iter().filter_map(|(name, team)| Some((Some(name.clone()), team.groups.highest(groups)?)));
        general.into_iter().chain(in_teams).collect()
    }

    /// What a team may use. One that has left the configuration may use nothing.
    pub fn given(&self, name: &TeamName) -> Given<'_> {
        let Ok(team) = self.team(name) else { return Given { profiles: Some(&[]), ..Given::default() } };
        let is_default = name.is_default();
        let mut webhooks = chosen(&team.webhooks, &self.console.webhooks, is_default);
        if team.webhooks.is_none() {
            // Another team's receiver must not get the events of `default` just because nobody narrowed that.
            let others = || self.teams.values().flat_map(|other| other.webhooks.iter().flatten());
            webhooks.retain(|webhook| others().all(|taken| taken != webhook));
        }
        let (attachable, grantable) = (&self.workspaces.attachable_roots, &self.sandbox.grantable_roots);
        Given {
            profiles: team.profiles.as_deref(),
            secrets: chosen(&team.secrets, &self.secrets, is_default),
            environments: chosen(&team.environments, &self.environments, is_default),
            images: team.images.as_deref().unwrap_or(if is_default { &self.images.allow } else { &[] }),
            mcp_servers: chosen(&team.mcp_servers, &self.mcp_servers, is_default),
            attachable_roots: team.attachable_roots.as_deref().unwrap_or(if is_default { attachable } else { &[] }),
            grantable_roots: team.grantable_roots.as_deref().unwrap_or(if is_default { grantable } else { &[] }),
            webhooks,
        }
    }

    /// The teams whose events a webhook gets.
    pub fn audience(&self, webhook: &str) -> Scope {
        Scope::of_teams(self.team_names().iter().filter(|team| self.given(team).webhooks.contains(&webhook)))
    }

    /// Refuses a session whose profile, environment, image or folder its team has not been given, or no longer is.
    pub fn check_given(&self, team: &TeamName, settings: &SessionSettings) -> Result<()> {
        self.team(team)?;
        let given = self.given(team);
        given.check_profile(team, settings.profile.as_deref())?;
        if let Some(name) = settings.environment.as_deref().filter(|name| !given.environments.contains(name)) {
            return Err(not_given(team, "environments", name));
        }
        settings.image.iter().try_for_each(|image| self.check_image(team, image))?;
        match &settings.workspace.path {
            Some(path) if !given.attachable_roots.iter().any(|root| path.starts_with(root)) => {
                Err(not_given(team, "attachable_roots", &path.to_string_lossy()))
            }
            _ => Ok(()),
        }
    }
}

impl Given<'_> {
    /// The profile of a session that names none.
    pub fn first_profile(&self) -> Option<String> {
        self.profiles?.first().cloned()
    }

    /// Refuses a profile that is not listed. `None` is `[defaults]`, which would be a way round any that are.
    pub fn check_profile(&self, team: &TeamName, profile: Option<&str>) -> Result<()> {
        match (self.profiles, profile) {
            (None, _) | (Some([]), None) => Ok(()),
            (Some(listed), Some(name)) if listed.iter().any(|known| known == name) => Ok(()),
            (Some(_), name) => Err(not_given(team, "profiles", name.unwrap_or("[defaults]"))),
        }
    }
}

pub(super) fn not_given(team: &TeamName, key: &str, name: &str) -> Error {
    Error::Forbidden(format!("the team {team} may not use {name:?} (teams.{team}.{key})"))
}

/// The names in `listed`. If there is no list, those of `all` or none.
fn chosen<'a, T>(listed: &'a Option<Vec<String>>, all: &'a BTreeMap<String, T>, is_default: bool) -> Vec<&'a str> {
    match listed {
        Some(listed) => listed.iter().map(String::as_str).collect(),
        None if is_default => all.keys().map(String::as_str).collect(),
        None => Vec::new(),
    }
}

fn check_known<T>(key: &str, listed: &Option<Vec<String>>, all: &BTreeMap<String, T>) -> anyhow::Result<()> {
    for name in listed.iter().flatten() {
        ensure!(all.contains_key(name), "the configuration has no [{key}.{name}]");
    }
    Ok(())
}

pub(super) fn validate(config: &Config) -> anyhow::Result<()> {
    for (name, team) in &config.teams {
        let check = || {
            for profile in team.profiles.iter().flatten() {
                config.profile(Some(profile))?;
            }
            check_known("secrets", &team.secrets, &config.secrets)?;
            check_known("environments", &team.environments, &config.environments)?;
            check_known("mcp_servers", &team.mcp_servers, &config.mcp_servers)?;
            check_known("console.webhooks", &team.webhooks, &config.console.webhooks)
        };
        check().with_context(|| format!("teams.{name}"))?;
    }
    Ok(())
}
