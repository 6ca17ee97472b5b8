//! Readers of the whole log wait for Tollgate's own transactions, and for nobody else's.

use std::process::Stdio;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};
use tollgate_testkit::*;

/// A client with this name, whose writing transaction stays open until it is dropped.
async fn open_transaction(database: &str, name: &str) -> Child {
    let mut psql = Command::new(Postgres::program("psql"));
    psql.args(["-XAtq", database]).env("PGAPPNAME", name).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut psql = psql.kill_on_drop(true).spawn().unwrap();
    psql.stdin.as_mut().unwrap().write_all(b"begin; select pg_current_xact_id();\n").await.unwrap();
    psql.stdout.as_mut().unwrap().read_u8().await.unwrap();
    psql
}

fn events_stored(app: &TestApp) -> usize {
    app.sql("select sum(seq) from heads").parse().unwrap()
}

#[tokio::test]
async fn others_transactions_hold_up_no_webhook_stream_or_export() {
    let receiver = Mock::text("").await;
    let webhook = format!("[console.webhooks.hook]\nurl = '{}'\nformat = 'slack'", receiver.url());
    let app = TestApp::builder().config(webhook).start().await;
    let _another_installation = open_transaction(&Postgres::shared().create_database(), "tollgate").await;
    let _an_operator = open_transaction(app.database_url(), "psql").await;

    let mut events = app.admin().events("/v1/events", None).await;
    app.session(json!({})).await.ask(sh("touch f")).await;
    events.until("approval.requested").await;
    wait_until("the webhook", async || !receiver.requests().is_empty()).await;
    let stored = events_stored(&app);
    assert!(app.export("").await.lines().count() >= stored);
}

#[tokio::test]
async fn an_export_that_could_have_a_gap_is_refused() {
    let app = TestApp::start().await;
    let stalled_node = open_transaction(app.database_url(), "tollgate").await;
    let session = app.unasked_session().await;
    session.stdout("true").await;
    let refusal = app.admin().get("/v1/audit/export").await.expect(503);
    assert!(refusal["detail"].as_str().unwrap().contains("still open"), "{refusal}");
    assert!(app.export(&format!("session_id={}", session.id)).await.contains("call.end"));

    drop(stalled_node);
    assert_eq!(app.export("").await.lines().count(), events_stored(&app));
}
