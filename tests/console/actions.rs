//! Forms: what destroys asks first, a reload repeats nothing, and a mistake stays in its form.

use tollgate_testkit::*;

use crate::{
    browser::{Browser, ENTER, id},
    visitor::{Visitor, between},
};

#[tokio::test]
async fn a_double_click_deletes_one_rule_and_only_after_it_was_named() {
    let app = TestApp::start().await;
    for program in ["first", "second", "third"] {
        app.admin().post("/v1/rules", json!({"prefix": [program], "decision": "allow"})).await.expect(201);
    }
    let browser = Browser::admin(&app).await;
    browser.open("/rules").await;
    browser.double_click("#team-rules .asks").await;
    browser.sees(":popover-open", "Delete the rule first?").await;
    browser.assert_accessible().await;
    assert_eq!(app.admin().list("/v1/rules").await.len(), 3);

    browser.double_click(":popover-open .confirms").await;
    browser.sees("#done", "Deleted the rule first.").await;
    browser.page.refresh().await.unwrap();
    assert_eq!(browser.texts("#team-rules code").await, ["second", "third"]);
    assert_eq!(browser.count("#done").await, 0);
}

#[tokio::test]
async fn reloading_makes_no_second_token_or_link_and_shows_no_secret_again() {
    let app = TestApp::start().await;
    let browser = Browser::admin(&app).await;
    for (section, list) in [("#tokens", "/v1/tokens"), ("#people", "/v1/sign-ins")] {
        browser.open("/team").await;
        browser.fill(&format!("{section} [name=name]"), &format!("made once{ENTER}")).await;
        browser.find("#secret").await;
        browser.assert_accessible().await;
        browser.page.refresh().await.unwrap();
        assert_eq!(browser.count("#secret").await, 0);
        assert_eq!(app.admin().list(list).await.iter().filter(|made| made["name"] == "made once").count(), 1);
    }
    let token = app.admin().list("/v1/tokens").await.into_iter().find(|token| token["name"] == "made once").unwrap();
    browser.sees("#tokens", token["prefix"].as_str().unwrap()).await;
    browser.destroy(&format!("tr:has([action*='{}'])", id(&token))).await;
    browser.sees("#done", "Revoked the token made once.").await;

    browser.click("#configuration button").await;
    browser.find("[data-live=on] #reloaded").await;
    let reloads = app.export("type=config").await;
    browser.page.refresh().await.unwrap();
    browser.find("#tokens").await;
    assert_eq!(app.export("type=config").await.lines().count(), reloads.lines().count());
}

#[tokio::test]
async fn a_mistake_is_shown_in_its_form_with_what_was_typed() {
    let app = TestApp::builder().config("[teams.web]").start().await;
    let session = app.admin().session(json!({"team": "web"})).await;
    let (_, approval) = session.ask(sh("touch x")).await;
    let browser = Browser::admin(&app).await;
    browser.open("/team").await;
    browser.choose("#tokens [name=role]", "observer").await;
    browser.choose("#tokens [name=team]", "").await;
    browser.fill("#tokens [name=name]", &format!("watcher{ENTER}")).await;
    browser.sees("#tokens #problem", "choose a team").await;
    let kept = "['name', 'role', 'team'].map((name) => document.querySelector(`#tokens [name=${name}]`).value)";
    assert_eq!(browser.eval(kept).await, json!(["watcher", "observer", ""]));
    browser.assert_accessible().await;

    let admin = Visitor::with_token(&app, &app.admin()).await;
    let (card, erase) = (format!("/approvals/{}/decision", id(&approval)), format!("/sessions/{}/erase", session.id));
    for (reply, typed) in [
        (admin.get("/audit?session=nonsense&q=kept").await, "kept"),
        (
            admin.post("/rules", &[("kind", "host"), ("decision", "prompt"), ("pattern", "kept.test")]).await,
            "kept.test",
        ),
        (admin.post(&card, &[("choice", "session"), ("prefix", "rm"), ("reason", "kept")]).await, "kept"),
        (admin.post(&erase, &[("confirmation", "kept")]).await, "kept"),
    ] {
        reply.expect(400);
        let page = reply.text();
        assert!(
            page.contains(&format!("value=\"{typed}\"")) && !between(&page, "id=\"problem\">", "<").is_empty(),
            "{page}"
        );
    }
}
