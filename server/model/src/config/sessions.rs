//! Fills in a session request from the operator's defaults, and refuses what goes past the ceilings.

use std::path::{Path, PathBuf};

use tollgate_policy::AskForApproval;
use tollgate_sandbox::{Access, Preset, limits::Limits};
use tollgate_tools::{ToolSettings, mcp_namespace};

use super::{Config, profiles::Profile, teams::not_given};
use crate::{
    Environment, Error, Principal, Result, SandboxSettings, SessionRequest, SessionSettings, TeamName, WorkspaceSource,
    check_environment, check_text,
    network::{NetworkMode, NetworkRequest, NetworkSettings, SecretRequest},
};

const MOST_ENTRIES: usize = 256;

impl Config {
    pub fn session_settings(
        &self,
        principal: &Principal,
        team: &TeamName,
        request: &SessionRequest,
    ) -> Result<(SessionSettings, AskForApproval)> {
        check_names(request)?;
        let profile_name = match (&principal.profile, &request.profile) {
            (Some(bound), Some(asked)) if bound != asked => {
                return Err(Error::Forbidden(format!("profile: this token is bound to the profile {bound:?}")));
            }
            (bound, asked) => bound.clone().or_else(|| asked.clone()).or_else(|| self.given(team).first_profile()),
        };
        let profile = self.profile(profile_name.as_deref())?;
        let mode = request.approval_mode.or(profile.approval_mode).unwrap_or_default();
        profile.check_mode(mode)?;

        let (environment, image) = self.system_of(&profile, request)?;
        let workspace = self.workspace(team, request.workspace.clone().unwrap_or_default())?;
        let env: Environment = profile.env.clone().into_iter().chain(request.env.clone().unwrap_or_default()).collect();
        check_environment(&env)?;
        let settings = SessionSettings {
            profile: profile_name,
            sandbox: sandbox(&profile, request, &workspace)?,
            workspace,
            network: self.network_settings(&profile, request.network.clone().unwrap_or_default())?,
            tools: tools(&profile, request)?,
            secrets: request.secrets.iter().flatten().map(|secret| secret.name().to_owned()).collect(),
            environment,
            image,
            pinned_image: None,
            setup: request.setup.clone(),
            environment_is_set_up: false,
            env,
            limits: limits(&profile, request)?,
        };
        self.check_given(team, &settings)?;
        self.check_named(team, request)?;
        Ok((settings, mode))
    }

    /// Refuses a request that names a secret or an MCP server of the configuration which its team is not given.
    fn check_named(&self, team: &TeamName, request: &SessionRequest) -> Result<()> {
        let given = self.given(team);
        for secret in request.secrets.iter().flatten() {
            if let SecretRequest::Named(name) = secret
                && self.secrets.contains_key(name)
                && !given.secrets.contains(&name.as_str())
            {
                return Err(not_given(team, "secrets", name));
            }
        }
        for server in self.mcp_servers.keys().filter(|server| !given.mcp_servers.contains(&server.as_str())) {
            if request.tools.as_ref().is_some_and(|tools| tools.enable.contains(&mcp_namespace(server))) {
                return Err(not_given(team, "mcp_servers", server));
            }
        }
        Ok(())
    }

    /// The folder without symlinks, if it lies in the team's attachable roots.
    pub fn attachable(&self, team: &TeamName, path: &Path) -> Result<PathBuf> {
        let roots = self.given(team).attachable_roots;
        let inside = |path: &Path| roots.iter().any(|root| path.starts_with(root));
        let table = if self.teams.contains_key(team) { format!("teams.{team}") } else { "workspaces".to_owned() };
        // Outside the roots, the answer must not tell whether a folder exists.
        let outside = || Error::Forbidden(format!("{} is not within {table}.attachable_roots", path.display()));
        match path.canonicalize() {
            _ if !path.is_absolute() => Err(Error::Invalid("workspace.path must be absolute".into())),
            Ok(real) if !inside(&real) => Err(outside()),
            Ok(real) if real.is_dir() && real.to_str().is_some() => Ok(real),
            Ok(_) => Err(Error::Invalid(format!("workspace.path: {} is not a folder", path.display()))),
            Err(_) if !inside(&tollgate_sandbox::normalize(path)) => Err(outside()),
            Err(error) => Err(Error::Invalid(format!("workspace.path: cannot use {}: {error}", path.display()))),
        }
    }

