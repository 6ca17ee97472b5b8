//! Sessions, rules and the overview, and every page's accessibility.

use tollgate_testkit::*;

use crate::{
    browser::{Browser, ENTER, id},
    visitor::{Visitor, between},
};

fn approve() -> Value {
    json!({"decision": "approved"})
}

#[tokio::test]
async fn a_timeline_is_live_and_its_session_can_be_stopped() {
    let app = TestApp::start().await;
    let settings = json!({"name": "nightly", "labels": {"team": "web"}, "approval_mode": "never", "tools": {"enable": ["agents"]}});
    let session = app.session(settings).await;
    app.session(json!({"name": "another"})).await;
    let browser = Browser::reviewer(&app, "dana").await;
    browser.open("/sessions").await;
    browser.press(&format!("/TEAM=web{ENTER}")).await;
    browser.gone("tbody tr:nth-child(2)").await;
    browser.click("tbody a").await;
    browser.find("[data-live=on] #session").await;

    session.tool("update_plan", json!({"plan": [{"step": "Build it", "status": "in_progress"}]})).await;
    browser.sees("#plan .in_progress", "Build it").await;
    session.tool("spawn_agent", json!({"task_name": "helper", "message": "help"})).await;
    browser.sees("#children", "helper").await;

    let call = session.submit(sh("echo one$?; until [ -e go ]; do sleep .1; done; echo two$?; exit 3")).await;
    browser.sees(".stream", "one0").await;
    session.write("go", "").await;
    session.finish(&call).await;
    browser.sees(".entry summary .toned", "exit 3").await;
    browser.sees(".entry .whole-call", "two0").await;

    session.sh("sleep 601 &").await;
    browser.sees("#processes", "sleep 601").await;
    browser.destroy("#processes").await;
    browser.sees("#processes", "None is running").await;

    let call = session.submit(sh("sleep 602")).await;
    browser.sees(".entry", "running").await;
    browser.destroy("#stop").await;
    assert_eq!(session.finish(&call).await.status(), "cancelled");
}

#[tokio::test]
async fn grants_are_revoked_and_turns_undone_from_a_sessions_page() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await.in_turn("first.try");
    session.write("a.txt", "old\n").await;
    session.call_deciding(sh("echo new > a.txt"), json!({"decision": "approved_for_session"})).await;
    let browser = Browser::admin(&app).await;
    browser.open(&format!("/sessions/{}", session.id)).await;
    browser.destroy("#grants").await;
    browser.sees("#grants", "Nothing is remembered").await;
    assert_eq!(session.grants().await, [] as [Value; 0]);

    session.write("a.txt", "newer\n").await;
    browser.click("#turns li a").await;
    browser.sees(".added", "new").await;
    browser.destroy("#undo").await;
    browser.sees("#problem", "a.txt").await;
    assert_eq!(session.read_text("a.txt").await, "newer\n");
    browser.click("#force").await;
    browser.find("#session").await;
    assert_eq!(session.read_text("a.txt").await, "old\n");
}

#[tokio::test]
async fn a_suggested_rule_is_tried_on_past_calls_saved_edited_and_deleted() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let proposing = |program: &str, name: &str| {
        function_call("shell", json!({"command": [program, name], "prefix_rule": [program]}))
    };
    for name in ["a", "b", "c"] {
        session.call_deciding(proposing("mkdir", name), approve()).await;
        session.call_deciding(proposing("touch", name), approve()).await;
    }
    session.call_deciding(proposing("touch", "secret"), json!({"decision": "denied"})).await;
    let browser = Browser::admin(&app).await;

    browser.open("/rules?decision=allow&pattern=touch").await;
    browser.sees("#trial", "would have changed 4 calls").await;
    browser.sees("#trial li", "touch secret").await;
    browser.sees("#trial li", "denied 1 time").await;
    browser.open("/rules?decision=allow&pattern=%27touch").await;
    browser.sees("#problem", "quote").await;

    browser.open("/rules").await;
    assert_eq!(browser.texts("#suggestions code").await, ["mkdir"]);
    browser.click("#suggestions a").await;
    browser.sees("#trial", "would have changed 3 calls").await;
    browser.click("#trial .primary").await;
    browser.sees("#team-rules", "mkdir").await;
    assert_eq!(browser.count("#suggestions").await, 0);
    assert!(!session.sh("mkdir d").await.asked());

    browser.click("#team-rules a").await;
    browser.find("#trial").await;
    browser.choose("[name=decision]", "forbidden").await;
    browser.fill("[name=pattern]", &format!("mkdir a|e{ENTER}")).await;
    browser.sees("#trial", "runs → refused").await;
    browser.click("#trial .primary").await;
    browser.sees("#team-rules", "mkdir a|e").await;
    assert_eq!(browser.count("#team-rules li").await, 1);
    assert_eq!(session.sh("mkdir e").await.status(), "rejected");

    browser.destroy("#team-rules").await;
    browser.sees("#team-rules", "None yet").await;
    session.ask(sh("mkdir e")).await;
}

