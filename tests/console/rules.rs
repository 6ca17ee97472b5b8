//! Editing and suggesting rules.

use tollgate_testkit::*;

use crate::{
    browser::{Browser, ENTER},
    visitor::{Visitor, between, words_of},
};

#[tokio::test]
async fn editing_a_rule_keeps_its_words_and_a_host_rule_keeps_its_reason() {
    let app = TestApp::start().await;
    let prefix = json!(["grep", "a|b", ["it's", "x y", "c|d"], "#1", "\\\""]);
    app.admin().post("/v1/rules", json!({"prefix": prefix, "decision": "prompt"})).await.expect(201);
    let browser = Browser::admin(&app).await;
    browser.open("/rules").await;
    browser.click("#team-rules a").await;
    browser.find("[data-live=on] #trial").await;
    browser.fill("[name=justification]", &format!("edited{ENTER}")).await;
    browser.click("#trial:has([value=edited]) .primary").await;
    browser.sees("#done", "Saved the rule").await;
    let saved = app.admin().list("/v1/rules").await.remove(0);
    assert_eq!((&saved["rule"]["prefix"], &saved["rule"]["justification"]), (&prefix, &json!("edited")));

    browser.open("/rules?kind=host&decision=forbidden&pattern=example.com&justification=no+need").await;
    browser.click("#trial .primary").await;
    browser.sees("#team-rules li:last-child", "no need").await;
}

#[tokio::test]
async fn a_denied_scp_does_not_hide_cp_and_a_saved_suggestion_goes() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    for name in ["a", "b", "c"] {
        let command = json!({"command": ["bash", "-c", format!("cp x {name}; mkdir {name}")], "prefix_rule": ["cp"]});
        let (_, approval) =
            session.call_deciding(function_call("shell", command), json!({"decision": "approved"})).await;
        assert!(approval["suggested_prefix"].is_array(), "{approval}");
    }
    session.call_deciding(sh("scp x y"), json!({"decision": "denied"})).await;
    let admin = Visitor::with_token(&app, &app.admin()).await;
    let page = admin.get("/rules").await.text();
    assert!(words_of(between(&page, "id=\"suggestions\">", "</section>")).contains("cp approved 3 times"));
    admin.post("/rules", &[("decision", "allow"), ("pattern", "cp")]).await.expect(303);
    assert!(!admin.get("/rules").await.text().contains("id=\"suggestions\""));
}
