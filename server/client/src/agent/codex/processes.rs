//! The executor's `process/` methods, as calls of `exec_command` and `write_stdin`.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::executor::{Answer, Executor, UnknownMethod};
use crate::remote_client::text;

/// How long the first call follows a command. One that the sandbox stops within it can be offered wider rights.
const FIRST_YIELD_MS: u64 = 3000;
/// The same for a process that takes input, and how long a call that types into one waits for its echo.
const TYPED_YIELD_MS: u64 = 100;
/// Later output is fetched less and less often, since each fetch is a call in the timeline.
const LONGEST_LINGER: Duration = Duration::from_secs(5);
/// How many pieces of output are kept for a Codex that lost its connection.
const KEPT_CHUNKS: usize = 64;
const KILLED: i32 = 137;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Start {
    process_id: String,
    argv: Vec<String>,
    cwd: Value,
    tty: bool,
    #[serde(default)]
    pipe_stdin: bool,
    #[serde(default)]
    metadata: Value,
    #[serde(default)]
    env: Value,
}

/// Text to type, and who waits to hear that it has been.
type Input = (String, oneshot::Sender<()>);

pub(super) struct Process {
    id: String,
    stream: &'static str,
    cancel: CancellationToken,
    input: mpsc::UnboundedSender<Input>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    last_seq: u64,
    chunks: VecDeque<Value>,
    exit_code: Option<i32>,
}

impl Executor {
    /// Answers `process/start` once the command has been decided and has run for a moment, and follows it to its end.
    pub(super) async fn run_process(&self, request_id: &Value, params: &Value) {
        let start = match Start::deserialize(params) {
            Ok(start) => start,
            Err(error) => return self.answer(request_id, Err(error.into())),
        };
        let (input, typed) = mpsc::unbounded_channel();
        let process = Arc::new(Process {
            id: start.process_id.clone(),
            stream: if start.tty { "pty" } else { "stdout" },
            cancel: self.bridge.ending.child_token(),
            input,
            history: Default::default(),
        });
        self.processes.lock().insert(process.id.clone(), process.clone());
        let first = self.first_call(&start, &process.cancel).await;
        // A refusal is given as output, which the model reads as it is. Codex would wrap an error in layers of quotes.
        self.answer(request_id, Ok(json!({"processId": process.id, "sandboxType": "none"})));
        self.print(&process, &std::mem::take(&mut *self.unheard.lock()).concat());
        let ended = match first {
            Ok((session, answer)) => self.follow(&process, session, answer, typed).await,
            Err(error) => Err(error),
        };
        let exit_code = ended.unwrap_or_else(|error| {
            self.print(&process, &format!("Tollgate: {error:#}\n"));
            1
        });
        let (folder, workspace) = (self.folder.to_string_lossy(), self.bridge.session().cwd);
        if folder != workspace && start.argv.iter().any(|word| word.contains(&*folder)) {
            self.print(&process, &format!("\n[Inside a command, {folder} is {workspace}. Prefer relative paths.]\n"));
        }
        self.close(&process, exit_code);
    }

    /// Codex's variables are not passed on, and nor is its wish for a login shell, which would reset the session's `PATH`.
    async fn first_call(&self, start: &Start, cancel: &CancellationToken) -> anyhow::Result<(Uuid, Answer)> {
        if let Some(thread) = start.env["CODEX_SESSION_ID"].as_str().or(start.metadata["threadId"].as_str()) {
            self.enter(thread).await?;
        }
        let (shell, script) = match &start.argv[..] {
            [shell, flag, script] if shell.ends_with("sh") && matches!(flag.as_str(), "-c" | "-lc") => {
                (Some(shell).filter(|shell| !shell.ends_with("/bash")), script.clone())
            }
            words => (None, shlex::try_join(words.iter().map(String::as_str))?),
        };
        let arguments = json!({
            "cmd": script,
            "shell": shell,
            "workdir": self.path_of(&start.cwd)?,
            "tty": start.tty,
            "stdin": start.pipe_stdin && !start.tty,
            "yield_time_ms": if start.tty || start.pipe_stdin { TYPED_YIELD_MS } else { FIRST_YIELD_MS },
        });
        let session = self.bridge.session().id;
        Ok((session, self.call(session, "exec_command", arguments, cancel).await?))
    }

