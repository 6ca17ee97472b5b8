//! The inbox: pending approvals, oldest first, beside the card of one.

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::Path;
use tollgate_model::{Approval, ApprovalKind, Error, Labels, Permission, Result, TeamName};
use tollgate_store::inbox::{InboxFilter, WaitingSession};

use super::{
    card::{Card, Context, Refused},
    headline,
    page::{Fields, Frame, Page, Viewer, parse, render, teams_to_tell_apart},
    text,
};
use crate::api::App;

/// How many approvals the list holds. They are the oldest, and it refills as they are decided.
pub const LISTED: usize = 200;

pub const FILTERS: &[&str] = &["team", "session", "label", "kind"];

pub fn filter(query: &Fields) -> Result<InboxFilter> {
    Ok(InboxFilter { session: query.parsed("session")?, kind: query.named("kind")?, labels: labels(query)? })
}

pub fn labels(query: &Fields) -> Result<Labels> {
    let label = |text: &str| text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
    let labels: Option<Labels> = query.all("label").map(label).collect();
    labels.ok_or_else(|| Error::Invalid("label must have the form key=value".into()))
}

#[derive(Template)]
#[template(path = "inbox/row.html")]
pub struct Row<'a> {
    pub approval: &'a Approval,
    pub query: &'a Fields,
    pub selected: bool,
    pub names_team: bool,
}

/// The filter form. It offers the sessions and labels that have something pending, and whatever is chosen already.
#[derive(Template)]
#[template(path = "inbox/filters.html")]
struct Filters<'a> {
    query: &'a Fields,
    teams: Vec<TeamName>,
    sessions: Vec<WaitingSession>,
    labels: BTreeSet<String>,
}

impl<'a> Filters<'a> {
    async fn new(app: &App, viewer: &Viewer, query: &'a Fields) -> Result<Self> {
        let sessions = app.store.waiting_sessions(&viewer.scope(query)?, query.parsed("session")?).await?;
        let labels = sessions.iter().flat_map(|session| &session.labels).map(|(key, value)| format!("{key}={value}"));
        let teams = teams_to_tell_apart(app, &viewer.principal, Permission::SeeAll);
        Ok(Self { query, teams, labels: labels.chain(query.all("label").map(str::to_owned)).collect(), sessions })
    }
}

#[derive(Template)]
#[template(path = "inbox/page.html")]
struct InboxPage<'a> {
    frame: &'a Frame,
    query: &'a Fields,
    rows: Vec<Row<'a>>,
    is_truncated: bool,
    filters: Filters<'a>,
    card: Option<Card<'a>>,
    /// The address names the card, so a narrow screen shows it in place of the list.
    opened: bool,
    /// What a form has just decided.
    decided: Option<Approval>,
}

/// Whether more may be pending than is listed.
pub fn is_truncated(listed: &tollgate_store::Rows<Approval>) -> bool {
    listed.is_cut || listed.rows.len() == LISTED
}

pub async fn page(app: App, viewer: Viewer, query: Fields, opened: Option<Approval>, refused: Refused) -> Page {
    let filter = filter(&query)?;
    let decided = match query.parsed("decided")? {
        Some(id) => Some(app.store.approval_seen_by(id, &viewer.principal).await?),
        None => None,
    };
    let query = &query.only(FILTERS);
    let scope = viewer.scope(query)?;
    let _room = app.memory_of(&viewer.principal).work_on_a_page().await;
    let (listed, filters) =
        tokio::try_join!(app.store.inbox(&scope, &filter, LISTED), Filters::new(&app, &viewer, query))?;
    let frame = Frame::new(&app, viewer, "inbox").await?;
    let shown = opened.as_ref().or(listed.rows.first());
    let card = match shown {
        Some(approval) => Some(Card::new(&app, &frame.viewer, approval, query).await?.after(refused)),
        None => None,
    };
    let names_team = !frame.teams.is_empty();
    let row =
        |approval| Row { approval, query, names_team, selected: shown.is_some_and(|shown| shown.id == approval.id) };
    render(InboxPage {
        frame: &frame,
        query,
        rows: listed.rows.iter().map(row).collect(),
        is_truncated: is_truncated(&listed),
        filters,
        card,
        opened: opened.is_some(),
        decided,
    })
}

pub async fn show(app: App, viewer: Viewer, query: Fields) -> Page {
    page(app, viewer, query, None, Refused::default()).await
}

pub async fn load(app: &App, viewer: &Viewer, id: &str) -> Result<Approval> {
    app.store.approval_seen_by(parse("the approval's id", id)?, &viewer.principal).await
}

pub async fn show_one(app: App, viewer: Viewer, Path(id): Path<String>, query: Fields) -> Page {
    let approval = load(&app, &viewer, &id).await?;
    page(app, viewer, query, Some(approval), Refused::default()).await
}

pub async fn card(app: App, viewer: Viewer, Path(id): Path<String>, query: Fields) -> Page {
    render(Card::new(&app, &viewer, &load(&app, &viewer, &id).await?, &query.only(FILTERS)).await?)
}

pub async fn context(app: App, viewer: Viewer, Path(id): Path<String>) -> Page {
    render(Context::new(&app, &viewer, &load(&app, &viewer, &id).await?).await?)
}

pub async fn filters(app: App, viewer: Viewer, query: Fields) -> Page {
    render(Filters::new(&app, &viewer, &query).await?)
}
