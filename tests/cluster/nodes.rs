//! Several nodes on one database, and what happens when one of them, or the database, goes away.

use tollgate_testkit::*;

use crate::{node, through};

fn assert_retryable(reply: &Reply) {
    reply.expect(503);
    assert!(reply.headers["retry-after"].to_str().unwrap().parse::<u32>().is_ok());
}

#[tokio::test]
async fn nodes_that_start_together_each_take_any_request() {
    start_three_and_use_each(&Postgres::shared().create_database(), "").await;
}

/// Starts two API nodes and a worker at once, and takes a call through all of them.
pub async fn start_three_and_use_each(database: &str, config: &str) -> [TestApp; 3] {
    let start = |role| node(database, role).config(config).start();
    let (front, desk, worker) = tokio::join!(start("api"), start("api"), start("worker"));
    assert_eq!(front.admin().list("/v1/tokens").await.len(), 1);

    let session = front.session(json!({})).await;
    let mut socket = desk.admin().websocket().await;
    socket.until("snapshot").await;
    session.write("input", "sent through a node with no cells\n").await;
    let call = session.submit(sh("cp input output; cat output")).await;

    let approval = &socket.until("approval.requested").await["approval"];
    through(&desk, &session).decide(approval, "approved").await;
    for node in [&front, &desk, &worker] {
        let session = through(node, &session);
        assert_eq!(session.finish(&call).await.stdout(), "sent through a node with no cells\n");
        assert_eq!(session.read_text("output").await, "sent through a node with no cells\n");
    }
    desk.agent().await.post(&session.path("/calls"), shell(&["ls"])).await.expect(404);
    [front, desk, worker]
}

#[tokio::test]
async fn sessions_go_to_a_worker_with_room_and_a_full_cluster_says_to_retry() {
    let database = Postgres::shared().create_database();
    let worker = || node(&database, "worker").config("[limits]\nsessions_per_node = 1").start();
    let (front, _first, _second) = tokio::join!(node(&database, "api").start(), worker(), worker());

    let (one, two) = (front.unasked_session().await, front.unasked_session().await);
    assert_ne!(one.info["node_id"], two.info["node_id"]);
    assert_retryable(&front.admin().post("/v1/sessions", json!({})).await);

    one.delete().await;
    wait_until("room", async || front.admin().post("/v1/sessions", json!({})).await.status == 201).await;
}

#[tokio::test]
async fn an_absent_workers_calls_are_retryable_then_interrupted_and_it_resumes_with_its_disk() {
    let database = Postgres::shared().create_database();
    let start = |role| node(&database, role).config("[cluster]\nlease_seconds = 4\nabandon_seconds = 1").start();
    let (front, mut worker) = tokio::join!(start("api"), start("worker"));
    let session = front.unasked_session().await;
    let running = session.submit(sh("echo ran >>log; sleep 300")).await;
    session.wait_for_file("log").await;

    worker.kill();
    let later = sh("cat log");
    assert_retryable(&session.agent.post(&session.path("/calls"), later.clone()).await);
    assert_eq!(session.finish(&running).await.status(), "interrupted");

    worker.restart().await;
    assert_eq!(session.call(later).await.stdout(), "ran\n");
}

#[tokio::test]
async fn sigterm_lets_a_running_call_finish_and_keeps_a_question_for_the_next_start() {
    let mut app = TestApp::builder().config("[cluster]\ndrain_seconds = 100").start().await;
    let (working, asking) = (app.unasked_session().await, app.session(json!({})).await);
    let (waiting, approval) = asking.ask(shell(&["touch", "x"])).await;
    let running = working.submit(sh("touch started; sleep 2; echo finished")).await;
    working.wait_for_file("started").await;
    let _open_stream = working.events().await;

    assert!(app.stop().await.success());
    app.restart().await;
    assert_eq!(working.get(running.id()).await.stdout(), "finished\n");
    asking.decide(&approval, "approved").await;
    asking.finish(&waiting).await.assert_success();
}

