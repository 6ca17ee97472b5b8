//! The inbox: live requests, keys, races and restarts.

use tollgate_testkit::*;

use crate::browser::{Browser, ENTER, id, row};

#[tokio::test]
async fn a_command_waits_appears_is_approved_in_the_browser_and_runs() {
    let mut app = TestApp::start().await;
    let browser = Browser::admin(&app).await;
    browser.sees("#empty", "Nothing is waiting").await;
    let session = app.session(json!({"name": "first run"})).await;
    assert!(!session.sh("ls").await.asked());

    let (call, approval) = session.ask(sh("touch x")).await;
    browser.sees(&row(&approval), "touch x").await;
    browser.ready(&approval).await;
    for shown in ["touch x", "first run", &session.cwd, &approval["reason"].as_str().unwrap().replace('`', "")] {
        browser.sees(".card", shown).await;
    }
    browser.sees("#context", "ls").await;
    assert_eq!(browser.page.title().await.unwrap(), "(1) Inbox · Tollgate");
    assert_eq!(session.read("x").await, None);

    browser.answer(&approval, "session").await;
    session.finish(&call).await.assert_success();
    assert_eq!(session.read("x").await, Some(Vec::new()));
    browser.point_at("#detail").await;
    browser.gone(".row").await;
    assert_eq!(browser.page.title().await.unwrap(), "Inbox · Tollgate");

    app.restart().await;
    assert!(!session.sh("touch x").await.asked());
    app.session(json!({})).await.ask(sh("touch x")).await;
}

#[tokio::test]
async fn a_note_typed_while_its_card_is_locked_or_goes_never_acts_as_shortcuts() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, first) = session.ask(sh("mkdir first")).await;
    let (_, second) = session.ask(sh("rm -rf src")).await;
    let browser = Browser::reviewer(&app, "dana").await;
    let type_slowly = async |text: &str| {
        for key in text.chars() {
            browser.press(&key.to_string()).await;
            tokio::time::sleep(Duration::from_millis(120)).await;
        }
    };
    browser.ready(&first).await;
    browser.press("jn").await;
    type_slowly("use make, as ever").await;
    browser.ready(&second).await;
    assert_eq!(browser.eval("document.querySelector('[name=reason]').value").await, "use make, as ever");

    session.decide(&second, "denied").await;
    type_slowly(" just ask").await;
    browser.find("#outcome").await;
    type_slowly(" okay, as said").await;
    assert_eq!(session.pending().await.len(), 1);
}

#[tokio::test]
async fn keys_move_approve_deny_and_edit_the_prefix() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (first, first_approval) = session.ask(sh("mkdir -p a/b")).await;
    let (second, second_approval) = session.ask(sh("touch two")).await;
    let (third, third_approval) = session.ask(sh("touch three")).await;
    let browser = Browser::reviewer(&app, "dana").await;
    assert_eq!(browser.texts(".row .subject").await, ["mkdir -p a/b", "touch two", "touch three"]);

    browser.press("j").await;
    browser.ready(&second_approval).await;
    // The note holds the keys that approve, and Enter is the key that submits a form.
    browser.press(&format!("nask a second time{ENTER}")).await;
    let denied = session.finish(&second).await;
    assert_eq!((denied.status(), denied.output().contains("ask a second time")), ("rejected", true));

    browser.ready(&third_approval).await;
    browser.press("a").await;
    session.finish(&third).await.assert_success();

    browser.ready(&first_approval).await;
    browser.fill("#prefix", "rm").await;
    browser.find("#covers.invalid").await;
    browser.fill("#prefix", "mkdir -p").await;
    browser.sees("#covers", "starts with “mkdir -p”").await;
    browser.press(ENTER).await;
    session.finish(&first).await.assert_success();
    assert!(!session.sh("mkdir -p c").await.asked());
    session.ask(sh("mkdir d")).await;
}

