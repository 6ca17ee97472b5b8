//! What models send that is odd, and what they are shown of odd output.

use tollgate_testkit::*;

#[tokio::test]
async fn the_model_reads_what_a_terminal_would_show() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let bar = r"for n in $(seq 3000); do printf '\r\033[K\033[32m[%20s] %d\033[0m' '' $n; [ $n != 1500 ] || printf '\r\033[Kwarning\n'; done";
    let call = session.tool("bash", json!({"command": bar})).await;
    assert_eq!(call.output(), format!("warning\n[{:20}] 3000", ""));
    assert_eq!(call.stdout().matches('\r').count(), 3001);
    let call = session.tool("bash", json!({"command": "echo before; head -c 500 /dev/zero; echo; echo after"})).await;
    assert_eq!(call.output(), "before\n[binary output left out: about 500 bytes]\nafter\n");
    assert_eq!(call.stdout().matches('\0').count(), 500);
}

#[tokio::test]
async fn patches_take_lone_returns_a_new_copys_name_and_an_environment() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let codex = "*** Begin Patch\n*** Environment ID: remote\n*** Update File: f\n@@\n a\n-b\n+c\n*** End Patch";
    for (before, patch, after) in
        [("a\rb\r", codex, "a\rc\r"), ("a\n", "--- f\n+++ f.new\n@@ -1 +1 @@\n-a\n+b\n", "b\n")]
    {
        session.write("f", before).await;
        session.call(custom_tool_call("apply_patch", patch)).await.assert_success();
        assert_eq!(session.read_text("f").await, after);
    }
}

#[tokio::test]
async fn a_batch_runs_only_whole_calls_that_are_ours_to_run() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let (mut cut_off, mut by_program) = (sh("touch cut"), sh("touch whole"));
    cut_off["status"] = json!("incomplete");
    by_program["caller"] = json!({"type": "program", "caller_id": "p"});
    let container = json!({"type": "container_reference", "container_id": "c"});
    let hosted = json!({"type": "shell_call", "call_id": "h", "action": {"commands": ["touch hosted"]}, "environment": container});
    let batch = json!([cut_off, hosted, function_call("", json!({})), by_program]);
    let calls = session.agent.post(&session.path("/batches"), batch).await.expect(200)["data"].take();
    let statuses: Vec<&Value> = calls.as_array().unwrap().iter().map(|call| &call["status"]).collect();
    assert_eq!(statuses, ["failed", "failed", "completed"]);
    assert_eq!(calls[2]["item"]["caller"], by_program["caller"]);
    assert_eq!(session.stdout("ls").await, "whole\n");
}

#[tokio::test]
async fn tools_that_only_read_say_so_over_mcp() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let tools = session.agent.list(&session.path("/tools?dialect=mcp&with=grep,write")).await;
    let reading = tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true);
    let mut names: Vec<&str> = reading.filter_map(|tool| tool["name"].as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["file_search", "grep", "list_dir", "view_image"]);
}
