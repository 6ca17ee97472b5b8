//! The facts of an event: what is left of its data once it is erased.

use serde_json::Value;

/// The families and types of events that hold nothing of a session's content.
const ALL_FACTS: [&str; 8] =
    ["token.", "person.", "sign_in.", "rule.", "config.", "session.erased", "content.erased", "audit.trimmed"];

/// Whether the field at this path is a fact. The items of a list have the list's path. Any field that is not named here
/// is content, so that a new one is erased until someone decides otherwise.
fn is_fact(path: &[&str]) -> bool {
    match path {
        ["by" | "principal" | "call" | "session_id" | "message_id" | "tool" | "server" | "kind" | "stream"]
        | ["status" | "attempt" | "outcome" | "exit_code" | "verdict" | "allowed" | "complete" | "force"]
        | ["asked" | "signal" | "pid" | "total_skipped"]
        | ["bytes" | "bytes_sent" | "bytes_received" | "entries" | "files" | "tools" | "duration_ms"]
        | ["approval_mode" | "setup_pending" | "port"]
        | ["snapshot_id" | "previous_snapshot_id" | "origin" | "from" | "to" | "node_id" | "draining"]
        | ["lost", "total_calls"]
        | ["decided_by", "type" | "id" | "name"]
        | ["decided_by", "also", "type" | "id" | "name"]
        | ["session", "id" | "team" | "principal" | "owner" | "ancestors" | "profile" | "approval_mode"]
        | ["approval", "id" | "call" | "kind" | "status" | "reviewers" | "needs_admin" | "decided_by" | "decided_at"]
        | ["grant", "id" | "kind" | "scope" | "approval_id" | "granted_by"]
        | ["message", "id" | "recipient" | "kind"]
        | ["totals", "verdict" | "connections" | "bytes_sent" | "bytes_received"] => true,
        ["approval", "answer" | "votes", rest @ ..] => {
            matches!(rest, ["by", "type" | "id" | "name"] | ["given", "decision" | "scope" | "action"])
        }
        _ => false,
    }
}

/// The facts in `value`, which is at `path`, or `None` if it has none.
fn facts_in<'a>(value: &'a Value, path: &mut Vec<&'a str>) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let mut facts = serde_json::Map::new();
            for (key, field) in fields {
                path.push(key);
                facts.extend(facts_in(field, path).map(|fact| (key.clone(), fact)));
                path.pop();
            }
            (!facts.is_empty()).then_some(facts.into())
        }
        Value::Array(items) => {
            let facts: Vec<Value> = items.iter().filter_map(|item| facts_in(item, path)).collect();
            (!facts.is_empty()).then_some(facts.into())
        }
        _ => is_fact(path).then(|| value.clone()),
    }
}

/// The facts of an event, as an object, or `None` if it has no content besides them.
pub(crate) fn apart_from_content(kind: &str, data: &str) -> Option<Value> {
    if data == "{}" || ALL_FACTS.iter().any(|start| kind.starts_with(start)) {
        return None;
    }
    // Data that cannot be read counts as content, all of it.
    let data: Value = serde_json::from_str(data).unwrap_or_default();
    let facts = facts_in(&data, &mut Vec::new()).unwrap_or_else(|| serde_json::Map::new().into());
    (facts != data).then_some(facts)
}
