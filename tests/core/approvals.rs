//! Asking, deciding and remembering.

use tollgate_testkit::*;

#[tokio::test]
async fn a_read_runs_unasked_and_a_write_waits_for_a_reviewer() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    assert!(!session.call(shell(&["ls"])).await.assert_success().asked());

    let (call, approval) = session.ask(shell(&["touch", "x"])).await;
    assert_eq!(session.get(call.id()).await.status(), "awaiting_approval");
    assert_eq!((&approval["kind"], &approval["command"]), (&json!("command"), &json!(["touch", "x"])));
    assert_eq!(approval["cwd"], session.cwd);
    assert_eq!(session.read("x").await, None);

    let reviewer = app.client("release-desk", "reviewer").await;
    let decided = reviewer.decide(&approval, json!({"decision": "approved"})).await.expect(200);
    assert_eq!((&decided["status"], &decided["decided_by"]), (&json!("approved"), &json!("release-desk")));
    assert_eq!(session.finish(&call).await.assert_success()["approval_ids"], json!([approval["id"]]));
    assert_eq!(session.read("x").await, Some(Vec::new()));

    session.ask(shell(&["touch", "x"])).await;
}

#[tokio::test]
async fn a_session_grant_survives_a_restart_stays_in_its_session_and_can_be_revoked() {
    let mut app = TestApp::start().await;
    let (session, other) = (app.session(json!({})).await, app.session(json!({})).await);
    session.call_deciding(shell(&["touch", "x"]), json!({"decision": "approved_for_session"})).await.0.assert_success();
    assert!(!session.call(shell(&["touch", "x"])).await.assert_success().asked());

    app.restart().await;
    assert!(!session.call(shell(&["touch", "x"])).await.assert_success().asked());
    other.ask(shell(&["touch", "x"])).await;

    let grants = session.grants().await;
    assert_eq!(grants.len(), 1);
    let path = session.path(&format!("/grants/{}", grants[0]["id"].as_str().unwrap()));
    app.reviewer().await.delete(&path).await.expect(204);
    session.ask(shell(&["touch", "x"])).await;
}

#[tokio::test]
async fn each_mode_asks_runs_or_rejects_a_write() {
    let app = TestApp::start().await;
    for (mode, status) in [("on_escalation", "completed"), ("never", "completed"), ("always", "rejected")] {
        let session = app.session(json!({"approval_mode": mode})).await;
        let call = session.call(shell(&["touch", "x"])).await;
        assert_eq!((call.status(), call.asked()), (status, false), "{mode}");
        assert_eq!(session.read("x").await.is_some(), status == "completed", "{mode}");

        session.agent.patch(&session.path(""), json!({"approval_mode": "on_request"})).await.expect(200);
        session.ask(shell(&["touch", "y"])).await;
    }
}

#[tokio::test]
async fn parallel_questions_are_answered_one_by_one() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let ask = |name| session.ask(shell(&["touch", name]));
    let (a, b, c) = tokio::join!(ask("a"), ask("b"), ask("c"));

    session.decide(&b.1, "approved").await;
    session.decide_with(&a.1, json!({"decision": "denied", "reason": "not that one"})).await;
    session.finish(&b.0).await.assert_success();
    let denied = session.finish(&a.0).await;
    assert_eq!(denied.status(), "rejected");
    assert!(denied.output().contains("not that one"), "{denied}");
    assert_eq!(session.stdout("ls").await, "b\n");
    assert_eq!(session.pending().await, [c.1]);
}

#[tokio::test]
async fn the_first_decision_wins() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (call, approval) = session.ask(sh("echo ran >>log")).await;
    let (first, second) = (app.reviewer().await, app.reviewer().await);
    let approve = json!({"decision": "approved"});

    let raced = tokio::join!(first.decide(&approval, approve.clone()), second.decide(&approval, approve.clone()));
    let winner = match (raced.0.status, raced.1.status) {
        (200, 409) => first,
        (409, 200) => second,
        other => panic!("exactly one reviewer must win: {other:?}"),
    };
    winner.decide(&approval, approve).await.expect(200);
    winner.decide(&approval, json!({"decision": "denied"})).await.expect(409);
    session.finish(&call).await.assert_success();
    assert_eq!(session.read_text("log").await, "ran\n");
}

