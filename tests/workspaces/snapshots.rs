//! Taking, naming, restoring and deleting snapshots, on a node with no object store.

use tollgate_testkit::*;

use crate::{LIST, event, layers_of, text};

async fn name(session: &Session, name: &str) -> Reply {
    session.agent.post(&session.path("/snapshots"), json!({"name": name})).await
}

#[tokio::test]
async fn a_fork_has_the_files_and_home_of_that_moment_and_outlives_its_snapshot_and_its_source() {
    let mut app = TestApp::start().await;
    let source = app.unasked_session().await;
    source.stdout("mkdir src; echo one >src/a; echo settings >~/.rc; echo scratch >/tmp/t").await;
    let (before, snapshot) = (source.stdout(LIST).await, source.snapshot().await);
    source.stdout("echo two >src/a; echo more >~/.more").await;

    let (fork, sibling) = (source.start_from(&snapshot).await, source.start_from(&snapshot).await);
    assert_eq!(fork.info["workspace"]["snapshot"], snapshot);
    assert_eq!(fork.stdout(LIST).await, before);
    assert_eq!(fork.stdout("ls /tmp; echo three >src/a").await, "");
    assert_eq!((source.read_text("src/a").await, sibling.read_text("src/a").await), ("two\n".into(), "one\n".into()));

    source.agent.delete(&format!("/v1/snapshots/{snapshot}")).await.expect(204);
    source.delete().await;
    app.restart().await;
    assert_eq!(sibling.stdout(LIST).await, before);
    assert_eq!(fork.read_text("src/a").await, "three\n");

    fork.delete().await;
    sibling.delete().await;
    wait_until("the layers to be collected", async || layers_of(&app).is_empty()).await;
}

#[tokio::test]
async fn a_snapshot_leaves_processes_running_and_takes_none_along() {
    let app = TestApp::start().await;
    let source = app.unasked_session().await.fork().await;
    source.stdout("mkdir d; echo old >d/f; mkfifo /tmp/go; (exec 3>>log; read </tmp/go; echo later >&3; touch done) >/dev/null 2>&1 &").await;
    let fork = source.fork().await;
    source.stdout("echo >/tmp/go").await;
    source.wait_for_file("done").await;
    assert_eq!(source.read_text("log").await, "later\n");
    assert_eq!(fork.stdout("cat d/f log; ls").await, "old\nd\nlog\n");
    assert!(fork.agent.list(&fork.path("/processes")).await.is_empty());
}

#[tokio::test]
async fn a_name_shares_a_snapshot_and_only_its_maker_or_an_admin_moves_or_deletes_it() {
    let app = TestApp::start().await;
    let (maker, other) = (app.unasked_session().await, app.unasked_session().await);
    let private = maker.snapshot().await;
    other.agent.post("/v1/sessions", json!({"workspace": {"snapshot": private}})).await.expect(404);
    other.restore(&private).await.expect(404);
    other.agent.delete(&format!("/v1/snapshots/{private}")).await.expect(404);

    maker.write("version", "1").await;
    let first = name(&maker, "web app").await.expect(201);
    maker.write("version", "2").await;
    let second = name(&maker, "web app").await.expect(201);
    assert!(second["bytes"].as_u64().unwrap() > 0);
    assert_eq!(other.start_from("web app").await.read_text("version").await, "2");
    assert_eq!(other.agent.list("/v1/snapshots").await, std::slice::from_ref(&second));
    let own = maker.agent.list("/v1/snapshots").await;
    assert_eq!((own.len(), &own[1]["id"], &own[1]["name"]), (3, &first["id"], &Value::Null));

    assert!(text(&name(&other, "web app").await.expect(403)["detail"]).contains("only its maker"));
    other.agent.delete("/v1/snapshots/web%20app").await.expect(403);
    app.admin().post(&other.path("/snapshots"), json!({"name": "web app"})).await.expect(201);
    assert_eq!(maker.start_from("web app").await.read("version").await, None);
    for bad in ["", " x", "a\nb", &private] {
        name(&maker, bad).await.expect(400);
    }
    app.observer().await.post(&maker.path("/snapshots"), json!({})).await.expect(403);
}

