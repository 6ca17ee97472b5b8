//! The list of sessions, and one session's page.

use askama::Template;
use axum::extract::Path;
use tollgate_model::{
    Agent, AgentStatus, Error, Grant, Permission, Result, Session, SessionId, SessionStatus,
    events::{PlanUpdated, SessionProgress},
};
use tollgate_policy::hosts::HostEntry;
use tollgate_store::history::{SessionLine, SessionSearch};
use tollgate_tools::args::StepStatus;

use super::{
    action::{Destroy, refusing},
    connections::Connections,
    headline,
    page::{Fields, Frame, Page, Viewer, parse, render},
    rules::ShownRule,
    text,
    timeline::Timeline,
};
use crate::api::App;

const LISTED: usize = 50;
const MOST_SUB_AGENTS: i64 = 500;

pub fn id(text: &str) -> Result<SessionId> {
    parse("the session's id", text)
}

/// A session that the viewer may see, also after it has been closed.
pub async fn on_record(app: &App, viewer: &Viewer, session: &str) -> Result<Session> {
    let found = app.store.sessions_on_record(&viewer.principal.scope(), &[id(session)?]).await?.pop();
    found.ok_or_else(|| Error::no_such("session", session))
}

/// The colour and the label of a session in a list.
fn session_state(session: &SessionLine) -> (&str, String) {
    let (tone, label) = match (&session.agent, session.status.as_str()) {
        _ if session.pending > 0 => return ("pending", format!("{} waiting", session.pending)),
        (Some(AgentStatus::Errored(_)), _) if session.is_deleted => ("failed", "failed, closed"),
        _ if session.is_deleted => ("plain", "closed"),
        (_, "unavailable") => ("failed", "unavailable"),
        (_, "ready") if session.busy => ("running", "working"),
        (Some(AgentStatus::Errored(_)), _) => ("failed", "failed"),
        (Some(AgentStatus::Interrupted), _) => ("pending", "interrupted"),
        (Some(AgentStatus::Completed(_)), _) => ("completed", "finished"),
        (_, "ready") => ("plain", "idle"),
        (_, status) => (status, status),
    };
    (tone, label.into())
}

#[derive(Template)]
#[template(path = "session/list.html")]
struct ListPage {
    frame: Frame,
    query: Fields,
    sessions: Vec<SessionLine>,
    /// The session after which the next page begins.
    older: Option<SessionId>,
    mistake: Option<Error>,
}

pub async fn list(app: App, viewer: Viewer, query: Fields) -> Page {
    let typed = query.text("q");
    // A lone quote is more likely an apostrophe than a mistake.
    let terms = shlex::split(&typed.replace('#', "\\#"));
    let terms = terms.unwrap_or_else(|| typed.split_whitespace().map(str::to_owned).collect());
    let (scope, search) = (viewer.scope(&query)?, SessionSearch::Terms(&terms));
    let page = tollgate_store::Page { after: query.parsed("after")?, limit: LISTED as i64 + 1 };
    let (frame, found) =
        tokio::join!(Frame::new(&app, viewer, "sessions"), app.store.session_lines(&scope, &search, page));
    let (mistake, mut sessions) = (found.as_ref().err().cloned(), found.unwrap_or_default());
    let older = sessions.get(LISTED).map(|_| sessions[LISTED - 1].id);
    sessions.truncate(LISTED);
    let page = render(ListPage { frame: frame?, query, sessions, older, mistake: mistake.clone() });
    match mistake {
        Some(error) => refusing(error, async { page }).await,
        None => page,
    }
}

