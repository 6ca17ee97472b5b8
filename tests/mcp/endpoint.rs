//! Tollgate as an MCP server, on the wire: tasks, handles, cancellation and access.

use tollgate_testkit::{reqwest::Method, *};

use crate::support::*;

const MODERN: &str = "2026-07-28";

fn post(client: &Client, path: &str, message: Value) -> reqwest::RequestBuilder {
    client.request(Method::POST, path).header("accept", "application/json, text/event-stream").json(&message)
}

/// A request of the stateless revision, from a client that may support tasks.
fn modern(client: &Client, path: &str, method: &str, mut params: Value, tasks: bool) -> reqwest::RequestBuilder {
    let capabilities = if tasks { json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}) } else { json!({}) };
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    });
    let name = params["name"].as_str().or(params["taskId"].as_str()).map(str::to_owned);
    let request = post(client, path, json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
    let request = request.header("mcp-protocol-version", MODERN).header("mcp-method", method);
    name.into_iter().fold(request, |request, name| request.header("mcp-name", name))
}

async fn result(request: reqwest::RequestBuilder) -> Value {
    let mut answer = Reply::of(request).await.expect(200);
    assert!(answer["error"].is_null(), "{answer}");
    answer["result"].take()
}

fn touch(file: &str) -> Value {
    json!({"name": "shell", "arguments": {"command": ["touch", file]}})
}

async fn question(session: &Session) -> Value {
    eventually("a question", async || session.pending().await.pop()).await
}

#[tokio::test]
async fn a_call_that_waits_for_a_person_becomes_a_task_that_survives_a_restart() {
    let mut app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let ask = async |method, params| result(modern(&session.agent, &session.path("/mcp"), method, params, true)).await;
    let task = ask("tools/call", touch("made")).await;
    assert_eq!((&task["resultType"], &task["status"]), (&json!("task"), &json!("working")));
    let approval = question(&session).await;
    assert!(task["statusMessage"].as_str().unwrap().contains(approval["url"].as_str().unwrap()));

    app.restart().await;
    session.decide(&approval, "approved").await;
    let id = json!({"taskId": task["taskId"]});
    let done = eventually("the task", async || {
        Some(ask("tasks/get", id.clone()).await).filter(|task| task["status"] != "working")
    })
    .await;
    assert_eq!((&done["status"], &done["result"]["isError"]), (&json!("completed"), &json!(false)));
    assert!(session.read("made").await.is_some());

    let id = json!({"taskId": ask("tools/call", touch("other")).await["taskId"]});
    ask("tasks/cancel", id.clone()).await;
    wait_until("the cancellation", async || ask("tasks/get", id.clone()).await["status"] == "cancelled").await;
}

#[tokio::test]
async fn a_client_without_tasks_gets_a_handle_to_wait_on() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let ask =
        async |params| result(modern(&session.agent, &session.path("/mcp?wait=0"), "tools/call", params, false)).await;
    let pending = ask(touch("made")).await;
    assert!(pending["content"][0]["text"].as_str().unwrap().contains("wait_for_call"), "{pending}");
    assert_eq!(pending["structuredContent"]["message"], pending["content"][0]["text"]);
    assert_eq!(pending["structuredContent"]["approval_url"], question(&session).await["url"]);
    let wait = |seconds| json!({"name": "wait_for_call", "arguments": {"call_id": pending["structuredContent"]["call_id"], "seconds": seconds}});
    assert_eq!(ask(wait(0)).await["structuredContent"]["status"], "awaiting_approval");

    session.decide(&question(&session).await, "approved").await;
    assert!(ask(wait(50)).await["content"][0]["text"].as_str().unwrap().starts_with("Exit code: 0"));
}

#[tokio::test]
async fn closing_the_stream_cancels_a_call_of_the_stateless_revision() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let request =
        tokio::spawn(modern(&session.agent, &session.path("/mcp?wait=100"), "tools/call", touch("x"), false).send());
    let call_id = question(&session).await["call_id"].as_str().unwrap().to_owned();
    request.abort();
    wait_until("the cancellation", async || session.get(&call_id).await.status() == "cancelled").await;
}

