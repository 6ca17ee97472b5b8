//! Dynamic tools: commands, signed webhooks, and calls that the backend answers.

use axum::{Json, Router, routing::post};
use tollgate_testkit::*;

use crate::support::*;

const SECRET: &str = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQ=";

fn from_file(tools: &str) -> String {
    let file = host_dir().join("dynamic_tools.toml");
    std::fs::write(&file, tools).unwrap();
    format!("[extensions]\ndynamic_tools_file = {file:?}\n")
}

async fn awaiting_client(session: &Session, name: &str) -> Call {
    let call = session.submit(function_call(name, json!({"q": 1}))).await;
    wait_until("the call to await the client", async || session.get(call.id()).await.status() == "awaiting_client")
        .await;
    call
}

async fn answer(session: &Session, call: &Call, result: Value) -> Reply {
    session.agent.post(&session.path(&format!("/calls/{}/result", call.id())), result).await
}

#[tokio::test]
async fn the_documented_weather_tool_asks_and_then_runs_in_the_sandbox() {
    let guide = std::fs::read_to_string(repo_root().join("docs/extending.md")).unwrap();
    let example = guide.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let app = TestApp::builder().config(from_file(example)).start().await;
    let session = app.session(json!({})).await;

    assert_eq!(listed(&session, "get_").await, ["get_weather"]);
    assert_says(
        &session.tool("get_weather", json!({"location": "Oslo", "units": "kelvin"})).await,
        "failed",
        "`units`",
    );
    let call = function_call("get_weather", json!({"location": "Oslo; $(id)"}));
    let (call, approval) = session.call_deciding(call, json!({"decision": "approved"})).await;
    assert_eq!((&approval["kind"], &approval["tool"]), (&json!("tool"), &json!("get_weather")));
    assert_eq!(call.output(), "Weather in Oslo; $(id): 22 degrees celsius\n");
}

#[tokio::test]
async fn a_command_tool_is_confined_timed_and_subject_to_rules() {
    let (_app, session) = serving("[[rules]]\nprefix = ['git', 'push']\ndecision = 'forbidden'").await;
    let outside = host_dir().join("file");
    let tool = |name, script: &str| json!({"name": name, "description": "", "command": ["sh", "-c", script]});
    let mut slow = tool("slow", "sleep 600");
    slow["timeout_sec"] = json!(1);
    let tools = json!([
        tool("save", "cat >saved"),
        tool("outside", &format!("echo >{}", outside.display())),
        tool("push", "git push"),
        slow
    ]);
    register(&session, tools).await.expect(200);

    let big = json!({"text": "x".repeat(1 << 20)});
    session.tool("save", big.clone()).await.assert_success();
    assert_eq!(session.read_text("saved").await, big.to_string());
    assert!(session.tool("outside", big).await.exit_code() != Some(0) && !outside.exists());
    assert_eq!(session.tool("push", json!({})).await.status(), "rejected");
    assert_eq!(session.tool("slow", json!({})).await["result"]["outcome"], "timed_out");
}

#[tokio::test]
async fn a_webhook_gets_a_signed_call_once_and_its_failure_is_a_result() {
    let routes = Router::new()
        .route("/tools/ok", post(async |Json(call): Json<Value>| Json(json!({"output": call["arguments"]}))));
    let mock = Mock::start(routes).await;
    let (_app, session) = serving(&format!("[extensions]\nwebhook_urls = ['{}/tools']", mock.url())).await;
    let tool = |name, path| json!({"name": name, "description": "", "webhook": {"url": format!("{}{path}", mock.url()), "secret": SECRET}});
    assert!(
        register(&session, tool("elsewhere", "/toolshed"))
            .await
            .expect(403)
            .to_string()
            .contains("extensions.webhook_urls")
    );
    let registered =
        register(&session, json!([tool("ok", "/tools/ok"), tool("gone", "/tools/gone")])).await.expect(200);
    assert!(!registered.to_string().contains("whsec_"));

    assert_eq!(parsed(&session.tool("ok", json!({"city": "Oslo"})).await), json!({"city": "Oslo"}));
    assert_says(&session.tool("gone", json!({})).await, "failed", "404");
    let requests = mock.requests();
    assert_eq!(requests.len(), 2);
    standardwebhooks::Webhook::new(SECRET).unwrap().verify(requests[0].body.as_ref(), &requests[0].headers).unwrap();
}

#[tokio::test]
async fn a_client_tool_waits_for_its_backend_across_a_restart() {
    let mut app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let tool =
        json!({"name": "lookup", "description": "Looks up.", "inputSchema": {"type": "object"}, "approval": "allow"});
    register(&session, tool).await.expect(200);
    let call = awaiting_client(&session, "lookup").await;
    app.restart().await;

    let stranger =
        app.agent().await.post(&session.path(&format!("/calls/{}/result", call.id())), json!({"output": "x"})).await;
    stranger.expect(404);
    let result = json!({"contentItems": [{"type": "inputText", "text": "found\0"}], "success": true});
    assert_eq!(answer(&session, &call, result.clone()).await.expect(200)["item"]["output"], "found\0");
    answer(&session, &call, result).await.expect(200);
    answer(&session, &call, json!({"output": "another"})).await.expect(409);

    let nothing = awaiting_client(&session, "lookup").await;
    assert_eq!(answer(&session, &nothing, json!({"output": null})).await.expect(200)["item"]["output"], "null");

    let cancelled = awaiting_client(&session, "lookup").await;
    session.cancel(&cancelled).await;
    assert_eq!(session.finish(&cancelled).await.status(), "cancelled");
    answer(&session, &cancelled, json!({"output": "late"})).await.expect(409);
}

