//! Reviewing from a terminal.

use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::remote_client::{Remote, in_team, json_object, print_line, text, write_output};

/// Fields of an approval that say nothing about what is asked, or repeat another. Every other one is shown.
const NOT_SHOWN: [&str; 14] = [
    "id",
    "kind",
    "status",
    "command",
    "parts",
    "prompted",
    "session_id",
    "call",
    "call_id",
    "reviewers",
    "votes",
    "answer",
    "created_at",
    "prefix_rule",
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show every pending approval in full (the default)
    List {
        /// Only this session's
        #[arg(long)]
        session: Option<Uuid>,
        /// Only this team's
        #[arg(long)]
        team: Option<String>,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print an approval's whole diff
    Diff {
        /// The approval's id
        id: Uuid,
        /// For a push: one commit's message and diff, by its id or the start of that
        #[arg(long)]
        commit: Option<String>,
    },
    /// Let a call go on
    Approve {
        /// The approval's id
        id: Uuid,
        /// Do not ask again in this session
        #[arg(long)]
        for_session: bool,
        /// With --for-session: cover every command that starts with these words, such as "cargo test", or every
        /// request below this path
        #[arg(long, requires = "for_session")]
        prefix: Option<String>,
        /// For a question of kind `input`: each question's id and its answer
        #[arg(long, value_name = "JSON", value_parser = json_object)]
        answers: Option<Value>,
    },
    /// Refuse a call
    Deny {
        /// The approval's id
        id: Uuid,
        /// What the model is told
        #[arg(long)]
        reason: Option<String>,
        /// Also cancel the session's other unfinished calls
        #[arg(long)]
        abort: bool,
    },
}

pub async fn run(remote: &Remote, action: Option<Action>) -> anyhow::Result<()> {
    let (id, decision) = match action.unwrap_or(Action::List { session: None, team: None, json: false }) {
        Action::List { session, team, json } => {
            let filter = session.map(|id| format!("&session_id={id}")).unwrap_or_default();
            let show = |approval: &Value| if json { print_json(approval) } else { print_line(card(approval)) };
            return remote.each(&in_team(&format!("approvals?status=pending{filter}"), team), show).await;
        }
        Action::Diff { id, commit } => {
            let request = remote.request(Method::GET, &format!("approvals/{id}/diff"));
            let request = request.query(&Vec::from_iter(commit.map(|id| ("commit", id))));
            return Ok(write_output(std::io::stdout(), remote.bytes(request).await?)?);
        }
        Action::Approve { id, for_session, prefix, answers } => {
            let decision = if for_session { "approved_for_session" } else { "approved" };
            let words =
                |prefix: String| shlex::split(&prefix).ok_or_else(|| anyhow::anyhow!("--prefix has an unclosed quote"));
            (id, json!({"decision": decision, "prefix": prefix.map(words).transpose()?, "answers": answers}))
        }
        Action::Deny { id, reason, abort } => {
            (id, json!({"decision": if abort { "abort" } else { "denied" }, "reason": reason}))
        }
    };
    print_line(text(&remote.post(&format!("approvals/{id}/decision"), &decision).await?["status"]))
}

fn print_json(approval: &Value) -> anyhow::Result<()> {
    Ok(write_output(std::io::stdout(), format!("{approval}\n"))?)
}

/// An approval of any kind as text. Later lines of a value are marked, so that it cannot pose as another field.
fn card(approval: &Value) -> String {
    let mut card = format!("{} {}\n", text(&approval["id"]), text(&approval["kind"]));
    if approval["diff_complete"] == false && approval["unseen"] == false {
        card += &format!(
            "  The diff below is cut short. Read it with: tollgate approvals diff {}\n",
            text(&approval["id"])
        );
    }
    if approval["body_complete"] == false {
        card += "  The body below is cut short.\n";
    }
    for (name, value) in approval.as_object().into_iter().flatten() {
        if !NOT_SHOWN.contains(&name.as_str()) && !is_blank(value) && (name != "team" || value != "default") {
            let shown = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            card += &format!("  {name}: {}\n", shown.replace('\n', "\n    | "));
        }
    }
    card
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}
