//! Processes that outlive a call.

use tollgate_testkit::*;

use crate::assert_failed;

/// A process, and all that it has printed.
struct Process<'a> {
    session: &'a Session,
    id: Value,
    printed: String,
    last: Call,
}

impl<'a> Process<'a> {
    async fn start(session: &'a Session, mut arguments: Value) -> Self {
        arguments["yield_time_ms"] = json!(0);
        let last = session.tool("exec_command", arguments).await;
        Self { session, id: last["result"]["session_id"].clone(), printed: last.stdout().to_owned(), last }
    }

    async fn send(&mut self, mut arguments: Value) -> &mut Self {
        arguments["session_id"] = self.id.clone();
        arguments["yield_time_ms"] = json!(0);
        self.last = self.session.tool("write_stdin", arguments).await;
        self.printed += self.last["result"]["stdout"].as_str().unwrap_or_default();
        self
    }

    async fn type_in(&mut self, chars: &str) -> &mut Self {
        self.send(json!({"chars": chars})).await
    }

    async fn poll_until(&mut self, done: impl Fn(&Self) -> bool) -> &mut Self {
        let deadline = std::time::Instant::now() + PATIENCE;
        while !done(self) {
            assert!(self.is_running() && std::time::Instant::now() < deadline, "{:?} {}", self.printed, self.last);
            self.send(json!({})).await;
        }
        self
    }

    async fn sees(&mut self, text: &str) -> &mut Self {
        self.poll_until(|process| process.printed.contains(text)).await
    }

    async fn exit_code(&mut self) -> Option<i64> {
        self.poll_until(|process| !process.is_running()).await.last.exit_code()
    }

    fn is_running(&self) -> bool {
        self.last["result"]["outcome"] == "running"
    }
}

async fn exec(session: &Session, cmd: &str, tty: bool) -> Call {
    session.tool("exec_command", json!({"cmd": cmd, "tty": tty, "yield_time_ms": 30_000})).await
}

#[tokio::test]
async fn a_terminal_is_typed_into_and_answers_in_codexs_framing() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let mut process = Process::start(&session, json!({"cmd": "test -t 0 && read x && echo got $x", "tty": true})).await;
    let output = process.last.output();
    assert!(output.starts_with("Chunk ID: ") && output.contains(&format!("session ID {}\n", process.id)), "{output}");
    assert_eq!(process.type_in("it\n").await.exit_code().await, Some(0));
    assert_eq!(process.printed, "it\r\ngot it\r\n");
    assert_failed(&session.tool("write_stdin", json!({"session_id": 7})).await, "Unknown process id 7");
}

#[tokio::test]
async fn a_background_server_answers_later_calls_and_can_be_listed_and_killed() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let marker = unique("served");
    session.stdout(&format!("mkdir {marker}; python3 -m http.server -d {marker} 8123 >/dev/null 2>&1 &")).await;
    let fetch = "exec 3<>/dev/tcp/127.0.0.1/8123 && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && head -n1 <&3";
    wait_until("the server", async || session.sh(fetch).await.stdout().contains("200 OK")).await;

    let mut sleeper = Process::start(&session, json!({"cmd": "exec sleep 999"})).await;
    let pid = eventually("both to be listed", async || {
        let listed = session.agent.list(&session.path("/processes")).await;
        let find =
            |word: &str| listed.iter().find(|process| process["command"].as_array().unwrap().contains(&json!(word)));
        find(&marker).and(find("999")).map(|process| process["pid"].clone())
    });
    session.agent.delete(&session.path(&format!("/processes/{}", pid.await))).await.expect(204);
    sleeper.exit_code().await;
    assert_eq!(sleeper.last["result"]["outcome"], "signalled");
    session.delete().await;
    wait_until("the server to end", async || processes_matching(&marker).is_empty()).await;
}

#[tokio::test]
async fn standard_input_is_empty_unless_a_pipe_is_asked_for() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    assert_eq!(exec(&session, "cat; test -c /dev/stdin && echo null", false).await.stdout(), "null\n");
    let mut deaf = Process::start(&session, json!({"cmd": "sleep 999"})).await;
    assert_failed(&deaf.type_in("x").await.last, "stdin is closed for this session");

    let mut sort = Process::start(&session, json!({"cmd": "sort", "stdin": true})).await;
    sort.type_in("b\n").await.send(json!({"chars": "a\n", "close_stdin": true})).await;
    assert_eq!((sort.exit_code().await, sort.printed.as_str()), (Some(0), "a\nb\n"));
}

