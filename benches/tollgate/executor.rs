//! A client of the protocol in which Codex talks to its executor, be that Codex's own or Tollgate's.

use std::{collections::BTreeMap, path::Path, pin::Pin, process::Stdio};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{Sink, SinkExt, Stream, StreamExt, sink, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, Command},
};
use tollgate_testkit::{Value, host_dir, json, unique};

use crate::peers::VARIABLES;

type Requests = Pin<Box<dyn Sink<String, Error = anyhow::Error>>>;
type Replies = Pin<Box<dyn Stream<Item = anyhow::Result<String>>>>;

pub struct Executor {
    requests: Requests,
    replies: Replies,
    last_id: u64,
    /// Codex's own executor, which is asked to use its sandbox.
    server: Option<Child>,
}

impl Executor {
    pub async fn connect(requests: Requests, replies: Replies) -> anyhow::Result<Self> {
        let mut executor = Self { requests, replies, last_id: 0, server: None };
        executor.exchange("initialize", json!({"clientName": "benchmark"}), |_| true).await?;
        executor.requests.send(json!({"method": "initialized", "params": {}}).to_string()).await?;
        Ok(executor)
    }

    /// Starts `codex exec-server`, in a network namespace of its own so that it reports nothing.
    pub async fn of_codex(codex: &Path) -> anyhow::Result<Self> {
        let mut command = Command::new("unshare");
        command.args(["--map-current-user", "--net"]).arg(codex).args(["exec-server", "--listen", "stdio"]);
        command.current_dir(host_dir()).env("CODEX_HOME", host_dir()).kill_on_drop(true);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = server.stdin.take().zip(server.stdout.take()).context("its pipes")?;
        let requests = sink::unfold(input, async |mut input: ChildStdin, line: String| {
            input.write_all(format!("{line}\n").as_bytes()).await?;
            anyhow::Ok(input)
        });
        let replies = stream::try_unfold(BufReader::new(output).lines(), async |mut lines| {
            anyhow::Ok(lines.next_line().await?.map(|line| (line, lines)))
        });
        Ok(Self { server: Some(server), ..Self::connect(Box::pin(requests), Box::pin(replies)).await? })
    }

    /// Runs a script from `process/start` to `process/closed`, and checks that it succeeds.
    pub async fn run(&mut self, folder: &Path, script: &str) -> anyhow::Result<()> {
        let params = json!({
            "processId": unique("p"), "argv": ["/bin/bash", "-c", script], "cwd": url(folder), "tty": false,
            "env": BTreeMap::from(VARIABLES), "arg0": null,
            "sandbox": self.server.as_ref().map(|_| sandbox(folder)),
        });
        self.exchange("process/start", params, |reply| reply["method"] == "process/closed").await
    }

    /// Writes a whole file, which is how Codex applies a patch.
    pub async fn write(&mut self, folder: &Path, path: &str, text: &str) -> anyhow::Result<()> {
        let (path, data) = (url(&folder.join(path)), BASE64_STANDARD.encode(text));
        let params =
            json!({"path": path, "dataBase64": data, "sandbox": self.server.as_ref().map(|_| sandbox(folder))});
        self.exchange("fs/writeFile", params, |reply| !reply["id"].is_null()).await
    }

    async fn exchange(&mut self, method: &str, params: Value, is_last: fn(&Value) -> bool) -> anyhow::Result<()> {
        self.last_id += 1;
        self.requests.send(json!({"id": self.last_id, "method": method, "params": params}).to_string()).await?;
        loop {
            let reply: Value = serde_json::from_str(&self.replies.next().await.context("the executor is gone")??)?;
            let has_failed = !reply["error"].is_null() || reply["params"]["exitCode"].as_i64().unwrap_or(0) != 0;
            ensure!(!has_failed, "{params}: {reply}");
            if is_last(&reply) {
                return Ok(());
            }
        }
    }
}

fn url(path: &Path) -> String {
    format!("file://{}", path.display())
}

/// Codex's default sandbox: it reads everything, and writes `folder` and `/tmp`.
fn sandbox(folder: &Path) -> Value {
    let entry = |kind, access| json!({"path": {"type": "special", "value": {"kind": kind}}, "access": access});
    let entries = [entry("root", "read"), entry("project_roots", "write"), entry("slash_tmp", "write")];
    let permissions =
        json!({"type": "managed", "file_system": {"type": "restricted", "entries": entries}, "network": "restricted"});
    let cwd = url(folder);
    json!({"permissions": permissions, "cwd": cwd, "workspaceRoots": [cwd], "windowsSandboxLevel": "disabled"})
}
