//! A session's turns: their list, their diffs, and undo.

use std::sync::Arc;

use futures_util::StreamExt;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;
use tollgate_files::Job;
use tollgate_model::{Error, NewEvent, Result, TurnId, effect::UndoResult, events::TurnUndone};
use tollgate_sandbox::{Stream, pipe};
use tollgate_store::retry_while_unavailable;
use tollgate_workspace::{
    Conflict, Conflicts, Diff, DiffFile, DiffLayerFile, DiffStyle, Force, ListOmitted, ListTurns, Omitted, Scope,
    Summary, TurnSummary, Undo, Undone,
};
use uuid::Uuid;

use super::{root, run, scope, tracker::UNNAMED_TURN};
use crate::{
    quota::{Buffer, Memory},
    worker::{Download, LiveSession, jobs},
};

/// The turns within retention that changed something, oldest first.
pub async fn turns(session: &Arc<LiveSession>) -> Result<Vec<TurnSummary>> {
    run(session, ListTurns { scope: checked_scope(session, None).await? }).await
}

/// A diff for `git apply`, and how many files it leaves out because their bytes were not kept. With no turn, it has
/// everything since the start. Unless it may be `partial`, it fails rather than leave out a file that git would add.
pub async fn diff(session: &Arc<LiveSession>, turn: Option<&TurnId>, partial: bool) -> Result<(Download, u64)> {
    let job = diff_job(session, turn, DiffStyle::Patch).await?;
    let Omitted { total, sources } =
        run(session, ListOmitted { scope: job.scope.clone(), turn: job.turn.clone() }).await?;
    if !partial && !sources.is_empty() {
        return Err(Error::Conflict(format!(
            "the diff would leave out files whose bytes were not kept (effects.max_file_mb, effects.max_store_mb, \
             limits.disk_mb); with partial=true it goes ahead without these:\n{}",
            sources.join("\n")
        )));
    }
    Ok((session.download(Diff { most_omitted: total, ..job }).await?, total))
}

/// How long the diff of one file may be, when someone asks for that file alone.
const FILE_DIFF_BYTES: u64 = 40 << 20;

/// Runs a job that writes a diff of at most `max_bytes`, and returns that with its summary.
async fn read_diff(
    session: &LiveSession,
    job: impl Job<Output = Summary>,
    max_bytes: u64,
) -> Result<(String, Summary)> {
    let (reader, writer) = pipe().map_err(Error::internal)?;
    let mut chunks =
        ReaderStream::with_capacity(Stream::new(reader).map_err(Error::internal)?.take(max_bytes), 64 << 10);
    let mut text = Buffer::new(&Memory::new(&session.worker.quotas, session.account.clone()));
    let read = async move {
        while let Some(chunk) = chunks.next().await {
            text.push(&chunk.map_err(Error::internal)?)?;
        }
        Ok::<_, Error>(text)
    };
    let view = session.workspace.service_view().await?;
    let (summary, read) = tokio::join!(jobs::run(&view, job, vec![writer]), read);
    Ok((String::from_utf8_lossy(&read?.take()?).into_owned(), summary?))
}

/// A diff of bounded length for a person. Its summary says which files it leaves out.
pub async fn review(session: &Arc<LiveSession>, turn: Option<&TurnId>) -> Result<(String, Summary)> {
    let max_bytes = session.worker.config.get().effects.max_diff_bytes();
    read_diff(session, diff_job(session, turn, DiffStyle::Review { max_bytes }).await?, max_bytes).await
}

/// One file of a [`review`], also one that it leaves out for its length.
pub async fn review_file(session: &Arc<LiveSession>, turn: Option<&TurnId>, path: String) -> Result<(String, Summary)> {
    let diff = diff_job(session, turn, DiffStyle::Review { max_bytes: FILE_DIFF_BYTES }).await?;
    read_diff(session, DiffFile { diff, path }, FILE_DIFF_BYTES).await
}

/// The same for a file of a rehearsal that waits for its answer.
pub async fn rehearsed_file_diff(session: &Arc<LiveSession>, layer: String, path: String) -> Result<(String, Summary)> {
    let job = DiffLayerFile { scope: scope(session).await, id: layer, path, max_bytes: FILE_DIFF_BYTES };
    read_diff(session, job, FILE_DIFF_BYTES).await
}

/// A [`review`] as one text, and how many files it leaves out. It begins with their names.
pub async fn review_diff(session: &Arc<LiveSession>, turn: Option<&TurnId>) -> Result<(String, u64)> {
    let (text, Summary { files, omitted, .. }) = review(session, turn).await?;
    let named = files.iter().filter(|file| file.omitted).map(|file| format!("# {:?}\n", file.path));
    let heading =
        (omitted > 0).then(|| format!("# Left out, for length or because their bytes were not kept: {omitted}\n"));
    Ok((heading.into_iter().chain(named).collect::<String>() + &text, omitted))
}

async fn diff_job(session: &Arc<LiveSession>, turn: Option<&TurnId>, style: DiffStyle) -> Result<Diff> {
    if let Some(turn) = turn {
        check_exists(session, turn).await?;
    }
    Ok(Diff {
        scope: checked_scope(session, turn).await?,
        turn: turn.map(TurnId::to_string),
        style,
        most_omitted: u64::MAX,
    })
}

/// Why an undo needs force.
pub struct UndoRefused {
    /// It names each conflict on a line of its own.
    pub message: String,
    pub conflicts_id: String,
}

