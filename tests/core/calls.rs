//! Posting calls: their shapes, repeats, cancellation and bad input.

use tollgate_testkit::*;

#[tokio::test]
async fn each_shell_tool_answers_in_the_framing_models_know() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let script = "echo out; echo err >&2; exit 3";

    let call = session.sh(script).await;
    assert_eq!(
        (call.status(), call.exit_code(), call.stdout(), call.stderr()),
        ("completed", Some(3), "out\n", "err\n")
    );
    assert_eq!((&call["item"]["type"], &call["item"]["call_id"]), (&json!("function_call_output"), &call["call_id"]));

    let call = session.tool("shell_command", json!({"command": script})).await;
    assert!(call.output().starts_with("Exit code: 3\nWall time: "), "{call}");
    assert!(call.output().ends_with("\nOutput:\nout\nerr\n"), "{call}");

    let action = json!({"type": "exec", "command": ["sh", "-c", script]});
    let call = session.call(json!({"type": "local_shell_call", "call_id": "local", "action": action})).await;
    assert_eq!((call.exit_code(), call.stdout()), (Some(3), "out\n"));
}

#[tokio::test]
async fn the_same_call_id_is_the_same_call() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let item = sh("echo ran >>log");

    let raced = futures_util::future::join_all((0..8).map(|_| session.call(item.clone()))).await;
    let repeated = session.call(item.clone()).await;
    assert!(raced.iter().all(|call| call["item"] == repeated["item"]));
    assert_eq!(session.read_text("log").await, "ran\n");

    let mut other = sh("echo other >>log");
    other["call_id"] = item["call_id"].clone();
    session.agent.post(&session.path("/calls"), other).await.expect(409);
}

#[tokio::test]
async fn an_idempotency_key_names_one_session_of_one_principal() {
    let app = TestApp::start().await;
    let create = async |client: &Client, body: Value| {
        Reply::of(client.request(Method::POST, "/v1/sessions").header("idempotency-key", "job-7").json(&body)).await
    };
    let agent = app.agent().await;
    let first = create(&agent, json!({"name": "a"})).await.expect(201);
    assert_eq!(create(&agent, json!({"name": "a"})).await.json()["id"], first["id"]);
    create(&agent, json!({"name": "b"})).await.expect(409);
    assert_ne!(create(&app.agent().await, json!({"name": "a"})).await.expect(201)["id"], first["id"]);
}

#[tokio::test]
async fn a_call_outlives_its_request_and_ends_when_cancelled() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let marker = unique("cancelled");
    let item = sh(&format!("setsid sh -c 'sleep 300; : {marker}' & touch started; sleep 300"));

    let patient = session.path("/calls?wait=100");
    tokio::select! {
        _ = session.agent.post(&patient, item.clone()) => panic!("the call ended early"),
        () = session.wait_for_file("started") => {}
    }
    let call = Call(session.agent.post(&session.path("/calls?wait=0"), item).await.expect(202));
    assert_eq!(call.status(), "running");

    session.cancel(&call).await;
    let call = session.finish(&call).await;
    assert_eq!(call.status(), "cancelled");
    assert!(call.output().contains("aborted"), "{call}");
    wait_until("the call's processes to end", async || processes_matching(&marker).is_empty()).await;
}

#[tokio::test]
async fn bad_calls_get_a_clear_answer_and_the_session_goes_on() {
    let app = TestApp::builder().config("[limits]\nbody_bytes = 65536").start().await;
    let session = app.unasked_session().await;
    let post = async |body: String| {
        let request = session.agent.request(Method::POST, &session.path("/calls"));
        Reply::of(request.header("content-type", "application/json").body(body)).await
    };

    for (body, status, cause) in [
        (r#"{"type": "function_call", "#.to_owned(), 400, "line 1"),
        (json!({"type": "function_call", "name": "shell", "arguments": "{}"}).to_string(), 400, "call_id"),
        (sh(&"x".repeat(70_000)).to_string(), 413, "body_bytes"),
    ] {
        let reply = post(body).await;
        let problem = reply.expect(status);
        assert_eq!(reply.headers["content-type"], "application/problem+json");
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }

    let broken = json!({"type": "function_call", "call_id": "broken", "name": "shell", "arguments": "{\"command\": ["});
    for (item, cause) in [
        (function_call("teleport", json!({})), "unsupported call: teleport"),
        (function_call("shell", json!({"cmd": "ls"})), "command"),
        (function_call("shell", json!({"command": []})), "command"),
        (broken, "failed to parse function arguments"),
    ] {
        let call = session.call(item).await;
        assert_eq!(call.status(), "failed", "{call}");
        assert!(call.output().contains(cause), "{call}");
    }

    assert!(session.call(shell(&["no-such-program"])).await.output().contains("no-such-program"));
    assert_ne!(session.call(shell(&["echo", "a\0b"])).await.exit_code(), Some(0));
    assert_eq!(session.stdout("echo fine").await, "fine\n");
}

#[tokio::test]
async fn a_sessions_events_are_numbered_and_resume_after_the_last_one_seen() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    session.call_deciding(shell(&["touch", "x"]), json!({"decision": "approved"})).await;

    let mut events = session.events().await;
    let (first, second, third) = (events.next().await, events.next().await, events.next().await);
    assert_eq!([&first.data["seq"], &second.data["seq"], &third.data["seq"]], [1, 2, 3]);
    assert_eq!(session.agent.events(&session.path("/events"), Some(&second.id)).await.next().await, third);
}

#[tokio::test]
async fn a_page_of_long_results_ends_early_and_loses_none() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    for _ in 0..4 {
        session.stdout("head -c 900000 /dev/zero").await;
    }
    let first = session.agent.get(&session.path("/calls")).await.expect(200);
    assert_eq!(first["data"].as_array().unwrap().len(), 2);
    assert_eq!(session.agent.list(&session.path("/calls")).await.len(), 4);
}

#[tokio::test]
async fn a_call_that_is_stored_behind_a_cursor_is_still_listed_once() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    // As if the call had been posted this many minutes before it was stored.
    let post = async |word: &str, minutes: u32| {
        session.stdout(&format!("echo {word}")).await;
        app.sql(&format!(
            "update calls set created_at = created_at - interval '{minutes} minutes' where summary = 'echo {word}'"
        ));
    };
    let list = async |limit: u32, cursor: &str| {
        let page = session.agent.get(&session.path(&format!("/calls?limit={limit}&cursor={cursor}"))).await.expect(200);
        let calls = page["data"].as_array().unwrap().iter();
        let words: String = calls.map(|call| call["summary"].as_str().unwrap().replace("echo ", "")).collect();
        (words, page["next"].as_str().unwrap_or_default().to_owned())
    };
    for (word, minutes) in [("b", 0), ("a", 10), ("c", 0)] {
        post(word, minutes).await;
    }
    let (first, cursor) = list(2, "").await;
    assert_eq!(first, "ab");
    post("y", 20).await;
    post("x", 30).await;
    let (second, last_cursor) = list(2, &cursor).await;
    assert_eq!(second, "cx");
    post("z", 40).await;
    assert_eq!(list(9, &last_cursor).await, ("yz".into(), String::new()));
    assert_eq!(list(9, "").await.0, "zxyabc");

    let released_cursor = app.sql("select number from calls where summary = 'echo a'");
    assert_eq!(list(9, &released_cursor).await.0, "zxyc");
    session.agent.get(&session.path(&format!("/calls?cursor=0-9-{}-1", i64::MAX))).await.expect(400);
}
