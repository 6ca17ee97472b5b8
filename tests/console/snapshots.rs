//! Snapshots and workers in Chromium.

use tollgate_testkit::*;

use crate::browser::Browser;

#[tokio::test]
async fn a_snapshot_is_taken_restored_undone_forked_and_deleted() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.write("f", "early\n").await;
    let (browser, page) = (Browser::admin(&app).await, format!("/sessions/{}/snapshots", session.id));
    browser.open(&format!("/sessions/{}", session.id)).await;
    browser.click("#snapshots").await;
    browser.fill("#take [name=name]", &session.id).await;
    browser.click("#take button").await;
    browser.sees("#take", "must not look like an id").await;
    browser.fill("#take [name=name]", "<b>ready</b>").await;
    browser.click("#take button").await;
    browser.sees("#done", "Took the snapshot <b>ready</b>.").await;
    browser.assert_accessible().await;

    session.write("f", "late\n").await;
    browser.destroy("#snapshots .restore").await;
    browser.sees("#done", "Restored the snapshot").await;
    assert_eq!(session.read_text("f").await, "early\n");
    browser.sees("main", "restored the snapshot <b>ready</b>").await;
    browser.sees("main", "began a restore, which kept the files from before it").await;
    assert!(!browser.texts("#timeline").await.concat().contains("stopped the session"));
    browser.sees("#turns", "restore").await;
    browser.click("#turns li a").await;
    browser.destroy("main").await;
    browser.sees("#done", "Took back a restore: 1 file.").await;
    assert_eq!(session.read_text("f").await, "late\n");

    browser.open(&page).await;
    browser.click("#snapshots li:last-child .fork button").await;
    browser.sees("h1", "Fork of <b>ready</b>").await;
    browser.open("/snapshots").await;
    browser.destroy("#snapshots li:last-child .delete").await;
    browser.sees("#done", "Deleted the snapshot <b>ready</b>.").await;
    assert_eq!(browser.count("#snapshots li").await, 2);
}

#[tokio::test]
async fn an_operator_drains_a_worker_and_lets_it_take_sessions_again() {
    let app = TestApp::start().await;
    let browser = Browser::admin(&app).await;
    browser.open("/nodes").await;
    browser.destroy("#nodes .drain").await;
    browser.sees("#nodes", "draining").await;
    browser.assert_accessible().await;
    app.admin().post("/v1/sessions", json!({})).await.expect(503);
    browser.click("#nodes .undrain button").await;
    browser.sees("#done", "takes sessions again").await;
    app.admin().post("/v1/sessions", json!({})).await.expect(201);
}
