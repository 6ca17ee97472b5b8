//! Outputs as each dialect's item.

use std::time::Duration;

use serde_json::{Value, json};
use tollgate_tools::*;

use crate::function_call;

fn run(stdout: &str, stderr: &str, outcome: Outcome) -> CommandRun {
    CommandRun {
        stdout: stdout.to_owned().into(),
        stderr: stderr.to_owned().into(),
        outcome,
        duration: Duration::from_millis(2040),
    }
}

fn exited(exit_code: i32) -> Outcome {
    Outcome::Exited { exit_code }
}

fn item(body: Value, output: &ToolOutput) -> Value {
    render(&parse_call(&body).unwrap(), output, &ToolSettings::default())
}

fn text(name: &str, arguments: Value, output: &ToolOutput) -> String {
    render(&function_call(name, arguments), output, &ToolSettings::default())["output"].as_str().unwrap().to_owned()
}

#[test]
fn each_command_tool_has_its_framing() {
    let failed = ToolOutput::command(run("out\n", "err\n", exited(3))).with_note("note");
    for (name, expected) in [
        ("shell", r#"{"output":"out\nerr\nnote","metadata":{"exit_code":3,"duration_seconds":2.0}}"#),
        ("shell_command", "Exit code: 3\nWall time: 2 seconds\nOutput:\nout\nerr\nnote"),
        (
            "exec_command",
            "Chunk ID: 2e7d2c\nWall time: 2.0400 seconds\nProcess exited with code 3\nOriginal token count: 2\nOutput:\nout\nerr\nnote",
        ),
        ("bash", "out\nerr\nExit code: 3\nnote"),
    ] {
        assert_eq!(text(name, json!({}), &failed), expected);
    }
    let late = text("shell_command", json!({}), &ToolOutput::command(run("a", "", Outcome::TimedOut)));
    assert_eq!(late, "Exit code: 124\nWall time: 2 seconds\nOutput:\ncommand timed out after 2040 milliseconds\na");
}

#[test]
fn long_output_loses_its_middle_and_says_how_much() {
    let mut buffer = CaptureBuffer::new(64);
    buffer.push("€€\n".repeat(1000).as_bytes());
    let output = ToolOutput::command(CommandRun {
        stdout: buffer.finish(),
        ..run("", "", Outcome::Running { session_id: 1234 })
    });
    let shown = text("exec_command", json!({"max_output_tokens": 4}), &output);
    let expected =
        "ID 1234\nOriginal token count: 1750\nOutput:\nTotal output lines: 1000\n\n€€\n…1746 tokens truncated…\n€€\n";
    assert!(shown.ends_with(expected), "{shown}");
}

#[test]
fn a_refusal_has_an_item_in_every_dialect() {
    let refused = ToolOutput::error("no");
    for (call, expected) in [
        (
            json!({"type": "custom_tool_call", "call_id": "c", "name": "x"}),
            json!({"type": "custom_tool_call_output", "call_id": "c", "output": "no"}),
        ),
        (
            json!({"type": "local_shell_call", "call_id": "c"}),
            json!({"type": "local_shell_call_output", "id": "c", "call_id": "c", "output": "no"}),
        ),
        (
            json!({"type": "shell_call", "call_id": "c"}),
            json!({"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "", "stderr": "no", "outcome": {"type": "exit", "exit_code": 1}}]}),
        ),
        (
            json!({"type": "apply_patch_call", "call_id": "c"}),
            json!({"type": "apply_patch_call_output", "call_id": "c", "status": "failed", "output": "no"}),
        ),
        (json!({"id": "c", "function": {"name": "x"}}), json!({"role": "tool", "tool_call_id": "c", "content": "no"})),
        (
            json!({"type": "tool_use", "id": "c", "name": "x"}),
            json!({"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": true}),
        ),
        (
            ToolCall::mcp_body("c", "x", json!({})),
            json!({"content": [{"type": "text", "text": "no"}], "isError": true}),
        ),
    ] {
        assert_eq!(item(call, &refused), expected);
    }
}

#[test]
fn several_commands_share_one_budget_and_keep_their_outcomes() {
    let output = ToolOutput::commands(vec![run("ok", "", exited(0)), run(&"x".repeat(100), "", Outcome::TimedOut)]);
    let entries = json!([
        {"stdout": "ok", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}},
        {"stdout": "xxxx…23 tokens truncated…xxxx", "stderr": "", "outcome": {"type": "timeout"}},
    ]);
    assert_eq!(
        item(json!({"type": "shell_call", "call_id": "c", "action": {"max_output_length": 10}}), &output)["output"],
        entries
    );
    let result = output.result();
    assert_eq!((&result["outcome"], &result["commands"][0]["exit_code"]), (&json!("timed_out"), &json!(0)));
}

#[test]
fn an_image_is_never_cut_and_never_becomes_text() {
    let data = "A".repeat(100_000);
    let blocks = json!([{"type": "text", "text": "see"}, {"type": "image", "mimeType": "image/png", "data": data}, {"type": "audio", "data": data}]);
    let output = ToolOutput::content(serde_json::from_value(blocks.clone()).unwrap(), Some(json!({"n": 1})), false);
    assert_eq!(serde_json::from_value::<ToolOutput>(json!(output)).unwrap(), output);
    let content = &item(json!({"type": "tool_use", "id": "c", "name": "x"}), &output)["content"];
    assert_eq!((&content[1]["source"]["data"], &content[3]["text"]), (&json!(data), &json!("{\"n\":1}")));
    assert!(!item(json!({"id": "c", "function": {"name": "x"}}), &output).to_string().contains("AAAA"));
    assert_eq!(
        output.result(),
        json!({"content": blocks, "structured_content": {"n": 1}, "is_error": true, "success": false})
    );
}
