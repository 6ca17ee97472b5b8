//! A session's calls and what else happened between them, newest first, and the index that leads to any of them.

use askama::Template;
use axum::extract::Path;
use chrono::SecondsFormat;
use serde::Deserialize;
use tollgate_model::{CallStatus, Result, Session, SessionId, Time};
use tollgate_store::timeline::{CallLine, PageMark, TurnLine};

use super::{
    action::Destroy,
    happening::{self, Happening},
    page::{Fields, Frame, Page, Viewer, parse, render},
    sessions, text,
};
use crate::api::App;

/// How many calls a page has, and how many other entries at most.
const CALLS: i64 = 50;
const HAPPENINGS: i64 = 200;

/// The label of a call in a list, after the status whose colour it has. Both follow a process that outlives its call.
pub fn call_state(call: &CallLine) -> (CallStatus, String) {
    match (call.outcome.as_deref(), call.exit_code) {
        (Some("running"), _) => (CallStatus::Running, "running".into()),
        (Some("lost"), _) => (CallStatus::Interrupted, "process gone".into()),
        (None, _) | (_, Some(0)) => (call.status, call.status.as_str().replace('_', " ")),
        (Some("cancelled"), _) => (CallStatus::Cancelled, "cancelled".into()),
        (_, Some(code)) => (CallStatus::Failed, format!("exit {code}")),
        (Some(outcome), None) => (CallStatus::Failed, outcome.replace('_', " ")),
    }
}

/// The address of the page of a session's timeline that begins at a time.
fn page_at(session: &SessionId, time: &Time) -> String {
    format!("/sessions/{session}?at={}", time.to_rfc3339_opts(SecondsFormat::Micros, true))
}

enum Entry {
    Heading(String),
    Call(CallLine),
    Happening(Happening),
}

/// How far a long task has come.
#[derive(Deserialize)]
struct Progress {
    message: String,
    done: Option<u64>,
    total: Option<u64>,
}

#[derive(Template)]
#[template(path = "session/timeline.html")]
pub struct Timeline {
    session: SessionId,
    /// The token for forms, if the viewer may take an undo back.
    csrf: Option<String>,
    progress: Option<Progress>,
    entries: Vec<Entry>,
    /// Whether more happened between these calls than a page holds.
    is_cut: bool,
    older: Option<Time>,
}

/// The session's newest event, if that is a report of progress.
async fn progress(app: &App, session: SessionId) -> Result<Option<Progress>> {
    let newest = tollgate_store::Page { after: None, limit: 1 };
    let Some(event) = app.store.events_of_kinds(session, &["session.progress"], newest).await?.pop() else {
        return Ok(None);
    };
    let is_newest = event.seq == app.store.last_seq(session).await?;
    Ok(serde_json::from_str(event.data.get()).ok().filter(|_| is_newest))
}

impl Timeline {
    /// The page that begins `at` the query's time. It also keeps the calls that the query says are `open` in a browser.
    pub async fn new(app: &App, session: SessionId, query: &Fields, csrf: Option<String>) -> Result<Self> {
        let at = query.parsed("at")?;
        let page = |limit| tollgate_store::Page { after: at, limit };
        let (mut calls, mut live, mut events, progress) = tokio::try_join!(
            app.store.call_lines(session, page(CALLS + 1)),
            app.store.live_call_lines(session),
            app.store.events_of_kinds(session, happening::KINDS, page(HAPPENINGS + 1)),
            progress(app, session),
        )?;
        let older = calls.get(CALLS as usize).map(|call| call.created_at);
        calls.truncate(CALLS as usize);
        events.retain(|event| older.is_none_or(|older| event.at > older));
        let mut kept = Vec::new();
        for id in query.all("open").take(CALLS as usize) {
            let id = parse("open", id)?;
            if calls.iter().chain(&live).all(|call| call.id != id) {
                kept.push(app.store.call_line(session, id).await?);
            }
        }
        live.retain(|running| calls.iter().all(|call| call.id != running.id));

        let (mut entries, mut turn) = (Vec::new(), None);
        if !live.is_empty() {
            entries.push(Entry::Heading("Still going on".into()));
            entries.extend(live.into_iter().map(Entry::Call));
            entries.push(Entry::Heading(if at.is_some() { "Earlier" } else { "Latest" }.into()));
        }
        let mut happenings = Happening::among(&events).into_iter().peekable();
        for call in calls {
            entries
                .extend(std::iter::from_fn(|| happenings.next_if(|it| it.at > call.created_at)).map(Entry::Happening));
            if call.turn_id != turn {
                turn = call.turn_id.clone();
                let heading = turn.as_ref().map_or("Before any turn".into(), |turn| format!("Turn {turn}"));
                entries.push(Entry::Heading(heading));
            }
            entries.push(Entry::Call(call));
        }
        entries.extend(happenings.map(Entry::Happening));
        if !kept.is_empty() {
            entries.push(Entry::Heading("Kept while open".into()));
            entries.extend(kept.into_iter().map(Entry::Call));
        }
        Ok(Self { session, csrf, progress, entries, is_cut: events.len() > HAPPENINGS as usize, older })
    }

    fn redo(&self, happening: &Happening) -> Option<Destroy> {
        let action =
            format!("/sessions/{}/undo{}", self.session, Fields::default().with("turn", happening.redo.as_ref()?));
        let consequence = "The files become as they were before it. If one has changed since, you are asked first.";
        Some(Destroy::new(action, self.csrf.as_ref()?, "Redo", "what this undo took back", consequence))
    }
}

#[derive(Template)]
#[template(path = "session/index.html")]
struct IndexPage {
    frame: Frame,
    session: Session,
    turns: Vec<TurnLine>,
    pages: Vec<PageMark>,
}

impl IndexPage {
    fn first_place(page: &PageMark) -> i64 {
        (page.place - CALLS + 1).max(1)
    }
}

pub async fn index(app: App, viewer: Viewer, Path(session): Path<String>) -> Page {
    let session = sessions::on_record(&app, &viewer, &session).await?;
    let (frame, turns, pages) = tokio::try_join!(
        Frame::new(&app, viewer, "sessions"),
        app.store.turn_lines(session.id),
        app.store.page_marks(session.id, CALLS),
    )?;
    render(IndexPage { frame, session, turns, pages })
}
