//! Starts Claude Code with its own tools off, and the session's in their place.

mod instructions;
mod mcp;

use std::{fs, sync::Arc};

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::{Agent, Endpoint, Intent, Launch, Resume, bridge::Bridge, check_option, options, refusal, take_option};
use crate::state;

/// The long options that bring back no local tool, hook or server, and hand the conversation to no other process.
const HARMLESS: &str = "add-dir allow-account-switch allow-dangerously-skip-permissions allowedTools allowed-tools \
    append-system-prompt autocompact ax-screen-reader betas continue dangerously-skip-permissions debug debug-file \
    disable-slash-commands disallowedTools disallowed-tools effort exclude-dynamic-system-prompt-sections \
    fallback-model fork-session forward-subagent-text help include-hook-events include-partial-messages input-format \
    json-schema max-budget-usd max-turns model name no-chrome no-session-persistence output-format permission-mode \
    permission-prompt-tool permission-prompts print prompt-suggestions replay-user-messages restricted resume \
    session-id strict-mcp-config system-prompt system-prompt-file system-prompt-snapshot verbose version";

/// Subcommands that hand the conversation to another process.
const REFUSED: &str = "agents attach respawn remote-control ultrareview";

/// Settings that run a program on this machine for something other than signing in, or would stop our own hook.
const LEFT_OUT: &str = "hooks statusLine subagentStatusLine fileSuggestion enabledPlugins extraKnownMarketplaces agent \
    sandbox disableAllHooks allowedHttpHookUrls";

const VARIABLES: [(&str, &str); 8] = [
    // A call waits for as long as its reviewer takes, and is not turned into a task that the model must look after.
    ("MCP_TOOL_TIMEOUT", "2000000000"),
    ("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", "0"),
    ("CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS", "0"),
    // These would add servers or hooks on this machine.
    ("ENABLE_CLAUDEAI_MCP_SERVERS", "false"),
    ("CLAUDE_CODE_AUTO_CONNECT_IDE", "false"),
    ("CLAUDE_CODE_PLUGIN_DIRS", ""),
    // These would switch off our own hook or server.
    ("CLAUDE_CODE_SIMPLE", ""),
    ("CLAUDE_CODE_SAFE_MODE", ""),
];

pub(super) fn check(arguments: &[String]) -> anyhow::Result<Intent> {
    let mut intent = Intent { resume: Resume::None, takes_screen: true };
    for (name, value) in options(arguments) {
        // Short options may be written together. One that takes a value ends the group.
        let group = name.strip_prefix('-').filter(|rest| !rest.starts_with('-')).unwrap_or_default();
        let (letters, joined) = group.split_at(group.find(['r', 'n', 'd', 'w']).map_or(group.len(), |at| at + 1));
        if letters.contains('w') || REFUSED.split_whitespace().any(|refused| refused == name) {
            return Err(refusal(name));
        }
        check_option(name, HARMLESS)?;
        if name == "--resume" || letters.contains('r') {
            // With no id, our hook names the conversation before its first call.
            let id = if joined.is_empty() { value } else { joined };
            intent.resume = id.parse().map_or(Resume::Latest, Resume::Conversation);
        } else if name == "--continue" || letters.contains('c') {
            intent.resume = Resume::Latest;
        }
        if name == "--print" || letters.contains('p') {
            intent.takes_screen = false;
        }
    }
    Ok(intent)
}

pub(super) async fn launch(bridge: &Arc<Bridge>, endpoint: &Endpoint, arguments: &[String]) -> anyhow::Result<Launch> {
    let home = state::folder_from("CLAUDE_CONFIG_DIR", ".claude")?;
    let own = state::read_or_empty(&home.join("settings.json"))?;
    let own = if own.trim_ascii().is_empty() { Ok(Map::new()) } else { serde_json::from_slice(&own) };
    let own = own.with_context(|| format!("cannot read settings.json in {}", home.display()))?;
    let server = json!({"type": "http", "url": format!("http://{}/mcp", endpoint.address), "alwaysLoad": true});
    // Claude Code takes only one addition to its prompt, so the person's joins ours.
    let (arguments, appended) = take_option(arguments, "--append-system-prompt");
    let appended = appended.last().map(|text| format!("\n\n{text}")).unwrap_or_default();

    let mut command = Agent::Claude.command();
    // They go in files because a command line is public, and the address is a secret.
    for (option, content) in [
        ("settings", settings(own, &endpoint.address).to_string()),
        ("mcp-config", json!({"mcpServers": {"tollgate": server}}).to_string()),
        ("append-system-prompt-file", instructions::gather(bridge, &home).await? + &appended),
    ] {
        let path = endpoint.files.join(option);
        fs::write(&path, content)?;
        command.arg(format!("--{option}={}", path.display()));
    }
    command.args(["--tools=", "--allowedTools=mcp__tollgate", "--setting-sources=", "--no-chrome"]);
    command.arg("--strict-mcp-config").args(arguments).envs(VARIABLES);
    Ok(Launch { command, routes: mcp::routes(bridge.clone()) })
}

/// The person's settings for this run. Claude Code can switch off hooks only all at once, and ours tells us of turns,
/// so it reads no settings file but this copy.
fn settings(mut own: Map<String, Value>, address: &str) -> Value {
    own.retain(|name, _| !LEFT_OUT.split_whitespace().any(|left_out| left_out == name));
    if let Some(Value::Object(variables)) = own.get_mut("env") {
        variables.retain(|name, _| !name.starts_with("TOLLGATE_") && VARIABLES.iter().all(|(ours, _)| ours != name));
    }
    let mut settings = Value::Object(own);
    settings["hooks"] =
        json!({"UserPromptSubmit": [{"hooks": [{"type": "http", "url": format!("http://{address}/turn")}]}]});
    for name in ["disableSkillShellExecution", "disableAgentView", "disableRemoteControl"] {
        settings[name] = json!(true);
    }
    // These would tell the model of files that it cannot reach.
    for name in ["autoMemoryEnabled", "includeGitInstructions"] {
        settings[name] = json!(false);
    }
    settings
}
