//! Snapshots, forks and restores, and workspaces that move between workers.
#![cfg(test)]

mod cluster;
mod faults;
mod forks;
mod moves;
#[expect(dead_code, reason = "the other suite uses the rest")]
#[path = "../effects/operations.rs"]
mod operations;
mod random;
mod real_work;
mod rolling;
mod snapshots;
mod storage;

use tollgate_testkit::*;

/// Prints every path in the workspace and in `HOME`, with its kind, mode, target and content.
const LIST: &str = "for folder in . ~; do cd $folder
    find . -mindepth 1 -printf '%p %y %m %l\\n' | sort | cat -v; find . -type f -print0 | sort -z | xargs -0r cksum | cat -v; done";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// The names in a server's folder of layers.
fn layers_of(app: &TestApp) -> Vec<String> {
    let entries = std::fs::read_dir(app.data_dir().join("sessions/.layers")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Waits for a session's first event of this kind, and returns its data.
async fn event(session: &Session, kind: &str) -> Value {
    session.events().await.until(kind).await.data["data"].clone()
}
