//! Shows how a session's slow work is getting on: a clone, a pull, a snapshot or a move.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;

use crate::remote_client::{Remote, text, visible};

/// How long work takes before the session's events are followed. The server reports none sooner.
const QUIET_FOR: Duration = Duration::from_millis(500);

/// Waits for `work`, and meanwhile prints the session's progress to standard error.
pub async fn with_progress<T>(remote: &Remote, session: &str, work: impl Future<Output = T>) -> T {
    let print = async {
        tokio::time::sleep(QUIET_FOR).await;
        // The work goes on, and reports any failure that matters.
        let _ = print_progress(remote, session).await;
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = print => never,
    }
}

async fn print_progress(remote: &Remote, session: &str) -> anyhow::Result<()> {
    let mut events =
        remote.respond(remote.request(Method::GET, &format!("sessions/{session}/events?after=latest"))).await?;
    let mut unread = Vec::new();
    while let Some(chunk) = events.chunk().await? {
        unread.extend_from_slice(&chunk);
        let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let lines = unread[..whole].split(|byte| *byte == b'\n');
        for event in lines.filter_map(|line| serde_json::from_slice::<Value>(line.strip_prefix(b"data:")?).ok()) {
            if event["type"] == "session.progress" {
                eprintln!("{}", progress_line(&event["data"]));
            }
        }
        unread.drain(..whole);
    }
    Ok(())
}

fn progress_line(progress: &Value) -> String {
    let count = match (progress["done"].as_u64(), progress["total"].as_u64()) {
        (Some(done), Some(total)) => format!(" ({done} of {total})"),
        (Some(done), None) => format!(" ({done})"),
        _ => String::new(),
    };
    visible(&format!("{}: {}{count}", text(&progress["task"]), text(&progress["message"])))
}
