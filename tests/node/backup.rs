//! `tollgate backup` and `tollgate restore`.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, chown},
};

use super::*;

/// Whiteouts, an opaque folder and a closed one in a fork, each of which a plain copy would lose.
const CHANGES: &str =
    "rm gone; rm -r folder; mkdir folder closed; echo new >folder/new; echo in >closed/in; chmod 0 closed";

async fn a_running_node_is_restored(builder: fn() -> Builder) {
    let mut old = builder().private_cluster().start().await;
    let at_work = AtWork::start(&old).await;
    let secrets = json!([{"name": "job", "value": "supplied-value", "urls": ["https://api.example.com/"]}]);
    let source = old.session(json!({"approval_mode": "never", "secrets": secrets})).await;
    source.stdout("mkdir folder; echo old | tee gone folder/old kept").await;
    let snapshot = source.snapshot().await;
    let fork = source.start_from(&snapshot).await;
    fork.in_turn("1").stdout(CHANGES).await;
    source.stdout("(while :; do date >busy-$RANDOM; rm busy-*; sleep 0.01; done) >/dev/null 2>&1 &").await;

    let (file, restored) = (host_dir().join("backup.tar.zst"), host_dir().join("data"));
    let file = file.to_str().unwrap();
    tollgate(old.data_dir()).succeeds(&["backup", file]).await;
    assert_eq!(fs::metadata(file).unwrap().mode() & 0o777, 0o600);
    assert_eq!(names_in(Path::new(file).parent().unwrap()), ["backup.tar.zst"]);
    tollgate(old.data_dir()).fails(&["backup", file], "exists already").await;
    let later = old.unasked_session().await;
    assert!(old.stop().await.success());

    let owner = fs::metadata(old.data_dir()).unwrap();
    fs::create_dir(&restored).unwrap();
    chown(&restored, Some(owner.uid()), Some(owner.gid())).unwrap();
    tollgate(&restored).succeeds(&["restore", file]).await;
    let new = builder().private_cluster().data_dir(&restored).start().await;
    at_work.goes_on_in(&new).await;
    let fork = on(&new, &fork);
    assert_eq!(
        fork.stdout("chmod 700 closed; ls . folder; cat closed/in").await,
        ".:\nclosed\nfolder\nkept\n\nfolder:\nnew\nin\n"
    );
    assert!(fork.agent.get(&fork.path("/turns/1/diff?partial=true")).await.text().contains("+new"));
    assert_eq!(on(&new, &source).start_from(&snapshot).await.stdout("cat gone folder/old").await, "old\nold\n");
    assert_eq!(on(&new, &source).read_text("kept").await, "old\n");
    let key = |data_dir: &Path| fs::read(data_dir.join("cluster-key")).unwrap();
    assert_eq!(key(&restored), key(old.data_dir()));
    new.admin().get(&later.path("")).await.expect(404);
}

#[tokio::test]
async fn a_backup_of_a_running_node_restores_its_sessions_snapshots_and_log() {
    a_running_node_is_restored(TestApp::builder).await;
}

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn the_backup_of_a_server_with_an_account_of_its_own_is_restored_for_that_account() {
    a_running_node_is_restored(|| TestApp::builder().ordinary_user()).await;
}

#[tokio::test]
async fn a_restore_overwrites_nothing_unasked_and_is_whole_or_not_at_all() {
    let mut app = TestApp::builder().private_cluster().start().await;
    let (session, data_dir, folder) = (app.unasked_session().await, app.data_dir().to_owned(), host_dir());
    session.stdout("head -c 300000 /dev/urandom >noise; echo first >note").await;
    app.stop().await;
    let [file, damaged] = ["backup", "damaged"].map(|name| folder.join(name).display().to_string());
    tollgate(&data_dir).fails(&["backup", data_dir.join("backup").to_str().unwrap()], "into the data directory").await;
    tollgate(&host_dir()).fails(&["backup", &file], "not a server's data directory").await;
    tollgate(&data_dir).succeeds(&["backup", &file]).await;
    fs::write(data_dir.join("later"), "kept").unwrap();

    let (before, whole) = (names_in(&data_dir), fs::read(&file).unwrap());
    tollgate(&data_dir).fails(&["restore", &file], "--replace").await;
    let mut flipped = whole.clone();
    flipped[whole.len() - 100_000] ^= 1;
    for (bytes, cause) in
        [(&whole[..whole.len() - 2], "cut short"), (&flipped[..], "damaged"), (&b"text"[..], "not a backup")]
    {
        fs::write(&damaged, bytes).unwrap();
        tollgate(&data_dir).fails(&["restore", "--replace", &damaged], cause).await;
        assert_eq!(names_in(&data_dir), before);
    }

    tollgate(&data_dir).succeeds(&["restore", "--replace", &file]).await;
    let aside = names_in(&data_dir).into_iter().find(|name| name.starts_with("replaced-")).unwrap();
    assert_eq!(fs::read_to_string(data_dir.join(aside).join("later")).unwrap(), "kept");
    assert!(!data_dir.join("later").exists());

    // What kills leave: a restore that was not decided yet, and one that was half put in place.
    fs::create_dir_all(data_dir.join("restore.staged/sessions")).unwrap();
    fs::create_dir(data_dir.join("restore.decided")).unwrap();
    for name in ["postgres", "sessions"] {
        fs::rename(data_dir.join(name), data_dir.join("restore.decided").join(name)).unwrap();
    }
    app.restart().await;
    assert_eq!(session.read_text("note").await, "first\n");
    assert!(!names_in(&data_dir).iter().any(|name| name.starts_with("restore.")));
    tollgate(&data_dir).fails(&["restore", "--replace", &file], "stop it").await;
}

