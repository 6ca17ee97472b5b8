//! A model that makes the calls it is given, one for each request, in the Responses API's form or in Anthropic's.

use std::{collections::VecDeque, sync::Arc};

use axum::{
    Json, Router,
    response::{IntoResponse, Response},
    routing::post,
};
use parking_lot::Mutex;
use tollgate_testkit::*;

/// Stands, as a `session_id`, for that of the process that was last reported to be running.
pub const RUNNING: &str = "RUNNING";

/// A tool's name and its arguments, which are text for a free-form tool.
pub type Step = (String, Value);

#[derive(Default)]
struct Script {
    steps: VecDeque<Step>,
    /// What each call was answered with.
    told: Vec<String>,
    is_waiting: bool,
}

pub struct Model {
    pub server: Mock,
    script: Arc<Mutex<Script>>,
}

pub fn step(tool: &str, arguments: Value) -> Step {
    (tool.to_owned(), arguments)
}

impl Script {
    fn next(&mut self, last_result: Option<&Value>) -> Option<Step> {
        if self.is_waiting {
            self.told.push(last_result.expect("the call was not answered").to_string());
        }
        let mut step = self.steps.pop_front();
        self.is_waiting = step.is_some();
        if let Some((_, arguments)) = step.as_mut().filter(|(_, arguments)| arguments["session_id"] == RUNNING) {
            let after = self.told.iter().rev().find_map(|told| told.split_once("session ID ")).map_or("", |it| it.1);
            let digits: String = after.chars().take_while(char::is_ascii_digit).collect();
            arguments["session_id"] = json!(digits.parse().unwrap_or(0));
        }
        step
    }
}

impl Model {
    pub async fn start() -> Self {
        let script = Arc::new(Mutex::new(Script::default()));
        let answering = |answer: fn(&mut Script, &Value) -> Response| {
            let script = script.clone();
            post(async move |Json(request): Json<Value>| answer(&mut script.lock(), &request))
        };
        let routes =
            Router::new().route("/v1/responses", answering(responses)).route("/v1/messages", answering(messages));
        Self { server: Mock::start(routes).await, script }
    }

    /// After these steps, it says that it is done.
    pub fn will(&self, steps: impl IntoIterator<Item = Step>) {
        *self.script.lock() = Script { steps: steps.into_iter().collect(), ..Script::default() };
    }

    /// Checks that the answer to each step has its text.
    #[track_caller]
    pub fn assert_told(&self, expected: &[&str]) {
        let told = &self.script.lock().told;
        assert_eq!(told.len(), expected.len(), "{told:#?}");
        for (answer, expected) in told.iter().zip(expected) {
            assert!(answer.contains(expected), "{expected:?} is not in {answer}\n{told:#?}");
        }
    }

    pub fn last_request(&self) -> Value {
        self.server.requests().iter().rev().find_map(|request| serde_json::from_slice(&request.body).ok()).unwrap()
    }
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn streamed(events: &[Value]) -> Response {
    let frames = events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    ([("content-type", "text/event-stream")], frames.collect::<String>()).into_response()
}

fn responses(script: &mut Script, request: &Value) -> Response {
    let id = unique("id");
    let item = match script.next(items(&request["input"]).rev().find_map(|item| item.get("output"))) {
        Some((name, Value::String(input))) => {
            json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input})
        }
        Some((name, arguments)) => {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()})
        }
        None => {
            let text = json!({"type": "output_text", "text": "Done.", "annotations": []});
            json!({"type": "message", "role": "assistant", "id": id, "status": "completed", "content": [text]})
        }
    };
    if request["stream"] != true {
        return Json(json!({"id": id, "object": "response", "status": "completed", "output": [item]})).into_response();
    }
    streamed(&[
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id}}),
    ])
}

fn messages(script: &mut Script, request: &Value) -> Response {
    let mut blocks = items(&request["messages"]).flat_map(|message| items(&message["content"]));
    let step = script.next(blocks.rfind(|block| block["type"] == "tool_result").map(|block| &block["content"]));
    let (block, stop) = match step {
        Some((name, input)) => {
            (json!({"type": "tool_use", "id": unique("toolu"), "name": name, "input": input}), "tool_use")
        }
        None => (json!({"type": "text", "text": "Done."}), "end_turn"),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let mut message = json!({"id": unique("msg"), "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage});
    if request["stream"] != true {
        (message["content"], message["stop_reason"]) = (json!([block]), json!(stop));
        return Json(message).into_response();
    }
    let (mut start, delta) = match block.get("input") {
        Some(input) => (block.clone(), json!({"type": "input_json_delta", "partial_json": input.to_string()})),
        None => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": block["text"]})),
    };
    if let Some(input) = start.get_mut("input") {
        *input = json!({});
    }
    streamed(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": start}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}
