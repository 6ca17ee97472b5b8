//! Whatever a tool or an outside schema holds, the item and the tool list are within the providers' documented limits.

use std::{io::Cursor, time::Duration};

use axum::{Json, Router, response::Redirect, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use image::{GrayImage, ImageFormat, ImageReader};
use proptest::{collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};
use tollgate_testkit::*;
use tollgate_tools::{
    CommandRun, ContentItem, Dialect, ExternalTools, JsonSchema, McpOrigin, Outcome, PlannedTool, ToolOutput,
    ToolSettings, build_tool_registry_plan, parse_call, render,
};

use crate::support::*;

/// The budget for a model's view of one result, with room for framing.
const MOST_TEXT_BYTES: usize = 41_000;
const MOST_IMAGE_BYTES: usize = 5 << 20;

/// A call of `name` in each dialect.
fn calls(name: &str) -> [Value; 5] {
    [
        function_call(name, json!({})),
        json!({"type": "custom_tool_call", "call_id": unique("c"), "name": name, "input": "{}"}),
        json!({"type": "function", "id": unique("c"), "function": {"name": name, "arguments": "{}"}}),
        json!({"type": "tool_use", "id": unique("c"), "name": name, "input": {}}),
        json!({"type": "tollgate.mcp_call", "call_id": unique("c"), "name": name, "arguments": {}}),
    ]
}

fn check_image(media_type: &str, base64: &str, longest_side: u32) {
    assert!(base64.len() <= MOST_IMAGE_BYTES);
    let reader = ImageReader::new(Cursor::new(BASE64_STANDARD.decode(base64).unwrap())).with_guessed_format().unwrap();
    assert_eq!(reader.format().unwrap().to_mime_type(), media_type);
    let picture = reader.decode().unwrap();
    assert!(picture.width().max(picture.height()) <= longest_side);
}

/// Checks an item of any dialect, and gives its text and how many images it has.
fn check_item(item: &Value) -> (String, usize) {
    let body = item.get("content").unwrap_or(&item["output"]);
    let (mut text, mut images) = (body.as_str().unwrap_or_default().to_owned(), 0);
    assert!(body.is_string() || (body.is_array() && item["role"] != "tool"), "{item}");
    for block in body.as_array().into_iter().flatten() {
        let field = |pointer| block.pointer(pointer).and_then(Value::as_str).unwrap();
        match field("/type") {
            "text" | "input_text" => {
                assert!(item["type"] != "tool_result" || !field("/text").trim().is_empty(), "{item}");
                text += field("/text");
                continue;
            }
            "input_image" => {
                let (media_type, data) =
                    field("/image_url").strip_prefix("data:").unwrap().split_once(";base64,").unwrap();
                check_image(media_type, data, 8000);
            }
            "image" if item["type"] == "tool_result" => {
                check_image(field("/source/media_type"), field("/source/data"), 2000)
            }
            "image" => check_image(field("/mimeType"), field("/data"), 2000),
            other => panic!("a block of the type {other}"),
        }
        images += 1;
    }
    assert!(item["is_error"] != true || (images == 0 && !text.trim().is_empty()), "{item}");
    assert!(images <= 20);
    (text, images)
}

fn printed() -> impl Strategy<Value = String> {
    let pieces = [
        "\r",
        "\n",
        "\0",
        "\x08",
        "\x1b",
        "\x1b[",
        "\x1b[31m",
        "\x1b[2J",
        "\x1b[9999C",
        "\x1b[9999;9999H",
        "\x1b[5A",
        "\x1b[1K",
        "\x1b]0;title",
        "\x07",
        " ",
        "\u{fffd}",
        "€",
        "\u{9b}",
        "word",
        "\"",
    ];
    let piece = (select(pieces.to_vec()), prop_oneof![9 => 1..3_usize, 1 => 1..9000_usize]);
    vec(piece, 0..12).prop_map(|pieces| pieces.into_iter().map(|(piece, times)| piece.repeat(times)).collect())
}

fn schema() -> impl Strategy<Value = Value> {
    let names = ["a", "$filter", "a b", "", "é", "a_b", "type", &"n".repeat(70)].map(str::to_owned).to_vec();
    let keywords = "type enum const not if anyOf oneOf allOf items additionalItems prefixItems additionalProperties \
        required $ref $schema id $id definitions dependencies exclusiveMinimum minimum multipleOf minLength pattern \
        format description uniqueItems";
    let leaves = json!([
        null,
        true,
        false,
        -1,
        0.5,
        3,
        "object",
        "array",
        "any",
        "(",
        "\\p{L}",
        "#",
        "#/definitions/a",
        [],
        ["a", "a"],
        ["string", "null"],
        "http://json-schema.org/draft-04/schema#",
        "https://example.com/schema",
        {}
    ]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(4, 40, 5, move |inner| {
        let fields = vec((select(keywords.split_whitespace().collect::<Vec<_>>()), inner.clone()), 0..5);
        let properties = vec((select(names.clone()), inner.clone()), 0..4);
        let object = (fields, properties).prop_map(|(fields, properties)| {
            let mut schema = Value::from_iter(fields);
            if !properties.is_empty() {
                schema["properties"] = Value::from_iter(properties);
            }
            schema
        });
        prop_oneof![4 => object, 1 => vec(inner, 0..3).prop_map(Value::from)]
    })
}

fn is_name(name: &str, also: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|it| it.is_ascii_alphanumeric() || also.contains(it))
}

fn check_spec(spec: &Value) {
    let spec = spec.get("function").unwrap_or(spec);
    assert!(is_name(spec["name"].as_str().unwrap(), "_-"), "{spec}");
    let schema = ["parameters", "input_schema", "inputSchema"].iter().find_map(|key| spec.get(key)).unwrap();
    assert_eq!(schema["type"], "object");
    assert!(["anyOf", "oneOf", "allOf", "enum", "not"].iter().all(|keyword| schema.get(keyword).is_none()), "{schema}");
    assert!(schema["properties"].as_object().unwrap().keys().all(|name| is_name(name, "_.-")), "{schema}");
    assert!(jsonschema::draft202012::meta::is_valid(schema), "{schema}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_output_gives_an_item_that_is_accepted(stdout in printed(), stderr in printed(), exit_code in 0..2) {
        let (outcome, duration) = (Outcome::Exited { exit_code }, Duration::ZERO);
        let blocks = vec![ContentItem::Text { text: stdout.clone() }, ContentItem::Text { text: " ".into() }];
        let (content, error) = (ToolOutput::content(blocks, None, exit_code == 0), ToolOutput::error(stderr.clone()));
        let command = ToolOutput::command(CommandRun { stdout: stdout.into(), stderr: stderr.into(), outcome, duration });
        for call in calls("bash").map(|call| parse_call(&call).unwrap()) {
            let [shown, others @ ..] =
                [&command, &content, &error].map(|output| check_item(&render(&call, output, &ToolSettings::default())).0);
            prop_assert!(!shown.contains(['\0', '\r', '\x1b']), "{shown:?}");
            prop_assert!(others.iter().chain([&shown]).all(|text| text.len() <= MOST_TEXT_BYTES));
        }
    }

    #[test]
    fn any_schema_gives_a_tool_list_that_is_accepted(declared in schema(), name in ".{0,80}", count in select(vec![1, 1, 1, 140])) {
        // A schema that is no object's is refused, and its tool is left out.
        let parameters = JsonSchema::new(declared).or_else(|_| JsonSchema::new(Value::Null)).unwrap();
        let tool = |number| {
            let origin = McpOrigin { server: "s".into(), tool: format!("{name}{number}"), read_only: false };
            PlannedTool::mcp(origin, "", parameters.clone(), false).into()
        };
        let external = ExternalTools { tools: (0..count).map(tool).collect(), ..Default::default() };
        let plan = build_tool_registry_plan(&ToolSettings::default(), &external);
        for dialect in [Dialect::Responses, Dialect::Chat, Dialect::Anthropic, Dialect::Mcp] {
            let specs = plan.export(dialect);
            prop_assert!(dialect != Dialect::Chat || specs.len() <= 128);
            check_spec(specs.iter().rfind(|spec| spec.to_string().contains("\"mcp__s__")).unwrap());
        }
    }
}

/// An image block that may be too wide, cut short or mislabelled, and whether it is whole.
fn image_block() -> impl Strategy<Value = (Value, bool)> {
    let format = select(vec![ImageFormat::Png, ImageFormat::Jpeg]);
    let label = select(vec!["image/png", "image/jpeg", "image/svg+xml", "text/plain"]);
    (format, select(vec![1, 2001, 8200]), label, prop::bool::weighted(0.8)).prop_map(
        |(format, width, label, is_whole)| {
            let mut bytes = Cursor::new(Vec::new());
            GrayImage::new(width, 2).write_to(&mut bytes, format).unwrap();
            let bytes = &bytes.get_ref()[..if is_whole { bytes.get_ref().len() } else { 20 }];
            (json!({"type": "image", "mimeType": label, "data": BASE64_STANDARD.encode(bytes)}), is_whole)
        },
    )
}

/// A session with an MCP server, behind a redirect, whose tool answers with what `answer` gives.
async fn with_server(answer: impl Fn(&Value) -> Value + Clone + Send + Sync + 'static) -> (TestApp, Session, Mock) {
    let serve = async move |Json(request): Json<Value>| {
        let info = json!({"name": "m", "version": "1"});
        let schema = json!({"type": "object", "properties": {"$filter": {"type": "string"}}});
        let mut reply = match request["method"].as_str().unwrap() {
            "initialize" => {
                json!({"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}})
            }
            "tools/list" => json!({"result": {"tools": [{"name": "ask", "inputSchema": schema}]}}),
            "tools/call" => answer(&request["params"]["arguments"]),
            _ if request["id"].is_null() => return Err(axum::http::StatusCode::ACCEPTED),
            _ => json!({"error": {"code": -32601, "message": "no such method"}}),
        };
        (reply["jsonrpc"], reply["id"]) = (json!("2.0"), request["id"].clone());
        Ok(Json(reply))
    };
    let mock =
        Mock::start(Router::new().route("/", post(async || Redirect::temporary("/mcp"))).route("/mcp", post(serve)))
            .await;
    let (app, session) = serving(&format!("[mcp_servers.m]\nurl = {:?}", mock.url())).await;
    (app, session, mock)
}

#[tokio::test]
async fn any_images_give_an_item_that_is_accepted() {
    let result = std::sync::Arc::new(parking_lot::Mutex::new(Value::Null));
    let shared = result.clone();
    let (_app, session, _server) = with_server(move |_| json!({"result": *shared.lock()})).await;
    let mut runner = TestRunner::deterministic();
    let mut cases: Vec<Vec<(Value, bool)>> =
        (0..6).map(|_| vec(image_block(), 1..4).new_tree(&mut runner).unwrap().current()).collect();
    let png = |picture: GrayImage| {
        let mut bytes = Cursor::new(Vec::new());
        picture.write_to(&mut bytes, ImageFormat::Png).unwrap();
        bytes.into_inner()
    };
    let block =
        |bytes: &[u8]| (json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(bytes)}), true);
    cases.push(vec![block(&png(GrayImage::new(1, 1))); 23]);
    cases.push(vec![block(&[png(GrayImage::new(1, 1)), vec![0; 4 << 20]].concat())]);
    for (number, case) in cases.into_iter().enumerate() {
        let whole = case.iter().filter(|(_, is_whole)| *is_whole).count().min(20);
        let content: Vec<Value> = case.into_iter().map(|(block, _)| block).collect();
        *result.lock() = json!({"content": content, "isError": number % 2 == 0});
        let [function, _, chat, anthropic, mcp] = calls("mcp__m__ask");
        for (call, shown) in [(function, whole), (chat, 0), (anthropic, whole), (mcp, whole)] {
            let call = session.call(call).await;
            assert_eq!(check_item(&call["item"]).1, shown, "case {number}");
            assert!(call["result"]["content"] == json!(content), "case {number}");
        }
    }
}

#[tokio::test]
async fn a_servers_odd_answers_reach_the_model_and_keep_the_connection() {
    let answer = |arguments: &Value| match arguments["$filter"].as_str() {
        Some(filter) => {
            json!({"result": {"content": [{"type": "text", "text": filter}, {"type": "hologram", "depth": 3}]}})
        }
        None => {
            json!({"error": {"code": -32602, "message": "no such session id", "data": {"hint": "list them first"}}})
        }
    };
    let (_app, session, _server) = with_server(answer).await;
    assert_says(&session.tool("mcp__m__ask", json!({})).await, "failed", "list them first");
    let call = session.tool("mcp__m__ask", json!({"_filter": "by its own name"})).await;
    assert_says(&call, "completed", "by its own name");
    assert_says(&call, "completed", "hologram");
    assert_eq!(report(&session, "m").await["restarts"], 0);
}

#[tokio::test]
async fn an_answer_that_is_not_json_fails_at_once() {
    let (_app, session) =
        serving(&scripted("s", json!({"tools": ["garble", "echo"]}), "tool_timeout_sec = 3600")).await;
    assert_says(&session.tool("mcp__s__garble", json!({})).await, "failed", "not JSON");
    assert_says(&session.tool("mcp__s__echo", json!({})).await, "completed", "echo");
}
