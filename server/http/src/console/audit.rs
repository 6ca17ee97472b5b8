//! The audit page: the event log, newest first.

use askama::Template;
use chrono::{Days, NaiveDate, NaiveTime};
use serde_json::Value;
use tollgate_model::{Error, Result, SessionId, Time, events};
use tollgate_store::{
    audit::{AuditFilter, Matches, Order},
    chain::{Entry, Summary},
    events::Position,
};

use super::{
    action::refusing,
    page::{Fields, Frame, Page, Viewer, render},
    text,
};
use crate::api::App;

const FILTERS: &[&str] = &["team", "session", "type", "q", "from", "to"];

const LISTED: usize = 50;
/// How much of an event is shown. The export has all of it.
const SHOWN_BYTES: usize = 8192;

struct Line {
    entry: Entry,
    session: String,
    outcome: String,
    who: String,
    what: String,
    json: String,
}

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage {
    frame: Frame,
    query: Fields,
    /// The same filter, in the API's words.
    export: Fields,
    lines: Vec<Line>,
    next: Option<Position>,
    /// The session that the page is narrowed to, if the viewer may erase it.
    erasable: Option<SessionId>,
    mistake: Option<Error>,
}

fn filter(query: &Fields) -> Result<AuditFilter> {
    let midnight = |day: NaiveDate| -> Time { day.and_time(NaiveTime::MIN).and_utc() };
    Ok(AuditFilter {
        session: query.parsed("session")?,
        kind: query.get("type").map(str::to_owned),
        text: query.get("q").map(str::to_owned),
        since: query.parsed("from")?.map(midnight),
        before: query.parsed::<NaiveDate>("to")?.and_then(|day| day.checked_add_days(Days::new(1))).map(midnight),
        through: None,
    })
}

fn export(query: &Fields, filter: &AuditFilter) -> Fields {
    let given = [
        ("session_id", filter.session.map(|id| id.to_string())),
        ("since", filter.since.map(|time| time.to_rfc3339())),
        ("before", filter.before.map(|time| time.to_rfc3339())),
    ];
    let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
    given.fold(query.only(&["team", "type", "q"]), |fields, (name, value)| fields.with(name, value))
}

pub async fn show(app: App, viewer: Viewer, query: Fields) -> Page {
    let (scope, after) = (viewer.scope(&query)?, query.parsed("after")?);
    let search = async {
        let filter = filter(&query)?;
        app.store.audit(&scope, &filter, Order::NewestFirst, after, LISTED).await.map(|found| (filter, found))
    };
    let (frame, searched) = tokio::join!(Frame::new(&app, viewer, "audit"), search);
    let (frame, query) = (frame?, query.only(FILTERS));
    match searched {
        Ok((filter, found)) => results(&app, frame, query, &filter, found).await,
        Err(error) => {
            let (export, mistake) = (Fields::default(), Some(error.clone()));
            let page = AuditPage { frame, query, export, lines: Vec::new(), next: None, erasable: None, mistake };
            refusing(error, async { render(page) }).await
        }
    }
}

async fn results(app: &App, frame: Frame, query: Fields, filter: &AuditFilter, found: Matches) -> Page {
    let ids: Vec<SessionId> = found.entries.iter().map(|entry| entry.session_id).collect();
    let mut names = app.store.session_names(&ids).await?;
    for team in app.config.get().team_names() {
        names.insert(team.chain(), if frame.teams.is_empty() { "Team".to_owned() } else { format!("Team {team}") });
    }
    let line = |entry: Entry| {
        let data: Value = serde_json::from_str(entry.data.get()).unwrap_or_default();
        let Summary { by: who, subject: what, outcome } = entry.summary();
        Line {
            session: text::session_name(&names.get(&entry.session_id).cloned(), &entry.session_id),
            who,
            outcome,
            what: text::shortened(&what, 160),
            json: text::shortened(&format!("{data:#}"), SHOWN_BYTES),
            entry,
        }
    };
    let lines = found.entries.into_iter().map(line).collect();
    let ops = frame.viewer.ops(app);
    let erasable = match filter.session {
        Some(id) if ops.erasable(id).await.is_ok() => Some(id),
        _ => None,
    };
    render(AuditPage { frame, erasable, export: export(&query, filter), query, lines, next: found.next, mistake: None })
}
