//! Webhooks: signed, retried, kept across a restart, and in Slack's format.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{Router, http::StatusCode};
use tollgate_testkit::*;

use crate::visitor::{Visitor, between, words_of};

const SECRET: &str = "whsec_dGhlIHJlY2VpdmVyIGFuZCB0aGUgc2VydmVy";

fn bodies(receiver: &Mock) -> Vec<Value> {
    receiver.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}

async fn server(receiver: &Mock, settings: &str) -> TestApp {
    let config = format!("[console.webhooks.hook]\nurl = '{}'\n{settings}", receiver.url());
    TestApp::builder().config(config).env("HOOK_SECRET", SECRET).start().await
}

#[tokio::test]
async fn a_failed_delivery_is_retried_after_a_restart_and_the_reference_library_accepts_it() {
    let healthy = Arc::new(AtomicBool::new(false));
    let state = healthy.clone();
    let answer = async move || if state.load(Ordering::SeqCst) { StatusCode::OK } else { StatusCode::BAD_GATEWAY };
    let receiver = Mock::start(Router::new().fallback(answer)).await;
    let mut app = server(&receiver, &format!("secret_env = 'HOOK_SECRET'\nretry_seconds = {:?}", [2; 100])).await;
    let session = app.session(json!({})).await;
    let (_, approval) = session.ask(sh("touch é")).await;
    wait_until("a failed attempt", async || app.sql("select error from outbox").contains("502")).await;

    app.kill();
    healthy.store(true, Ordering::SeqCst);
    app.restart().await;
    wait_until("an empty outbox", async || app.sql("select count(*) from outbox").trim() == "0").await;
    let attempts = receiver.requests();
    let (first, last) = (&attempts[0], &attempts[attempts.len() - 1]);
    assert!(attempts.len() > 1);
    assert_eq!((&first.headers["webhook-id"], &first.body), (&last.headers["webhook-id"], &last.body));

    let headers = last.headers.iter().map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap())));
    let verify = "const [secret, body, headers] = process.argv.slice(1);
        console.log(new (require('standardwebhooks').Webhook)(secret).verify(body, JSON.parse(headers)).data.approval.url)";
    let mut node = tokio::process::Command::new("node");
    node.env("NODE_PATH", node_modules()).args(["-e", verify, SECRET, str::from_utf8(&last.body).unwrap()]);
    assert_eq!(run(node.arg(Value::from_iter(headers).to_string())).await.trim(), approval["url"]);

    session.decide(&approval, "denied").await;
    wait_until("the decision", async || bodies(&receiver).iter().any(|body| body["type"] == "approval.resolved")).await;
}

