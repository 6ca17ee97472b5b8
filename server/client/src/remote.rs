//! Sessions, calls and approvals from a terminal.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::remote_client::{
    Connection, Remote, confirm, in_team, json_object, print_line, text, visible, write_output,
};
use super::{remote_approvals, remote_people};

/// The exit statuses that `timeout` and a shell give for these endings.
const TIMED_OUT: i32 = 124;
const KILLED: i32 = 137;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open, list and delete sessions
    Session {
        #[command(subcommand)]
        action: SessionAction,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete a session and erase all its content for good; the audit log keeps who did and decided what
    Erase {
        /// The session's id
        session: Uuid,
        /// Do not ask, as it otherwise does in a terminal
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Run a command in a session, and exit with its status
    ///
    /// It runs the program with no shell. Output past `limits.output_bytes` is an error. Ctrl-C cancels it.
    Run {
        /// The session's id
        session: Uuid,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Call any tool in a session, and print the call as JSON
    Call {
        /// The session's id
        session: Uuid,
        /// The tool's name
        tool: String,
        /// A JSON object
        #[arg(default_value = "{}", value_parser = json_object)]
        arguments: Value,
        #[command(flatten)]
        connection: Connection,
    },
    /// List and decide approvals
    Approvals {
        #[command(subcommand)]
        action: Option<remote_approvals::Action>,
        #[command(flatten)]
        connection: Connection,
    },
    /// List what each of your teams holds of each pool, and the most that it may
    Quotas {
        #[command(flatten)]
        connection: Connection,
    },
    /// List your teams, each with your role in it
    Teams {
        #[command(flatten)]
        connection: Connection,
    },
    /// Make, list and revoke tokens
    Token {
        #[command(subcommand)]
        action: remote_people::TokenAction,
        #[command(flatten)]
        connection: Connection,
    },
    /// Invite, list and remove people
    People {
        #[command(subcommand)]
        action: remote_people::PeopleAction,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Subcommand)]
pub enum SessionAction {
    /// Open a session and print its id
    New(Box<NewSession>),
    /// List sessions
    List {
        /// Only this team's
        #[arg(long)]
        team: Option<String>,
    },
    /// Delete a session and its workspace
    Delete {
        /// The session's id
        session: Uuid,
    },
    /// Let a session whose worker is lost go on from its last save, and print what that gives up
    Recover {
        /// The session's id
        session: Uuid,
    },
}

#[derive(clap::Args)]
pub struct NewSession {
    /// A name for people
    #[arg(long)]
    name: Option<String>,
    /// Its team [default: yours]
    #[arg(long)]
    team: Option<String>,
    /// on_request, on_escalation, on_change, never (never ask) or always (always reject)
    #[arg(long)]
    approval_mode: Option<String>,
    /// Work in this folder of the server's machine, in place
    #[arg(long, value_name = "DIR", conflicts_with_all = ["git", "snapshot"])]
    attach: Option<PathBuf>,
    /// Start from a clone of this repository
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// Start from the snapshot with this id or name; with --git, then fetch the newest commit
    #[arg(long)]
    snapshot: Option<String>,
    /// Run on this OCI image, whose system can be written
    #[arg(long, value_name = "REFERENCE")]
    image: Option<String>,
    /// Any other settings, as the body of `POST /v1/sessions`
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json_object)]
    settings: Value,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Session { action, connection } => session(&connection.open()?, action).await,
        Command::Erase { session, yes, connection } => erase(&connection.open()?, session, yes).await,
        Command::Run { session, command, connection } => {
            let remote = connection.open()?;
            let call = remote.call(&session.to_string(), "shell", json!({"command": command})).await?;
            std::process::exit(relay(&remote, &call).await?)
        }
        Command::Call { session, tool, arguments, connection } => {
            let call = connection.open()?.call(&session.to_string(), &tool, arguments).await?;
            write_output(std::io::stdout(), format!("{call:#}\n"))?;
            completed(&call)
        }
        Command::Approvals { action, connection } => remote_approvals::run(&connection.open()?, action).await,
        Command::Quotas { connection } => remote_people::quotas(&connection.open()?).await,
        Command::Teams { connection } => remote_people::teams(&connection.open()?).await,
        Command::Token { action, connection } => remote_people::tokens(&connection.open()?, action).await,
        Command::People { action, connection } => remote_people::people(&connection.open()?, action).await,
    }
}

