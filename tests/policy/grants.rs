//! Remembered answers about commands, and what is typed into a process.

use tollgate_testkit::*;

use crate::{answer, assert_says, escalated, in_mode, question, revoke_all, rule, with_grantable_root};

#[tokio::test]
async fn a_session_grant_holds_for_every_spelling_but_not_elsewhere_or_for_more_rights() {
    let (app, _) = with_grantable_root("").await;
    let session = app.session(json!({})).await;
    session.write("Makefile", "lint:\n\t@echo clean\n").await;
    session.call_deciding(shell(&["make", "lint"]), answer("approved_for_session")).await.0.assert_success();
    let grant = &session.grants().await[0];
    for item in [
        shell(&["bash", "-lc", "make lint"]),
        function_call("shell_command", json!({"command": "make  lint", "timeout_ms": 99_000})),
        function_call("exec_command", json!({"cmd": "make lint", "yield_time_ms": 30_000})),
    ] {
        let call = session.call(item).await;
        assert_says(call.output(), "clean");
        assert_eq!((&call["decided_by"]["type"], &call["decided_by"]["id"]), (&json!("grant"), &grant["id"]));
    }
    assert_eq!(session.approvals().await.len(), 1);
    assert_eq!(session.ask(escalated("make lint")).await.1["kind"], "escalation");
    question(&app.session(json!({})).await, "make lint").await;
}

#[tokio::test]
async fn a_prefix_grant_releases_what_it_covers_and_can_be_revoked() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (first, approval) = session.ask(sh("touch a")).await;
    let (covered, released) = session.ask(sh("touch b -c")).await;
    let (_, other) = session.ask(sh("mkdir c")).await;
    assert_eq!(approval["suggested_prefix"], json!(["touch"]));
    session.decide_with(&approval, json!({"decision": "approved_for_session", "prefix": ["touch"]})).await;
    session.finish(&first).await.assert_success();
    session.finish(&covered).await.assert_success();
    let released = session.admin.get(&format!("/v1/approvals/{}", released["id"].as_str().unwrap())).await.expect(200);
    assert_eq!(released["answer"]["by"]["type"], "grant");
    assert_eq!(session.pending().await, [other]);
    assert_eq!(session.grants().await[0]["prefix"], json!(["touch"]));
    revoke_all(&session).await;
    question(&session, "touch d").await;
}

#[tokio::test]
async fn a_turn_grant_ends_with_its_turn() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await.in_turn("one");
    session.call_deciding(sh("touch a"), json!({"decision": "approved_for_session", "scope": "turn"})).await;
    assert!(!session.sh("touch a").await.asked());
    question(&session.in_turn("two"), "touch a").await;
}

#[tokio::test]
async fn a_bare_interpreter_is_neither_offered_nor_accepted_as_a_prefix() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let arguments = json!({"command": "python3 -c 'print(1)'", "prefix_rule": ["python3"]});
    let (_, approval) = session.ask(function_call("shell_command", arguments)).await;
    assert_eq!(approval["suggested_prefix"], Value::Null);
    let refusal =
        app.admin().decide(&approval, json!({"decision": "approved_for_session", "prefix": ["python3"]})).await;
    assert_says(&refusal.expect(400)["detail"], "any code at all");
    assert_eq!((session.pending().await.len(), session.grants().await.len()), (1, 0));
}

#[tokio::test]
async fn a_rule_can_ask_for_two_reviewers_every_time() {
    let app = TestApp::builder().config(rule("prompt", "touch") + "reviewers = 2").start().await;
    let session = in_mode(&app, "on_escalation").await;
    let (call, approval) = session.ask(sh("touch a")).await;
    let first = app.reviewer().await;
    first.decide(&approval, answer("approved_for_session")).await.expect(400);
    for _ in 0..2 {
        assert_eq!(first.decide(&approval, answer("approved")).await.expect(200)["status"], "pending");
    }
    app.reviewer().await.decide(&approval, answer("approved")).await.expect(200);
    session.finish(&call).await.assert_success();
}

#[tokio::test]
async fn approving_a_shell_covers_what_is_typed_but_not_what_is_forbidden() {
    let app = TestApp::builder().config(rule("forbidden", "mkdir")).start().await;
    let session = app.session(json!({})).await;
    let start = function_call("exec_command", json!({"cmd": "sh", "tty": true, "yield_time_ms": 250}));
    let (call, approval) = session.call_deciding(start, answer("approved")).await;
    assert_says(&approval["reason"], "typed into it later");
    let process = &call["result"]["session_id"];
    let typed = async |chars: &str| session.tool("write_stdin", json!({"session_id": process, "chars": chars})).await;
    assert_eq!(typed("mkd").await.status(), "completed");
    assert_eq!(typed("ir a\n").await.status(), "rejected");
    assert!(!typed("\ntouch b\n").await.asked());
    session.wait_for_file("b").await;
    assert_eq!(session.stdout("ls").await, "b\n");
}

#[tokio::test]
async fn a_grant_for_a_shell_without_input_does_not_cover_one_with_a_terminal() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let with_terminal = |cmd| function_call("exec_command", json!({"cmd": cmd, "tty": true, "yield_time_ms": 250}));
    for command in ["sh", "touch a"] {
        session.call_deciding(sh(command), answer("approved_for_session")).await.0.assert_success();
    }
    assert!(!session.call(with_terminal("touch a")).await.asked());
    session.call_deciding(with_terminal("sh"), answer("approved_for_session")).await;
    assert!(!session.call(with_terminal("sh")).await.asked());
}

#[tokio::test]
async fn a_script_approved_with_a_prefix_for_one_part_does_not_ask_again() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let remember = |prefix: &str| json!({"decision": "approved_for_session", "prefix": [prefix]});
    let script = "mkdir -p out && touch out/a";
    session.call_deciding(sh(script), remember("mkdir")).await.0.assert_success();
    assert!(!session.sh(script).await.asked());
    question(&session, "touch out/a").await;
    session.call_deciding(sh("cd out; cp a b; cp a c"), remember("cp")).await.0.assert_success();
    assert_eq!(session.grants().await.len(), 3);
}