#[tokio::test]
async fn the_overview_counts_the_same_before_and_after_calls_are_summed_up() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    for _ in 0..3 {
        session.sh("ls").await;
    }
    session.call_deciding(sh("touch x"), approve()).await;
    let observer = Visitor::with_token(&app, &app.observer().await).await;
    let figures = async |range| {
        let page = observer.get(&format!("/overview?range={range}")).await.text();
        page.split("<dt>").skip(1).map(|figure| between(figure, "\"value\">", "<").to_owned()).collect::<Vec<_>>()
    };
    app.sql("update approvals set created_at = decided_at - interval '33 seconds'");
    assert_eq!(figures("day").await, ["4", "25%", "33 s", "1"]);

    let summed = "select count(*) from activity where measure in ('asked', 'approved')";
    wait_until("the sums", async || app.sql(summed).trim() == "2").await;
    for range in ["day", "week", "month"] {
        assert_eq!(figures(range).await, ["4", "25%", "33 s", "1"]);
    }
}

#[tokio::test]
async fn every_page_is_accessible_in_light_in_dark_and_on_a_phone() {
    let app = TestApp::start().await;
    let session = app.session(json!({"name": "nightly", "labels": {"team": "web"}})).await.in_turn("1");
    session.tool("update_plan", json!({"plan": [{"step": "Look", "status": "completed"}]})).await;
    let (call, decided) =
        session.call_deciding(sh("echo a | tee b"), json!({"decision": "approved_for_session"})).await;
    let (_, pending) = session.ask(sh("ls && touch x")).await;
    let here = format!("/sessions/{}", session.id);
    let pages = [
        "/sign-in".into(),
        "/".into(),
        format!("/approvals/{}", id(&pending)),
        format!("/approvals/{}", id(&decided)),
        "/sessions".into(),
        format!("{here}/call?id={}", call.id()),
        format!("{here}/workspace"),
        format!("{here}/index"),
        format!("{here}/files"),
        format!("{here}/diff?turn=1"),
        here,
        "/rules?decision=forbidden&pattern=tee".into(),
        "/audit".into(),
        "/overview".into(),
        "/team".into(),
        "/approvals/unknown".into(),
    ];
    for (flags, width, background) in
        [(&[][..], 1400, "rgb(246, 246, 248)"), (&["--force-dark-mode"], 390, "rgb(14, 15, 19)")]
    {
        let browser = Browser::start(&app, flags).await;
        browser.sign_in(&app.admin()).await;
        browser.page.set_window_size(width, 900).await.unwrap();
        assert_eq!(
            browser.eval("[innerWidth, getComputedStyle(document.body).backgroundColor]").await,
            json!([width, background])
        );
        for page in &pages {
            browser.go(page).await;
            browser.assert_accessible().await;
        }
    }
}

#[tokio::test]
async fn a_turns_page_shows_modes_and_what_follows_a_large_file() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.write("key", "").await;
    let script = "head -c 2M /dev/urandom >a.png; seq 300000 >long; chmod 600 key; echo the_last >z.py";
    session.in_turn("1").stdout(script).await;
    let visitor = Visitor::with_token(&app, &app.admin()).await;
    let page = visitor.get(&format!("/sessions/{}/diff?turn=1", session.id)).await.text();
    for shown in ["2097152 bytes", "Left out", "long", "file with mode 600", "the_last"] {
        assert!(page.contains(shown), "{shown}");
    }
}
