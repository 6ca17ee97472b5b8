//! The pages and forms that run on a session's worker: its diffs and processes, and taking things back.

use askama::Template;
use axum::{extract::Path, http::StatusCode, response::IntoResponse};
use tollgate_core::{
    effects,
    ops::{SessionOps, may_open_ports},
};
use tollgate_model::{ApprovalId, Error, Permission, Question, Result, SessionId, TurnId};
use tollgate_sandbox::{ListeningPort, ProcessInfo};
use tollgate_workspace::{Force, TurnSummary};

use super::{
    action::{self, Destroy},
    diff,
    happening::{is_undo, turn_name},
    page::{Fields, Frame, Page, Posted, Viewer, parse, render},
    text,
};
use crate::api::App;

/// How many turns are in sight. The others are folded away.
const TURNS: usize = 10;

#[derive(Template)]
#[template(path = "session/workspace.html")]
struct WorkspacePage {
    frame: Frame,
    session: SessionId,
    intervenes: bool,
    turns: Result<Vec<TurnSummary>>,
    processes: Result<Vec<Process>>,
    ports: Vec<ListeningPort>,
    opens_ports: bool,
}

/// A process, with the agent that started it if that is another than the page's.
struct Process {
    pid: i32,
    command: String,
    owner: Option<(SessionId, String)>,
}

impl WorkspacePage {
    fn end(&self, process: &Process) -> Destroy {
        let action = format!("/sessions/{}/processes/{}/kill", self.session, process.pid);
        let target = format!("the process {}", process.command);
        Destroy::new(action, self.frame.csrf(), "End", target, "It is killed, with all that it started.")
    }
}

async fn processes(app: &App, session: &SessionOps) -> Result<Vec<Process>> {
    let live = session.live()?;
    let found = live.processes().await?;
    let owner =
        |process: &ProcessInfo| Some(live.workspace.origin(process.tag)?.session_id).filter(|id| *id != session.id);
    let names = app.store.session_names(&found.iter().filter_map(owner).collect::<Vec<_>>()).await?;
    let described = |process: &ProcessInfo| Process {
        pid: process.pid,
        command: text::shortened(&process.command.join(" "), 300),
        owner: owner(process).map(|id| (id, text::session_name(&names.get(&id).cloned(), &id))),
    };
    Ok(found.iter().map(described).collect())
}

pub async fn show(app: App, viewer: Viewer, session: SessionOps) -> Page {
    let (turns, processes) = match session.live() {
        Ok(live) => tokio::join!(effects::turns(live), processes(&app, &session)),
        Err(away) => (Err(away.clone()), Err(away)),
    };
    let ports = async { session.live()?.ports().await };
    render(WorkspacePage {
        ports: ports.await.unwrap_or_default(),
        opens_ports: may_open_ports(&session.ops.caller),
        frame: Frame::new(&app, viewer, "sessions").await?,
        session: session.id,
        intervenes: session.ops.caller.may(Permission::Intervene),
        turns,
        processes,
    })
}

#[derive(Template)]
#[template(path = "session/diff.html")]
struct DiffPage<'a> {
    frame: Frame,
    session: SessionId,
    intervenes: bool,
    turn: Option<&'a str>,
    patch: &'a str,
    /// Where the files that the page does not hold are loaded from.
    source: String,
    left_out: diff::LeftOut,
    undo: UndoOutcome,
}

/// Why an undo was refused, if one was.
#[derive(Default)]
struct UndoOutcome {
    detail: Option<String>,
    /// Given if force would overcome the refusal.
    conflicts_id: Option<String>,
}

impl DiffPage<'_> {
    fn undo(&self, turn: &str) -> Destroy {
        let action = format!("/sessions/{}/undo{}", self.session, Fields::default().with("turn", turn));
        let (verb, target) =
            if is_undo(turn) { ("Redo", "what this undo took back".into()) } else { ("Undo", turn_name(turn)) };
        let consequence = "The changes on this page are taken back. If a file has changed since, you are asked first.";
        Destroy::new(action, self.frame.csrf(), verb, target, consequence)
    }
}

async fn diff_page(app: &App, viewer: Viewer, session: &SessionOps, turn: Option<TurnId>, undo: UndoOutcome) -> Page {
    let (whole, summary) = effects::review(session.live()?, turn.as_ref()).await?;
    let source = diff_address(session, turn.as_ref());
    let left_out = diff::LeftOut::new(&summary.files, summary.omitted, Some(source.clone()));
    let frame = Frame::new(app, viewer, "sessions").await?;
    render(DiffPage {
        frame,
        session: session.id,
        intervenes: session.ops.caller.may(Permission::Intervene),
        turn: turn.as_ref().map(TurnId::as_str),
        patch: &whole,
        source,
        left_out,
        undo,
    })
}