#[tokio::test]
async fn a_node_with_a_database_of_its_own_is_restored_only_into_an_empty_one() {
    let mut old = TestApp::start().await;
    let at_work = AtWork::start(&old).await;
    let (file, restored) = (host_dir().join("backup").display().to_string(), host_dir().join("data"));
    tollgate(old.data_dir()).fails(&["backup", &file], "--database-url").await;
    // The programs are newer than the database.
    let newest = format!("--postgres-bin={}/postgresql-newest/bin", cache_dir().display());
    tollgate(old.data_dir()).succeeds(&["backup", &file, &newest, "--database-url", old.database_url()]).await;
    old.stop().await;

    tollgate(&restored)
        .fails(&["restore", &file, &newest, "--database-url", old.database_url()], "must be empty")
        .await;
    assert_eq!(names_in(&restored), ["lock"]);
    let database = Postgres::shared().create_database();
    tollgate(&restored).succeeds(&["restore", &file, &newest, "--database-url", &database]).await;
    at_work.goes_on_in(&TestApp::builder().database(database).data_dir(restored).start().await).await;
}

#[tokio::test]
async fn while_a_backup_runs_calls_go_on_and_no_folder_is_moved_or_removed() {
    let mut app = TestApp::start().await;
    let (session, deleted) = (app.unasked_session().await, app.unasked_session().await);
    deleted.write("file", "text").await;
    let snapshot = session.snapshot().await;
    let backup = File::open(app.data_dir()).unwrap();
    backup.lock().unwrap();

    session.stdout("echo written >file").await;
    for refused in [session.agent.post(&session.path("/snapshots"), json!({})).await, session.restore(&snapshot).await]
    {
        assert!(refused.expect(503)["detail"].as_str().unwrap().contains("backup"));
    }
    deleted.delete().await;
    let folder = app.data_dir().join("sessions").join(&deleted.id);
    assert!(folder.join("workspace/file").exists());

    backup.unlock().unwrap();
    session.snapshot().await;
    app.restart().await;
    wait_until("the deleted session's files to go", async || !folder.exists()).await;
}

/// To tar, a new file with the inode of a removed one looks like a link to it. A real link stands in for that here.
#[tokio::test]
async fn no_file_is_restored_as_a_link_to_another_sessions() {
    let mut app = TestApp::builder().private_cluster().start().await;
    let (one, other) = (app.unasked_session().await, app.unasked_session().await);
    one.stdout("echo text >file; ln file own-link").await;
    other.stdout("touch begun").await;
    app.stop().await;
    let data_dir = app.data_dir();
    let path = |session: &Session, name: &str| data_dir.join(format!("sessions/{}/workspace/{name}", session.id));
    fs::hard_link(path(&one, "file"), path(&other, "file")).unwrap();

    let file = host_dir().join("backup").display().to_string();
    tollgate(data_dir).succeeds(&["backup", &file]).await;
    tollgate(data_dir).succeeds(&["restore", "--replace", &file]).await;
    let inode = |session: &Session, name: &str| fs::metadata(path(session, name)).unwrap().ino();
    assert_eq!(inode(&one, "file"), inode(&one, "own-link"));
    assert_ne!(inode(&one, "file"), inode(&other, "file"));
}

#[tokio::test]
async fn a_backup_is_only_of_the_database_that_the_server_last_ran_with() {
    let mut first = TestApp::builder().private_cluster().start().await;
    first.stop().await;
    let (data_dir, database) = (first.data_dir(), Postgres::shared().create_database());
    let file = host_dir().join("backup").display().to_string();
    tollgate(data_dir).fails(&["backup", &file, "--database-url", &database], "uses its private database").await;

    let mut moved = TestApp::builder().database(database.clone()).data_dir(data_dir).start().await;
    moved.stop().await;
    tollgate(data_dir).fails(&["backup", &file], "pass --database-url").await;
    tollgate(data_dir).succeeds(&["backup", &file, "--database-url", &database]).await;
}
