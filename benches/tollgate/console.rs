//! How soon a request reaches open consoles, and how fast pages are over a long history.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::{SinkExt, StreamExt, future::join_all};
use tokio::net::{TcpSocket, TcpStream};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};
use tollgate_testkit::{Session, TestApp, json, sh, wait_until};

use crate::measure::{Scale, Table, median, millis, server};

#[expect(dead_code, clippy::unwrap_used, reason = "it is the tests' own")]
#[path = "../../tests/console/visitor.rs"]
pub mod visitor;
use visitor::Visitor;

type Console = WebSocketStream<TcpStream>;

async fn console(app: &TestApp, visitor: &Visitor, query: &str) -> anyhow::Result<Console> {
    let socket = TcpSocket::new_v4()?;
    // Small, so that a console that stops reading soon pushes back.
    socket.set_recv_buffer_size(4096)?;
    let stream = socket.connect(([127, 0, 0, 1], app.port()).into()).await?;
    let config = WebSocketConfig::default().read_buffer_size(4096);
    let (mut console, _) = client_async_with_config(visitor.upgrade(query, &app.url()), stream, Some(config)).await?;
    console.next().await.context("no snapshot")??;
    Ok(console)
}

/// When the console was told of the request for this command.
async fn arrival(console: &mut Console, command: &str) -> anyhow::Result<Instant> {
    while !console.next().await.context("the console was closed")??.to_text()?.contains(command) {}
    Ok(Instant::now())
}

/// The 99th percentile, over all consoles and rounds, from posting a call to its row's arrival.
async fn fan_out(session: &Session, consoles: &mut [Console], rounds: usize) -> anyhow::Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..rounds {
        let command = format!("touch {}", tollgate_testkit::unique("file"));
        let started = Instant::now();
        let arrivals = join_all(consoles.iter_mut().map(|console| arrival(console, &command)));
        let (call, arrivals) = tokio::join!(session.submit(sh(&command)), arrivals);
        for arrived in arrivals {
            times.push(arrived? - started);
        }
        session.cancel(&call).await;
        join_all(consoles.iter_mut().map(|console| arrival(console, "\"pending\":false"))).await;
    }
    times.sort();
    Ok(times[times.len() * 99 / 100])
}

async fn live(scale: Scale) -> anyhow::Result<()> {
    let (count, rounds) = scale.pick((200, 300), (5, 3));
    let app = server().await;
    let (visitor, session) = (Visitor::with_token(&app, &app.admin()).await, app.session(json!({})).await);
    let mut consoles = vec![console(&app, &visitor, "/live?inbox=1").await?];
    fan_out(&session, &mut consoles, rounds / 3).await?;
    let alone = fan_out(&session, &mut consoles, rounds).await?;
    while consoles.len() < count {
        consoles.push(console(&app, &visitor, "/live?inbox=1").await?);
    }
    let mut table = Table::new("From posting a call to its request's arrival in a console, 99th percentile");
    let many = fan_out(&session, &mut consoles, rounds).await?;
    table.time(format!("{count} consoles"), many, "one console", alone);

    // It sends pings and reads no answer, until the server can write no more to it and so stops reading.
    let mut deaf = console(&app, &visitor, "/live?inbox=1").await?;
    let ping = || Message::Ping(vec![0; 125].into());
    while let Ok(sent) = tokio::time::timeout(Duration::from_secs(1), deaf.send(ping())).await {
        sent?;
    }
    let stalled = fan_out(&session, &mut consoles, rounds).await?;
    table.time(format!("{count} consoles and a stalled one"), stalled, "none stalled", many);
    table.print();
    Ok(())
}

