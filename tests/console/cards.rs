//! Each kind of card: what it shows, and that its answer takes effect.

use axum::{Json, Router, http::StatusCode, response::IntoResponse, routing::post};
use tollgate_testkit::*;

use crate::browser::Browser;

/// Submits the call, and waits for its card, which must be of this kind and accessible.
pub async fn card(browser: &Browser, session: &Session, kind: &str, item: Value) -> (Call, Value) {
    let (call, approval) = session.ask(item).await;
    assert_eq!(approval["kind"], kind);
    browser.ready(&approval).await;
    browser.assert_accessible().await;
    (call, approval)
}

#[tokio::test]
async fn a_command_card_marks_what_is_not_covered_and_saves_a_team_rule() {
    let app = TestApp::start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({})).await);
    let arguments = json!({"command": ["bash", "-c", "ls && mkdir -p out | wc -l"], "justification": "needs a folder"});
    let (call, approval) = card(&browser, &session, "command", function_call("shell", arguments)).await;
    assert_eq!(browser.texts(".script").await, ["ls && mkdir -p out | wc -l"]);
    assert_eq!(browser.texts(".script mark").await, ["mkdir -p out"]);
    browser.sees(".facts", "needs a folder").await;

    browser.fill("#prefix", "mkdir -p").await;
    browser.answer(&approval, "rule").await;
    session.finish(&call).await.assert_success();
    assert!(!app.session(json!({})).await.sh("mkdir -p other").await.asked());
}

#[tokio::test]
async fn patch_and_effect_cards_show_a_coloured_diff() {
    let outside = host_dir();
    let (old, new) = (format!("{}/q.sql", outside.display()), format!("{}/b.txt", outside.display()));
    std::fs::write(&old, "select 1;\n-- old\n").unwrap();
    let app = TestApp::builder().config(format!("[sandbox]\ngrantable_roots = [{outside:?}]")).start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({})).await);
    let changes = format!("*** Update File: {old}\n@@\n select 1;\n--- old\n+++ new\n*** Add File: {new}\n+b");
    let patch = &format!("*** Begin Patch\n{changes}\n*** End Patch");
    let (call, approval) = card(&browser, &session, "patch", custom_tool_call("apply_patch", patch)).await;
    let sorted = async |css| {
        let mut texts = browser.texts(css).await;
        texts.sort();
        texts
    };
    let files = sorted(".diff summary code").await;
    assert!(matches!(&files[..], [b, q] if b.ends_with("/b.txt") && q.ends_with("/q.sql")), "{files:?}");
    assert_eq!(sorted(".removed td:last-child").await, ["-- old"]);
    assert_eq!(sorted(".added td:last-child").await, ["++ new", "b"]);
    browser.answer(&approval, "once").await;
    session.finish(&call).await;
    assert_eq!(std::fs::read_to_string(old).unwrap(), "select 1;\n++ new\n");

    let session = app.session(json!({"approval_mode": "on_change"})).await;
    session.write("a.txt", "colour\n").await;
    let (call, approval) = card(&browser, &session, "effect", sh("sed -i s/ou/o/ a.txt; echo rehearsed$?")).await;
    assert_eq!(browser.texts(":is(.removed, .added) td:last-child").await, ["colour", "color"]);
    browser.sees(".card", "rehearsed0").await;
    browser.answer(&approval, "once").await;
    session.finish(&call).await.assert_success();
    assert_eq!(session.read_text("a.txt").await, "color\n");
}

#[tokio::test]
async fn a_command_can_be_previewed_before_it_is_approved() {
    let app = TestApp::start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({})).await);
    let (_, approval) = session.ask(sh("echo hello > new.txt")).await;
    browser.ready(&approval).await;
    browser.press("p").await;
    browser.sees(".added", "hello").await;
    assert_eq!(session.read("new.txt").await, None);
}

