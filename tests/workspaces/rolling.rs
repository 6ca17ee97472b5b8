//! Clients that keep calling, and never retry, while each node in turn is stopped and started.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use tollgate_testkit::*;

use crate::cluster::{Cluster, node};

/// What the clients and the operator share.
struct Traffic {
    /// The API nodes, and which of them the load balancer sends new requests to.
    urls: [String; 2],
    in_use: AtomicUsize,
    token: String,
    /// How many rounds each client has completed.
    rounds: [AtomicUsize; 3],
    is_over: AtomicBool,
}

impl Traffic {
    fn client(&self) -> Client {
        Client::new(&self.urls[self.in_use.load(SeqCst)], &self.token)
    }

    /// Posts a script until it has ended, as a client does after a 202. Any other answer but 200 fails the test.
    async fn run(&self, session: &Session, script: &str) -> String {
        let item = sh(script);
        loop {
            let reply = self.client().post(&session.path("/calls"), item.clone()).await;
            if reply.status != 202 {
                return Call(reply.expect(200)).assert_success().stdout().to_owned();
            }
        }
    }

    /// Repeats `round`, which is given its number, and returns how often.
    async fn repeat(&self, client: usize, round: impl AsyncFn(usize)) -> usize {
        let count = &self.rounds[client];
        while !self.is_over.load(SeqCst) {
            round(count.load(SeqCst)).await;
            count.fetch_add(1, SeqCst);
        }
        count.load(SeqCst)
    }

    /// Waits until every client has begun and completed a round.
    async fn flow(&self) {
        for count in &self.rounds {
            let before = count.load(SeqCst);
            wait_until("a client's next round", async || count.load(SeqCst) >= before + 2).await;
        }
    }
}

#[tokio::test]
async fn a_rolling_upgrade_fails_no_request() {
    let Cluster { front, mut workers, .. } = Cluster::start(3600).await;
    let spare = node(front.database_url(), "api").start().await;
    let mut fronts = [front, spare];
    let admin = fronts[0].admin();
    let unasked = json!({"approval_mode": "never"});
    let (calling, transferring) = tokio::join!(admin.session(unasked.clone()), admin.session(unasked.clone()));
    let asking = admin.session(json!({})).await;
    let (waiting, approval) = asking.ask(sh("touch x; echo approved")).await;
    let traffic = Traffic {
        urls: [fronts[0].url(), fronts[1].url()],
        in_use: AtomicUsize::new(0),
        token: admin.token().to_owned(),
        rounds: Default::default(),
        is_over: AtomicBool::new(false),
    };

    // Calls that overlap, so that the session is never quiet by itself.
    let calls = traffic.repeat(0, async |round| {
        let scripts = [format!("sleep 0.1; echo {round} >>log"), "sleep 0.15".to_owned(), "ls".to_owned()];
        join_all(scripts.iter().map(|script| traffic.run(&calling, script))).await;
    });
    // Every other body is too large for a node to keep.
    let transfers = traffic.repeat(1, async |round| {
        let (path, bytes) = (transferring.path("/files/f"), vec![round as u8; 1 << (round % 2 * 20)]);
        traffic.client().put(&path, &bytes).await.expect(if round == 0 { 201 } else { 200 });
        let read = traffic.client().get(&path).await;
        assert!(read.status == 200 && read.body == bytes, "{} in round {round}", read.status);
    });
    let sessions = traffic.repeat(2, async |_| {
        let session = traffic.client().session(unasked.clone()).await;
        traffic.run(&session, "touch x").await;
        traffic.client().delete(&session.path("")).await.expect(204);
    });
    let upgrade = async {
        for worker in &mut workers {
            traffic.flow().await;
            assert!(worker.stop().await.success());
            traffic.flow().await;
            worker.restart().await;
        }
        for (index, front) in fronts.iter_mut().enumerate() {
            traffic.in_use.store(1 - index, SeqCst);
            traffic.flow().await;
            assert!(front.stop().await.success());
            front.restart().await;
        }
        traffic.is_over.store(true, SeqCst);
    };
    let (rounds, ..) = tokio::join!(calls, transfers, sessions, upgrade);

    assert_eq!(calling.read_text("log").await, (0..rounds).map(|round| format!("{round}\n")).collect::<String>());
    asking.decide(&approval, "approved").await;
    assert_eq!(asking.finish(&waiting).await.stdout(), "approved\n");
    for session in [&calling, &transferring, &asking] {
        crate::event(session, "session.moved").await;
    }
}
