//! The Python and TypeScript clients, the Agents SDK and the example loops, against a real server.

use axum::{Json, Router};
use tokio::process::Command;
use tollgate_testkit::*;

use crate::next_question;

fn program(interpreter: impl AsRef<std::ffi::OsStr>, script: &str, admin: &Client) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(repo_root().join(script)).env("NO_PROXY", "127.0.0.1");
    command.env("PYTHONPATH", repo_root().join("clients/python/src"));
    command.env("TOLLGATE_URL", admin.url("")).env("TOLLGATE_TOKEN", admin.token());
    command
}

/// Runs a program while a reviewer approves, for the session, whatever is asked.
async fn run_approving(app: &TestApp, program: &mut Command) -> String {
    let reviewing = async {
        loop {
            app.admin()
                .decide(&next_question(app).await, json!({"decision": "approved_for_session"}))
                .await
                .expect(200);
        }
    };
    tokio::select! {
        printed = run(program) => printed,
        never = reviewing => never,
    }
}

/// A server whose webhook `hook` has given up one delivery.
async fn with_a_failed_delivery() -> (TestApp, Mock) {
    let receiver = Mock::start(Router::new()).await;
    let hook = format!("[console.webhooks.hook]\nurl = '{}'\nsecret_env = 'HOOK_SECRET'", receiver.url());
    let config = format!("{hook}\nretry_seconds = [0]\nevents = ['session.deleted']");
    let app =
        TestApp::builder().config(config).env("HOOK_SECRET", "dGhlIHJlY2VpdmVyIGFuZCB0aGUgc2VydmVy").start().await;
    app.session(json!({})).await.delete().await;
    wait_until("both attempts", async || receiver.requests().len() == 2).await;
    (app, receiver)
}

/// The server is killed while the client's first call waits for a reviewer.
async fn check_client(mut app: TestApp, mut client: Command) {
    let reviewing = async {
        let approval = next_question(&app).await;
        app.restart().await;
        app.admin().decide(&approval, json!({"decision": "approved"})).await.expect(200);
    };
    let (printed, ()) = tokio::join!(run(&mut client), reviewing);
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), json!(["written\nran\n", "ran\n", "rejected", 404]));
}

#[tokio::test]
async fn the_python_client_waits_through_an_approval_and_a_restart() {
    let (app, _receiver) = with_a_failed_delivery().await;
    let client = program(python(), "tests/cluster/programs/python_client.py", &app.admin());
    check_client(app, client).await;
}

#[tokio::test]
async fn the_typescript_client_waits_through_an_approval_and_a_restart() {
    let ((app, _receiver), built) = (with_a_failed_delivery().await, host_dir());
    let source = repo_root().join("clients/typescript");
    std::fs::copy(source.join("package.json"), built.join("package.json")).unwrap();
    run(Command::new(node_modules().join(".bin/tsc")).arg("--project").arg(source).arg("--outDir").arg(&built)).await;
    let mut client = program("node", "tests/cluster/programs/typescript_client.mjs", &app.admin());
    client.arg(built.join("index.js"));
    check_client(app, client).await;
}

const TEST: &str = "import sys, urllib.request
from greeting import greet
expected = urllib.request.urlopen(sys.argv[1]).read().decode()
assert greet('world') == expected, greet('world')
print('passed')
";

#[tokio::test]
async fn the_agents_sdk_fixes_a_failing_test_with_one_command_and_one_network_approval() {
    let spec = Mock::text("Hello, world").await;
    let app = TestApp::builder().config("[network.hosts]\n\"spec.test\" = \"127.0.0.1\"").start().await;
    let session = app.unasked_session().await;
    session.write("greeting.py", "def greet(name):\n    return 'Helo, ' + name\n").await;
    session.write("test_greeting.py", TEST).await;
    session.stdout("git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm start").await;
    session.agent.patch(&session.path(""), json!({"approval_mode": "on_request"})).await.expect(200);

    let mut agent = program(python(), "tests/cluster/programs/agents_sdk.py", &session.agent);
    agent.args([&session.id, &format!("http://spec.test:{}/", spec.port())]);
    let printed = run_approving(&app, &mut agent).await;

    let report: Value = serde_json::from_str(&printed).unwrap();
    let told = &report["told"];
    assert_eq!(told["look"]["output"][0]["stdout"], "greeting.py\ntest_greeting.py\n", "{report:#}");
    assert!(told["fail"]["output"][0]["stderr"].as_str().unwrap().contains("AssertionError: Helo"), "{report:#}");
    assert_eq!(told["fix"]["status"], "completed", "{report:#}");
    assert_eq!(told["pass"]["output"][0]["stdout"], "passed\n", "{report:#}");
    assert_eq!(report["answer"], "Fixed.");
    let asked: Vec<Value> = session.approvals().await.iter().map(|approval| approval["kind"].clone()).collect();
    assert_eq!(asked, ["command", "network"]);
    assert!(session.agent.get(&session.path("/turns/fix/diff")).await.text().contains("greeting.py"));
}

/// Runs an example against a provider that asks for one command, and returns the provider's last request.
async fn run_example(provider: &str, conversation: &'static str, asks: Value, answers: Value) -> Value {
    let reply = move |Json(request): Json<Value>| async move {
        Json(if request[conversation].as_array().unwrap().len() == 1 { asks } else { answers })
    };
    let (app, model) = (TestApp::start().await, Mock::start(Router::new().fallback(reply)).await);
    let mut example = program(python(), &format!("examples/{provider}_loop.py"), &app.agent().await);
    let prefix = provider.to_uppercase();
    example.env(format!("{prefix}_BASE_URL"), model.url()).env(format!("{prefix}_API_KEY"), "unused");

    assert_eq!(run_approving(&app, example.args(["scripted", "Make a file."])).await, "Done.\n");
    let request: Value = serde_json::from_slice(&model.requests().pop().unwrap().body).unwrap();
    assert!(!request["tools"].as_array().unwrap().is_empty());
    request[conversation].as_array().unwrap().last().unwrap().clone()
}

#[tokio::test]
async fn the_openai_example_runs_a_whole_loop() {
    let text = json!({"type": "output_text", "text": "Done.", "annotations": []});
    let answers = json!({"output": [{"type": "message", "role": "assistant", "content": [text]}]});
    let last = run_example("openai", "input", json!({"output": [sh("touch made; ls")]}), answers).await;
    assert_eq!(last["type"], "function_call_output");
    assert!(last["output"].as_str().unwrap().contains("made"), "{last}");
}

#[tokio::test]
async fn the_anthropic_example_runs_a_whole_loop() {
    let tool_use = json!({"type": "tool_use", "id": "use", "name": "bash", "input": {"command": "touch made; ls"}});
    let asks = json!({"content": [{"type": "text", "text": "One moment."}, tool_use]});
    let last =
        run_example("anthropic", "messages", asks, json!({"content": [{"type": "text", "text": "Done."}]})).await;
    assert_eq!(last["content"][0]["tool_use_id"], "use");
    assert!(last["content"][0]["content"].to_string().contains("made"), "{last}");
}
