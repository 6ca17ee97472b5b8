//! Deferred tools, `tool_search` and `tool_suggest`.

use tollgate_testkit::*;

use crate::support::*;

fn search(query: &str) -> Value {
    json!({"type": "tool_search_call", "call_id": unique("search"), "execution": "client", "arguments": {"query": query}})
}

#[tokio::test]
async fn two_thousand_tools_stay_out_of_the_list_and_are_found_and_called() {
    let (_app, session) = serving(&scripted("big", json!({"bulk": 2000, "page": 500}), "")).await;
    let specs = specs(&session, "responses").await;
    assert!(specs.len() < 20 && specs.iter().any(|spec| spec["type"] == "tool_search"));

    let found = session.call(search("export tickets in r1234")).await;
    let group = &found["item"]["tools"][0];
    assert_eq!((&group["name"], &group["tools"][0]["name"]), (&json!("mcp__big"), &json!("tool_1234")));
    assert_eq!(found["result"]["tools"].as_array().unwrap().len(), 8);
    let call = json!({"type": "function_call", "call_id": "c", "namespace": "mcp__big", "name": "tool_1234", "arguments": "{}"});
    assert_eq!(parsed(&session.call(call).await)["tool"], "tool_1234");

    let anthropic = session
        .call(json!({"type": "tool_use", "id": "t", "name": "tool_search", "input": {"query": "r7", "limit": 1}}))
        .await;
    assert_eq!(anthropic["result"]["tools"][0]["name"], "mcp__big__tool_7");
    assert!(anthropic["result"]["tools"][0]["input_schema"].is_object());
}

#[tokio::test]
async fn a_session_can_hand_the_search_to_its_backend() {
    let app = TestApp::start().await;
    let session = app.session(json!({"tools": {"tool_search": "client"}})).await;
    let call = session.submit(search("weather")).await;
    wait_until("the call to await the client", async || session.get(call.id()).await.status() == "awaiting_client")
        .await;
    let tools = json!([{"type": "function", "name": "get_weather", "parameters": {}, "strict": false}]);
    session
        .agent
        .post(&session.path(&format!("/calls/{}/result", call.id())), json!({"tools": tools}))
        .await
        .expect(200);
    assert_eq!(session.finish(&call).await["item"]["tools"], tools);
}

#[tokio::test]
async fn a_reviewer_switches_on_a_suggested_connector_for_one_session_and_for_good() {
    let config = scripted(
        "crm",
        json!({"tools": ["find"]}),
        "enabled = false\napproval = 'allow'\ndescription = 'Customer records'",
    );
    let mut app = TestApp::builder().config(config).start().await;
    let (session, other) = (app.session(json!({})).await, app.unasked_session().await);
    let suggest = |id| {
        function_call(
            "tool_suggest",
            json!({"tool_type": "connector", "action_type": "enable", "tool_id": id, "suggest_reason": "why"}),
        )
    };
    assert!(json!(specs(&session, "responses").await).to_string().contains("crm: Customer records"));
    assert_says(&session.tool("mcp__crm__find", json!({})).await, "failed", "unsupported call");
    assert_says(&session.call(suggest("erp")).await, "failed", "crm");
    assert_eq!(other.call(suggest("crm")).await.status(), "rejected");

    let (call, approval) = session.call_deciding(suggest("crm"), json!({"decision": "approved"})).await;
    assert_eq!((&parsed(&call)["user_confirmed"], &approval["server"]), (&json!(true), &json!("crm")));
    assert_eq!(listed(&session, "mcp__").await, ["mcp__crm__find"]);
    assert_eq!(report(&other, "crm").await["status"], "off");
    app.restart().await;
    parsed(&session.tool("mcp__crm__find", json!({})).await);
}

#[tokio::test]
async fn a_tool_is_found_by_its_name_however_that_is_written() {
    let tools = ["GitHub_listPRs", "getHTTPStatus", "compose_down", "who"];
    let (_app, session) = serving(&scripted("s", json!({"tools": tools}), "defer_loading = true")).await;
    for (query, name) in ["github", "http status", "down", "who"].into_iter().zip(tools) {
        assert_eq!(session.call(search(query)).await["item"]["tools"][0]["tools"][0]["name"], name);
    }
}
