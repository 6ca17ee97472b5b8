//! Tools of MCP servers: their schemas, names, results and approvals.

use std::collections::HashSet;

use tollgate_testkit::*;

use crate::support::*;

#[tokio::test]
async fn schemas_reach_the_model_and_arguments_reach_the_server_unchanged() {
    let node = json!({"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}});
    let schema = json!({"type": "object", "$defs": {"Node": node}, "properties": {
        "page": {"type": "integer", "minimum": 1, "default": 5},
        "note": {"type": ["string", "null"]},
        "tree": {"$ref": "#/$defs/Node"},
        "ids": {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]},
        "type": {"enum": ["fast", 0]},
    }});
    let tools = json!([
        {"name": "exact", "inputSchema": schema},
        {"name": "loose", "inputSchema": {"properties": {"any": {}, "flag": true, "list": {"type": "array"}}}},
        {"name": "bare"},
        {"name": "broken", "inputSchema": {"type": "string"}},
    ]);
    let (_app, session) = serving(&scripted("s", json!({"tools": tools}), "")).await;

    assert_eq!(listed(&session, "mcp__").await, ["mcp__s__bare", "mcp__s__exact", "mcp__s__loose"]);
    let specs = specs(&session, "responses").await;
    let parameters = |name: &str| &specs.iter().find(|spec| spec["name"] == name).unwrap()["parameters"];
    assert_eq!(parameters("mcp__s__exact"), &schema);
    assert_eq!(
        parameters("mcp__s__loose")["properties"],
        json!({"any": {}, "flag": {}, "list": {"type": "array", "items": {}}})
    );
    let warnings = report(&session, "s").await["warnings"].to_string();
    assert!(warnings.contains("#/properties/list") && warnings.contains("`broken` was left out"), "{warnings}");

    for ids in [json!([3, 4]), Value::Null] {
        let arguments =
            json!({"page": 9_007_199_254_740_993_u64, "note": null, "tree": {"kids": [{}]}, "ids": ids, "type": 0});
        assert_eq!(parsed(&session.tool("mcp__s__exact", arguments.clone()).await)["arguments"], arguments);
    }
    assert_says(
        &session.tool("mcp__s__exact", json!({"page": 0})).await,
        "failed",
        "`page`: 0 is less than the minimum of 1",
    );
}

#[tokio::test]
async fn odd_and_colliding_names_are_valid_distinct_stable_and_routed_to_their_originals() {
    let long = "n".repeat(120);
    let tools = ["shelf.list", "größe/lesen", &long, "get.item", "get_item", "b__c", "shell"];
    let a = scripted("a", json!({"label": "a", "tools": tools}), "");
    let b = scripted("a__b", json!({"label": "a__b", "tools": ["c"]}), "");
    let (_app, session) = serving(&format!("{a}{b}")).await;
    let names = listed(&session, "mcp__").await;

    let mut reached = HashSet::new();
    for name in &names {
        assert!(name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)), "{name}");
        let echo = parsed(&session.tool(name, json!({})).await);
        reached.insert((echo["server"].clone(), echo["tool"].clone()));
    }
    assert_eq!(
        reached,
        tools.iter().map(|tool| (json!("a"), json!(tool))).chain([(json!("a__b"), json!("c"))]).collect()
    );
    assert_eq!(session.stdout("echo built-in").await, "built-in\n");

    let reversed: Vec<_> = tools.iter().rev().collect();
    let (_other, again) = serving(&format!("{b}{}", scripted("a", json!({"tools": reversed}), ""))).await;
    assert_eq!(listed(&again, "mcp__").await, names);
}

#[tokio::test]
async fn every_page_is_read_and_a_repeating_cursor_stops_with_a_warning() {
    let paged = scripted("paged", json!({"tools": ["a", "b", "c", "d", "e"], "page": 2}), "");
    let stuck = scripted("stuck", json!({"tools": ["a", "b"], "stuck_cursor": true}), "");
    let (_app, session) = serving(&(paged + &stuck)).await;
    assert_eq!(listed(&session, "mcp__paged__").await.len(), 5);
    assert_eq!(listed(&session, "mcp__stuck__").await, ["mcp__stuck__a", "mcp__stuck__b"]);
    assert_eq!(report(&session, "stuck").await["warnings"], json!(["the list of tools repeats a cursor"]));
}

#[tokio::test]
async fn a_changed_tool_list_is_announced_and_callable() {
    let (_app, session) = serving(&scripted("s", json!({"tools": ["unlock"]}), "")).await;
    let mut events = session.events().await;
    assert_says(&session.tool("mcp__s__unlock", json!({})).await, "completed", "unlocked");
    while events.until("tools.changed").await.data["data"]["tools"] != 2 {}
    assert_eq!(parsed(&session.tool("mcp__s__extra", json!({})).await)["tool"], "extra");
}

