//! Tollgate hosted for a team: several nodes, faults, operations, clients and packages.
#![cfg(test)]

mod absence;
mod clients;
mod database;
mod decisions;
mod draining;
mod fail_points;
mod faults;
mod keys;
mod nodes;
mod operations;
mod package;
mod restore;
mod schema;
mod terminal;

use tollgate_testkit::*;

const ADMIN_TOKEN: &str = "the-admin-token-of-a-throw-away-cluster";

fn node(database: &str, role: &str) -> Builder {
    TestApp::builder().database(database).env("TOLLGATE_ADMIN_TOKEN", ADMIN_TOKEN).args(["--role", role])
}

/// The same session, reached through another node.
fn through(node: &TestApp, session: &Session) -> Session {
    let mut session = session.clone();
    session.agent = Client::new(&node.url(), session.agent.token());
    session.admin = node.admin();
    session
}

/// Waits for the next question of any session.
async fn next_question(app: &TestApp) -> Value {
    eventually("a question", async || app.admin().list("/v1/approvals?status=pending").await.pop()).await
}