#[tokio::test]
async fn git_opens_no_pager_and_no_editor() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let commits = "for i in $(seq 200); do printf 'commit refs/heads/m\\ncommitter t <t@example.com> 1 +0000\\ndata 1\\nm\\n'; done";
    let identity = "git config user.name t; git config user.email t@example.com";
    session.stdout(&format!("git init -qb m; {identity}; {commits} | git fast-import --quiet")).await;
    assert_eq!(exec(&session, "git log", true).await.assert_success().stdout().matches("commit ").count(), 200);
    assert_eq!(exec(&session, "git commit --allow-empty", true).await.exit_code(), Some(1));
}

#[tokio::test]
async fn an_interrupt_reaches_the_process_and_a_late_write_gets_its_status() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    for tty in [false, true] {
        let cmd = "trap 'echo bye; exit 9' INT; echo ready; while :; do sleep .1; done";
        let mut process = Process::start(&session, json!({"cmd": cmd, "tty": tty})).await;
        assert_eq!(process.sees("ready").await.type_in("\u{3}").await.exit_code().await, Some(9));
        assert!(process.printed.contains("bye"), "{}", process.printed);
        assert_eq!(process.type_in("\u{3}").await.last.exit_code(), Some(9));
    }
}

#[tokio::test]
async fn a_character_split_between_polls_arrives_whole() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let cmd = r"printf 'a\xC3'; read; printf '\xA9\xFF\0z'";
    let mut process = Process::start(&session, json!({"cmd": cmd, "stdin": true})).await;
    assert_eq!(process.sees("a").await.printed, "a");
    process.type_in("\n").await.exit_code().await;
    assert_eq!(process.printed, "aé\u{fffd}\0z");
}

#[tokio::test]
async fn terminals_are_capped_and_released_however_they_end() {
    let app = TestApp::builder().config("[limits]\nterminals_per_session = 2").start().await;
    let session = app.unasked_session().await;
    let terminals = || {
        let open = std::fs::read_dir(format!("/proc/{}/fd", app.pid())).unwrap();
        let targets = open.filter_map(|entry| entry.ok()?.path().read_link().ok());
        targets.filter(|target| target.ends_with("ptmx")).count()
    };
    for _ in 0..100 {
        exec(&session, "true", true).await.assert_success();
        assert_eq!(exec(&session, "kill -9 $$", true).await["result"]["outcome"], "signalled");
        let unstarted = session.tool("exec_command", json!({"cmd": "x", "shell": "/no/sh", "tty": true})).await;
        assert_eq!(unstarted.exit_code(), Some(127), "{unstarted}");
    }
    wait_until("the terminals to be released", async || terminals() == 0).await;

    let cat = json!({"cmd": "cat", "tty": true, "yield_time_ms": 0});
    let mut first = Process::start(&session, cat.clone()).await;
    Process::start(&session, cat.clone()).await;
    assert!(terminals() > 0);
    assert_failed(&session.tool("exec_command", cat.clone()).await, "limits.terminals_per_session");
    first.send(json!({"close_stdin": true})).await.exit_code().await;
    session.tool("exec_command", cat).await.assert_success();
}

#[tokio::test]
async fn commands_are_never_typed_in_and_an_overlong_line_gets_a_warning() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let heredoc =
        format!("wc -l <<EOF\n{}EOF", "a line that is long enough to pass the limit on one argument\n".repeat(5000));
    assert_eq!(exec(&session, &heredoc, true).await.stdout(), "5000\r\n");
    assert_eq!(exec(&session, "echo 'open", true).await.exit_code(), Some(2));
    let mut count = Process::start(&session, json!({"cmd": "wc -c", "tty": true})).await;
    let call = &count.type_in(&("x".repeat(10_000) + "\n")).await.last;
    assert!(call.output().contains("4095 bytes"), "{call}");
}

