//! Sessions that go on on another worker: after a drain, a stop, a crash, or the loss of a disk.

use tollgate_testkit::*;

use crate::{
    LIST,
    cluster::{Cluster, node, node_summary, saved},
    event, text,
};

const ODD_FILES: &str =
    "mkdir -p d/closed; echo a >d/a; ln d/a d/hard; ln -s a d/soft; mkfifo d/pipe; truncate -s 1G d/sparse
    echo s >d/closed/s; chmod 0 d/closed/s d/closed; echo t >/tmp/t; touch -d '2001-02-03 04:05:06.789' d/a d
    python3 -c \"import os; os.setxattr('d/a', 'user.note', b'kept')\"";
const SHOW_ODD_FILES: &str =
    "stat -c '%n %F %a %h %s %y' d d/a d/hard d/soft d/pipe d/sparse /tmp/t; stat -c %a d/closed
    stat -c %b d/sparse; python3 -c \"import os; print(os.getxattr('d/a', 'user.note'))\"";

#[tokio::test]
async fn a_drain_moves_files_turns_shell_grants_and_waiting_calls() {
    for is_ordinary in [false, true] {
        let mut cluster = Cluster::with(3600, |worker| if is_ordinary { worker.ordinary_user() } else { worker }).await;
        let session = cluster.front.session(json!({"approval_mode": "on_request"})).await.in_turn("1");
        let approve =
            async |item: Value| session.call_deciding(item, json!({"decision": "approved_for_session"})).await.0;
        approve(sh(ODD_FILES)).await.assert_success();
        let files = approve(sh(SHOW_ODD_FILES)).await.assert_success().stdout().to_owned();
        approve(shell(&["sh", "-c", "touch p; sleep 300 >/dev/null 2>&1 &"])).await;
        let bash = |command: &str| json!({"type": "tool_use", "id": unique("call"), "name": "bash", "input": {"command": command}});
        approve(bash("cd d; export KEPT=yes; touch ../y")).await;
        let (waiting, approval) = session.in_turn("2").ask(shell(&["touch", "approved"])).await;
        let old_disk = cluster.worker_of(&session).await.data_dir().join("sessions").join(&session.id);

        cluster.move_away(&session).await;
        let moved = event(&session, "session.moved").await;
        assert_eq!((&moved["from"], &moved["to"]), (&session.info["node_id"], &session.current().await["node_id"]));
        assert_ne!(moved["from"], moved["to"]);
        assert_eq!(session.pending().await.len(), 1);
        session.decide(&approval, "approved").await;
        let finished = session.finish(&waiting).await;
        assert!(finished.assert_success().output().contains("its processes have ended"), "{finished}");
        let session = session.in_turn("2");
        assert_eq!(session.stdout(SHOW_ODD_FILES).await, files);
        let (shown, _) = session.call_deciding(bash("touch x; echo $PWD $KEPT"), json!({"decision": "approved"})).await;
        assert!(shown.to_string().contains("/workspace/d yes"), "{shown}");
        assert!(session.agent.get(&session.path("/turns/1/diff?partial=true")).await.text().contains("+++ b/d/a"));
        wait_until("the old copy to go", async || !old_disk.exists()).await;
    }
}

#[tokio::test]
async fn a_saved_session_resumes_elsewhere_and_its_old_worker_can_write_nothing() {
    let mut cluster = Cluster::start(1).await;
    let session = cluster.front.session(json!({})).await;
    session.write("log", "").await;
    let (waiting, approval) = session.ask(sh("echo ran >>log")).await;
    saved(&session).await;

    let old = cluster.worker_of(&session).await;
    old.signal(Signal::SIGSTOP);
    session.decide(&approval, "approved").await;
    session.finish(&waiting).await.assert_success();
    assert_ne!(session.current().await["node_id"], session.info["node_id"]);

    old.signal(Signal::SIGCONT);
    // Its first request may be taken before it knows. It is passed on or refused, and never carried out there.
    let direct = Client::new(&old.url(), session.agent.token());
    wait_until("an upload", async || direct.put(&session.path("/files/late"), "late").await.status == 200).await;
    assert_eq!((session.read_text("log").await, session.read_text("late").await), ("ran\n".into(), "late".into()));
    wait_until("the old copy to go", async || !old.data_dir().join("sessions").join(&session.id).exists()).await;
}

#[tokio::test]
async fn unsaved_changes_wait_for_their_worker_or_are_given_up_by_name_and_kept_if_it_returns() {
    let mut cluster = Cluster::start(3600).await;
    let session = cluster.front.unasked_session().await;
    saved(&session).await;
    let lost = session.sh("echo unsaved >f").await;
    session.write("uploaded", "x").await;
    assert_eq!(session.current().await["saved"], false);
    session.agent.post(&session.path("/recover"), json!({})).await.expect(409);

    let admin = cluster.front.admin();
    let old = cluster.lose_worker_of(&session).await;
    assert_eq!(session.current().await["status"], "unavailable");
    assert_eq!(admin.list("/v1/sessions?status=unavailable").await.len(), 1);
    assert!(admin.get("/metrics").await.text().contains("tollgate_unavailable_sessions 1"));
    session.agent.post(&session.path("/calls"), sh("ls")).await.expect(503);
    admin.delete(&format!("/v1/nodes/{}", text(&session.info["node_id"]))).await.expect(409);

    let recovered = session.agent.post(&session.path("/recover"), json!({})).await.expect(200);
    assert_eq!((&recovered["status"], &recovered["lost"]["calls"]), (&json!("ready"), &json!([lost.id()])));
    let next = session.sh("ls").await;
    assert_eq!(next.stdout(), "");
    assert!(next.output().contains(lost.id()) && next.output().contains("an upload"), "{next}");

    old.restart().await;
    let is_kept = |snapshot: &Value| snapshot["origin"] == "recovered" && snapshot["saved"] == true;
    let kept =
        eventually("a snapshot", async || session.agent.list("/v1/snapshots").await.into_iter().find(is_kept)).await;
    session.restore(text(&kept["id"])).await.expect(200);
    assert_eq!(session.stdout("cat f uploaded").await, "unsaved\nx");
}

