//! Scripts, and the calls that they make.

use tollgate_testkit::*;

use crate::support::*;

fn script(source: &str) -> Value {
    custom_tool_call("exec", source)
}

async fn wait_for_end(session: &Session, mut call: Call) -> Call {
    while let Some(cell) = call["result"]["cell_id"].as_str() {
        call = session.tool("wait", json!({"cell_id": cell})).await;
    }
    call
}

/// The status line and the output of a script that is given all the time it needs.
async fn outcome(session: &Session, source: &str) -> (String, String) {
    let call = session.call(script(&format!("// @exec: {{\"yield_time_ms\": 100000}}\n{source}"))).await;
    let output = call.output();
    let (header, text) = output.split_once("Output:").unwrap_or_else(|| panic!("{}", call.0));
    (header.lines().next().unwrap().to_owned(), text.trim().to_owned())
}

#[tokio::test]
async fn a_script_chains_tools_and_keeps_values_for_the_next() {
    let (_app, session) = serving(&scripted("s", json!({"tools": ["get-item"]}), "")).await;
    let source = r#"
        await tools.apply_patch("*** Begin Patch\n*** Add File: n\n+21\n*** End Patch");
        const runs = await Promise.all(Array.from({length: 20}, () => tools.shell({command: ["cat", "n"]})));
        await new Promise((done) => setTimeout(done, 1));
        const echo = await tools.mcp__s__get_item({n: Number(runs[19].output) * 2});
        store("answer", JSON.parse(echo.content[0].text).arguments);
        text(runs[0].exit_code);
        exit();
        text("unreachable");"#;
    assert_eq!(outcome(&session, source).await, ("Script completed".to_owned(), "0".to_owned()));
    assert_eq!(outcome(&session, "text(load('answer'))").await.1, r#"{"n":42}"#);
}

#[tokio::test]
async fn a_nested_call_asks_and_is_forbidden_like_a_direct_one() {
    let app = TestApp::builder().config("[[rules]]\nprefix = ['git', 'tag']\ndecision = 'forbidden'").start().await;
    let session = app.session(json!({})).await;
    let (status, text) = outcome(&session, "await tools.shell({command: ['git', 'tag', 'v1']})").await;
    let direct = session.call(shell(&["git", "tag", "v1"])).await;
    assert!(status == "Script failed" && direct.status() == "rejected" && text.contains(direct.output()), "{text}");

    let call = session.submit(script("await tools.shell({command: ['touch', 'made']}); text('done')")).await;
    let approval = eventually("a question", async || session.pending().await.pop()).await;
    assert_eq!(approval["command"], json!(["touch", "made"]));
    assert_eq!(session.get(approval["call_id"].as_str().unwrap()).await["parent_call_id"], call.id());
    assert!(session.read("made").await.is_none());
    session.decide(&approval, "approved").await;
    assert_says(&wait_for_end(&session, session.finish(&call).await).await, "completed", "done");
    assert!(session.read("made").await.is_some());
}

#[tokio::test]
async fn terminating_a_script_withdraws_its_question() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let source = "// @exec: {\"yield_time_ms\": 100000}\nconst asked = tools.shell({command: ['touch', 'x']}); notify('asked'); for (;;);";
    let running = session.call(script(source)).await;
    assert!(
        running.output().starts_with("Script running with cell ID") && running.output().ends_with("asked"),
        "{}",
        running.0
    );
    wait_until("a question", async || !session.pending().await.is_empty()).await;

    let stop = json!({"cell_id": running["result"]["cell_id"], "terminate": true});
    assert_says(&session.tool("wait", stop.clone()).await, "completed", "Script terminated");
    wait_until("the question to be withdrawn", async || session.pending().await.is_empty()).await;
    assert_says(&session.tool("wait", stop).await, "failed", "no script is running");
}

#[tokio::test]
async fn a_broken_script_fails_with_the_reason() {
    let (_app, session) = serving("").await;
    for (source, expected) in [
        ("text('before'); null.x", "before\nScript error: Error: cannot read property 'x' of null"),
        ("async function main() { throw new Error('boom') }; main()", "boom"),
        ("throw {a: 1}", r#"{"a":1}"#),
        ("let let = ;", "script:2"),
        ("import 'std'", "could not load module"),
        ("await new Promise(() => {})", "nothing will settle"),
        ("const f = () => f() + 1; f()", "stack"),
        ("const all = []; for (;;) all.push(new ArrayBuffer(1 << 26))", "out of memory"),
        ("await tools.shell({})", "\"command\" is a required property"),
        ("image('https://example.com/a.png')", "takes a data URL"),
    ] {
        let (status, text) = outcome(&session, source).await;
        assert!(status == "Script failed" && text.contains(expected), "{source}: {status}: {text}");
    }
}

#[tokio::test]
async fn abort_ends_a_script_that_has_yielded() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let source = r#"// @exec: {"yield_time_ms": 1}
        try { await tools.shell({command: ["touch", "asked"]}) } catch {}
        await tools.apply_patch("*** Begin Patch\n*** Add File: after\n+1\n*** End Patch")"#;
    let call = session.call(script(source)).await;
    let approval = eventually("the nested call to ask", async || session.pending().await.pop()).await;
    session.decide(&approval, "abort").await;
    assert!(wait_for_end(&session, call).await.output().starts_with("Script terminated"));
    assert_eq!(session.read("after").await, None);
}

#[tokio::test]
async fn a_nested_call_with_huge_arguments_fails_its_script() {
    let app = TestApp::start().await;
    let source = "await tools.shell({command: ['true'], more: Array(2e5).fill(0)})";
    let (status, text) = outcome(&app.unasked_session().await, source).await;
    assert!(status == "Script failed" && text.contains("over 262144 bytes"), "{status}: {text}");
}

#[tokio::test]
async fn a_script_that_has_yielded_does_not_stop_rehearsals() {
    let app = TestApp::start().await;
    let session = app.session(json!({"approval_mode": "on_change"})).await;
    let waiting = "// @exec: {\"yield_time_ms\": 1}\nawait new Promise((done) => setTimeout(done, 100000))";
    assert!(session.call(script(waiting)).await["result"]["cell_id"].is_string());
    assert_eq!(session.ask(sh("touch a")).await.1["kind"], "effect");
}

#[tokio::test]
async fn a_main_function_that_is_not_awaited_runs_to_its_end() {
    let app = TestApp::start().await;
    let source = r#"
        async function main() {
            await tools.shell({}).catch(() => tools.shell({command: ["touch", "f"]}));
            text((await tools.shell({command: ["ls"]})).output);
        }
        main();"#;
    assert_eq!(outcome(&app.unasked_session().await, source).await, ("Script completed".to_owned(), "f".to_owned()));
}
