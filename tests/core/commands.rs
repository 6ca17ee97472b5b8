//! What ordinary commands can rely on: tools that work, processes that end, output of any size.

use tollgate_testkit::*;

async fn check_cases(app: TestApp) {
    for line in include_str!("../cases/commands.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let session = app.session(json!({"approval_mode": "never", "network": {"mode": "none"}})).await;
        if let Some(earlier) = case["earlier"].as_str() {
            session.stdout(earlier).await;
            // A loaded machine may take longer to start the server than the case's own pause.
            session.stdout("until grep -q ' 0A ' /proc/net/tcp; do sleep .1; done").await;
        }
        let call = session.sh(case["script"].as_str().unwrap()).await;
        assert_eq!((call.exit_code(), &call["result"]["stdout"]), (Some(0), &case["stdout"]), "{}: {call}", case["id"]);
        session.delete().await;
    }
}

#[tokio::test]
async fn everyday_commands_work() {
    check_cases(TestApp::start().await).await;
}

#[tokio::test]
async fn everyday_commands_work_when_served_by_an_ordinary_user() {
    check_cases(TestApp::builder().ordinary_user().start().await).await;
}

#[tokio::test]
async fn a_call_ends_with_its_command_and_background_processes_end_with_the_session() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let marker = unique("background");
    for detach in ["", "setsid"] {
        let call = session.sh(&format!("{detach} sh -c 'sleep 300; : {marker}' & echo queued")).await;
        assert_eq!(call.assert_success().stdout(), "queued\n");
        assert!(call.output().contains("still running"), "{call}");
    }
    assert!(processes_matching(&marker).len() >= 2);

    session.delete().await;
    wait_until("the background processes to end", async || processes_matching(&marker).is_empty()).await;
}

#[tokio::test]
async fn a_time_out_kills_the_calls_whole_tree_and_nothing_else() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let (stubborn, bystander) = (unique("stubborn"), unique("bystander"));
    session.stdout(&format!("sh -c 'sleep 300; : {bystander}' &")).await;

    let beat = format!(r#"trap "" TERM; while :; do echo {stubborn} >>beat; sleep .1; done"#);
    let script = format!("echo partial; setsid sh -c '{beat}' & sleep 300");
    let call = session.tool("shell", json!({"command": ["bash", "-c", script], "timeout_ms": 5000})).await;
    assert_eq!((&call["result"]["outcome"], call.stdout()), (&json!("timed_out"), "partial\n"));
    assert!(session.read_text("beat").await.contains(&stubborn));
    assert_eq!(processes_matching(&stubborn), [] as [u32; 0]);
    assert!(!processes_matching(&bystander).is_empty());
}

#[tokio::test]
async fn a_command_outlives_the_servers_idle_threads() {
    let app = TestApp::start().await;
    assert_eq!(app.unasked_session().await.stdout("sleep 25; echo alive").await, "alive\n");
}

#[tokio::test]
async fn half_a_gigabyte_of_output_gives_its_head_tail_and_exit_code_in_flat_memory() {
    let app = TestApp::start().await;
    let call = app.unasked_session().await.sh("echo HEAD; yes xxxxxxxxxxxxxxx | head -c 500M; echo TAIL; exit 7").await;
    assert_eq!(call.exit_code(), Some(7));
    assert!(call.stdout().starts_with("HEAD\n") && call.stdout().ends_with("TAIL\n"));
    assert!(call.output().contains("HEAD") && call.output().contains("TAIL"));
    assert!(call.stdout().len() < 2 << 20 && call.output().len() < 100_000);

    let status = std::fs::read_to_string(format!("/proc/{}/status", app.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 250 << 10, "the server's memory peaked at {peak_kib} KiB");
}

#[tokio::test]
async fn any_bytes_are_stored_and_returned() {
    let mut app = TestApp::start().await;
    let session = app.unasked_session().await;
    let call = session.sh(r"printf 'a\0b\xC3'; sleep .2; printf '\xA9\xFFz'; printf '\0' >&2; exit 2").await;
    assert_eq!((call.exit_code(), call.stdout(), call.stderr()), (Some(2), "a\0bé\u{fffd}z", "\0"));

    app.restart().await;
    assert_eq!(session.get(call.id()).await["result"], call["result"]);
}

#[tokio::test]
async fn git_commits_in_a_new_session_with_no_settings() {
    let app = TestApp::start().await;
    let script = "git init -q && git commit -q --allow-empty -m first && git log --format='%an <%ae>'";
    assert_eq!(app.unasked_session().await.stdout(script).await, "Tollgate agent <agent@tollgate.invalid>\n");
}
