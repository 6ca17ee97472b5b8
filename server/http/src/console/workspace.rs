//! The pages and forms that run on a session's worker: its diffs and processes, and taking things back.

use askama::Template;
use axum::{extract::Path, http::StatusCode, response::IntoResponse};
use tollgate_core::{
    effects,
    ops::{SessionOps, may_open_ports},
};
use tollgate_model::{Error, Permission, Result, SessionId, TurnId};
use tollgate_sandbox::{ListeningPort, ProcessInfo};
use tollgate_workspace::{Conflict, Force, TurnSummary};

use super::{
    diff,
    page::{Fields, Frame, Page, Posted, Viewer, parse, redirect, render},
    text,
};
use crate::api::App;

const TURNS: usize = 20;

#[derive(Template)]
#[template(path = "session/workspace.html")]
struct WorkspacePage {
    frame: Frame,
    session: SessionId,
    intervenes: bool,
    turns: Result<Vec<TurnSummary>>,
    processes: Result<Vec<ProcessInfo>>,
    ports: Vec<ListeningPort>,
    opens_ports: bool,
}

pub async fn show(app: App, viewer: Viewer, session: SessionOps) -> Page {
    let (turns, processes) = match session.live() {
        Ok(live) => tokio::join!(effects::turns(live), live.processes()),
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
    undo: UndoOutcome,
}

/// What a page tells of an undo: either a refusal, or what was left as it is.
#[derive(Default)]
struct UndoOutcome {
    /// Why it was refused.
    detail: Option<String>,
    /// Given if force would overcome the refusal.
    conflicts_id: Option<String>,
    skipped: Vec<Conflict>,
    total_skipped: u64,
}

async fn diff_page(app: &App, viewer: Viewer, session: &SessionOps, turn: Option<TurnId>, undo: UndoOutcome) -> Page {
    let (whole, _) = effects::review_diff(session.live()?, turn.as_ref()).await?;
    let source = diff_address(session, turn.as_ref());
    let frame = Frame::new(app, viewer, "sessions").await?;
    render(DiffPage {
        frame,
        session: session.id,
        intervenes: session.ops.caller.may(Permission::Intervene),
        turn: turn.as_ref().map(TurnId::as_str),
        patch: &whole,
        source,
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

pub async fn diff(app: App, viewer: Viewer, session: SessionOps, query: Fields) -> Page {
    let turn = turn(&query)?;
    if diff::asks_for_part(&query) {
        let (whole, _) = effects::review_diff(session.live()?, turn.as_ref()).await?;
        return diff::part(&whole, diff_address(&session, turn.as_ref()), &query);
    }
    diff_page(&app, viewer, &session, turn, UndoOutcome::default()).await
}

pub async fn undo(app: App, session: SessionOps, query: Fields, Posted(viewer, form): Posted) -> Page {
    let turn = turn(&query)?.ok_or_else(|| Error::Invalid("turn is missing".into()))?;
    // Force reaches only as far as the conflicts that the page showed.
    let force = form.get("force").map_or(Force::No, |shown| Force::Shown(shown.to_owned()));
    let mut outcome = UndoOutcome::default();
    match session.undo(&turn, force).await {
        Ok(Ok(done)) if done.total_skipped == 0 => return back_to(&session),
        Ok(Ok(done)) => (outcome.skipped, outcome.total_skipped) = (done.skipped, done.total_skipped),
        Ok(Err(refused)) => {
            (outcome.detail, outcome.conflicts_id) = (Some(refused.message), Some(refused.conflicts_id))
        }
        Err(Error::Conflict(why)) => outcome.detail = Some(why),
        Err(error) => return Err(error.into()),
    }
    let status = if outcome.detail.is_some() { StatusCode::CONFLICT } else { StatusCode::OK };
    Ok((status, diff_page(&app, viewer, &session, Some(turn), outcome).await?).into_response())
}

fn back_to(session: &SessionOps) -> Page {
    redirect(&format!("/sessions/{}", session.id))
}

pub async fn stop(session: SessionOps, _: Posted) -> Page {
    session.stop().await?;
    back_to(&session)
}

pub async fn kill(session: SessionOps, Path((_, pid)): Path<(String, String)>, _: Posted) -> Page {
    session.kill_process(parse("pid", &pid)?).await?;
    back_to(&session)
}

pub async fn revoke(session: SessionOps, Path((_, grant)): Path<(String, String)>, _: Posted) -> Page {
    session.revoke_grant(parse("grant", &grant)?).await?;
    back_to(&session)
}
