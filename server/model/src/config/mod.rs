//! The operator's settings. A key that is unknown, or a rule that can never apply, stops a start or a reload.

pub mod console;
mod digests;
pub mod effects;
pub mod extensions;
pub mod images;
mod limits;
mod mistakes;
mod narrow;
pub mod network;
pub mod operations;
pub mod previews;
pub mod profiles;
pub mod quota;
mod restart;
pub mod retention;
pub mod review;
mod rules;
mod sessions;
pub mod storage;
pub mod teams;
mod variables;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
pub use digests::Digests;
pub use limits::ServiceLimits;
pub use mistakes::without_values;
pub use rules::check_can_apply;
use serde::Deserialize;
use tollgate_policy::{Origin, Rule, RuleSet};
use tollgate_sandbox::{SandboxType, limits::NodeLimits};
use url::Url;
pub use variables::variable;

use crate::TeamName;

/// The whole file. An unknown key, or a rule that can never apply, stops a start or a reload. Folders must exist, and
/// are given as absolute paths without `~`. Sizes whose keys end in `_bytes` are a number of bytes.
///
/// Wherever a key names a variable, as `token_env = "GUARDIAN_KEY"` does, you can set `GUARDIAN_KEY_FILE` to a path in
/// its place. Each reload reads that file again. The variables must also be set for `tollgate doctor`, `tollgate
/// sandbox` and `tollgate config check`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where people reach the server, for links and for checking a browser's origin. It is the listen address unless
    /// given.
    pub public_url: Option<Url>,
    pub workspaces: WorkspacesConfig,
    pub sandbox: SandboxConfig,
    pub network: network::NetworkConfig,
    pub rules: Vec<Rule>,
    pub secrets: BTreeMap<String, network::SecretConfig>,
    pub environments: BTreeMap<String, images::EnvironmentConfig>,
    pub images: images::ImagesConfig,
    pub previews: previews::PreviewsConfig,
    pub mcp_servers: BTreeMap<String, extensions::McpServerConfig>,
    pub extensions: extensions::ExtensionsConfig,
    pub approvals: ApprovalsConfig,
    pub guardian: Option<review::GuardianConfig>,
    pub hooks: review::HooksConfig,
    /// The defaults and ceilings of a session that names no profile.
    pub defaults: profiles::Profile,
    /// Named defaults and ceilings. What one leaves out comes from `[defaults]`, and its `env` and `rules` are added to
    /// those. The shipped profile `coding` uses `on_escalation`, does not allow `never`, and sets `git_writable`. It
    /// stays within the `approval_modes` and `git_writable` of `[defaults]`, and defining `[profiles.coding]` replaces
    /// it.
    pub profiles: BTreeMap<String, profiles::Profile>,
    pub teams: BTreeMap<TeamName, teams::TeamConfig>,
    pub effects: effects::EffectsConfig,
    pub limits: ServiceLimits,
    pub quotas: quota::QuotasConfig,
    pub node: NodeLimits,
    pub cluster: ClusterConfig,
    pub console: console::ConsoleConfig,
    pub operations: operations::OperationsConfig,
    pub retention: retention::RetentionConfig,
    pub storage: storage::StorageConfig,
    /// The file that this was read from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    /// `rules`, indexed for deciding.
    #[serde(skip)]
    pub rule_set: RuleSet,
    #[serde(skip)]
    pub digests: Digests,
}

/// Where sessions may work, and how long they are kept.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspacesConfig {
    /// The host folders beneath which a session may work in place. Tollgate never removes an attached folder.
    pub attachable_roots: Vec<PathBuf>,
    /// How long a session may have no call and no process before it gives up its cell. Its status stays `ready`, and
    /// its next call resumes it with its workspace, `HOME` and `/tmp`.
    pub idle_seconds: u64,
    /// How long a session may go unused before it is deleted. Without it, none is.
    pub retention_seconds: Option<u64>,
}

