//! What a server's limits leave behind.

use tokio::process::Command;
use tollgate_testkit::*;

async fn cgroups_of(server: u32) -> usize {
    let mut find = Command::new("find");
    find.args(["/sys/fs/cgroup", "-type", "d", "-name", &format!("tollgate-cells-{server}-*")]);
    find.output().await.unwrap().stdout.iter().filter(|byte| **byte == b'\n').count()
}

#[tokio::test]
async fn no_cgroup_outlives_a_stop_or_the_start_after_a_kill() {
    let mut app = TestApp::start().await;
    let (session, marker) = (app.unasked_session().await, unique("lingering"));
    let linger = format!("sh -c 'sleep 300; :' {marker} &");
    session.stdout(&linger).await;
    let killed = app.pid();
    let enforced = session.info["enforced"]["limits"].as_object().unwrap();
    let uses_cgroups = ["memory", "processes", "cpu"].iter().any(|limit| enforced[*limit] == "enforced");
    assert_eq!(cgroups_of(killed).await > 0, uses_cgroups);
    app.kill();
    wait_until("the cell dies", async || processes_matching(&marker).is_empty()).await;
    wait_until("a start removes the cgroups", async || {
        app.restart().await;
        cgroups_of(killed).await == 0
    })
    .await;

    session.stdout(&linger).await;
    let stopped = app.pid();
    app.stop().await;
    assert_eq!(cgroups_of(stopped).await, 0);
}
