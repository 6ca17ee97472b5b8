//! A kill while a layer is being made or applied, or a turn undone.

use std::time::Instant;

use tollgate_testkit::*;

use crate::folder::{Folder, Server, start_undo};

/// Returns as soon as the first of the folder's files holds `text`.
async fn first_file_holds(folder: &Folder, text: &str) {
    let started = Instant::now();
    while std::fs::read_to_string(folder.path.join("1000")).ok().as_deref() != Some(text) {
        assert!(started.elapsed() < PATIENCE, "the change never began");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// A folder in which an undo has replaced the first of 1,500 files.
async fn begin_long_undo(server: &Server) -> Folder {
    let folder = server.folder("never", "for f in $(seq 1000 2499); do echo old > $f; done").await;
    folder.session.in_turn("1").stdout("for f in *; do echo new > $f; done").await;
    wait_until("the turn to settle", async || server.unsettled_folders() == 0).await;
    start_undo(&folder.session, "1");
    first_file_holds(&folder, "old\n").await;
    folder
}

/// Asserts that the folder has its 1,500 files and no other, and that those after the first are all alike.
fn assert_whole(folder: &Folder) {
    assert_eq!(folder.host("ls -A | wc -l; cat $(seq 1001 2499) | uniq | wc -l"), "1500\n1\n");
}

#[tokio::test]
async fn an_undo_that_was_killed_is_rolled_back_at_the_start_and_a_later_edit_stays() {
    let mut server = Server::start().await;
    let folder = begin_long_undo(&server).await;
    server.app.kill();
    folder.wait_until_still().await;
    folder.host("echo mine > 1000");
    server.app.restart().await;
    assert_whole(&folder);
    assert_eq!(folder.host("cat 1000"), "mine\n");
}

#[tokio::test]
async fn deleting_a_session_in_the_middle_of_an_undo_leaves_its_folder_whole() {
    let server = Server::start().await;
    let folder = begin_long_undo(&server).await;
    folder.session.delete().await;
    assert_whole(&folder);
    assert_eq!(folder.host("cat 1000"), folder.host("cat 2499"));
}

#[tokio::test]
async fn an_edit_made_while_an_undo_runs_is_not_overwritten() {
    let server = Server::start().await;
    let folder = begin_long_undo(&server).await;
    std::fs::write(folder.path.join("2499"), "mine\n").unwrap();
    // This waits for the undo to end.
    folder.session.agent.get(&folder.session.path("/turns")).await.expect(200);
    assert_eq!(folder.host("cat 2499; ls -A | wc -l"), "mine\n1500\n");
}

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
    first_file_holds(&folder, "new\n").await;
    server.app.kill();
    decided.abort();
    server.app.restart().await;

    let call = folder.session.finish(&call).await;
    let all = || folder.host("cat * | uniq -c; ls -A | wc -l").split_whitespace().eq(["3000", "new", "3000"]);
    assert!(all() || call.status() == "interrupted" && folder.contents() == before, "{}", call.0);
}

#[tokio::test]
async fn a_start_removes_the_layers_that_no_call_needs() {
    let mut server = Server::start().await;
    let (asking, rehearsing) = (server.folder("on_change", "").await, server.folder("on_change", "").await);
    let (waiting, approval) = asking.session.ask(sh("echo kept >f")).await;
    let needed = server.layers();
    assert_eq!(needed.lines().count(), 1);
    rehearsing.session.submit(sh("echo lost >f; sleep 300")).await;
    wait_until("a second layer", async || server.layers().lines().count() == 2).await;

    server.app.restart().await;
    wait_until("it to be removed", async || server.layers() == needed).await;
    asking.session.decide(&approval, "approved").await;
    asking.session.finish(&waiting).await.assert_success();
    assert_eq!((asking.host("cat f"), rehearsing.host("ls")), ("kept\n".into(), String::new()));
}
