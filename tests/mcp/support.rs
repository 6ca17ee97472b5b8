//! The scripted MCP server, and short ways to look at a session's tools.

use std::path::PathBuf;

use tollgate_testkit::*;

pub fn fixture(name: &str) -> PathBuf {
    repo_root().join("tests/mcp/fixtures").join(name)
}

/// The configuration of one scripted server, with `settings` as further lines of its table.
pub fn scripted(name: &str, script: Value, settings: &str) -> String {
    let copy = host_dir().join("scripted.py");
    std::fs::copy(fixture("scripted.py"), &copy).unwrap();
    let command = json!(["python3", copy, script.to_string()]);
    let wait = if settings.contains("startup_timeout_sec") { "" } else { "startup_timeout_sec = 100" };
    format!("[mcp_servers.{name}]\ncommand = {command}\n{wait}\n{settings}\n")
}

/// A session that never asks, of a service with this configuration.
pub async fn serving(config: &str) -> (TestApp, Session) {
    let app = TestApp::builder().config(config).start().await;
    let session = app.unasked_session().await;
    (app, session)
}

pub async fn specs(session: &Session, dialect: &str) -> Vec<Value> {
    session.agent.list(&session.path(&format!("/tools?dialect={dialect}"))).await
}

/// The names in the session's tool list that start so.
pub async fn listed(session: &Session, prefix: &str) -> Vec<String> {
    let specs = specs(session, "anthropic").await;
    specs
        .iter()
        .filter_map(|spec| spec["name"].as_str())
        .filter(|name| name.starts_with(prefix))
        .map(str::to_owned)
        .collect()
}

pub async fn report(session: &Session, server: &str) -> Value {
    let reports = session.agent.list(&session.path("/mcp-servers")).await;
    reports.into_iter().find(|report| report["name"] == server).unwrap()
}

pub async fn register(session: &Session, tools: Value) -> Reply {
    session.agent.post(&session.path("/dynamic-tools"), tools).await
}

/// The text of a completed call, read as JSON.
pub fn parsed(call: &Call) -> Value {
    assert_eq!(call.status(), "completed", "{}", call.0);
    serde_json::from_str(call.output()).unwrap()
}

#[track_caller]
pub fn assert_says(call: &Call, status: &str, text: &str) {
    assert!(call.status() == status && call.output().contains(text), "expected {status} with {text:?}: {}", call.0);
}
