//! Turns a tool's output into the item that answers its call, in the call's dialect.

mod command;
mod style;
mod terminal;
mod truncate;

pub use self::{style::Style, terminal::on_screen};

use serde_json::{Value, json};

use self::command::Framing;
use crate::output::structured_as_text;
use crate::{ContentItem, OutputBody, Reply, ToolCall, ToolOutput, ToolPayload, ToolSettings, code_mode};

/// The types of image that a model can be shown. Providers refuse the whole request over any other.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const FAILED: &str = "The tool reported an error.";

pub fn render(call: &ToolCall, output: &ToolOutput, settings: &ToolSettings) -> Value {
    if call.reply == Reply::Nested {
        return script_reply(call, output);
    }
    let output = &*terminal::as_seen(output);
    let tokens = requested_tokens(call).unwrap_or(usize::MAX).min(settings.max_output_tokens);
    let budget = tokens.saturating_mul(truncate::BYTES_PER_TOKEN);
    let renderer = Renderer { call, output, framing: Framing::of(call, settings), budget };
    let id = &call.call_id;
    let mut item = match call.reply {
        Reply::Function => {
            json!({"type": "function_call_output", "call_id": id, "output": renderer.text_or(responses_block)})
        }
        Reply::Custom => {
            json!({"type": "custom_tool_call_output", "call_id": id, "output": renderer.text_or(responses_block)})
        }
        Reply::LocalShell => {
            json!({"type": "local_shell_call_output", "id": id, "call_id": id, "output": renderer.text()})
        }
        Reply::Shell { max_output_length } => {
            let entries = command::shell_entries(output, max_output_length.unwrap_or(usize::MAX).min(budget));
            let mut item = json!({"type": "shell_call_output", "call_id": id, "output": entries});
            if let Some(length) = max_output_length {
                item["max_output_length"] = json!(length);
            }
            item
        }
        Reply::ApplyPatch => {
            let status = if output.success { "completed" } else { "failed" };
            json!({"type": "apply_patch_call_output", "call_id": id, "status": status, "output": renderer.text()})
        }
        Reply::ToolSearch => {
            let tools = if let OutputBody::Tools(tools) = &output.body { tools.as_slice() } else { &[] };
            json!({"type": "tool_search_output", "call_id": id, "status": "completed", "execution": "client", "tools": tools})
        }
        Reply::Chat => json!({"role": "tool", "tool_call_id": id, "content": renderer.text()}),
        Reply::Anthropic => renderer.anthropic_result(),
        Reply::Mcp => renderer.mcp_result(),
        Reply::Nested | Reply::Program => renderer.program_reply(),
    };
    let takes_caller = matches!(call.reply, Reply::Function | Reply::Custom | Reply::Shell { .. } | Reply::ApplyPatch);
    if let Some(caller) = call.caller.as_ref().filter(|_| takes_caller) {
        item["caller"] = caller.clone();
    }
    item
}

/// The budget that the model asked for, in the tools that let it.
fn requested_tokens(call: &ToolCall) -> Option<usize> {
    let of_script = |script| code_mode::options(script).ok()?.max_output_tokens;
    let number = |value: &Value| value.as_f64().filter(|tokens| *tokens >= 1.0).map(|tokens| tokens as usize);
    match (call.name.as_str(), &call.payload) {
        ("exec_command" | "write_stdin", ToolPayload::Function { arguments }) => {
            number(&arguments["max_output_tokens"])
        }
        ("wait", ToolPayload::Function { arguments }) => number(&arguments["max_tokens"]),
        ("exec", ToolPayload::Function { arguments }) => of_script(arguments["input"].as_str()?),
        ("exec", ToolPayload::Custom { input }) => of_script(input),
        _ => None,
    }
}

/// Renders one call's output for its model.
struct Renderer<'a> {
    call: &'a ToolCall,
    output: &'a ToolOutput,
    framing: Framing,
    budget: usize,
}

