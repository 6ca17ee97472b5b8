//! A command through the executor that Codex is given, against Codex's own; and `grep` against ripgrep.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use anyhow::{Context, ensure};
use futures_util::{Sink, SinkExt, Stream, StreamExt, TryStreamExt, future::ready, sink, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, Command},
};
use tokio_tungstenite::tungstenite::Message;
use tollgate_testkit::{Duration, TestApp, Value, binary, eventually, host_dir, json, unique};

use crate::{
    measure::{Scale, Table, median, middle, server, timed},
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
    let baseline = through_codex(&codex, runs).await?;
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

/// The median time from `process/start` to `process/closed`, as Codex would send and see them.
async fn time_commands(
    requests: impl Sink<String, Error = anyhow::Error>,
    replies: impl Stream<Item = anyhow::Result<String>>,
    folder: &Path,
    is_sandboxed: bool,
    runs: usize,
) -> anyhow::Result<Duration> {
    let (mut requests, mut replies) = (Box::pin(requests), Box::pin(replies));
    let mut exchange = async |request: Value, is_last: fn(&Value) -> bool| {
        requests.send(request.to_string()).await?;
        while !request["id"].is_null() {
            let reply: Value = serde_json::from_str(&replies.next().await.context("the executor is gone")??)?;
            ensure!(reply["error"].is_null() && reply["params"]["exitCode"].as_i64().unwrap_or(0) == 0, "{reply}");
            if is_last(&reply) {
                break;
            }
        }
        anyhow::Ok(())
    };
    exchange(json!({"id": 0, "method": "initialize", "params": {"clientName": "benchmark"}}), |_| true).await?;
    exchange(json!({"method": "initialized", "params": {}}), |_| true).await?;
    let cwd = format!("file://{}", folder.display());
    let entry = |kind, access| json!({"path": {"type": "special", "value": {"kind": kind}}, "access": access});
    let entries = [entry("root", "read"), entry("project_roots", "write"), entry("slash_tmp", "write")];
    let permissions =
        json!({"type": "managed", "file_system": {"type": "restricted", "entries": entries}, "network": "restricted"});
    let sandbox =
        json!({"permissions": permissions, "cwd": cwd, "workspaceRoots": [cwd], "windowsSandboxLevel": "disabled"});
    let mut samples = Vec::new();
    for id in 1..=runs + runs / 10 {
        let params = json!({
            "processId": unique("p"), "argv": ["/bin/bash", "-c", "/bin/true"], "cwd": cwd, "env": {}, "tty": false,
            "arg0": null, "sandbox": is_sandboxed.then_some(&sandbox),
        });
        let (request, mut ended) = (json!({"id": id, "method": "process/start", "params": params}), Ok(()));
        samples
            .push(timed(async { ended = exchange(request, |reply| reply["method"] == "process/closed").await }).await);
        ended?;
    }
    Ok(middle(samples.split_off(runs / 10)))
}

/// In a network namespace of its own, so that it reports nothing.
async fn through_codex(codex: &Path, runs: usize) -> anyhow::Result<Duration> {
    let (folder, mut command) = (host_dir(), Command::new("unshare"));
    command.args(["--map-current-user", "--net"]).arg(codex).args(["exec-server", "--listen", "stdio"]);
    command.current_dir(&folder).env("CODEX_HOME", host_dir()).kill_on_drop(true);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (input, output) = server.stdin.take().zip(server.stdout.take()).context("its pipes")?;
    let requests = sink::unfold(input, async |mut input: ChildStdin, line: String| {
        input.write_all(format!("{line}\n").as_bytes()).await?;
        anyhow::Ok(input)
    });
    let replies = stream::try_unfold(BufReader::new(output).lines(), async |mut lines| {
        anyhow::Ok(lines.next_line().await?.map(|line| (line, lines)))
    });
    time_commands(requests, replies, &folder, true, runs).await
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
    let time = time_commands(requests, replies, &folder, false, runs).await;
    agent.wait().await?;
    time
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
        let ours = median(runs, async || {
            assert!(session.tool("grep", arguments.clone()).await.output().contains("module_41"))
        })
        .await;
        let mut ripgrep = Command::new("rg");
        ripgrep.args([option, pattern, "."]).current_dir(&folder);
        table.time(
            format!("`{pattern}`, {mode}"),
            ours,
            "rg",
            median(runs, async || tollgate_testkit::run(&mut ripgrep).await).await,
        );
    }
    table.print();
}