#[tokio::test]
async fn a_restore_ends_processes_is_a_turn_and_can_be_undone() {
    for backend in ["namespaces", "bubblewrap"] {
        let app = TestApp::builder().config(format!("[sandbox]\nbackend = '{backend}'")).start().await;
        let session = app.unasked_session().await.in_turn("1");
        session.stdout("mkdir a; echo 1 >a/f; echo 1 >~/h").await;
        let (early, snapshot, marker) = (session.stdout(LIST).await, session.snapshot().await, unique("left"));
        session
            .stdout(&format!("mv a b; echo 2 >~/h; echo new >n; sh -c 'sleep 300; : {marker}' >/dev/null 2>&1 &"))
            .await;
        let late = session.stdout(LIST).await;

        let restored = session.restore(&snapshot).await.expect(200);
        assert!(processes_matching(&marker).is_empty());
        assert_eq!(event(&session, "session.restored").await["snapshot_id"], snapshot);
        let listed = session.sh(LIST).await;
        assert_eq!(listed.stdout(), early);
        assert!(listed.output().contains("restored this session's files"), "{listed}");
        assert!(!session.sh(LIST).await.output().contains("restored this session's files"));
        let turn = session.path(&format!("/turns/{}", text(&restored["turn_id"])));
        assert!(session.agent.get(&format!("{turn}/diff")).await.text().contains("-new"));

        session.stdout("echo later >y").await;
        let refusal = session.agent.post(&format!("{turn}/undo"), json!({})).await.expect(409);
        assert!(text(&refusal["detail"]).ends_with("\ny: it has changed since the restore"), "{refusal}");
        let undone = session.agent.post(&format!("{turn}/undo"), json!({"force": true})).await.expect(200);
        assert_eq!(undone["total"], 3, "{undone}");
        assert_eq!(session.stdout(LIST).await, late);
    }
}

#[tokio::test]
async fn a_fork_keeps_what_its_source_hid_and_protected() {
    let app = TestApp::start().await;
    let hidden = json!({"filesystem": [{"path": "keys", "access": "none"}]});
    let source = app.session(json!({"approval_mode": "never", "sandbox": hidden})).await;
    source.write("keys/token", "secret").await;
    source.write(".git/HEAD", "ref: refs/heads/main\n").await;
    let snapshot = source.snapshot().await;

    let opened = json!({"filesystem": [{"path": "keys/token", "access": "write"}]});
    let settings = json!({"approval_mode": "never", "workspace": {"snapshot": snapshot}, "sandbox": opened});
    for fork in [source.start_from(&snapshot).await, source.agent.session(settings).await] {
        assert_eq!(fork.info["protected"], json!(["/workspace/.git"]));
        for script in ["cat keys/token", "mv keys other", "echo x >>.git/HEAD", "mv .git other"] {
            let call = fork.sh(script).await;
            assert!(call.exit_code().is_some_and(|code| code != 0) && !call.stdout().contains("secret"), "{call}");
        }
    }
    let plain = source.agent.session(json!({})).await;
    assert!(text(&plain.restore(&snapshot).await.expect(409)["detail"]).contains("keys"));
}

#[tokio::test]
async fn any_number_of_snapshots_and_forks_of_forks_stay_shallow_and_whole() {
    let app = TestApp::start().await;
    let mut session = app.unasked_session().await;
    let mut snapshots = Vec::new();
    for round in 0..60 {
        session.stdout(&format!("mkdir d{round}; echo {round} | tee d{round}/f >>log; rm -rf d{}", round - 2)).await;
        snapshots.push(session.snapshot().await);
        if round % 20 == 19 {
            session = session.start_from(&snapshots[round as usize]).await;
        }
    }
    for round in [5, 33, 59] {
        let fork = session.start_from(&snapshots[round]).await;
        let mut folders = [format!("d{}", round - 1), format!("d{round}")];
        folders.sort();
        assert_eq!(fork.stdout("echo *; wc -l <log").await, format!("{} log\n{}\n", folders.join(" "), round + 1));
    }
    assert!(
        app.sql("select min(cardinality(layers)) from (select * from snapshots order by id desc limit 20) s")
            .trim()
            .parse::<u32>()
            .unwrap()
            <= 16
    );
}