#[tokio::test]
async fn a_question_ends_with_its_call_or_its_session() {
    let app = TestApp::start().await;
    let (session, admin) = (app.session(json!({})).await, app.admin());
    let approve = json!({"decision": "approved"});
    admin.decide(&json!({"id": "0190a6f0-0000-7000-8000-000000000000"}), approve.clone()).await.expect(404);

    let (call, approval) = session.ask(shell(&["touch", "x"])).await;
    session.cancel(&call).await;
    assert_eq!(session.finish(&call).await.status(), "cancelled");
    admin.decide(&approval, approve).await.expect(409);
    assert_eq!(session.approvals().await[0]["status"], "withdrawn");
    assert_eq!(session.read("x").await, None);

    session.ask(shell(&["touch", "y"])).await;
    session.delete().await;
    assert_eq!(admin.list("/v1/approvals?status=pending").await, [] as [Value; 0]);
}

#[tokio::test]
async fn expiry_is_reported_apart_from_denial() {
    let app = TestApp::builder().config("[approvals]\nexpire_seconds = 1").start().await;
    let session = app.session(json!({})).await;
    let call = session.finish(&session.submit(shell(&["touch", "x"])).await).await;
    assert_eq!(call.status(), "rejected");
    assert!(call.output().contains("expired") && !call.output().contains("denied"), "{call}");

    let approval = &session.approvals().await[0];
    assert_eq!(approval["status"], "expired");
    app.admin().decide(approval, json!({"decision": "approved"})).await.expect(409);
}

#[tokio::test]
async fn abort_cancels_the_sessions_other_calls() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (running, approval) = session.ask(sh("touch started; sleep 300")).await;
    session.decide(&approval, "approved").await;
    session.wait_for_file("started").await;
    let (waiting, _) = session.ask(shell(&["touch", "a"])).await;

    let (aborted, _) = session.call_deciding(shell(&["touch", "b"]), json!({"decision": "abort"})).await;
    assert_eq!(aborted.status(), "rejected");
    assert_eq!(session.finish(&running).await.status(), "cancelled");
    assert_eq!(session.finish(&waiting).await.status(), "cancelled");
    assert_eq!(session.stdout("ls").await, "started\n");
}

#[tokio::test]
async fn a_question_holds_the_whole_command_and_that_is_what_runs() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let odd = "\r\u{1b}[2K\u{202e}<b>";
    let script = format!("{}printf %s '{odd}' >last", "echo line\n".repeat(300));
    let (call, approval) = session.call_deciding(sh(&script), json!({"decision": "approved"})).await;
    assert_eq!(approval["command"], json!(["bash", "-c", script]));
    call.assert_success();
    assert_eq!(session.read_text("last").await, odd);
}

#[tokio::test]
async fn the_websocket_starts_with_what_is_pending_and_follows_changes() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, earlier) = session.ask(shell(&["touch", "a"])).await;

    let mut socket = app.reviewer().await.websocket().await;
    let snapshot = socket.next().await;
    assert_eq!((&snapshot["type"], &snapshot["approvals"]), (&json!("snapshot"), &json!([earlier])));
    assert_eq!(app.agent().await.websocket().await.next().await["approvals"], json!([]));

    let (_, later) = session.ask(shell(&["touch", "b"])).await;
    // A question that was committed just before the snapshot may be announced as well.
    while socket.until("approval.requested").await["approval"]["id"] != later["id"] {}
    session.decide(&earlier, "denied").await;
    let resolved = &socket.until("approval.resolved").await["approval"];
    assert_eq!((&resolved["id"], &resolved["status"]), (&earlier["id"], &json!("denied")));
}

#[tokio::test]
async fn long_questions_are_bounded_in_a_session_and_in_a_page() {
    let app = TestApp::builder().config("[limits]\napproval_bytes_per_session = 8_500_000").start().await;
    let session = app.session(json!({})).await;
    let long = |number: usize| shell(&["./print", &number.to_string().repeat(1_500_000)]);
    // A question holds its command as words, as a line and in parts.
    let asked = 3;
    for number in 0..asked {
        session.ask(long(number)).await;
    }
    let refused = session.call(long(asked)).await;
    assert!(refused.output().contains("limits.approval_bytes_per_session"), "{}", refused.output());

    let other = app.session(json!({})).await;
    other.ask(shell(&["touch", "a"])).await;
    let reviewer = app.reviewer().await;
    let first = reviewer.get("/v1/approvals").await.expect(200);
    assert!(first["data"].as_array().unwrap().len() <= asked && first["next"].is_string());
    assert_eq!(reviewer.list("/v1/approvals").await.len(), asked + 1);
    assert_eq!(reviewer.websocket().await.next().await["approvals"].as_array().unwrap().len(), asked + 1);
    assert_eq!(reviewer.list("/v1/audit?type=approval.requested").await.len(), asked + 1);
}
