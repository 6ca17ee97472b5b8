//! Specs and result items, checked against the types of the official `openai` and `anthropic` packages.

use tokio::process::Command;
use tollgate_testkit::*;

use crate::support::*;

/// One call in each dialect that has functions.
fn in_each_dialect(name: &str, arguments: Value) -> [Value; 3] {
    [
        function_call(name, arguments.clone()),
        json!({"type": "function", "id": unique("c"), "function": {"name": name, "arguments": arguments.to_string()}}),
        json!({"type": "tool_use", "id": unique("c"), "name": name, "input": arguments}),
    ]
}

fn native_calls() -> Vec<Value> {
    let create = json!({"type": "create_file", "path": "a.txt", "diff": "+one\n"});
    let calls = [
        json!({"type": "local_shell_call", "action": {"type": "exec", "command": ["cat", "none"], "env": {}}}),
        json!({"type": "shell_call", "action": {"commands": ["echo a", "exit 3"], "max_output_length": 100}}),
        json!({"type": "shell_call", "action": {"commands": ["sleep 60"], "timeout_ms": 1}}),
        json!({"type": "apply_patch_call", "operation": create}),
        json!({"type": "apply_patch_call", "operation": create}),
        json!({"type": "custom_tool_call", "name": "exec", "input": "image(await tools.mcp__s__rich())"}),
        json!({"type": "tool_search_call", "execution": "client", "arguments": {"query": "invoices"}}),
        json!({"type": "tool_use", "name": "bash", "input": {"command": "false"}}),
        json!({"type": "tool_use", "name": "str_replace_based_edit_tool", "input": {"command": "view", "path": "a.txt"}}),
    ];
    let identified = |mut call: Value| {
        (call["id"], call["call_id"]) = (json!(unique("item")), json!(unique("call")));
        call
    };
    calls.map(identified).into()
}

#[tokio::test]
async fn specs_and_items_validate_against_the_providers_types() {
    let servers =
        scripted("s", json!({"tools": ["rich"]}), "") + &scripted("big", json!({"bulk": 3}), "defer_loading = true");
    let app = TestApp::builder().config(servers).start().await;
    let enable = [
        "local_shell",
        "shell_call",
        "shell_command",
        "bash",
        "apply_patch_call",
        "str_replace_based_edit_tool",
        "agents",
        "code_mode",
        "web_search",
        "image_generation",
    ];
    let everything = app.session(json!({"approval_mode": "never", "tools": {"enable": enable}})).await;
    let rejecting = app.session(json!({"approval_mode": "always", "tools": {"apply_patch": "freeform"}})).await;

    let mut seen = json!({"responses": [], "chat": [], "anthropic": [], "items": []});
    for session in [&everything, &rejecting] {
        for dialect in ["responses", "chat", "anthropic"] {
            seen[dialect].as_array_mut().unwrap().extend(specs(session, dialect).await);
        }
        let functions =
            [("shell", json!({"command": ["touch", "x"]})), ("shell", json!({})), ("mcp__s__rich", json!({}))];
        for call in
            functions.into_iter().flat_map(|(name, arguments)| in_each_dialect(name, arguments)).chain(native_calls())
        {
            seen["items"].as_array_mut().unwrap().push(session.call(call).await["item"].clone());
        }
    }
    let file = host_dir().join("seen.json");
    std::fs::write(&file, seen.to_string()).unwrap();
    let checked = run(Command::new(python()).arg(fixture("provider_types.py")).arg(file)).await;
    let count: usize = seen.as_object().unwrap().values().map(|list| list.as_array().unwrap().len()).sum();
    assert_eq!(checked.trim(), count.to_string());
}
