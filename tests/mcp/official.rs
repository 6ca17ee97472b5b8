//! The protocol's own servers behind Tollgate, and its own clients and conformance suite in front.

use std::path::PathBuf;

use axum::{Json, Router, extract::Request, routing::post};
use tokio::process::Command;
use tollgate_testkit::*;

use crate::support::*;

fn entry_point(package: &str) -> PathBuf {
    node_modules().join("@modelcontextprotocol").join(package).join("dist/index.js")
}

fn node_server(name: &str, package: &str, argument: &str, settings: &str) -> String {
    let command = json!(["node", entry_point(package), argument]);
    format!(
        "[mcp_servers.{name}]\ncommand = {command}\nreadable_roots = [{:?}]\nstartup_timeout_sec = 100\n{settings}\n",
        node_modules()
    )
}

#[tokio::test]
async fn server_everything_works_behind_tollgate() {
    let (_app, session) = serving(&node_server("all", "server-everything", "stdio", "")).await;
    assert_says(&session.tool("mcp__all__get-sum", json!({"a": 2, "b": 3})).await, "completed", "is 5");
    let image = session.tool("mcp__all__get-tiny-image", json!({})).await;
    assert!(image["item"]["output"][1]["image_url"].as_str().unwrap().starts_with("data:image/png;base64,"));
    let weather = session.tool("mcp__all__get-structured-content", json!({"location": "Chicago"})).await;
    assert_eq!(parsed(&weather), weather["result"]["structured_content"]);
    let uri = parsed(&session.tool("list_mcp_resources", json!({})).await)["resources"][0]["uri"].take();
    assert_eq!(
        parsed(&session.tool("read_mcp_resource", json!({"server": "all", "uri": uri})).await)["contents"][0]["uri"],
        uri
    );
}

#[tokio::test]
async fn server_filesystem_reads_unasked_and_writes_once_approved() {
    let folder = host_dir();
    let config = node_server(
        "fs",
        "server-filesystem",
        folder.to_str().unwrap(),
        &format!("folder = {folder:?}\ntrusted = true"),
    );
    let app = TestApp::builder().config(config).start().await;
    let session = app.session(json!({})).await;
    let path = folder.join("note");

    let (call, approval) =
        session.ask(function_call("mcp__fs__write_file", json!({"path": path, "content": "hello"}))).await;
    assert!(!path.exists());
    session.decide(&approval, "approved").await;
    assert_says(&session.finish(&call).await, "completed", "Successfully wrote");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "hello");
    assert_eq!(session.tool("mcp__fs__read_text_file", json!({"path": path})).await.output(), "hello");

    std::fs::copy(repo_root().join("docs/console.png"), folder.join("a.png")).unwrap();
    let image = session.tool("mcp__fs__read_media_file", json!({"path": folder.join("a.png")})).await;
    let kinds: Vec<_> = image["item"]["output"].as_array().unwrap().iter().map(|block| &block["type"]).collect();
    assert_eq!(kinds, ["input_image"]);
}

/// The client makes a file when it gets a handle, and only then is its call approved.
async fn drive(client: &mut Command) {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let got_handle = host_dir().join("pending");
    client.arg(session.agent.url(&session.path("/mcp?wait=2"))).arg(session.agent.token()).arg(&got_handle);
    let approve = async {
        wait_until("the client to get a handle", async || got_handle.exists()).await;
        session.decide(&session.pending().await[0], "approved").await;
    };
    let (printed, ()) = tokio::join!(run(client), approve);
    let seen: Value = serde_json::from_str(&printed).unwrap();
    assert!(seen["tools"].as_array().unwrap().contains(&json!("apply_patch")), "{seen}");
    assert!(
        seen["text"].as_str().unwrap().ends_with("Output:\napproved\n") && seen["progress"].as_u64() > Some(0),
        "{seen}"
    );
    assert_eq!(session.read_text("proof").await, "approved\n");
}

#[tokio::test]
async fn the_python_client_works_with_an_approval_in_the_middle() {
    for mode in ["auto", "legacy"] {
        drive(Command::new(python()).arg(fixture("official_client.py")).arg(mode)).await;
    }
}

#[tokio::test]
async fn the_typescript_client_works_with_an_approval_in_the_middle() {
    drive(Command::new("node").env("NODE_PATH", node_modules()).arg(fixture("official_client.cjs"))).await;
}

/// The other scenarios are about features that the endpoint does not declare, such as prompts and sampling.
#[tokio::test]
async fn the_conformance_scenarios_that_apply_pass() {
    let results: Value = serde_json::from_slice(&std::fs::read(fixture("conformance.json")).unwrap()).unwrap();
    let answers = results.clone();
    let hooks = Mock::start(Router::new().route(
        "/",
        post(async move |Json(call): Json<Value>| Json(answers[call["tool"].as_str().unwrap()]["result"].clone())),
    ))
    .await;
    let (_app, session) = serving(&format!("[extensions]\nwebhook_urls = ['{}']", hooks.url())).await;
    let webhook = json!({"url": hooks.url(), "secret": "whsec_c2VjcmV0"});
    let tools = results.as_object().unwrap().iter().map(
        |(name, tool)| json!({"name": name, "description": name, "input_schema": tool["schema"], "webhook": webhook}),
    );
    register(&session, tools.collect()).await.expect(200);

    // The suite cannot send a token, so it goes through a relay that adds one.
    let (agent, path) = (session.agent.clone(), session.path("/mcp"));
    let relay = Mock::start(Router::new().fallback(async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        axum::http::Response::from(
            agent.request(head.method, &path).headers(head.headers).body(body).send().await.unwrap(),
        )
    }))
    .await;
    let calls = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error"]
        .map(|kind| format!("tools-call-{kind}"));
    let others = ["server-initialize", "ping", "tools-list", "json-schema-2020-12", "server-sse-multiple-streams"];
    for scenario in calls.iter().map(String::as_str).chain(others) {
        let mut suite = Command::new("node");
        suite.arg(entry_point("conformance")).args(["server", "--url", &relay.url(), "--scenario", scenario]);
        let printed = run(suite.current_dir(host_dir())).await;
        assert!(printed.contains(" 0 failed") && !printed.contains("Passed: 0/"), "{scenario}: {printed}");
    }
}
