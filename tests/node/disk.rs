//! A disk that fills.

use super::*;

#[tokio::test]
async fn below_the_floor_a_session_can_find_and_remove_its_files_and_do_little_else() {
    let mut app = TestApp::builder().private_cluster().start().await;
    let (session, rehearsed) = (app.unasked_session().await, app.session(json!({"approval_mode": "on_change"})).await);
    session.stdout("mkdir -p a b c many; touch a/1 b/1 c/1 d.log e; cd many; seq -f %0200g 400 | xargs touch").await;
    rehearsed.write("large", "text").await;
    std::fs::write(app.config_path(), "[node]\nmin_free_disk_mb = 1000000000").unwrap();
    app.restart().await;

    let listed = session.sh("ls many").await;
    assert!(listed.stdout().len() < 40_000 && listed.output().contains("node.min_free_disk_mb"), "{listed}");
    assert_eq!(listed["result"]["stdout_bytes"], 400 * 201);
    for script in ["du -sh * 2>/dev/null; df .", "cd a && rm 1; cd ..; rmdir a", "/bin/rm -r b many || true"] {
        session.stdout(script).await;
    }
    session.stdout("find . -name '*.log' -delete").await;
    session.tool("shell", json!({"command": ["rm", "-rf", "c"]})).await.assert_success();
    for script in ["ls >list", "{ ls; } >list", "rm $(touch new)", "find . -exec touch new ';'", "rm e && touch new"] {
        let call = session.sh(script).await;
        assert!(call.status() == "failed" && call.output().contains("node.min_free_disk_mb"), "{call}");
    }
    assert_eq!(session.stdout("ls").await, "e\n");
    let large = sh(&format!("rm {}", "x".repeat(100_000)));
    session.agent.post(&session.path("/calls"), large).await.expect(507);

    rehearsed.call_deciding(sh("rm large"), json!({"decision": "approved"})).await.0.assert_success();
    assert_eq!(rehearsed.read("large").await, None);
}

/// A server whose data directory is a filesystem of its own, of 700 MB.
fn on_a_small_disk(data_dir: &Path) -> Builder {
    let wrapper = with_own_mount(&format!("-t tmpfs -o size=700m none {data_dir:?}"));
    let builder = TestApp::builder().private_cluster().data_dir(data_dir).wrapper(wrapper);
    builder.env("TOLLGATE_ADMIN_TOKEN", "the-admin-token-of-a-throw-away-node")
}

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn output_cannot_fill_the_disk_of_the_database_and_deleting_gives_the_space_back() {
    let data_dir = host_dir();
    let app = on_a_small_disk(&data_dir).start().await;
    let free_mb = || {
        let disk = nix::sys::statvfs::statvfs(&*format!("/proc/{}/root{}", app.pid(), data_dir.display())).unwrap();
        (disk.blocks_available() * disk.fragment_size()) >> 20
    };
    let (flood, asking) = (app.unasked_session().await, app.session(json!({})).await);
    let (_, approval) = asking.ask(sh("touch new")).await;
    flood.stdout("head -c 1500000 /dev/urandom | base64 >large").await;
    let at_first = free_mb();

    // All start while there is room, and their results would take more than the whole disk.
    let batch: Value = (0..216).map(|_| sh("sleep 5; cat large; cat large >&2")).collect();
    let calls = calls_of(&finished_batch(&flood, &batch).await);
    assert!(calls.iter().any(|call| call.output().contains("node.min_free_disk_mb")));
    assert!((200..512).contains(&free_mb()), "{} MB are free", free_mb());
    asking.decide(&approval, "denied").await;

    flood.delete().await;
    wait_until("the space", async || free_mb() > 512).await;
    assert_eq!(app.unasked_session().await.stdout("echo written | tee file").await, "written\n");
    flood.erase().await;
    // The log keeps a few segments of 16 MB.
    assert!(free_mb() > at_first - 64, "{} MB are free, of {at_first}", free_mb());
}
