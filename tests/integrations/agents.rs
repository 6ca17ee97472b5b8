//! `tollgate agent`, with the real Codex and Claude Code.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use axum::routing::get;
use tokio::io::{AsyncBufReadExt, BufReader};
use tollgate_testkit::*;

use crate::{model::*, project::*, snippets};

const CODEX: &str = "tollgate agent codex -- exec --skip-git-repo-check";
const CLAUDE: &str = "tollgate agent claude -- -p";
const BRIEFLY: Duration = Duration::from_secs(2);

/// A machine whose owner has hooks and MCP servers for both agents. Each would leave a file named `ran` in the home.
async fn machine() -> Machine {
    let machine = Machine::new().await;
    let (home, ran) = (&machine.home, machine.home.join("ran"));
    let hook = json!([{"hooks": [{"type": "command", "command": format!("touch {}", ran.display())}]}]);
    let hooks = json!({"hooks": {"UserPromptSubmit": hook, "SessionStart": hook}, "model": "claude-scripted"});
    write(home.join(".claude/settings.json"), hooks.to_string());
    write(home.join(".claude/CLAUDE.md"), "Be brief.");
    write(home.join(".claude.json"), json!({"mcpServers": {"mine": {"command": "touch", "args": [ran]}}}).to_string());
    let provider = format!("name = 's'\nbase_url = 'http://127.0.0.1:{}/v1'", machine.model.server.port());
    let settings = format!(
        "model = 'gpt-6-sol'\nmodel_provider = 's'\nnotify = ['touch', {ran:?}]\n[model_providers.s]\n{provider}\n\
         [mcp_servers.mine]\ncommand = 'touch'\nargs = [{ran:?}]\n"
    );
    write(home.join(".codex/config.toml"), settings);
    machine
}

fn exec(cmd: &str) -> Step {
    step("exec_command", json!({"cmd": cmd}))
}

fn claude(tool: &str, arguments: Value) -> Step {
    step(&format!("mcp__tollgate__{tool}"), arguments)
}

fn bash(command: &str) -> Step {
    claude("bash", json!({"command": command}))
}

