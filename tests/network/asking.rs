//! Holding a connection, asking once, and remembering the answer.

use tollgate_testkit::*;

use crate::mocks::Listener;
use crate::{curl, deciding, denial, host_key, server, session};

#[tokio::test]
async fn twenty_parallel_connections_make_one_question_and_once_lasts_for_the_call() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    let fetch = curl("a.test", mock.port());
    let script = format!("for i in $(seq 20); do {fetch} & done; wait; {fetch}");
    let (call, approval) = session.ask(sh(&script)).await;
    assert_eq!(approval["host_key"], host_key("a.test", "http", mock.port()));
    assert_eq!(approval["command_line"], script);
    wait_until("the call to show that it waits", async || session.get(call.id()).await.status() == "awaiting_approval")
        .await;
    assert!(mock.requests().is_empty());

    session.decide(&approval, "approved").await;
    let call = session.finish(&call).await;
    assert_eq!(call.stdout(), "x".repeat(21));
    assert_eq!(call["approval_ids"], json!([approval["id"]]));
    assert_eq!(session.approvals().await.len(), 1);
    assert_eq!(deciding(&session, &fetch, "approved").await.0.stdout(), "x");
}

#[tokio::test]
async fn a_denied_host_sees_no_connection_and_everyone_is_told_why() {
    let (app, mock) = (server("").start().await, Listener::echo("").await);
    let session = session(&app).await;
    let fetch = format!("{} -w '%{{http_code}}'", curl("a.test", mock.port));
    let decision = json!({"decision": "denied", "reason": "use the mirror"});
    let (call, _) = session.call_deciding(sh(&format!("{fetch}; {fetch}")), decision).await;
    assert!(denial(&call).contains("use the mirror"));
    assert_eq!(call["result"]["denials"][0]["host_key"], host_key("a.test", "http", mock.port));
    assert_eq!(call.stdout().matches("use the mirror\n403").count(), 2, "{}", call.stdout());
    assert_eq!((mock.connections(), session.approvals().await.len()), (0, 1));
}

#[tokio::test]
async fn a_grant_survives_a_kill_and_covers_no_other_port_protocol_or_session() {
    let mut app = server("").start().await;
    let (mock, other) = (Mock::text("x").await, Mock::text("y").await);
    let (first, port) = (session(&app).await, mock.port());
    deciding(&first, &curl("a.test", port), "approved_for_session").await;
    app.restart().await;
    assert_eq!(first.stdout(&curl("A.Test.", port)).await, "x");

    for (session, script, key) in [
        (&first, curl("a.test", other.port()), host_key("a.test", "http", other.port())),
        (&first, format!("curl https://a.test:{port}/"), host_key("a.test", "https", port)),
        (&first, format!("exec 3<>/dev/tcp/a.test/{port}; echo hi >&3; cat <&3"), host_key("a.test", "tcp", port)),
        (&session(&app).await, curl("a.test", port), host_key("a.test", "http", port)),
    ] {
        assert_eq!(deciding(session, &script, "denied").await.1, key);
    }
    assert_eq!((mock.requests().len(), other.requests().len()), (2, 0));
}

#[tokio::test]
async fn a_command_killed_with_the_server_while_held_is_interrupted_and_never_run_again() {
    let (mut app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    let (call, approval) = session.ask(sh(&format!("echo ran >>runs; {}", curl("a.test", mock.port())))).await;
    app.restart().await;
    wait_until("recovery", async || session.get(call.id()).await.status() == "interrupted").await;
    session.decide(&approval, "approved_for_session").await;
    assert_eq!(session.stdout(&format!("{}; cat runs", curl("a.test", mock.port()))).await, "xran\n");
    assert_eq!((session.get(call.id()).await.status(), mock.requests().len()), ("interrupted", 1));
}

#[tokio::test]
async fn a_question_outlives_a_client_that_gives_up_and_once_goes_to_the_next_call() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    let fetch = curl("a.test", mock.port());
    let (call, approval) = session.ask(sh(&format!("{fetch} & until [ -e stop ]; do sleep .05; done; kill $!"))).await;
    session.write("stop", "").await;
    wait_until("the call to end", async || session.get(call.id()).await.status() == "completed").await;
    let ended = session.get(call.id()).await;
    assert!(denial(&ended).contains("pending") && ended.output().contains("is on hold"), "{}", ended.output());

    session.decide(&approval, "approved").await;
    assert_eq!(session.stdout(&fetch).await, "x");
    assert_eq!(mock.requests().len(), 1, "the abandoned request must not be delivered");
    deciding(&session, &fetch, "denied").await;
}

