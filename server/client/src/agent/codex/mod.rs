//! Starts Codex with the bridge as its remote executor, and its only one.

mod executor;
mod files;
mod processes;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use tokio::process::Command;

use self::executor::Executor;
use super::{Agent, Endpoint, Intent, Launch, Resume, bridge::Bridge, check_option, options, refusal, take_option};
use crate::{
    remote_client::{text, visible},
    state,
};

/// The long options that stay in this folder, start no local program, and hand the conversation to no other process.
const HARMLESS: &str = "add-dir all approve-for-me ask-for-approval base color commit config cyber-access-program \
    dangerously-bypass-approvals-and-sandbox disable enable ephemeral help ignore-rules ignore-user-config image \
    include-non-interactive json last local-provider model no-alt-screen oss output-last-message output-schema profile \
    sandbox search skip-git-repo-check strict-config thread-source title uncommitted version yolo";
/// The short option and the subcommands that do one of those.
const REFUSED: &str = "-C agents app app-server apply cloud debug exec-server mcp-server queue remote-control sandbox";
/// Features that run programs on this machine, or act on it.
const SWITCHED_OFF: [&str; 9] = [
    "hooks",
    "plugins",
    "apps",
    "shell_snapshot",
    "skill_mcp_dependency_install",
    "browser_use",
    "browser_use_external",
    "computer_use",
    "daemon_auto_start",
];
/// Settings that we make for the run, and that `-c` must not change.
const RESERVED: [&str; 7] = ["mcp_servers", "notify", "hooks", "plugins", "features", "sandbox_mode", "projects"];
/// Codex's sandbox and its questions are off, since the session has its own.
const NO_SANDBOX: &str = "danger-full-access";

/// Codex's options with their values, a short one's also where it is written as `-sVALUE`.
fn codex_options(arguments: &[String]) -> impl Iterator<Item = (&str, &str)> {
    options(arguments).map(|(name, value)| match name.split_at_checked(2) {
        Some((short, joined)) if short.starts_with('-') && short != "--" && !joined.is_empty() => {
            (short, joined.trim_start_matches('='))
        }
        _ => (name, value),
    })
}

pub(super) fn check(arguments: &[String]) -> anyhow::Result<Intent> {
    for (name, value) in codex_options(arguments) {
        let setting = value.split(['.', '=']).next().unwrap_or_default().trim();
        match name {
            _ if REFUSED.split_whitespace().any(|refused| refused == name) => return Err(refusal(name)),
            "-c" | "--config" if RESERVED.contains(&setting) => return Err(refusal(&format!("{name} {value}"))),
            "--enable" if SWITCHED_OFF.iter().any(|feature| value.contains(feature)) => {
                return Err(refusal(&format!("{name} {value}")));
            }
            "-s" | "--sandbox" if value != NO_SANDBOX => {
                bail!("Codex's `{name}` would have no effect: the session's profile sets the sandbox")
            }
            _ => check_option(name, HARMLESS)?,
        }
    }
    let environments = state::folder_from("CODEX_HOME", ".codex")?.join("environments.toml");
    ensure!(
        environments.symlink_metadata().is_err(),
        "{} would decide where Codex runs its commands, so Codex was not started. Move it aside for this run",
        environments.display()
    );
    let has = |words: &[&str]| options(arguments).any(|(name, _)| words.contains(&name));
    let resume = match arguments.iter().find_map(|argument| argument.parse().ok()) {
        _ if !has(&["resume", "fork"]) => Resume::None,
        _ if has(&["--last"]) => Resume::Latest,
        Some(id) => Resume::Conversation(id),
        None => Resume::Unknown,
    };
    Ok(Intent { resume, takes_screen: !has(&["exec", "e", "review"]) })
}

pub(super) async fn launch(
    bridge: &Arc<Bridge>,
    endpoint: &Endpoint,
    folder: PathBuf,
    arguments: &[String],
) -> anyhow::Result<Launch> {
    // Codex runs `notify` at the end of each turn, with a line of JSON as its last argument.
    let turn_ends = endpoint.files.join("turns");
    let notify = ["/bin/sh", "-c", r#"printf '%s\n' "$1" >>"$0""#, &turn_ends.to_string_lossy()].map(str::to_owned);
    let mut command = confined();
    for (name, value) in [
        ("notify", toml::Value::from(notify.to_vec())),
        ("mcp_servers", disabled_servers(&folder, arguments).await?.into()),
        ("sandbox_mode", NO_SANDBOX.into()),
        ("approval_policy", "never".into()),
    ] {
        command.args(["-c", &format!("{name}={value}")]);
    }
    // A `--disable` after a subcommand replaces all those before it, so the person's go beside ours.
    let (arguments, disabled) = take_option(arguments, "--disable");
    command.args(disabled.iter().map(|feature| format!("--disable={feature}")));
    // A daemon that is already running would not have our variable, and would run commands here.
    command.arg("--no-daemon").args(arguments).env("CODEX_EXEC_SERVER_URL", format!("ws://{}", endpoint.address));
    Ok(Launch { command, routes: Executor::start(bridge.clone(), folder, turn_ends) })
}

fn confined() -> Command {
    let mut command = Agent::Codex.command();
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CODEX_EXEC_SERVER")) {
        command.env_remove(name);
    }
    command.args(SWITCHED_OFF.iter().flat_map(|feature| ["--disable", feature]));
    command
}

/// Settings that switch off each of the person's MCP servers. Codex has none that does so for all.
async fn disabled_servers(folder: &Path, arguments: &[String]) -> anyhow::Result<toml::Table> {
    let mut list = confined();
    list.args(
        codex_options(arguments).filter(|(name, _)| matches!(*name, "-p" | "--profile")).flat_map(<[_; 2]>::from),
    );
    let output = list.args(["mcp", "list", "--json"]).output().await?;
    let listed: Vec<Value> = serde_json::from_slice(&output.stdout).with_context(|| {
        format!("cannot list Codex's MCP servers: {}", visible(String::from_utf8_lossy(&output.stderr).trim()))
    })?;
    // Codex wants each to have an address of its own kind, even where only our settings are read.
    let disabled = |has_url: bool| {
        let (key, address) = if has_url { ("url", "https://example.com") } else { ("command", "false") };
        toml::Value::Table([("enabled".into(), false.into()), (key.into(), address.into())].into_iter().collect())
    };
    let mut servers = toml::Table::new();
    // A project's own are listed only once it is trusted, which the person may do during the run.
    for settings in folder.ancestors().map(|above| above.join(".codex/config.toml")) {
        let settings: Option<toml::Table> = std::fs::read_to_string(settings).ok().and_then(|text| text.parse().ok());
        let declared = settings.as_ref().and_then(|settings| settings.get("mcp_servers")?.as_table());
        for (name, server) in declared.into_iter().flatten() {
            servers.entry(name).or_insert_with(|| disabled(server.get("url").is_some()));
        }
    }
    for server in &listed {
        servers.insert(text(&server["name"]).to_owned(), disabled(server["transport"]["url"].is_string()));
    }
    Ok(servers)
}