    /// Passes output one way and input the other, and gives the exit code.
    async fn follow(
        &self,
        process: &Process,
        session: Uuid,
        first: Answer,
        mut typed: mpsc::UnboundedReceiver<Input>,
    ) -> anyhow::Result<i32> {
        self.print(process, &first.output);
        let Some(terminal) = first.session_id else { return Ok(first.exit_code.unwrap_or(i32::from(!first.success))) };
        let (remote, path) = (&self.bridge.remote, format!("sessions/{session}/terminals/{terminal}"));
        let mut last_input = Instant::now();
        loop {
            let linger = (last_input.elapsed() / 4).min(LONGEST_LINGER).as_millis();
            let watch = remote.request(Method::GET, &format!("{path}?wait=20&linger_ms={linger}"));
            let input = tokio::select! {
                () = process.cancel.cancelled() => return remote.delete(&path).await.map(|()| KILLED),
                input = typed.recv() => input,
                state = remote.send(watch.timeout(Duration::from_secs(60))) => {
                    let state = state.context("the process is gone, as after a restart of the server")?;
                    if state["ended"] == false && state["unread_bytes"] == 0 {
                        continue;
                    }
                    None
                }
            };
            let (chars, waiter) = input.unzip();
            let wait = if chars.is_some() { TYPED_YIELD_MS } else { 0 };
            let arguments = json!({"session_id": terminal, "chars": chars, "yield_time_ms": wait});
            let answer = self.call(session, "write_stdin", arguments, &process.cancel).await?;
            self.print(process, &answer.output);
            if let Some(waiter) = waiter {
                last_input = Instant::now();
                let _ = waiter.send(());
            }
            match answer {
                Answer { exit_code: Some(code), .. } => return Ok(code),
                // Input may be refused, and the process goes on. Output that cannot be fetched ends it.
                Answer { session_id: None, .. } if chars.is_none() => {
                    return remote.delete(&path).await.map(|()| KILLED);
                }
                _ => {}
            }
        }
    }

    fn print(&self, process: &Process, output: &str) {
        if output.is_empty() {
            return;
        }
        let mut history = process.history.lock();
        history.last_seq += 1;
        let (seq, chunk) = (history.last_seq, BASE64_STANDARD.encode(output));
        let chunk = json!({"processId": process.id, "seq": seq, "stream": process.stream, "chunk": chunk});
        self.send(json!({"method": "process/output", "params": chunk}));
        history.chunks.push_back(chunk);
        if history.chunks.len() > KEPT_CHUNKS {
            history.chunks.pop_front();
        }
    }

    fn close(&self, process: &Process, exit_code: i32) {
        let mut history = process.history.lock();
        (history.exit_code, history.last_seq) = (Some(exit_code), history.last_seq + 2);
        let (id, seq) = (&process.id, history.last_seq);
        let exited = json!({"processId": id, "seq": seq - 1, "exitCode": exit_code, "sandboxDenied": false});
        self.send(json!({"method": "process/exited", "params": exited}));
        self.send(json!({"method": "process/closed", "params": {"processId": id, "seq": seq}}));
    }

    pub(super) async fn process_request(&self, method: &str, params: &Value) -> anyhow::Result<Value> {
        let id = text(&params["processId"]);
        let process = self.processes.lock().get(id).cloned();
        match (method, process) {
            ("process/terminate", None) => Ok(json!({"running": false})),
            ("process/terminate", Some(process)) => {
                let is_running = process.history.lock().exit_code.is_none();
                process.cancel.cancel();
                if !is_running {
                    self.processes.lock().remove(id);
                }
                Ok(json!({"running": is_running}))
            }
            ("process/write", None) => Ok(json!({"status": "unknownProcess"})),
            ("process/write", Some(process)) => {
                let chars = String::from_utf8(BASE64_STANDARD.decode(text(&params["chunk"]))?)?;
                Ok(json!({"status": if process.type_in(chars).await { "accepted" } else { "stdinClosed" }}))
            }
            ("process/signal", Some(process)) => {
                process.type_in("\u{3}".into()).await;
                Ok(json!({}))
            }
            ("process/read", Some(process)) => {
                let (history, after) = (process.history.lock(), params["afterSeq"].as_u64());
                let chunks: Vec<_> = history.chunks.iter().filter(|chunk| chunk["seq"].as_u64() > after).collect();
                let (has_ended, exit_code) = (history.exit_code.is_some(), history.exit_code);
                Ok(json!({
                    "chunks": chunks, "nextSeq": history.last_seq + 1, "exited": has_ended, "closed": has_ended,
                    "exitCode": exit_code, "failure": null, "sandboxDenied": false,
                }))
            }
            ("process/signal" | "process/read", None) => bail!("there is no process {id}"),
            _ => Err(UnknownMethod(method.to_owned()).into()),
        }
    }
}

impl Process {
    /// Waits until the text has been decided and typed. False if the process had ended.
    async fn type_in(&self, chars: String) -> bool {
        let (waiter, typed) = oneshot::channel();
        self.input.send((chars, waiter)).is_ok() && typed.await.is_ok()
    }
}