#[tokio::test]
async fn a_network_card_shows_the_host_and_the_command() {
    let site = Mock::text("from the site").await;
    let app = TestApp::builder().config("[network.hosts]\n'site.test' = '127.0.0.1'").start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({"approval_mode": "on_escalation"})).await);
    let command = format!("curl -s http://site.test:{}/", site.port());
    let (call, approval) = card(&browser, &session, "network", sh(&command)).await;
    assert_eq!(browser.texts(".script").await, [format!("http://site.test:{}", site.port())]);
    browser.sees(".facts", &command).await;
    browser.answer(&approval, "session").await;
    assert_eq!(session.finish(&call).await.stdout(), "from the site");

    browser.open(&format!("/sessions/{}", session.id)).await;
    browser.sees("#connections", "site.test").await;
    browser.sees("#grants", "site.test").await;
}

#[tokio::test]
async fn escalation_and_permissions_cards_show_the_exact_rights() {
    let outside = host_dir().display().to_string();
    let app = TestApp::builder().config(format!("[sandbox]\ngrantable_roots = ['{outside}']")).start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({"approval_mode": "on_escalation"})).await);
    let (call, approval) = card(&browser, &session, "escalation", sh(&format!("touch {outside}/x"))).await;
    assert_eq!(json!(browser.texts(".rights code").await), approval["rights"]["write"]);
    browser.sees(".card", "starts the command again").await;
    browser.sees(".terminal", "cannot touch").await;
    browser.answer(&approval, "once").await;
    session.finish(&call).await.assert_success();

    let wanted = json!({"permissions": {"file_system": {"write": [outside]}}, "reason": "to keep a cache"});
    let (call, approval) = card(&browser, &session, "permissions", function_call("request_permissions", wanted)).await;
    assert_eq!(browser.texts(".rights code").await, [outside.as_str()]);
    browser.sees(".facts", "to keep a cache").await;
    browser.answer(&approval, "session").await;
    session.finish(&call).await;
    assert!(!session.sh(&format!("touch {outside}/y")).await.assert_success().asked());
}

#[tokio::test]
async fn a_question_card_is_a_form() {
    let app = TestApp::start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({})).await);
    let options = json!([{"label": "Postgres", "description": "Shared"}, {"label": "SQLite", "description": "Local"}]);
    let questions = json!({"questions": [
        {"id": "db", "header": "Store", "question": "Which database?", "options": options},
        {"id": "cache", "header": "Cache", "question": "Which cache?", "options": options},
    ]});
    let (call, approval) = card(&browser, &session, "input", function_call("request_user_input", questions)).await;
    browser.click("[name='option.0'][value='1']").await;
    browser.answer(&approval, "once").await;
    browser.sees("#mistake", "“Which cache?” has no answer yet").await;
    browser.fill("[name='other.1']", "none at all").await;
    browser.answer(&approval, "once").await;
    let answers: Value = serde_json::from_str(session.finish(&call).await.output()).unwrap();
    assert_eq!(answers["answers"], json!({"cache": {"answers": ["none at all"]}, "db": {"answers": ["SQLite"]}}));
}

async fn tracker(Json(request): Json<Value>) -> axum::response::Response {
    let result = match request["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tracker", "version": "1"},
        }),
        Some("tools/list") => json!({"tools": [{"name": "close", "inputSchema": {"type": "object"}}]}),
        Some("tools/call") => json!({"content": [{"type": "text", "text": "closed"}]}),
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        _ => {
            let error = json!({"code": -32601, "message": "Method not found"});
            return Json(json!({"jsonrpc": "2.0", "id": request["id"], "error": error})).into_response();
        }
    };
    Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
}

#[tokio::test]
async fn a_tool_card_shows_the_server_and_the_arguments() {
    let server = Mock::start(Router::new().route("/", post(tracker))).await;
    let app = TestApp::builder().config(format!("[mcp_servers.tracker]\nurl = '{}'", server.url())).start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({})).await);
    let (call, approval) =
        card(&browser, &session, "tool", function_call("mcp__tracker__close", json!({"ticket": 7}))).await;
    browser.sees(".facts", "tracker").await;
    browser.sees("pre.block", "\"ticket\": 7").await;
    browser.answer(&approval, "once").await;
    assert!(session.finish(&call).await.output().contains("closed"));
}
