//! Teams: the wall between them, what each is given, and their people and tokens.

#![cfg(test)]

mod given;
mod people;
mod rules;
#[expect(dead_code, reason = "the console suite uses the rest")]
#[path = "../console/visitor.rs"]
mod visitor;
mod wall;

use tollgate_testkit::*;

const TEAMS: &str = "[teams.web]\n[teams.data]\n";

fn id(thing: &Value) -> &str {
    thing["id"].as_str().unwrap()
}

/// A new token in a team, and what the API said of it.
async fn token(app: &TestApp, request: Value) -> (Client, Value) {
    let made = app.admin().post("/v1/tokens", request).await.expect(201);
    (Client::new(&app.url(), made["token"].as_str().unwrap()), made)
}

async fn member(app: &TestApp, team: &str, role: &str) -> Client {
    token(app, json!({"name": unique(role), "role": role, "team": team})).await.0
}

/// A session of a new agent of the team, whose approvals the team's admin decides.
async fn session_in(app: &TestApp, team: &str, settings: Value) -> Session {
    let mut session = member(app, team, "agent").await.session(settings).await;
    session.admin = member(app, team, "admin").await;
    session
}
