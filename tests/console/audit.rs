//! The audit log: filters, exports and `tollgate audit verify`.

use tollgate_testkit::*;

use crate::visitor::{Visitor, between};

#[tokio::test]
async fn verify_finds_a_changed_a_removed_and_a_cut_off_event() {
    let app = TestApp::start().await;
    let mut sessions = Vec::new();
    for _ in 0..3 {
        let session = app.session(json!({})).await;
        session.call_deciding(sh("printf 'a\\0é' | tee x"), json!({"decision": "approved"})).await;
        sessions.push(session.id);
    }
    let (intact, said) = app.verify(&[]).await;
    assert!(intact && said.contains("intact"), "{said}");

    let [changed, removed, cut] = &sessions[..] else { unreachable!() };
    app.sql(&format!(
        "alter table events disable trigger events_append_only;
         update events set content = set_byte(content, 1, get_byte(content, 1) # 1) where session_id = '{changed}' and seq = 3;
         delete from events where (session_id = '{removed}' and seq = 2) or (session_id = '{cut}' and seq > 3)"
    ));
    let (intact, said) = app.verify(&[]).await;
    assert!(!intact);
    assert!(between(&said, changed, "\n").ends_with("does not match its hash"), "{said}");
    assert_eq!(between(&said, removed, "\n"), ": event 2 is missing");
    assert_eq!(between(&said, cut, "\n"), ": event 4 is missing");
    let (_, said) = app.verify(&["--session", cut]).await;
    assert!(said.contains(cut) && !said.contains(changed), "{said}");
}

#[tokio::test]
async fn an_export_can_be_verified_away_from_the_server() {
    let mut app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.sh("echo original").await;
    let lines = app.export(&format!("session_id={}", session.id)).await;
    session.agent.get("/v1/audit/export").await.expect(403);
    app.kill();

    let file = host_dir().join("audit.jsonl");
    let saved = format!("\u{feff}{}", lines.replace('\n', "\r\n"));
    for (text, intact) in
        [(&lines, true), (&saved, true), (&lines.replace("original", "forged"), false), (&String::new(), false)]
    {
        std::fs::write(&file, text).unwrap();
        assert_eq!(app.verify(&[file.to_str().unwrap()]).await.0, intact, "{text}");
    }
}

#[tokio::test]
async fn csv_cells_never_start_a_formula() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    for script in ["=1+1", "@SUM", " -2\nx", "=A1,\"4\""] {
        let (_, approval) = session.ask(sh(script)).await;
        app.client("=name()", "reviewer").await.decide(&approval, json!({"decision": "denied"})).await.expect(200);
    }
    let text = app.export(&format!("format=csv&type=approval.resolved&session_id={}", session.id)).await;
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    let cells: Vec<_> = rows.iter().map(|row| (&row[4], &row[5])).collect();
    assert_eq!(cells, ["'=1+1", "'@SUM", "' -2\nx", "'=A1,\"4\""].map(|subject| ("'=name()", subject)));
}

#[tokio::test]
async fn filters_and_pages_reach_every_event_of_a_long_log_once() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    app.sql(&format!(
        "select append_events('{}', array_agg('call.output'::text), array_agg(json_build_object('text', 'n' || n || '.')::text))
           from generate_series(1, 6000) n",
        session.id
    ));
    wait_until("the whole log", async || app.export("type=call").await.lines().count() == 6000).await;
    assert_eq!(app.export("q=N5999.").await.lines().count(), 1);
    assert_eq!(app.export("before=2001-01-01T00:00:00Z").await, "");
    assert_eq!(app.export("type=call.output&since=2001-01-01T00:00:00Z").await.lines().count(), 6000);
    assert_eq!(app.admin().list("/v1/audit?q=n7.").await.len(), 1);

    let observer = Visitor::with_token(&app, &app.observer().await).await;
    assert!(observer.get("/audit?q=n7.").await.text().contains("<code>n7.</code>"));
}

#[tokio::test]
async fn an_admin_erases_a_session_after_confirming_and_its_entries_then_read_as_erased() {
    let app = TestApp::start().await;
    let session = app.session(json!({"name": "the-name"})).await;
    session.call_deciding(sh("touch the-secret"), json!({"decision": "denied"})).await;
    let (page, audit) = (format!("/sessions/{}/erase", session.id), format!("/audit?session={}", session.id));
    let reviewer = Visitor::with_token(&app, &app.reviewer().await).await;
    assert!(!reviewer.get(&audit).await.text().contains(&page));
    assert_eq!(reviewer.post(&page, &[("confirmation", "erase")]).await.status, 403);

    let admin = Visitor::with_token(&app, &app.admin()).await;
    assert!(admin.get(&format!("/sessions/{}", session.id)).await.text().contains(&page));
    assert!(admin.get(&page).await.text().contains("Erase the-name?"));
    assert_eq!(admin.post(&page, &[]).await.status, 400);
    assert!(admin.get(&audit).await.text().contains("the-secret"));
    let erased = admin.post(&page, &[("confirmation", "erase")]).await;
    assert!(admin.follow(&erased).await.contains("The session is erased"));
    let shown = admin.get(&audit).await.text();
    assert!(shown.contains(">erased</span>") && shown.contains(">denied</span>"), "{shown}");
    assert!(!shown.contains("the-secret") && !shown.contains("the-name"), "{shown}");
}

#[tokio::test]
async fn a_filtered_export_verifies_as_a_selection_and_names_outcomes_and_all_approvers() {
    let app =
        TestApp::builder().config("[[rules]]\nprefix = ['touch']\ndecision = 'prompt'\nreviewers = 2").start().await;
    let session = app.session(json!({"name": "Quarterly close"})).await;
    let (dana, omar) = (app.client("dana", "reviewer").await, app.client("omar", "reviewer").await);
    for last in ["approved", "denied"] {
        let (call, approval) = session.ask(sh("touch original")).await;
        dana.decide(&approval, json!({"decision": "approved"})).await.expect(200);
        omar.decide(&approval, json!({"decision": last})).await.expect(200);
        session.finish(&call).await;
    }
    let query = "type=approval.resolved&q=quarterly";
    let lines =
        eventually("the export", async || Some(app.export(query).await).filter(|it| it.lines().count() == 2)).await;
    let file = host_dir().join("selection.jsonl");
    for (text, is_intact) in [(&lines, true), (&lines.replace("original", "forged"), false)] {
        std::fs::write(&file, text).unwrap();
        let (verified, said) = app.verify(&[file.to_str().unwrap()]).await;
        assert_eq!((verified, said.contains("This is a selection")), (is_intact, is_intact), "{said}");
    }

    let text = app.export(&format!("format=csv&{query}")).await;
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| (&row[4], &row[8]))),
        [("dana and omar", "approved"), ("omar", "denied")]
    );
    let page = Visitor::with_token(&app, &dana).await.get(&format!("/audit?{query}")).await.text();
    assert!(
        [">approved</span>", ">denied</span>", ">dana and omar<"].iter().all(|shown| page.contains(shown)),
        "{page}"
    );
}
