//! Calls that each append their own id to a file, while workers are drained, paused and killed, their disks are
//! destroyed, and Postgres and a real S3 server go away.
//!
//! `FAULT_CALLS=5000 cargo test --release --test workspaces faults -- --nocapture` is the long run, and `FAULT_SEED`
//! chooses the faults.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tollgate_testkit::*;

use crate::{
    cluster::{node, node_summary},
    text,
};

const SESSIONS: usize = 6;
/// It lingers after its effect, since that is when a fault could make it run again.
const SCRIPT: &str = "echo \"$1\" >>ids; exec sleep 0.05\n";

#[derive(Clone, Copy, Debug)]
enum Fault {
    DestroyDisk,
    Drain,
    /// For longer than the lease.
    Pause,
    Kill,
    Database,
    Store,
}

struct Run {
    front: Client,
    total: usize,
    ended: AtomicUsize,
    /// The calls that completed, and those of them after which their session said that it was saved.
    completed: Mutex<HashSet<String>>,
    saved: Mutex<HashSet<String>>,
    /// The calls that a recovery named, and all that the models were told.
    given_up: Mutex<HashSet<String>>,
    told: Mutex<String>,
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

impl Run {
    /// Repeats a request until it is answered. If the session is `unavailable` meanwhile, its loss is accepted.
    async fn ask(&self, session: &Session, method: Method, path: &str, body: &Value) -> Reply {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let reply = Reply::of(self.front.request(method.clone(), &session.path(path)).json(body)).await;
            if reply.status != 503 && reply.status != 202 {
                return reply;
            }
            assert!(Instant::now() < deadline, "no answer to {path}: {}", reply.text());
            if self.front.get(&session.path("")).await.json()["status"] == "unavailable" {
                self.front.post(&session.path("/recover"), json!({})).await;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn work_in(&self, session: &Session, number: usize) {
        let mut completed = Vec::new();
        for index in (number..self.total).step_by(SESSIONS) {
            let id = format!("id-{index}.");
            let mut item = shell(&["sh", "append.sh", &id]);
            item["call_id"] = json!(id);
            let call = Call(self.ask(session, Method::POST, "/calls?wait=2", &item).await.expect(200));
            self.told.lock().push_str(call.output());
            if call.status() != "interrupted" {
                call.assert_success();
                completed.push(id.clone());
                self.completed.lock().insert(id);
            }
            self.ended.fetch_add(1, Ordering::Relaxed);
            if index / SESSIONS % 16 == 7 {
                self.front.post(&session.path("/snapshots"), json!({})).await;
            }
            // Now and then an agent thinks for long enough that its session is saved.
            if (index / SESSIONS + number).is_multiple_of(10) {
                let before = self.front.get(&session.path("")).await.json()["node_id"].clone();
                tokio::time::sleep(Duration::from_millis(1500)).await;
                let now = self.front.get(&session.path("")).await.json();
                let last = completed.last().filter(|_| now["saved"] == true && now["node_id"] == before);
                self.saved.lock().extend(last.filter(|last| **last == format!("id-{index}.")).cloned());
            }
        }
    }

    async fn break_things(&self, workers: &mut [TestApp], postgres: &mut Postgres, s3: &S3) -> usize {
        use Fault::*;
        let mut random = StdRng::seed_from_u64(setting("FAULT_SEED", 1));
        let mut faults =
            [DestroyDisk, Drain, Pause, Kill, Database, Store, DestroyDisk].repeat(1.max(self.total / 600));
        faults.shuffle(&mut random);
        for (index, fault) in faults.iter().enumerate() {
            let due = self.total * (index + 1) / (faults.len() + 2);
            wait_until("more calls to end", async || self.ended.load(Ordering::Relaxed) >= due).await;
            let nodes =
                eventually("the nodes", async || self.front.get("/v1/nodes").await.json()["data"].as_array().cloned())
                    .await;
            let busy: Vec<_> = nodes.iter().filter(|node| node["sessions"] != 0 && node["status"] == "ready").collect();
            let Some(node) = busy.get(random.random_range(0..busy.len().max(1))) else { continue };
            let (id, worker) = (&node["id"], workers.iter_mut().find(|worker| worker.url() == node["url"]).unwrap());
            let is_away = async || node_summary(&self.front, id).await["status"] == "away";
            match fault {
                DestroyDisk => {
                    worker.kill();
                    wait_until("the lease to end", is_away).await;
                    std::fs::rename(worker.data_dir(), worker.data_dir().with_extension(index.to_string())).unwrap();
                    self.front.delete(&format!("/v1/nodes/{}?force=true", text(id))).await.expect(204);
                    worker.restart().await;
                }
                Drain => crate::cluster::drain(&self.front, id).await,
                Pause => {
                    worker.signal(Signal::SIGSTOP);
                    wait_until("the lease to end", is_away).await;
                    tokio::time::sleep(Duration::from_millis(2500)).await;
                    worker.signal(Signal::SIGCONT);
                }
                Kill => worker.restart().await,
                Database => {
                    postgres.crash();
                    postgres.restart();
                }
                Store => {
                    s3.signal(Signal::SIGSTOP);
                    tokio::time::sleep(Duration::from_secs(2)).await;
                    s3.signal(Signal::SIGCONT);
                }
            }
        }
        faults.len()
    }

    /// Reads the ids in a session's file, and notes what its log says was given up.
    async fn written_in(&self, session: &Session) -> Vec<String> {
        let call = Call(self.ask(session, Method::POST, "/calls?wait=5", &sh("cat ids")).await.expect(200));
        self.told.lock().push_str(&call.output().replace(call.stdout(), ""));
        let mut events = session.events().await;
        loop {
            let event = events.next().await.data;
            if event["type"] == "session.recovered" {
                let calls = event["data"]["lost"]["calls"].as_array().unwrap();
                self.given_up.lock().extend(calls.iter().map(|call| text(call).to_owned()));
            } else if event["type"] == "call.end" && event["data"]["call_id"] == call.id() {
                return call.stdout().lines().map(String::from).collect();
            }
        }
    }
}

#[tokio::test]
async fn no_call_runs_twice_no_saved_change_is_lost_and_every_loss_is_reported() {
    let (s3, mut postgres) = (S3::start().await, Postgres::start());
    let database = postgres.create_database();
    let mut workers =
        futures_util::future::join_all((0..3).map(|_| s3.storing(node(&database, "worker")).start())).await;
    let front = node(&database, "api").start().await;
    let mut sessions = Vec::new();
    for _ in 0..SESSIONS {
        let session = front.admin().session(json!({"approval_mode": "never"})).await;
        session.write("append.sh", SCRIPT).await;
        sessions.push(session);
    }
    for session in &sessions {
        crate::cluster::saved(session).await;
    }
    let run = Run {
        front: front.admin(),
        total: setting("FAULT_CALLS", 400).try_into().unwrap(),
        ended: AtomicUsize::new(0),
        completed: Mutex::default(),
        saved: Mutex::default(),
        given_up: Mutex::default(),
        told: Mutex::default(),
    };
    let work = futures_util::future::join_all(sessions.iter().enumerate().map(|(number, it)| run.work_in(it, number)));
    let (_, faults) = tokio::join!(work, run.break_things(&mut workers, &mut postgres, &s3));

    let mut written = HashMap::new();
    for session in &sessions {
        for id in run.written_in(session).await {
            assert_eq!(written.insert(id.clone(), &session.id), None, "{id} ran twice");
        }
    }
    let (completed, saved, given_up, told) =
        (run.completed.lock(), run.saved.lock(), run.given_up.lock(), run.told.lock());
    let lost: Vec<_> = completed.iter().filter(|id| !written.contains_key(*id)).collect();
    for id in &lost {
        assert!(!saved.contains(*id), "{id} was saved, and is lost");
        assert!(given_up.contains(*id) && told.contains(*id), "{id} is lost, and nobody was told");
    }
    assert!(!saved.is_empty() && !given_up.is_empty(), "the faults did not test both kinds of change");
    println!(
        "{} calls through {faults} faults: {} completed, {} of those lost",
        run.total,
        completed.len(),
        lost.len()
    );
}
