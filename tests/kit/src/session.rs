//! One session, driven as its agent and reviewed as an admin.

use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use crate::call::{Call, function_call, sh};
use crate::client::{Client, Reply};
use crate::streams::Events;
use crate::wait::{Backoff, PATIENCE};

/// Seconds that one request waits for a call, which is also how soon an unexpected question fails a test.
const WAIT: u32 = 10;

#[derive(Clone)]
pub struct Session {
    pub id: String,
    pub cwd: String,
    pub info: Value,
    pub agent: Client,
    pub admin: Client,
    turn: Option<String>,
}

impl Session {
    pub(crate) async fn create(client: &Client, settings: Value) -> Self {
        let mut info = client.post("/v1/sessions", settings).await.expect(201);
        let id = info["id"].as_str().expect("a session has an id").to_owned();
        let mut backoff = Backoff::new("the session to be provisioned");
        while info["status"] == "provisioning" {
            backoff.pause().await;
            info = client.get(&format!("/v1/sessions/{id}")).await.expect(200);
        }
        Self::described(client, id, info)
    }

    /// A session that exists already, which this client both uses and reviews.
    pub async fn open(client: &Client, id: &str) -> Self {
        Self::described(client, id.to_owned(), client.get(&format!("/v1/sessions/{id}")).await.expect(200))
    }

    fn described(client: &Client, id: String, info: Value) -> Self {
        let cwd = info["cwd"].as_str().unwrap_or_default().to_owned();
        Self { id, cwd, info, agent: client.clone(), admin: client.clone(), turn: None }
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/v1/sessions/{}{rest}", self.id)
    }

    /// The same session, with every call in the given turn.
    pub fn in_turn(&self, turn: &str) -> Self {
        Self { turn: Some(turn.into()), ..self.clone() }
    }

    pub async fn sh(&self, script: &str) -> Call {
        self.call(sh(script)).await
    }

    /// What a script that must succeed prints.
    pub async fn stdout(&self, script: &str) -> String {
        self.sh(script).await.assert_success().stdout().to_owned()
    }

    pub async fn tool(&self, name: &str, arguments: Value) -> Call {
        self.call(function_call(name, arguments)).await
    }

    /// Posts a call that nobody needs to approve, and waits for its end.
    pub async fn call(&self, item: Value) -> Call {
        let call = self.post(&item, WAIT).await;
        assert_ne!(call.status(), "awaiting_approval", "the call asked: {:#}", json!(self.pending().await));
        self.finish(&call).await
    }

    /// Posts a call without waiting.
    pub async fn submit(&self, item: Value) -> Call {
        self.post(&item, 0).await
    }

    /// Posts a call that must ask, and returns it with its question.
    pub async fn ask(&self, item: Value) -> (Call, Value) {
        let call = self.submit(item).await;
        let approval = self.approval_for(&call).await;
        (call, approval)
    }

    /// Posts a call that must ask, answers it, and returns the finished call with its question.
    pub async fn call_deciding(&self, item: Value, decision: Value) -> (Call, Value) {
        let (call, approval) = self.ask(item).await;
        self.decide_with(&approval, decision).await;
        (self.finish(&call).await, approval)
    }

    pub async fn finish(&self, call: &Call) -> Call {
        let (mut call, deadline) = (call.clone(), Instant::now() + PATIENCE);
        while !call.is_final() {
            assert!(Instant::now() < deadline, "the call did not end: {call}\n{:#}", json!(self.pending().await));
            call = as_call(&self.agent.get(&self.path(&format!("/calls/{}?wait={WAIT}", call.id()))).await);
        }
        call
    }

    pub async fn get(&self, call_id: &str) -> Call {
        as_call(&self.agent.get(&self.path(&format!("/calls/{call_id}"))).await)
    }

    pub async fn cancel(&self, call: &Call) -> Call {
        as_call(&self.agent.post(&self.path(&format!("/calls/{}/cancel", call.id())), json!({})).await)
    }

    /// Waits for the call's next question.
    pub async fn approval_for(&self, call: &Call) -> Value {
        let mut backoff = Backoff::new("the call to ask");
        loop {
            // Read first: a network question may outlive its call.
            let latest = self.get(call.id()).await;
            if let Some(approval) = self.pending().await.into_iter().find(|found| found["call_id"] == call.id()) {
                return approval;
            }
            assert!(!latest.is_final(), "the call ended without asking: {latest}");
            backoff.pause().await;
        }
    }

