//! The object store: what is sent, what is deleted, and what happens when it is down or damaged.

use std::fs;

use tollgate_testkit::*;

use crate::{
    cluster::{Cluster, objects, saved},
    text,
};

#[tokio::test]
async fn a_save_sends_only_what_changed_in_few_objects_and_erasing_removes_them() {
    let cluster = Cluster::start(1).await;
    let session = cluster.front.unasked_session().await;
    session.stdout("head -c 20M /dev/urandom >big; mkdir many; cd many; head -c 4M /dev/urandom | split -b 2k").await;
    saved(&session).await;
    let before = objects(&cluster.folder, "").await;
    assert!(before.len() < 12, "{before:?}");

    session.stdout("echo x | dd of=big bs=1 seek=5000000 conv=notrunc; echo y >>many/xaa; mv many renamed").await;
    assert_eq!(session.current().await["saved"], false);
    saved(&session).await;
    let new = objects(&cluster.folder, "").await.into_iter().filter(|object| !before.contains(object));
    assert!(new.map(|object| fs::metadata(object).unwrap().len()).sum::<u64>() < 512 << 10);

    let snapshot = format!("/v1/snapshots/{}", session.snapshot().await);
    wait_until("the snapshot to be stored", async || session.agent.get(&snapshot).await.expect(200)["saved"] == true)
        .await;
    assert_eq!(session.erase().await["files_removed"], true);
    assert_eq!(objects(&cluster.folder, "").await, Vec::<std::path::PathBuf>::new());
}

#[tokio::test]
async fn a_session_is_not_saved_while_a_process_lives_though_its_files_are_sent() {
    let mut cluster = Cluster::start(1).await;
    let session = cluster.front.unasked_session().await;
    saved(&session).await;
    session.stdout("echo early >f; sleep 300 >/dev/null 2>&1 &").await;
    let is_covered =
        async || cluster.front.sql("select count(*) from unsaved_changes where call is not null").trim() == "0";
    wait_until("a save", is_covered).await;
    assert_eq!(session.current().await["saved"], false);

    cluster.lose_worker_of(&session).await;
    let lost = &session.agent.post(&session.path("/recover"), json!({})).await.expect(200)["lost"];
    assert_eq!((&lost["calls"], &lost["other"]), (&json!([]), &json!(["processes that were running"])));
    assert_eq!(session.read_text("f").await, "early\n");
}

#[tokio::test]
async fn sessions_go_on_while_the_store_is_down_and_a_metric_says_so() {
    let mut cluster = Cluster::start(1).await;
    let session = cluster.front.unasked_session().await;
    saved(&session).await;
    let (worker, away) = (cluster.worker_of(&session).await.admin(), cluster.folder.with_extension("away"));
    let shows = async |metric: &str| worker.get("/metrics").await.text().contains(metric);
    assert!(shows("tollgate_storage_up 1").await);

    // As when a shared folder loses its mount.
    fs::rename(&cluster.folder, &away).unwrap();
    fs::create_dir(&cluster.folder).unwrap();
    session.stdout("echo meanwhile >f").await;
    assert_eq!(session.fork().await.read_text("f").await, "meanwhile\n");
    wait_until("the metric", async || {
        shows("tollgate_storage_up 0").await && shows("tollgate_unsaved_sessions 2").await
    })
    .await;
    assert_eq!(session.current().await["saved"], false);

    fs::remove_dir_all(&cluster.folder).unwrap();
    fs::rename(&away, &cluster.folder).unwrap();
    saved(&session).await;
    cluster.lose_worker_of(&session).await;
    assert_eq!(session.read_text("f").await, "meanwhile\n");
}

#[tokio::test]
async fn a_damaged_or_missing_object_is_named_and_nothing_half_restored_is_used() {
    let mut cluster = Cluster::start(1).await;
    let session = cluster.front.unasked_session().await;
    let sum = session.stdout("head -c 1M /dev/urandom >f; cksum f").await;
    saved(&session).await;
    cluster.lose_worker_of(&session).await;
    let mut all = objects(&cluster.folder, &session.id).await;
    all.sort_by_key(|object| fs::metadata(object).unwrap().len());
    let (pack, bytes) = (all.last().unwrap(), fs::read(all.last().unwrap()).unwrap());

    fs::write(pack, [&bytes[..1000], b"!", &bytes[1001..]].concat()).unwrap();
    for fault in ["damaged", "missing"] {
        let refusal = session.agent.post(&session.path("/calls"), sh("ls")).await.expect(409);
        let named = format!("{} in [storage] is {fault}", pack.file_name().unwrap().display());
        assert!(text(&refusal["detail"]).contains(&named), "{refusal}");
        let _ = fs::remove_file(pack);
    }
    fs::write(pack, bytes).unwrap();
    assert_eq!(session.stdout("cksum f").await, sum);
}

#[tokio::test]
async fn a_drain_mends_a_damaged_save_from_the_files_that_the_worker_still_has() {
    let cluster = Cluster::start(1).await;
    let session = cluster.front.unasked_session().await;
    session.stdout("echo in a layer >f").await;
    session.snapshot().await;
    session.stdout("echo its own >g").await;
    saved(&session).await;
    objects(&cluster.folder, "").await.iter().for_each(|object| fs::write(object, "rot").unwrap());

    cluster.move_away(&session).await;
    assert_ne!(session.current().await["node_id"], session.info["node_id"]);
    assert_eq!(session.stdout("cat f g").await, "in a layer\nits own\n");
}

#[tokio::test]
async fn mistakes_in_the_table_are_named() {
    for (table, cause) in [
        ("url = 'ftp://example.com/x'", "s3:// or file://"),
        ("url = 'file:///no/such/folder'", "is not a folder"),
        ("url = 's3://key:secret@bucket'", "takes no credentials"),
        ("endpoint = 'http://example.com'", "need a storage.url"),
    ] {
        let said = TestApp::builder().config(format!("[storage]\n{table}")).start_failure().await;
        assert!(said.contains(cause), "{said}");
    }
}