#[tokio::test]
async fn text_image_structure_and_error_flag_all_come_back() {
    let app = TestApp::builder().config(scripted("s", json!({"tools": ["rich"]}), "")).start().await;
    let session = app.session(json!({"approval_mode": "never", "tools": {"max_output_tokens": 10}})).await;
    let call = session.call(json!({"type": "tool_use", "id": "t", "name": "mcp__s__rich", "input": {}})).await;

    let (result, item) = (&call["result"], &call["item"]);
    assert_eq!((&result["structured_content"], &result["is_error"]), (&json!({"count": 2}), &json!(true)));
    assert_eq!(result["content"][0]["text"], "long ".repeat(1000));
    assert!(item["content"][0]["text"].as_str().unwrap().contains("tokens truncated"));
    assert_eq!(
        item["content"][1]["source"],
        json!({"type": "base64", "media_type": "image/png", "data": result["content"][1]["data"]})
    );
    assert_eq!((&item["content"][2]["text"], &item["is_error"]), (&json!("{\"count\":2}"), &json!(false)));
}

#[tokio::test]
async fn a_tool_asks_unless_a_rule_or_a_trusted_hint_says_otherwise() {
    let script =
        json!({"tools": [{"name": "look", "annotations": {"readOnlyHint": true}}, "do.it", "fine", "never", "hidden"]});
    let rules = "trusted = true\ntools = { fine = 'allow', never = 'forbidden' }\ndisabled_tools = ['hidden']";
    let app = TestApp::builder()
        .config(scripted("ours", script.clone(), rules))
        .config(scripted("theirs", script, ""))
        .start()
        .await;
    let session = app.session(json!({})).await;

    for name in ["mcp__ours__look", "mcp__ours__fine"] {
        let call = session.tool(name, json!({})).await;
        assert!(call.status() == "completed" && !call.asked());
    }
    assert_says(&session.tool("mcp__ours__never", json!({})).await, "rejected", "forbids");
    assert_says(&session.tool("mcp__ours__hidden", json!({})).await, "failed", "unsupported call");
    let (denied, _) =
        session.call_deciding(function_call("mcp__theirs__look", json!({})), json!({"decision": "denied"})).await;
    assert_eq!(denied.status(), "rejected");

    let name = listed(&session, "mcp__ours__do").await.remove(0);
    let remember = json!({"decision": "approved_for_session"});
    let (call, approval) = session.call_deciding(function_call(&name, json!({"n": 1})), remember).await;
    assert_eq!(parsed(&call)["tool"], "do.it");
    let shown = ["kind", "server", "tool", "arguments"].map(|field| approval[field].clone());
    assert_eq!(shown, [json!("tool"), json!("ours"), json!("do.it"), json!({"n": 1})]);
    assert!(!session.tool(&name, json!({"n": 2})).await.asked());
    let same_name_elsewhere = listed(&session, "mcp__theirs__do").await.remove(0);
    session.ask(function_call(&same_name_elsewhere, json!({}))).await;
}

#[tokio::test]
async fn resources_are_listed_and_read() {
    let (_app, session) = serving(&scripted("s", json!({}), "")).await;
    let (first, second) = (
        json!({"server": "s", "uri": "note://1", "name": "first"}),
        json!({"server": "s", "uri": "note://2", "name": "second"}),
    );
    assert_eq!(parsed(&session.tool("list_mcp_resources", json!({})).await), json!({"resources": [first, second]}));
    let page = parsed(&session.tool("list_mcp_resources", json!({"server": "s"})).await);
    assert_eq!(page, json!({"server": "s", "resources": [first], "nextCursor": "2"}));
    let templates = parsed(&session.tool("list_mcp_resource_templates", json!({})).await);
    assert_eq!(templates["resourceTemplates"][0]["uriTemplate"], "note://{id}");
    let read = parsed(&session.tool("read_mcp_resource", json!({"server": "s", "uri": "note://1"})).await);
    assert_eq!(read["contents"][0]["text"], "a note");
    assert_says(
        &session.tool("read_mcp_resource", json!({"server": "x", "uri": "u"})).await,
        "failed",
        "no MCP server `x`",
    );
}

#[tokio::test]
async fn a_server_that_cannot_work_stops_the_start() {
    for (settings, expected) in [
        ("", "either `command` or `url`"),
        ("url = 'ftp://example.com'", "http or https"),
        ("url = 'https://example.com'\nbearer_token_env = 'NO_SUCH_TOKEN'", "NO_SUCH_TOKEN is not set"),
        ("command = ['x']\ntrust = true", "unknown field `trust`"),
    ] {
        let error = TestApp::builder().config(format!("[mcp_servers.s]\n{settings}")).start_failure().await;
        assert!(error.contains(expected) && error.contains("line"), "{error}");
    }
}

#[tokio::test]
async fn half_an_emoji_is_mended_and_a_line_that_is_no_json_is_logged() {
    let (_app, session) = serving(&scripted("s", json!({"tools": ["cut"]}), "")).await;
    assert_eq!(session.tool("mcp__s__cut", json!({})).await.output(), "a\u{fffd} \\ud83d \u{1f600}");
    assert!(report(&session, "s").await["log"].as_str().unwrap().contains("is not JSON"));
}