#[tokio::test]
async fn a_worker_saves_when_it_stops_and_can_then_be_retired() {
    let mut cluster = Cluster::start(3600).await;
    let (session, admin) = (cluster.front.unasked_session().await.fork().await, cluster.front.admin());
    session.stdout("echo kept >f; sleep 300 >/dev/null 2>&1 &").await;
    let (files, path) = (session.stdout(LIST).await, format!("/v1/nodes/{}", text(&session.info["node_id"])));
    assert!(text(&admin.delete(&path).await.expect(409)["detail"]).contains("running"));
    session.agent.get("/v1/nodes").await.expect(403);

    let old = cluster.worker_of(&session).await;
    assert!(old.stop().await.success());
    assert_eq!(node_summary(&admin, &session.info["node_id"]).await["unsaved_sessions"], 0);
    admin.delete(&path).await.expect(204);
    assert_eq!(admin.list("/v1/nodes").await.len(), 1);
    assert_eq!(session.stdout(LIST).await, files);
    let said = node(old.database_url(), "worker").data_dir(old.data_dir()).start_failure().await;
    assert!(said.contains("retired"), "{said}");
}

#[tokio::test]
async fn a_supplied_secret_moves_sealed() {
    let mock = Mock::text("hello").await;
    let network = format!("[network]\nallow = ['api.test:{}']\nhosts = {{ 'api.test' = '127.0.0.1' }}", mock.port());
    let cluster = Cluster::with(1, |worker| worker.config(&network)).await;
    let secret =
        json!({"name": "key", "value": "zq-the-real-secret", "urls": [format!("http://api.test:{}/", mock.port())]});
    let session = cluster.front.session(json!({"approval_mode": "never", "secrets": [secret]})).await;
    session.stdout("env >seen").await;
    cluster.move_away(&session).await;
    session.stdout(&format!("curl -sf -H \"authorization: Bearer $KEY\" http://api.test:{}/", mock.port())).await;
    assert_eq!(mock.requests().pop().unwrap().headers["authorization"], "Bearer zq-the-real-secret");
    let stored =
        on_host(&cluster.folder, "for f in $(find v1 -type f); do tail -c +17 $f | zstdcat; done | cat -v").await;
    assert!(stored.contains("KEY=") && !stored.contains("zq-the-real-secret"));
}

#[tokio::test]
async fn without_storage_a_fork_goes_to_the_worker_that_has_its_snapshot() {
    let database = Postgres::shared().create_database();
    let (mut first, second) = tokio::join!(node(&database, "all").start(), node(&database, "all").start());
    let source = first.unasked_session().await;
    let (snapshot, elsewhere) = (source.snapshot().await, Client::new(&second.url(), source.agent.token()));
    let fork = elsewhere.session(json!({"workspace": {"snapshot": snapshot}})).await;
    assert_eq!((&fork.info["node_id"], &fork.info["saved"]), (&source.info["node_id"], &json!(false)));

    first.stop().await;
    let refusal = elsewhere.post("/v1/sessions", json!({"workspace": {"snapshot": snapshot}})).await.expect(503);
    assert!(text(&refusal["detail"]).contains("this snapshot"));
    assert!(text(&elsewhere.post(&fork.path("/recover"), json!({})).await.expect(409)["detail"]).contains("[storage]"));
}

#[tokio::test]
async fn the_command_line_snapshots_forks_restores_drains_recovers_and_retires() {
    let mut cluster = Cluster::start(3600).await;
    let (url, admin) = (cluster.front.url(), cluster.front.admin());
    let tollgate = async |args: &[&str]| {
        let mut command = tokio::process::Command::new(binary());
        run(command.args(args).env("TOLLGATE_URL", &url).env("TOLLGATE_TOKEN", admin.token())).await.trim().to_owned()
    };
    let source = tollgate(&["session", "new", "--approval-mode", "never"]).await;
    tollgate(&["run", &source, "touch", "kept"]).await;
    let snapshot = tollgate(&["snapshot", "take", &source, "--name", "app"]).await;
    assert!(tollgate(&["snapshot", "list"]).await.ends_with("\tapp"));
    let fork = tollgate(&["session", "new", "--snapshot", "app", "--approval-mode", "never"]).await;
    tollgate(&["run", &fork, "rm", "kept"]).await;
    tollgate(&["snapshot", "restore", &fork, "app"]).await;
    tollgate(&["snapshot", "delete", &snapshot]).await;

    let fork = Session::open(&admin, &fork).await;
    assert_eq!(tollgate(&["node", "drain", text(&fork.info["node_id"])]).await, "drained");
    tollgate(&["node", "undrain", text(&fork.info["node_id"])]).await;
    wait_until("room", async || node_summary(&admin, &fork.info["node_id"]).await["room"] != 0).await;
    let (lost, node) = (fork.sh("touch lost").await, fork.current().await["node_id"].clone());
    cluster.lose_worker_of(&fork).await;
    tollgate(&["node", "retire", text(&node), "--force"]).await;
    assert_eq!(
        tollgate(&["session", "recover", &fork.id]).await,
        format!("may have lost the changes of {}", lost.id())
    );
    assert_eq!(tollgate(&["run", &fork.id, "ls"]).await, "kept");
    assert_eq!(tollgate(&["node", "list"]).await.lines().count(), 1);
}
