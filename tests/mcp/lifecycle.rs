//! How stdio servers start, fail, restart and end, and what they can reach.

use tollgate_testkit::*;

use crate::support::*;

#[tokio::test]
async fn a_crash_fails_its_call_with_the_cause_and_the_next_call_restarts_the_server() {
    let (_app, session) = serving(&scripted("s", json!({"tools": ["echo", "crash", "read"]}), "")).await;
    parsed(&session.tool("mcp__s__echo", json!({})).await);
    let crashed = session.tool("mcp__s__crash", json!({})).await;
    assert_says(&crashed, "failed", "exited with status 7");
    assert_says(&crashed, "failed", "out of widgets");
    assert_eq!(session.tool("mcp__s__read", json!({"path": "crashes"})).await.output(), "x");
    assert_eq!(report(&session, "s").await["restarts"], 1);
}

#[tokio::test]
async fn a_slow_server_holds_nothing_up_and_joins_when_it_is_ready() {
    let folder = host_dir();
    let slow = |name, file| {
        scripted(
            name,
            json!({"tools": ["t"], "wait_for": folder.join(file)}),
            &format!("startup_timeout_sec = 0.2\nreadable_roots = [{folder:?}]"),
        )
    };
    let missing = "[mcp_servers.missing]\ncommand = ['no-such-program']\n";
    let instant = scripted("instant", json!({"tools": ["t"]}), "");
    let (_app, session) =
        serving(&[instant, slow("late", "go"), slow("never", "absent"), missing.to_owned()].concat()).await;

    assert_eq!(session.stdout("echo up").await, "up\n");
    assert_eq!(listed(&session, "mcp__").await, ["mcp__instant__t"]);
    assert_eq!(report(&session, "late").await["status"], "starting");
    std::fs::write(folder.join("go"), "").unwrap();
    parsed(&session.tool("mcp__late__t", json!({})).await);
    assert_eq!(listed(&session, "mcp__").await, ["mcp__instant__t", "mcp__late__t"]);
    assert_eq!(report(&session, "late").await["status"], "ready");
    assert_eq!(report(&session, "never").await["status"], "starting");
    assert_says(&session.tool("mcp__missing__t", json!({})).await, "failed", "no-such-program");
}

#[tokio::test]
async fn a_call_that_is_never_answered_can_be_cancelled_or_times_out() {
    let script = json!({"tools": ["hang", "echo"]});
    let (_app, session) =
        serving(&(scripted("s", script.clone(), "") + &scripted("brief", script, "tool_timeout_sec = 4"))).await;
    assert_eq!(listed(&session, "mcp__").await.len(), 4);
    let hanging = session.submit(function_call("mcp__s__hang", json!({}))).await;
    parsed(&session.tool("mcp__s__echo", json!({})).await);
    session.cancel(&hanging).await;
    assert_eq!(session.finish(&hanging).await.status(), "cancelled");
    assert_says(&session.tool("mcp__brief__hang", json!({})).await, "failed", "did not answer within 4 seconds");
}

#[tokio::test]
async fn noisy_servers_work_keep_a_bounded_log_and_leave_nothing_behind() {
    let marker = unique("mcp-child");
    let app = TestApp::builder().config(scripted("s", json!({"tools": ["echo"], "noisy": marker}), "")).start().await;
    let agent = app.agent().await;
    // Sockets include the pool's and the test's own connections, which come and go.
    let descriptors = || {
        let targets = std::fs::read_dir(format!("/proc/{}/fd", app.pid()))
            .unwrap()
            .filter_map(|fd| std::fs::read_link(fd.ok()?.path()).ok());
        let (sockets, others): (Vec<_>, Vec<_>) =
            targets.partition(|target| target.to_string_lossy().starts_with("socket:"));
        (sockets.len(), others.len())
    };
    let mut baseline = None;
    for _ in 0..50 {
        let session = agent.session(json!({"approval_mode": "never"})).await;
        parsed(&session.tool("mcp__s__echo", json!({})).await);
        let log = eventually("the end of the log", async || {
            report(&session, "s").await["log"].as_str().filter(|log| log.ends_with("last words\n")).map(str::len)
        });
        assert!(log.await <= 16 * 1024);
        assert!(processes_matching(&marker).len() >= 2);
        session.delete().await;
        baseline.get_or_insert_with(descriptors);
    }
    wait_until("the servers and their children to end", async || processes_matching(&marker).is_empty()).await;
    let (sockets, others) = baseline.unwrap();
    wait_until("their descriptors to close", async || descriptors().0 < sockets + 25 && descriptors().1 <= others)
        .await;
}

