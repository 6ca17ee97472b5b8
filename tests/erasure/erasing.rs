//! `POST /v1/sessions/{id}/erase`.

use axum::Router;
use tollgate_testkit::*;

use crate::{assert_verifies, entries, files_under, files_with};

/// Whatever is to be erased has this in it.
const MARKER: &str = "MARKER";

/// A session, and its sub-agent's, with the marker in every kind of content.
async fn marked_session(app: &TestApp) -> (Session, Session) {
    let settings = json!({
        "name": "MARKER-name", "labels": {"MARKER-key": "MARKER-label"}, "env": {"TOKEN": "MARKER-variable"},
        "setup": "echo MARKER-setup >~/setup", "approval_mode": "on_change", "tools": {"enable": ["agents"]},
    });
    let session = app.session(settings).await.in_turn("MARKER-turn");
    session.write("MARKER-path", "MARKER-file\n").await;
    assert_eq!(session.read_text("MARKER-path").await, "MARKER-file\n");
    session.stdout("cat MARKER-path; echo $TOKEN; yes MARKER-output | head -9000").await;
    let approved = json!({"decision": "approved", "reason": "MARKER-note"});
    session.call_deciding(sh("echo MARKER-command | tee /tmp/kept >MARKER-path"), approved).await.0.assert_success();
    let patch = "*** Begin Patch\n*** Add File: MARKER-added\n+MARKER-diff\n*** End Patch";
    session.call_deciding(custom_tool_call("apply_patch", patch), json!({"decision": "approved_for_session"})).await;
    session.call_deciding(sh("touch MARKER-denied"), json!({"decision": "denied", "reason": "MARKER-no"})).await;
    session.tool("update_plan", json!({"plan": [{"step": "MARKER-plan", "status": "pending"}]})).await.assert_success();
    let tool = json!({"name": "lookup", "description": "MARKER-tool", "approval": "allow"});
    assert!(session.agent.post(&session.path("/dynamic-tools"), tool).await.status < 300);

    let spawned = session.tool("spawn_agent", json!({"task_name": "child", "message": "MARKER-task"})).await;
    let mut child = Session::open(&session.agent, spawned["result"]["session_id"].as_str().unwrap()).await;
    child.admin = app.admin();
    child.stdout("echo MARKER-child").await;
    let report = json!({"status": "completed", "message": "MARKER-report"});
    child.agent.post(&child.path("/report"), report).await.expect(204);
    child.ask(sh("touch MARKER-pending")).await;
    (session, child)
}

/// A regular expression for the marker, and for a piece of each packed value, in which no marker could be found.
fn traces(app: &TestApp, sessions: [&Session; 2]) -> String {
    let among = format!("session_id in ('{}', '{}')", sessions[0].id, sessions[1].id);
    // A piece with no line break, since `grep` looks at lines: a row's salt, and the end of each document of a call.
    let pieces = app.sql(&format!(
        r"select regexp_replace(encode(piece, 'hex'), '(..)', '\\x\1', 'g') from (
              select substr(content, 2, 16) as piece from events where {among} and content is not null
              union all select substr(packed, greatest(1, length(packed) - 50))
                          from calls, unnest(array[packed_request, packed_action, packed_result]) packed where {among}
                           and packed is not null) pieces
           where position('\x0a'::bytea in piece) = 0"
    ));
    assert!(pieces.lines().count() > 20, "{pieces}");
    pieces.lines().chain([MARKER]).collect::<Vec<_>>().join("|")
}

