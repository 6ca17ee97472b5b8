//! A database across a network: a durable cluster behind a relay that holds back each of its answers.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::net::UnixStream,
    path::Path,
    thread,
    time::Duration,
};

use tollgate_testkit::{TestApp, unique};

use crate::{
    calls::{call, decision_to_result, prepared_session, rate},
    measure::{Scale, Table, median, middle, server, timed},
};

const NEAR: Duration = Duration::from_millis(1);
/// A round trip so long that the time of an operation tells how many it waits for.
const FAR: Duration = Duration::from_millis(20);
const CLIENTS: usize = 64;

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let host = server().await;
    let (local, near, far) =
        (server_at(&host, None).await?, server_at(&host, Some(NEAR)).await?, server_at(&host, Some(FAR)).await?);

    let mut table = Table::new("With the database 1 ms away");
    let (runs, calls_each) = scale.pick((300, 50), (5, 2));
    let (mut times, mut rates) = (Vec::new(), [0.0; 2]);
    for app in [&near, &local] {
        let session = prepared_session(app).await;
        times.push(median(runs, async || call(&session).await).await);
    }
    table.time("A call that may write", times[0], "local", times[1]);
    const ROUNDS: usize = 3;
    for _ in 0..ROUNDS {
        for (app, mean) in [&near, &local].into_iter().zip(&mut rates) {
            *mean += rate(app, CLIENTS, calls_each).await? / ROUNDS as f64;
        }
    }
    let [ours, baseline] = rates;
    let label = format!("Calls a second from {CLIENTS} clients");
    table.row(label, format!("{ours:.0}"), format!("{baseline:.0} (local)"), format!("{:.2}×", ours / baseline));
    table.print();

    let mut table = Table::new("The round trips that an operation waits for");
    let runs = scale.pick(21, 3);
    for ((label, ours), (_, baseline)) in operations(&far, runs).await.into_iter().zip(operations(&local, runs).await) {
        table.row(label, format!("{:.1}", ours.saturating_sub(baseline).div_duration_f64(FAR)), "", "");
    }
    table.print();
    Ok(())
}

async fn operations(app: &TestApp, runs: usize) -> Vec<(&'static str, Duration)> {
    let session = prepared_session(app).await;
    let mut deletions = Vec::new();
    for _ in 0..runs {
        let session = prepared_session(app).await;
        deletions.push(timed(session.delete()).await);
    }
    vec![
        ("A call that may write", median(runs, async || call(&session).await).await),
        ("The same in a new turn", median(runs, async || call(&session.in_turn(&unique("turn"))).await).await),
        ("From a decision to the result", decision_to_result(app, "approved", runs).await),
        ("The same for the session", decision_to_result(app, "approved_for_session", runs).await),
        ("Deleting a session", middle(deletions)),
    ]
}

/// A server with a new database in the private cluster of `host`, which it reaches with this round trip.
async fn server_at(host: &TestApp, round_trip: Option<Duration>) -> anyhow::Result<TestApp> {
    let (name, folder) = (unique("bench").replace('-', "_"), host.data_dir().join("postgres"));
    host.sql(&format!("create database {name}"));
    let url = match round_trip {
        Some(delay) => format!("postgres://tollgate@127.0.0.1:{}/{name}?sslmode=disable", relay(&folder, delay)?),
        None => format!("postgres://tollgate@localhost/{name}?host={}", folder.display()),
    };
    Ok(TestApp::builder().database(url).start().await)
}

/// Starts a relay to the cluster in `folder`, and returns its port. It has threads, since tokio's timers are too coarse.
fn relay(folder: &Path, delay: Duration) -> io::Result<u16> {
    let (listener, socket) = (TcpListener::bind("127.0.0.1:0")?, folder.join(".s.PGSQL.5432"));
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        listener.incoming().try_for_each(|client| join(client?, UnixStream::connect(&socket)?, delay))
    });
    Ok(port)
}

fn join(mut client: TcpStream, mut database: UnixStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (requests, sink) = (client.try_clone()?, database.try_clone()?);
    thread::spawn(move || {
        let _ = pass_on(&requests, &sink, Duration::ZERO);
        sink.shutdown(Shutdown::Both)
    });
    thread::spawn(move || pass_on(&mut database, &mut client, delay));
    Ok(())
}

fn pass_on(mut from: impl Read, mut to: impl Write, delay: Duration) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    while let count @ 1.. = from.read(&mut buffer)? {
        thread::sleep(delay);
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}
