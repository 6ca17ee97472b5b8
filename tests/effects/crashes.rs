//! A kill while a layer is being applied.

use std::time::Instant;

use tollgate_testkit::*;

use crate::folder::Server;

#[tokio::test]
async fn a_kill_while_a_layer_is_applied_leaves_all_of_it_or_none() {
    let mut server = Server::start().await;
    let folder = server.folder("on_change", "for f in $(seq 1000 3999); do echo old > $f; done").await;
    let before = folder.contents();
    let (call, approval) = folder.session.ask(sh("for f in *; do echo new > $f; done")).await;
    let decided = tokio::spawn({
        let admin = folder.session.admin.clone();
        let path = format!("/v1/approvals/{}/decision", approval["id"].as_str().unwrap());
        async move { admin.request(reqwest::Method::POST, &path).json(&json!({"decision": "approved"})).send().await }
    });
    let started = Instant::now();
    while std::fs::read(folder.path.join("1000")).ok().as_deref() != Some(b"new\n") {
        assert!(started.elapsed() < PATIENCE, "the layer was never applied");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    server.app.kill();
    decided.abort();
    server.app.restart().await;

    let call = folder.session.finish(&call).await;
    let all = || folder.host("cat * | uniq -c; ls -A | wc -l").split_whitespace().eq(["3000", "new", "3000"]);
    assert!(all() || call.status() == "interrupted" && folder.contents() == before, "{}", call.0);
}