impl UndoRefused {
    fn new(Conflicts { listed, total }: Conflicts, conflicts_id: String) -> Self {
        let mut message = "nothing was undone; with force, it goes ahead in spite of these:".to_owned();
        message.extend(listed.iter().map(|Conflict { path, reason }| format!("\n{path}: {reason}")));
        if total > listed.len() as u64 {
            message.push_str(&format!("\nand {} more", total - listed.len() as u64));
        }
        Self { message, conflicts_id }
    }
}

/// Takes back a turn's changes. `by` names who asks, for the log.
pub async fn undo(
    session: &Arc<LiveSession>,
    turn: &TurnId,
    force: Force,
    by: &str,
) -> Result<Result<UndoResult, UndoRefused>> {
    check_exists(session, turn).await?;
    let scope = checked_scope(session, Some(turn)).await?;
    let job = Undo { scope, turn: turn.to_string(), undo_turn: format!("undo-{}", Uuid::now_v7()), force };
    let (session, by) = (session.clone(), by.to_owned());
    // The cell goes on if the client hangs up, and so must the lock and the log.
    tokio::spawn(async move { carry_out(&session, job, &by).await }).await.map_err(Error::internal)?
}

async fn carry_out(session: &Arc<LiveSession>, job: Undo, by: &str) -> Result<Result<UndoResult, UndoRefused>> {
    let (turn, undo_turn, force) = (job.turn.clone(), job.undo_turn.clone(), job.force != Force::No);
    if force && !session.workspace.tracker.has_calls() {
        session.workspace.tracker.end_uploads().await;
    }
    let _change = session.workspace.begin_change("an undo").await?;
    // A call may have come and gone since the job was made, so it gets a new scope.
    let undo = async { run(session, Undo { scope: scope(session).await, ..job }).await };
    match session.workspace.tracker.run_alone(root(session), undo).await? {
        Undone::Refused { conflicts, id } => Ok(Err(UndoRefused::new(conflicts, id))),
        Undone::Done { changes, skipped } => {
            let turn_id = (changes.total > 0).then_some(undo_turn);
            let undone = TurnUndone {
                turn_id: &turn,
                undo_turn_id: turn_id.as_deref(),
                files: changes.total,
                force,
                by,
                skipped: &skipped.listed,
                total_skipped: skipped.total,
            };
            let undone = [NewEvent::new(&undone)];
            retry_while_unavailable(|| session.worker.store.append(session.id, &undone)).await?;
            Ok(Ok(UndoResult {
                turn_id,
                changes: changes.into(),
                skipped: skipped.listed,
                total_skipped: skipped.total,
            }))
        }
    }
}

/// Undoing a restore takes back all that came after it too, which needs force.
pub async fn check_undo_of_restore(
    session: &Arc<LiveSession>,
    turn: &TurnId,
    force: &Force,
) -> Result<Option<UndoRefused>> {
    if *force == Force::Always {
        return Ok(None);
    }
    let job =
        tollgate_workspace::ListLater { scope: checked_scope(session, Some(turn)).await?, turn: turn.to_string() };
    let (paths, total) = run(session, job).await?;
    let conflicts_id = blake3::hash(format!("{total} {paths:?}").as_bytes()).to_hex().to_string();
    let listed = paths.into_iter().map(|path| Conflict { path, reason: "it has changed since the restore".into() });
    let needs_force = total > 0 && *force != Force::Shown(conflicts_id.clone());
    Ok(needs_force.then(|| UndoRefused::new(Conflicts { listed: listed.collect(), total }, conflicts_id)))
}

/// A restore, as the answer to the undo that it was.
pub async fn changes_of_restore(session: &Arc<LiveSession>, turn_id: String) -> Result<UndoResult> {
    // It has taken place, also where it changed nothing or checkpoints cannot say what.
    let reviewed = review(session, Some(&turn_id.clone().try_into()?)).await;
    let changes = reviewed.map(|(_, summary)| summary).unwrap_or_default().into();
    Ok(UndoResult { turn_id: Some(turn_id), changes, skipped: Vec::new(), total_skipped: 0 })
}

/// The scope, unless the checkpoints cannot speak for `turn`.
async fn checked_scope(session: &Arc<LiveSession>, turn: Option<&TurnId>) -> Result<Scope> {
    if !session.worker.config.get().effects.checkpoints {
        return Err(Error::Conflict("this server takes no checkpoints (effects.checkpoints)".into()));
    }
    if let Some(turn) = turn
        && let Some(reason) = session.worker.store.missed_checkpoint(root(session).id, turn).await?
    {
        return Err(Error::Conflict(format!("the changes of turn {turn} cannot be told from others: {reason}")));
    }
    match &session.workspace.tracker.lock().await.missed {
        Some((missed, error)) if turn.is_none_or(|turn| turn.as_str() == missed) => {
            Err(Error::Conflict(error.to_string()))
        }
        _ => Ok(scope(session).await),
    }
}

/// The checkpoints do not know a turn that changed nothing, and the calls do not know an undo.
async fn check_exists(session: &Arc<LiveSession>, turn: &TurnId) -> Result<()> {
    let exists = turn.as_str() == UNNAMED_TURN
        || session.worker.store.has_turn(root(session).id, turn).await?
        || turns(session).await?.iter().any(|known| known.turn_id == turn.as_str());
    if exists { Ok(()) } else { Err(Error::no_such("turn", turn)) }
}
