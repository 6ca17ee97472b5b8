//! Output that is too long for the model, or that a client was not there to see.

use tollgate_testkit::*;

async fn fetch(session: &Session, call: &Call, query: &str) -> Reply {
    session.agent.get(&session.path(&format!("/calls/{}/output?{query}", call.id()))).await
}

#[tokio::test]
async fn huge_output_keeps_its_ends_and_takes_flat_memory_and_disk() {
    const MIDDLE: u64 = 200 << 20;
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let _stalled_reader = session.events().await;
    let unpolled = session.tool("exec_command", json!({"cmd": "yes", "yield_time_ms": 0})).await;
    let before = app.peak_memory_kb();

    let call = session.sh(&format!("echo HEAD; head -c {MIDDLE} /dev/zero | tr '\\0' x; echo TAIL; exit 3")).await;
    assert!(call.stdout().starts_with("HEAD\n") && call.stdout().ends_with("xTAIL\n") && call.exit_code() == Some(3));
    assert_eq!(call["result"]["stdout_omitted_bytes"], MIDDLE + 10 - (1 << 20));
    assert!(
        call.output().len() < 50_000 && call.output().contains("tokens truncated") && call.output().contains("TAIL")
    );
    assert!(app.peak_memory_kb() - before < 64 << 10, "from {before} to {} KiB", app.peak_memory_kb());
    assert_eq!(fetch(&session, &call, "limit=1").await.headers["tollgate-output-bytes"], (16 << 20).to_string());

    let stop = json!({"session_id": unpolled["result"]["session_id"], "chars": "\u{3}", "yield_time_ms": 30_000});
    let stopped = session.tool("write_stdin", stop).await;
    assert!(stopped["result"]["outcome"] == "signalled" && stopped.stdout().len() < 2 << 20);
}

#[tokio::test]
async fn what_was_cut_is_fetched_by_offset_until_it_makes_way() {
    let limits = "[limits]\nresult_bytes = 1000\noutput_bytes = 100000\nsession_output_bytes = 150000";
    let app = TestApp::builder().config(limits).start().await;
    let session = app.unasked_session().await;
    let first = session.sh("seq -f %09g 0 9999; echo short >&2").await;
    assert_eq!(fetch(&session, &first, "offset=50000&limit=10").await.text(), "000005000\n");
    assert_eq!(fetch(&session, &first, "stream=stderr&offset=2").await.text(), "ort\n");
    assert_eq!(fetch(&session, &first, "offset=999999").await.text(), "");

    let small = session.sh("seq -f %09g 0 199; printf '\\377z' >&2").await;
    assert_eq!(fetch(&session, &small, "offset=1000&limit=10").await.text(), "000000100\n");
    assert_eq!(fetch(&session, &small, "stream=stderr").await.body, b"\xFFz");
    fetch(&session, &first, "limit=1").await.expect(200);
    session.sh("seq -f %09g 0 9999").await;
    assert!(fetch(&session, &first, "").await.expect(404)["detail"].as_str().unwrap().contains("session_output_bytes"));
}

#[tokio::test]
async fn no_limit_cuts_a_character() {
    let limits = "[limits]\nresult_bytes = 60001\nlive_output_bytes = 1000";
    let app = TestApp::builder().config(limits).start().await;
    let session = app.unasked_session().await;
    let mut events = session.events().await;
    for lead in ["", "a", "ab"] {
        let call = session.sh(&format!("printf '{lead}'; printf '€%.0s' {{1..50000}}")).await;
        assert!(call.output().contains("truncated") && !call.to_string().contains('\u{fffd}'));
        assert!(!events.until("call.output").await.data.to_string().contains('\u{fffd}'));
    }
}

#[tokio::test]
async fn a_client_that_comes_back_resumes_the_output_of_a_command_that_ran_once() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let item = sh("echo run >> count; echo 1; until test -e go; do sleep .05; done; echo 2");
    let mut events = session.events().await;
    let path = session.path("/calls?wait=100");
    let post = session.agent.post(&path, item.clone());
    let first = tokio::select! {
        reply = post => panic!("it ended early: {}", reply.text()),
        event = events.until("call.output") => event,
    };
    drop(events);
    assert_eq!(first.data["data"]["text"], "1\n");

    let running = session.submit(item.clone()).await;
    assert_eq!(fetch(&session, &running, "").await.text(), "1\n");
    session.write("go", "").await;
    assert_eq!(session.call(item).await.stdout(), "1\n2\n");
    let mut events = session.agent.events(&session.path("/events"), Some(&first.id)).await;
    let second = events.until("call.output").await.data;
    assert_eq!((&second["data"]["offset"], &second["data"]["text"]), (&json!(2), &json!("2\n")));
    assert_eq!(session.read_text("count").await, "run\n");
}