/// What decides in a session besides people, grants and the team's rules.
#[derive(Template)]
#[template(path = "session/settings.html")]
struct Settings {
    mode: &'static str,
    profile: Option<String>,
    rules: Vec<ShownRule>,
    /// Lists of hooks or hosts, each after its heading.
    lists: Vec<(&'static str, Vec<String>)>,
}

impl Settings {
    fn of(app: &App, session: &Session) -> Self {
        let (config, profile, network) =
            (app.config.get(), session.settings.profile.clone(), &session.settings.network);
        let rules = config.profile(profile.as_deref()).map(|profile| profile.rules).unwrap_or_default();
        let hosts =
            |servers: &[HostEntry], own: &[HostEntry]| servers.iter().chain(own).map(ToString::to_string).collect();
        let hooks = config.hooks.named(true).chain(config.hooks.named(false)).map(|(name, _)| name);
        let mut lists: Vec<(_, Vec<String>)> = vec![
            ("Network", vec![network.mode.to_string()]),
            ("Allowed hosts", hosts(&config.network.allow, &network.allow)),
            ("Denied hosts", hosts(&config.network.deny, &network.deny)),
            ("Hooks", hooks.collect()),
        ];
        lists.retain(|(_, list)| !list.is_empty());
        Self {
            mode: session.approval_mode.label(),
            profile,
            rules: rules.iter().map(ShownRule::command).collect(),
            lists,
        }
    }
}

#[derive(Template)]
#[template(path = "session/page.html")]
struct SessionPage {
    frame: Frame,
    session: Session,
    /// How it stands, as its list says.
    own: SessionLine,
    agent: Option<Agent>,
    intervenes: bool,
    /// Whether the timeline begins in the past.
    is_earlier: bool,
    timeline: Timeline,
    plan: Option<PlanUpdated>,
    progress: Option<SessionProgress>,
    children: Vec<SessionLine>,
    grants: Vec<Grant>,
    connections: Connections,
    settings: Settings,
}

impl SessionPage {
    /// A sub-agent's name, without this session's own at its start.
    fn name_of(&self, child: &SessionLine) -> String {
        let (own, name) =
            (text::session_name(&self.own.name, &self.own.id), text::session_name(&child.name, &child.id));
        name.strip_prefix(&format!("{own} / ")).unwrap_or(&name).to_owned()
    }

    fn stop(&self) -> Destroy {
        let (action, name) =
            (format!("/sessions/{}/stop", self.session.id), text::session_name(&self.own.name, &self.own.id));
        Destroy::new(
            action,
            self.frame.csrf(),
            "Stop",
            name,
            "This cancels its calls and ends its processes. Its files stay.",
        )
    }

    fn recover(&self) -> Destroy {
        let (action, name) =
            (format!("/sessions/{}/recover", self.session.id), text::session_name(&self.own.name, &self.own.id));
        let consequence = "It goes on from its last save, on another worker. Its model is told which changes are gone.";
        Destroy::new(action, self.frame.csrf(), "Recover", name, consequence)
    }

    fn revoke(&self, grant: &Grant) -> Destroy {
        let action = format!("/sessions/{}/grants/{}/revoke", grant.session_id, grant.id);
        let target = format!("the grant of {}", headline::covered_in_full(&grant.covers));
        Destroy::new(action, self.frame.csrf(), "Revoke", target, "What it covered asks again, in sub-agents too.")
    }
}

/// How far the work has come that a session is waiting for, if that reports any.
async fn progress(app: &App, session: &Session) -> Result<Option<SessionProgress>> {
    if session.status != SessionStatus::Provisioning {
        return Ok(None);
    }
    let latest = app.store.latest_events::<SessionProgress>(session.id, 1).await?.pop();
    Ok(latest.filter(|progress| progress.total.is_none() || progress.done != progress.total))
}

pub async fn show(app: App, viewer: Viewer, Path(session): Path<String>, query: Fields) -> Page {
    let (store, session) = (&app.store, on_record(&app, &viewer, &session).await?);
    let (scope, family) = (viewer.principal.scope(), SessionSearch::Family(session.id));
    // Ids sort by age, so that a page which begins just after its own has it first.
    let itself = tollgate_store::Page {
        after: Some(uuid::Uuid::from_u128(session.id.0.as_u128().saturating_add(1)).into()),
        limit: 1,
    };
    let own = store.session_lines(&scope, &family, itself).await?.pop();
    let own = own.ok_or_else(|| Error::no_such("session", session.id))?;
    let intervenes = !own.is_deleted && viewer.principal.may_in(&session.team, Permission::Intervene);
    let csrf = intervenes.then(|| viewer.csrf.clone());
    let (frame, timeline, plans, mut children, agent, mut grants, connections) = tokio::try_join!(
        Frame::new(&app, viewer, "sessions"),
        Timeline::new(&app, session.id, &query, csrf),
        store.latest_events(session.id, 1),
        store.session_lines(&scope, &family, tollgate_store::Page { after: None, limit: MOST_SUB_AGENTS }),
        store.agent(session.id),
        store.grants_of(&session),
        Connections::of(&app, session.id, None, &[]),
    )?;
    children.retain(|child| child.id != session.id);
    grants.retain(|_| !own.is_deleted);
    let (plan, settings, is_earlier) =
        (plans.into_iter().next(), Settings::of(&app, &session), query.get("at").is_some());
    let progress = progress(&app, &session).await?;
    render(SessionPage {
        frame,
        session,
        own,
        agent,
        intervenes,
        is_earlier,
        timeline,
        plan,
        progress,
        children,
        grants,
        connections,
        settings,
    })
}
