//! The built-in tools, as a model calls them.
#![cfg(test)]

mod bash;
mod claude_code;
mod files;
mod models;
mod output;
mod patches;
mod people;
mod terminals;

use tollgate_testkit::*;

/// A call in Anthropic's dialect.
fn tool_use(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": unique("toolu"), "name": name, "input": input})
}

#[track_caller]
fn assert_failed(call: &Call, words: &str) {
    assert!(call.status() == "failed" && call.output().contains(words), "{call}");
}
