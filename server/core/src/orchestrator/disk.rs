//! What a call may still do when the disk is nearly full. A private database keeps every call on that disk.

use tollgate_model::{Action, Footprint, Result};
use tollgate_tools::{OutputBody, ToolOutput};

use crate::{quota::SMALL_BYTES, worker::LiveSession};

const SHORTENED: &str =
    "The worker's disk is nearly full (node.min_free_disk_mb), so only the start and the end of the output were kept.";

/// Refuses while a private database must not grow.
fn check_database(session: &LiveSession) -> Result<()> {
    if session.worker.store.is_private() { session.worker.check_disk() } else { Ok(()) }
}

/// Refuses a large request, which would be stored even if its call failed.
pub(super) fn check_request(session: &LiveSession, bytes: usize) -> Result<()> {
    if bytes > SMALL_BYTES { check_database(session) } else { Ok(()) }
}

/// Refuses an attempt for which the disk has no room.
pub(super) async fn check_attempt(session: &LiveSession, action: &Action, footprint: Footprint) -> Result<()> {
    let room = match footprint {
        Footprint::Workspace => session.workspace.check_room_to_write().await,
        Footprint::Reads | Footprint::Outside | Footprint::Client => check_database(session),
        _ => Ok(()),
    };
    match action {
        Action::Command(command) if room.is_err() && command.script().only_frees_space() => Ok(()),
        _ => room,
    }
}

/// Shortens the output of commands that the disk has no room for. Many may have started while it still had some.
pub(super) fn fit_output(session: &LiveSession, output: &mut ToolOutput) {
    let OutputBody::Commands(runs) = &mut output.body else { return };
    let streams = runs.iter_mut().flat_map(|run| [&mut run.stdout, &mut run.stderr]);
    let long: Vec<_> = streams.filter(|stream| stream.head.len() + stream.tail.len() > SMALL_BYTES).collect();
    if !long.is_empty() && check_database(session).is_err() {
        long.into_iter().for_each(|stream| stream.shorten(SMALL_BYTES));
        output.notes.push(SHORTENED.into());
    }
}