#[tokio::test]
async fn waiting_for_a_reviewer_does_not_use_up_the_time_out() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    let arguments = json!({"command": ["curl", format!("http://a.test:{}/", mock.port())], "timeout_ms": 5000});
    let (call, approval) = session.ask(function_call("shell", arguments)).await;
    tokio::time::sleep(Duration::from_secs(6)).await;
    session.decide(&approval, "approved").await;
    assert_eq!(session.finish(&call).await.assert_success().stdout(), "x");
}

#[tokio::test]
async fn each_question_names_the_call_that_connected() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    let (first, for_a) = session.ask(sh(&curl("a.test", mock.port()))).await;
    let (second, for_b) = session.ask(sh(&format!("setsid -w bash -c '{}'", curl("b.test", mock.port())))).await;
    assert_eq!((&for_a["host_key"]["host"], &for_b["host_key"]["host"]), (&json!("a.test"), &json!("b.test")));
    session.decide(&for_a, "denied").await;
    session.decide(&for_b, "approved").await;
    denial(&session.finish(&first).await);
    assert_eq!(session.finish(&second).await["result"]["denials"], json!([]));
}

#[tokio::test]
async fn a_background_process_asks_after_its_call_has_ended() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    let script = format!("(until [ -e go ]; do sleep .05; done; {} >part; mv part got) &", curl("a.test", mock.port()));
    let call = session.sh(&script).await;
    session.write("go", "").await;
    let approval = eventually("a question", async || session.pending().await.pop()).await;
    assert_eq!(approval["call_id"], call.id());
    session.decide(&approval, "approved").await;
    session.wait_for_file("got").await;
    assert_eq!((session.read_text("got").await.as_str(), session.get(call.id()).await.status()), ("x", "completed"));
}

#[tokio::test]
async fn revoking_a_grant_closes_its_connections_whether_or_not_they_have_spoken() {
    let app = server("").start().await;
    for greeting in ["hello", ""] {
        let (session, mock) = (session(&app).await, Listener::echo(greeting).await);
        let script = format!("cat </dev/tcp/db.test/{} >got", mock.port);
        let (call, approval) = session.ask(sh(&script)).await;
        session.decide(&approval, "approved_for_session").await;
        wait_until("the connection", async || mock.connections() == 1 && session.read_text("got").await == greeting)
            .await;
        let grant = format!("/grants/{}", session.grants().await[0]["id"].as_str().unwrap());
        assert!(session.admin.delete(&session.path(&grant)).await.status < 300);

        let call = session.finish(&call).await;
        assert!(call.stderr().contains("Connection reset"), "{}", call.stderr());
        assert!(denial(&call).contains("revoked"));
        deciding(&session, &script, "denied").await;
        assert_eq!(mock.connections(), 1);
    }
}

#[tokio::test]
async fn a_new_team_rule_settles_the_questions_that_it_covers() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    for (host, action, status, output) in
        [("a.test", "allow", "approved", "x"), ("b.test", "deny", "withdrawn", "team rule")]
    {
        let (call, _) = session.ask(sh(&curl(host, mock.port()))).await;
        let rule = json!({"kind": "host", "hosts": [format!("{host}:*")], "action": action});
        app.admin().post("/v1/rules", rule).await.expect(201);
        assert!(session.finish(&call).await.stdout().contains(output));
        assert_eq!(session.approvals().await.pop().unwrap()["status"], status);
    }
}

#[tokio::test]
async fn aborting_at_the_gate_cancels_the_sessions_other_calls() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let session = session(&app).await;
    let other = session.submit(sh("touch up; sleep 600")).await;
    session.wait_for_file("up").await;
    denial(&deciding(&session, &curl("a.test", mock.port()), "abort").await.0);
    assert_eq!(session.finish(&other).await.status(), "cancelled");
}

#[tokio::test]
async fn once_lasts_as_long_as_an_interactive_command_but_not_for_what_a_call_leaves_behind() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let (session, fetch) = (session(&app).await, curl("a.test", mock.port()));
    let later = |cue: &str| format!("until [ -e {cue} ]; do sleep .05; done; {fetch} >part; mv part got-{cue}");
    let command = json!({"cmd": format!("{fetch}; {}", later("one")), "yield_time_ms": 250});
    session.submit(function_call("exec_command", command)).await;
    let question = async || eventually("a question", async || session.pending().await.pop()).await;
    let approval = question().await;
    session.decide(&approval, "approved").await;
    let id = approval["call_id"].as_str().unwrap();
    wait_until("the call to return", async || session.get(id).await.status() == "completed").await;
    session.write("one", "").await;
    session.wait_for_file("got-one").await;

    deciding(&session, &format!("{fetch}; ({}) &", later("two")), "approved").await;
    session.write("two", "").await;
    session.decide(&question().await, "denied").await;
    assert_eq!((session.read_text("got-one").await.as_str(), mock.requests().len()), ("x", 3));
}