    pub async fn pending(&self) -> Vec<Value> {
        self.admin.list(&format!("/v1/approvals?status=pending&session_id={}", self.id)).await
    }

    pub async fn approvals(&self) -> Vec<Value> {
        self.admin.list(&format!("/v1/approvals?session_id={}", self.id)).await
    }

    pub async fn grants(&self) -> Vec<Value> {
        self.admin.list(&self.path("/grants")).await
    }

    pub async fn decide(&self, approval: &Value, decision: &str) -> Value {
        self.decide_with(approval, json!({"decision": decision})).await
    }

    pub async fn decide_with(&self, approval: &Value, decision: Value) -> Value {
        self.admin.decide(approval, decision).await.expect(200)
    }

    pub async fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let reply = self.agent.put(&self.path(&format!("/files/{path}")), bytes).await;
        assert!((200..300).contains(&reply.status), "cannot write {path}: {} {}", reply.status, reply.text());
    }

    pub async fn read(&self, path: &str) -> Option<Vec<u8>> {
        let reply = self.agent.get(&self.path(&format!("/files/{path}"))).await;
        assert!([200, 404].contains(&reply.status), "cannot read {path}: {} {}", reply.status, reply.text());
        (reply.status == 200).then_some(reply.body)
    }

    pub async fn read_text(&self, path: &str) -> String {
        String::from_utf8(self.read(path).await.unwrap_or_else(|| panic!("{path} does not exist"))).expect("UTF-8")
    }

    pub async fn wait_for_file(&self, path: &str) {
        let mut backoff = Backoff::new(path);
        while self.read(path).await.is_none() {
            backoff.pause().await;
        }
    }

    /// Starts a server in the background, and waits until it listens on `port`.
    pub async fn serve(&self, command: &str, port: u16) {
        self.stdout(&format!("{command} >/tmp/served.log 2>&1 &")).await;
        let mut backoff = Backoff::new("the server to listen");
        while self.agent.list(&self.path("/ports")).await.iter().all(|found| found["port"] != port) {
            backoff.pause().await;
        }
    }

    /// The link to a preview of `port`, as the session's agent gets it.
    pub async fn preview(&self, port: u16) -> String {
        let link = self.agent.post(&self.path("/ports"), json!({"port": port})).await.expect(201);
        link["url"].as_str().expect("a link has a URL").to_owned()
    }

    /// The session as it is now.
    pub async fn current(&self) -> Value {
        self.agent.get(&self.path("")).await.expect(200)
    }

    /// Takes a snapshot with no name, and returns its id.
    pub async fn snapshot(&self) -> String {
        let snapshot = self.agent.post(&self.path("/snapshots"), json!({})).await.expect(201);
        snapshot["id"].as_str().expect("a snapshot has an id").to_owned()
    }

    /// Starts a session of the same agent, in the same approval mode, from a snapshot.
    pub async fn start_from(&self, snapshot: &str) -> Self {
        let settings = json!({"approval_mode": self.info["approval_mode"], "workspace": {"snapshot": snapshot}});
        Self { admin: self.admin.clone(), ..Self::create(&self.agent, settings).await }
    }

    pub async fn fork(&self) -> Self {
        self.start_from(&self.snapshot().await).await
    }

    pub async fn restore(&self, snapshot: &str) -> Reply {
        self.agent.post(&self.path("/restore"), json!({"snapshot": snapshot})).await
    }

    pub async fn events(&self) -> Events {
        self.agent.events(&self.path("/events"), None).await
    }

    pub async fn delete(&self) {
        let reply = self.agent.delete(&self.path("")).await;
        assert!((200..300).contains(&reply.status), "cannot delete the session: {} {}", reply.status, reply.text());
    }

    /// Erases the session as its admin, and returns the answer.
    pub async fn erase(&self) -> Value {
        Reply::of(self.admin.request(Method::POST, &self.path("/erase"))).await.expect(200)
    }

    async fn post(&self, item: &Value, wait: u32) -> Call {
        let mut request = self.agent.request(Method::POST, &self.path(&format!("/calls?wait={wait}")));
        if let Some(turn) = &self.turn {
            request = request.query(&[("turn_id", turn)]);
        }
        as_call(&Reply::of(request.json(item)).await)
    }
}

fn as_call(reply: &Reply) -> Call {
    assert!([200, 202].contains(&reply.status), "not a call: {} {}", reply.status, reply.text());
    Call(reply.json())
}
