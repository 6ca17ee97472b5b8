//! Rehearsal and checkpoints. This decides when; the work on files is done by jobs in the cell's service view.

mod history;
mod leftovers;
mod rehearsal;
mod tracker;

use std::{path::PathBuf, sync::Arc};

pub use history::{
    UndoRefused, changes_of_restore, check_undo_of_restore, diff, rehearsed_file_diff, review, review_diff,
    review_file, turns, undo,
};
pub use leftovers::LayersOnDisk;
pub use rehearsal::{Layer, Rehearsal, rehearse};
use tollgate_files::Job;
use tollgate_model::Result;
use tollgate_sandbox::{Access, ViewKind, normalize};
use tollgate_workspace::{
    ApplyLayer, Checkpoint, CompareLayers, Diff, DiffFile, DiffLayerFile, DropLayer, FindSystemChange, Keep,
    ListOmitted, ListTurns, PresentOwner, ReadLayer, Scope, Undo,
};
pub use tracker::{Changing, UNNAMED_TURN, before_change, before_upload, settle_after_restart};

use crate::worker::{
    LiveSession,
    jobs::{self, Server, entry},
};

pub const JOBS: &[(&str, Server)] = &[
    entry::<ApplyLayer>(),
    entry::<Checkpoint>(),
    entry::<CompareLayers>(),
    entry::<Diff>(),
    entry::<DiffFile>(),
    entry::<DiffLayerFile>(),
    entry::<DropLayer>(),
    entry::<FindSystemChange>(),
    entry::<Keep>(),
    entry::<tollgate_workspace::ListLater>(),
    entry::<ListOmitted>(),
    entry::<ListTurns>(),
    entry::<PresentOwner>(),
    entry::<ReadLayer>(),
    entry::<Undo>(),
];

/// Keeps the files that a patch is about to write. As with a checkpoint, a failure does not stop the call.
pub async fn before_patch(session: &Arc<LiveSession>, paths: &[PathBuf]) {
    if session.worker.config.get().effects.checkpoints
        && let Some(job) = Keep::needed(scope(session).await, paths)
        && let Err(error) = run(session, job).await
    {
        tracing::warn!(session = %session.id, %error, "a patched file is left out of checkpoints");
    }
}

/// The session that the workspace belongs to. Its sub-agents share its checkpoints and its turns.
pub fn root(session: &Arc<LiveSession>) -> &Arc<LiveSession> {
    session.parent.as_ref().map_or(session, root)
}

/// What every job needs to know of the session.
async fn scope(session: &Arc<LiveSession>) -> Scope {
    let (paths, config) = (&session.workspace.paths, &session.worker.config.get().effects);
    let settings = root(session).settings();
    let entries = |hidden: bool| {
        let entries = settings.sandbox.filesystem.iter();
        let wanted = entries.filter(|entry| (entry.access == Access::None) == hidden);
        wanted.map(|entry| normalize(&paths.workspace.join(&entry.path))).collect::<Vec<_>>()
    };
    let tracker = &session.workspace.tracker;
    let disk_quota =
        session.worker.config.get().lowest_quota(&session.account.team, tollgate_model::config::quota::Pool::DiskMb);
    Scope {
        workspace: paths.workspace.clone(),
        store: paths.store.clone(),
        journal: paths.journal(ViewKind::Service),
        scratch: config.scratch.0.clone(),
        hidden: entries(true),
        shown: [entries(false), vec![paths.workspace.clone()]].concat(),
        limits: config.limits(settings.limits.disk_mb.min(disk_quota.unwrap_or(u64::MAX))),
        empty_start: tracker.empty_start().await,
        idle: tracker.idle_periods(),
    }
}

async fn run<J: Job>(session: &LiveSession, job: J) -> Result<J::Output> {
    jobs::run(&*session.workspace.service_view().await?, job, Vec::new()).await
}