#[tokio::test]
async fn a_forbidden_command_cannot_be_typed_into_a_shell() {
    let app = TestApp::builder().config("[[rules]]\nprefix = [\"touch\"]\ndecision = \"forbidden\"").start().await;
    let session = app.unasked_session().await;
    let mut shell = Process::start(&session, json!({"cmd": "bash", "stdin": true})).await;
    assert_eq!(shell.type_in("touch f\n").await.last.status(), "rejected");
    assert_eq!(shell.type_in("test -e f; exit\n").await.exit_code().await, Some(1));
}

#[tokio::test]
async fn typing_into_a_process_with_wider_rights_asks_each_time() {
    let outside = host_dir();
    let app = TestApp::builder().config(format!("[sandbox]\ngrantable_roots = [{outside:?}]")).start().await;
    let session = app.session(json!({})).await;
    let approve = json!({"decision": "approved"});
    let start = json!({
        "cmd": "bash", "stdin": true, "yield_time_ms": 0, "sandbox_permissions": "require_escalated", "justification": "test",
    });
    let (call, _) = session.call_deciding(function_call("exec_command", start), approve.clone()).await;
    let chars = format!("touch {}/f; exit\n", outside.display());
    let write = json!({"session_id": call["result"]["session_id"], "chars": chars, "yield_time_ms": 30_000});
    let (call, approval) = session.call_deciding(function_call("write_stdin", write), approve).await;
    assert_eq!(
        (&approval["arguments"]["chars"], &approval["arguments"]["command_line"]),
        (&json!(chars), &json!("bash"))
    );
    assert!(call.exit_code() == Some(0) && outside.join("f").exists(), "{call}");
}

#[tokio::test]
async fn cancelling_the_start_kills_the_process_and_cancelling_a_poll_does_not() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let marker = unique("cancelled");
    let cmd = format!("touch started; sleep 999; : {marker}");
    let call = session.submit(function_call("exec_command", json!({"cmd": cmd, "yield_time_ms": 30_000}))).await;
    session.wait_for_file("started").await;
    assert_eq!(session.finish(&session.cancel(&call).await).await.status(), "cancelled");
    assert!(processes_matching(&marker).is_empty());

    let mut cat = Process::start(&session, json!({"cmd": "cat", "stdin": true})).await;
    let poll = function_call("write_stdin", json!({"session_id": cat.id, "yield_time_ms": 300_000}));
    let poll = session.submit(poll).await;
    assert_eq!(session.finish(&session.cancel(&poll).await).await.status(), "cancelled");
    cat.type_in("still here\n").await.sees("still here").await;
}

#[tokio::test]
async fn a_poll_keeps_all_its_output_though_some_was_waiting_and_a_write_came_between() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let script = "until [ -e go ]; do sleep .05; done; echo early; touch said; read line; until [ -e more ]; do sleep .05; done; seq 400000";
    let mut process = Process::start(&session, json!({"cmd": script, "stdin": true})).await;
    session.write("go", "").await;
    session.wait_for_file("said").await;
    let poll = json!({"session_id": process.id, "yield_time_ms": 100_000});
    let call = session.submit(function_call("write_stdin", poll)).await;
    let so_far = async || session.agent.get(&session.path(&format!("/calls/{}/output", call.id()))).await.text();
    wait_until("the poll has what was waiting", async || so_far().await == "early\n").await;
    process.type_in("\n").await;
    session.write("more", "").await;
    session.finish(&call).await;
    let output = so_far().await;
    assert!(output.starts_with("early\n1\n") && output.lines().count() == 400_001);
}

#[tokio::test]
async fn the_writes_of_one_batch_arrive_in_order() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let started = session.tool("exec_command", json!({"cmd": "cat >out", "stdin": true, "yield_time_ms": 250})).await;
    let process = &started["result"]["session_id"];
    let write = |n: u8| function_call("write_stdin", json!({"session_id": process, "chars": n.to_string()}));
    session.agent.post(&session.path("/batches?wait=100"), (0..8).map(write).collect()).await.expect(200);
    wait_until("all of it", async || session.read_text("out").await.len() == 8).await;
    assert_eq!(session.read_text("out").await, "01234567");

    let poll = function_call("write_stdin", json!({"session_id": process, "yield_time_ms": 300_000}));
    let interrupt = function_call("write_stdin", json!({"session_id": process, "chars": "\u{3}"}));
    session.agent.post(&session.path("/batches?wait=100"), json!([poll, interrupt])).await.expect(200);
}
