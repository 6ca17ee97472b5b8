//! What a session wrote over its image, in its snapshots.

use tollgate_testkit::*;

use crate::{
    layers::{Layer, busybox, version},
    session_on,
};

const CHANGE: &str =
    "echo new >/app/new; echo changed >/app/kept; rm /app/gone /etc/hosts; rm -r /app/tree; mkdir /app/tree";
const LOOK: &str = "cd /app; find . | sort; cat kept; test ! -e /etc/hosts";
const SEEN: &str = ".\n./kept\n./new\n./tree\nchanged\n";

async fn push_app(registry: &Registry) -> String {
    let files = Layer::empty().file("app/gone", "").file("app/kept", "").file("app/tree/leaf", "");
    registry.push("app:1", &Image::of([busybox(), files.tar()])).await
}

async fn snapshot(session: &Session) -> Value {
    session.agent.post(&session.path("/snapshots"), json!({})).await.expect(201)["id"].clone()
}

async fn fork(client: &Client, snapshot: &Value) -> Session {
    client.session(json!({"workspace": {"snapshot": snapshot}, "approval_mode": "never"})).await
}

#[tokio::test]
async fn forks_and_restores_have_the_systems_changes_on_the_same_digest() {
    let registry = Registry::start().await;
    for (builder, rest) in
        [(TestApp::builder(), ""), (TestApp::builder().ordinary_user(), "; sleep 300 >/dev/null 2>&1 &")]
    {
        let (app, name) = (builder.config(registry.allowed()).start().await, push_app(&registry).await);
        let session = session_on(&app, &name).await;
        session.stdout(&format!("{CHANGE}{rest}")).await;
        let taken = snapshot(&session).await;
        registry.push("app:1", &version("moved")).await;
        session.stdout("echo later >/app/kept; touch /app/later").await;

        let forked = fork(&session.agent, &taken).await;
        assert_eq!(forked.stdout(LOOK).await, SEEN);
        assert_eq!(fork(&session.agent, &snapshot(&forked).await).await.stdout(LOOK).await, SEEN);
        session.agent.post(&session.path("/restore"), json!({"snapshot": taken})).await.expect(200);
        assert_eq!(session.stdout(LOOK).await, SEEN);
    }
}

#[tokio::test]
async fn a_fork_on_another_worker_pulls_the_image_that_its_source_had() {
    let registry = Registry::start().await;
    let config = format!("{}[storage]\nurl = \"file://{}\"", registry.allowed(), host_dir().display());
    let [mut first, second] = TestApp::cluster(["worker", "worker"], &config).await;
    let session = session_on(&first, &push_app(&registry).await).await;
    session.stdout(CHANGE).await;
    let taken = snapshot(&session).await;
    registry.push("app:1", &version("moved")).await;
    first.stop().await;

    let agent = Client::new(&second.url(), session.agent.token());
    assert_eq!(fork(&agent, &taken).await.stdout(LOOK).await, SEEN);
    let moved = Session::open(&agent, &session.id).await;
    assert_eq!(moved.stdout(LOOK).await, SEEN);
}
