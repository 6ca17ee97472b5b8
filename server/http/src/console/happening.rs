//! The events that stand between calls in a timeline, in words.

use serde_json::Value;
use tollgate_model::{Covers, Event, RESTORE_TURN, Time};

use super::{headline, page::Fields, text};

/// The types of event that a timeline shows.
pub const KINDS: &[&str] = &[
    "session.updated",
    "session.stopped",
    "session.deleted",
    "session.restored",
    "session.moved",
    "session.recovered",
    "snapshot.created",
    "snapshot.deleted",
    "turn.undone",
    "process.killed",
    "grant.created",
    "grant.revoked",
    "network.push",
    "file.uploaded",
    "file.downloaded",
    "port.opened",
    "agent.spawned",
    "agent.reported",
    "agent.closed",
];

pub struct Happening {
    pub seq: i64,
    pub at: Time,
    /// Who did it, if anyone did.
    pub by: Option<String>,
    /// What was done, starting with a verb. Code is in backticks.
    pub what: String,
    pub link: Option<String>,
    /// For an undo: the turn that takes it back, and each path that it could not restore with the reason.
    pub redo: Option<String>,
    pub skipped: Vec<(String, String)>,
    pub total_skipped: u64,
}

/// Whether a turn is one that an undo made.
pub fn is_undo(turn: &str) -> bool {
    turn.strip_prefix("undo-").is_some_and(|id| id.parse::<uuid::Uuid>().is_ok())
}

/// A turn as part of a sentence.
pub fn turn_name(turn: impl AsRef<str>) -> String {
    match turn.as_ref() {
        "0" => "the calls before any turn".into(),
        turn if is_undo(turn) => "an undo".into(),
        turn if turn.strip_prefix(RESTORE_TURN).is_some_and(|id| id.parse::<uuid::Uuid>().is_ok()) => {
            "a restore".into()
        }
        turn => format!("turn {turn}"),
    }
}

fn word(value: &Value) -> String {
    text::shortened(value.as_str().unwrap_or_default(), 300)
}

fn transfer(verb: &str, data: &Value) -> String {
    let what = if data["kind"] == "archive" { "an archive".into() } else { format!("`{}`", word(&data["path"])) };
    let part = if data["complete"] == false { "part of " } else { "" };
    format!("{verb} {part}{what} ({})", text::bytes(data["bytes"].as_u64().unwrap_or(0)))
}

fn covered(grant: &Value) -> String {
    let covers = serde_json::from_value::<Covers>(grant.clone());
    covers.map_or("something that has been erased".into(), |covers| headline::covered_in_full(&covers))
}

/// What an event did, unless it is of no interest.
fn what(kind: &str, data: &Value) -> Option<String> {
    let snapshot = || data.get("name").filter(|name| name.is_string()).map_or_else(|| word(&data["snapshot_id"]), word);
    let agent = || word(&data["path"]);
    Some(match kind {
        "session.updated" => format!("changed the approval mode to `{}`", word(data.get("approval_mode")?)),
        "session.stopped" => "stopped the session".into(),
        "session.deleted" => "closed the session".into(),
        "session.restored" => format!("restored the snapshot `{}`", snapshot()),
        "session.moved" => format!("moved the session from node `{}` to `{}`", word(&data["from"]), word(&data["to"])),
        "session.recovered" => "recovered the session, without its unsaved changes".into(),
        "snapshot.created" if data["origin"] == "before_restore" => {
            format!("began a restore, which kept the files from before it as the snapshot `{}`", snapshot())
        }
        "snapshot.created" => {
            format!("took the snapshot `{}` ({})", snapshot(), text::bytes(data["bytes"].as_u64().unwrap_or(0)))
        }
        "snapshot.deleted" => format!("deleted the snapshot `{}`", snapshot()),
        "turn.undone" => {
            let force = if data["force"] == true { ", by force" } else { "" };
            format!(
                "took back {}{force} ({})",
                turn_name(word(&data["turn_id"])),
                text::counted(&data["files"], "file")
            )
        }
        "process.killed" => {
            let command: Vec<_> = data["command"].as_array().into_iter().flatten().map(word).collect();
            format!("ended the process `{}`", text::shortened(&command.join(" "), 300))
        }
        "grant.created" => format!("granted, for the {}, {}", word(&data["grant"]["scope"]), covered(&data["grant"])),
        "grant.revoked" => format!("revoked the grant of {}", covered(&data["grant"])),
        "network.push" => {
            let refs: Vec<_> = data["updates"].as_array()?.iter().take(5).map(|update| word(&update["ref"])).collect();
            let what = format!("`{}` to `{}`", refs.join(" "), word(&data["repository"]));
            match data["reason"].as_str() {
                Some(reason) => format!("the gate refused a push of {what}: {}", text::shortened(reason, 300)),
                None => format!("the gate passed a push of {what} ({})", text::counted(&data["commits"], "commit")),
            }
        }
        "file.uploaded" => transfer("uploaded", data),
        "file.downloaded" => transfer("downloaded", data),
        "port.opened" if data["kind"] == "preview" => format!("opened a preview of port {}", data["port"]),
        "port.opened" => format!("connected to port {}", data["port"]),
        "agent.spawned" => format!("started the sub-agent `{}`", agent()),
        "agent.closed" => format!("closed the sub-agent `{}`", agent()),
        "agent.reported" => match data["status"].get("errored") {
            Some(error) => format!("the sub-agent `{}` failed: {}", agent(), word(error)),
            None => data["status"].get("completed").map(|_| format!("the sub-agent `{}` finished", agent()))?,
        },
        _ => return None,
    })
}

fn begins_restore(event: &Event) -> bool {
    event.kind == "snapshot.created"
        && serde_json::from_str::<Value>(event.data.get()).is_ok_and(|data| data["origin"] == "before_restore")
}

impl Happening {
    /// Those of `events`, which are newest first. The stop with which a restore begins is no entry of its own.
    pub fn among(events: &[Event]) -> Vec<Self> {
        let (mut happenings, mut in_restore) = (Vec::new(), false);
        for event in events {
            if in_restore && event.kind == "session.stopped" {
                in_restore = false;
                continue;
            }
            in_restore = begins_restore(event);
            happenings.extend(Self::of(event));
        }
        happenings
    }

    fn of(event: &Event) -> Option<Self> {
        let data: Value = serde_json::from_str(event.data.get()).ok()?;
        let text_at = |pointer: &str| data.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let redo = text_at("/undo_turn_id");
        let diff =
            |turn: &String| format!("/sessions/{}/diff{}", event.session_id, Fields::default().with("turn", turn));
        let card = text_at("/grant/approval_id").map(|id| format!("/approvals/{id}"));
        let restore = text_at("/turn_id").filter(|_| event.kind == "session.restored");
        let agent =
            text_at("/session_id").filter(|_| event.kind.starts_with("agent.")).map(|id| format!("/sessions/{id}"));
        let skipped = data["skipped"].as_array().into_iter().flatten();
        Some(Self {
            seq: event.seq,
            at: event.at,
            by: text_at("/by").or_else(|| text_at("/grant/granted_by")),
            what: what(&event.kind, &data)?,
            link: redo.as_ref().or(restore.as_ref()).map(diff).or(card).or(agent),
            redo,
            skipped: skipped.map(|path| (word(&path["path"]), word(&path["reason"]))).collect(),
            total_skipped: data["total_skipped"].as_u64().unwrap_or(0),
        })
    }
}