#[tokio::test]
async fn snapshots_count_towards_quotas_and_attached_folders_have_none() {
    let folder = host_dir();
    let config = format!("[workspaces]\nattachable_roots = [{folder:?}]\n[limits]\nsnapshots_per_team = 2");
    let app = TestApp::builder().config(config).config("[teams.default]\nquota = { disk_mb = 20 }").start().await;
    let attached = app.session(json!({"workspace": {"path": folder}})).await;
    name(&attached, "x").await.expect(409);

    let session = app.unasked_session().await;
    session.stdout("head -c 12M /dev/urandom >big").await;
    let snapshot = session.snapshot().await;
    session.snapshot().await;
    assert!(text(&name(&session, "x").await.expect(429)["detail"]).contains("snapshots_per_team"));
    session.delete().await;
    assert!(app.admin().list("/v1/teams").await[0]["usage"]["disk_mb"].as_u64().unwrap() >= 12);
    let fork = session.start_from(&snapshot).await;
    let is_refused = async || fork.agent.put(&fork.path("/files/more"), vec![1; 12 << 20]).await.status == 429;
    wait_until("the snapshot to count", is_refused).await;
}

#[tokio::test]
async fn erasing_a_session_deletes_its_snapshots_and_names_its_forks() {
    let app = TestApp::start().await;
    let (source, alone) = (app.unasked_session().await, app.unasked_session().await);
    source.write("f", "kept").await;
    let snapshot = text(&name(&source, "template").await.expect(201)["id"]).to_owned();
    let fork = source.start_from("template").await;
    let grandchild = fork.fork().await;
    let erased = source.erase().await;
    assert_eq!((&erased["snapshots"], &erased["forks"]), (&json!([snapshot]), &json!([fork.id, grandchild.id])));
    assert_eq!(grandchild.read_text("f").await, "kept");

    alone.write("f", "zqcontent").await;
    name(&alone, "zqcontent").await.expect(201);
    assert_eq!(alone.erase().await["files_removed"], true);
    assert_eq!(on_host(app.data_dir(), "grep -rl zqcontent . || true").await, "");
    assert!(!app.dump().await.contains("zqcontent"));
}

#[tokio::test]
async fn a_restore_that_a_kill_cuts_short_is_recorded_once_it_has_taken_effect() {
    let mut app = TestApp::start().await;
    let session = app.unasked_session().await;
    let snapshot = session.snapshot().await;
    session.write("f", "later").await;
    // The last step of a restore waits here.
    app.sql(
        "create function stall() returns trigger language plpgsql as 'begin perform pg_sleep(100); return new; end';
         create trigger stall before insert on notices for each row execute function stall()",
    );
    let restoring = session.clone();
    let restoring = tokio::spawn(async move { restoring.restore(&snapshot).await });
    let stalled = "from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()";
    wait_until("the last step", async || app.sql(&format!("select count(*) {stalled}")).trim() == "1").await;
    restoring.abort();
    app.kill();
    app.sql(&format!("select pg_terminate_backend(pid) {stalled}"));
    app.sql("drop trigger stall on notices");

    app.restart().await;
    let listed = session.sh("ls").await;
    assert!(listed.stdout().is_empty() && listed.output().contains("restored this session's files"), "{listed}");
}

#[tokio::test]
async fn a_fork_runs_the_setup_of_an_environment_that_its_snapshot_did_not_have() {
    let app = TestApp::builder().config("[environments.tools]\nsetup = 'echo ran >>~/log'").start().await;
    let source = app.unasked_session().await;
    let settings =
        json!({"approval_mode": "never", "environment": "tools", "workspace": {"snapshot": source.snapshot().await}});
    let fork = source.agent.session(settings).await;
    assert_eq!(fork.fork().await.stdout("cat ~/log").await, "ran\n");
}