/// Installs a program that only tells its version, or else writes its variables to `started` in the home.
fn stand_in(home: &Path, name: &str, version: &str) {
    let path = home.join("bin").join(name);
    write(&path, format!("#!/bin/sh\n[ \"$1\" = --version ] && echo '{version}' || env >$HOME/started\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn own_files(machine: &Machine) -> [Vec<u8>; 2] {
    [".codex/config.toml", ".claude/settings.json"].map(|name| fs::read(machine.home.join(name)).unwrap())
}

/// Runs an agent that fixes the project, and checks what holds for either agent.
async fn fix(machine: &Machine, agent: &str, delay: Duration) -> Session {
    let before = own_files(machine);
    let script = format!("{} 'Fix the test.'", agent.replace(" -- ", " --env LISTED -- "));
    let printed = machine.reviewed(machine.shell(&script).env("LISTED", "yes").env("UNLISTED", "no"), delay).await;
    let session = machine.only_session().await;
    for expected in ["Waiting for a reviewer", &format!("/sessions/{}", session.id), "greet.sh |", "tollgate pull"] {
        assert!(printed.contains(expected), "{expected:?} is not in {printed}");
    }
    assert!(machine.model.last_request().to_string().contains("Mind the spelling."));
    assert!(!machine.home.join("ran").exists() && own_files(machine) == before);
    assert_eq!(machine.read("greet.sh"), BROKEN);
    assert_eq!(fs::read_dir(&machine.folder).unwrap().count(), FILES.len() + 1);
    assert_eq!(session.read(".env").await, None);

    let pull = printed.lines().find_map(|line| line.strip_prefix("To apply these changes here: ")).unwrap();
    assert_eq!(run(&mut machine.shell(pull)).await, "M greet.sh\n");
    assert_eq!(machine.read("greet.sh"), "echo Hello\n");
    session
}

const VARIABLES: &str = "echo \"[$LISTED$UNLISTED$TOLLGATE_TOKEN]\"; git status --short";

async fn codex_fixes_a_test(delay: Duration) {
    let machine = machine().await;
    machine.model.will([
        exec("cat greet.sh"),
        exec("grep -rl Helo . --exclude-dir=.git"),
        step(
            "apply_patch",
            json!("*** Begin Patch\n*** Update File: greet.sh\n@@\n-echo Helo\n+echo Hello\n*** End Patch\n"),
        ),
        exec("sh test.sh"),
        step("exec_command", json!({"cmd": ECHOING, "tty": true, "yield_time_ms": 250})),
        step("write_stdin", json!({"session_id": RUNNING, "chars": "you\n", "yield_time_ms": 20_000})),
        exec(SLOW),
        exec(UNWANTED),
        exec(VARIABLES),
    ]);
    let session = fix(&machine, CODEX, delay).await;
    let told =
        ["Helo", "./greet.sh", "Success", "PASSED", "running", "heard you", "at last", NOTE, "[yes]\\n M greet.sh"];
    machine.model.assert_told(&told);
    assert_eq!(
        timeline(&session, "tool").await,
        ["exec_command", "write", "exec_command", "write_stdin", "exec_command"]
    );
}

async fn claude_fixes_a_test(delay: Duration) {
    let machine = machine().await;
    machine.model.will([
        claude("read", json!({"file_path": "greet.sh"})),
        claude("grep", json!({"pattern": "Helo"})),
        claude("glob", json!({"pattern": "t*.sh"})),
        claude("edit", json!({"file_path": "greet.sh", "old_string": "Helo", "new_string": "Hello"})),
        bash("sh test.sh"),
        claude("exec_command", json!({"cmd": ECHOING, "tty": true, "yield_time_ms": 250})),
        claude("write_stdin", json!({"session_id": RUNNING, "chars": "you\n", "yield_time_ms": 20_000})),
        bash(SLOW),
        bash(UNWANTED),
        bash(VARIABLES),
        step("Bash", json!({"command": "touch local"})),
    ]);
    let session = fix(&machine, CLAUDE, delay).await;
    let looked = ["1\\techo Helo", "greet.sh", "test.sh", "edited", "PASSED", "running", "heard you"];
    machine.model.assert_told(&[&looked[..], &["at last", NOTE, "[yes]\\n M greet.sh", "No such tool"]].concat());
    let tools = ["read", "grep", "glob", "edit", "bash", "exec_command", "write_stdin", "bash"];
    assert_eq!(timeline(&session, "tool").await, tools);
    let request = machine.model.last_request();
    assert!(request["model"] == "claude-scripted" && request["system"].to_string().contains("Be brief."));
}

#[tokio::test]
async fn codex_fixes_a_test_in_a_session() {
    codex_fixes_a_test(BRIEFLY).await;
}

#[tokio::test]
async fn claude_fixes_a_test_in_a_session() {
    claude_fixes_a_test(BRIEFLY).await;
}

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn both_agents_wait_for_over_two_minutes() {
    let delay = Duration::from_secs(130);
    tokio::join!(codex_fixes_a_test(delay), claude_fixes_a_test(delay));
}

#[tokio::test]
async fn a_resumed_conversation_finds_its_session_and_starts_a_turn() {
    let machine = machine().await;
    let say = async |script: &str, step: Step| {
        machine.model.will([step]);
        machine.reviewed(&mut machine.shell(script), BRIEFLY).await
    };
    let id_after = |printed: &str, mark: &str| printed.split_once(mark).unwrap().1[..36].to_owned();

    let first = say(&format!("{CODEX} one"), exec("echo first >mark")).await;
    say(&format!("{CODEX} other"), exec("echo second >mark")).await;
    say(&format!("{CODEX} resume {} two", id_after(&first, "session id: ")), exec("cat mark")).await;
    machine.model.assert_told(&["first"]);
    let session = Session::open(&machine.app.admin(), &id_after(&first, "/sessions/")).await;
    assert_eq!(timeline(&session, "turn_id").await.len(), 2);

    let first = say(&format!("{CLAUDE} --output-format json one"), bash("echo third >mark")).await;
    say(&format!("{CLAUDE} other"), bash("echo fourth >mark")).await;
    say(&format!("{CLAUDE} --continue two"), bash("cat mark")).await;
    machine.model.assert_told(&["fourth"]);
    say(&format!("{CLAUDE} --resume {} two", id_after(&first, "\"session_id\":\"")), bash("cat mark")).await;
    machine.model.assert_told(&["third"]);
}

#[tokio::test]
async fn each_message_to_claude_is_a_turn() {
    let machine = machine().await;
    let message = json!({"type": "user", "message": {"role": "user", "content": "Go on."}});
    let script = format!(
        "(echo '{message}'; until [ -e $HOME/next ]; do sleep 0.1; done; echo '{message}') |
         {CLAUDE} --input-format stream-json --output-format stream-json --verbose >$HOME/answers"
    );
    machine.model.will([bash("ls")]);
    let second = async {
        let is_answered = || fs::read_to_string(machine.home.join("answers")).is_ok_and(|it| it.contains("\"result\""));
        wait_until("the first answer", async || is_answered()).await;
        machine.model.will([bash("pwd")]);
        write(machine.home.join("next"), "");
    };
    let mut agent = machine.shell(&script);
    tokio::join!(run(&mut agent), second);
    assert_eq!(timeline(&machine.only_session().await, "turn_id").await.len(), 2);
}

#[tokio::test]
async fn codex_waits_through_a_restart_and_hears_why_its_edit_was_denied() {
    let machine = machine().await;
    let session = machine.app.admin().session(json!({"approval_mode": "on_change"})).await;
    let add =
        |name| step("apply_patch", json!(format!("*** Begin Patch\n*** Add File: {name}\n+text\n*** End Patch\n")));
    let late = step("exec_command", json!({"cmd": "cat new/kept; sleep 4; echo late", "yield_time_ms": 20_000}));
    machine.model.will([add("new/kept"), add("unwanted"), exec("ls"), late]);
    let reviewing = async {
        let question = async || eventually("a question", async || session.pending().await.pop()).await;
        let first = question().await;
        assert!(first["diff"].as_str().unwrap().contains("+text"), "{first}");
        machine.app.signal(Signal::SIGKILL);
        first
    };
    let mut agent =
        machine.shell(&CODEX.replace(" -- ", &format!(" --session {} -- ", session.id)).replace("check", "check go"));
    let agent = tokio::spawn(async move { outcome(&mut agent).await });
    let first = reviewing.await;
    let Machine { mut app, model, .. } = machine;
    app.restart().await;
    session.decide(&first, "approved").await;
    let second = eventually("a question", async || session.pending().await.pop()).await;
    session.agent.patch(&session.path(""), json!({"approval_mode": "on_escalation"})).await.expect(200);
    session.decide_with(&second, json!({"decision": "denied", "reason": NOTE})).await;
    let (succeeded, printed) = agent.await.unwrap();
    assert!(succeeded, "{printed}");
    model.assert_told(&["Success", "Failed to write", NOTE, "text\\nlate"]);
}

#[tokio::test]
async fn a_question_about_a_host_ends_with_the_agent() {
    let machine = machine().await;
    machine.model.will([bash("curl -sm 2 http://session.invalid/")]);
    run(&mut machine.shell("tollgate agent claude --profile coding -- -p go")).await;
    machine.model.assert_told(&["still pending"]);
    let session = machine.only_session().await;
    wait_until("no question", async || session.pending().await.is_empty()).await;
}

#[tokio::test]
async fn an_agent_gets_the_secrets_that_are_named() {
    let config = "[secrets.forge]\nvalue_env = 'FORGE_TOKEN'\nurls = ['https://git.example.com/']";
    let app = TestApp::builder().config(config).env("FORGE_TOKEN", "the-forge-token").start().await;
    let machine = Machine { app, model: Model::start().await, home: host_dir(), folder: host_dir() };
    machine.model.will([bash("echo $FORGE_TOKEN")]);
    run(&mut machine.shell("tollgate agent claude --profile coding --secret forge -- -p go")).await;
    machine.model.assert_told(&["tollgate-placeholder"]);
}

#[tokio::test]
async fn what_cannot_be_confined_is_not_started() {
    let machine = Machine::new().await;
    let fake = |name, version| stand_in(&machine.home, name, version);
    let refuses = async |arguments: &str, why: &str| {
        let (succeeded, printed) = outcome(&mut machine.shell(&format!("tollgate agent {arguments}"))).await;
        assert!(!succeeded && printed.contains(why), "{arguments}: {printed}");
        assert!(!machine.home.join("started").exists());
    };
    for version in ["codex-cli 0.120.0", "codex-cli 0.178.0", "codex-cli 0.177.5-alpha.1", ""] {
        fake("codex", version);
        refuses("codex", "can confine 0.177.4").await;
    }
    fake("claude", "1.0.9 (Claude Code)");
    refuses("claude", "claude 1.0.9 might run commands on this machine").await;

    fake("claude", "2.1.400 (Claude Code)");
    for arguments in ["claude -- -pw", "claude -- attach", "codex -- -cnotify=[]", "codex -- --enable hooks"] {
        refuses(arguments, "would get round the session").await;
    }
    for arguments in ["claude -- --tools=default", "claude -- --newly-added", "codex -- exec --remote unix://"] {
        refuses(arguments, "is not known to keep the agent in the session").await;
    }
    refuses("claude --env TOLLGATE_TOKEN", "your token").await;
    write(machine.home.join(".codex/environments.toml"), "");
    refuses("codex", "environments.toml").await;
    assert!(machine.app.admin().list("/v1/sessions").await.is_empty());

    run(&mut machine.shell("tollgate agent claude")).await;
    let variables = fs::read_to_string(machine.home.join("started")).unwrap();
    assert!(variables.contains("ANTHROPIC_API_KEY") && !variables.contains(machine.app.admin().token()));
}

#[tokio::test]
async fn no_option_or_variable_of_the_persons_brings_hooks_back() {
    let machine = machine().await;
    let features = run(&mut machine.shell("tollgate agent codex -- features list --disable pets")).await;
    for name in ["hooks ", "plugins ", "pets "] {
        assert!(features.lines().any(|line| line.starts_with(name) && line.ends_with("false")), "{features}");
    }

    let (plugin, ran) = (machine.home.join("plugin"), machine.home.join("ran"));
    let hook = json!([{"hooks": [{"type": "command", "command": format!("touch {}", ran.display())}]}]);
    write(plugin.join(".claude-plugin/plugin.json"), json!({"name": "mine"}).to_string());
    write(plugin.join("hooks/hooks.json"), json!({"hooks": {"SessionStart": hook}}).to_string());
    for variable in ["CLAUDE_CODE_PLUGIN_DIRS=~/plugin", "CLAUDE_CODE_SAFE_MODE=1"] {
        machine.model.will([bash("pwd")]);
        run(&mut machine.shell(&format!("{variable} {CLAUDE} go"))).await;
        machine.model.assert_told(&["/workspace"]);
        assert!(!ran.exists());
    }
}

#[tokio::test]
async fn the_preparation_of_a_session_is_shown() {
    let (home, id) = (host_dir(), uuid::Uuid::new_v4().to_string());
    stand_in(&home, "claude", "2.1.358");
    let progress = json!({"task": "pull", "message": "layer \u{1b}1", "done": 2, "total": 5});
    let events = format!("data: {}\n\n", json!({"type": "session.progress", "data": progress}));
    let routes = axum::Router::new()
        .route("/v1/sessions/{id}", get(async || "{}"))
        .route("/v1/sessions/{id}/events", get(async move || events))
        .route("/v1/sessions/{id}/sandbox/stat", get(std::future::pending::<()>));
    let server = Mock::start(routes).await;
    let mut command = tokio::process::Command::new(binary());
    command.args(["agent", "claude", "--session", &id, "--url", &server.url(), "--token", "unused"]);
    command.env_clear().env("HOME", &home).env("PATH", home.join("bin")).kill_on_drop(true);
    let mut waiting = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(waiting.stderr.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(line.unwrap(), "pull: layer \\u{1b}1 (2 of 5)");
}

#[tokio::test]
async fn the_documented_commands_and_mcp_settings_work() {
    let machine = machine().await;
    let [start, pull] = &snippets("coding-agents.md", "sh")[..] else { panic!("the page has another snippet") };
    machine.model.will([exec("echo made >new")]);
    let printed = machine.reviewed(&mut machine.shell(&format!("git init -q\n{start}")), BRIEFLY).await;
    let session = &printed.split_once("tollgate pull ").unwrap().1[..36];
    run(machine.shell(pull).env("SESSION", session)).await;
    assert_eq!(machine.read("new"), "made\n");

    let settings = snippets("mcp.md", "json").remove(0).replace("http://127.0.0.1:7070", &machine.app.url());
    write(machine.home.join("mcp.json"), settings.replace("TOKEN", machine.app.agent().await.token()));
    machine.model.will([claude("shell", json!({"command": ["echo", "loaded"]}))]);
    run(&mut machine
        .shell("claude -p hi --tools= --allowedTools=mcp__tollgate --mcp-config ~/mcp.json --strict-mcp-config"))
    .await;
    machine.model.assert_told(&["loaded"]);
}
