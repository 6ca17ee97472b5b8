//! How fast the audit page searches a long log.

use std::time::{Duration, Instant};

use anyhow::ensure;
use tollgate_testkit::{TestApp, json};

use crate::{
    console::visitor::Visitor,
    measure::{Scale, Table, median, millis},
};

/// How many events one transaction writes, and into how many sessions they go.
const BATCH: usize = 20;
const SESSIONS: usize = 20;

/// Has the database append events like those of commands, each with an id, a path and an output of its own.
fn fill(app: &TestApp, first: usize, events: usize) {
    let (first, last) = (first / BATCH, (first + events) / BATCH - 1);
    app.sql(&format!(
        "do $$ declare ids uuid[] := array(select id from sessions order by id); begin
           for batch in {first}..{last} loop
             perform append_events(ids[1 + batch * {SESSIONS} / ({last} + 1)], array_agg('call.end'::text), array_agg(
               json_build_object('call', md5(n::text)::uuid, 'call_id', 'call_' || left(md5('c' || n), 24), 'tool', 'shell',
                 'summary', (array['cargo test', 'git diff', 'rg -n TODO', 'sed -n 1,80p'])[1 + n % 4] || ' src/part_' || n || '.rs',
                 'status', 'completed', 'text', 'wrote ' || encode(sha256(n::text::bytea), 'base64'))::text))
             from generate_series(batch * {BATCH}, batch * {BATCH} + {BATCH} - 1) n;
             commit;
           end loop; end $$"
    ));
}

/// Waits until all but the last few events have been indexed.
pub async fn until_indexed(app: &TestApp) -> anyhow::Result<()> {
    let is_done = "select count(*) < 600 from (select from events
                   where position > (select coalesce(max(last_position), -1e18::bigint) from search_index) limit 600) newest";
    let started = Instant::now();
    while app.sql(is_done).trim() != "t" {
        ensure!(started.elapsed() < Duration::from_secs(900), "the log was not indexed");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (events, few, runs) = scale.pick((1_000_000, 200, 20), (4000, 200, 1));
    let app = TestApp::start().await;
    for number in 0..SESSIONS {
        app.admin().session(json!({"name": format!("task {number} of the night")})).await;
    }
    let visitor = Visitor::with_token(&app, &app.admin()).await;
    let id = app.sql("select md5('7')::uuid");
    let searches = [
        ("Text that no event has", "terraform", false),
        ("One letter that no event has", "ü", false),
        ("A path in one of the oldest events", "src/part_7.rs", true),
        ("The id of one of the oldest calls", id.trim(), true),
        ("The name of the oldest session", "task 0 of", true),
        ("Text in a quarter of all events", "cargo test", true),
    ];
    let time_all = async || {
        let mut times = Vec::new();
        for (_, text, is_there) in searches {
            let search = async || visitor.get(&format!("/audit?q={text}")).await.text();
            let page = search().await;
            ensure!(
                page.contains("<tbody>") == is_there && !page.contains("not been searched"),
                "a wrong answer for {text}"
            );
            times.push(median(runs, search).await);
        }
        Ok(times)
    };
    fill(&app, 0, few);
    let before = time_all().await?;
    fill(&app, few, events - few);
    until_indexed(&app).await?;
    app.sql("vacuum analyze");
    let (mut table, after) = (Table::new(format!("The audit page's search of {events} events")), time_all().await?);
    for (((name, ..), ours), baseline) in searches.iter().zip(&after).zip(before) {
        table.time(name, *ours, format!("{few} events"), baseline);
    }
    table.print();
    let size = app.sql("select pg_size_pretty(pg_total_relation_size('search_index'))");
    println!(
        "\nThe slowest took {}. The index takes {}.",
        millis(after.into_iter().max().unwrap_or_default()),
        size.trim()
    );
    Ok(())
}