#[tokio::test]
async fn an_earlier_revision_cancels_by_notification_and_not_by_disconnecting() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let path = session.path("/mcp?wait=100");
    let hello =
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let opened = Reply::of(post(
        &session.agent,
        &path,
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}),
    ))
    .await;
    let send = |message| {
        post(&session.agent, &path, message)
            .header("mcp-protocol-version", "2025-11-25")
            .header("mcp-session-id", &opened.headers["mcp-session-id"])
    };
    let abandon = async |id, file| {
        let request = tokio::spawn(
            send(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": touch(file)})).send(),
        );
        let approval = question(&session).await;
        request.abort();
        approval
    };

    let call_id = abandon(1, "cancelled").await["call_id"].as_str().unwrap().to_owned();
    Reply::of(send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})))
        .await
        .expect(202);
    wait_until("the cancellation", async || session.get(&call_id).await.status() == "cancelled").await;
    session.decide(&abandon(2, "kept").await, "approved").await;
    session.wait_for_file("kept").await;
}

#[tokio::test]
async fn a_token_has_one_standing_session_of_its_own() {
    let app = TestApp::builder().config("[defaults]\napproval_mode = 'never'").start().await;
    let (one, other) = (app.agent().await, app.agent().await);
    let call = async |client, params| result(modern(client, "/v1/mcp", "tools/call", params, false)).await;
    let cat = json!({"name": "shell", "arguments": {"command": ["cat", "mine"]}});
    tokio::join!(call(&one, touch("mine")), call(&one, touch("mine")));
    assert_eq!(call(&one, cat.clone()).await["isError"], false);
    assert_eq!(call(&other, cat.clone()).await["isError"], true);

    let sessions = one.list("/v1/sessions").await;
    assert_eq!(sessions.len(), 1);
    one.delete(&format!("/v1/sessions/{}", sessions[0]["id"].as_str().unwrap())).await;
    assert_eq!(call(&one, cat).await["isError"], true);
}

#[tokio::test]
async fn a_node_that_is_no_worker_has_a_standing_session_made_on_one() {
    let database = Postgres::shared().create_database();
    let start = |role| {
        let node = TestApp::builder().database(&database).args(["--role", role]);
        let node = node.env("TOLLGATE_ADMIN_TOKEN", "the-admin-token-of-a-throw-away-cluster");
        node.config("[defaults]\napproval_mode = 'never'").start()
    };
    let (front, _worker) = tokio::join!(start("api"), start("worker"));
    let agent = front.agent().await;
    let call = async |params| result(modern(&agent, "/v1/mcp", "tools/call", params, false)).await;
    tokio::join!(call(touch("one")), call(touch("two")));
    let cat = json!({"name": "shell", "arguments": {"command": ["cat", "one", "two"]}});
    assert_eq!(call(cat).await["isError"], false);
    assert_eq!(agent.list("/v1/sessions").await.len(), 1);
}

#[tokio::test]
async fn only_the_sessions_agent_gets_in_and_never_from_another_origin() {
    let (app, session) = serving("").await;
    let list = |client: &Client| modern(client, &session.path("/mcp"), "tools/list", json!({}), false);
    for (client, status) in
        [(app.anonymous(), 401), (app.agent().await, 404), (app.reviewer().await, 403), (session.agent.clone(), 200)]
    {
        Reply::of(list(&client)).await.expect(status);
    }
    Reply::of(list(&session.agent).header("origin", "https://example.com")).await.expect(403);
    Reply::of(list(&session.agent).header("origin", app.url())).await.expect(200);
}

#[tokio::test]
async fn one_tollgate_is_an_http_server_behind_another_and_its_changes_pass_through() {
    let (mut inner_app, inner) = serving("").await;
    let config = format!(
        "[mcp_servers.far]\nurl = '{}'\nbearer_token_env = 'FAR'\nstartup_timeout_sec = 100",
        inner.agent.url(&inner.path("/mcp"))
    );
    let app = TestApp::builder().config(config).env("FAR", inner.agent.token()).start().await;
    let session = app.unasked_session().await;
    let touch = json!({"command": ["touch", "far"]});
    assert_says(&session.tool("mcp__far__shell", touch.clone()).await, "completed", "Exit code: 0");
    assert!(inner.read("far").await.is_some());

    register(&inner, json!({"name": "added", "description": ""})).await.expect(200);
    wait_until("the new tool", async || !listed(&session, "mcp__far__added").await.is_empty()).await;
    inner_app.kill();
    assert_says(&session.tool("mcp__far__shell", touch.clone()).await, "failed", "the MCP server `far`");
    inner_app.restart().await;
    assert_says(&session.tool("mcp__far__shell", touch).await, "completed", "Exit code: 0");
}
