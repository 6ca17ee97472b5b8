//! Cuts the connection to the database at each statement of an operation. The operation must then succeed and be whole,
//! or give 503 and have changed nothing.

use std::{collections::BTreeSet, panic::AssertUnwindSafe};

use futures_util::FutureExt;
use tollgate_testkit::*;

use super::{
    operations::{Prepare, ROUTES, TOOLS, World},
    proxy::Cut,
};

/// The operations that may answer before they have sent a statement.
const WITHOUT_DATABASE: [&str; 2] = ["cancel_call", "kill_terminal"];

/// A number that an operation changes by one.
pub enum Sign {
    /// What a query gives.
    Count(String),
    /// Whether the API's answer at a path has some text.
    Shown(String, String),
    /// Whether a process has this in its command line.
    Process(String),
}

/// A request that is ready to be sent, and how to tell what it did.
pub struct Trial {
    pub request: reqwest::RequestBuilder,
    pub signs: Vec<Sign>,
}

impl Trial {
    async fn read_signs(&self, world: &World) -> Vec<i64> {
        let mut values = Vec::new();
        for sign in &self.signs {
            values.push(match sign {
                Sign::Count(query) => psql(&world.database, query).parse().unwrap(),
                Sign::Shown(path, text) => {
                    let reply = world.admin.get(path).await;
                    assert!([200, 404].contains(&reply.status), "{path}: {}", reply.text());
                    (reply.status == 200 && reply.text().contains(text)).into()
                }
                Sign::Process(marker) => (!processes_matching(marker).is_empty()).into(),
            });
        }
        values
    }

    /// Sends the request, and returns whether it succeeded.
    async fn send(&self, context: &str) -> bool {
        let reply = Reply::of(self.request.try_clone().unwrap()).await;
        assert!(reply.status < 300 || reply.status == 503, "{context}: {} {}", reply.status, reply.text());
        // MCP reports a failure in the body.
        let has_mcp_error = ["jsonrpc", "the database is not available"].iter().all(|text| reply.text().contains(text));
        reply.status < 300 && !has_mcp_error
    }
}

/// Runs an operation with a cut, or none. Returns its statements, and whether the cut was made.
async fn run_once(world: &World, (name, prepare): (&str, Prepare), cut: Option<Cut>) -> (Vec<String>, bool) {
    let (trial, context) = (prepare(world).await, format!("{name}, with {cut:?}"));
    let before = trial.read_signs(world).await;
    let changes = async || {
        let now = trial.read_signs(world).await;
        now.iter().zip(&before).map(|(now, before)| now.abs_diff(*before)).collect::<Vec<_>>()
    };
    world.proxy.take_statements();
    world.proxy.plan(cut);
    let has_succeeded = trial.send(&context).await;
    let (was_cut, statements) = (world.proxy.plan(None).is_none(), world.proxy.take_statements());

    if !has_succeeded {
        assert_eq!(changes().await, vec![0; before.len()], "it failed, and left changes: {context}");
        assert!(trial.send(&context).await, "its repeat failed: {context}");
    }
    let whole = async || Some(changes().await).filter(|changes| !changes.contains(&0));
    assert_eq!(eventually(&format!("all of {context}"), whole).await, vec![1; before.len()], "{context}");
    world.delete_sessions().await;
    (statements, was_cut)
}

/// Loses the reply to each statement of an operation in turn, and each statement that commits on its way there.
async fn cut_everywhere(world: &World, operation: (&str, Prepare)) {
    let (statements, _) = run_once(world, operation, None).await;
    let mut cuts_made = 0;
    for (place, statement) in statements.iter().enumerate() {
        let after = statements[..place].iter().filter(|earlier| *earlier == statement).count();
        let commits = statement == "COMMIT" || statement.contains("receipts");
        for arrives in [true, false].into_iter().filter(|&arrives| arrives || commits) {
            let cut = Cut { statement: statement.clone(), after, arrives };
            // One of the server's timers may have sent it, and then it need not come again.
            cuts_made += usize::from(run_once(world, operation, Some(cut)).await.1);
        }
    }
    println!("{}: {cuts_made} cuts", operation.0);
    assert!(cuts_made > 0 || WITHOUT_DATABASE.contains(&operation.0), "{} was never cut", operation.0);
}

#[test]
fn every_route_that_writes_has_a_trial() {
    let document: Value =
        serde_json::from_slice(&std::fs::read(repo_root().join("docs/openapi.json")).unwrap()).unwrap();
    let methods = document["paths"].as_object().unwrap().values().flat_map(|path| path.as_object().unwrap());
    let writing = methods.filter(|(method, _)| *method != "get").map(|(_, it)| it["operationId"].as_str().unwrap());
    let with_trial: BTreeSet<_> = ROUTES.iter().map(|(name, _)| *name).collect();
    assert_eq!(writing.collect::<BTreeSet<_>>(), with_trial, "give each a function in operations.rs");
}

#[tokio::test]
async fn some_operations_end_whole_or_not_at_all() {
    let world = World::start(String::new()).await;
    for name in ["create_session", "spawn_agent", "decide", "delete_session", "undo_turn"] {
        let operation = ROUTES.iter().chain(TOOLS).find(|(known, _)| *known == name).unwrap();
        cut_everywhere(&world, *operation).await;
    }
}

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn every_operation_ends_whole_or_not_at_all() {
    let world = World::start(format!("[storage]\nurl = 'file://{}'\nsave_seconds = 30", host_dir().display())).await;
    let (only, mut failed) = (std::env::var("OPERATIONS").ok(), Vec::new());
    for &operation in ROUTES.iter().chain(TOOLS) {
        if only.as_ref().is_none_or(|names| names.split(',').any(|name| name == operation.0))
            && AssertUnwindSafe(cut_everywhere(&world, operation)).catch_unwind().await.is_err()
        {
            failed.push(operation.0);
        }
    }
    assert!(failed.is_empty(), "{failed:?}");
}
