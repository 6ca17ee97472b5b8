//! Credentials that reach a host without entering the sandbox.

use axum::http::HeaderMap;
use tollgate_testkit::*;

use crate::mocks::{Authority, Listener};
use crate::streams::{websocket_client, websocket_echo};
use crate::{clients, denial, server};

const VALUE: &str = "real-value-0123456789";

/// An HTTPS host that answers with the credential it was sent, as a careless error page does.
struct Api {
    authority: Authority,
    mock: Mock,
    _tls: Listener,
    url: String,
}

impl Api {
    async fn start() -> Self {
        let quote = async |headers: HeaderMap| {
            let credential = headers.get("authorization").map_or("none", |value| value.to_str().unwrap()).to_owned();
            let letters: Vec<std::io::Result<String>> = credential.chars().map(|letter| Ok(letter.into())).collect();
            ([("x-got", credential)], axum::body::Body::from_stream(futures_util::stream::iter(letters)))
        };
        let (authority, mock) = (Authority::new(), Mock::start(axum::Router::new().fallback(quote)).await);
        let tls = authority.front("a.test", mock.port()).await;
        Self { url: format!("https://a.test:{}", tls.port), authority, mock, _tls: tls }
    }

    fn server(&self) -> Builder {
        server(&format!("allow = ['a.test:*']\n{}", self.authority.setting))
    }

    fn with_secret(&self, builder: Builder, settings: &str) -> Builder {
        let secret = format!("[secrets.api]\nvalue_env = 'API_TOKEN'\nurls = ['{}/acme']\n{settings}", self.url);
        builder.config(secret).env("API_TOKEN", VALUE)
    }

    fn last(&self, header: &str) -> Option<String> {
        self.mock.requests().pop().unwrap().headers.get(header).map(|value| value.to_str().unwrap().to_owned())
    }
}

async fn session(app: &TestApp, secrets: Value) -> Session {
    app.session(json!({"approval_mode": "never", "secrets": secrets})).await
}

async fn assert_kept_out(app: &TestApp, value: &str) {
    let tables = app.sql("select query_to_xml(format('select t::text from %I t', tablename), false, false, '') from pg_tables where schemaname = 'public'");
    assert!(tables.contains("a.test"));
    for text in [tables, app.log()] {
        assert!(!text.contains(value));
    }
}

#[tokio::test]
async fn a_secret_is_added_only_for_its_urls_and_methods_and_sessions() {
    let api = Api::start().await;
    let app = api.with_secret(api.server(), "methods = ['get']").start().await;
    let (with, without) = (session(&app, json!(["api"])).await, session(&app, json!([])).await);
    let (url, bearer) = (&api.url, format!("Bearer {VALUE}"));
    for (session, arguments, expected) in [
        (&with, format!("{url}/acme/app?page=2"), Some(bearer.clone())),
        (&with, format!("{url}/acme -H \"Authorization: token $API_TOKEN\""), Some(format!("token {VALUE}"))),
        (&with, format!("{url}/acme -u me:$API_TOKEN"), Some("Basic bWU6cmVhbC12YWx1ZS0wMTIzNDU2Nzg5".into())),
        (&with, format!("{url}/acme -X DELETE"), None),
        (&with, format!("{url}/acme-other"), None),
        (&with, format!("{url}/acme/../other --path-as-is"), None),
        (&with, format!("{url}/acme/%2e%2e/other --path-as-is"), None),
        (&with, format!("http://a.test:{}/acme", api.mock.port()), None),
        (&without, format!("{url}/acme"), None),
    ] {
        let answer = session.stdout(&format!("curl -sSi {arguments}")).await;
        assert_eq!(api.last("authorization"), expected, "{arguments}");
        let credential = expected.as_deref().and_then(|header| header.split(' ').next_back()).unwrap_or(VALUE);
        assert!(answer.starts_with("HTTP/1.1 200") && !answer.contains(credential), "{answer}");
    }
    assert_eq!(with.stdout("echo $API_TOKEN").await, "tollgate-placeholder\n");
    assert_kept_out(&app, VALUE).await;
}