#[tokio::test]
async fn a_database_restart_loses_no_result_and_no_wake_up() {
    let mut postgres = Postgres::start();
    let database = postgres.create_database();
    let (desk, worker) = tokio::join!(node(&database, "api").start(), node(&database, "worker").start());
    let (working, asking) = (worker.unasked_session().await, worker.session(json!({})).await);
    let (waiting, approval) = asking.ask(shell(&["touch", "x"])).await;
    let running = working.submit(sh("touch started; sleep 1; echo finished")).await;
    working.wait_for_file("started").await;

    // The command ends while there is no database, and the decision is made while the worker cannot hear of it.
    postgres.crash();
    tokio::time::sleep(Duration::from_secs(2)).await;
    worker.signal(Signal::SIGSTOP);
    postgres.restart();
    let approve = async || desk.admin().decide(&approval, json!({"decision": "approved"})).await.status == 200;
    wait_until("the decision to be taken", approve).await;
    worker.signal(Signal::SIGCONT);

    wait_until("the worker to be ready", async || worker.anonymous().get("/readyz").await.status == 200).await;
    assert_eq!(working.finish(&running).await.stdout(), "finished\n");
    asking.finish(&waiting).await.assert_success();
}

#[tokio::test]
async fn an_observer_that_keeps_reconnecting_sees_every_event_once() {
    let database = Postgres::shared().create_database();
    let (first, second) = tokio::join!(node(&database, "all").start(), node(&database, "all").start());
    let (observer, nodes) = (first.observer().await, [&first, &second]);
    let mut stream = observer.events("/v1/events", None).await;

    let writers = futures_util::future::join_all((0..4).map(async |index| {
        let session = nodes[index % 2].unasked_session().await;
        for _ in 0..10 {
            session.stdout("touch x").await;
        }
        session.delete().await;
    }));
    let reader = async {
        let (mut latest, mut deleted) = (std::collections::HashMap::new(), 0);
        for count in 1.. {
            let event = stream.next().await;
            let seq = event.data["seq"].as_i64().unwrap();
            let previous = latest.insert(event.data["session_id"].to_string(), seq);
            let of_the_team = event.data["session_id"] == uuid::Uuid::nil().to_string();
            assert!(of_the_team || seq == previous.unwrap_or(0) + 1, "{event:?} follows {previous:?}");
            deleted += usize::from(event.data["type"] == "session.deleted");
            if deleted == 4 {
                break;
            }
            if count % 7 == 0 {
                stream =
                    Client::new(&nodes[count % 2].url(), observer.token()).events("/v1/events", Some(&event.id)).await;
            }
        }
    };
    tokio::join!(writers, reader);
}

#[tokio::test]
async fn a_request_that_claims_to_come_from_a_node_needs_the_clusters_signature() {
    let database = Postgres::shared().create_database();
    let relay = Mock::text("").await;
    let worker = node(&database, "worker").args(["--advertise", &relay.url()]).start().await;
    let (front, session) = tokio::join!(node(&database, "api").start(), worker.unasked_session());
    session.write("file", "content").await;
    through(&front, &session).read("file").await;

    let forwarded = relay.requests().pop().unwrap();
    assert!(!forwarded.headers.contains_key("authorization"), "a client's token stays on the node that took it");
    let signed = forwarded.headers["tollgate-forwarded"].to_str().unwrap();
    let unsigned = format!("{}.AAAA", signed.split('.').next().unwrap());
    for (method, path, header, status) in [
        (Method::GET, forwarded.uri.as_str(), signed, 200),
        (Method::GET, &forwarded.uri, &unsigned, 401),
        (Method::PUT, &forwarded.uri, signed, 401),
        (Method::GET, "/v1/sessions", signed, 401),
    ] {
        Reply::of(worker.anonymous().request(method, path).header("tollgate-forwarded", header)).await.expect(status);
    }
}