#[tokio::test]
async fn of_two_racing_reviewers_one_wins_and_the_other_is_told_who() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (call, approval) = session.ask(sh("echo ran >> log")).await;
    let (dana, omar) = tokio::join!(Browser::reviewer(&app, "dana"), Browser::reviewer(&app, "omar"));
    for browser in [&dana, &omar] {
        browser.open(&format!("/approvals/{}", id(&approval))).await;
    }

    // Both pages press at one moment, before either can hear of the other.
    let moment = chrono::Utc::now().timestamp_millis() + 2000;
    for (browser, choice) in [(&dana, "once"), (&omar, "deny")] {
        let press = format!("document.querySelector('[value={choice}]')?.click()");
        browser.eval(&format!("setTimeout(() => {press}, {moment} - Date.now())")).await;
    }
    let call = session.finish(&call).await;
    let (loser, outcome, log) = match call.status() {
        "completed" => (&omar, "Approved by dana", Some(b"ran\n".to_vec())),
        _ => (&dana, "Denied by omar", None),
    };
    loser.sees("#outcome", outcome).await;
    assert_eq!(session.read("log").await, log);
    assert_eq!(app.sql("select count(*) from events where type = 'approval.resolved'").trim(), "1");
}

#[tokio::test]
async fn arrivals_and_departures_move_nothing_under_the_pointer_or_the_key() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, first) = session.ask(sh("touch one")).await;
    let (_, second) = session.ask(sh("touch two")).await;
    let browser = Browser::reviewer(&app, "dana").await;
    browser.point_at(&row(&second)).await;
    let place = async || browser.find(&row(&second)).await.rectangle().await.unwrap();
    let before = place().await;

    app.client("omar", "reviewer").await.decide(&first, json!({"decision": "denied"})).await.expect(200);
    let (_, third) = session.ask(sh("touch three")).await;
    browser.sees(&row(&first), "Denied by omar").await;
    browser.sees("#outcome", "Denied by omar").await;
    browser.find(&row(&third)).await;
    // This key was meant for the card that omar has just answered.
    browser.press("a").await;
    // Longer than an ended row stays when the pointer is elsewhere.
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(place().await, before);
    assert_eq!(session.pending().await.len(), 2);

    browser.point_at("#detail").await;
    browser.gone(&row(&first)).await;
    browser.press("j").await;
    browser.ready(&second).await;

    for approval in [&second, &third] {
        session.decide(approval, "denied").await;
    }
    browser.sees("#empty", "Nothing is waiting").await;
}

#[tokio::test]
async fn an_open_page_shows_a_lost_connection_and_catches_up_after_a_restart() {
    let mut app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (call, kept) = session.ask(sh("touch kept")).await;
    let (_, ended) = session.ask(sh("touch ended")).await;
    let browser = Browser::admin(&app).await;
    browser.fill("[name=reason]", "half a thought").await;

    app.kill();
    browser.sees("#offline", "Connection lost").await;
    app.restart().await;
    session.decide(&ended, "denied").await;
    let (_, new) = session.ask(sh("touch new")).await;

    browser.find("#offline[hidden]").await;
    browser.find(&row(&new)).await;
    browser.gone(&format!("{}:not(.ended)", row(&ended))).await;
    assert_eq!(browser.eval("document.querySelector('[name=reason]').value").await, "half a thought");
    browser.answer(&kept, "once").await;
    session.finish(&call).await.assert_success();
}

