//! Writes that would carry a secret.

use tollgate_testkit::*;

use crate::pushes::answer;
use crate::{denial, server};

struct Api {
    app: TestApp,
    mock: Mock,
    url: String,
}

impl Api {
    async fn start() -> Self {
        let mock = Mock::text("ok").await;
        let url = format!("http://a.test:{}", mock.port());
        let secret = format!("[secrets.api]\nvalue_env = 'TOKEN'\nurls = ['{url}/acme/']\nunasked_methods = ['put']");
        Self { app: server("allow = ['a.test:*']").config(secret).env("TOKEN", "real-value").start().await, mock, url }
    }

    async fn session(&self, mode: &str) -> Session {
        self.app.session(json!({"approval_mode": mode, "secrets": ["api"]})).await
    }

    fn curl(&self, path: &str, options: &str) -> String {
        format!("curl -sS {}{path} {options}", self.url)
    }
}

#[tokio::test]
async fn a_write_with_a_secret_waits_and_then_arrives_as_it_was_shown() {
    let api = Api::start().await;
    let session = api.session("on_escalation").await;
    let (call, approval) = session.ask(sh(&api.curl("/acme/issues?draft=1", "-d title=Hello"))).await;
    for (field, value) in [("kind", "request"), ("method", "POST"), ("body", "title=Hello"), ("secret", "api")] {
        assert_eq!(approval[field], value);
    }
    assert!(approval["request_url"] == format!("{}/acme/issues?draft=1", api.url) && api.mock.requests().is_empty());
    session.decide(&approval, "approved").await;
    assert_eq!(session.finish(&call).await.stdout(), "ok");
    let sent = api.mock.requests().pop().unwrap();
    assert_eq!(
        (&sent.body[..], sent.headers["authorization"].as_bytes()),
        (&b"title=Hello"[..], &b"Bearer real-value"[..])
    );

    let (call, _) =
        session.call_deciding(sh(&api.curl("/acme/issues?draft=1", "-d title=Hello")), answer("denied")).await;
    assert!(denial(&call).contains("denied it") && api.mock.requests().len() == 1);

    let large = format!("head -c 3M /dev/zero | {}", api.curl("/acme/upload", "-X POST -T -"));
    let (_, approval) = session.call_deciding(sh(&large), answer("approved")).await;
    assert_eq!((&approval["body_complete"], api.mock.requests()[1].body.len()), (&json!(false), 3 << 20));
}

#[tokio::test]
async fn only_reads_and_listed_methods_go_unasked() {
    let api = Api::start().await;
    let session = api.session("never").await;
    for (path, options) in
        [("/acme/a", ""), ("/acme/a", "-I"), ("/acme/a", "-X OPTIONS"), ("/acme/a", "-X PUT"), ("/other", "-d 1")]
    {
        assert!(!session.stdout(&api.curl(path, options)).await.contains("Tollgate"), "{path} {options}");
    }
    for (path, options, reason) in [
        ("/acme/a", "-X DELETE", "nobody is asked"),
        ("/acme/a", "-H 'X-HTTP-Method-Override: DELETE'", "GET as DELETE"),
        ("/acme/a?_method=delete", "-X PUT", "PUT as DELETE"),
        ("/acme/a", "-H 'Upgrade: websocket' -H 'Connection: upgrade'", "GET as UPGRADE"),
        ("/acme/a/git-upload-pack", "-d '{\"content\": 1}'", "not the body"),
        ("/acme/a/git-receive-pack", "-X PUT -d 0000", "must be a POST"),
    ] {
        assert!(denial(&session.sh(&api.curl(path, options)).await).contains(reason), "{path} {options}");
    }
    assert_eq!(api.mock.requests().len(), 5);
}

#[tokio::test]
async fn a_remembered_answer_covers_one_method_beneath_one_path() {
    let api = Api::start().await;
    let session = api.session("on_escalation").await;
    let (call, approval) = session.ask(sh(&api.curl("/acme/issues/1/comments", "-d 1"))).await;
    let remember = |path: &str| json!({"decision": "approved_for_session", "prefix": [path]});
    for wrong in ["/acme/iss", "/acme/pulls", ""] {
        session.admin.decide(&approval, remember(wrong)).await.expect(400);
    }
    session.decide_with(&approval, remember("/acme/issues")).await;
    session.finish(&call).await.assert_success();
    assert_eq!(session.stdout(&api.curl("/acme/issues/2", "-d 2")).await, "ok");
    for (path, options) in [("/acme/issues/2", "-X DELETE"), ("/acme/issues-2", "-d 2")] {
        session.call_deciding(sh(&api.curl(path, options)), answer("denied")).await;
    }
    assert_eq!(api.mock.requests().len(), 2);
}
