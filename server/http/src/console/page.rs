//! What every page shares: who is looking, posted forms, the frame, and errors as pages.

use std::{fmt::Display, str::FromStr};

use askama::Template;
use axum::{
    Form,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, request::Parts},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use serde::de::{DeserializeOwned, value::StrDeserializer};
use tollgate_core::{
    auth::browser::{Browser, CSRF_HEADER, notice::Notice},
    ops::{IsStop, Ops},
};
use tollgate_model::{Error, Membership, Permission, Principal, Result, Scope, TeamName};
use url::form_urlencoded;

use crate::api::{
    App,
    problem::{status_of, with_advice},
    routing::run_on_worker,
};

pub type Page = Result<Response, Problem>;

pub fn render(template: impl Template) -> Page {
    Ok(Html(html(template)?).into_response())
}

pub fn html(template: impl Template) -> Result<String> {
    template.render().map_err(Error::internal)
}

pub fn redirect(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

/// An error that is shown as a page.
pub struct Problem(Error);

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    status: StatusCode,
    error: Error,
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = status_of(&self.0);
        if let Error::Internal(_) = self.0 {
            return self.0.into_response();
        }
        with_advice((status, Html(ProblemPage { status, error: self.0 }.to_string())).into_response())
    }
}

/// The person who is signed in. Anyone else is sent to the sign-in page.
pub struct Viewer {
    browser: Browser,
    /// What their last form did, unless a page has said so already.
    pub notice: Option<Notice>,
}

impl std::ops::Deref for Viewer {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Viewer {
    pub fn ops(&self, app: &App) -> Ops {
        app.ops(self.principal.clone())
    }

    pub fn decides(&self, team: &TeamName) -> bool {
        self.principal.may_in(team, Permission::Decide)
    }

    /// What a page shows: the viewer's teams, or the one that its `team` field names.
    pub fn scope(&self, query: &Fields) -> Result<Scope> {
        self.principal.scope().only(query.parsed("team")?.as_ref())
    }
}

impl FromRequestParts<App> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        let browser = signed_in(app, parts).await.map_err(|error| turn_away(parts, error))?;
        Ok(Self { notice: Notice::read(&app.auth, &browser, &parts.headers), browser })
    }
}

/// The browser that sent a request, as [`to_worker`] found it or else by its cookie.
async fn signed_in(app: &App, parts: &mut Parts) -> Result<Browser> {
    match parts.extensions.remove() {
        Some(browser) => Ok(browser),
        None => Browser::find(&app.auth, &parts.headers).await?.ok_or_else(signed_out),
    }
}

fn signed_out() -> Error {
    Error::Unauthenticated("you are signed out: sign in and try again".into())
}

/// The answer to a request whose browser was not found. One who asked for a page is sent to sign in.
fn turn_away(parts: &Parts, error: Error) -> Response {
    if error != signed_out() || !parts.method.is_safe() {
        return Problem(error).into_response();
    }
    let next = parts.uri.path_and_query().map_or("/", |next| next.as_str());
    Redirect::to(&format!("/sign-in{}", Fields::default().with("next", next))).into_response()
}

/// Runs a page on the worker of the session in its path.
///
/// The cookie stays on this node. The worker gets the principal, signed, and the token that its forms must carry.
pub async fn to_worker(app: App, Path(path): Path<Vec<String>>, request: Request, next: Next) -> Page {
    let (parts, body) = request.into_parts();
    let browser = Browser::find_or_forwarded(&app.auth, &parts).await?;
    run_as(&app, browser, &path[0], Request::from_parts(parts, body), next).await
}

/// Like [`to_worker`], for a form that only stops something, which must work while the database is down.
pub async fn stop_on_worker(app: App, Path(path): Path<Vec<String>>, request: Request, next: Next) -> Page {
    let (mut parts, body) = request.into_parts();
    parts.extensions.insert(IsStop);
    let browser = Browser::find_for_a_stop(&app.auth, &parts).await?;
    run_as(&app, browser, &path[0], Request::from_parts(parts, body), next).await
}

async fn run_as(app: &App, browser: Option<Browser>, session: &str, request: Request, next: Next) -> Page {
    let (mut parts, body) = request.into_parts();
    let Some(browser) = browser else { return Ok(turn_away(&parts, signed_out())) };
    let session = app.ops(browser.principal.clone()).session(parse("the session's id", session)?).await?;
    parts.headers.insert(CSRF_HEADER, browser.csrf.parse().map_err(Error::internal)?);
    parts.extensions.insert(browser);
    Ok(run_on_worker(session, parts, body, next).await?)
}