    fn workspace(&self, team: &TeamName, source: WorkspaceSource) -> Result<WorkspaceSource> {
        match source {
            WorkspaceSource { path: Some(_), git: Some(_), .. } => {
                Err(Error::Invalid("workspace takes either path or git, not both".into()))
            }
            WorkspaceSource { path: Some(_), snapshot: Some(_), .. } => {
                Err(Error::Invalid("workspace takes either path or snapshot, not both".into()))
            }
            WorkspaceSource { path: Some(path), .. } => {
                Ok(WorkspaceSource { path: Some(self.attachable(team, &path)?), ..WorkspaceSource::default() })
            }
            other => Ok(other),
        }
    }

    fn network_settings(&self, profile: &Profile, request: NetworkRequest) -> Result<NetworkSettings> {
        let ceiling = profile.network_mode.unwrap_or(NetworkMode::Ask);
        let mode = request.mode.unwrap_or(ceiling);
        if mode == NetworkMode::Ask && ceiling == NetworkMode::None {
            return Err(Error::Forbidden("network.mode: this profile's network_mode is \"none\"".into()));
        }
        Ok(NetworkSettings { mode, allow: request.allow, deny: request.deny })
    }
}

fn check_names(request: &SessionRequest) -> Result<()> {
    request.name.iter().try_for_each(|name| check_text("name", name, 256))?;
    let labels = request.labels.iter().flatten();
    if labels.clone().count() > 64 {
        return Err(Error::Invalid("labels: a session has at most 64".into()));
    }
    for (key, value) in labels {
        check_text("a label's name", key, 128)?;
        if !value.is_empty() {
            check_text("a label's value", value, 256)?;
        }
    }
    Ok(())
}

fn sandbox(profile: &Profile, request: &SessionRequest, workspace: &WorkspaceSource) -> Result<SandboxSettings> {
    let asked = request.sandbox.clone().unwrap_or_default();
    let ceiling = profile.sandbox_mode.unwrap_or(Preset::WorkspaceWrite);
    let mode = asked.mode.unwrap_or(ceiling);
    let writes = mode == Preset::WorkspaceWrite || asked.filesystem.iter().any(|entry| entry.access == Access::Write);
    if writes && ceiling == Preset::ReadOnly {
        return Err(Error::Forbidden("sandbox: this profile's sandbox_mode is \"read-only\"".into()));
    }
    if asked.filesystem.len() > MOST_ENTRIES {
        return Err(Error::Invalid(format!("sandbox.filesystem has more than {MOST_ENTRIES} entries")));
    }
    asked.filesystem.iter().try_for_each(|entry| check_text("a path", &entry.path.to_string_lossy(), 4096))?;
    let git_writable = profile.git_writable.unwrap_or(false) && workspace.path.is_none();
    Ok(SandboxSettings { mode, filesystem: asked.filesystem, git_writable })
}

fn tools(profile: &Profile, request: &SessionRequest) -> Result<ToolSettings> {
    let mut tools = request.tools.clone().or_else(|| profile.tools.clone()).unwrap_or_default();
    let mut disabled = profile.tools.iter().flat_map(|ceiling| &ceiling.disable);
    if let Some(name) = disabled.find(|name| tools.enable.contains(name)) {
        return Err(Error::Forbidden(format!("tools.enable: {name:?} is in this profile's tools.disable")));
    }
    profile.disable_tools(&mut tools);
    Ok(tools)
}

fn limits(profile: &Profile, request: &SessionRequest) -> Result<Limits> {
    let ceiling = profile.limits.over(Limits::default());
    let limits = request.limits.unwrap_or_default().over(ceiling);
    limits.validate().map_err(|error| Error::Invalid(error.to_string()))?;
    match limits.exceeding(&ceiling) {
        Some(field) => Err(Error::Forbidden(format!("limits.{field} is above the operator's limits.{field}"))),
        None => Ok(limits),
    }
}
