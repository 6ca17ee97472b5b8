//! An API node and some workers that share an object store.

use std::path::{Path, PathBuf};

use tollgate_testkit::*;

use crate::text;

const ADMIN_TOKEN: &str = "the-admin-token-of-a-throw-away-cluster";

pub fn node(database: &str, role: &str) -> Builder {
    let node = TestApp::builder().database(database).env("TOLLGATE_ADMIN_TOKEN", ADMIN_TOKEN).args(["--role", role]);
    node.config("[cluster]\nlease_seconds = 4\nabandon_seconds = 1")
}

pub struct Cluster {
    pub front: TestApp,
    pub workers: Vec<TestApp>,
    /// The object store.
    pub folder: PathBuf,
}

impl Cluster {
    /// Two workers, which begin a save this many seconds after a change.
    pub async fn start(save_seconds: u32) -> Self {
        Self::with(save_seconds, |worker| worker).await
    }

    pub async fn with(save_seconds: u32, change: impl Fn(Builder) -> Builder) -> Self {
        let (database, folder) = (Postgres::shared().create_database(), host_dir().join("store"));
        on_host(folder.parent().unwrap(), "mkdir -m 777 store").await;
        let storage = format!("[storage]\nurl = 'file://{}'\nsave_seconds = {save_seconds}", folder.display());
        let worker = || change(node(&database, "worker").config(&storage)).start();
        let (front, first, second) = tokio::join!(node(&database, "api").start(), worker(), worker());
        let have_storage = async || front.admin().list("/v1/nodes").await.iter().all(|node| node["storage"] == true);
        wait_until("the workers to find their store", have_storage).await;
        Self { front, workers: vec![first, second], folder }
    }

    /// The worker that has the session now.
    pub async fn worker_of(&mut self, session: &Session) -> &mut TestApp {
        let (id, nodes) = (session.current().await["node_id"].clone(), self.front.admin().list("/v1/nodes").await);
        let url = &nodes.iter().find(|node| node["id"] == id).unwrap()["url"];
        self.workers.iter_mut().find(|worker| worker.url() == *url).unwrap()
    }

    /// Kills the session's worker, and waits until its lease has run out.
    pub async fn lose_worker_of(&mut self, session: &Session) -> &mut TestApp {
        let (id, admin) = (session.current().await["node_id"].clone(), self.front.admin());
        let worker = self.worker_of(session).await;
        worker.kill();
        wait_until("the lease to end", async || node_summary(&admin, &id).await["status"] == "away").await;
        worker
    }

    /// Drains the session's worker until it is empty, and then lets it take sessions again.
    pub async fn move_away(&self, session: &Session) {
        drain(&self.front.admin(), &session.current().await["node_id"]).await;
    }
}

pub async fn node_summary(admin: &Client, id: &Value) -> Value {
    admin.list("/v1/nodes").await.into_iter().find(|node| node["id"] == *id).unwrap()
}

pub async fn drain(admin: &Client, node: &Value) {
    let path = format!("/v1/nodes/{}/drain", text(node));
    assert_eq!(admin.post(&path, json!({})).await.expect(200)["draining"], true);
    wait_until("the node to be empty", async || node_summary(admin, node).await["sessions"] == 0).await;
    assert_eq!(admin.delete(&path).await.expect(200)["draining"], false);
    wait_until("the node to have room", async || node_summary(admin, node).await["room"] != 0).await;
}

pub async fn saved(session: &Session) {
    wait_until("the session to be saved", async || session.current().await["saved"] == true).await;
}

/// Every object in a store, or of one owner in it.
pub async fn objects(folder: &Path, owner: &str) -> Vec<PathBuf> {
    let listed = on_host(folder, &format!("find v1/{owner} -type f 2>/dev/null || true")).await;
    listed.lines().map(|line| folder.join(line)).collect()
}
