//! A single node on a bad day: its memory and its disk, stalled clients, its private cluster, and backups.
#![cfg(test)]

mod backup;
mod disk;
mod memory;
mod postgres;
mod uploads;

use std::path::Path;

use tollgate_testkit::*;

/// The binary's commands on one data directory.
struct Commands<'a> {
    data_dir: &'a Path,
    /// The words that come before the binary.
    wrapper: &'a [&'a str],
}

impl Commands<'_> {
    /// Whether a command succeeded, and all that it said.
    async fn run(&self, args: &[&str]) -> (bool, String) {
        let mut command = tokio::process::Command::new("env");
        command.args(self.wrapper).arg(binary()).args(args).arg("--data-dir").arg(self.data_dir);
        let output =
            bounded("the command", command.env_remove("DATABASE_URL").kill_on_drop(true).output()).await.unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    async fn succeeds(&self, args: &[&str]) -> String {
        let (is_success, said) = self.run(args).await;
        assert!(is_success, "{args:?}: {said}");
        said
    }

    async fn fails(&self, args: &[&str], cause: &str) {
        let (is_success, said) = self.run(args).await;
        assert!(!is_success && said.contains(cause), "{args:?}: {said}");
    }
}

fn tollgate(data_dir: &Path) -> Commands<'_> {
    Commands { data_dir, wrapper: &[] }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The same session, on a server that has taken over its data.
fn on(app: &TestApp, session: &Session) -> Session {
    let mut session = session.clone();
    (session.agent, session.admin) = (Client::new(&app.url(), session.agent.token()), app.admin());
    session
}

/// A session with a grant and a question that waits, which must both outlast a move of the database.
struct AtWork {
    session: Session,
    waiting: Call,
    approval: Value,
    last_event: String,
}

impl AtWork {
    async fn start(app: &TestApp) -> Self {
        let session = app.session(json!({})).await;
        session.call_deciding(sh("echo ran >>log"), json!({"decision": "approved_for_session"})).await;
        let mut events = app.admin().events("/v1/events", Some("0")).await;
        events.until("approval.requested").await;
        let (waiting, approval) = session.ask(sh("cat log >copy")).await;
        Self { session, waiting, approval, last_event: events.until("approval.requested").await.id }
    }

    async fn goes_on_in(&self, app: &TestApp) {
        let (session, mut events) =
            (on(app, &self.session), app.admin().events("/v1/events", Some(&self.last_event)).await);
        assert!(!session.sh("echo ran >>log").await.assert_success().asked());
        session.decide(&self.approval, "approved").await;
        session.finish(&self.waiting).await.assert_success();
        assert_eq!(session.read_text("copy").await, "ran\nran\n");
        assert_eq!(events.until("approval.resolved").await.data["data"]["approval"]["id"], self.approval["id"]);
        let (is_intact, said) = app.verify(&[]).await;
        assert!(is_intact, "{said}");
    }
}

/// Posts a batch until all its calls are final, as a client does, and returns the answer unparsed.
async fn finished_batch(session: &Session, batch: &Value) -> Vec<u8> {
    loop {
        let request = session.agent.request(Method::POST, &session.path("/batches?wait=600")).json(batch);
        let reply = Reply::try_of(request.timeout(5 * PATIENCE)).await.unwrap();
        match reply.status {
            200 => return reply.body,
            202 | 429 | 503 => tokio::time::sleep(Duration::from_secs(1)).await,
            status => panic!("{status} {}", reply.text()),
        }
    }
}

fn calls_of(batch: &[u8]) -> Vec<Call> {
    let mut list: Value = serde_json::from_slice(batch).unwrap();
    serde_json::from_value::<Vec<Value>>(list["data"].take()).unwrap().into_iter().map(Call).collect()
}
