//! The MCP server and the hook that Claude Code calls on loopback.
//!
//! The server's own endpoint would need a token. This one also adds the turn, and holds a call open through a restart.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse::Event},
    routing::post,
};
use futures_util::stream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{agent::bridge::Bridge, remote_client::text};

const REVISION: &str = "2025-11-25";
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// The tools that take the place of Claude Code's own.
const ADDED: &str = "bash,read,write,edit,glob,grep";
/// Tools that do the same in Codex's way, and one that would ask a reviewer what is for the person at the terminal.
const HIDDEN: [&str; 7] =
    ["shell", "shell_command", "apply_patch", "list_dir", "file_search", "view_image", "request_user_input"];

struct Server {
    bridge: Arc<Bridge>,
    /// The calls in progress, by their request's id.
    calls: Mutex<HashMap<Value, CancellationToken>>,
}

pub(super) fn routes(bridge: Arc<Bridge>) -> Router {
    let routes = Router::new().route("/mcp", post(message)).route("/turn", post(turn));
    routes.layer(DefaultBodyLimit::disable()).with_state(Arc::new(Server { bridge, calls: Default::default() }))
}

/// The hook for each message from the person.
async fn turn(State(server): State<Arc<Server>>, Json(event): Json<Value>) -> Json<Value> {
    server.bridge.next_turn();
    Json(match server.bridge.enter(text(&event["session_id"])).await {
        Ok(()) => json!({}),
        Err(error) => json!({"decision": "block", "reason": format!("Tollgate: {error:#}")}),
    })
}

async fn message(State(server): State<Arc<Server>>, Json(mut message): Json<Value>) -> Response {
    let id = message["id"].clone();
    let answer = match text(&message["method"]) {
        "notifications/cancelled" => {
            if let Some(call) = server.calls.lock().get(&message["params"]["requestId"]) {
                call.cancel();
            }
            return StatusCode::ACCEPTED.into_response();
        }
        _ if id.is_null() => return StatusCode::ACCEPTED.into_response(),
        "tools/call" => return call(server, id, message["params"].take()),
        "tools/list" => list(&server.bridge).await.map_err(|error| (-32603, format!("{error:#}"))),
        "initialize" => Ok(json!({
            "protocolVersion": REVISION,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tollgate", "version": env!("CARGO_PKG_VERSION")},
        })),
        "ping" => Ok(json!({})),
        other => Err((-32601, format!("there is no method {other}"))),
    };
    Json(match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err((code, message)) => json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}),
    })
    .into_response()
}

async fn list(bridge: &Bridge) -> anyhow::Result<Value> {
    let listed = bridge.remote.get(&format!("sessions/{}/tools?dialect=mcp&with={ADDED}", bridge.session().id)).await?;
    let tools = listed["data"].as_array().into_iter().flatten().filter(|tool| !HIDDEN.contains(&text(&tool["name"])));
    Ok(json!({"tools": tools.collect::<Vec<_>>()}))
}

/// Answers with a stream: progress for as long as the call takes, and then its result.
fn call(server: Arc<Server>, id: Value, mut params: Value) -> Response {
    let (sender, mut messages) = mpsc::unbounded_channel();
    let cancel = server.bridge.ending.child_token();
    server.calls.lock().insert(id.clone(), cancel.clone());
    server.bridge.tasks.clone().spawn(async move {
        let (arguments, state) = (params["arguments"].take(), Mutex::new("Running".to_owned()));
        let request = ("tollgate.mcp_call", text(&params["name"]), arguments);
        let waiting = |line: &str| line.clone_into(&mut state.lock());
        let report = async {
            let (token, mut count) = (&params["_meta"]["progressToken"], 0);
            loop {
                tokio::time::sleep(if count < 3 { Duration::from_secs(1) } else { PROGRESS_EVERY }).await;
                count += 1;
                if !token.is_null() {
                    let progress = json!({"progressToken": token, "progress": count, "message": *state.lock()});
                    let _ =
                        sender.send(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress}));
                }
            }
        };
        let item = tokio::select! {
            item = server.bridge.call(server.bridge.session().id, request, &cancel, waiting) => item,
            never = report => never,
        };
        let failed =
            |error| json!({"content": [{"type": "text", "text": format!("Tollgate: {error:#}")}], "isError": true});
        let _ = sender.send(json!({"jsonrpc": "2.0", "id": id, "result": item.unwrap_or_else(failed)}));
        server.calls.lock().remove(&id);
    });
    let event = |message: Value| Ok::<_, Infallible>(Event::default().data(message.to_string()));
    let events = stream::poll_fn(move |context| messages.poll_recv(context).map(|message| message.map(event)));
    Sse::new(events).keep_alive(Default::default()).into_response()
}
