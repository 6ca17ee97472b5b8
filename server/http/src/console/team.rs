//! The team page: sign-in links, signed-in browsers, tokens and the state of webhooks.

use askama::Template;
use axum::{extract::Path, http::HeaderMap};
use tollgate_core::auth::{
    TokenRequest,
    browser::{self, Invitation, notice::Notice},
};
use tollgate_model::{Error, Permission, Role, SignIn, TeamName, Token, TokenId};
use tollgate_store::outbox::Backlog;

use super::{
    action::{self, Destroy},
    confirm::{Confirmation, is_confirmed},
    page::{Fields, Frame, Page, Posted, Viewer, parse, render, teams_to_tell_apart},
    text,
};
use crate::api::App;

const LISTED: usize = 100;

/// The lifetimes that the form offers for a token, in seconds.
const LIFETIMES: [(&str, &str); 5] = [
    ("", "Never"),
    ("86400", "In a day"),
    ("2592000", "In 30 days"),
    ("7776000", "In 90 days"),
    ("31536000", "In a year"),
];

#[derive(Template)]
#[template(path = "team.html")]
struct TeamPage {
    frame: Frame,
    /// The filter, which is a team or nothing.
    query: Fields,
    /// The teams that the viewer administers, if there are several.
    teams: Vec<TeamName>,
    sign_ins: Vec<SignIn>,
    /// Those of the viewer's own browser.
    own: Vec<SignIn>,
    tokens: Vec<Token>,
    webhooks: Vec<(String, Backlog)>,
    mistake: Option<Mistake>,
}

/// A form that was refused, by the id of its section.
struct Mistake {
    section: &'static str,
    form: Fields,
    error: Error,
}

impl TeamPage {
    /// What a section's form holds: what was refused, or else the page's team and the usual role.
    fn form(&self, section: &str, role: &str) -> Fields {
        let refused = self.mistake.as_ref().filter(|mistake| mistake.section == section);
        refused.map_or_else(|| self.query.with("role", role), |mistake| mistake.form.clone())
    }

    /// The one team that the viewer administers, if it is worth naming.
    fn only_team(&self) -> Option<&TeamName> {
        let principal = &self.frame.viewer.principal;
        let mut administered = principal.teams().filter(|team| principal.may_in(team, Permission::Administer));
        administered.next().filter(|team| self.teams.is_empty() && !team.is_default())
    }

    fn is_own(&self, sign_in: &SignIn) -> bool {
        self.own.iter().any(|own| own.id == sign_in.id)
    }

    /// The address that removes a person from the teams that the page shows.
    fn removal(&self, sign_in: &SignIn) -> String {
        format!("/team/people/remove{}", self.query.with("principal", &sign_in.principal))
    }
}

async fn page(app: &App, viewer: Viewer, headers: &HeaderMap, query: &Fields, mistake: Option<Mistake>) -> Page {
    let scope = viewer.principal.scope_for(Permission::Administer)?.only(query.parsed("team")?.as_ref())?;
    let (limit, teams) = (LISTED as i64, teams_to_tell_apart(app, &viewer.principal, Permission::Administer));
    let (frame, sign_ins, own, tokens) = tokio::try_join!(
        Frame::new(app, viewer, "team"),
        app.store.sign_ins(&scope, tollgate_store::Page { after: query.parsed("sign_ins_after")?, limit }),
        browser::sign_ins(&app.auth, headers),
        app.store.tokens(&scope, tollgate_store::Page { after: query.parsed("tokens_after")?, limit }),
    )?;
    let mut webhooks = Vec::new();
    for name in frame.viewer.ops(app).webhooks(&scope) {
        let backlog = app.store.backlog(&name).await?;
        webhooks.push((name, backlog));
    }
    render(TeamPage { frame, query: query.only(&["team"]), teams, sign_ins, own, tokens, webhooks, mistake })
}

pub async fn show(app: App, viewer: Viewer, headers: HeaderMap, query: Fields) -> Page {
    page(&app, viewer, &headers, &query, None).await
}

/// The role and the team that a form chose. Where there are teams to choose from, only an admin may have none.
fn membership(app: &App, viewer: &Viewer, form: &Fields) -> Result<(Role, Option<TeamName>), Error> {
    let (role, team) = (form.required("role")?, form.parsed("team")?);
    if team.is_none() && role != Role::Admin && viewer.principal.is_operator() && app.config.get().has_teams() {
        return Err(Error::Invalid(format!("only an admin can be in all teams: choose a team for this {role}")));
    }
    Ok((role, team))
}

/// Shows what a section's form has `made`, with its secret, or else the form again with its mistake.
async fn answer(
    app: &App,
    headers: &HeaderMap,
    Posted(viewer, form): Posted,
    section: &'static str,
    made: Result<(String, String), Error>,
) -> Page {
    match made {
        Ok((about, secret)) => {
            let notice = Notice { text: format!("{about} It is shown only now."), secret: Some(secret) };
            action::leading_to(app, &viewer, "/team", notice)
        }
        Err(error) => {
            let mistake = Mistake { section, form, error: error.clone() };
            action::refusing(error, page(app, viewer, headers, &Fields::default(), Some(mistake))).await
        }
    }
}

