//! The audit log: filters, exports and `tollgate audit verify`.

use tollgate_testkit::*;

use crate::visitor::{Visitor, between};

async fn verify(app: &TestApp, args: &[&str]) -> (bool, String) {
    let output = app.command().args(["audit", "verify"]).args(args).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

async fn export(app: &TestApp, query: &str) -> String {
    let reply = app.admin().get(&format!("/v1/audit/export?{query}")).await;
    reply.expect(200);
    reply.text()
}

#[tokio::test]
async fn verify_finds_a_changed_a_removed_and_a_cut_off_event() {
    let app = TestApp::start().await;
    let mut sessions = Vec::new();
    for _ in 0..3 {
        let session = app.session(json!({})).await;
        session.call_deciding(sh("printf 'a\\0é' | tee x"), json!({"decision": "approved"})).await;
        sessions.push(session.id);
    }
    let (intact, said) = verify(&app, &[]).await;
    assert!(intact && said.contains("intact"), "{said}");

    let [changed, removed, cut] = &sessions[..] else { unreachable!() };
    app.sql(&format!(
        "alter table events disable trigger events_append_only;
         update events set data = replace(data, 'tee', 'cat') where session_id = '{changed}';
         delete from events where (session_id = '{removed}' and seq = 2) or (session_id = '{cut}' and seq > 3)"
    ));
    let (intact, said) = verify(&app, &[]).await;
    assert!(!intact);
    assert!(between(&said, changed, "\n").ends_with("does not match its hash"), "{said}");
    assert_eq!(between(&said, removed, "\n"), ": event 2 is missing");
    assert_eq!(between(&said, cut, "\n"), ": event 4 is missing");
    let (_, said) = verify(&app, &["--session", cut]).await;
    assert!(said.contains(cut) && !said.contains(changed), "{said}");
}

#[tokio::test]
async fn an_export_can_be_verified_away_from_the_server() {
    let mut app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.sh("echo original").await;
    let lines = export(&app, &format!("session_id={}", session.id)).await;
    session.agent.get("/v1/audit/export").await.expect(403);
    app.kill();

    let file = host_dir().join("audit.jsonl");
    let saved = format!("\u{feff}{}", lines.replace('\n', "\r\n"));
    for (text, intact) in
        [(&lines, true), (&saved, true), (&lines.replace("original", "forged"), false), (&String::new(), false)]
    {
        std::fs::write(&file, text).unwrap();
        assert_eq!(verify(&app, &[file.to_str().unwrap()]).await.0, intact, "{text}");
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
    let text = export(&app, &format!("format=csv&type=approval.resolved&session_id={}", session.id)).await;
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
    wait_until("the whole log", async || export(&app, "type=call").await.lines().count() == 6000).await;
    assert_eq!(export(&app, "q=N5999.").await.lines().count(), 1);
    assert_eq!(export(&app, "before=2001-01-01T00:00:00Z").await, "");
    assert_eq!(export(&app, "type=call.output&since=2001-01-01T00:00:00Z").await.lines().count(), 6000);
    assert_eq!(app.admin().list("/v1/audit?q=n7.").await.len(), 1);

    let observer = Visitor::with_token(&app, &app.observer().await).await;
    let first = observer.get("/audit?q=n7.").await.text();
    assert!(first.contains("have not been searched yet"));
    let older = between(&first, "rel=\"next\" href=\"", "\"").replace("&#38;", "&");
    assert!(observer.get(&older).await.text().contains("<code>n7.</code>"));
}
