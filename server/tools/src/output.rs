//! What a tool produced, before any dialect or budget is applied.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Captured, FunctionCallError,
    json::{MAX_DEPTH, depth, is_too_deep},
};

const INTERRUPTED: &str = "The call was interrupted by a restart of the server, and was not run again. It may have \
had some or all of its effects: check before you repeat it.";

/// The result of one call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolOutput {
    pub body: OutputBody,
    pub success: bool,
    /// Lines for the model that follow the body and are never cut, such as what the sandbox denied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Fields for programs, merged into [`Self::result`].
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub details: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputBody {
    Text(String),
    Json(Value),
    Content {
        items: Vec<ContentItem>,
        structured: Option<Value>,
    },
    Commands(Vec<CommandRun>),
    /// Specs that `tool_search` found.
    Tools(Vec<Value>),
    Error(String),
    Cancelled {
        elapsed: Duration,
    },
}

/// One block of a result, serialised as an MCP content block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ContentItem {
    Text {
        text: String,
    },
    Image {
        #[serde(rename = "mimeType")]
        mime_type: String,
        /// The image in Base64.
        data: String,
    },
    /// Any other block, such as audio or a resource.
    #[serde(untagged)]
    Other(Value),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandRun {
    pub stdout: Captured,
    pub stderr: Captured,
    pub outcome: Outcome,
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Exited { exit_code: i32 },
    Signalled { signal: i32 },
    TimedOut,
    OutOfMemory,
    Cancelled,
    Running { session_id: u32 },
}

impl Outcome {
    /// The exit code that a shell would report, or `None` while the process runs.
    pub fn shell_code(self) -> Option<i32> {
        match self {
            Self::Exited { exit_code } => Some(exit_code),
            Self::Signalled { signal } => Some(signal.saturating_add(128)),
            Self::TimedOut => Some(124),
            Self::OutOfMemory => Some(137),
            Self::Cancelled => Some(130),
            Self::Running { .. } => None,
        }
    }
}

impl ContentItem {
    /// An image from a base64 `data:` URL.
    pub fn from_data_url(url: &str) -> Option<Self> {
        let (mime_type, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Some(Self::Image { mime_type: mime_type.to_owned(), data: data.to_owned() })
    }

    /// The block as text, for where only text will do. Base64 is left out, since it is of no use to a model.
    pub fn as_text(&self) -> String {
        match self {
            Self::Text { text } => text.clone(),
            Self::Image { mime_type, .. } => format!("[an image of type {mime_type}, which cannot be shown here]"),
            Self::Other(block) => {
                let mut block = block.clone();
                for pointer in ["/data", "/resource/blob"] {
                    if let Some(bytes) = block.pointer_mut(pointer) {
                        *bytes = json!("[binary data left out]");
                    }
                }
                block.to_string()
            }
        }
    }
}

impl OutputBody {
    /// Turns JSON that is nested too deep to be read back into its text. The tool has run, so nothing is refused.
    fn with_deep_json_as_text(self) -> Self {
        match self {
            Self::Json(value) if is_too_deep(&value) => Self::Text(value.to_string()),
            // A spec has a few levels of its own around a schema, which may itself be at the limit.
            Self::Tools(tools) if tools.iter().any(|spec| depth(spec) > MAX_DEPTH + 8) => {
                Self::Text(json!({"tools": tools}).to_string())
            }
            Self::Content { mut items, mut structured } => {
                items.extend(structured.take_if(|value| is_too_deep(value)).map(ContentItem::Other));
                for item in &mut items {
                    if let ContentItem::Other(block) = item
                        && is_too_deep(block)
                    {
                        *item = ContentItem::Text { text: block.to_string() };
                    }
                }
                Self::Content { items, structured }
            }
            other => other,
        }
    }
}

impl ToolOutput {
    pub fn new(body: OutputBody, success: bool) -> Self {
        Self { body: body.with_deep_json_as_text(), success, notes: Vec::new(), details: Map::new() }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(OutputBody::Text(text.into()), true)
    }

    pub fn json(value: Value) -> Self {
        Self::new(OutputBody::Json(value), true)
    }

    pub fn content(items: Vec<ContentItem>, structured: Option<Value>, success: bool) -> Self {
        Self::new(OutputBody::Content { items, structured }, success)
    }

    pub fn image(mime_type: impl Into<String>, base64: impl Into<String>) -> Self {
        Self::content(vec![ContentItem::Image { mime_type: mime_type.into(), data: base64.into() }], None, true)
    }

    pub fn command(run: CommandRun) -> Self {
        Self::commands(vec![run])
    }

    pub fn commands(runs: Vec<CommandRun>) -> Self {
        let success = runs.iter().all(|run| run.outcome.shell_code().is_none_or(|code| code == 0));
        Self::new(OutputBody::Commands(runs), success)
    }

    /// The output of an applied patch, which models expect to read like a command that succeeded.
    pub fn patched(summary: impl Into<String>, duration: Duration) -> Self {
        let outcome = Outcome::Exited { exit_code: 0 };
        Self::command(CommandRun { stdout: summary.into().into(), stderr: Captured::default(), outcome, duration })
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self::new(OutputBody::Error(text.into()), false)
    }

