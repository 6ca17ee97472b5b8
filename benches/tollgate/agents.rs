//! A command through the executor that Codex is given, against Codex's own; and `grep` against ripgrep.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use futures_util::{SinkExt, StreamExt, TryStreamExt, future::ready};
use tokio::process::Command;
use tokio_tungstenite::tungstenite::Message;
use tollgate_testkit::{Duration, TestApp, binary, eventually, host_dir, json};

use crate::{
    executor::Executor,
    measure::{Scale, Table, in_turns, median, server},
    peers,
};

/// Stands in for Codex: it says where its executor is, and waits for its input to end.
const STAND_IN: &str = r#"#!/bin/sh
case "$*" in
--version) echo codex-cli 0.177.4 ;;
*mcp\ list*) echo [] ;;
*) echo "$CODEX_EXEC_SERVER_URL" >"$HOME/url"; cat ;;
esac
"#;

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (codex, app, runs) = (peers::codex_binary().await?, server().await, scale.pick(300, 5));
    let mut table = Table::new("A command from Codex");
    let baseline = time_commands(Executor::of_codex(&codex).await?, &host_dir(), runs).await;
    table.time(
        "`true`, from its start to its end",
        through_tollgate(&app, runs).await?,
        "exec-server, sandboxed",
        baseline,
    );
    table.print();
    search(&app, scale).await;
    Ok(())
}

async fn time_commands(mut executor: Executor, folder: &Path, runs: usize) -> Duration {
    median(runs, async || executor.run(folder, "/bin/true").await.expect("a command that succeeds")).await
}

async fn through_tollgate(app: &TestApp, runs: usize) -> anyhow::Result<Duration> {
    let (home, folder) = (host_dir(), host_dir());
    fs::write(home.join("codex"), STAND_IN)?;
    fs::set_permissions(home.join("codex"), fs::Permissions::from_mode(0o755))?;
    let mut command = Command::new(binary());
    command.args(["agent", "codex", "--profile", "coding"]).current_dir(&folder).env_clear().env("HOME", &home);
    command.env("PATH", format!("{}:/usr/bin:/bin", home.display()));
    command.env("TOLLGATE_URL", app.url()).env("TOLLGATE_TOKEN", app.agent().await.token());
    let mut agent = command.stdin(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let written = async || fs::read_to_string(home.join("url")).ok().filter(|url| url.ends_with('\n'));
    let url = eventually("the executor's address", written).await;
    let (requests, replies) = tokio_tungstenite::connect_async_with_config(url.trim(), None, true).await?.0.split();
    let requests = requests.with(|line: String| ready(anyhow::Ok(Message::text(line))));
    let replies = replies.map_ok(|message| message.to_string()).err_into();
    let time = time_commands(Executor::connect(Box::pin(requests), Box::pin(replies)).await?, &folder, runs).await;
    agent.wait().await?;
    Ok(time)
}

async fn search(app: &TestApp, scale: Scale) {
    let (files, runs) = (scale.pick(50_000, 500), scale.pick(15, 2));
    let script = format!(
        r#"git init -q; echo '*.o' >.gitignore; seq -f 'src/package_%.0f' 0 {} | xargs mkdir -p
        awk 'BEGIN {{ for (n = 0; n < {files}; n++) {{
            file = "src/package_" int(n / 50) "/module_" n ".rs"
            for (line = 0; line < 60; line++) print "    let value_" line " = compute(input_" n ", " line ");" >file
            close(file)
        }} }}'"#,
        files / 50
    );
    let (session, folder) = (app.unasked_session().await, host_dir());
    session.stdout(&script).await;
    tollgate_testkit::run(Command::new("sh").args(["-c", &script]).current_dir(&folder)).await;
    let mut table = Table::new(format!("grep in {files} files"));
    for (pattern, mode, option) in
        [("input_417,", "files_with_matches", "-l"), (r"value_5\d = \w+\(input_41,", "content", "-n")]
    {
        let arguments = json!({"pattern": pattern, "output_mode": mode});
        let grep = async || assert!(session.tool("grep", arguments.clone()).await.output().contains("module_41"));
        let mut ripgrep = Command::new("rg");
        ripgrep.args([option, pattern, "."]).current_dir(&folder);
        let (ours, theirs) = in_turns(runs, grep, async || tollgate_testkit::run(&mut ripgrep).await).await;
        table.time(format!("`{pattern}`, {mode}"), ours, "rg", theirs);
    }
    table.print();
}
