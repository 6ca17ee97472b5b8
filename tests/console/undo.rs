//! Undoing a turn from its diff's page.

use tollgate_testkit::*;

use crate::browser::Browser;

#[tokio::test]
async fn force_is_offered_only_for_the_conflicts_shown_and_what_stays_is_named() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.in_turn("1").stdout("mkdir node_modules; echo 0 | tee first second").await;
    let session = session.in_turn("2");
    session.stdout("rmdir node_modules; echo 1 | tee first second").await;
    session.write("first", "mine\n").await;
    let call = session.submit(sh("touch started; sleep 300")).await;
    session.wait_for_file("started").await;

    let browser = Browser::admin(&app).await;
    browser.open(&format!("/sessions/{}/diff?turn=2", session.id)).await;
    browser.destroy("#undo").await;
    browser.sees("#problem", "changing the workspace").await;
    assert_eq!(browser.count("#force").await, 0);

    session.cancel(&call).await;
    session.finish(&call).await;
    browser.destroy("#undo").await;
    browser.sees("#problem", "first").await;
    session.write("second", "mine\n").await;
    browser.click("#force").await;
    browser.sees("#problem", "second").await;
    assert_eq!(session.read_text("second").await, "mine\n");

    browser.click("#force").await;
    browser.sees("#timeline .skipped", "node_modules").await;
    browser.assert_accessible().await;
    assert_eq!(session.stdout("cat first second").await, "0\n0\n");
}
