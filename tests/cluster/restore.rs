//! The backup and restore that docs/deploy.md describes.

use tokio::process::Command;
use tollgate_testkit::*;

use crate::through;

#[tokio::test]
async fn a_dump_and_the_data_directory_restore_everything_into_a_new_cluster() {
    let mut old = TestApp::builder().private_cluster().start().await;
    let session = old.session(json!({})).await;
    let (first, _) = session.call_deciding(sh("echo ran >>log"), json!({"decision": "approved_for_session"})).await;
    let (waiting, approval) = session.ask(sh("cat log >copy")).await;
    let last_seen = old.admin().events("/v1/events", Some("0")).await.until("approval.requested").await;

    let backup = host_dir();
    let (dump, archive, restored) = (backup.join("tollgate.dump"), backup.join("data.tar"), backup.join("data"));
    let mut pg_dump = Command::new(Postgres::program("pg_dump"));
    pg_dump.arg("--host").arg(old.data_dir().join("postgres")).args(["--username", "tollgate", "--format=custom"]);
    run(pg_dump.arg("--file").arg(&dump).arg("postgres")).await;
    assert!(old.stop().await.success());
    run(Command::new("tar").arg("-C").arg(old.data_dir()).args(["--exclude=./postgres", "-cf"]).arg(&archive).arg("."))
        .await;

    let postgres = Postgres::start();
    let database = postgres.create_database();
    run(Command::new(Postgres::program("pg_restore")).args(["--no-owner", "--dbname", &database]).arg(&dump)).await;
    std::fs::create_dir(&restored).unwrap();
    run(Command::new("tar").arg("-C").arg(&restored).arg("-xpf").arg(&archive)).await;
    let new = TestApp::builder().database(database).data_dir(restored).start().await;

    let session = through(&new, &session);
    let mut events = new.admin().events("/v1/events", Some(&last_seen.id)).await;
    assert_eq!(session.get(first.id()).await["item"], first["item"]);
    assert!(!session.sh("echo ran >>log").await.assert_success().asked());
    session.decide(&approval, "approved").await;
    session.finish(&waiting).await.assert_success();
    assert_eq!(session.read_text("copy").await, "ran\nran\n");
    while !events.until("approval.resolved").await.data.to_string().contains(approval["id"].as_str().unwrap()) {}
}

#[tokio::test]
async fn the_data_directory_alone_restores_a_private_cluster() {
    let mut old = TestApp::builder().private_cluster().start().await;
    let session = old.session(json!({})).await;
    let (waiting, approval) = session.ask(sh("cat kept >copy")).await;
    session.write("kept", "text").await;
    assert!(old.stop().await.success());
    let (archive, restored) = (host_dir().join("data.tar"), host_dir());
    run(Command::new("tar").arg("-C").arg(old.data_dir()).arg("-cf").arg(&archive).arg(".")).await;
    run(Command::new("tar").arg("-C").arg(&restored).arg("-xpf").arg(&archive)).await;

    let new = TestApp::builder().private_cluster().data_dir(restored).start().await;
    let session = through(&new, &session);
    session.decide(&approval, "approved").await;
    session.finish(&waiting).await.assert_success();
    assert_eq!(session.read_text("copy").await, "text");
}