impl Default for WorkspacesConfig {
    fn default() -> Self {
        Self { attachable_roots: Vec::new(), idle_seconds: 900, retention_seconds: None }
    }
}

/// What commands see of the host. See `docs/security.md`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    /// `namespaces`, `bubblewrap` or `landlock`. Without it the server takes the first that works, and announces a
    /// fallback. `bubblewrap` uses the first `bwrap` on `PATH` that is outside every workspace, version 0.8 or later.
    /// `landlock` has no mounts and no network: commands see the host's paths and must use `TMPDIR`, a login shell
    /// cannot read `/etc/profile`, the cell's init checks and makes changes of modes, owners and times, and extended
    /// attributes are unsupported. Under both, a server that is root maps no owners, so the cell's user must be able to
    /// reach the data directory and the binary, and to write an attached folder.
    pub backend: Option<SandboxType>,
    /// Host paths that every session may read. Package managers' settings may hold a registry's token, so these are
    /// withheld from each root, from `/usr` and `/usr/local`, and from each version that pyenv, rbenv or nvm keeps:
    /// `etc/npmrc`, `etc/yarnrc`, `etc/gemrc`, `etc/gitconfig`, `pip.conf`, `.condarc` and `condarc`. To show one, list
    /// the file itself. The data directory and the configuration file stay hidden beneath a root. A file that is added
    /// or replaced beside the configuration file may not show until a session's next cell.
    pub readable_roots: Vec<PathBuf>,
    /// Host folders that a reviewer may open for writing. Keep the configuration file out of these, and out of
    /// attachable ones.
    pub grantable_roots: Vec<PathBuf>,
    /// Makes `require_escalated` ask to run with no sandbox at all. Only an operator can approve that, one call at a
    /// time. Such a command can reach every session's files and, unless the server is root, the database. Sessions that
    /// are read-only or offline, withhold paths, or have a system of their own never leave the sandbox.
    pub allow_unsandboxed: bool,
    /// The host's toolchains that commands may use: `cargo` (with `rustup`), `pyenv`, `rbenv`, `nvm`, `bun` and `deno`.
    /// A name means the usual folder of the server's user, and a path such as `/home/dev/.nvm` means that folder. Each
    /// must be installed. Only its programs are shown, read-only and on `PATH`. Credentials beside them are not, and
    /// caches go to the session's `HOME`.
    pub toolchains: Vec<String>,
    /// The user that cells run as when the server is root. It is 60900 unless given.
    pub user_id: Option<u32>,
}

/// Questions to reviewers.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalsConfig {
    /// How long a question may go unanswered before its call is rejected. A change applies only to new questions.
    pub expire_seconds: u32,
}

impl Default for ApprovalsConfig {
    fn default() -> Self {
        Self { expire_seconds: 3600 }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// How long a worker that stops renewing may still start work.
    pub lease_seconds: u32,
    /// How long after that its running calls become `interrupted`.
    pub abandon_seconds: u32,
    /// How long SIGTERM waits for running calls.
    pub drain_seconds: u32,
    /// How many connections each node keeps to the database, from 4 up.
    pub database_connections: u32,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self { lease_seconds: 15, abandon_seconds: 300, drain_seconds: 25, database_connections: 16 }
    }
}

