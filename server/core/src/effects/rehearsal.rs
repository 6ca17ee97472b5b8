//! Runs a command in a throwaway cell, on overlays, and gives either its true effect or none.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio_util::sync::CancellationToken;
use tollgate_model::{CommandAction, Error, Result, effect::Report, to_json};
use tollgate_sandbox::{CellSpec, View, ViewKind, ViewSpec};
use tollgate_tools::{CaptureBuffer, Outcome, OutputBody, ToolOutput};
use tollgate_workspace::{Applied, ApplyLayer, CompareLayers, DropLayer, Effect, FindSystemChange, ReadLayer, Reading};
use uuid::Uuid;

use super::{run, scope};
use crate::worker::LiveSession;

/// How much of the output a reviewer is shown.
const SHOWN_OUTPUT_BYTES: usize = 16 << 10;

/// How a rehearsal came out.
pub enum Rehearsal {
    /// The command changed nothing at all.
    Idle(Report, ToolOutput),
    /// The layer must be applied or discarded. Only if the report lists files does it need a question.
    Changed(Report, Layer),
    /// Someone else changed one of its files meanwhile; another try may do.
    Stale,
    /// Why there is no true result.
    Unavailable(String),
}

/// A rehearsal's files and result, in the session's store. They outlast a restart.
pub struct Layer {
    pub id: String,
}

/// Rehearses a command. `command` runs `action` in the view that it is given.
pub async fn rehearse<F: Future<Output = Result<ToolOutput>>>(
    session: &Arc<LiveSession>,
    action: &CommandAction,
    cancel: &CancellationToken,
    command: impl FnOnce(Arc<View>) -> F,
) -> Rehearsal {
    let Some(_place) = cancel.run_until_cancelled(session.workspace.rehearsal_permits.acquire()).await else {
        return Rehearsal::Unavailable("the call was cancelled".into());
    };
    let layer = Layer { id: Uuid::now_v7().simple().to_string() };
    let rehearsal = match obstacle(session, action).await {
        Ok(Some(reason)) => return Rehearsal::Unavailable(reason.to_owned()),
        Ok(None) => layer.fill(session, command).await,
        Err(error) => Err(error),
    };
    if !matches!(rehearsal, Ok(Rehearsal::Changed(..))) {
        layer.discard(session);
    }
    rehearsal.unwrap_or_else(|error| Rehearsal::Unavailable(error.to_string()))
}

async fn obstacle(session: &Arc<LiveSession>, action: &CommandAction) -> Result<Option<&'static str>> {
    if action.interactive {
        return Ok(Some("it wants a terminal or input"));
    }
    session.worker.check_disk()?;
    // This also recovers whatever a kill left half-written, before an overlay shows it.
    session.workspace.service_view().await?;
    let mut processes = session.processes().await?;
    processes.retain(|it| session.workspace.origin(it.tag).is_none_or(|origin| !origin.is_script));
    // A known-safe call that runs alongside can neither write nor be talked to.
    let is_running = |tag| session.workspace.origin(tag).is_none_or(|origin| origin.call().is_some());
    let only_reading =
        !session.workspace.tracker.has_calls() && processes.iter().all(|process| is_running(process.tag));
    Ok((!processes.is_empty() && !only_reading)
        .then_some("the session has live processes, which a rehearsal could not reach"))
}

