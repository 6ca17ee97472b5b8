//! Schemathesis, against the served OpenAPI document.

use tokio::process::Command;
use tollgate_testkit::*;

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
                      response_headers_conformance,response_schema_conformance";

#[tokio::test]
async fn no_request_gives_a_server_error_or_an_undocumented_answer() {
    let app = TestApp::builder().config("[limits]\nwait_seconds = 1").start().await;
    let session = app.session(json!({"network": {"mode": "none"}})).await.in_turn("turn");
    let (call, _) = session.call_deciding(shell(&["touch", "x"]), json!({"decision": "approved_for_session"})).await;
    let (_, approval) = session.ask(shell(&["touch", "y"])).await;
    let tester = app.admin().post("/v1/tokens", json!({"name": "tester", "role": "admin"})).await.expect(201);
    let known = json!({
        "session": session.id, "call": call.id(), "turn": "turn", "approval": approval["id"], "token": tester["id"]
    });

    let mut schemathesis = Command::new(venv_bin("schemathesis"));
    schemathesis.current_dir(host_dir()).env("NO_PROXY", "127.0.0.1").env("KNOWN_IDS", known.to_string());
    schemathesis
        .env("PYTHONPATH", repo_root().join("tests/cluster/programs"))
        .env("SCHEMATHESIS_HOOKS", "schema_hooks");
    schemathesis.args(["run", &format!("{}/openapi.json", app.url()), "--checks", CHECKS]);
    schemathesis.args(["--header", &format!("Authorization: Bearer {}", tester["token"].as_str().unwrap())]);
    schemathesis.args(["--max-examples", &std::env::var("SCHEMA_EXAMPLES").unwrap_or("10".into())]);
    schemathesis.args(["--phases=coverage,fuzzing", "--seed=1", "--no-shrink", "--suppress-health-check=all"]);
    // These answers never end.
    schemathesis.args(["--exclude-path-regex", "/(events|ws)$", "--request-timeout=100", "--max-redirects=0"]);
    println!("{}", run(&mut schemathesis).await);
}
