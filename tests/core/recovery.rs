//! What is true after the server is killed.

use tollgate_testkit::*;

async fn check_kill(builder: Builder) {
    let mut app = builder.start().await;
    let (asking, working) = (app.session(json!({})).await, app.unasked_session().await);
    let marker = unique("running");
    let (waiting, approval) = asking.ask(sh("echo ran >>log")).await;
    working.stdout("echo kept | tee ~/file /tmp/file").await;
    let item = sh(&format!("setsid sh -c 'sleep 300; : {marker}' & echo ran >>log; touch started; wait"));
    let running = working.submit(item.clone()).await;
    working.wait_for_file("started").await;
    assert!(!processes_matching(&marker).is_empty());

    app.kill();
    wait_until("the sandboxed processes to die with the server", async || processes_matching(&marker).is_empty()).await;
    app.restart().await;

    assert_eq!(working.finish(&running).await.status(), "interrupted");
    let repeated = working.call(item).await;
    assert_eq!(repeated.status(), "interrupted");
    assert!(repeated.output().contains("interrupted"), "{repeated}");
    assert_eq!(working.stdout("cat log ~/file /tmp/file").await, "ran\nkept\nkept\n");

    assert_eq!(asking.pending().await, std::slice::from_ref(&approval));
    asking.decide(&approval, "approved").await;
    asking.finish(&waiting).await.assert_success();
    app.restart().await;
    asking.get(waiting.id()).await.assert_success();
    assert_eq!(asking.read_text("log").await, "ran\n");
}

#[tokio::test]
async fn a_kill_keeps_the_pending_approval_and_interrupts_the_running_call() {
    check_kill(TestApp::builder()).await;
}

#[tokio::test]
async fn the_private_cluster_is_picked_up_after_a_kill() {
    check_kill(TestApp::builder().private_cluster().ordinary_user()).await;
}