fn diff_address(session: &SessionOps, turn: Option<&TurnId>) -> String {
    let query = turn.map_or_else(Fields::default, |turn| Fields::default().with("turn", turn.as_str()));
    format!("/sessions/{}/diff{query}", session.id)
}

fn turn(query: &Fields) -> Result<Option<TurnId>> {
    query.get("turn").map(|turn| TurnId::try_from(turn.to_owned())).transpose()
}

/// The rehearsal that one of the session's approvals asks about.
async fn layer_of(app: &App, viewer: &Viewer, session: &SessionOps, id: ApprovalId) -> Result<String> {
    let approval = app.store.approval_seen_by(id, &viewer.principal).await?;
    match approval.question {
        Question::Effect(effect) if approval.session_id == session.id && approval.decided_at.is_none() => {
            Ok(effect.layer)
        }
        _ => Err(Error::Conflict("a rehearsal's files are kept only while it waits for an answer".into())),
    }
}

pub async fn diff(app: App, viewer: Viewer, session: SessionOps, query: Fields) -> Page {
    let turn = turn(&query)?;
    if let Some(path) = diff::only_path(&query) {
        let (patch, summary) = match query.parsed("approval")? {
            Some(id) => {
                effects::rehearsed_file_diff(session.live()?, layer_of(&app, &viewer, &session, id).await?, path)
                    .await?
            }
            None => effects::review_file(session.live()?, turn.as_ref(), path).await?,
        };
        let source = format!("/sessions/{}/diff{}", session.id, query.only(&["turn", "approval", "only"]));
        return diff::alone(&patch, &summary, source, &query);
    }
    if diff::asks_for_part(&query) {
        let (whole, _) = effects::review(session.live()?, turn.as_ref()).await?;
        return diff::part(&whole, diff_address(&session, turn.as_ref()), &query);
    }
    diff_page(&app, viewer, &session, turn, UndoOutcome::default()).await
}

pub async fn undo(app: App, session: SessionOps, query: Fields, Posted(viewer, form): Posted) -> Page {
    let turn = turn(&query)?.ok_or_else(|| Error::Invalid("turn is missing".into()))?;
    // Force reaches only as far as the conflicts that the page showed.
    let force = form.get("force").map_or(Force::No, |shown| Force::Shown(shown.to_owned()));
    let refusal = match session.undo(&turn, force).await {
        Ok(Ok(done)) => {
            let mut said =
                format!("Took back {}: {}.", turn_name(turn.as_str()), text::counted(done.changes.total, "file"));
            if done.total_skipped > 0 {
                said += &format!(
                    " The timeline names {} that it could not restore.",
                    text::counted(done.total_skipped, "path")
                );
            }
            return action::done(&app, &viewer, &page_of(&session), said);
        }
        Ok(Err(refused)) => UndoOutcome { detail: Some(refused.message), conflicts_id: Some(refused.conflicts_id) },
        Err(Error::Conflict(why)) => UndoOutcome { detail: Some(why), conflicts_id: None },
        Err(error) => return Err(error.into()),
    };
    Ok((StatusCode::CONFLICT, diff_page(&app, viewer, &session, Some(turn), refusal).await?).into_response())
}

fn page_of(session: &SessionOps) -> String {
    format!("/sessions/{}", session.id)
}

pub async fn stop(app: App, session: SessionOps, Posted(viewer, form): Posted) -> Page {
    session.stop().await?;
    action::destroyed(&app, &viewer, &page_of(&session), "Stopped", &form)
}

pub async fn kill(
    app: App,
    session: SessionOps,
    Path((_, pid)): Path<(String, String)>,
    Posted(viewer, form): Posted,
) -> Page {
    session.kill_process(parse("pid", &pid)?).await?;
    action::destroyed(&app, &viewer, &page_of(&session), "Ended", &form)
}

pub async fn revoke(
    app: App,
    session: SessionOps,
    Path((_, grant)): Path<(String, String)>,
    Posted(viewer, form): Posted,
) -> Page {
    session.revoke_grant(parse("grant", &grant)?).await?;
    action::destroyed(&app, &viewer, &page_of(&session), "Revoked", &form)
}