impl Layer {
    async fn fill<F: Future<Output = Result<ToolOutput>>>(
        &self,
        session: &Arc<LiveSession>,
        command: impl FnOnce(Arc<View>) -> F,
    ) -> Result<Rehearsal> {
        let (started, policy) = (SystemTime::now(), session.policy().await?.file_system.clone());
        // While this is held, a snapshot leaves the folders that the rehearsal reads where they are.
        let _in_use = session.workspace.service_view().await?;
        let spec = CellSpec { rehearsal: Some(self.id.clone()), ..session.workspace.spec() };
        let cell = session.worker.sandbox.open_cell(spec).await?;
        let connections = cell.take_connections().ok_or_else(|| Error::internal("a rehearsal's cell has no gate"))?;
        let view = Arc::new(cell.view(ViewSpec { kind: ViewKind::Normal, policy }));
        let (output, traces) = connections.rehearse(command(view)).await;
        let output = output?;
        if !cell.processes().await?.is_empty() || matches!(last_outcome(&output), Some(Outcome::Running { .. })) {
            cell.close().await;
            return Ok(Rehearsal::Unavailable("it leaves a process behind".into()));
        }
        // With no command left in it, nothing writes to the layer while the cell is taken down.
        drop(cell);
        if traces.tried_network {
            return Ok(Rehearsal::Unavailable("it tries the network, which a rehearsal does not have".into()));
        }
        let paths = &session.workspace.paths;
        if session.settings().pinned_image.is_some()
            && let Some(path) =
                run(session, FindSystemChange { store: paths.store.clone(), id: self.id.clone() }).await?
        {
            return Ok(Rehearsal::Unavailable(format!("it changes the system ({path}), which a diff does not show")));
        }
        let job = ReadLayer {
            scope: scope(session).await,
            id: self.id.clone(),
            home: paths.home.clone(),
            tmp: paths.tmp.clone(),
            started,
            renamed_folders: traces.renamed_folders,
            max_diff_bytes: session.worker.config.get().effects.max_diff_bytes(),
            result: to_json(&output),
        };
        Ok(match run(session, job).await? {
            Reading::Effect(effect) if effect.is_empty() => Rehearsal::Idle(report(effect, &output), output),
            Reading::Effect(effect) => Rehearsal::Changed(report(effect, &output), Self { id: self.id.clone() }),
            Reading::Stale(_) => Rehearsal::Stale,
            Reading::Unfaithful(reason) => Rehearsal::Unavailable(reason),
        })
    }

    /// Puts its files in place and returns the command's result. Does nothing and returns `None` if one of those files
    /// has changed since the rehearsal or, with `needs_same_sources`, if any source has.
    pub async fn apply(&self, session: &Arc<LiveSession>, needs_same_sources: bool) -> Result<Option<ToolOutput>> {
        let _one_at_a_time = session.workspace.edits.lock().await;
        let home = session.workspace.paths.home.clone();
        match run(session, ApplyLayer { scope: scope(session).await, id: self.id.clone(), home, needs_same_sources })
            .await?
        {
            Applied::Done(result) => serde_json::from_str(&result).map(Some).map_err(Error::internal),
            Applied::Stale => Ok(None),
        }
    }

    /// Whether a reviewer would be shown the same diff for `other`. If that cannot be told, they differ.
    pub async fn has_same_diff(&self, session: &Arc<LiveSession>, other: &Self) -> bool {
        let job =
            CompareLayers { store: session.workspace.paths.store.clone(), ids: [self.id.clone(), other.id.clone()] };
        run(session, job).await.unwrap_or(false)
    }

    /// Deletes it in the background.
    pub fn discard(self, session: &Arc<LiveSession>) {
        let config = &session.worker.config.get();
        let longest_wait = u64::from(config.approvals.expire_seconds).saturating_add(config.limits.max_timeout_seconds);
        let store = session.workspace.paths.store.clone();
        let job = DropLayer { store, id: self.id, abandoned_after: Duration::from_secs(longest_wait) };
        let session = session.clone();
        tokio::spawn(async move {
            if let Err(error) = run(&session, job).await {
                tracing::debug!(session = %session.id, %error, "a rehearsal's layer stays for now");
            }
        });
    }
}

fn last_outcome(output: &ToolOutput) -> Option<Outcome> {
    match &output.body {
        OutputBody::Commands(runs) => runs.last().map(|run| run.outcome),
        _ => None,
    }
}

fn report(Effect { changes, diff, refs, quiet }: Effect, output: &ToolOutput) -> Report {
    let mut shown = CaptureBuffer::new(SHOWN_OUTPUT_BYTES);
    shown.push(output.plain_text().as_bytes());
    let exit_code = last_outcome(output).and_then(Outcome::shell_code);
    Report { diff, changes: changes.into(), refs, quiet, exit_code, output: shown.finish().text().to_string() }
}
