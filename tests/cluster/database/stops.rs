//! A stop that waits in the database for a worker whose connection is poor.

use tollgate_testkit::*;

use super::proxy::{Cut, Proxy};
use crate::node;

#[tokio::test]
async fn a_stop_is_carried_out_though_the_reply_that_brought_it_was_lost() {
    let database = Postgres::shared().create_database();
    let (proxy, url) = Proxy::start(Postgres::shared(), &database);
    let worker = node(&url, "all").config("[cluster]\nlease_seconds = 3").start().await;
    let (session, marker) = (worker.unasked_session().await, unique("doomed"));
    session.stdout(&format!("setsid sh -c 'sleep 300; : {marker}' >/dev/null 2>&1 &")).await;
    let statement = loop {
        if let Some(found) = proxy.take_statements().into_iter().find(|sent| sent.contains("from pending_stops")) {
            break found;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    };

    worker.signal(Signal::SIGSTOP);
    psql(&database, "insert into pending_stops select node_id, id, '{}', true from sessions");
    proxy.plan(Some(Cut { statement, after: 0, arrives: true }));
    worker.signal(Signal::SIGCONT);

    wait_until("the process to end", async || processes_matching(&marker).is_empty()).await;
    wait_until("the stop to be forgotten", async || psql(&database, "select count(*) from pending_stops") == "0").await;
}
