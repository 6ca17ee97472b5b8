//! The sentence that says why a call or a connection ran or was stopped.

use tollgate_testkit::*;

use crate::{
    browser::{Browser, id, page_of},
    visitor::{Visitor, between, words_of},
};

/// A call's sentence and its links, each of which must lead to a page.
async fn why(visitor: &Visitor, session: &Session, call: &Call) -> (String, Vec<String>) {
    let page = visitor.get(&format!("{}/call?id={}", page_of(session), id(call))).await.text();
    let sentence = between(&page, "<dt>Why</dt>", "</dd>");
    let links = sentence.split("href=\"").skip(1).map(|link| link.split('"').next().unwrap().to_owned());
    let links = Vec::from_iter(links);
    for link in &links {
        assert!([200, 303].contains(&visitor.get(link).await.status), "{link}");
    }
    (words_of(sentence), links)
}

#[tokio::test]
async fn every_rule_grant_person_and_hook_is_named_as_it_was_then() {
    let config = r#"
        rules = [{ prefix = ["mkdir"], decision = "allow" }, { prefix = ["chmod"], decision = "prompt", reviewers = 2 }]
        [[hooks.pre_tool_use]]
        matcher = "list_dir"
        command = ["sh", "-c", "echo not there >&2; exit 2"]"#;
    let app = TestApp::builder().config(config).start().await;
    let (visitor, session) = (Visitor::with_token(&app, &app.admin()).await, app.session(json!({})).await);
    let (dana, omar) = (app.client("dana", "reviewer").await, app.client("omar", "reviewer").await);
    let rule = app.admin().post("/v1/rules", json!({"prefix": ["sync"], "decision": "allow"})).await.expect(201);
    let (call, granted) = session.ask(sh("touch a")).await;
    dana.decide(&granted, json!({"decision": "approved_for_session", "prefix": ["touch"]})).await.expect(200);
    session.finish(&call).await;
    let several = session.sh("touch b && mkdir c && sync b").await;

    let grant = session.grants().await.remove(0);
    app.admin().delete(&session.path(&format!("/grants/{}", id(&grant)))).await.expect(204);
    app.admin().delete(&format!("/v1/rules/{}", id(&rule))).await.expect(204);
    let (sentence, links) = why(&visitor, &session, &several).await;
    for ground in [
        "a grant from dana (every command that starts with “touch”)",
        "the configured rule mkdir",
        "the team rule sync",
    ] {
        assert!(sentence.starts_with("Allowed by ") && sentence.matches(ground).count() == 1, "{sentence}");
    }
    assert!(links.contains(&format!("/approvals/{}", id(&granted))), "{links:?}");
    let gone = visitor.get(links.iter().find(|link| link.contains(id(&rule))).unwrap()).await;
    assert!(visitor.get(gone.headers["location"].to_str().unwrap()).await.text().contains("rule.deleted"));

    let (call, approval) = session.ask(sh("chmod 600 a")).await;
    dana.decide(&approval, json!({"decision": "approved"})).await.expect(200);
    omar.decide(&approval, json!({"decision": "approved"})).await.expect(200);
    let twice = session.finish(&call).await;
    let (call, approval) = session.ask(sh("rm a")).await;
    omar.decide(&approval, json!({"decision": "denied", "reason": "keep it"})).await.expect(200);
    for (call, sentence) in [
        (twice, "Allowed by dana, omar and the configured rule chmod."),
        (session.finish(&call).await, "Stopped by omar (keep it)."),
        (
            session.tool("list_dir", json!({"dir_path": session.cwd})).await,
            "Stopped by PreToolUse hook 1 (sh) (not there).",
        ),
        (session.sh("ls").await, "Allowed by the known-safe list."),
    ] {
        assert_eq!(why(&visitor, &session, &call).await.0, sentence);
    }
}

#[tokio::test]
async fn a_grant_of_a_path_or_a_host_is_named_beside_the_mode() {
    let (outside, site) = (host_dir().display().to_string(), Mock::text("x").await);
    let config = format!("[sandbox]\ngrantable_roots = ['{outside}']\n[network.hosts]\n'site.test' = '127.0.0.1'");
    let app = TestApp::builder().config(config).start().await;
    let visitor = Visitor::with_token(&app, &app.admin()).await;
    let session = app.session(json!({"approval_mode": "on_escalation"})).await;
    let (fetch, remember) =
        (format!("curl -s http://site.test:{}/", site.port()), json!({"decision": "approved_for_session"}));
    session.call_deciding(sh(&fetch), remember.clone()).await;
    let call = session.sh(&fetch).await;
    wait_until("the host's grant", async || why(&visitor, &session, &call).await.0.contains("every connection to"))
        .await;

    let wanted = json!({"permissions": {"file_system": {"write": [outside]}}});
    session.call_deciding(function_call("request_permissions", wanted), remember).await;
    let (sentence, _) = why(&visitor, &session, &session.sh(&format!("touch {outside}/x")).await).await;
    assert!(
        sentence.starts_with("Allowed by the approval mode") && sentence.contains(&format!("(writing {outside}")),
        "{sentence}"
    );
}

#[tokio::test]
async fn connections_are_all_counted_each_with_how_it_ended_and_why() {
    let site = Mock::text("").await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let app =
        TestApp::builder().config("[network.hosts]\n'site.test' = '127.0.0.1'\n'no.test' = '127.0.0.1'").start().await;
    let (open, down) = (format!("site.test:{}", site.port()), format!("site.test:{closed}"));
    let rule = json!({"kind": "host", "hosts": ["no.test"], "action": "deny", "justification": "use the mirror"});
    app.admin().post("/v1/rules", rule).await.expect(201);
    let session = app.session(json!({"approval_mode": "never", "network": {"allow": [open, down]}})).await;
    assert!(session.sh(&format!("curl -s http://no.test:{}/", site.port())).await.output().contains("use the mirror"));
    session.sh(&format!("curl -s http://{down}/; curl -s -H 'Connection: close' 'http://{open}/[1-250]'")).await;

    let browser = Browser::admin(&app).await;
    browser.open(&page_of(&session)).await;
    browser.sees("#connections li:nth-child(1)", "Stopped by the team rule no.test").await;
    browser.sees("#connections .tone-pending", "unreachable × 1").await;
    browser.sees("#connections li:nth-child(3)", "in the session's network.allow").await;
    let counts =
        "[...document.querySelectorAll('#connections .tone-allow')].map((pill) => +pill.innerText.split('×')[1])";
    browser.holds(&format!("{counts}.reduce((sum, count) => sum + count) === 250")).await;
    browser.assert_accessible().await;
}
