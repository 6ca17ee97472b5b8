//! Calls that each append their own id to a file, while nodes are killed and paused and Postgres is crashed.
//!
//! `FAULT_CALLS=10000 cargo test --release --test cluster faults -- --nocapture` is the long run, and `FAULT_SEED`
//! chooses the faults.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tollgate_testkit::*;

use crate::node;

const SESSIONS: usize = 9;
const CLIENTS: usize = 12;
const LEASE_SECONDS: u64 = 3;
/// It lingers after its effect, since that is when a fault could make it run again.
const SCRIPT: &str = "echo \"$1\" >>ids; exec sleep 0.1\n";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Database,
}

struct Run {
    /// The admin, through each node.
    doors: Vec<Client>,
    sessions: Vec<Session>,
    total: usize,
    next: AtomicUsize,
    ended: Mutex<Vec<Call>>,
    acknowledged: Mutex<Vec<Value>>,
}

impl Run {
    /// Asks one node after another until one of them answers, as a client behind a load balancer would.
    async fn ask(&self, method: Method, path: &str, body: &Value) -> Reply {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let door = self.doors.choose(&mut rand::rng()).unwrap();
            let request = door.request(method.clone(), path).json(body).timeout(Duration::from_secs(4));
            let failure = match Reply::try_of(request).await {
                Ok(reply) if reply.status != 503 => return reply,
                Ok(reply) => reply.text(),
                Err(error) => error.to_string(),
            };
            assert!(Instant::now() < deadline, "no node answers {path}: {failure}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn get(&self, path: &str) -> Reply {
        self.ask(Method::GET, path, &Value::Null).await
    }

    fn progress(&self) -> usize {
        self.ended.lock().len()
    }

    async fn submit_calls(self: Arc<Self>) {
        while let index = self.next.fetch_add(1, Ordering::Relaxed)
            && index < self.total
        {
            let (id, asks) = (format!("id-{index}"), index % 10 == 0);
            let mut item = shell(&["sh", if asks { "asks.sh" } else { "granted.sh" }, &id]);
            item["call_id"] = json!(id);
            let path = self.sessions[index % SESSIONS].path("/calls?wait=2");
            let deadline = Instant::now() + PATIENCE;
            let call = loop {
                let reply = self.ask(Method::POST, &path, &item).await;
                if reply.status != 202 {
                    break Call(reply.expect(200));
                }
                assert!(Instant::now() < deadline, "a call does not end: {}", reply.text());
            };
            assert_eq!(call["approval_ids"].as_array().unwrap().len(), usize::from(asks), "{call}");
            self.ended.lock().push(call);
        }
    }

    async fn review(self: Arc<Self>) {
        while self.progress() < self.total {
            for approval in self.get("/v1/approvals?status=pending").await.expect(200)["data"].as_array().unwrap() {
                let remember = approval["call_id"].as_str().unwrap().ends_with("00");
                let decision = json!({"decision": if remember { "approved_for_session" } else { "approved" }});
                let path = format!("/v1/approvals/{}/decision", approval["id"].as_str().unwrap());
                let decided = self.ask(Method::POST, &path, &decision).await.expect(200);
                self.acknowledged.lock().push(decided);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Faults are spaced by progress and not by time, so that a slow machine sees the same ones.
    async fn break_things(&self, nodes: &mut [TestApp], postgres: &mut Postgres, seed: u64) -> usize {
        let mut random = StdRng::seed_from_u64(seed);
        let mut faults = [Fault::Kill, Fault::Kill, Fault::Pause, Fault::Database].repeat(2.max(self.total / 700));
        faults.shuffle(&mut random);
        for (index, fault) in faults.iter().enumerate() {
            let due = self.total * (index + 1) / (faults.len() + 2);
            wait_until("more calls to end", async || self.progress() >= due).await;
            let node = &mut nodes[random.random_range(0..3)];
            match fault {
                Fault::Kill => {
                    node.restart().await;
                }
                Fault::Pause => {
                    node.signal(Signal::SIGSTOP);
                    tokio::time::sleep(Duration::from_millis(random.random_range(500..LEASE_SECONDS * 1500))).await;
                    node.signal(Signal::SIGCONT);
                }
                Fault::Database => {
                    postgres.crash();
                    postgres.restart();
                }
            }
        }
        faults.len()
    }

    async fn check_files(&self) -> BTreeMap<String, usize> {
        let mut written = HashMap::new();
        for session in &self.sessions {
            for id in self.get(&session.path("/files/ids")).await.text().lines().filter(|id| *id != "first") {
                assert_eq!(written.insert(id.to_owned(), &session.id), None, "{id} ran twice");
            }
        }
        let mut statuses = BTreeMap::new();
        for call in self.ended.lock().iter() {
            if call.status() != "interrupted" {
                call.assert_success();
                assert_eq!(json!(written.get(call.id())), call["session_id"], "completed, but did not run: {call}");
            }
            *statuses.entry(call.status().to_owned()).or_default() += 1;
        }
        statuses
    }

    async fn check_decisions(&self) {
        let (mut approvals, mut grants) = (Vec::new(), Vec::new());
        for session in &self.sessions {
            approvals.extend(session.approvals().await);
            grants.extend(session.grants().await);
        }
        let acknowledged = self.acknowledged.lock();
        assert_eq!(acknowledged.len(), self.total.div_ceil(10));
        for decided in acknowledged.iter() {
            let stored = approvals.iter().find(|stored| stored["id"] == decided["id"]);
            assert_eq!(stored.map(|stored| &stored["answer"]), Some(&decided["answer"]), "{decided}");
            let remembered = decided["answer"]["given"]["decision"] == "approved_for_session";
            let granted = grants.iter().filter(|grant| grant["approval_id"] == decided["id"]).count();
            assert_eq!(granted, usize::from(remembered), "{decided}");
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_call_runs_twice_and_nothing_acknowledged_is_lost() {
    let mut postgres = Postgres::start();
    let database = postgres.create_database();
    let start = |_| node(&database, "all").config(format!("[cluster]\nlease_seconds = {LEASE_SECONDS}")).start();
    let mut nodes = futures_util::future::join_all((0..3).map(start)).await;

    let mut sessions = Vec::new();
    for index in 0..SESSIONS {
        let session = nodes[index % 3].admin().session(json!({})).await;
        session.write("asks.sh", SCRIPT).await;
        session.write("granted.sh", SCRIPT).await;
        let grant = json!({"decision": "approved_for_session", "prefix": ["sh", "granted.sh"]});
        session.call_deciding(shell(&["sh", "granted.sh", "first"]), grant).await.0.assert_success();
        sessions.push(session);
    }
    let run = Arc::new(Run {
        doors: nodes.iter().map(TestApp::admin).collect(),
        sessions,
        total: setting("FAULT_CALLS", 400).try_into().unwrap(),
        next: AtomicUsize::new(0),
        ended: Mutex::default(),
        acknowledged: Mutex::default(),
    });

    let mut tasks: Vec<_> = (0..CLIENTS).map(|_| tokio::spawn(run.clone().submit_calls())).collect();
    tasks.push(tokio::spawn(run.clone().review()));
    let breaking = async { Ok(run.break_things(&mut nodes, &mut postgres, setting("FAULT_SEED", 1)).await) };
    let (_, faults) = tokio::try_join!(futures_util::future::try_join_all(tasks), breaking).unwrap();

    let statuses = run.check_files().await;
    run.check_decisions().await;
    println!("{} calls through {faults} faults: {statuses:?}", run.total);
    let interrupted = statuses.get("interrupted").copied().unwrap_or(0);
    assert!(interrupted <= faults * CLIENTS, "only a call that was running at a fault may be interrupted");
}
