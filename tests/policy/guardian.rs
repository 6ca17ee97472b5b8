//! The automatic reviewer.

use axum::{Json, Router, http::StatusCode, routing::post};
use tollgate_testkit::*;

use crate::{assert_says, escalated, question};

/// Answers as the name of the file in the command says.
async fn webhook(Json(question): Json<Value>) -> (StatusCode, String) {
    let verdict = |decision| json!({"decision": decision, "rationale": "seen before"}).to_string();
    match question["command_line"].as_str().unwrap().trim_start_matches("touch ") {
        "error" => (StatusCode::INTERNAL_SERVER_ERROR, verdict("approve")),
        "prose" => (StatusCode::OK, "I would approve".into()),
        "silence" => std::future::pending().await,
        decision => (StatusCode::OK, verdict(decision)),
    }
}

async fn guarded(more: &str) -> (TestApp, Mock) {
    let mock = Mock::start(Router::new().route("/", post(webhook))).await;
    (TestApp::builder().config(format!("[guardian]\nurl = {:?}\n{more}", mock.url())).start().await, mock)
}

#[tokio::test]
async fn the_guardian_approves_and_denies_with_a_stored_rationale() {
    let (app, mock) = guarded("").await;
    let session = app.session(json!({})).await;
    let by = json!({"type": "guardian", "id": null, "name": "guardian", "why": "seen before"});
    assert_eq!(session.sh("touch approve").await.assert_success()["decided_by"], by);
    assert_eq!(session.sh("touch deny").await.output(), "exec command rejected by automatic review: seen before");
    assert_eq!(session.stdout("ls").await, "approve\n");
    assert!(session.approvals().await.iter().all(|approval| approval["answer"]["by"] == by));
    assert_eq!((mock.requests().len(), session.grants().await.len()), (2, 0));
}

#[tokio::test]
async fn anything_but_a_clear_answer_goes_to_a_person() {
    let (app, _mock) = guarded("").await;
    let session = app.session(json!({})).await;
    for (name, why) in
        [("pass", "passed it on: seen before"), ("error", "500"), ("prose", "unclear"), ("maybe", "unclear")]
    {
        assert_says(&question(&session, &format!("touch {name}")).await["reason"], why);
    }
    let (app, _mock) = guarded("timeout_seconds = 1").await;
    assert_says(&question(&app.session(json!({})).await, "touch silence").await["reason"], "no answer within 1 s");
}

#[tokio::test]
async fn the_guardian_cannot_approve_what_needs_an_admin() {
    let (app, _mock) = guarded("[sandbox]\nallow_unsandboxed = true").await;
    let (_, approval) = app.session(json!({})).await.ask(escalated("touch approve")).await;
    assert_says(&approval["reason"], "would approve, but may not");
}

#[tokio::test]
async fn a_model_can_be_the_guardian() {
    let content = "```json\n{\"decision\": \"approve\", \"rationale\": \"routine\"}\n```";
    let completion = json!({"choices": [{"message": {"role": "assistant", "content": content}}]});
    let mock = Mock::start(Router::new().route("/v1/chat/completions", post(async || Json(completion)))).await;
    let url = format!("{}/v1", mock.url());
    let config =
        format!("[guardian]\nurl = {url:?}\nmodel = \"m\"\ntoken_env = \"KEY\"\ninstructions = \"No deploys.\"");
    let app = TestApp::builder().config(config).env("KEY", "k").start().await;
    assert_eq!(app.session(json!({})).await.sh("touch a").await.assert_success()["decided_by"]["why"], "routine");
    let request = &mock.requests()[0];
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    assert_eq!((&body["model"], request.headers["authorization"].to_str().unwrap()), (&json!("m"), "Bearer k"));
    assert_says(&body["messages"][0]["content"], "No deploys.");
    assert_says(&body["messages"][1]["content"], "touch a");
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_the_guardian_thinks_never_starts() {
    let thought = std::sync::Arc::new(tokio::sync::Notify::new());
    let done = thought.clone();
    let slow = async move || (done.notified().await, Json(json!({"decision": "approve", "rationale": "fine"}))).1;
    let mock = Mock::start(Router::new().route("/", post(slow))).await;
    let app = TestApp::builder().config(format!("[guardian]\nurl = {:?}", mock.url())).start().await;
    let session = app.session(json!({})).await;
    let call = session.submit(shell(&["touch", "made"])).await;
    wait_until("the guardian is asked", async || !mock.requests().is_empty()).await;
    let answer = async {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        thought.notify_one();
    };
    tokio::join!(session.cancel(&call), answer);
    let call = session.finish(&call).await;
    assert_eq!((call.status(), call["result"].get("stdout"), session.read("made").await), ("cancelled", None, None));
}

#[tokio::test]
async fn a_cancel_does_not_wait_for_the_guardian() {
    let (app, mock) = guarded("timeout_seconds = 600").await;
    let session = app.session(json!({})).await;
    let call = session.submit(sh("touch silence")).await;
    wait_until("the guardian is asked", async || !mock.requests().is_empty()).await;
    assert_eq!(session.cancel(&call).await.status(), "cancelled");
    assert!(session.approvals().await.is_empty());
}