pub async fn make_link(app: App, headers: HeaderMap, Posted(viewer, form): Posted) -> Page {
    let make = async {
        let (role, team) = membership(&app, &viewer, &form)?;
        let (link, url) = viewer.ops(&app).invite(Invitation { name: form.text("name").into(), role, team }).await?;
        Ok((format!("Send this one-time link to {}.", link.name), url))
    };
    let made = make.await;
    answer(&app, &headers, Posted(viewer, form), "people", made).await
}

pub async fn make_token(app: App, headers: HeaderMap, Posted(viewer, form): Posted) -> Page {
    let make = async {
        let (role, team) = membership(&app, &viewer, &form)?;
        let expires_in_seconds = form.parsed("expires_in_seconds")?;
        let request = TokenRequest { team, expires_in_seconds, ..TokenRequest::new(form.text("name"), role) };
        let (token, secret) = viewer.ops(&app).create_token(request).await?;
        Ok((format!("This is the token of {}.", token.name), secret))
    };
    let made = make.await;
    answer(&app, &headers, Posted(viewer, form), "tokens", made).await
}

pub async fn end_sign_in(app: App, Path(id): Path<String>, Posted(viewer, form): Posted) -> Page {
    viewer.ops(&app).end_sign_in(parse("the sign-in's id", &id)?).await?;
    action::destroyed(&app, &viewer, "/team", "Ended", &form)
}

pub async fn retry_webhook(app: App, Posted(viewer, form): Posted) -> Page {
    let name = form.text("webhook");
    let count = viewer.ops(&app).retry_deliveries(name.to_owned()).await?;
    action::done(&app, &viewer, "/team", format!("Sending {} to {name} again.", text::counted(count, "event")))
}

pub async fn remove_person(app: App, query: Fields, Posted(viewer, form): Posted) -> Page {
    let (principal, team) = (query.text("principal"), query.parsed("team")?);
    let scope = viewer.principal.scope_for(Permission::Administer)?.only(team.as_ref())?;
    let person = app.store.person(&scope, principal).await?;
    if is_confirmed(&form) {
        viewer.ops(&app).remove_person(principal.to_owned(), team.as_ref()).await?;
        let back = format!("/team{}", query.only(&["team"]));
        return action::done(&app, &viewer, &back, format!("Removed {}.", person.name));
    }
    let mut consequence = format!(
        "This ends {}, {} and {}, with the unused links that they made. It takes back their approvals of requests that \
         wait for a second reviewer.",
        text::counted(person.browsers, "signed-in browser"),
        text::counted(person.links, "link"),
        text::counted(person.tokens, "token"),
    );
    if app.config.get().has_teams() {
        consequence += &format!(" They lose these roles: {}.", person.roles.join(", "));
    }
    let made: Vec<String> = app.store.tokens_made_by(&scope, principal).await?.into_iter().map(|it| it.name).collect();
    if !made.is_empty() {
        consequence += &format!(" Rotate the tokens that they made, which go on working: {}.", made.join(", "));
    }
    if is_last_operator_token(&app, &viewer, |token| token.principal == principal).await? && team.is_none() {
        consequence = format!("{consequence} {LAST_TOKEN}");
    }
    let (frame, question) = (Frame::new(&app, viewer, "team").await?, format!("Remove {}?", person.name));
    render(Confirmation { frame, question, consequence: &consequence, action: "Remove", back: "/team" })
}

const LAST_TOKEN: &str = "No other token can run this installation. Every browser that signed in with this one is \
    signed out, and the server writes a new one to its data directory only when it next starts.";

/// Whether revoking the tokens that pass `is_revoked` would leave the installation with no admin token.
async fn is_last_operator_token(
    app: &App,
    viewer: &Viewer,
    is_revoked: impl Fn(&Token) -> bool,
) -> Result<bool, Error> {
    if !viewer.principal.is_operator() {
        return Ok(false);
    }
    let live = app.store.operator_tokens().await?;
    Ok(!live.is_empty() && live.iter().all(is_revoked))
}

pub async fn revoke_token(app: App, Path(id): Path<String>, Posted(viewer, form): Posted) -> Page {
    let id: TokenId = parse("the token's id", &id)?;
    if !is_confirmed(&form) && is_last_operator_token(&app, &viewer, |token| token.id == id).await? {
        let (frame, question) = (Frame::new(&app, viewer, "team").await?, "Revoke the last admin token?".into());
        return render(Confirmation { frame, question, consequence: LAST_TOKEN, action: "Revoke it", back: "/team" });
    }
    viewer.ops(&app).revoke_token(id).await?;
    action::destroyed(&app, &viewer, "/team", "Revoked", &form)
}
