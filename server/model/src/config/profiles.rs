//! Profiles: named defaults and ceilings for sessions.

use std::sync::LazyLock;

use anyhow::{Context, ensure};
use serde::Deserialize;
use tollgate_policy::{AskForApproval, Rule, hosts::HostEntry};
use tollgate_sandbox::{Preset, limits::Limits};
use tollgate_tools::ToolSettings;

use super::Config;
use crate::{Environment, Error, LimitsRequest, Result, check_environment, network::NetworkMode};

/// A worker that starts or reloads with lower ceilings narrows its existing sessions to them, and records a
/// `session.updated` event for each. An approval mode moves to the next stricter one that is allowed. Raising a ceiling
/// again widens none. If a session's profile is removed, its calls are rejected until the profile is back, and its
/// files can still be fetched.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The default mode: `on_request` unless given, `on_escalation`, `on_change`, `never` or `always`.
    pub approval_mode: Option<AskForApproval>,
    /// The modes that a session may choose.
    pub approval_modes: Option<Vec<AskForApproval>>,
    /// `workspace-write` unless given, or `read-only`. It is the default, and the widest that a session may choose.
    pub sandbox_mode: Option<Preset>,
    /// `ask` unless given, or `none`. It is the default, and the widest that a session may choose.
    pub network_mode: Option<NetworkMode>,
    /// The hosts that a session may put on its own allow list.
    pub allowable_hosts: Option<Vec<HostEntry>>,
    /// The secrets that a session may name.
    pub secrets: Option<Vec<String>>,
    /// Whether `.git` is writable in workspaces that Tollgate itself holds.
    pub git_writable: Option<bool>,
    /// The default tool settings. What it disables, a session cannot enable.
    pub tools: Option<ToolSettings>,
    /// The default environment.
    pub environment: Option<String>,
    /// Variables for every command.
    pub env: Environment,
    /// The default limits, which are also the highest that a session may choose. Lowering one binds running processes
    /// too, so one that is over the new `memory_mb` or `disk_mb` may be killed.
    pub limits: LimitsRequest,
    /// Rules for its sessions, which are added to the others.
    pub rules: Vec<Rule>,
}

const CODING: &str = r#"
approval_mode = "on_escalation"
approval_modes = ["on_request", "on_escalation", "on_change", "always"]
git_writable = true
"#;

static SHIPPED: LazyLock<Profile> = LazyLock::new(|| toml::from_str(CODING).expect("the coding profile parses"));

impl Config {
    /// `[defaults]` and each profile, as they are written.
    pub fn own_profiles(&self) -> impl Iterator<Item = (Option<&str>, &Profile)> {
        let shipped = (!self.profiles.contains_key("coding")).then(|| (Some("coding"), &*SHIPPED));
        let named = self.profiles.iter().map(|(name, profile)| (Some(name.as_str()), profile));
        [(None, &self.defaults)].into_iter().chain(named).chain(shipped)
    }

    /// The named profile over `[defaults]`.
    pub fn profile(&self, name: Option<&str>) -> Result<Profile> {
        let base = self.defaults.clone();
        let Some(name) = name else { return Ok(base) };
        let named = self.own_profiles().find(|(known, _)| *known == Some(name)).map(|(_, profile)| profile);
        let mut own = named.ok_or_else(|| Error::Invalid(format!("there is no profile {name:?}")))?.clone();
        if !self.profiles.contains_key(name) {
            // The operator did not write the shipped profile, so it must not be a way round what they did write.
            own.approval_modes.iter_mut().for_each(|modes| modes.retain(|mode| base.check_mode(*mode).is_ok()));
            own.git_writable = base.git_writable.or(own.git_writable);
        }
        Ok(Profile {
            approval_mode: own.approval_mode.or(base.approval_mode),
            approval_modes: own.approval_modes.or(base.approval_modes),
            sandbox_mode: own.sandbox_mode.or(base.sandbox_mode),
            network_mode: own.network_mode.or(base.network_mode),
            allowable_hosts: own.allowable_hosts.or(base.allowable_hosts),
            secrets: own.secrets.or(base.secrets),
            git_writable: own.git_writable.or(base.git_writable),
            tools: own.tools.or(base.tools),
            environment: own.environment.or(base.environment),
            env: base.env.into_iter().chain(own.env).collect(),
            limits: LimitsRequest {
                memory_mb: own.limits.memory_mb.or(base.limits.memory_mb),
                processes: own.limits.processes.or(base.limits.processes),
                cpu_weight: own.limits.cpu_weight.or(base.limits.cpu_weight),
                open_files: own.limits.open_files.or(base.limits.open_files),
                disk_mb: own.limits.disk_mb.or(base.limits.disk_mb),
                cpu_percent: own.limits.cpu_percent.or(base.limits.cpu_percent),
                lifetime_seconds: own.limits.lifetime_seconds.or(base.limits.lifetime_seconds),
            },
            rules: base.rules.into_iter().chain(own.rules).collect(),
        })
    }
}

impl Profile {
    pub fn check_mode(&self, mode: AskForApproval) -> Result<()> {
        match &self.approval_modes {
            Some(allowed) if !allowed.contains(&mode) => Err(Error::Forbidden(format!(
                "approval_mode {:?} is not among this profile's approval_modes",
                mode.as_str()
            ))),
            _ => Ok(()),
        }
    }

    /// Whether its sessions may use this secret of the configuration.
    pub fn may_use_secret(&self, name: &String) -> bool {
        self.secrets.as_ref().is_none_or(|may| may.contains(name))
    }

    pub(super) fn disable_tools(&self, tools: &mut ToolSettings) {
        for name in self.tools.iter().flat_map(|ceiling| &ceiling.disable) {
            tools.enable.retain(|enabled| enabled != name);
            if !tools.disable.contains(name) {
                tools.disable.push(name.clone());
            }
        }
    }
}

/// The name of a profile's table in the file.
pub fn table(name: Option<&str>) -> String {
    name.map_or("defaults".to_owned(), |name| format!("profiles.{name}"))
}

pub(super) fn validate(config: &Config) -> anyhow::Result<()> {
    for name in std::iter::once(None).chain(config.profiles.keys().map(|name| Some(name.as_str()))) {
        let table = table(name);
        let profile = config.profile(name)?;
        ensure!(
            profile.check_mode(profile.approval_mode.unwrap_or_default()).is_ok(),
            "{table}: approval_mode is not among approval_modes"
        );
        profile.limits.over(Limits::default()).validate().with_context(|| table.clone())?;
        check_environment(&profile.env).with_context(|| table.clone())?;
        if let Some(environment) = &profile.environment {
            ensure!(config.environments.contains_key(environment), "{table}: there is no environment {environment:?}");
        }
        config.network.groups.expand(profile.allowable_hosts.as_deref().unwrap_or_default()).context(table.clone())?;
        for secret in profile.secrets.iter().flatten() {
            ensure!(config.secrets.contains_key(secret), "{table}: there is no secret {secret:?}");
        }
    }
    Ok(())
}
