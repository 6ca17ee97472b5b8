//! The cards of pushes and requests, large diffs, and a shell's folded state.

use tollgate_testkit::*;

use crate::browser::Browser;
use crate::cards::card;
use crate::hosts::{forge, repositories};
use crate::reading::assert_two_thirds_are_diff;

const NETWORK: &str = "[network]\nallow = ['git.test:*']\n[network.hosts]\n'git.test' = '127.0.0.1'";

#[tokio::test]
async fn a_push_reads_like_a_pull_request_and_a_rule_can_be_tried_on_it() {
    let (app, forge) = (TestApp::builder().config(NETWORK).start().await, forge(repositories().await, "").await);
    let url = format!("http://git.test:{}/app.git", forge.port());
    let session = app.session(json!({"profile": "coding", "workspace": {"git": {"url": url}}})).await;
    let script = "mkdir -p .github/workflows; echo on >.github/workflows/ci.yml; git add -A; git commit -qm '<b>CI</b>'
        for n in 1 2 3 4; do seq -f \"$n-%030g\" 1500 >part$n; done; echo last >été.txt; ln -s version link
        git add -A; git commit -qm Parts; git push -q";
    let browser = Browser::admin(&app).await;
    let (call, approval) = card(&browser, &session, "push", sh(script)).await;
    for (css, text) in
        [("h2", "Push 2 commits"), ("#refs", "default branch"), ("#flags", "CI workflow"), ("#commits", "<b>CI</b>")]
    {
        browser.sees(&format!(".card {css}"), text).await;
    }
    browser.sees("#file-1 summary", "new symbolic link").await;
    assert_eq!(browser.count("#file-6 table").await, 0);
    browser.click(".diff-list li:last-child a").await;
    browser.sees("#file-6 summary", "été.txt").await;
    browser.sees("#file-6 table", "last").await;
    browser.answer(&approval, "once").await;
    session.finish(&call).await.assert_success();

    let (id, commit) = (approval["id"].as_str().unwrap(), approval["commits"][1]["id"].as_str().unwrap());
    browser.open(&format!("/approvals/{id}/diff?commit={commit}")).await;
    assert_eq!(browser.texts(".diff summary code").await, [".github/workflows/ci.yml"]);
    browser.assert_accessible().await;
    browser.open(&format!("/rules?kind=push&decision=two&pattern={url}+refs/heads/main")).await;
    browser.sees("#trial", "update refs/heads/main").await;
    browser.sees("#trial", "asks two").await;
    browser.click("#trial button.primary").await;
    browser.sees("#team-rules", "refs/heads/main").await;
}

#[tokio::test]
async fn a_push_of_300_files_gives_two_thirds_of_its_height_to_the_diff() {
    let (app, forge) = (TestApp::builder().config(NETWORK).start().await, forge(repositories().await, "").await);
    let url = format!("http://git.test:{}/app.git", forge.port());
    let session = app.session(json!({"profile": "coding", "workspace": {"git": {"url": url}}})).await;
    session.stdout("seq 300 | split -l1; git add -A; git commit -qm Parts").await;
    let browser = Browser::admin(&app).await;
    let (_, approval) = card(&browser, &session, "push", sh("git push origin main")).await;
    assert_two_thirds_are_diff(&browser, &approval).await;
}

#[tokio::test]
async fn a_request_shows_its_body_and_can_be_remembered_by_path() {
    let (app, mock) = (TestApp::builder().config(NETWORK).start().await, Mock::text("ok").await);
    let url = format!("http://git.test:{}", mock.port());
    let secrets = json!([{"name": "api", "value": "real-value", "urls": [url]}]);
    let (browser, session) =
        (Browser::admin(&app).await, app.session(json!({"profile": "coding", "secrets": secrets})).await);
    let (call, approval) =
        card(&browser, &session, "request", sh(&format!("curl {url}/issues/1 -d '<i>hi</i>'"))).await;
    browser.sees(".card pre.block", "<i>hi</i>").await;
    browser.fill("#prefix", "/issues").await;
    browser.sees("#covers", &format!("POST to {url}/issues and below")).await;
    browser.answer(&approval, "session").await;
    session.finish(&call).await.assert_success();
    assert_eq!(session.stdout(&format!("curl {url}/issues/2 -d again")).await, "ok");
}

#[tokio::test]
async fn a_shells_state_is_folded_and_a_change_to_it_shows() {
    let app = TestApp::start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({})).await);
    for (command, shown) in
        [("export PATH=/a:$PATH; f() { :; }", 0), ("touch a", 1), ("export B=/b", 0), ("touch b", 1)]
    {
        let item = json!({"type": "tool_use", "id": unique("toolu"), "name": "bash", "input": {"command": command}});
        let (call, approval) = card(&browser, &session, "command", item).await;
        assert_eq!(browser.count(".facts dd > ul pre").await, shown, "{command}");
        browser.answer(&approval, "once").await;
        session.finish(&call).await.assert_success();
    }
}

#[tokio::test]
async fn the_footer_of_a_patch_of_many_files_stays_short() {
    let app = TestApp::start().await;
    let (browser, session) = (Browser::admin(&app).await, app.session(json!({"approval_mode": "on_change"})).await);
    let files: String = (0..35).map(|number| format!("*** Add File: src/some/folder/file{number}.txt\n+a\n")).collect();
    card(
        &browser,
        &session,
        "patch",
        custom_tool_call("apply_patch", &format!("*** Begin Patch\n{files}*** End Patch")),
    )
    .await;
    browser.sees("#covers", "these 35 files").await;
    assert!(browser.eval("document.querySelector('.card > footer').offsetHeight").await.as_u64().unwrap() < 200);
}
