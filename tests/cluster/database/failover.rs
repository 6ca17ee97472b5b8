//! A real standby takes over from its primary, while calls run and wait.

use tollgate_testkit::*;

use super::proxy::Proxy;
use crate::{nodes::start_three_and_use_each, through};

/// Has a cluster at work, lets `fail_over` move its address from the primary to the standby, and checks the outcome.
async fn survive(fail_over: impl AsyncFnOnce(&mut Postgres, &Postgres, &Proxy, &TestApp)) {
    let mut primary = Postgres::start();
    let database = primary.create_database();
    let (standby, (address, url)) = (primary.start_standby(), Proxy::start(&primary, &database));
    let nodes = start_three_and_use_each(&url, "").await;
    let [front, desk, worker] = &nodes;
    let (working, asking) = (worker.unasked_session().await, front.session(json!({})).await);
    let (waiting, approval) = asking.ask(sh("echo ran >>log")).await;
    let marker = unique("running");
    let script = format!("touch started; (exec -a {marker}-sleep sleep 300); echo finished");
    let arguments = json!({"command": ["bash", "-c", script], "timeout_ms": 300_000});
    let running = working.submit(function_call("shell", arguments)).await;
    working.wait_for_file("started").await;
    let sleeper = eventually("the command", async || processes_matching(&format!("{marker}-sleep 300")).pop()).await;
    let before = front.export("").await;

    fail_over(&mut primary, &standby, &address, front).await;
    // The command ends before its worker has written anything to the new primary.
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(sleeper.cast_signed()), Signal::SIGKILL).unwrap();

    for node in &nodes {
        let token = json!({"name": "after", "role": "observer"});
        wait_until("a node to write", async || node.admin().post("/v1/tokens", token.clone()).await.status == 201)
            .await;
    }
    let is_back = async || front.admin().list("/v1/nodes").await.iter().all(|node| node["status"] == "ready");
    wait_until("the worker's lease", is_back).await;
    // No connection to the old primary is left to fail a later request.
    for node in nodes.iter().cycle().take(12) {
        node.observer().await;
    }
    through(desk, &asking).decide(&approval, "approved").await;
    asking.finish(&waiting).await.assert_success();
    assert_eq!(asking.read_text("log").await, "ran\n");
    assert_eq!(working.finish(&running).await.stdout(), "finished\n");
    assert!(desk.export("").await.starts_with(&before));
    assert_eq!(front.admin().get("/v1/audit/verify").await.expect(200)["breaks"], json!([]));
}

#[tokio::test]
async fn the_primary_crashes_and_its_address_reaches_the_standby_before_that_is_promoted() {
    survive(async |primary, standby, address, node| {
        primary.crash();
        address.move_to(standby);
        let says_why = async || node.admin().get("/v1/sessions").await.expect(503).to_string().contains("read-only");
        wait_until("a refusal that names the cause", says_why).await;
        standby.promote();
    })
    .await;
}

#[tokio::test]
async fn the_primary_is_made_read_only_and_keeps_its_connections() {
    survive(async |primary, standby, address, _| {
        primary.set("default_transaction_read_only", "on");
        // A commit that began just before would wait for ever for a standby that has left.
        primary.set("synchronous_standby_names", "");
        standby.promote();
        address.move_to(standby);
    })
    .await;
}

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn the_primary_vanishes_without_closing_its_connections() {
    survive(async |primary, standby, address, _| {
        address.silence();
        primary.crash();
        standby.promote();
        address.move_to(standby);
    })
    .await;
}
