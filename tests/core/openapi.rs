//! The committed OpenAPI document is the one that the server generates, so a change to the API shows in review.

use std::fs;

use tollgate_testkit::*;

#[tokio::test]
async fn the_committed_document_is_current() {
    let app = TestApp::start().await;
    let served = format!("{:#}\n", app.anonymous().get("/openapi.json").await.expect(200));
    let path = repo_root().join("docs/openapi.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(&path, &served).unwrap();
    }
    let current = fs::read_to_string(&path).is_ok_and(|committed| committed == served);
    assert!(current, "the API has changed: run `UPDATE_OPENAPI=1 cargo test --test core openapi` and review the diff");
}

#[tokio::test]
async fn the_clients_generated_files_are_current() {
    let mut generate = tokio::process::Command::new(python());
    run(generate.args(["-B", "-m", "clients.generate", "--check"]).current_dir(repo_root())).await;
}
