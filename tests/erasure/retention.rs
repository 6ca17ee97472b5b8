//! `[retention]`.

use tollgate_testkit::*;

use crate::{assert_verifies, entries, files_with};

fn retention(key: &str, seconds: f64) -> String {
    format!("{key} = {}\n", seconds / 86_400.0)
}

/// A session that counts as in use until it is stopped.
async fn busy_session(app: &TestApp) -> Session {
    let session = app.unasked_session().await;
    session.tool("exec_command", json!({"cmd": "sleep 600", "yield_time_ms": 250})).await;
    session
}

#[tokio::test]
async fn old_content_goes_from_a_session_in_use_and_an_unused_session_goes_whole() {
    let config = format!("[retention]\n{}", retention("content_days", 4.0));
    let app = TestApp::builder().private_cluster().config(config).start().await;
    let busy = busy_session(&app).await;
    let item = sh("echo ran >>log; yes MARKER-output | head -9000");
    let old = busy.call(item.clone()).await;
    let unused = app.session(json!({"name": "MARKER-name"})).await;
    unused.call_deciding(sh("echo MARKER-file >file"), json!({"decision": "approved_for_session"})).await;

    wait_until("the unused session to go", async || entries(&app, &unused, Some("session.erased")).await.len() == 1)
        .await;
    wait_until("the old content to go", async || !app.export("").await.contains("MARKER")).await;
    assert!(!app.dump().await.contains("MARKER"));
    wait_until("the spool to go", async || !files_with(&app, "MARKER").await.contains("/output/")).await;
    let call = busy.get(old.id()).await;
    assert_eq!((call.status(), &call["result"], &call["summary"]), ("completed", &Value::Null, &json!("")));
    busy.agent.post(&busy.path("/calls"), item).await.expect(409);
    assert_eq!(busy.stdout("cat log").await, "ran\n");
    assert_eq!(entries(&app, &busy, Some("call.end")).await[1]["data"]["exit_code"], 0);
    assert_verifies(&app, &busy).await;
    assert_verifies(&app, &unused).await;
}

#[tokio::test]
async fn old_facts_go_too_and_what_is_left_still_verifies() {
    let config = format!("[retention]\n{}{}", retention("content_days", 3.0), retention("audit_days", 4.0));
    let app = TestApp::builder().config(config).start().await;
    let busy = busy_session(&app).await;
    let deleted = app.unasked_session().await;
    deleted.stdout("echo gone").await;
    deleted.delete().await;
    let rows = format!(
        "select count(*) from (select session_id from calls union all select id from sessions) s where session_id = '{}'",
        deleted.id
    );
    wait_until("the deleted session to be forgotten", async || app.sql(&rows) == "0").await;
    assert!(entries(&app, &deleted, None).await.is_empty());
    assert_eq!(app.sql("select count(*) from calls"), "0");

    busy.stdout("echo new").await;
    let left = entries(&app, &busy, None).await;
    assert!(left[0]["seq"] != 1 && left.iter().any(|entry| entry["type"] == "audit.trimmed"), "{left:?}");
    assert_verifies(&app, &busy).await;
}

#[tokio::test]
async fn an_age_that_makes_no_sense_stops_the_start() {
    for (table, named) in [
        ("content_days = 0", "retention.content_days"),
        ("audit_days = nan", "retention.audit_days"),
        ("content_days = 90\naudit_days = 30", "must be at least"),
    ] {
        let said = TestApp::builder().config(format!("[retention]\n{table}")).start_failure().await;
        assert!(said.contains(named), "{said}");
    }
}

#[tokio::test]
async fn a_call_ages_from_its_end_and_holds_back_no_other() {
    let app = TestApp::builder().config(format!("[retention]\n{}", retention("content_days", 5.0))).start().await;
    let session = app.unasked_session().await;
    let slow = session.submit(sh("seq 9000; until [ -e go ]; do sleep 0.1; done")).await;
    let later = session.tool("update_plan", json!({"plan": []})).await;
    wait_until("the later call to be erased", async || session.get(later.id()).await["result"].is_null()).await;
    session.write("go", "").await;
    session.finish(&slow).await;
    let stored = session.agent.list(&session.path("/calls")).await;
    assert!(stored[0]["result"]["stdout"].as_str().unwrap().starts_with("1\n2\n"), "{stored:?}");
}

#[tokio::test]
async fn the_search_index_keeps_nothing_of_what_is_erased_or_dropped() {
    let mut app = TestApp::start().await;
    let session = app.session(json!({"name": "MARKER-name"})).await;
    for number in 0..260 {
        session.write(&format!("MARKER-{number}"), "").await;
    }
    let filters = async || {
        let is_made = "select count(*) > 0 and count(*) = count(filter) from search_index";
        wait_until("the index", async || app.sql(is_made) == "t").await;
        app.sql("select md5(filter) from search_index order by last_position")
    };
    let before = filters().await;
    session.erase().await;
    let after = filters().await;
    assert_ne!(after, before);
    app.sql("update search_index set filter = null");
    assert_eq!(filters().await, after, "filters made afresh from the erased log");

    let config = std::fs::read_to_string(app.config_path()).unwrap();
    std::fs::write(app.config_path(), format!("{config}\n[retention]\n{}", retention("audit_days", 2.0))).unwrap();
    app.restart().await;
    let holding = "select count(*) from search_index where encode(filter, 'hex') ~ '[^0]'";
    wait_until("the filters of dropped events to go", async || app.sql(holding) == "0").await;
}
