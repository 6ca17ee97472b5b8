//! Hostile text stays text, and a cookie serves only the console's own pages.

use reqwest::Method;
use tokio_tungstenite::{connect_async, tungstenite::Error};
use tollgate_testkit::*;

use crate::{
    browser::{Browser, id, row},
    visitor::Visitor,
};

const MARKUP: &str = "</pre></code>\"><b id=planted><script>document.title=1</script>&amp;";

#[tokio::test]
async fn markup_and_control_characters_stay_text_on_every_page() {
    let app = TestApp::start().await;
    let browser = Browser::admin(&app).await;
    let owner = app.client(MARKUP, "agent").await;
    let mut session = owner
        .session(json!({"name": format!("{MARKUP}\u{202e}"), "labels": {"k": MARKUP}}))
        .await
        .in_turn("\"><b id=planted>");
    session.admin = app.admin();
    let script = format!("echo '{MARKUP}\u{202e}\u{200b}\x1b]0;\r' | tee out # {}end", "long ".repeat(2000));
    let plan = json!({"plan": [{"step": MARKUP, "status": "pending"}]});
    session.tool("update_plan", plan).await;
    let remember = json!({"decision": "approved_for_session", "reason": MARKUP});
    let (done, _) = session.call_deciding(sh(&script), remember).await;
    let arguments = json!({"command": ["bash", "-c", format!("touch x; {script}")], "justification": MARKUP});
    let (_, approval) = session.ask(function_call("shell", arguments)).await;

    let check = async |page: &str| {
        assert_eq!(browser.count("#planted").await, 0, "{page}");
        let text = browser.eval("document.body.textContent + document.title").await;
        assert!(text.as_str().unwrap().contains(MARKUP), "{page}");
        assert!(!text.as_str().unwrap().contains(['\u{202e}', '\u{200b}', '\x1b', '\r']), "{page}");
    };
    // The card that someone else decided stays on show.
    browser.click(&row(&approval)).await;
    browser.ready(&approval).await;
    check("the live inbox").await;
    assert_eq!(browser.texts(".script .unseen").await, ["U+202E", "U+200B", "ESC", "CR"]);
    assert!(browser.texts(".script").await[0].ends_with(&format!("# {}end", "long ".repeat(2000))));

    let here = format!("/sessions/{}", session.id);
    let pages = [
        format!("/approvals/{}", id(&approval)),
        "/sessions".into(),
        format!("{here}/call?id={}", done.id()),
        format!("{here}/diff"),
        here,
        "/audit".into(),
        "/rules?decision=forbidden&pattern=tee".into(),
        "/team".into(),
    ];
    for page in pages {
        browser.open(&page).await;
        check(&page).await;
    }
}

#[tokio::test]
async fn blank_lines_do_not_push_the_rest_of_a_command_out_of_sight() {
    let app = TestApp::start().await;
    let (_, approval) = app.session(json!({})).await.ask(sh(&format!("touch a{}rm -r src", "\n".repeat(300)))).await;
    let browser = Browser::admin(&app).await;
    browser.ready(&approval).await;
    assert_eq!(browser.texts(".script").await, ["touch a300 line breaks\nrm -r src"]);
}

#[tokio::test]
async fn a_cookie_changes_nothing_without_its_token_or_from_another_origin() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, approval) = session.ask(sh("touch x")).await;
    let visitor = Visitor::with_token(&app, &app.reviewer().await).await;
    let other = Visitor::with_token(&app, &app.reviewer().await).await;
    let (own, foreign) = (app.url(), "http://example.com");

    let path = format!("/approvals/{}/decision", id(&approval));
    let post = |path: &str, origin: &str| visitor.request(Method::POST, path).header("origin", origin);
    let form = |origin, csrf: &str| Reply::of(post(&path, origin).form(&[("choice", "once"), ("csrf", csrf)]));
    let api = |origin, csrf: &str| {
        Reply::of(
            post(&format!("/v1{path}"), origin).header("x-csrf-token", csrf).json(&json!({"decision": "approved"})),
        )
    };
    for (origin, csrf) in [(&*own, ""), (&own, &other.csrf), (foreign, &visitor.csrf), ("null", &visitor.csrf)] {
        form(origin, csrf).await.expect(403);
        api(origin, csrf).await.expect(403);
    }
    assert_eq!(session.pending().await.len(), 1);
    api(&own, &visitor.csrf).await.expect(200);

    for socket in ["/live", "/v1/ws"] {
        connect_async(visitor.upgrade(socket, &own)).await.unwrap();
        let refused = connect_async(visitor.upgrade(socket, foreign)).await;
        assert!(matches!(refused, Err(Error::Http(response)) if response.status() == 403));
    }
    Reply::of(post("/sign-in", foreign).form(&[("token", app.admin().token())])).await.expect(403);
}

#[tokio::test]
async fn the_policy_stops_inline_script_and_framing() {
    let app = TestApp::start().await;
    let browser = Browser::admin(&app).await;
    let plant =
        "(document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'})), window.ran)";
    assert_eq!(browser.eval(plant).await, Value::Null);
    let headers = Visitor::new(&app).get("/sign-in").await.headers;
    assert!(headers["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    assert_eq!(headers["cache-control"], "no-store");
}

#[tokio::test]
async fn each_role_gets_only_its_own_pages_and_forms() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, approval) = session.ask(sh("touch x")).await;
    let card = format!("/approvals/{}", id(&approval));

    let stranger = Visitor::new(&app);
    for page in
        ["/", &card, "/sessions", &format!("/sessions/{}", session.id), "/rules", "/audit", "/overview", "/team"]
    {
        assert!(stranger.get(page).await.headers["location"].to_str().unwrap().starts_with("/sign-in?next="));
    }
    stranger.post("/sign-in", &[("token", session.agent.token())]).await.expect(403);

    let observer = Visitor::with_token(&app, &app.observer().await).await;
    assert!(observer.get(&card).await.text().contains("Observers can see requests"));
    observer.post(&format!("{card}/decision"), &[("choice", "once")]).await.expect(403);

    let reviewer = Visitor::with_token(&app, &app.reviewer().await).await;
    reviewer.get("/team").await.expect(403);
    for form in ["/team/links", "/team/tokens", "/rules", &format!("{card}/decision")] {
        let fields = [
            ("name", "x"),
            ("role", "admin"),
            ("pattern", "touch"),
            ("decision", "allow"),
            ("choice", "rule"),
            ("prefix", "touch"),
        ];
        reviewer.post(form, &fields).await.expect(403);
    }
    for (page, status) in [
        ("/approvals/nonsense", 400),
        ("/?kind=nonsense", 400),
        ("/audit?from=yesterday", 400),
        ("/sessions?q=%00", 400),
    ] {
        reviewer.get(page).await.expect(status);
    }
}
