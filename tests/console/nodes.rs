//! The console of a node that is not a session's worker, or that has lost its database.

use reqwest::Method;
use tollgate_testkit::*;

use crate::{
    browser::{Browser, id, page_of},
    visitor::{Visitor, between},
};

/// A node that only serves the API, and a worker.
async fn two_nodes() -> (TestApp, TestApp) {
    let database = Postgres::shared().create_database();
    let start = |role| {
        let node = TestApp::builder().database(&database).args(["--role", role]);
        node.env("TOLLGATE_ADMIN_TOKEN", "the-admin-token-of-a-throw-away-cluster").start()
    };
    tokio::join!(start("api"), start("worker"))
}

#[tokio::test]
async fn a_sessions_pages_and_forms_reach_its_worker_with_the_same_checks() {
    let (front, _worker) = two_nodes().await;
    let session = front.unasked_session().await.in_turn("a turn");
    session.write("a.txt", "old\n").await;
    session.sh("echo changed > a.txt").await;
    let page = format!("/sessions/{}", session.id);
    let (diff, undo) = (format!("{page}/diff?turn=a%20turn"), format!("{page}/undo?turn=a%20turn"));

    let reviewer = Visitor::with_token(&front, &front.reviewer().await).await;
    let shown = reviewer.get(&diff).await.text().to_owned();
    assert!(shown.contains("changed") && shown.contains(&reviewer.csrf), "{shown}");
    let download = between(&shown, "href=\"/v1/", "\"");
    assert!(reviewer.get(&format!("/v1/{download}")).await.text().contains("+changed"));

    let stranger = Visitor::new(&front);
    assert!(stranger.get(&diff).await.headers["location"].to_str().unwrap().starts_with("/sign-in?next="));
    stranger.post(&undo, &[]).await.expect(401);
    Visitor::with_token(&front, &front.observer().await).await.post(&undo, &[]).await.expect(403);
    let form = |csrf: &str| reviewer.request(Method::POST, &undo).header("x-csrf-token", csrf).form(&[("csrf", csrf)]);
    Reply::of(form("made up")).await.expect(403);
    Reply::of(form(&reviewer.csrf).header("origin", "http://example.com")).await.expect(403);
    assert_eq!(session.read_text("a.txt").await, "changed\n");

    Reply::of(form(&reviewer.csrf).header("origin", front.url())).await.expect(303);
    assert_eq!(session.read_text("a.txt").await, "old\n");
    let call = session.submit(sh("sleep 603")).await;
    reviewer.post(&format!("{page}/stop"), &[]).await.expect(303);
    assert_eq!(session.finish(&call).await.status(), "cancelled");
}

#[tokio::test]
async fn a_session_is_stopped_and_a_grant_revoked_while_its_worker_is_away_and_the_rest_says_why_not() {
    let (front, mut worker) = two_nodes().await;
    let session = front.session(json!({})).await;
    session.call_deciding(sh("touch a"), json!({"decision": "approved_for_session"})).await;
    let grant = session.grants().await.remove(0);
    worker.kill();

    let (reviewer, page) =
        (Visitor::with_token(&front, &front.reviewer().await).await, format!("/sessions/{}", session.id));
    assert!(reviewer.get(&format!("{page}/workspace")).await.text().contains("worker is not available"));
    reviewer.post(&format!("{page}/stop"), &[]).await.expect(303);
    reviewer.post(&format!("{page}/grants/{}/revoke", id(&grant)), &[]).await.expect(303);
    assert_eq!(session.grants().await, [] as [Value; 0]);
}

#[tokio::test]
async fn the_stop_button_kills_although_the_database_is_down() {
    let mut postgres = Postgres::start();
    let app = TestApp::builder().database(postgres.create_database()).start().await;
    let session = app.unasked_session().await;
    let marker = unique("stopped");
    session.stdout(&format!("setsid sh -c 'sleep 300; : {marker}' >/dev/null 2>&1 &")).await;
    let reviewer = Visitor::with_token(&app, &app.reviewer().await).await;

    postgres.crash();
    reviewer.post(&format!("/sessions/{}/stop", session.id), &[]).await.expect(503);
    assert_eq!(processes_matching(&marker).len(), 0);
}

#[tokio::test]
async fn a_sessions_pages_are_live_from_another_node_and_stay_readable_when_its_worker_is_down() {
    let (front, mut worker) = two_nodes().await;
    let session = front.session(json!({"name": "far away", "approval_mode": "never"})).await.in_turn("1");
    let (browser, page) = (Browser::reviewer(&front, "dana").await, page_of(&session));
    browser.open(&page).await;
    let long = session.sh("seq 300000 | tee numbers").await;
    session.submit(sh("echo so$? far; sleep 606")).await;
    browser.sees(".stream", "so0 far").await;
    browser.destroy("#stop").await;
    browser.sees("#done", "Stopped far away.").await;
    browser.open(&format!("{page}/files")).await;
    browser.sees("#files", "numbers").await;
    session.tool("exec_command", json!({"cmd": "sleep 607", "yield_time_ms": 0})).await;

    worker.kill();
    browser.open(&page).await;
    browser.sees("#processes", "worker is not available").await;
    browser.click(&format!("#call-{} summary", id(&long))).await;
    browser.sees(".whole-call .terminal", "300000").await;
    let download = browser.find(".whole-call .output a").await.attr("href").await.unwrap().unwrap();
    let visitor = Visitor::with_token(&front, &front.observer().await).await;
    assert!(visitor.get(&download).await.text().ends_with("300000\n"));
    visitor.get(&format!("{page}/index")).await.expect(200);
    for part in ["files", "diff"] {
        let reply = visitor.get(&format!("{page}/{part}")).await;
        assert!(reply.status == 503 && reply.text().contains("worker is not available"), "{}", reply.text());
    }

    worker.restart().await;
    browser.open(&page).await;
    browser.sees(".entry .toned", "process gone").await;
}