impl Config {
    /// Reads and checks the configuration. Without a file, every setting has its default.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let read = || {
            let text = std::fs::read_to_string(path)?;
            let mut config: Self = toml::from_str(&text)?;
            rules::check(&text, &config)?;
            config.path = Some(path.canonicalize()?);
            config.resolve_folders()?;
            config.extensions.load(path.parent().unwrap_or(path))?;
            config.validate()?;
            config.rule_set = RuleSet::numbered(Origin::Config, config.rules.iter().cloned());
            config.digests = Digests::of(&toml::from_str(&text)?, &config);
            anyhow::Ok(config)
        };
        read().with_context(|| format!("cannot use the configuration in {}", path.display()))
    }

    /// Resolves the symlinks in each root, since paths are compared by their components.
    fn resolve_folders(&mut self) -> anyhow::Result<()> {
        let mut lists = vec![
            ("workspaces.attachable_roots", &mut self.workspaces.attachable_roots),
            ("sandbox.readable_roots", &mut self.sandbox.readable_roots),
            ("sandbox.grantable_roots", &mut self.sandbox.grantable_roots),
        ];
        for team in self.teams.values_mut() {
            lists.extend(team.attachable_roots.as_mut().map(|roots| ("teams.*.attachable_roots", roots)));
            lists.extend(team.grantable_roots.as_mut().map(|roots| ("teams.*.grantable_roots", roots)));
        }
        let roots = lists.into_iter().flat_map(|(key, paths)| paths.iter_mut().map(move |path| (key, path)));
        let images = self.environments.values_mut().filter_map(|environment| environment.rootfs.as_mut());
        for (key, path) in roots.chain(images.map(|path| ("environments.*.rootfs", path))) {
            ensure!(path.is_absolute(), "{key}: {} must be an absolute path", path.display());
            *path = path.canonicalize().with_context(|| format!("{key}: cannot find {}", path.display()))?;
            ensure!(path.is_dir() || !key.ends_with("rootfs"), "{key}: {} is not a folder", path.display());
        }
        Ok(())
    }

    fn validate(&self) -> anyhow::Result<()> {
        if let Some(url) = &self.public_url {
            ensure!(matches!(url.scheme(), "http" | "https"), "public_url must start with http:// or https://");
        }
        ensure!(
            self.sandbox.backend != Some(SandboxType::None),
            "sandbox.backend cannot be \"none\": set sandbox.allow_unsandboxed, and an admin approves each such command"
        );
        ensure!(self.approvals.expire_seconds > 0, "approvals.expire_seconds must be at least 1");
        ensure!(self.workspaces.idle_seconds > 0, "workspaces.idle_seconds must be at least 1");
        ensure!(self.workspaces.retention_seconds != Some(0), "workspaces.retention_seconds must be at least 1");
        ensure!(self.cluster.lease_seconds > 0, "cluster.lease_seconds must be at least 1");
        ensure!(self.cluster.database_connections >= 4, "cluster.database_connections must be at least 4");
        images::validate(self)?;
        self.limits.validate()?;
        self.retention.validate()?;
        self.storage.validate()?;
        self.network.validate().map_err(anyhow::Error::msg)?;
        profiles::validate(self)?;
        teams::validate(self)
    }

    /// How long a session may go unused before it is deleted. Its files are content too.
    pub fn unused_session_age(&self) -> Option<Duration> {
        self.workspaces.retention_seconds.map(Duration::from_secs).into_iter().chain(self.retention.content_age()).min()
    }

    /// Where people reach the server, without a final slash.
    pub fn public_url_or(&self, listen_url: &str) -> String {
        self.public_url.as_ref().map_or(listen_url, |url| url.as_str().trim_end_matches('/')).to_owned()
    }

    /// How the sandbox is set up for a node whose data is in `data_dir`.
    pub fn sandbox_config(&self, data_dir: &Path) -> tollgate_sandbox::Config {
        let mut config = tollgate_sandbox::Config::new(data_dir.join("sessions"));
        config.backend = self.sandbox.backend;
        config.hidden =
            std::iter::once(data_dir.to_owned()).chain(self.path.clone()).chain(self.storage.folder()).collect();
        for given in self.team_names().iter().map(|team| self.given(team)) {
            config.workspace_roots.extend([given.attachable_roots, given.grantable_roots].concat());
        }
        config.node = self.node;
        config.toolchains = self.sandbox.toolchains.clone();
        config.user_id = self.sandbox.user_id.unwrap_or(config.user_id);
        config
    }
}