#[tokio::test]
async fn a_server_and_the_agent_cannot_see_each_other() {
    let marker = unique("private-server");
    let config = scripted("s", json!({"tools": ["read", "env"], "label": marker}), "env_vars = ['SERVER_KEY']");
    let app = TestApp::builder().config(config).env("SERVER_KEY", "k1").env("OTHER_KEY", "k2").start().await;
    let session = app.unasked_session().await;
    session.stdout("echo mine | tee note /tmp/note ~/note").await;

    assert_eq!(session.tool("mcp__s__env", json!({"name": "SERVER_KEY"})).await.output(), "k1");
    assert_eq!(session.tool("mcp__s__env", json!({"name": "OTHER_KEY"})).await.output(), "unset");
    let home = session.stdout("printf %s ~").await;
    for folder in [&session.cwd, "/tmp", &home] {
        assert_eq!(session.tool("mcp__s__read", json!({"path": format!("{folder}/note")})).await.output(), "missing");
    }
    let seen = session.stdout("env; cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '").await;
    assert!(!seen.contains("SERVER_KEY") && !seen.contains(&marker), "{seen}");
}

#[tokio::test]
async fn a_servers_connections_pass_the_gate() {
    let mock = Mock::text("from the mock").await;
    let hosts = "[network.hosts]\n'api.test' = '127.0.0.1'\n";
    let app = TestApp::builder()
        .config(hosts)
        .config(scripted("s", json!({"tools": ["fetch"]}), "approval = 'allow'"))
        .start()
        .await;
    let session = app.session(json!({})).await;
    let call = session.submit(function_call("mcp__s__fetch", json!({"host": "api.test", "port": mock.port()}))).await;

    let approval = eventually("a question", async || session.pending().await.pop()).await;
    assert_eq!((&approval["kind"], &approval["host_key"]["host"]), (&json!("network"), &json!("api.test")));
    assert!(mock.requests().is_empty());
    session.decide(&approval, "approved").await;
    assert_says(&session.finish(&call).await, "completed", "from the mock");
}

#[tokio::test]
async fn a_server_does_not_reach_the_sessions_ports_during_a_call() {
    let server = scripted("s", json!({"tools": ["fetch"]}), "approval = 'allow'");
    let app = TestApp::builder().config("[network]\nallow = ['session.invalid:*']").config(server).start().await;
    let session = app.unasked_session().await;
    session.stdout("echo in-the-workspace >index.html; (python3 -u -m http.server 8000 2>/dev/null &) | head -1").await;
    assert_eq!(session.stdout("curl -s http://session.invalid:8000/").await, "in-the-workspace\n");
    let call = session.tool("mcp__s__fetch", json!({"host": "session.invalid", "port": 8000})).await;
    assert_says(&call, "completed", "only a call's own commands");
    assert!(!call.output().contains("in-the-workspace"));
}

#[tokio::test]
async fn a_server_with_no_handshake_works_too() {
    let (_app, session) = serving(&scripted("s", json!({"tools": ["echo"], "stateless": true}), "")).await;
    assert_eq!(parsed(&session.tool("mcp__s__echo", json!({})).await)["tool"], "echo");
}

