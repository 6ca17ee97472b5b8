//! A worker that ends during a session's clone or `setup`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tokio::net::TcpStream;
use tollgate_testkit::*;

use crate::{
    curl,
    mocks::{Listener, forge, repositories},
    server,
};

/// A listener that passes connections on to `port` once `is_open` is set, and stalls those that come before.
async fn stalling(port: u16, is_open: &Arc<AtomicBool>) -> Listener {
    let is_open = is_open.clone();
    Listener::start(move |mut socket| {
        let is_open = is_open.load(SeqCst);
        async move {
            if !is_open {
                std::future::pending::<()>().await;
            }
            let mut upstream = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut socket, &mut upstream).await.map(drop)
        }
    })
    .await
}

#[tokio::test]
async fn a_clone_or_a_setup_that_is_cut_short_is_done_again() {
    let (forge, page) = (forge(repositories().await, "").await, Mock::text("fetched").await);
    // With a store, a worker that is stopping kills what still runs, in order to save.
    let storage = format!("[storage]\nurl = 'file://{}'", host_dir().display());
    for (signal, storage) in [(Signal::SIGKILL, ""), (Signal::SIGTERM, &*storage)] {
        let is_open = Arc::new(AtomicBool::new(false));
        let (git, web) = (stalling(forge.port(), &is_open).await, stalling(page.port(), &is_open).await);
        let builder = server("allow = ['a.test:*', 'git.test:*']").config("[cluster]\ndrain_seconds = 1");
        let mut app = builder.config(storage).start().await;
        let admin = app.admin();
        let create = async |mut settings: Value| {
            settings["approval_mode"] = json!("never");
            let created = admin.post("/v1/sessions", settings).await.expect(201);
            Session::open(&admin, created["id"].as_str().unwrap()).await
        };
        let template = create(json!({})).await;
        template.write("inherited", "").await;
        let snapshot = template.snapshot().await;

        // `mkdir` would fail on what an earlier run had left.
        let fetch = format!("{} >page", curl("a.test", web.port));
        let setup = format!("mkdir built; {fetch}");
        let repository = |port| json!({"git": {"url": format!("http://git.test:{port}/app.git")}});
        let cases = [
            (create(json!({"workspace": repository(git.port)})).await, "version\n"),
            (create(json!({"workspace": repository(forge.port()), "setup": setup})).await, "built\npage\nversion\n"),
            (create(json!({"workspace": {"snapshot": snapshot}, "setup": setup})).await, "built\ninherited\npage\n"),
            (create(json!({"setup": fetch})).await, "page\nuploaded\n"),
        ];
        cases[3].0.write("uploaded", "").await;
        let hopeless = create(json!({"setup": fetch})).await;
        let calls = futures_util::future::join_all(cases.iter().map(|(session, _)| session.submit(sh("ls")))).await;
        let doomed = hopeless.submit(sh("ls")).await;
        wait_until("all to stall", async || git.connections() == 1 && web.connections() == 4).await;
        app.sql(&format!("update sessions set interruptions = 3 where id = '{}'", hopeless.id));

        app.signal(signal);
        app.exited().await;
        is_open.store(true, SeqCst);
        app.restart().await;
        for ((session, listed), call) in cases.iter().zip(&calls) {
            assert_eq!(session.finish(call).await.assert_success().stdout(), *listed, "after {signal}");
        }
        assert_eq!(cases[0].0.stdout("git status --short; git log -1 --format=%s").await, "Two\n");
        assert!(hopeless.finish(&doomed).await.output().contains("not tried again"));
    }
}

#[tokio::test]
async fn a_drain_waits_for_setup_so_that_it_runs_once() {
    let (mut app, page) = (server("allow = ['a.test:*']").start().await, Mock::text("").await);
    let session = app
        .session(json!({"approval_mode": "never", "setup": format!("{}; sleep 1", curl("a.test", page.port()))}))
        .await;
    let call = session.submit(sh("ls")).await;
    wait_until("setup to begin", async || !page.requests().is_empty()).await;
    assert!(app.stop().await.success());
    app.restart().await;
    session.finish(&call).await.assert_success();
    assert_eq!(page.requests().len(), 1);
}
