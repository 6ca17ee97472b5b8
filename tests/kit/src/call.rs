//! Tool calls as a model writes them, and as the server reports them.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

/// A name that no other test on this machine is using.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{prefix}-{}-{:04}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn function_call(name: &str, arguments: Value) -> Value {
    json!({"type": "function_call", "call_id": unique("call"), "name": name, "arguments": arguments.to_string()})
}

pub fn custom_tool_call(name: &str, input: &str) -> Value {
    json!({"type": "custom_tool_call", "call_id": unique("call"), "name": name, "input": input})
}

pub fn shell(command: &[&str]) -> Value {
    function_call("shell", json!({"command": command}))
}

pub fn sh(script: &str) -> Value {
    shell(&["bash", "-c", script])
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call(pub Value);

impl Call {
    pub fn id(&self) -> &str {
        self.text("/call_id")
    }

    pub fn status(&self) -> &str {
        self.text("/status")
    }

    pub fn is_final(&self) -> bool {
        matches!(self.status(), "completed" | "failed" | "rejected" | "cancelled" | "interrupted")
    }

    /// The text for the model, in any dialect that gives it as one string.
    pub fn output(&self) -> &str {
        self.text(if self["item"].get("output").is_some() { "/item/output" } else { "/item/content" })
    }

    pub fn stdout(&self) -> &str {
        self.text("/result/stdout")
    }

    pub fn stderr(&self) -> &str {
        self.text("/result/stderr")
    }

    pub fn exit_code(&self) -> Option<i64> {
        self["result"]["exit_code"].as_i64()
    }

    pub fn asked(&self) -> bool {
        self["approval_ids"].as_array().is_some_and(|ids| !ids.is_empty())
    }

    /// Asserts that the call completed and, if it was a command, that it exited with 0.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        let failed_command = self["result"].get("exit_code").is_some_and(|code| code != 0);
        assert!(self.status() == "completed" && !failed_command, "the call did not succeed: {:#}", self.0);
        self
    }

    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("no text at {pointer} in {:#}", self.0))
    }
}

impl Deref for Call {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}
