//! Snapshots and workers from a terminal.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    progress::with_progress,
    remote_client::{Connection, Remote, in_team, print_line, text},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take, list, restore and delete snapshots; `session new --snapshot` forks one
    Snapshot {
        #[command(subcommand)]
        action: SnapshotAction,
        #[command(flatten)]
        connection: Connection,
    },
    /// List, drain and retire workers
    Node {
        #[command(subcommand)]
        action: NodeAction,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Subcommand)]
pub enum SnapshotAction {
    /// Keep a session's files as they are now, and print the snapshot's id
    Take {
        /// The session's id
        session: Uuid,
        /// Share it with the team under this name
        #[arg(long)]
        name: Option<String>,
    },
    /// List your own snapshots and your team's named ones: id, bytes, time, maker and name
    List {
        /// Only this team's
        #[arg(long)]
        team: Option<String>,
    },
    /// End a session's calls and processes, and give it a snapshot's files
    Restore {
        /// The session's id
        session: Uuid,
        /// An id or a name
        snapshot: String,
    },
    /// Delete a snapshot; its forks keep their files
    Delete {
        /// An id or a name
        snapshot: String,
    },
}

#[derive(clap::Subcommand)]
pub enum NodeAction {
    /// List the workers: id, status, sessions, unsaved sessions and address
    List,
    /// Have a worker take no new sessions, and wait until its own have moved away
    ///
    /// Each session moves once no call of its is running. Its processes end, and the model is told. Without `[storage]`
    /// the sessions stay. The worker stays drained after a restart.
    Drain {
        /// The worker's id
        node: Uuid,
        /// Return at once
        #[arg(long)]
        no_wait: bool,
    },
    /// Let a drained worker take sessions again
    Undrain {
        /// The worker's id
        node: Uuid,
    },
    /// Give up a worker that has been stopped, for good
    ///
    /// Its data directory cannot be used again. With `--force`, its unsaved snapshots are deleted, and its unsaved
    /// sessions can only be recovered or deleted.
    Retire {
        /// The worker's id
        node: Uuid,
        /// Go ahead although it has changes or snapshots that are saved nowhere else
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Snapshot { action, connection } => snapshot(&connection.open()?, action).await,
        Command::Node { action, connection } => node(&connection.open()?, action).await,
    }
}

fn print_columns(row: &Value, columns: &[&str]) -> anyhow::Result<()> {
    let cell = |key: &&str| row[key].as_i64().map_or_else(|| text(&row[key]).to_owned(), |number| number.to_string());
    print_line(columns.iter().map(cell).collect::<Vec<_>>().join("\t"))
}

async fn snapshot(remote: &Remote, action: SnapshotAction) -> anyhow::Result<()> {
    let post = async |session: Uuid, route: &str, body: Value| {
        with_progress(remote, &session.to_string(), remote.post(&format!("sessions/{session}/{route}"), &body)).await
    };
    match action {
        SnapshotAction::Take { session, name } => {
            print_line(text(&post(session, "snapshots", json!({"name": name})).await?["id"]))
        }
        SnapshotAction::List { team } => {
            let print = |row: &Value| print_columns(row, &["id", "bytes", "created_at", "owner", "name"]);
            remote.each(&in_team("snapshots", team), print).await
        }
        SnapshotAction::Restore { session, snapshot } => {
            let restored = post(session, "restore", json!({"snapshot": snapshot})).await?;
            print_line(format!(
                "restored; its files from before are the snapshot {}",
                text(&restored["previous_snapshot_id"])
            ))
        }
        SnapshotAction::Delete { snapshot } => {
            let segment: String = url::form_urlencoded::byte_serialize(snapshot.as_bytes()).collect();
            remote.delete(&format!("snapshots/{}", segment.replace('+', "%20"))).await
        }
    }
}

async fn node(remote: &Remote, action: NodeAction) -> anyhow::Result<()> {
    match action {
        NodeAction::List => {
            remote
                .each("nodes", |row| print_columns(row, &["id", "status", "sessions", "unsaved_sessions", "url"]))
                .await
        }
        NodeAction::Drain { node, no_wait } => {
            remote.post(&format!("nodes/{node}/drain"), &json!({})).await?;
            if no_wait { Ok(()) } else { wait_until_empty(remote, node).await }
        }
        NodeAction::Undrain { node } => remote.delete(&format!("nodes/{node}/drain")).await,
        NodeAction::Retire { node, force } => remote.delete(&format!("nodes/{node}?force={force}")).await,
    }
}

async fn wait_until_empty(remote: &Remote, id: Uuid) -> anyhow::Result<()> {
    let mut shown = String::new();
    loop {
        let listed = remote.get("nodes").await?;
        let nodes = listed["data"].as_array().context("the server's answer is not a list")?;
        let node = nodes.iter().find(|node| node["id"] == id.to_string()).context("the node has been retired")?;
        if node["sessions"] == 0 && node["unsaved_snapshots"] == 0 {
            return print_line("drained");
        }
        let left =
            format!("{} sessions and {} unsaved snapshots are left", node["sessions"], node["unsaved_snapshots"]);
        ensure!(node["storage"] == true, "it takes no new sessions, but without [storage] none can move: {left}");
        ensure!(node["draining"] == true, "someone has ended the drain");
        if node["status"] == "away" {
            bail!("the node is not running: {left}, and those that are saved move at their next request");
        }
        let has_successor = nodes.iter().any(|other| other["room"] != 0 && other["storage"] == true);
        let line = if has_successor { left } else { format!("{left}, and no other worker has room") };
        if line != shown {
            eprintln!("{line}");
            shown = line;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