#[tokio::test]
async fn nothing_of_an_erased_session_is_in_a_dump_an_export_or_a_file_and_its_decisions_are_still_known() {
    let receiver = Mock::start(Router::new().fallback(async || axum::http::StatusCode::BAD_GATEWAY)).await;
    let hook = format!("[console.webhooks.hook]\nurl = '{}'\nsecret_env = 'HOOK_SECRET'", receiver.url());
    let app = TestApp::builder()
        .private_cluster()
        .config(hook)
        .env("HOOK_SECRET", "whsec_dGhlIHJlY2VpdmVyIGFuZCB0aGUgc2VydmVy")
        .start()
        .await;
    let bystander = app.unasked_session().await;
    let kept = bystander.sh("seq 2000").await;
    let (session, child) = marked_session(&app).await;
    session.submit(sh("echo MARKER-running; sleep 300")).await;
    // The statistics quote values, and a recycled segment of the log keeps its bytes.
    for statement in ["analyze", "select pg_switch_wal()", "checkpoint"] {
        app.sql(statement);
    }
    let traces = traces(&app, [&session, &child]);
    let before = files_with(&app, &traces).await;
    for place in ["/pg_wal/", "/base/", "/output/", "/sessions/"] {
        assert!(before.contains(place), "nothing is in {place}: {before}");
    }

    let erasure = session.erase().await;
    let whole = json!({"sessions": [session.id, child.id], "snapshots": [], "forks": [], "files_removed": true, "database_scrubbed": true, "remarks": []});
    assert_eq!(erasure, whole);
    assert_eq!(files_with(&app, &traces).await, "");
    assert!(files_under(app.data_dir()).iter().all(|path| !path.to_string_lossy().contains(&session.id)));
    for text in [app.dump().await, app.export("").await, app.export("format=csv").await] {
        assert!(!text.contains(MARKER), "{:?}", text.lines().find(|line| line.contains(MARKER)));
    }
    session.agent.get(&session.path("")).await.expect(404);

    assert!(assert_verifies(&app, &session).await.contains("Erased events"));
    let decisions = entries(&app, &session, Some("approval.resolved")).await;
    let decisions = decisions.iter().map(|entry| &entry["data"]["approval"]["answer"]).filter(|it| !it.is_null());
    let decisions: Vec<_> = decisions.map(|it| json!([it["by"]["name"], it["given"]["decision"]])).collect();
    assert_eq!(
        json!(decisions),
        json!([["admin", "approved"], ["admin", "approved_for_session"], ["admin", "denied"]])
    );
    let last = entries(&app, &session, None).await.pop().unwrap();
    assert_eq!((&last["type"], &last["data"]["by"]), (&json!("session.erased"), &json!("admin")));
    let rows = app.export(&format!("format=csv&type=approval.resolved&session_id={}", session.id)).await;
    assert!(rows.starts_with("at,session_id,seq,type,by,subject,data,hash,outcome,erased\n"));
    assert!(rows.contains(r#""denied","true""#), "{rows}");

    assert_eq!(bystander.get(kept.id()).await["result"], kept["result"]);
    bystander.stdout("touch still-works").await;
}

#[tokio::test]
async fn only_an_admin_erases_and_a_deleted_session_can_be_erased_again_and_again() {
    let app = TestApp::start().await;
    let (session, child) = marked_session(&app).await;
    let erase = async |client: &Client, session: &Session| {
        Reply::of(client.request(Method::POST, &session.path("/erase"))).await
    };
    erase(&session.agent, &session).await.expect(403);
    erase(&app.reviewer().await, &session).await.expect(403);
    erase(&app.agent().await, &session).await.expect(404);
    assert!(erase(&app.admin(), &child).await.expect(409)["detail"].as_str().unwrap().contains(&session.id));

    session.delete().await;
    assert!(app.dump().await.contains(MARKER));
    for _ in 0..2 {
        let said = run(app.command().args(["erase", &session.id]).stdin(std::process::Stdio::null())).await;
        assert!(said.contains(&format!("erased {}\nerased {}", session.id, child.id)), "{said}");
    }
    assert!(!app.dump().await.contains(MARKER));
    assert_eq!(entries(&app, &session, Some("session.erased")).await.len(), 1);
    assert_eq!(session.erase().await["database_scrubbed"], false);
    assert_verifies(&app, &child).await;
}

#[tokio::test]
async fn another_node_erases_through_the_worker_or_leaves_the_files_to_one_that_is_away() {
    let database = Postgres::shared().create_database();
    let node = |role| {
        let builder = TestApp::builder().database(&database).args(["--role", role]);
        builder.env("TOLLGATE_ADMIN_TOKEN", "the-admin-token-of-a-throw-away-cluster").start()
    };
    let (mut worker, front) = (node("worker").await, node("api").await);
    let (mut first, mut second) = (marked_session(&worker).await.0, marked_session(&worker).await.0);
    (first.admin, second.admin) = (front.admin(), front.admin());
    assert_eq!(first.erase().await["files_removed"], true);
    assert!(!files_with(&worker, MARKER).await.contains(&first.id));

    worker.kill();
    assert_eq!(second.erase().await["files_removed"], false);
    assert!(!front.dump().await.contains(MARKER));
    assert!(files_with(&worker, MARKER).await.contains(&second.id));
    worker.restart().await;
    wait_until("the files to go", async || files_with(&worker, MARKER).await.is_empty()).await;
    assert!(!front.dump().await.contains(MARKER));
    assert_verifies(&front, &second).await;
}

#[tokio::test]
async fn an_erasure_that_a_crash_cut_short_is_completed_by_the_next_start() {
    let mut app = TestApp::builder().private_cluster().start().await;
    let session = app.session(json!({"env": {"TOKEN": "MARKER-variable"}})).await;
    session.stdout("echo MARKER-output").await;
    session.delete().await;
    app.sql(&format!("insert into erasures values ('{}', 'someone')", session.id));
    app.restart().await;
    wait_until("the erasure", async || app.sql("select count(*) from erasures where not is_complete") == "0").await;
    assert_eq!(files_with(&app, MARKER).await, "");
    assert_eq!(entries(&app, &session, Some("session.erased")).await[0]["data"]["by"], "someone");
}