#[tokio::test]
async fn an_http_servers_failure_does_not_show_the_model_its_url() {
    let mut gone = TestApp::start().await;
    gone.kill();
    let (_app, session) = serving(&format!("[mcp_servers.s]\nurl = '{}/mcp?key=hush'", gone.url())).await;
    let call = session.tool("mcp__s__any", json!({})).await;
    assert_says(&call, "failed", "the MCP server `s` failed its handshake");
    assert!(!call.output().contains("hush"), "{}", call.0);
}

#[tokio::test]
async fn suspending_a_session_ends_its_servers_and_keeps_their_files_until_it_is_deleted() {
    let marker = unique("idle-server");
    let config =
        scripted("s", json!({"tools": ["crash", "read"], "label": marker}), "") + "[workspaces]\nidle_seconds = 1";
    let (app, session) = serving(&config).await;
    let read = async || session.tool("mcp__s__read", json!({"path": "crashes"})).await.output().to_owned();
    session.tool("mcp__s__crash", json!({})).await;
    assert_eq!(read().await, "x");
    wait_until("the idle server to end", async || processes_matching(&marker).is_empty()).await;
    assert_eq!(read().await, "x");

    session.delete().await;
    let names = std::fs::read_dir(app.data_dir().join("sessions")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().contains(&session.id)).count(), 0);
}

#[tokio::test]
async fn a_server_that_keeps_crashing_is_restarted_ever_more_slowly() {
    let (_app, session) = serving(&scripted("s", json!({"tools": ["crash"]}), "")).await;
    let started = std::time::Instant::now();
    for _ in 0..5 {
        assert_says(&session.tool("mcp__s__crash", json!({})).await, "failed", "exited with status 7");
    }
    assert!(started.elapsed().as_millis() >= 100 + 200 + 400 + 800);
    assert_eq!(report(&session, "s").await["restarts"], 4);
}

#[tokio::test]
async fn an_http_server_that_forgot_its_session_gets_a_new_one_and_an_absent_one_is_explained() {
    use axum::{Json, Router, http::HeaderMap, http::StatusCode, response::IntoResponse, routing::post};
    static STARTS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let serve = async |headers: HeaderMap, Json(request): Json<Value>| {
        let id = STARTS.load(std::sync::atomic::Ordering::SeqCst).to_string();
        let result = match request["method"].as_str().unwrap() {
            "initialize" => json!({
                "protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"},
            }),
            _ if headers.get("mcp-session-id").is_none_or(|given| given != &id) => {
                let error = json!({"code": -32000, "message": "Bad Request: No valid session ID provided"});
                let body = json!({"jsonrpc": "2.0", "id": request["id"], "error": error});
                return (StatusCode::BAD_REQUEST, Json(body)).into_response();
            }
            "tools/list" => json!({"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]}),
            "tools/call" => json!({"content": [{"type": "text", "text": id}]}),
            _ => return StatusCode::ACCEPTED.into_response(),
        };
        ([("mcp-session-id", id)], Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})))
            .into_response()
    };
    let mock = Mock::start(Router::new().route("/", post(serve))).await;
    // Bound, so that it is ours, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let absent = format!("[mcp_servers.absent]\nurl = 'http://{}/'", closed.local_addr().unwrap());
    let (_app, session) = serving(&format!("[mcp_servers.m]\nurl = {:?}\n{absent}", mock.url())).await;

    assert_eq!(session.tool("mcp__m__ask", json!({})).await.output(), "0");
    STARTS.store(1, std::sync::atomic::Ordering::SeqCst);
    assert_says(&session.tool("mcp__m__ask", json!({})).await, "failed", "forgotten its session");
    assert_eq!(session.tool("mcp__m__ask", json!({})).await.output(), "1");
    let why = eventually("the failure", async || report(&session, "absent").await["error"].as_str().map(str::to_owned));
    assert!(why.await.starts_with("failed its handshake: Connection refused"));
}
