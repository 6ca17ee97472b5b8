//! `tollgate config check` and `tollgate reload`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use reqwest::Method;
use tollgate_core::{auth::browser::check_group_claims, handlers::ToolRegistry, worker::network::LoadedNetwork};
use tollgate_model::{Reload, ReloadStatus, config::Config};

use super::{
    listen,
    remote_client::{Connection, print_line, visible},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a configuration file, with the variables and files that it names, as a start or a reload would
    ///
    /// It needs no server, but give it the server's variables. It does not try the sandbox, as `tollgate doctor` does.
    /// It also refuses a `groups_claim` with which nobody could sign in, though a server starts with one.
    Check {
        /// The file, in place of --config
        file: Option<PathBuf>,
        /// A TOML file of settings
        #[arg(long, env = "TOLLGATE_CONFIG", value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

pub fn run(Command::Check { file, config }: Command, registry: &ToolRegistry) -> anyhow::Result<()> {
    let path = file.or(config).context("name the file to check, or set TOLLGATE_CONFIG")?;
    let config = Config::load(Some(&path))?;
    registry.check_profiles(&config)?;
    LoadedNetwork::load(&config, None)?;
    if let Some(oidc) = &config.console.oidc {
        check_group_claims(&oidc.groups_claim.0).context("every single sign-on would be refused")?;
    }
    config.operations.tls.as_ref().map(listen::read).transpose()?;
    print_line(format!("{} is valid", path.display()))
}

/// Reloads every node, and prints what each did. Fails unless all have reloaded.
pub async fn reload(connection: Connection) -> anyhow::Result<()> {
    let remote = connection.open()?;
    let reload: Reload = serde_json::from_slice(&remote.bytes(remote.request(Method::POST, "reload")).await?)?;
    for node in reload.nodes {
        let outcome = match node.status {
            ReloadStatus::Reloaded if node.changed.is_empty() => "reloaded, with no change",
            ReloadStatus::Reloaded => "reloaded",
            ReloadStatus::Refused => "refused its file, and changed nothing",
            ReloadStatus::NoAnswer => "no answer; it reloads when it next reaches the database",
        };
        print_line(format!("{}: {outcome}", node.url))?;
        let lists = [
            ("changed", node.changed),
            ("needs a restart", node.needs_restart),
            (
                "sessions whose processes keep old rights",
                node.sessions_with_old_rights.iter().map(ToString::to_string).collect(),
            ),
        ];
        for (label, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            print_line(format!("  {label}: {}", visible(&names.join(", "))))?;
        }
        if node.sessions_narrowed > 0 {
            print_line(format!("  sessions narrowed for good: {}", node.sessions_narrowed))?;
        }
        for line in node.error.iter().flat_map(|error| error.lines()) {
            print_line(format!("  {}", visible(line)))?;
        }
    }
    ensure!(reload.complete, "not every node has reloaded");
    Ok(())
}