#[tokio::test]
async fn a_delivery_that_was_given_up_can_be_retried_and_its_error_then_goes() {
    let healthy = Arc::new(AtomicBool::new(false));
    let state = healthy.clone();
    let answer = async move || if state.load(Ordering::SeqCst) { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let receiver = Mock::start(Router::new().fallback(answer)).await;
    let app =
        server(&receiver, "secret_env = 'HOOK_SECRET'\nretry_seconds = [0, 0]\nevents = ['session.created']").await;
    app.session(json!({})).await;
    let admin = Visitor::with_token(&app, &app.admin()).await;
    wait_until("it is given up", async || admin.get("/team").await.text().contains("1 given up")).await;
    assert_eq!(receiver.requests().len(), 3);
    let state = async || words_of(between(&admin.get("/team").await.text(), "<b>hook</b>", "</li>"));
    assert!(state().await.contains("404"));

    healthy.store(true, Ordering::SeqCst);
    app.reviewer().await.post("/v1/webhooks/hook/retry", json!({})).await.expect(403);
    let retried = admin.post("/team/webhooks/retry", &[("webhook", "hook")]).await;
    assert!(admin.follow(&retried).await.contains("Sending 1 event to hook again."));
    wait_until("the delivery", async || state().await == "up to date").await;
    assert_eq!(app.admin().post("/v1/webhooks/hook/retry", json!({})).await.expect(200), json!({"deliveries": 0}));
}

#[tokio::test]
async fn a_receiver_is_sent_nothing_for_as_long_as_it_asks() {
    let in_two_hours = (chrono::Utc::now() + chrono::Duration::hours(2)).format("%a, %d %b %Y %T GMT").to_string();
    // A webhook, its receiver's status and `Retry-After`, and the hours of its pause.
    let cases = [
        ("a", 429, "3600", "1"),
        ("b", 503, &*in_two_hours, "2"),
        ("c", 429, "99999999", "24"),
        ("d", 410, "1", "for good"),
    ];
    let (mut builder, mut receivers) = (TestApp::builder().env("HOOK_SECRET", SECRET), Vec::new());
    let healthy = Arc::new(AtomicBool::new(false));
    for (name, status, retry_after, _) in cases {
        let (healthy, headers) = (healthy.clone(), [("retry-after", retry_after.to_owned())]);
        let answer = move || {
            let status = if healthy.load(Ordering::SeqCst) { 200 } else { status };
            std::future::ready((StatusCode::from_u16(status).unwrap(), headers.clone()))
        };
        let receiver = Mock::start(Router::new().fallback(answer)).await;
        let settings = "secret_env = 'HOOK_SECRET'\nretry_seconds = [0, 0]\nevents = ['session.created']";
        builder = builder.config(format!("[console.webhooks.{name}]\nurl = '{}/old'\n{settings}", receiver.url()));
        receivers.push(receiver);
    }
    let app = builder.start().await;
    wait_until("the webhooks to start", async || app.sql("select count(*) from webhooks") == "4").await;
    app.session(json!({})).await;
    wait_until("all to fail", async || app.admin().get("/metrics").await.text().contains("failing_webhooks 4\n")).await;
    let hours =
        "select case when isfinite(paused_until) then round(extract(epoch from paused_until - now()) / 3600)::text
                             else 'for good' end from webhooks order by name";
    assert_eq!(app.sql(hours), cases.map(|(.., hours)| hours).join("\n"));

    // Later events wait too.
    healthy.store(true, Ordering::SeqCst);
    app.session(json!({})).await;
    wait_until("the event to be queued", async || app.sql("select count(*) from outbox") == "8").await;
    let counts = || receivers.iter().map(|receiver| receiver.requests().len()).collect::<Vec<_>>();
    assert_eq!(counts(), [1, 1, 1, 1]);

    app.sql("update webhooks set paused_until = now() where name = 'a'");
    app.admin().post("/v1/webhooks/b/retry", json!({})).await.expect(200);
    let (config, gone) = (std::fs::read_to_string(app.config_path()).unwrap(), receivers[3].url());
    std::fs::write(app.config_path(), config.replace(&format!("{gone}/old"), &format!("{gone}/new"))).unwrap();
    app.signal(Signal::SIGHUP);
    wait_until("the pauses to end", async || counts() == [3, 3, 1, 3]).await;
}

#[tokio::test]
async fn a_slack_message_links_to_the_card_and_mentions_nobody() {
    let receiver = Mock::text("ok").await;
    let app = server(&receiver, "format = 'slack'").await;
    let (_, approval) = app.session(json!({"name": "<!channel>"})).await.ask(sh("touch '<!here>'")).await;
    let message = eventually("a message", async || bodies(&receiver).pop()).await;
    let url = approval["url"].as_str().unwrap();
    assert_eq!(message["text"], format!("Approval needed: Run a command <{url}|Open the card>"));
    assert_eq!(message["blocks"][0]["text"], json!({"type": "mrkdwn", "text": format!("*<{url}|Run a command>*")}));
    assert_eq!(message["blocks"][1]["elements"][0]["elements"], json!([{"type": "text", "text": "touch '<!here>' "}]));
    assert_eq!(message["blocks"][2]["elements"][0]["type"], "plain_text");
}

#[tokio::test]
async fn a_webhook_that_cannot_work_stops_the_start() {
    for (settings, complaint) in [
        ("url = 'https://example.com'", "needs secret_env"),
        ("url = 'https://example.com'\nsecret_env = 'NOT_SET'", "NOT_SET is not set"),
        ("url = 'example.com'\nformat = 'slack'", "must start with http"),
        ("url = 'https://example.com'\nformat = 'slack'\nevents = ['approved']", "not an event type"),
    ] {
        let stderr = TestApp::builder().config(format!("[console.webhooks.a]\n{settings}")).start_failure().await;
        assert!(stderr.contains(complaint) && stderr.contains("line"), "{stderr}");
    }
}
