//! Metrics, logs, traces, rate limits and TLS.

use std::fs;

use tollgate_testkit::*;

#[tokio::test]
async fn metrics_count_requests_calls_and_questions_for_those_who_may_see_them() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    session.call_deciding(shell(&["touch", "x"]), json!({"decision": "denied"})).await;
    session.call(shell(&["ls"])).await;
    session.ask(shell(&["touch", "y"])).await;

    app.anonymous().get("/metrics").await.expect(401);
    session.agent.get("/metrics").await.expect(403);
    let metrics = app.observer().await.get("/metrics").await.text();
    for line in [
        r#"tollgate_http_requests_total{method="POST",route="/v1/sessions",status="201"} 1"#,
        r#"tollgate_calls_total{status="completed"} 1"#,
        r#"tollgate_calls_total{status="rejected"} 1"#,
        "tollgate_call_duration_seconds_count 2",
        "tollgate_pending_approvals 1",
        "tollgate_live_sessions 1",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in\n{metrics}");
    }
    assert!(!metrics.contains(&session.id));
}

#[tokio::test]
async fn every_metric_in_the_alert_rules_is_exported() {
    let app = TestApp::builder().config(format!("[storage]\nurl = 'file://{}'", host_dir().display())).start().await;
    let metrics = app.observer().await.get("/metrics").await.text();
    let exported: Vec<_> = metrics.lines().filter_map(|line| line.split([' ', '{']).next()).collect();
    let rules = fs::read_to_string(repo_root().join("deploy/alerts.yml")).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let named: Vec<_> = words.filter(|word| word.starts_with("tollgate_")).collect();
    assert!(named.len() >= rules.matches("- alert:").count());
    for name in named {
        assert!(exported.contains(&name), "{name} is not in\n{metrics}");
    }
}

#[tokio::test]
async fn traces_can_be_turned_off_by_the_standard_variables() {
    let cases = [
        ("OTEL_SDK_DISABLED", "TRUE", false),
        ("OTEL_TRACES_EXPORTER", "none", false),
        ("OTEL_SDK_DISABLED", "false", true),
    ];
    let database = Postgres::shared().create_database();
    for (name, value, is_exported) in cases {
        let collector = Mock::text("").await;
        let node = crate::node(&database, "api").env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
        let mut app = node.env(name, value).start().await;
        app.admin().get("/v1/sessions").await.expect(200);
        // It sends its last spans before it exits.
        app.stop().await;
        assert_eq!(!collector.requests().is_empty(), is_exported, "{name}={value}");
    }
}

#[tokio::test]
async fn json_logs_carry_the_request_id_that_the_client_is_given() {
    let app = TestApp::builder().env("TOLLGATE_LOG_FORMAT", "json").start().await;
    let made = app.admin().get("/v1/sessions?secret=in-the-query").await.headers["x-request-id"].clone();
    let chosen = Reply::of(app.admin().request(Method::GET, "/v1/tokens").header("x-request-id", "job-7")).await;
    assert_eq!(chosen.headers["x-request-id"], "job-7");

    wait_until("the log", async || app.log().contains("job-7")).await;
    let lines: Vec<Value> = app.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (id, path) in [(made.to_str().unwrap(), "/v1/sessions"), ("job-7", "/v1/tokens")] {
        let line = lines.iter().find(|line| line["span"]["request_id"] == id).unwrap();
        assert_eq!(line["path"], path);
    }
    assert!(!app.log().contains("in-the-query") && !app.log().contains(app.admin().token()));
}

#[tokio::test]
async fn a_trace_continues_the_callers_across_nodes() {
    let (collector, database) = (Mock::text("").await, Postgres::shared().create_database());
    let start = |role| {
        let node = crate::node(&database, role).env("OTEL_SERVICE_NAME", format!("{role}-node"));
        node.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()).env("OTEL_BSP_SCHEDULE_DELAY", "50").start()
    };
    let (front, _worker) = tokio::join!(start("api"), start("worker"));
    let session = front.unasked_session().await;
    let (trace, parent) = ("the trace's id..", "a parent");
    let traceparent = format!("00-{}-{}-01", hex::encode(trace), hex::encode(parent));
    let request = session.agent.request(Method::POST, &session.path("/calls")).header("traceparent", traceparent);
    Reply::of(request.json(&shell(&["ls"]))).await.expect(200);

    // OTLP holds ids as plain bytes, and these were chosen to be readable.
    let exported = |words: &[&str]| {
        let bodies = collector.requests().into_iter().filter(|request| request.uri == "/v1/traces");
        bodies
            .map(|request| request.body)
            .any(|body| words.iter().all(|word| String::from_utf8_lossy(&body).contains(word)))
    };
    wait_until("the first node's span", async || exported(&["api-node", trace, parent, "POST /v1/sessions/"])).await;
    wait_until("the worker's span", async || exported(&["worker-node", trace, "execute_tool shell"])).await;
    assert!(!exported(&["worker-node", parent]), "the worker's parent is the first node's span");
}

#[tokio::test]
async fn a_token_over_its_rate_is_told_when_to_retry_and_others_go_on() {
    let app = TestApp::builder().config("[operations]\nrequests_per_second = 1\nrequest_burst = 3").start().await;
    let (busy, quiet) = (app.agent().await, app.agent().await);
    let replies = futures_util::future::join_all((0..60).map(|_| busy.get("/v1/sessions"))).await;
    assert!(replies.iter().filter(|reply| reply.status == 200).count() >= 3);
    let refused = replies.iter().find(|reply| reply.status != 200).unwrap();
    assert!(refused.expect(429)["detail"].as_str().unwrap().contains("requests_per_second"));
    assert_eq!(refused.headers["retry-after"], "1");
    quiet.get("/v1/sessions").await.expect(200);
}

#[tokio::test]
async fn it_serves_with_its_own_certificate_and_picks_up_a_renewal() {
    let folder = host_dir();
    let (certificate, key) = (folder.join("certificate.pem"), folder.join("key.pem"));
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(&certificate, issued.cert.pem()).unwrap();
        fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
        reqwest::Certificate::from_der(issued.cert.der()).unwrap()
    };
    let first = issue();
    let config = format!("[operations.tls]\ncertificate = {certificate:?}\nkey = {key:?}");
    let app = TestApp::builder().config(&config).start().await;
    let admin = app.admin();
    let reaches = async |trusted| {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap();
        let request = client.get(admin.url("/v1/tokens")).bearer_auth(admin.token());
        Reply::try_of(request).await.is_ok_and(|reply| reply.status == 200)
    };

    let _silent = tokio::net::TcpStream::connect(("127.0.0.1", app.port())).await.unwrap();
    assert!(app.url().starts_with("https://") && reaches(first).await);
    let second = issue();
    wait_until("the renewed certificate", async || reaches(second.clone()).await).await;

    fs::write(&key, "not a key").unwrap();
    assert!(reaches(second).await);
    let refusal = TestApp::builder().config(&config).start_failure().await;
    assert!(refusal.contains("key.pem"), "{refusal}");
}