impl Renderer<'_> {
    fn text(&self) -> String {
        let Self { call, output, framing, budget } = *self;
        let text = match &output.body {
            OutputBody::Commands(runs) if runs.len() == 1 => {
                return framing.apply(call, &runs[0], budget, |text| output.followed_by_notes(text));
            }
            OutputBody::Commands(runs) => {
                let framed = runs.iter().map(|run| framing.apply(call, run, budget / runs.len(), |text| text));
                framed.collect::<Vec<_>>().join("\n")
            }
            OutputBody::Cancelled { elapsed } if framing != Framing::Bare && call.name != "apply_patch" => {
                format!("Wall time: {:.1} seconds\naborted by user", elapsed.as_secs_f64())
            }
            // A spec that is cut is useless, and the search's limit already bounds these.
            OutputBody::Tools(_) => output.body_text(),
            _ => truncate::fit(output.body_text(), budget),
        };
        output.followed_by_notes(text)
    }

    /// Plain text, or a list of blocks if there is an image to show.
    fn text_or(&self, block: fn(ContentItem) -> Value) -> Value {
        let is_shown = |item: &ContentItem| matches!(item, ContentItem::Image { mime_type, .. } if IMAGE_TYPES.contains(&mime_type.as_str()));
        match &self.output.body {
            OutputBody::Content { items, structured } if items.iter().any(is_shown) => {
                let shown =
                    items.iter().map(|item| if is_shown(item) { item.clone() } else { text_item(item.as_text()) });
                let all = shown.chain(structured_as_text(items, structured.as_ref()).map(text_item)).collect();
                self.fit_items(all).filter(|item| !is_blank(item)).map(block).collect()
            }
            _ => Value::String(self.text()),
        }
    }

    /// Cuts the texts to their shares of the budget, and adds the notes. Images are never cut.
    fn fit_items(&self, items: Vec<ContentItem>) -> impl Iterator<Item = ContentItem> {
        let length = |item: &ContentItem| if let ContentItem::Text { text } = item { text.len() } else { 0 };
        let shares = truncate::share(&items.iter().map(length).collect::<Vec<_>>(), self.budget);
        let fitted = items.into_iter().zip(shares).map(|(item, share)| match item {
            ContentItem::Text { text } => text_item(truncate::fit(text, share)),
            other => other,
        });
        fitted.chain(self.output.notes.iter().cloned().map(text_item))
    }

    /// Anthropic refuses an error that is empty or holds an image, and then every later request too.
    fn anthropic_result(&self) -> Value {
        let (mut content, mut is_error) = (self.text_or(anthropic_block), !self.output.success);
        match &mut content {
            Value::String(text) if is_error && text.trim().is_empty() => *text = FAILED.to_owned(),
            Value::Array(blocks) if is_error => {
                blocks.push(anthropic_block(text_item(FAILED.to_owned())));
                is_error = false;
            }
            _ => {}
        }
        json!({"type": "tool_result", "tool_use_id": self.call.call_id, "content": content, "is_error": is_error})
    }

    fn mcp_result(&self) -> Value {
        let ToolOutput { body, success, notes, .. } = self.output;
        match body {
            OutputBody::Content { items, structured } if notes.is_empty() => {
                call_tool_result(self.fit_items(items.clone()).collect(), structured.as_ref(), *success)
            }
            // Many clients show a model nothing but structured content, which would hide the notes.
            OutputBody::Content { items, structured } => {
                let all = items.iter().cloned().chain(structured_as_text(items, structured.as_ref()).map(text_item));
                call_tool_result(self.fit_items(all.collect()).collect(), None, *success)
            }
            _ => call_tool_result(vec![text_item(self.text())], None, *success),
        }
    }

    fn program_reply(&self) -> Value {
        let mut reply = json!({"call_id": self.call.call_id, "output": self.text(), "success": self.output.success});
        if let OutputBody::Commands(runs) = &self.output.body
            && let Some(last) = runs.last()
        {
            command::add_state(&mut reply, last);
        }
        reply
    }
}

fn is_blank(item: &ContentItem) -> bool {
    matches!(item, ContentItem::Text { text } if text.trim().is_empty())
}

fn text_item(text: String) -> ContentItem {
    ContentItem::Text { text }
}

fn call_tool_result(content: Vec<ContentItem>, structured: Option<&Value>, success: bool) -> Value {
    let mut result = json!({"content": content, "isError": !success});
    if let Some(structured) = structured {
        result["structuredContent"] = structured.clone();
    }
    result
}

fn responses_block(item: ContentItem) -> Value {
    match item {
        ContentItem::Image { mime_type, data } => {
            json!({"type": "input_image", "image_url": format!("data:{mime_type};base64,{data}"), "detail": "auto"})
        }
        other => json!({"type": "input_text", "text": other.as_text()}),
    }
}

fn anthropic_block(item: ContentItem) -> Value {
    match item {
        ContentItem::Image { mime_type, data } => {
            json!({"type": "image", "source": {"type": "base64", "media_type": mime_type, "data": data}})
        }
        other => json!({"type": "text", "text": other.as_text()}),
    }
}

/// The answer to a call that a script made. `value` is what its promise resolves to, and `error` what it throws.
/// Nothing is cut, since the script picks what the model sees.
fn script_reply(call: &ToolCall, output: &ToolOutput) -> Value {
    let value = match &output.body {
        OutputBody::Error(_) | OutputBody::Cancelled { .. } => {
            return json!({"call_id": call.call_id, "error": output.plain_text()});
        }
        OutputBody::Commands(runs) if runs.len() == 1 => command::script_value(output, &runs[0]),
        OutputBody::Content { items, structured } => {
            call_tool_result(items.clone(), structured.as_ref(), output.success)
        }
        OutputBody::Json(value) => value.clone(),
        OutputBody::Tools(tools) => json!(tools),
        OutputBody::Text(_) | OutputBody::Commands(_) => json!(output.plain_text()),
    };
    json!({"call_id": call.call_id, "value": value})
}
