//! The `[images]` and `[environments.NAME]` tables: what a session's system may be.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::{Config, profiles::Profile, teams::not_given, variable};
use crate::{
    Environment, Error, Result, SessionRequest, SessionSettings, TeamName, check_environment,
    image::{ImagePattern, ImageReference},
};

/// The OCI images that sessions may run on. See `docs/images.md`.
///
/// A new session asks the registry what its tag means, and takes from an index the image for the worker's architecture.
/// A name that the registry lacks, or an image for another architecture, is refused at once. While the registry is
/// away, a worker that has the image uses what the tag last meant.
///
/// Layers may be plain, gzip or zstd. Each is checked against its digest and unpacked inside a cell. One that is
/// damaged, passes a limit or has a path that leads outside the image fails the session, whose `reason` names the layer
/// and the cause. A transfer that breaks off is taken up again, up to three times. A manifest or a configuration may
/// have 4 MB. Pulls use `network.ca_files` and `network.proxy`, and may last `limits.provision_seconds`.
///
/// A worker keeps one copy of each image for all its sessions, in `images/` in its data directory. Two different images
/// share no files, even if they have a layer in common.
///
/// An image's `ENV` applies, except for `HOME`, `USER` and `LOGNAME`. Its `ENTRYPOINT`, `CMD`, `USER` and `WORKDIR` do
/// not. Every file belongs to the agent, and none is setuid or a device. The session's own `/workspace`, `/tmp` and
/// `/home/agent` hide the image's. Tollgate supplies `bash` if the image has none.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImagesConfig {
    /// The images that a session of the `default` team may name. `registry.example.com/team/*` is every repository
    /// beneath `team`, at any tag or digest. `registry.example.com/python:3.*` is those tags, and no digest.
    /// `registry.example.com/python@sha256:...` is one image. `*` lets whoever makes sessions send the worker to any
    /// registry that it can reach. A name with no registry or no tag is first completed as Docker completes it.
    pub allow: Vec<ImagePattern>,
    /// The registries that are reached without TLS.
    pub plain_http: Vec<String>,
    /// Whom to sign in as, by the registry's name, for basic or token authentication. Sessions never see these.
    pub credentials: BTreeMap<String, RegistryCredentials>,
    /// The most that one image may hold, compressed or unpacked.
    pub max_mb: u64,
    /// The most files, folders and links in one image.
    pub max_entries: u64,
    /// How long new sessions use what a tag last meant, before its registry is asked again.
    pub recheck_seconds: u64,
    /// How long a node keeps an image that none of its sessions uses. It goes at once when the disk is nearly full.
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
    /// The user's name at the registry.
    pub username: String,
    /// The server's environment variable that holds the password or the token.
    pub password_env: String,
}

/// A system that the operator has named, with its own setup. It has at most one of `image`, `archive` and `rootfs`, and
/// with none it is the host's system. A changed `image` or `archive` reaches only new sessions.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnvironmentConfig {
    /// An image to pull from a registry. It need not be in `images.allow`.
    pub image: Option<ImageReference>,
    /// One image, from `docker save` or in an OCI archive, as a plain tar file on each worker.
    pub archive: Option<PathBuf>,
    /// A folder with an unpacked system, which stays read-only.
    pub rootfs: Option<PathBuf>,
    /// A shell script that runs unasked before a session's first call.
    pub setup: Option<String>,
    /// Variables for its commands.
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
