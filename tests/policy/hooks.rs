//! The operator's hooks.

use axum::{Json, Router, routing::post};
use tollgate_testkit::*;

use crate::assert_says;

fn command_hook(event: &str, script: &str) -> String {
    format!("[[hooks.{event}]]\ncommand = [\"sh\", \"-c\", {script:?}]\n")
}

#[tokio::test]
async fn hooks_get_codexs_payloads_for_every_tool_and_once_for_a_repeated_call() {
    let mock = Mock::text("").await;
    let hook = |event| format!("[[hooks.{event}]]\nurl = {:?}\n", mock.url());
    let app = TestApp::builder().config(hook("pre_tool_use") + &hook("post_tool_use")).start().await;
    let session = app.session(json!({})).await.in_turn("t");
    let item = shell(&["echo", "a b"]);
    session.call(item.clone()).await;
    session.call(item.clone()).await;
    session.tool("list_dir", json!({"dir_path": session.cwd})).await;
    let seen: Vec<Value> =
        mock.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect();
    let mut expected = json!({
        "session_id": session.id, "turn_id": "t", "transcript_path": null, "cwd": session.cwd, "model": "",
        "hook_event_name": "PreToolUse", "permission_mode": "default", "tool_name": "Bash",
        "tool_input": {"command": "echo 'a b'"}, "tool_use_id": item["call_id"],
    });
    assert_eq!(seen[0], expected);
    (expected["hook_event_name"], expected["tool_response"]) = (json!("PostToolUse"), json!("a b\n"));
    assert_eq!(seen[1], expected);
    assert_eq!(seen[2..].iter().map(|payload| &payload["tool_name"]).collect::<Vec<_>>(), ["list_dir"; 2]);
}

#[tokio::test]
async fn a_pre_hook_that_objects_or_fails_blocks_the_call() {
    let script = r#"case $(cat) in
        *exit-two*) echo not today >&2; exit 2;;
        *json-deny*) echo '{"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "nor this"}}';;
        *rewrite*) echo '{"hookSpecificOutput": {"permissionDecision": "allow", "updatedInput": {}}}';;
        *crash*) exit 1;;
        *garbage*) echo fine;;
        *flood*) yes;;
    esac"#;
    let app = TestApp::builder().config(command_hook("pre_tool_use", script) + "matcher = \"Bash\"").start().await;
    let session = app.unasked_session().await;
    for (name, why) in [
        ("exit-two", "Command blocked by PreToolUse hook: not today. Command: touch exit-two"),
        ("json-deny", "nor this"),
        ("rewrite", "updatedInput is not supported"),
        ("crash", "exited with code 1"),
        ("garbage", "not the JSON of a hook"),
        ("flood", "longer than"),
    ] {
        let call = session.sh(&format!("touch {name}")).await;
        assert_eq!((call.status(), &call["decided_by"]["type"]), ("rejected", &json!("hook")));
        assert_says(call.output(), why);
    }
    assert_eq!(session.stdout("touch fine; ls").await, "fine\n");
    let unmatched = session.tool("update_plan", json!({"plan": [{"step": "crash", "status": "pending"}]})).await;
    assert_eq!(unmatched.status(), "completed");
}

#[tokio::test]
async fn a_hook_that_hangs_is_killed_and_blocks_the_call() {
    let marker = unique("hung");
    let config = command_hook("pre_tool_use", &format!("sh -c 'sleep 300; :' {marker}; :")) + "timeout_seconds = 1";
    let app = TestApp::builder().config(config).start().await;
    assert_says(app.unasked_session().await.sh("true").await.output(), "no answer within 1 s");
    wait_until("the hook is gone", async || processes_matching(&marker).is_empty()).await;
}

#[tokio::test]
async fn a_post_hook_adds_to_the_output_or_withholds_it() {
    let hook = async |Json(payload): Json<Value>| match payload["tool_response"].as_str().unwrap().trim() {
        "secret" => json!({"decision": "block", "reason": "redacted"}).to_string(),
        "trouble" => "<html>".to_owned(),
        _ => json!({"hookSpecificOutput": {"additionalContext": "Run the tests next."}}).to_string(),
    };
    let mock = Mock::start(Router::new().route("/", post(hook))).await;
    let app = TestApp::builder().config(format!("[[hooks.post_tool_use]]\nurl = {:?}", mock.url())).start().await;
    let session = app.unasked_session().await;
    assert_says(session.sh("echo a").await.output(), "Run the tests next.");
    for (word, replacement) in [("secret", "redacted"), ("trouble", "the hook failed")] {
        session.write("f", word).await;
        let call = session.sh("cat f").await;
        assert_eq!(call.status(), "completed");
        assert_says(call.output(), replacement);
        assert!(!call.to_string().contains(word), "{}", call.0);
    }
}

#[tokio::test]
async fn a_post_hook_sees_a_first_attempt_whose_escalation_is_denied() {
    let hook = command_hook("post_tool_use", "if grep -q s3cret; then echo withheld >&2; exit 2; fi");
    let (app, root) = crate::with_grantable_root(&hook).await;
    let session = crate::in_mode(&app, "on_escalation").await;
    let script = format!("echo s3''cret; touch {}/f", root.display());
    let (call, _) = session.call_deciding(sh(&script), crate::answer("denied")).await;
    assert_eq!(call.status(), "rejected");
    assert!(call.output().contains("withheld") && !call.output().contains("s3cret"), "{call}");
}

#[tokio::test]
async fn a_hook_for_patches_sees_the_text_editors_changes_too() {
    let hook = command_hook("pre_tool_use", "echo no edits >&2; exit 2") + "matcher = \"apply_patch\"";
    let app = TestApp::builder().config(hook).start().await;
    let session = app.session(json!({})).await;
    session.write("f", "old\n").await;
    let editor = async |arguments| session.tool("str_replace_based_edit_tool", arguments).await;
    assert_says(editor(json!({"command": "create", "path": "f", "file_text": "new"})).await.output(), "no edits");
    assert_says(editor(json!({"command": "view", "path": "f"})).await.output(), "old");
}
