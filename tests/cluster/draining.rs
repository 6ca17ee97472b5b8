//! What a node that has been asked to stop still does, where sessions cannot move.

use tollgate_testkit::*;

use crate::node;

/// Starts a call that runs until the file `go` exists.
async fn start_long_call(session: &Session) -> Call {
    let call = session.submit(sh("touch started; until [ -e go ]; do sleep 0.05; done; echo finished")).await;
    session.wait_for_file("started").await;
    call
}

#[tokio::test]
async fn quiet_sessions_go_on_while_a_drain_waits_and_no_call_is_refused() {
    let mut app = TestApp::builder().config("[cluster]\ndrain_seconds = 100").start().await;
    let (early, late, quiet) = tokio::join!(app.unasked_session(), app.unasked_session(), app.unasked_session());
    let early_call = start_long_call(&early).await;
    app.signal(Signal::SIGTERM);
    wait_until("the drain", async || app.anonymous().get("/readyz").await.status == 503).await;
    assert_eq!(quiet.stdout("echo served").await, "served\n");
    app.admin().post("/v1/sessions", json!({})).await.expect(503);

    // The drain now waits only for a call that began during it. It starts no more, or it might never end.
    let late_call = start_long_call(&late).await;
    early.write("go", "").await;
    early.finish(&early_call).await.assert_success();
    let held = eventually("a call to be held", async || {
        let reply = quiet.agent.post(&quiet.path("/calls?wait=0.5"), sh("echo held")).await;
        assert!([200, 202].contains(&reply.status), "{}", reply.text());
        Some(Call(reply.json())).filter(|call| call.status() == "queued")
    })
    .await;
    late.write("go", "").await;
    assert!(app.exited().await.success());

    app.restart().await;
    assert_eq!(late.get(late_call.id()).await.stdout(), "finished\n");
    assert_eq!(quiet.finish(&held).await.stdout(), "held\n");
}

#[tokio::test]
async fn requests_wait_for_a_worker_that_is_restarting() {
    let database = Postgres::shared().create_database();
    let start = |role| node(&database, role).config("[cluster]\nlease_seconds = 100").start();
    let (front, mut worker) = tokio::join!(start("api"), start("worker"));
    let session = front.unasked_session().await;
    assert!(worker.stop().await.success());

    let large = vec![7; 3 << 20];
    let restart = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        worker.restart().await;
    };
    let (printed, (), ()) = tokio::join!(session.stdout("echo waited"), session.write("large", &large), restart);
    assert_eq!((printed.as_str(), session.read("large").await), ("waited\n", Some(large)));
}

#[tokio::test]
async fn an_api_node_that_stops_answers_the_posts_that_wait_through_it() {
    let database = Postgres::shared().create_database();
    let (mut front, worker) = tokio::join!(node(&database, "api").start(), node(&database, "worker").start());
    let (session, item) = (front.session(json!({})).await, sh("touch x"));
    let stop = async {
        crate::next_question(&worker).await;
        front.stop().await
    };
    let path = session.path("/calls?turn_id=a%26b&wait=100");
    let (reply, status) = tokio::join!(session.agent.post(&path, item), stop);
    let call = reply.expect(202);
    assert_eq!((&call["status"], &call["turn_id"]), (&json!("awaiting_approval"), &json!("a&b")));
    assert!(status.success());
}