async fn session(remote: &Remote, action: SessionAction) -> anyhow::Result<()> {
    match action {
        SessionAction::New(new) => {
            let NewSession { name, team, approval_mode, attach, git, snapshot, image, mut settings } = *new;
            let attach = attach.map(std::path::absolute).transpose().context("--attach")?;
            for (keys, value) in [
                (&["name"][..], json!(name)),
                (&["team"], json!(team)),
                (&["approval_mode"], json!(approval_mode)),
                (&["workspace", "path"], json!(attach)),
                (&["workspace", "git", "url"], json!(git)),
                (&["workspace", "snapshot"], json!(snapshot)),
                (&["image"], json!(image)),
            ] {
                if !value.is_null() {
                    *place_of(&mut settings, keys)? = value;
                }
            }
            print_line(text(&remote.post("sessions", &settings).await?["id"]))
        }
        SessionAction::List { team } => {
            let columns = ["id", "status", "approval_mode", "name"];
            remote
                .each(&in_team("sessions", team), |session| {
                    print_line(columns.map(|key| text(&session[key])).join("\t"))
                })
                .await
        }
        SessionAction::Delete { session } => remote.delete(&format!("sessions/{session}")).await,
        SessionAction::Recover { session } => {
            let recovered = remote.post(&format!("sessions/{session}/recover"), &json!({})).await?;
            let lost = ["calls", "other"].into_iter().filter_map(|key| recovered["lost"][key].as_array()).flatten();
            lost.map(text).try_for_each(|what| print_line(format!("may have lost the changes of {what}")))
        }
    }
}

/// The place that `keys` lead to in an object, which is made if need be.
fn place_of<'a>(settings: &'a mut Value, keys: &[&str]) -> anyhow::Result<&'a mut Value> {
    keys.iter().try_fold(settings, |outer, key| {
        ensure!(outer.is_object() || outer.is_null(), "--settings: {key} has no place in {outer}");
        Ok(&mut outer[key])
    })
}

async fn erase(remote: &Remote, session: Uuid, is_confirmed: bool) -> anyhow::Result<()> {
    if !is_confirmed && std::io::stdin().is_terminal() {
        let question = format!("Erase session {session}, with its files and its sub-agents, for good?");
        ensure!(confirm(&question)?, "nothing was erased");
    }
    let request = remote.request(Method::POST, &format!("sessions/{session}/erase"));
    let erasure = remote.send(request).await?;
    let listed = |field: &str| erasure[field].as_array().into_iter().flatten().map(text);
    for remark in listed("remarks") {
        eprintln!("tollgate: {}", visible(remark));
    }
    for fork in listed("forks") {
        eprintln!("tollgate: its fork {} lives on, with the files that it began with", visible(fork));
    }
    listed("sessions").try_for_each(|id| print_line(format!("erased {id}")))
}

/// Prints a command's output as if it had run here, and gives its exit status.
async fn relay(remote: &Remote, call: &Value) -> anyhow::Result<i32> {
    completed(call)?;
    let result = &call["result"];
    relay_stream(remote, call, "stdout", std::io::stdout).await?;
    relay_stream(remote, call, "stderr", std::io::stderr).await?;
    let code = result["exit_code"].as_i64().and_then(|code| i32::try_from(code).ok());
    Ok(match text(&result["outcome"]) {
        "exited" => code.unwrap_or(1),
        outcome => {
            eprintln!("tollgate: the command ended as {outcome}");
            code.unwrap_or(if outcome == "timed_out" { TIMED_OUT } else { KILLED })
        }
    })
}

/// Prints one stream. The result holds only the ends of a long one, and only as text, so the rest is fetched.
async fn relay_stream<W: Write + IsTerminal>(
    remote: &Remote,
    call: &Value,
    name: &str,
    sink: fn() -> W,
) -> anyhow::Result<()> {
    let (shown, length) = (text(&call["result"][name]), call["result"][format!("{name}_bytes")].as_u64());
    if length.is_none() && !shown.contains(char::REPLACEMENT_CHARACTER) {
        return Ok(write_output(sink(), shown)?);
    }
    let path = format!("sessions/{}/calls/{}/output", text(&call["session_id"]), text(&call["id"]));
    let mut offset = 0;
    loop {
        let request = remote.request(Method::GET, &format!("{path}?stream={name}&offset={offset}"));
        let part = remote.bytes(request).await?;
        write_output(sink(), &part)?;
        offset += part.len() as u64;
        match length {
            Some(length) if offset < length && part.is_empty() => {
                bail!("{name} is cut after {offset} of its {length} bytes (limits.output_bytes)")
            }
            Some(length) if offset < length => {}
            _ => return Ok(()),
        }
    }
}

fn completed(call: &Value) -> anyhow::Result<()> {
    match text(&call["status"]) {
        "completed" => Ok(()),
        status => bail!("{status}: {}", visible(text(&call["item"]["output"]))),
    }
}
