//! What happens to a stored row that cannot be read.

use tollgate_testkit::*;

/// A question whose arguments are nested too deeply to be parsed, as earlier versions could store.
fn deep_question() -> String {
    let arguments = "[".repeat(127) + &"]".repeat(127);
    format!(r#"{{"kind":"tool","tool":"deep","server":null,"runs":null,"arguments":{arguments}}}"#)
}

/// The ids in a list, read one to a page.
async fn listed(app: &TestApp, path: &str) -> Vec<Value> {
    let (mut ids, mut after) = (Vec::new(), String::new());
    loop {
        let page = app.admin().get(&format!("{path}?limit=1{after}")).await.expect(200);
        ids.extend(page["data"].as_array().unwrap().iter().map(|row| row["id"].clone()));
        let Some(next) = page["next"].as_str() else { return ids };
        after = format!("&cursor={next}");
    }
}

#[tokio::test]
async fn a_row_that_cannot_be_read_ends_only_its_own_call() {
    let mut app = TestApp::start().await;
    let sound = app.session(json!({})).await;
    let (first_call, first) = sound.ask(sh("echo first >>log")).await;
    let damages = [
        format!("update approvals set question = '{}' where session_id", deep_question()),
        "update approvals set question = 'v2:' || question where session_id".to_owned(),
        "update calls set packed_request = set_byte(packed_request, 0, 200) where session_id".to_owned(),
        "update calls set decided_by = '{' where session_id".to_owned(),
        "update sessions set settings = 'v2:' || settings where id".to_owned(),
    ];
    let mut damaged = Vec::new();
    for damage in damages {
        let session = app.session(json!({})).await;
        let (_, approval) = session.ask(sh("touch ran")).await;
        app.sql(&format!("{damage} = '{}'", session.id));
        damaged.push((session, approval["id"].clone()));
    }
    let other = app.session(json!({})).await;
    let (_, last) = other.ask(sh("touch last")).await;

    let readable = [&first["id"], &damaged[2].1, &damaged[3].1, &damaged[4].1, &last["id"]];
    assert_eq!(listed(&app, "/v1/approvals").await, readable.map(Value::clone));
    let sessions = listed(&app, "/v1/sessions").await;
    assert_eq!((sessions.len(), sessions.contains(&json!(damaged[4].0.id))), (6, false));
    assert!(app.log().contains("a newer Tollgate wrote it, in format 2"), "{}", app.log());

    app.kill();
    app.restart().await;
    let unfinished = "select count(*) from calls where finished_at is null";
    wait_until("the damaged calls to end", async || app.sql(unfinished) == "2").await;
    assert_eq!(app.sql("select count(*) from events where type ~ 'call.begin'"), "0");
    assert_eq!(app.sql("select count(*) from approvals where status = 'pending'"), "2");
    sound.decide(&first, "approved").await;
    sound.finish(&first_call).await.assert_success();
}

#[tokio::test]
async fn a_restore_that_cannot_be_read_fails_only_its_own_session() {
    let mut app = TestApp::start().await;
    let (damaged, sound) = tokio::join!(app.unasked_session(), app.unasked_session());
    app.sql(&format!(
        "insert into pending_restores (session_id, snapshot_id, previous_snapshot_id, layers, protected, by_name)
         values ('{}', gen_random_uuid(), gen_random_uuid(), '{{}}', '[', 'admin')",
        damaged.id
    ));
    app.restart().await;
    sound.stdout("ls").await;
    assert!(damaged.sh("ls").await.output().contains("a restore was cut short"));
}

#[tokio::test]
async fn an_approval_that_cannot_be_read_holds_up_neither_expiry_nor_deletion() {
    let app = TestApp::builder().config("[cluster]\nabandon_seconds = 1").start().await;
    let mut sessions = Vec::new();
    for _ in 0..3 {
        let session = app.session(json!({})).await;
        session.ask(sh("touch ran")).await;
        sessions.push(session);
    }
    let [overdue, _, deleted] = &sessions[..] else { unreachable!() };
    let damage = |session: &Session| {
        format!("update approvals set question = '{}' where session_id = '{}'", deep_question(), session.id)
    };
    app.sql(&format!(
        "{}; update approvals set expires_at = now() where session_id <> '{}'",
        damage(overdue),
        deleted.id
    ));
    let statuses = "select string_agg(status, ' ' order by id) from approvals";
    wait_until("the sweep", async || app.sql(statuses) == "expired expired pending").await;
    app.sql(&damage(deleted));
    deleted.delete().await;
    assert_eq!(app.sql(statuses), "expired expired withdrawn");
}
