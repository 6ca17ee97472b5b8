//! A reviewer asks to see what a pending command would do.

use tollgate_testkit::*;

use crate::folder::{Server, paths};

async fn preview(client: &Client, approval: &Value) -> Reply {
    client.post(&format!("/v1/approvals/{}/preview", approval["id"].as_str().unwrap()), json!({})).await
}

#[tokio::test]
async fn a_preview_shows_the_effect_and_changes_nothing() {
    let server = Server::start().await;
    let folder = server.folder("on_request", "echo old > a").await;
    let (call, approval) = folder.session.ask(sh("sed -i s/old/new/ a; echo done")).await;
    preview(&folder.session.agent, &approval).await.expect(403);
    preview(&server.app.observer().await, &approval).await.expect(403);

    let shown = preview(&server.app.reviewer().await, &approval).await.expect(200);
    assert_eq!((paths(&shown["preview"]), &shown["status"]), (vec!["a"], &json!("pending")));
    assert!(shown["preview"]["diff"].as_str().unwrap().contains("-old\n+new\n"));
    assert_eq!(folder.session.pending().await[0]["preview"], shown["preview"]);
    assert_eq!(folder.host("cat a"), "old\n");
    wait_until("the layer to go", async || server.layers().is_empty()).await;

    folder.session.decide(&approval, "approved").await;
    folder.session.finish(&call).await.assert_success();
    assert_eq!(folder.host("cat a"), "new\n");
    preview(&folder.session.admin, &approval).await.expect(409);
}

#[tokio::test]
async fn a_preview_that_would_mislead_says_why_there_is_none() {
    let server = Server::start().await;
    let folder = server.folder("on_request", "mkdir old").await;
    let (_, approval) = folder.session.ask(sh("mv old new")).await;
    let shown = preview(&folder.session.admin, &approval).await.expect(200);
    assert!(shown["preview"]["unavailable"].as_str().unwrap().contains("rename"), "{shown}");
}
