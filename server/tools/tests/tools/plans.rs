//! What a plan advertises, how it names tools, and what it finds.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};
use tollgate_tools::*;

use crate::{function_call, plan};

fn deferred(server: &str, tool: &str, description: &str) -> Arc<PlannedTool> {
    let origin = McpOrigin { server: server.to_owned(), tool: tool.to_owned(), read_only: false };
    Arc::new(PlannedTool::mcp(origin, description, JsonSchema::new(Value::Null).unwrap(), true))
}

fn spec(plan: &ToolRegistryPlan, dialect: Dialect, name: &str) -> Option<Value> {
    plan.export(dialect).into_iter().find(|spec| spec["name"] == name)
}

#[test]
fn the_default_plan_is_shared_and_all_its_schemas_compile() {
    let default = plan(json!({}), vec![]);
    assert!(Arc::ptr_eq(&default, &plan(json!({}), vec![])));
    for tool in default.callable() {
        assert_eq!((tool.spec.parameters.check(), tool.spec.parameters.repairs()), (Ok(()), &[][..]), "{}", tool.name);
    }
}

#[test]
fn an_unadvertised_tool_is_callable_until_it_is_disabled() {
    let call = function_call("container.exec", json!({"command": ["ls"]}));
    let default = plan(json!({}), vec![]);
    assert!(spec(&default, Dialect::Responses, "container.exec").is_none() && default.bind(&call).is_ok());
    let without = plan(json!({"enable": ["shell"], "disable": ["shell"]}), vec![]);
    assert!(spec(&without, Dialect::Responses, "shell").is_none());
    assert!(without.bind(&call).unwrap_err().to_string().contains("disabled"));
    let misspelt = ToolSettings { disable: vec!["shel".to_owned()], ..Default::default() };
    assert!(misspelt.check(|_| false).unwrap_err().contains("`shel`"));
}

#[test]
fn a_providers_own_form_is_used_only_in_its_dialect() {
    let native = plan(json!({"enable": ["bash", "shell_call"], "apply_patch": "freeform"}), vec![]);
    assert_eq!(spec(&native, Dialect::Anthropic, "bash"), Some(json!({"type": "bash_20250124", "name": "bash"})));
    assert_eq!(spec(&native, Dialect::Responses, "bash").unwrap()["type"], "function");
    assert_eq!(spec(&native, Dialect::Responses, "apply_patch").unwrap()["type"], "custom");
    assert!(native.export(Dialect::Responses).contains(&json!({"type": "shell"})));
    assert!(
        spec(&native, Dialect::Responses, "shell").is_none() && spec(&native, Dialect::Anthropic, "shell").is_some()
    );
}

#[test]
fn mcp_names_are_valid_and_distinct() {
    let long = "x".repeat(120);
    let longer = format!("{long}y");
    let pairs = [
        ("s", "get.item"),
        ("s", "get_item"),
        ("s", "größe/lesen"),
        ("s", &long),
        ("s", &longer),
        (&long, "t"),
        (&longer, "t"),
        ("a", "b__c"),
        ("a__b", "c"),
        ("a_b", "c"),
        ("a_", "c"),
        ("a", "_c"),
        ("s", "shell"),
    ];
    let names: HashSet<_> = pairs.iter().map(|(server, tool)| mcp_tool_name(server, tool)).collect();
    assert_eq!(names.len(), pairs.len());
    assert!(names.iter().all(|name| is_valid_tool_name(name)), "{names:?}");
    assert!(names.contains("mcp__s__get_item"));
}

#[test]
fn deferred_tools_are_unlisted_but_found_and_callable() {
    let mut tools: Vec<_> = (0..200).map(|n| deferred("bulk", &format!("tool_{n}"), "Does a routine thing.")).collect();
    tools.push(deferred("crm", "createInvoice", "Bills a customer."));
    let plan = plan(json!({}), tools);
    assert_eq!(plan.export(Dialect::Chat).len(), crate::plan(json!({}), vec![]).export(Dialect::Chat).len() + 1);
    assert_eq!(plan.search("mcp__bulk__tool_77", 8)[0].name, "mcp__bulk__tool_77");
    let OutputBody::Tools(groups) = plan.search_output("creating invoices", 8, Dialect::Responses).body else {
        panic!()
    };
    assert_eq!(
        (groups.len(), &groups[0]["name"], &groups[0]["tools"][0]["name"]),
        (1, &json!("mcp__crm"), &json!("createInvoice"))
    );
    assert_eq!(plan.tool("createInvoice", Some("mcp__crm")).unwrap().name, "mcp__crm__createInvoice");
}

#[test]
fn code_mode_declares_the_nested_tools() {
    let node = json!({"properties": {"kid": {"$ref": "#"}, "a-b": {"enum": [1, "x"]}}, "required": ["a-b"]});
    let tool = PlannedTool::dynamic(None, "my-tree", "Walks.", JsonSchema::new(node).unwrap(), false).unwrap();
    let exec = spec(&plan(json!({"enable": ["code_mode"]}), vec![Arc::new(tool)]), Dialect::Responses, "exec").unwrap();
    let description = exec["description"].as_str().unwrap();
    assert!(description.contains("  shell(args: { command: Array<string>; workdir?: string;"), "{description}");
    assert!(description.contains("my_tree(args: { kid?: { kid?:") && description.contains("\"a-b\": 1 | \"x\""));
    assert!(!description.contains("  wait(args"));
}