/// The fields of a form or a query. An empty field counts as absent.
#[derive(Debug, Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |field| field.0 == name).map(|field| field.1.trim()).filter(|value| !value.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn is(&self, name: &str, value: impl Display) -> bool {
        self.text(name) == value.to_string()
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.get(name).map(|value| parse(name, value)).transpose()
    }

    /// A field that names a variant of an enum.
    pub fn named<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let variant = |value| T::deserialize(StrDeserializer::<serde::de::value::Error>::new(value));
        self.get(name).map(variant).transpose().map_err(|error| Error::Invalid(format!("{name}: {error}")))
    }

    pub fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.named(name)?.ok_or_else(|| Error::Invalid(format!("{name} is missing")))
    }

    pub fn only(&self, names: &[&str]) -> Self {
        let kept = self.0.iter().filter(|(name, value)| names.contains(&name.as_str()) && !value.is_empty());
        Self(kept.cloned().collect())
    }

    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let others = self.0.iter().filter(|field| field.0 != name).cloned();
        Self(others.chain([(name.to_owned(), value.to_string())]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads a body, with no check of who sent it.
    pub async fn from_body(request: Request) -> Result<Self> {
        let form = Form::from_request(request, &()).await;
        form.map(|Form(fields)| Self(fields)).map_err(|rejection| Error::Invalid(rejection.body_text()))
    }
}

pub fn parse<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<T> {
    value.parse().map_err(|error| Error::Invalid(format!("{name}: {error}")))
}

/// Writes the fields as a query, with its question mark.
impl Display for Fields {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_empty() {
            return Ok(());
        }
        write!(f, "?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish())
    }
}

impl FromRequestParts<App> for Fields {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Self::Rejection> {
        Ok(Self(form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()))
    }
}

/// A form that one of the console's own pages sent.
pub struct Posted(pub Viewer, pub Fields);

impl FromRequest<App> for Posted {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self, Problem> {
        let (mut parts, body) = request.into_parts();
        // The form first, so that sending it slowly does not outlast the sign-in.
        let fields = Fields::from_body(Request::from_parts(parts.clone(), body)).await;
        let (browser, fields) = (signed_in(app, &mut parts).await?, fields?);
        browser.check_csrf(&app.auth, &parts.headers, fields.text("csrf"))?;
        Ok(Self(Viewer { browser, notice: None }, fields))
    }
}

/// The teams in which a principal has `permission`. It is empty if there is only one, so that pages need not name it.
pub fn teams_to_tell_apart(app: &App, principal: &Principal, permission: Permission) -> Vec<TeamName> {
    let mut teams = app.config.get().team_names();
    teams.retain(|team| principal.may_in(team, permission));
    if teams.len() > 1 { teams } else { Vec::new() }
}

/// What surrounds a page.
pub struct Frame {
    pub viewer: Viewer,
    pub section: &'static str,
    pub pending: i64,
    /// The viewer's teams, if there are several.
    pub teams: Vec<TeamName>,
}

/// The console's sections, each with its icon, its path, its label and what it takes to see it.
const SECTIONS: [(&str, &str, &str, Permission); 6] = [
    ("inbox", "/", "Inbox", Permission::SeeAll),
    ("sessions", "/sessions", "Sessions", Permission::SeeAll),
    ("rules", "/rules", "Rules", Permission::SeeAll),
    ("audit", "/audit", "Audit", Permission::SeeAll),
    ("overview", "/overview", "Overview", Permission::SeeAll),
    ("team", "/team", "Team", Permission::Administer),
];

impl Frame {
    pub async fn new(app: &App, viewer: Viewer, section: &'static str) -> Result<Self> {
        let pending = app.store.pending_count(&viewer.principal.scope()).await?;
        Ok(Self { teams: teams_to_tell_apart(app, &viewer.principal, Permission::SeeAll), viewer, section, pending })
    }

    /// The viewer's roles, each with its team unless that is `default` alone.
    pub fn roles(&self) -> String {
        let memberships = self.viewer.principal.memberships();
        let in_words = |(team, role): &Membership| match team {
            Some(team) if memberships.len() > 1 || !team.is_default() => format!("{role} in {team}"),
            _ => role.to_string(),
        };
        memberships.iter().map(in_words).collect::<Vec<_>>().join(", ")
    }

    pub fn sections(&self) -> Vec<(&str, &str, &str)> {
        let seen = SECTIONS.into_iter().filter(|(.., permission)| self.viewer.principal.may(*permission));
        seen.map(|(icon, path, label, _)| (icon, path, label)).collect()
    }

    pub fn csrf(&self) -> &str {
        &self.viewer.csrf
    }

    pub fn initial(&self) -> String {
        self.viewer.principal.name.chars().take(1).flat_map(char::to_uppercase).collect()
    }
}