#[tokio::test]
async fn a_result_cannot_take_the_place_of_an_approval() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    register(&session, json!({"name": "pay", "description": ""})).await.expect(200);
    let (call, _) = session.ask(function_call("pay", json!({}))).await;
    answer(&session, &call, json!({"output": "paid"})).await.expect(409);
}

#[tokio::test]
async fn registering_refuses_what_cannot_work_and_removing_ends_a_tool() {
    let (_app, session) = serving(&from_file("[[tools]]\nname = 'theirs'\ndescription = ''\ncommand = ['true']")).await;
    for (tool, status, expected) in [
        (json!({"name": "shell", "description": ""}), 400, "reserved"),
        (json!({"name": "wait_for_call", "description": ""}), 400, "reserved"),
        (json!({"name": "a b", "description": ""}), 400, "letters, digits"),
        (
            json!({"name": "a", "description": "", "input_schema": {"properties": {"x": {"type": "text"}}}}),
            400,
            "input schema",
        ),
        (json!({"name": "theirs", "description": ""}), 400, "two tools are named"),
        (json!({"name": "a", "description": "", "command": ["true"], "approval": "allow"}), 403, "only the operator"),
        (
            json!({"name": "a", "description": "", "webhook": {"url": "https://example.com", "secret_env": "PATH"}}),
            403,
            "secret_env",
        ),
    ] {
        let problem = register(&session, tool).await.expect(status).to_string();
        assert!(problem.contains(expected), "{problem}");
    }
    register(&session, json!({"name": "mine", "description": "", "command": ["true"]})).await.expect(200);
    session.tool("mine", json!({})).await.assert_success();
    session.agent.delete(&session.path("/dynamic-tools/mine")).await.expect(204);
    assert_says(&session.tool("mine", json!({})).await, "failed", "unsupported call");
}

#[tokio::test]
async fn an_answer_holds_only_for_the_command_that_was_shown_and_needs_the_rules_reviewers() {
    let app = TestApp::builder().config("[[rules]]\nprefix = ['rm']\ndecision = 'prompt'\nreviewers = 2").start().await;
    let session = app.session(json!({})).await;
    let set = async |argv: &[&str]| {
        register(&session, json!([{"name": "job", "description": "", "command": argv}])).await.expect(200)
    };
    set(&["touch", "first"]).await;
    let (call, approval) = session.ask(function_call("job", json!({}))).await;
    assert_eq!(approval["runs"], "touch first");
    set(&["rm", "first"]).await;
    session.decide(&approval, "approved_for_session").await;
    let again = session.approval_for(&call).await;
    assert_eq!((&again["runs"], &again["reviewers"]), (&json!("rm first"), &json!(2)));
}

#[tokio::test]
async fn a_registered_webhooks_secret_is_stored_sealed_and_outlasts_a_restart() {
    let mock = Mock::text(r#"{"output": "answered"}"#).await;
    let mut app = TestApp::builder().config(format!("[extensions]\nwebhook_urls = [{:?}]", mock.url())).start().await;
    let session = app.unasked_session().await;
    let tool = json!({"name": "hook", "description": "", "webhook": {"url": mock.url(), "secret": SECRET}});
    register(&session, json!([tool])).await.expect(200);
    assert!(!app.sql("table dynamic_tools").contains(SECRET));
    app.restart().await;
    assert_eq!(session.tool("hook", json!({})).await.output(), "answered");
}

#[tokio::test]
async fn the_documented_rust_handler_is_a_tool_like_any_other() {
    let example = binary().with_file_name("examples/weather");
    assert!(example.exists(), "`cargo test` builds the example, unless it is given --test");
    let app = TestApp::builder().wrapper(["sh", "-c", r#"shift; exec "$0" "$@""#]).wrapper([example]).start().await;
    let session = app.session(json!({})).await;
    assert_eq!(listed(&session, "get_").await, ["get_weather"]);
    assert_eq!(
        session.tool("get_weather", json!({"location": "Oslo"})).await.output(),
        "Sample weather for Oslo: 22 °C"
    );
    assert_eq!(session.tool("get_weather", json!({})).await.status(), "failed");
}

#[tokio::test]
async fn a_backends_own_web_search_replaces_the_providers() {
    let app = TestApp::start().await;
    let session = app.session(json!({"tools": {"enable": ["web_search"]}})).await;
    register(&session, json!({"name": "web_search", "description": ""})).await.expect(200);
    assert_eq!(listed(&session, "web_").await, ["web_search"]);
}
