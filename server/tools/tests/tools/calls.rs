//! Reading calls, and binding them to handlers.

use serde_json::{Value, json};
use tollgate_tools::{ToolHandlerKind as Kind, *};

use crate::{function_call, plan};

fn bind(item: Value) -> Result<(Kind, Value), String> {
    let bound = plan(json!({}), vec![]).bind(&parse_call(&item).unwrap()).map_err(|error| error.to_string())?;
    Ok((bound.tool.kind, bound.arguments))
}

#[test]
fn every_dialect_reaches_the_same_handler() {
    let arguments = json!({"command": ["ls"]});
    for item in [
        json!({"type": "function_call", "call_id": "c", "name": "shell", "arguments": arguments.to_string(), "caller": 1}),
        json!({"type": "function_call", "call_id": "c", "name": "container.exec", "arguments": arguments}),
        json!({"type": "local_shell_call", "id": "c", "action": {"command": ["ls"], "env": null}}),
        json!({"type": "function", "id": "c", "function": {"name": "shell", "arguments": arguments.to_string()}}),
        json!({"type": "tool_use", "id": "c", "name": "shell", "input": arguments}),
        ToolCall::mcp_body("c", "shell", arguments.clone()),
    ] {
        assert_eq!(bind(item), Ok((Kind::Shell, arguments.clone())));
    }
}

#[test]
fn a_file_operation_becomes_a_patch() {
    let patch = |operation| bind(json!({"type": "apply_patch_call", "call_id": "c", "operation": operation}));
    for (operation, section) in [
        (json!({"type": "create_file", "path": "a", "diff": "+x"}), "*** Add File: a\n+x\n"),
        (json!({"type": "update_file", "path": "a", "diff": "@@\n-x\n+y\n"}), "*** Update File: a\n@@\n-x\n+y\n"),
        (json!({"type": "delete_file", "path": "a"}), "*** Delete File: a\n"),
    ] {
        assert_eq!(
            patch(operation),
            Ok((Kind::ApplyPatch, json!({"input": format!("*** Begin Patch\n{section}*** End Patch\n")})))
        );
    }
    assert!(
        patch(json!({"type": "create_file", "path": "a", "diff": "+x\n*** Delete File: b"}))
            .unwrap_err()
            .contains("one file")
    );
    assert!(patch(json!({"type": "delete_file", "path": "a\nb"})).unwrap_err().contains("one line"));
}

#[test]
fn a_mistake_is_explained_to_the_model() {
    for (name, arguments, expected) in [
        ("shell", "{\"command\":", "failed to parse function arguments: EOF while parsing a value at line 1 column 11"),
        ("shell", "[]", "failed to parse function arguments: the arguments must be a JSON object"),
        ("shell", "", "failed to parse function arguments: \"command\" is a required property"),
        (
            "shell",
            r#"{"command":"ls"}"#,
            "failed to parse function arguments: `command`: \"ls\" is not of type \"array\"",
        ),
        ("list_dir", r#"{"dir_path":"/","limit":0}"#, "limit must be greater than zero"),
        ("request_permissions", r#"{"permissions":{}}"#, "request_permissions requires at least one permission"),
        ("teleport", "{}", "unsupported call: teleport"),
        ("web_search", "{}", "unsupported call: web_search"),
    ] {
        let item = json!({"type": "function_call", "call_id": "c", "name": name, "arguments": arguments});
        assert_eq!(bind(item), Err(expected.to_owned()));
    }
}

#[test]
fn aliases_nulls_whole_floats_and_unknown_fields_are_accepted() {
    let call = function_call(
        "shell",
        json!({"command": ["ls"], "timeout": 1000.0, "workdir": null, "sandbox_permissions": null, "x": 1}),
    );
    let shell: args::Shell = args::parse(&plan(json!({}), vec![]).bind(&call).unwrap().arguments).unwrap();
    assert_eq!((shell.timeout_ms, shell.workdir, shell.rights), (Some(1000), None, args::Rights::default()));
}

#[test]
fn a_batch_yields_its_calls_in_order_and_skips_the_rest() {
    let batch = json!([
        {"type": "reasoning", "id": "r"},
        {"type": "function_call", "call_id": "a", "name": "shell", "arguments": "{}"},
        {"role": "assistant", "tool_calls": [{"type": "function", "id": "b", "function": {"name": "shell"}}]},
        {"role": "assistant", "content": [{"type": "text", "text": "hi"}, {"type": "tool_use", "id": "c", "name": "bash"}]},
    ]);
    let ids: Vec<_> = calls_in(&batch).unwrap().into_iter().map(|(call, _)| call.call_id).collect();
    assert_eq!(ids, ["a", "b", "c"]);
    let error = calls_in(&json!([{"type": "function_call", "name": "shell"}])).unwrap_err();
    assert!(error.to_string().starts_with("item 0: the call needs `call_id`"));
}
