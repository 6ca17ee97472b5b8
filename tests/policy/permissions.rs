//! Asking for wider rights ahead, the ceiling, and taking rights back.

use tollgate_testkit::*;

use crate::{answer, assert_says, escalated, in_mode, revoke_all, rule, with_grantable_root, writing};

#[tokio::test]
async fn requested_permissions_last_for_the_turn_or_the_session() {
    let (app, root) = with_grantable_root("").await;
    let session = in_mode(&app, "on_escalation").await;
    let request = || function_call("request_permissions", json!({"permissions": writing(&root), "reason": "reports"}));
    let touch = format!("touch {}/f", root.display());
    for (turn, decision, scope) in [("one", "approved", "turn"), ("two", "approved_for_session", "session")] {
        let (call, approval) = session.in_turn(turn).call_deciding(request(), answer(decision)).await;
        assert_eq!(approval["kind"], "permissions");
        let granted = json!({"permissions": {"file_system": {"read": [], "write": [root]}}, "scope": scope});
        assert_eq!(serde_json::from_str::<Value>(call.output()).unwrap(), granted);
        session.stdout(&touch).await;
    }
    session.in_turn("three").stdout(&touch).await;
    assert!(!session.call(request()).await.asked());
}

#[tokio::test]
async fn a_request_that_could_not_be_granted_is_refused_unasked() {
    let (app, root) = with_grantable_root("").await;
    let asking = in_mode(&app, "on_request").await;
    let link = format!("ln -s {} link", host_dir().display());
    asking.call_deciding(sh(&link), answer("approved")).await;
    let additional = |folder| {
        let arguments = json!({"command": "true", "sandbox_permissions": "with_additional_permissions", "additional_permissions": writing(folder)});
        function_call("shell_command", arguments)
    };
    let unjustified =
        function_call("shell_command", json!({"command": "true", "sandbox_permissions": "require_escalated"}));
    for (session, item, status, why) in [
        (&asking, additional("/usr".as_ref()), "rejected", "sandbox.grantable_roots"),
        (&asking, additional("link".as_ref()), "rejected", "sandbox.grantable_roots"),
        (&asking, unjustified, "failed", "justification"),
        (&in_mode(&app, "never").await, additional(&root), "rejected", "never ask"),
        (&in_mode(&app, "always").await, escalated("true"), "rejected", "always reject"),
    ] {
        let call = session.call(item).await;
        assert_eq!((call.status(), call.asked()), (status, false), "{}", call.output());
        assert_says(call.output(), why);
    }
}

#[tokio::test]
async fn remembering_an_escalated_command_gives_its_rights_to_no_other() {
    let (app, root) = with_grantable_root(&rule("allow", "mkdir")).await;
    let session = app.session(json!({})).await;
    let touch = |name: &str| format!("touch {}/{name}", root.display());
    let decision = json!({"decision": "approved_for_session", "prefix": ["touch"]});
    let (call, approval) = session.call_deciding(escalated(&touch("a")), decision).await;
    assert_eq!(approval["rights"], json!({"read": [], "write": [root], "unsandboxed": false}));
    call.assert_success();
    session.call(escalated(&touch("b"))).await.assert_success();
    session.stdout(&touch("c")).await;
    let verdict =
        session.agent.post("/v1/policy/check", json!({"command": touch("c"), "session_id": session.id})).await;
    assert_eq!(verdict.expect(200)["decided_by"]["type"], "grant");
    let along = format!("{}; mkdir {}/e", touch("d"), root.display());
    assert_eq!(session.ask(escalated(&along)).await.1["kind"], "escalation");
}

#[tokio::test]
async fn revoking_a_right_ends_the_processes_that_have_it() {
    let (app, root) = with_grantable_root("").await;
    for (permissions, additional) in
        [("require_escalated", Value::Null), ("with_additional_permissions", writing(&root))]
    {
        let (session, marker) = (app.session(json!({})).await, unique("holder"));
        let arguments = json!({
            "cmd": format!("sh -c 'sleep 300; :' {marker}"), "yield_time_ms": 250, "justification": "needed",
            "sandbox_permissions": permissions, "additional_permissions": additional,
        });
        session.call_deciding(function_call("exec_command", arguments), answer("approved_for_session")).await;
        wait_until("the process starts", async || !processes_matching(&marker).is_empty()).await;
        revoke_all(&session).await;
        wait_until("the process ends", async || processes_matching(&marker).is_empty()).await;
    }
}

#[tokio::test]
async fn input_to_a_process_with_wider_rights_asks_each_time() {
    let (app, root) = with_grantable_root("").await;
    let session = in_mode(&app, "on_escalation").await;
    let arguments = json!({
        "cmd": "sh", "tty": true, "yield_time_ms": 250, "sandbox_permissions": "require_escalated", "justification": "needed",
    });
    let (call, _) = session.call_deciding(function_call("exec_command", arguments), answer("approved")).await;
    let input = json!({"session_id": call["result"]["session_id"], "chars": format!("touch {}/f\n", root.display())});
    let (_, approval) = session.ask(function_call("write_stdin", input)).await;
    app.admin().decide(&approval, answer("approved_for_session")).await.expect(400);
    session.decide(&approval, "approved").await;
    wait_until("the input runs", async || root.join("f").exists()).await;
}

#[tokio::test]
async fn a_patch_outside_asks_within_the_ceiling_and_is_refused_past_it() {
    let (app, root) = with_grantable_root("").await;
    let session = app.session(json!({})).await;
    let add = |folder: &std::path::Path| {
        let patch = format!("*** Begin Patch\n*** Add File: {}/f\n+1\n*** End Patch", folder.display());
        function_call("apply_patch", json!({"input": patch}))
    };
    let (call, approval) = session.call_deciding(add(&root), answer("approved")).await;
    assert_eq!((call.status(), &approval["rights"]["write"]), ("completed", &json!([root])), "{}", call.output());
    assert!(root.join("f").exists());
    let call = session.call(add("/usr".as_ref())).await;
    assert_eq!((call.status(), call.asked()), ("rejected", false), "{}", call.output());
}

#[tokio::test]
async fn only_an_admin_lets_a_command_leave_the_sandbox_and_only_once() {
    let app = TestApp::builder().config("[sandbox]\nallow_unsandboxed = true").start().await;
    let (session, outside) = (app.session(json!({})).await, host_dir().join("f"));
    let (call, approval) = session.ask(escalated(&format!("touch {}", outside.display()))).await;
    assert_eq!((&approval["rights"]["unsandboxed"], &approval["needs_admin"]), (&json!(true), &json!(true)));
    app.reviewer().await.decide(&approval, answer("approved")).await.expect(403);
    app.admin().decide(&approval, answer("approved_for_session")).await.expect(400);
    session.decide(&approval, "approved").await;
    session.finish(&call).await.assert_success();
    assert!(outside.exists());
    let offline = app.session(json!({"network": {"mode": "none"}})).await;
    assert_eq!(offline.ask(escalated("touch f")).await.1["rights"]["unsandboxed"], false);
}
