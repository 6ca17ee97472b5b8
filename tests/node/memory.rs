//! The budget for requests, outputs and answers in the server's own memory.

use futures_util::future::join_all;

use super::*;

const MIB: usize = 1 << 20;
const CALLS: usize = 256;

/// A command of about this length, which asks.
fn long_command(bytes: usize) -> Value {
    let name = "é".repeat(50);
    shell(&[vec!["touch"], vec![name.as_str(); bytes / 100]].concat())
}

async fn held_mb(app: &TestApp) -> u64 {
    app.admin().list("/v1/teams").await[0]["usage"]["buffer_mb"].as_u64().unwrap()
}

#[tokio::test]
async fn outputs_and_answers_are_the_same_when_they_must_wait_on_the_disk() {
    let app = TestApp::builder().config("[limits]\nbuffer_mb = 1\nresult_bytes = 600000").start().await;
    let session = app.unasked_session().await;
    let printed: String = (1..=150_000).map(|number| format!("{number}\n")).collect();
    let (omitted, tail) = (printed.len() - 600_000, &printed[printed.len() - 300_000..]);
    let kept = format!("{}\n... {omitted} bytes omitted ...\n{tail}", &printed[..300_000]);

    let mut batch: Vec<_> = (0..3).map(|_| sh("seq 150000; sleep 0.2")).collect();
    batch.push(sh("echo short"));
    for is_repeat in [false, true] {
        let calls = calls_of(&finished_batch(&session, &json!(batch)).await);
        let [long @ .., short] = &calls[..] else { panic!("no calls") };
        assert_eq!((long.len(), short.stdout()), (3, "short\n"));
        for (call, posted) in long.iter().zip(&batch) {
            assert!(call.stdout() == kept && call["replayed"] == is_repeat && call["call_id"] == posted["call_id"]);
            assert!(call.output().contains("Total output lines: 150000"), "{}", &call.output()[..200]);
        }
    }
    assert!(session.get(batch[0]["call_id"].as_str().unwrap()).await.stdout() == kept);
    let terminal = session.tool("exec_command", json!({"cmd": "seq 150000", "yield_time_ms": 30_000})).await;
    assert!(terminal.stdout() == kept);

    let (mut events, mut live) = (session.events().await, String::new());
    while live.len() < MIB / 4 {
        let output = events.until("call.output").await.data["data"].take();
        if output["call_id"] == batch[0]["call_id"] {
            live += output["text"].as_str().unwrap();
        }
    }
    assert!(live == printed[..MIB / 4]);
    wait_until("all to be given back", async || held_mb(&app).await == 0).await;
}

#[tokio::test]
async fn large_calls_that_wait_use_up_only_their_own_tokens_share() {
    let app = TestApp::builder().config("[limits]\nbuffer_mb = 4").start().await;
    let (session, other) = (app.session(json!({})).await, app.session(json!({})).await);
    let mut asked = Vec::new();
    for _ in 0..3 {
        asked.push(session.ask(long_command(56_000)).await.1);
    }
    let next = long_command(56_000);
    let refused = session.agent.post(&session.path("/calls?wait=0"), next.clone()).await.expect(429);
    assert!(refused["detail"].as_str().unwrap().contains("limits.buffer_mb"), "{refused}");
    asked.extend([session.ask(sh("touch small")).await.1, other.ask(long_command(20_000)).await.1]);

    // It is many fragments long, and they part characters.
    assert!(app.admin().websocket().await.next().await == json!({"type": "snapshot", "approvals": asked}));
    for approval in &asked {
        session.decide(approval, "denied").await;
    }
    wait_until("all to be given back", async || held_mb(&app).await == 0).await;
    session.ask(next).await;
}

#[tokio::test]
async fn a_batch_finds_room_for_all_its_calls_or_none_and_leaves_some_for_others() {
    let app = TestApp::builder().config("[limits]\nbuffer_mb = 4").start().await;
    let (session, padding) = (app.unasked_session().await, "x".repeat(20_000));
    let batch = || Value::from_iter((0..20).map(|_| shell(&["sh", "-c", "sleep 300", &padding])));
    let post = async |batch| session.agent.post(&session.path("/batches?wait=0"), batch).await;
    let first = batch();
    post(first.clone()).await.expect(202);
    post(first).await.expect(202);
    post(batch()).await.expect(429);
    assert_eq!(session.agent.list(&session.path("/calls")).await.len(), 20);
    app.session(json!({})).await.ask(long_command(20_000)).await;
}

#[tokio::test]
async fn json_of_too_many_values_is_refused_but_not_text_that_looks_like_it() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let values = format!("[{}0]", "0,".repeat(500_000));
    let request = session.agent.request(Method::POST, &session.path("/batches")).body(values.clone());
    assert!(Reply::of(request).await.expect(413)["detail"].as_str().unwrap().contains("500000 values"));

    let mut call = sh("true");
    call["arguments"] = format!(r#"{{"command": {values}}}"#).into();
    assert!(session.call(call).await.output().contains("500000 values"));
    let plan = json!({"plan": [], "explanation": format!("\\\"{values}")});
    session.tool("update_plan", plan).await.assert_success();
}