#[tokio::test]
async fn filters_narrow_the_live_list_and_like_requests_are_decided_together() {
    let app = TestApp::start().await;
    let web = app.session(json!({"name": "web", "labels": {"team": "web"}})).await;
    let api = app.session(json!({"name": "api", "labels": {"team": "api"}})).await;
    let (first, approval) = web.ask(sh("touch same")).await;
    let (_, other) = api.ask(sh("touch same other")).await;
    let browser = Browser::admin(&app).await;

    browser.choose("[name=label]", "team=web").await;
    browser.gone(&row(&other)).await;
    browser.connected().await;
    let (twin, _) = api.ask(sh("touch same")).await;
    let (_, unlike) = app.session(json!({"env": {"TARGET": "prod"}})).await.ask(sh("touch same")).await;
    let (_, later) = web.ask(sh("touch later")).await;
    browser.find(&row(&later)).await;
    assert_eq!(browser.texts(".row .subject").await, ["touch same", "touch later"]);

    browser.sees("#context", "1 identical request in api").await;
    browser.ready(&approval).await;
    browser.press("xa").await;
    web.finish(&first).await.assert_success();
    api.finish(&twin).await.assert_success();
    assert_eq!(api.pending().await.iter().map(id).collect::<Vec<_>>(), [id(&other)]);

    browser.open(&format!("/?session={}&kind=command", api.id)).await;
    assert_eq!(browser.texts(".row .subject").await, ["touch same other"]);
    browser.open("/?kind=network").await;
    browser.sees("#empty", "Nothing matches").await;
    browser.open(&format!("/approvals/{}", id(&unlike))).await;
    browser.sees(".facts", "TARGET").await;
}

#[tokio::test]
async fn deciding_works_without_javascript() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (first, _) = session.ask(sh("touch one")).await;
    let (second, approval) = session.ask(sh("touch two")).await;
    let browser = Browser::start(&app, &["--blink-settings=scriptEnabled=false"]).await;
    browser.page.goto(&app.sign_in_url()).await.unwrap();

    browser.click(&format!("{} a", row(&approval))).await;
    browser.sees(".script", "touch two").await;
    // Enter must not press "approve".
    browser.fill("[name=reason]", &format!("not now{ENTER}")).await;
    browser.click("[value=deny]").await;
    assert!(session.finish(&second).await.output().contains("not now"));
    browser.sees(".queue .notice", "Denied by").await;

    browser.click("[value=once]").await;
    session.finish(&first).await.assert_success();
    assert_eq!(browser.count("[data-live]").await, 0);
}

#[tokio::test]
async fn a_rule_can_require_two_different_reviewers() {
    let rule = "[[rules]]\nprefix = ['touch']\ndecision = 'prompt'\nreviewers = 2";
    let app = TestApp::builder().config(rule).start().await;
    let session = app.admin().session(json!({})).await;
    let (call, approval) = session.ask(sh("touch x")).await;
    let browser = Browser::admin(&app).await;
    browser.sees("#answers", "You submitted this call").await;
    assert_eq!(browser.count("[value=once]").await, 0);

    browser.click("[aria-label='Sign out']").await;
    browser.find("[name=token]").await;
    browser.sign_in(&app.client("dana", "reviewer").await).await;
    browser.connected().await;
    assert_eq!(browser.count("[value=session]").await, 0);
    browser.answer(&approval, "once").await;
    browser.sees(&row(&approval), "1 of 2").await;
    browser.open(&format!("/approvals/{}", id(&approval))).await;
    browser.sees("#answers", "waits for a second reviewer").await;
    assert_eq!(session.read("x").await, None);

    app.client("omar", "reviewer").await.decide(&approval, json!({"decision": "approved"})).await.expect(200);
    browser.sees("#outcome", "Approved by dana and omar").await;
    session.finish(&call).await.assert_success();
}

#[tokio::test]
async fn a_page_in_the_background_shows_a_notification() {
    let app = TestApp::start().await;
    let browser = Browser::admin(&app).await;
    browser.click("#notify").await;
    browser.sees("#notify", "Notifications on").await;
    // A headless browser has no desktop to show one on, and its page always has the focus.
    let watch =
        "(document.hasFocus = () => false, window.shown = [], window.Notification = class extends Notification {
        constructor(title, options) { super(title, options); shown.push([this.title, this.body]) } }, null)";
    browser.eval(watch).await;

    let (_, approval) = app.session(json!({"name": "nightly"})).await.ask(sh("touch x")).await;
    browser.find(&row(&approval)).await;
    assert_eq!(browser.eval("shown").await, json!([["Run a command · nightly", "touch x"]]));
}
