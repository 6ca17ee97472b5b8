//! The calls of a worker that is gone, for good or for a while.

use tollgate_testkit::*;

use crate::node;

async fn front_and_worker(abandon_seconds: u32) -> (TestApp, TestApp) {
    let database = Postgres::shared().create_database();
    let sweeps = format!("[cluster]\nabandon_seconds = {abandon_seconds}");
    let worker = node(&database, "worker").config("[cluster]\nlease_seconds = 3");
    tokio::join!(node(&database, "api").config(sweeps).start(), worker.start())
}

#[tokio::test]
async fn every_call_of_a_dead_worker_ends_or_says_how_it_stands() {
    let (front, mut worker) = front_and_worker(1).await;
    let (session, other) = tokio::join!(front.session(json!({})), front.session(json!({})));
    let ask = async |name| session.ask(shell(&["touch", name])).await;
    let ((denied, to_deny), (approved, to_approve)) = (ask("denied").await, ask("approved").await);
    let ((expired, _), (cancelled, _)) = (ask("expired").await, ask("cancelled").await);
    let (stopped, _) = other.ask(shell(&["touch", "stopped"])).await;
    worker.kill();

    // These need not wait for its lease to end.
    assert_eq!(session.cancel(&cancelled).await.status(), "cancelled");
    other.agent.post(&other.path("/stop"), json!({})).await.expect(204);
    assert_eq!(other.get(stopped.id()).await.status(), "cancelled");
    assert_eq!((session.pending().await.len(), other.pending().await.len()), (3, 0));

    session.decide(&to_deny, "denied").await;
    session.decide(&to_approve, "approved").await;
    front.sql("update approvals set expires_at = now() where status = 'pending'");
    assert_eq!(session.finish(&denied).await["decided_by"]["type"], "reviewer");
    assert_eq!(session.finish(&expired).await["decided_by"]["type"], "expiry");
    wait_until("the approved call to be queued", async || session.get(approved.id()).await.status() == "queued").await;
    assert_eq!(session.current().await["status"], "unavailable");
    assert!(front.admin().get("/metrics").await.text().contains("tollgate_away_workers 1\n"));

    worker.restart().await;
    session.finish(&approved).await.assert_success();
    assert_eq!([session.stdout("ls").await, other.stdout("ls").await], ["approved\n", ""]);
}

#[tokio::test]
async fn a_worker_that_was_cut_off_carries_out_the_stops_and_cancels_that_it_missed() {
    let (front, worker) = front_and_worker(300).await;
    let (stopped, other) = tokio::join!(front.unasked_session(), front.unasked_session());
    let (doomed, spared) = (unique("doomed"), unique("spared"));
    let serve = |marker| format!("setsid sh -c 'sleep 300; : {marker}' >/dev/null 2>&1 &");
    stopped.stdout(&serve(&doomed)).await;
    other.stdout(&serve(&spared)).await;
    let running = other.submit(sh("touch started; sleep 300")).await;
    other.wait_for_file("started").await;

    worker.signal(Signal::SIGSTOP);
    let stop = async { stopped.agent.post(&stopped.path("/stop"), json!({})).await.expect(204) };
    let (_, unconfirmed) = tokio::join!(stop, other.cancel(&running));
    assert_eq!(unconfirmed.status(), "running");
    worker.signal(Signal::SIGCONT);

    assert_eq!(other.finish(&running).await.status(), "cancelled");
    wait_until("the stopped process to end", async || processes_matching(&doomed).is_empty()).await;
    assert!(!processes_matching(&spared).is_empty());
    stopped.stdout("touch later").await;
}