/// Makes real calls, and has the database copy their rows until there are `calls`, spread over four weeks.
async fn fill(app: &TestApp, session: &Session, calls: usize, pending: usize) {
    let id = &session.id;
    let copies = calls / 10 - 1;
    app.sql(&format!(
        "create table copy as select n, now() - interval '28 days' * (1 - n / {copies}.0) - interval '1 minute' as at,
                md5((n / 10)::text)::uuid as session from generate_series(1, {copies}) n;
         update copy set session = '{id}' where n % 10 = 0;
         insert into sessions select (jsonb_populate_record(s, jsonb_build_object('id', session, 'name', 'task ' || session))).*
           from sessions s, (select distinct session from copy where session <> '{id}') c where s.id = '{id}';
         insert into heads (session_id) select id from sessions on conflict do nothing;
         insert into approvals select (jsonb_populate_record(a, jsonb_build_object('id', md5('a' || n), 'session_id', session,
                'call', md5(call_id || n), 'call_id', call_id || n, 'created_at', at, 'decided_at', at + n % 100 * interval '0.5 s'))).*
           from approvals a, copy where a.status = 'approved';
         insert into calls (session_id, id, call_id, submitted_by, approval_mode, tool, summary, packed_request, status,
                            step, approval_ids, packed_action, is_command, decided_by, packed_result, result_bytes, outcome, exit_code,
                            created_at, finished_at)
         select session, md5(call_id || n)::uuid, call_id || n, submitted_by, approval_mode, tool, summary, packed_request, status, step,
                case when approval_ids = '{{}}' then approval_ids else array[md5('a' || n)::uuid] end,
                -- Bytes after a packed document are not read, and make each command count as another.
                packed_action || int4send(n), is_command, decided_by, packed_result, result_bytes, outcome, exit_code, at, at
           from copy, calls where finished_at is not null order by n;
         insert into events select session, n * 100::bigint + seq, (n - {copies}::bigint) * 100 + seq, c.at, type, data, hash, bytes, content
           from copy c, events where session_id = '{id}' and type <> 'session.created' and session <> '{id}' order by n, seq;
         update activity_cursor set call_number = 0, decided_at = '-infinity'; delete from activity"
    ));
    for _ in 0..pending.div_ceil(20) {
        let asking = app.session(json!({"labels": {"team": "web"}})).await;
        for number in 0..20 {
            asking.submit(sh(&format!("touch {number}"))).await;
        }
    }
    let summed = format!("select coalesce(sum(count), 0) >= {} from activity where measure = 'calls'", copies * 10);
    wait_until("the overview's sums", async || app.sql(&summed).trim() == "t").await;
    app.sql("vacuum analyze");
}

async fn pages(scale: Scale) -> anyhow::Result<()> {
    let (calls, pending, runs) = scale.pick((1_000_000, 1000, 20), (2000, 20, 1));
    let app = TestApp::start().await;
    let (visitor, session) = (Visitor::with_token(&app, &app.admin()).await, app.session(json!({})).await);
    for _ in 0..9 {
        session.sh("ls .").await;
    }
    let (call, approval) = session.call_deciding(sh("touch x"), json!({"decision": "approved"})).await;
    let here = format!("/sessions/{}", session.id);
    let pages = [
        ("Inbox", "/".to_owned()),
        ("Inbox, by label", "/?label=team%3Dweb".into()),
        ("One card", format!("/approvals/{}", approval["id"].as_str().context("no id")?)),
        ("Sessions", "/sessions".into()),
        ("Sessions, a search that finds none", "/sessions?q=nowhere".into()),
        ("A session with a tenth of the calls", here.clone()),
        ("Its index of calls and turns", format!("{here}/index")),
        ("One call", format!("{here}/call?id={}", call.id())),
        ("A session's diff", format!("{here}/diff")),
        ("Rules, with suggestions", "/rules".into()),
        ("Rules, trying one", "/rules?decision=forbidden&pattern=ls".into()),
        ("Audit", "/audit".into()),
        ("Audit, a search that finds none", "/audit?q=nowhere".into()),
        (
            "Audit, by type and day",
            format!("/audit?type=approval&to={}", chrono::Utc::now().date_naive() - chrono::Days::new(9)),
        ),
        ("Overview, 30 days", "/overview?range=month".into()),
        ("Team", "/team".into()),
    ];
    let time_all = async || {
        let mut times = Vec::new();
        for (_, path) in &pages {
            times.push(median(runs, async || visitor.get(path).await.expect(200)).await);
        }
        times
    };
    let before = time_all().await;
    fill(&app, &session, calls, pending).await;
    crate::audit::until_indexed(&app).await?;
    ensure!(app.sql("select count(*) from approvals where status = 'pending'").trim() == pending.to_string());
    let mut table = Table::new(format!("Console pages with {calls} calls stored and {pending} pending"));
    let after = time_all().await;
    for (((name, _), ours), baseline) in pages.iter().zip(&after).zip(before) {
        table.time(name, *ours, "10 calls", baseline);
    }
    table.print();
    println!("\nThe slowest page took {}.", millis(after.into_iter().max().unwrap_or_default()));
    Ok(())
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    live(scale).await?;
    pages(scale).await
}