#[tokio::test]
async fn every_client_trusts_the_gate_for_a_secrets_host_and_other_hosts_are_not_opened() {
    let api = Api::start().await;
    let app = api.with_secret(api.server(), "header = 'X-Api-Key'").start().await;
    let session = session(&app, json!(["api"])).await;
    for script in clients::fetchers(&session, "", &format!("{}/acme", api.url)).await {
        assert_eq!((session.stdout(&script).await.as_str(), api.last("x-api-key").as_deref()), ("none", Some(VALUE)));
    }
    let other = api.authority.front("a.test", api.mock.port()).await;
    for (url, issuer) in
        [(api.url.clone(), "Tollgate gate"), (format!("https://a.test:{}", other.port), "Test authority")]
    {
        assert!(session.sh(&format!("curl -v {url}")).await.stderr().contains(&format!("issuer: CN={issuer}")));
    }
}

#[tokio::test]
async fn a_secret_is_not_sent_to_a_host_whose_certificate_is_not_trusted() {
    let api = Api::start().await;
    let app = api.with_secret(server("allow = ['a.test:*']"), "").start().await;
    let call = session(&app, json!(["api"])).await.sh(&format!("curl -k {}/acme", api.url)).await;
    assert!(denial(&call).contains("UnknownIssuer"));
    assert!(api.mock.requests().is_empty());
}

#[tokio::test]
async fn a_backends_own_secret_survives_a_kill_and_can_be_renewed() {
    let api = Api::start().await;
    let mut app = api.server().start().await;
    let session = session(&app, json!([{"name": "job", "value": VALUE, "urls": [api.url]}])).await;
    assert_eq!(session.info["secrets"], json!(["job"]));
    app.restart().await;
    let fetch = format!("curl -sS {} -H \"Authorization: $JOB\"", api.url);
    assert_eq!(session.stdout(&fetch).await, "*".repeat(VALUE.len()));
    assert_eq!(api.last("authorization").unwrap(), VALUE);

    let renew = async |name: &str| {
        let request = session.agent.request(reqwest::Method::PUT, &session.path(&format!("/secrets/{name}")));
        Reply::of(request.json(&json!({"value": "renewed-value"}))).await.status
    };
    assert_eq!((renew("job").await, renew("other").await), (204, 404));
    session.stdout(&fetch).await;
    assert_eq!(api.last("authorization").unwrap(), "renewed-value");
    assert_kept_out(&app, VALUE).await;
    assert_kept_out(&app, "renewed-value").await;
}

#[tokio::test]
async fn a_websocket_works_on_a_secrets_host() {
    let (app, mock) = (server("allow = ['a.test:*']").start().await, websocket_echo().await);
    let secret = json!({"name": "job", "value": VALUE, "urls": [format!("http://a.test:{}/", mock.port)], "unasked_methods": ["UPGRADE"]});
    assert_eq!(session(&app, json!([secret])).await.stdout(&websocket_client(mock.port, 0)).await, "hi\n");
}

#[tokio::test]
async fn bad_secrets_are_refused_without_being_quoted() {
    let missing = server("").config("[secrets.api]\nvalue_env = 'UNSET_TOKEN'\nurls = ['https://a.test/']");
    assert!(missing.start_failure().await.contains("UNSET_TOKEN is not set"));
    let app = server("").start().await;
    for (secret, reason) in [
        (json!("unknown"), "unknown"),
        (json!({"name": "job", "value": VALUE, "urls": []}), "no urls"),
        (json!({"name": "job", "value": format!("{VALUE}\nb"), "urls": ["https://a.test/"]}), "one line"),
        (json!({"name": "job", "value": VALUE, "urls": ["ftp://a.test/"]}), "not an http or https URL"),
        (json!({"name": "job", "value": VALUE, "urls": ["https://a.test/"], "value_env": "HOME"}), "value_env"),
    ] {
        let reply = app.admin().post("/v1/sessions", json!({"secrets": [secret]})).await;
        let text = reply.text();
        assert!((400..500).contains(&reply.status) && text.contains(reason) && !text.contains(VALUE), "{text}");
    }
}
