//! A session's life: lists, mode changes, suspension, retention, stopping and limits.
#![cfg(test)]

use tollgate_testkit::*;

#[tokio::test]
async fn sessions_are_listed_newest_first_filtered_and_paged() {
    let app = TestApp::start().await;
    let agent = app.agent().await;
    for (name, team) in [("Fix 100% of it", "web"), ("Write docs", "web"), ("fix the build", "infra")] {
        agent.session(json!({"name": name, "labels": {"team": team}})).await;
    }
    app.session(json!({"name": "fix another principal's"})).await;
    let names = async |client: &Client, query: &str| {
        let sessions = client.list(&format!("/v1/sessions?{query}")).await;
        sessions.iter().map(|session| session["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names(&agent, "limit=2").await, ["fix the build", "Write docs", "Fix 100% of it"]);
    assert_eq!(names(&agent, "label=team=web&search=FIX").await, ["Fix 100% of it"]);
    assert_eq!(names(&agent, "search=%25").await, ["Fix 100% of it"]);
    assert_eq!(names(&agent, "status=failed").await, [""; 0]);
    assert_eq!(names(&app.admin(), "search=fix").await.len(), 3);
}

#[tokio::test]
async fn a_new_mode_applies_to_later_calls_only() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (earlier, approval) = session.ask(sh("touch a")).await;
    let changed = session.agent.patch(&session.path(""), json!({"approval_mode": "never"})).await.expect(200);
    assert_eq!(changed["approval_mode"], "never");

    assert!(!session.sh("touch b").await.assert_success().asked());
    assert_eq!(session.get(earlier.id()).await.status(), "awaiting_approval");
    session.decide(&approval, "denied").await;
    assert_eq!(session.finish(&earlier).await.status(), "rejected");
}

#[tokio::test]
async fn an_idle_session_is_suspended_and_resumes_with_its_files_but_a_busy_one_is_not() {
    let app = TestApp::builder().config("[workspaces]\nidle_seconds = 1\n").start().await;
    let (busy, idle) = (app.unasked_session().await, app.unasked_session().await);
    let marker = unique("server");
    busy.stdout(&format!("(exec -a {marker} sleep 600) &")).await;
    idle.stdout("echo 1 >f; echo 2 >~/f; echo 3 >/tmp/f").await;

    idle.events().await.until("session.suspended").await;
    assert_eq!(idle.stdout("cat f ~/f /tmp/f").await, "1\n2\n3\n");
    assert_eq!(processes_matching(&marker).len(), 1);
}

#[tokio::test]
async fn the_longest_unused_session_makes_way_when_too_many_are_live() {
    let app = TestApp::builder().config("[limits]\nlive_sessions_per_node = 2\nsessions_per_node = 4\n").start().await;
    let mut sessions = Vec::new();
    for number in 0..4 {
        let session = app.unasked_session().await;
        session.stdout(&format!("echo {number} >f")).await;
        sessions.push(session);
    }
    for (number, session) in sessions.iter().enumerate() {
        assert_eq!(session.stdout("cat f").await, format!("{number}\n"));
    }
    let full = app.admin().post("/v1/sessions", json!({})).await;
    assert!(full.expect(503)["detail"].as_str().unwrap().contains("limits.sessions_per_node"));
    assert!(full.headers.contains_key("retry-after"));
    sessions[0].delete().await;
    app.admin().post("/v1/sessions", json!({})).await.expect(201);
}

#[tokio::test]
async fn retention_deletes_an_unused_session_and_spares_those_in_any_use() {
    let app = TestApp::builder().config("[workspaces]\nretention_seconds = 5\n").start().await;
    let waiting = app.session(json!({})).await;
    let (call, approval) = waiting.ask(sh("touch a")).await;
    let (serving, uploading) = (app.unasked_session().await, app.unasked_session().await);
    serving.stdout("sleep 600 &").await;
    uploading.write("f", "").await;
    let unused = app.unasked_session().await;
    unused.stdout("touch f").await;
    let folder = app.data_dir().join("sessions").join(&unused.id);
    assert!(folder.exists());

    wait_until("the folder is gone", async || (uploading.write("f", "").await, !folder.exists()).1).await;
    unused.agent.get(&unused.path("")).await.expect(404);
    serving.stdout("pgrep -x sleep").await;
    uploading.stdout("ls f").await;
    waiting.decide(&approval, "approved").await;
    waiting.finish(&call).await.assert_success();
}

#[tokio::test]
async fn stopping_a_session_ends_its_calls_questions_and_processes_and_it_goes_on() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let marker = unique("server");
    session.call_deciding(sh(&format!("(exec -a {marker} sleep 600) &")), json!({"decision": "approved"})).await;
    let (call, _) = session.ask(sh("touch a")).await;

    app.observer().await.post(&session.path("/stop"), json!({})).await.expect(403);
    app.reviewer().await.post(&session.path("/stop"), json!({})).await.expect(204);
    assert_eq!((session.get(call.id()).await.status(), session.pending().await.len()), ("cancelled", 0));
    wait_until("the process ends", async || processes_matching(&marker).is_empty()).await;
    assert_eq!(session.stdout("ls").await, "");
}

#[tokio::test]
async fn setup_runs_once_after_the_upload_and_a_failure_fails_the_session_with_its_output() {
    let mut app = TestApp::start().await;
    let session = app.session(json!({"setup": "cat given >>log"})).await;
    session.write("given", "once\n").await;
    assert_eq!(session.stdout("cat log").await, "once\n");
    app.restart().await;
    assert_eq!(session.stdout("cat log").await, "once\n");

    let broken = app.session(json!({"setup": "echo no compiler >&2; exit 3"})).await;
    let call = broken.sh("ls").await;
    assert_eq!(call.output(), "this session cannot be used: setup failed: exit code 3\nno compiler");
    assert_eq!(broken.agent.get(&broken.path("")).await.expect(200)["status"], "failed");
}

#[tokio::test]
async fn too_many_unfinished_calls_are_refused_by_name_and_deleting_the_session_ends_the_rest() {
    let app = TestApp::builder().config("[limits]\ncalls_per_session = 2\n").start().await;
    let session = app.session(json!({})).await;
    let item = sh("touch a");
    session.ask(item.clone()).await;
    session.ask(sh("touch b")).await;
    let refused = session.agent.post(&session.path("/calls"), sh("ls")).await.expect(429);
    assert!(refused["detail"].as_str().unwrap().contains("limits.calls_per_session"));
    session.agent.post(&session.path("/calls?wait=0"), item).await.expect(202);

    session.delete().await;
    assert_eq!(session.admin.list("/v1/approvals?status=pending").await, [Value::Null; 0]);
    wait_until("the calls end", async || {
        app.sql("select string_agg(distinct status, ',') from calls").trim() == "cancelled"
    })
    .await;
}

#[tokio::test]
async fn repeating_a_call_of_an_old_turn_does_not_end_the_present_one() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let old = sh("ls");
    let first = session.in_turn("t1").call(old.clone()).await;
    let now = session.in_turn("t2");
    now.call_deciding(sh("touch a"), json!({"decision": "approved_for_session", "scope": "turn"})).await;

    assert_eq!(session.in_turn("t1").call(old).await["item"], first["item"]);
    assert!(!session.sh("touch a").await.assert_success().asked());
    session.in_turn("t3").ask(sh("touch a")).await;
}
