//! Codex's executor protocol: JSON-RPC over a WebSocket.
//!
//! Codex believes that it works in the person's folder, so paths under that stand for the same ones in the workspace.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use axum::{
    Router,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
    routing::get,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use url::Url;
use uuid::Uuid;

use super::processes::Process;
use crate::{
    agent::bridge::Bridge,
    remote_client::{is_not_found, text},
};

const NOT_FOUND: i32 = -32004;
const UNKNOWN_METHOD: i32 = -32601;
const INTERNAL: i32 = -32603;
const MAX_MESSAGE_BYTES: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
#[error("Tollgate's executor has no method {0}; this version of Codex may be too new for it")]
pub(super) struct UnknownMethod(pub String);

/// What outlasts a connection, so that Codex can come back after losing one.
pub(super) struct Executor {
    pub bridge: Arc<Bridge>,
    pub folder: PathBuf,
    pub processes: Mutex<HashMap<String, Arc<Process>>>,
    /// Why edits failed. Codex tells its model only that they did, so these come with the next command's output.
    pub unheard: Mutex<Vec<String>>,
    id: Uuid,
    connection: Mutex<Option<mpsc::UnboundedSender<Value>>>,
    turn_ends: PathBuf,
    turn_ends_read: Mutex<u64>,
    /// The thread that the person talks to. Sub-agents, and the thread that makes up a title, have turns of their own.
    main_thread: Mutex<Option<String>>,
}

/// The answer to a `tollgate.program_call`.
#[derive(Deserialize)]
pub(super) struct Answer {
    pub output: String,
    pub success: bool,
    pub exit_code: Option<i32>,
    /// Names the process while it runs.
    pub session_id: Option<u32>,
}

impl Executor {
    /// `turn_ends` is the file to which Codex adds a line after each turn.
    pub fn start(bridge: Arc<Bridge>, folder: PathBuf, turn_ends: PathBuf) -> Router {
        bridge.next_turn();
        let executor = Arc::new(Self {
            bridge,
            folder,
            processes: Default::default(),
            unheard: Default::default(),
            id: Uuid::new_v4(),
            connection: Default::default(),
            turn_ends,
            turn_ends_read: Default::default(),
            main_thread: Default::default(),
        });
        let last = executor.clone();
        executor.bridge.tasks.spawn(async move {
            // A conversation that ran no command is named only there.
            last.bridge.ending.cancelled().await;
            last.follow_turns().await;
        });
        Router::new().route("/", get(connect)).with_state(executor)
    }

    pub fn send(&self, message: Value) {
        if let Some(connection) = &*self.connection.lock() {
            let _ = connection.send(message);
        }
    }

    /// The session's path for one of Codex's `file:` URLs.
    pub fn path_of(&self, url: &Value) -> anyhow::Result<String> {
        let path = Url::parse(text(url)).ok().and_then(|url| url.to_file_path().ok());
        let path = path.with_context(|| format!("{url} is not a file: URL"))?;
        let path = moved(&path, &self.folder, self.bridge.session().cwd.as_ref());
        path.into_os_string().into_string().map_err(|path| anyhow!("{path:?} is not UTF-8"))
    }

    /// The reverse of [`Self::path_of`].
    pub fn url_of(&self, path: &str) -> Value {
        let path = moved(path.as_ref(), self.bridge.session().cwd.as_ref(), &self.folder);
        json!(Url::from_file_path(path).ok().map(String::from))
    }

    pub async fn call(
        &self,
        session: Uuid,
        tool: &str,
        arguments: Value,
        cancel: &CancellationToken,
    ) -> anyhow::Result<Answer> {
        self.follow_turns().await;
        let item = self.bridge.call(session, ("tollgate.program_call", tool, arguments), cancel, |_| {}).await?;
        Ok(serde_json::from_value(item)?)
    }

    /// Goes on in the session of the conversation that a command comes from.
    pub async fn enter(&self, main_thread: &str) -> anyhow::Result<()> {
        self.follow_turns().await;
        if self.main_thread.lock().replace(main_thread.to_owned()).is_some_and(|earlier| earlier != main_thread) {
            self.bridge.next_turn();
        }
        self.bridge.enter(main_thread).await
    }

    async fn follow_turns(&self) {
        let mut added = String::new();
        if let Ok(mut file) = File::open(&self.turn_ends) {
            let mut read = self.turn_ends_read.lock();
            let _ = file.seek(SeekFrom::Start(*read)).and_then(|_| file.read_to_string(&mut added));
            added.truncate(added.rfind('\n').map_or(0, |end| end + 1));
            *read += added.len() as u64;
        }
        for end in added.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let thread = text(&end["thread-id"]);
            if self.main_thread.lock().as_deref().is_none_or(|main| main == thread) {
                self.bridge.next_turn();
            }
            let _ = self.bridge.remember(thread).await;
        }
    }

    async fn handle(self: Arc<Self>, request: Value) {
        let (id, method, params) = (&request["id"], text(&request["method"]), &request["params"]);
        let answer = match method {
            _ if id.is_null() => return,
            "process/start" => return self.run_process(id, params).await,
            "initialize" => Ok(json!({"sessionId": self.id, "environmentInfo": self.info()})),
            "environment/info" => Ok(self.info()),
            "environment/status" => Ok(json!({"status": "ready"})),
            // A session holds none of Codex's configuration, and so no MCP servers.
            "environmentConfig/read" => {
                let none = json!({"layers": [], "cloudInsertionIndex": 0});
                Ok(json!({"codexHomeDir": "file:///nonexistent", "config": none, "requirements": none}))
            }
            _ if method.starts_with("process/") => self.process_request(method, params).await,
            _ => self.file_request(method, params).await,
        };
        self.answer(id, answer);
    }

    pub fn answer(&self, id: &Value, answer: anyhow::Result<Value>) {
        self.send(match answer {
            Ok(result) => json!({"id": id, "result": result}),
            Err(error) => json!({"id": id, "error": rpc_error(&error)}),
        });
    }

    fn info(&self) -> Value {
        json!({
            "shell": {"name": "bash", "path": "/bin/bash"},
            "cwd": self.url_of(&self.bridge.session().cwd),
            "platformOs": "linux",
        })
    }
}

pub(super) fn rpc_error(error: &anyhow::Error) -> Value {
    let code = match error {
        _ if is_not_found(error) => NOT_FOUND,
        _ if error.is::<UnknownMethod>() => UNKNOWN_METHOD,
        _ => INTERNAL,
    };
    json!({"code": code, "message": format!("{error:#}")})
}

fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.to_owned(), |rest| to.join(rest).components().collect())
}

async fn connect(State(executor): State<Arc<Executor>>, upgrade: WebSocketUpgrade) -> Response {
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    upgrade.on_upgrade(|socket| converse(executor, socket))
}

async fn converse(executor: Arc<Executor>, socket: WebSocket) {
    let (sender, mut outgoing) = mpsc::unbounded_channel::<Value>();
    *executor.connection.lock() = Some(sender);
    let (sink, mut incoming) = socket.split();
    // Messages that are ready together, as are all of a short command's, go out in one write.
    let messages = stream::poll_fn(move |context| outgoing.poll_recv(context));
    let write = messages.map(|message| Ok(Message::text(message.to_string()))).forward(sink);
    let read = async {
        while let Some(Ok(message)) = incoming.next().await {
            if let Ok(request) = serde_json::from_slice(&message.into_data()) {
                executor.bridge.tasks.spawn(executor.clone().handle(request));
            }
        }
    };
    tokio::select! {
        _ = write => {}
        () = read => {}
    }
}
