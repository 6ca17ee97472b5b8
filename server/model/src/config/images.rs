//! The `[images]` and `[environments.NAME]` tables: what a session's system may be.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::{Config, profiles::Profile, teams::not_given, variable};
use crate::{
    Environment, Error, Result, SessionRequest, SessionSettings, TeamName, check_environment,
    image::{ImagePattern, ImageReference},
};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImagesConfig {
    /// The images that a session of the `default` team may name.
    pub allow: Vec<ImagePattern>,
    /// The registries that are reached without TLS.
    pub plain_http: Vec<String>,
    /// Whom to sign in to each registry as.
    pub credentials: BTreeMap<String, RegistryCredentials>,
    /// The most that one image may hold, compressed or unpacked.
    pub max_mb: u64,
    pub max_entries: u64,
    /// How long new sessions use what a tag last meant, before its registry is asked again.
    pub recheck_seconds: u64,
    /// How long a node keeps an image that none of its sessions uses.
    pub unused_seconds: u64,
}

impl Default for ImagesConfig {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            plain_http: Vec::new(),
            credentials: BTreeMap::new(),
            max_mb: 20_480,
            max_entries: 1_000_000,
            recheck_seconds: 0,
            unused_seconds: 24 * 3600,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryCredentials {
    pub username: String,
    /// The server's environment variable that holds the password or the token.
    pub password_env: String,
}

/// An `[environments.NAME]` table. It has at most one of `image`, `archive` and `rootfs`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnvironmentConfig {
    pub image: Option<ImageReference>,
    /// A file from `docker save`, or an OCI archive.
    pub archive: Option<PathBuf>,
    /// A folder, which stays read-only.
    pub rootfs: Option<PathBuf>,
    pub setup: Option<String>,
    #[serde(default)]
    pub env: Environment,
}

impl EnvironmentConfig {
    fn systems(&self) -> usize {
        [self.image.is_some(), self.archive.is_some(), self.rootfs.is_some()].into_iter().filter(|has| *has).count()
    }
}

impl Config {
    /// The environment and the image of a new session. An image takes the place of a profile's environment that has a
    /// system of its own.
    pub(super) fn system_of(
        &self,
        profile: &Profile,
        request: &SessionRequest,
    ) -> Result<(Option<String>, Option<ImageReference>)> {
        let image = request
            .image
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|why| Error::Invalid(format!("image: {why}")))?;
        let Some(name) = request.environment.as_ref().or(profile.environment.as_ref()) else {
            return Ok((None, image));
        };
        let missing = || Error::Invalid(format!("environment: the configuration has no [environments.{name}]"));
        if self.environments.get(name).ok_or_else(missing)?.systems() == 0 || image.is_none() {
            return Ok((Some(name.clone()), image));
        }
        if request.environment.is_some() {
            return Err(Error::Invalid(format!(
                "image: the environment {name:?} has a system of its own; name only one"
            )));
        }
        Ok((None, image))
    }

    /// The environment that a session uses, unless that has left the configuration.
    pub fn environment_of(&self, settings: &SessionSettings) -> Option<&EnvironmentConfig> {
        self.environments.get(settings.environment.as_ref()?)
    }

    /// Refuses an image that the team may not name.
    pub(super) fn check_image(&self, team: &TeamName, image: &ImageReference) -> Result<()> {
        if self.given(team).images.iter().any(|pattern| pattern.matches(image)) {
            return Ok(());
        }
        if team.is_default() && self.team(team)?.images.is_none() {
            return Err(Error::Forbidden(format!("image: {image} is not within images.allow")));
        }
        Err(not_given(team, "images", &image.to_string()))
    }
}

pub(super) fn validate(config: &Config) -> anyhow::Result<()> {
    for (name, environment) in &config.environments {
        check_environment(&environment.env).with_context(|| format!("environments.{name}"))?;
        ensure!(environment.systems() <= 1, "environments.{name} takes only one of image, archive and rootfs");
        if let Some(archive) = &environment.archive {
            let is_file = archive.is_absolute() && archive.is_file();
            ensure!(is_file, "environments.{name}.archive: {} is not the absolute path of a file", archive.display());
        }
    }
    let images = &config.images;
    for registry in images.plain_http.iter().chain(images.credentials.keys()) {
        let is_registry = format!("{registry}/a").parse().is_ok_and(|it: ImageReference| it.registry == *registry);
        ensure!(is_registry, "images: {registry:?} is not a registry, such as registry.example.com or 127.0.0.1:5000");
    }
    for (name, value) in
        [("max_mb", images.max_mb), ("max_entries", images.max_entries), ("unused_seconds", images.unused_seconds)]
    {
        ensure!((1..1 << 40).contains(&value), "images.{name} must be at least 1, and below 2^40");
    }
    Ok(())
}

impl ImagesConfig {
    /// The user and the password for a registry, if it has any.
    pub fn sign_in(&self, registry: &str) -> Result<Option<(String, String)>, String> {
        let Some(RegistryCredentials { username, password_env }) = self.credentials.get(registry) else {
            return Ok(None);
        };
        let password = variable(password_env).map_err(|why| format!("images.credentials.{registry:?}: {why}"))?;
        Ok(Some((username.clone(), password)))
    }
}