#[tokio::test]
async fn team_rules_answer_for_every_session() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let first = session(&app).await;
    for (host, action) in [("a.test", "allow"), ("b.test", "deny")] {
        let decision = json!({"decision": "network_policy_amendment", "action": action});
        first.call_deciding(sh(&curl(host, mock.port())), decision).await;
    }
    let second = session(&app).await;
    assert_eq!(second.stdout(&curl("a.test", mock.port())).await, "x");
    assert!(denial(&second.sh(&curl("b.test", mock.port())).await).contains("team rule"));
    assert_eq!((second.approvals().await.len(), mock.requests().len()), (0, 2));
}

#[tokio::test]
async fn a_group_of_hosts_costs_one_question() {
    let mock = Mock::text("x").await;
    let app = server("groups.packages = ['a.test:*', 'b.test:*']").start().await;
    let session = session(&app).await;
    let script = format!("{} & {}; wait", curl("a.test", mock.port()), curl("b.test", mock.port()));
    let (call, approval) = session.call_deciding(sh(&script), json!({"decision": "approved_for_session"})).await;
    assert_eq!((call.stdout(), &approval["group"]), ("xx", &json!("packages")));
    assert_eq!(session.approvals().await.len(), 1);
}

#[tokio::test]
async fn a_flood_of_connections_is_logged_as_totals() {
    let settings = "allow = ['a.test:*']\ndeny = ['b.test']\nlogged_per_hour = 2";
    let (mut app, mock) = (server(settings).start().await, Mock::text("x").await);
    let session = session(&app).await;
    let [allowed, denied] = ["a.test", "b.test"].map(|host| curl(host, mock.port()));
    session.sh(&format!("for n in 1 2 3 4 5; do {denied}; done; {allowed}; {allowed}")).await;
    app.stop().await;
    app.restart().await;
    let mut totals = session.events().await.until("network.totals").await.data["data"]["totals"].clone();
    let totals = totals.as_array_mut().unwrap();
    totals.sort_by_key(|total| total["verdict"].to_string());
    let totals: Vec<_> = totals.iter().map(|it| json!([it["verdict"], it["host_key"], it["connections"]])).collect();
    assert_eq!(totals, [json!(["allowed", host_key("a.test", "http", mock.port()), 2]), json!(["denied", null, 3])]);
    assert_eq!(app.sql("select count(*) from events where type = 'network.connection'").trim(), "2");
}

#[tokio::test]
async fn every_connection_is_logged_with_its_bytes_and_its_verdict() {
    let (app, mock) = (server("allow = ['db.test:*']\ndeny = ['b.test']").start().await, Listener::echo("hi").await);
    let session = session(&app).await;
    let talk = format!("exec 3<>/dev/tcp/db.test/{}; read -N2 <&3; printf abc >&3; read -N3 <&3; exec 3>&-", mock.port);
    let call = session.sh(&format!("{talk}; {}", curl("b.test", mock.port))).await;
    let mut events = session.events().await;
    let mut log = Vec::new();
    while log.len() < 2 {
        log.push(events.until("network.connection").await.data["data"].clone());
    }
    log.sort_by_key(|entry| entry["verdict"].to_string());
    let summary = |entry: &Value| {
        json!(["call_id", "host_key", "verdict", "bytes_sent", "bytes_received"].map(|field| &entry[field]))
    };
    assert_eq!(summary(&log[0]), json!([call.id(), host_key("db.test", "tcp", mock.port), "allowed", 3, 5]));
    assert_eq!(summary(&log[1]), json!([call.id(), host_key("b.test", "http", mock.port), "denied", 0, 0]));
}

#[tokio::test]
async fn the_time_that_setup_waits_for_a_person_does_not_count() {
    let (app, mock) = (server("").config("[limits]\nprovision_seconds = 3").start().await, Mock::text("x").await);
    let setup = format!("{} >fetched", curl("a.test", mock.port()));
    let session = app.session(json!({"approval_mode": "on_escalation", "setup": setup})).await;
    let call = session.submit(sh("cat fetched")).await;
    wait_until("setup asks", async || !session.pending().await.is_empty()).await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    session.decide(&session.pending().await[0], "approved").await;
    assert_eq!(session.finish(&call).await.stdout(), "x");
}

#[tokio::test]
async fn deleting_the_last_team_rule_for_a_host_makes_it_ask_again() {
    let (app, mock) = (server("").start().await, Mock::text("x").await);
    let (session, fetch) = (session(&app).await, curl("a.test", mock.port()));
    let rule = json!({"kind": "host", "hosts": ["a.test:*"], "action": "allow"});
    let rule = app.admin().post("/v1/rules", rule).await.expect(201);
    assert_eq!(session.stdout(&fetch).await, "x");
    app.admin().delete(&format!("/v1/rules/{}", rule["id"].as_str().unwrap())).await.expect(204);
    deciding(&session, &fetch, "denied").await;
    assert_eq!(mock.requests().len(), 1);
}
