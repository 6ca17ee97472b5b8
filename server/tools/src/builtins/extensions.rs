//! Specs of the tools that lead to other tools, and of those that the provider runs.

use serde_json::json;

use super::{BuiltIn, Offer, ToolHandlerKind as Kind, boolean, choice, integer, object, string};
use crate::SpecForm;

const TOOL_SEARCH: &str = "Finds tools that are not in your list, by what they do, and makes them callable.
It searches the tools' names and descriptions, not files.";

const TOOL_SUGGEST: &str = "Asks a reviewer to switch on a connector whose tools the task needs. These are off:";

const EXEC: &str = "Runs JavaScript that calls your other tools, so that you can chain calls and filter their results.
The script is an ES module with top-level await. It has no files, network or console of its own, and you see only \
what it passes to text() or image(). Each nested call is checked, and may wait for approval, like a direct one; a \
refused or invalid call throws.
- text(value), image(dataUrlOrMcpImage): add to the output.
- store(key, value), load(key): keep JSON between scripts.
- notify(value): add text and return it at once. yield_control(): return the output so far. The script goes on.
- setTimeout(callback, ms), clearTimeout(id). exit(): end the script.
- ALL_TOOLS: the name and description of every tool, also those not declared below.
A first line such as `// @exec: {\"yield_time_ms\": 10000, \"max_output_tokens\": 2000}` sets how long to wait, and \
how much to return. If the script is still running by then, you get a cell ID for `wait`.";

const WAIT: &str = "Waits for a script that `exec` left running, and returns its new output.";

pub(super) fn tools() -> Vec<BuiltIn> {
    let server = string("The name of an MCP server.");
    let page = object(json!({"server": server, "cursor": string("The nextCursor of that server's last page.")}), &[]);
    let read = object(json!({"server": server, "uri": string("The resource's URI.")}), &["server", "uri"]);
    let search = json!({
        "query": string("Words for what the tool should do."),
        "limit": {"type": "integer", "minimum": 0, "maximum": 100, "description": "The most tools to return. Defaults to 8."},
    });
    let suggest = json!({
        "tool_type": choice(&["connector", "plugin"], "Always `connector`."),
        "action_type": choice(&["enable", "install"], "Always `enable`."),
        "tool_id": string("One of the connectors in this tool's description."),
        "suggest_reason": string("Why the task needs it, for the reviewer."),
    });
    let script = object(json!({"input": string("The JavaScript source.")}), &["input"]);
    let wait = json!({
        "cell_id": string("The cell ID that exec returned."),
        "yield_time_ms": integer(0, "Milliseconds to wait for the script to end. Defaults to 10000."),
        "max_tokens": integer(1, "The most output to return, in tokens."),
        "terminate": boolean("Stop the script."),
    });
    let resources = |name, kind, text, schema| BuiltIn::new(name, kind, Offer::WithMcpServers, text, schema);
    // These are never called, so their kind is never looked at.
    let provided =
        |name, form| BuiltIn::new(name, Kind::Dynamic, Offer::OnRequest, "", object(json!({}), &[])).form(form);
    vec![
        resources(
            "list_mcp_resources",
            Kind::ListMcpResources,
            "Lists the documents and data that MCP servers offer.",
            page.clone(),
        ),
        resources(
            "list_mcp_resource_templates",
            Kind::ListMcpResourceTemplates,
            "Lists the URI templates of resources that MCP servers offer.",
            page,
        ),
        resources("read_mcp_resource", Kind::ReadMcpResource, "Reads one resource of an MCP server.", read),
        BuiltIn::new(
            "tool_search",
            Kind::ToolSearch,
            Offer::WithDeferredTools,
            TOOL_SEARCH,
            object(search, &["query"]),
        )
        .form(SpecForm::ToolSearch),
        BuiltIn::new(
            "tool_suggest",
            Kind::ToolSuggest,
            Offer::WithConnectors,
            TOOL_SUGGEST,
            object(suggest, &["tool_id", "suggest_reason"]),
        ),
        BuiltIn::new("exec", Kind::CodeExec, Offer::OnRequest, EXEC, script)
            .form(SpecForm::Freeform { grammar: None })
            .group("code_mode"),
        BuiltIn::new("wait", Kind::CodeWait, Offer::OnRequest, WAIT, object(wait, &["cell_id"])).group("code_mode"),
        provided("web_search", SpecForm::WebSearch),
        provided("image_generation", SpecForm::ImageGeneration),
    ]
}