/// Leaves large approvals pending, each from a token of its own, until the node takes no more. Returns their sessions.
async fn fill_with_approvals(app: &TestApp) -> Vec<Session> {
    let mut asking = Vec::new();
    loop {
        let session = app.session(json!({})).await;
        let command = long_command(if asking.is_empty() { 2 * MIB - 100 } else { MIB / 2 });
        let reply = session.agent.post(&session.path("/calls?wait=0"), command).await;
        if reply.status == 429 {
            return asking;
        }
        session.approval_for(&Call(reply.expect(202))).await;
        asking.push(session);
    }
}

/// The most calls in the largest body. Each prints more than a result keeps, a hundred of them bytes that JSON must
/// escape, and then runs on until there is a file `end`.
fn largest_batch() -> Value {
    let padding = "x".repeat(16 * MIB / CALLS - 300);
    let script = |file| format!("cat {file}; mktemp -p started >/dev/null; until [ -e end ]; do sleep 3; done");
    let words = |at| json!(["sh", "-c", script(if at < 100 { "zeros" } else { "text" }), padding]);
    (0..CALLS).map(|at| function_call("shell", json!({"command": words(at), "timeout_ms": 3_600_000}))).collect()
}

/// Asks for something many times over, and reads no answer until all have begun.
async fn read_slowly(client: &Client, path: &str, least_bytes: usize) {
    for response in join_all((0..40).map(|_| client.request(Method::GET, path).send())).await {
        let response = response.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        assert!(response.bytes().await.unwrap().len() > least_bytes, "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: run scripts/test-long"]
async fn with_every_limit_reached_at_once_the_server_stays_under_512_mib() {
    let app = TestApp::start().await;
    let (admin, files, batch) = (app.admin(), app.unasked_session().await, largest_batch());
    let loud = app.unasked_session().await;
    loud.stdout("mkdir started; head -c 2M /dev/zero >zeros; tr '\\0' x <zeros >text").await;
    let _stalled_reader = loud.events().await;
    // As many approvals stay as leave the batch just enough room.
    let mut asking = fill_with_approvals(&app).await;
    while loud.agent.post(&loud.path("/batches?wait=0"), batch.clone()).await.status == 429 {
        asking.pop().unwrap().delete().await;
    }
    let started = app.data_dir().join(format!("sessions/{}/workspace/started", loud.id));
    wait_until("all to have printed", async || names_in(&started).len() == CALLS).await;
    let pending = asking.len();
    assert!(pending > 1);
    println!("the server's peak is {} MiB before the readers start", app.peak_memory_kb() >> 10);
    files.stdout("for name in $(seq 40); do seq 10000 >$name; done").await;

    let uploads = async {
        let session = app.unasked_session().await;
        let content = bytes::Bytes::from(vec![7; 32 * MIB]);
        let upload = |name| session.agent.request(Method::PUT, &session.path(&format!("/files/{name}")));
        for reply in join_all((0..16).map(|name| Reply::try_of(upload(name).body(content.clone())))).await {
            reply.unwrap().expect(201);
        }
    };
    let bodies = async {
        let body = bytes::Bytes::from(json!([{"type": "message", "content": "x".repeat(16 * MIB - 100)}]).to_string());
        let post = || Reply::try_of(files.agent.request(Method::POST, &files.path("/batches")).body(body.clone()));
        for reply in join_all((0..32).map(|_| post())).await {
            reply.unwrap().expect(200);
        }
    };
    let diffs = async {
        read_slowly(&files.agent, &files.path("/diff?review=true"), MIB / 2).await;
        read_slowly(&files.agent, &files.path("/diff"), 2 * MIB).await;
    };
    let snapshots = join_all((0..12).map(|_| {
        let admin = admin.clone();
        tokio::spawn(async move { admin.websocket().await.next().await["approvals"].as_array().unwrap().len() })
    }));
    let lists = read_slowly(&admin, "/v1/approvals?status=pending", 4 * MIB);
    let outputs = async {
        loud.write("end", "").await;
        let answer = finished_batch(&loud, &batch).await;
        assert_eq!(memchr::memmem::find_iter(&answer, r#""stdout_omitted_bytes":1048576"#).count(), CALLS);
        assert!(answer.len() > 750 * MIB);
    };
    let (snapshots, ..) = tokio::join!(snapshots, outputs, uploads, bodies, diffs, lists);
    assert!(snapshots.into_iter().all(|approvals| approvals.unwrap() == pending));

    let peak_mb = app.peak_memory_kb() >> 10;
    println!("the server's peak was {peak_mb} MiB, with {pending} large approvals");
    assert!(peak_mb < 512, "{peak_mb} MiB");
}

#[tokio::test]
async fn an_output_that_waits_for_a_hook_holds_up_no_other_token() {
    let (began, ends) = (host_dir().join("began"), host_dir().join("ends"));
    let script =
        format!("cat >/dev/null; touch {}; until [ -e {} ]; do sleep 0.1; done", began.display(), ends.display());
    let hook = format!("[[hooks.post_tool_use]]\ncommand = [\"sh\", \"-c\", {script:?}]\ntimeout_seconds = 3600");
    let app = TestApp::builder().config(format!("[limits]\nbuffer_mb = 16\n{hook}")).start().await;
    let session = app.unasked_session().await;
    let call = session.submit(sh("seq 150000")).await;
    wait_until("the hook to begin", async || began.exists()).await;

    app.admin().get("/v1/approvals").await.expect(200);
    std::fs::write(ends, "").unwrap();
    session.finish(&call).await.assert_success();
    wait_until("all to be given back", async || held_mb(&app).await == 0).await;
}