    pub fn cancelled(elapsed: Duration) -> Self {
        Self::new(OutputBody::Cancelled { elapsed }, false)
    }

    pub fn interrupted() -> Self {
        Self::error(INTERRUPTED)
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn with_detail(mut self, key: &str, value: Value) -> Self {
        self.details.insert(key.to_owned(), value);
        self
    }

    /// The call's `result`, for programs.
    pub fn result(&self) -> Value {
        let mut result = match &self.body {
            OutputBody::Text(text) => json!({"text": text}),
            OutputBody::Json(value) => json!({"value": value}),
            OutputBody::Content { items, structured } => {
                json!({"content": items, "structured_content": structured, "is_error": !self.success})
            }
            OutputBody::Commands(runs) => commands_result(runs),
            OutputBody::Tools(tools) => json!({"tools": tools}),
            OutputBody::Error(error) => json!({"error": error}),
            OutputBody::Cancelled { .. } => json!(Outcome::Cancelled),
        };
        result["success"] = json!(self.success);
        if !self.notes.is_empty() {
            result["notes"] = json!(self.notes);
        }
        for (key, value) in &self.details {
            result[key] = value.clone();
        }
        result
    }

    /// All the text, with no framing and no budget.
    pub fn plain_text(&self) -> String {
        self.followed_by_notes(self.body_text())
    }

    pub(crate) fn body_text(&self) -> String {
        match &self.body {
            OutputBody::Text(text) | OutputBody::Error(text) => text.clone(),
            OutputBody::Json(value) => value.to_string(),
            OutputBody::Content { items, structured } => {
                let texts =
                    items.iter().map(ContentItem::as_text).chain(structured_as_text(items, structured.as_ref()));
                texts.collect::<Vec<_>>().join("\n")
            }
            OutputBody::Commands(runs) => runs.iter().flat_map(|run| [run.stdout.text(), run.stderr.text()]).collect(),
            OutputBody::Tools(tools) => json!({"tools": tools}).to_string(),
            OutputBody::Cancelled { elapsed } => format!("aborted by user after {:.1}s", elapsed.as_secs_f64()),
        }
    }

    pub(crate) fn followed_by_notes(&self, text: String) -> String {
        self.notes.iter().fold(text, |text, note| with_line(text, note))
    }
}

impl From<FunctionCallError> for ToolOutput {
    fn from(error: FunctionCallError) -> Self {
        Self::error(error.to_string())
    }
}

pub(crate) fn with_line(mut text: String, line: &str) -> String {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text + line
}

/// Structured content as text, unless the blocks already repeat it, as MCP recommends that they do. MCP's SDKs wrap a
/// value that is not an object in an object with one field, so that field is compared too.
pub(crate) fn structured_as_text(items: &[ContentItem], structured: Option<&Value>) -> Option<String> {
    let structured = structured?;
    let repeats = |item: &ContentItem, value: &Value| match item {
        ContentItem::Text { text } if value == text || value["text"] == *text && value["type"] == "text" => true,
        ContentItem::Text { text } => serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value),
        ContentItem::Image { data, .. } => value["data"] == *data,
        ContentItem::Other(block) => block == value,
    };
    let is_repeated = |value: &Value| {
        let item_by_item = |list: &Vec<Value>| {
            !list.is_empty() && list.len() == items.len() && items.iter().zip(list).all(|(a, b)| repeats(a, b))
        };
        items.iter().any(|item| repeats(item, value)) || value.as_array().is_some_and(item_by_item)
    };
    let wrapped = structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
    if is_repeated(structured) || wrapped.is_some_and(is_repeated) {
        return None;
    }
    Some(structured.to_string())
}

/// The `result` of one or more commands. Several read as one, with the outcome of the first that failed, and `commands`
/// has each by itself.
fn commands_result(runs: &[CommandRun]) -> Value {
    let failed = runs.iter().find(|run| run.outcome != Outcome::Exited { exit_code: 0 });
    let mut result = json!(failed.map_or(Outcome::Exited { exit_code: 0 }, |run| run.outcome));
    let (stdouts, stderrs): (Vec<_>, Vec<_>) = runs.iter().map(|run| (&run.stdout, &run.stderr)).unzip();
    for (name, streams) in [("stdout", stdouts), ("stderr", stderrs)] {
        result[name] = Value::String(streams.iter().map(|stream| stream.text()).collect());
        let omitted: u64 = streams.iter().map(|stream| stream.omitted_bytes).sum();
        if omitted > 0 {
            result[format!("{name}_omitted_bytes")] = json!(omitted);
            result[format!("{name}_bytes")] = json!(streams.iter().map(|stream| stream.total_bytes).sum::<u64>());
        }
    }
    result["duration_ms"] = json!(runs.iter().map(|run| run.duration).sum::<Duration>().as_millis() as u64);
    result["denials"] = json!([]);
    if runs.len() > 1 {
        result["commands"] = runs.chunks(1).map(commands_result).collect();
    }
    result
}
