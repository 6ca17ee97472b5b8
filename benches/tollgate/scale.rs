//! What size costs: many sessions, a long history, and much output.

use std::fs;
use std::time::Duration;

use tollgate_testkit::{Session, TestApp, json, psql, shell};

use crate::calls::{MAY_WRITE, call, prepared_session};
use crate::measure::{Scale, Table, median, middle, server, timed};
use crate::peers;

const MIB: f64 = 1024.0;

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let mut table = Table::new("Scale");
    output(&mut table, scale.pick(1000, 10)).await;
    history(&mut table, scale).await;
    open_sessions(&mut table, scale.pick(1000, 5), Duration::from_secs(scale.pick(20, 1))).await;
    table.print();
    Ok(())
}

async fn output(table: &mut Table, megabytes: usize) {
    let app = server().await;
    let session = prepared_session(&app).await;
    // A result of full size, so that only what grows with the output is left to show.
    median(5, async || session.stdout(&format!("head -c {}kB /dev/zero", megabytes * 20)).await).await;
    let before = kib(app.pid(), "status", "VmHWM:");
    for (kind, source) in [("NUL bytes", "</dev/zero"), ("text", "yes 'a line of a build log' |")] {
        let script = format!("{source} head -c {megabytes}MB");
        let ours = median(5, async || session.stdout(&script).await).await;
        let piped = median(5, async || peers::spawn(&["sh", "-c", &format!("{script} | cat >/dev/null")])).await;
        table.time(format!("{megabytes} MB of {kind}"), ours, "a pipe to /dev/null", piped);
    }
    let after = kib(app.pid(), "status", "VmHWM:");
    let (ours, baseline) =
        (format!("{:.0} MiB", after / MIB), format!("{:.0} MiB (after a fiftieth of it)", before / MIB));
    table.row("The server's peak memory after it", ours, baseline, format!("{:.2}×", after / before));
}

async fn history(table: &mut Table, scale: Scale) {
    let (calls, grants, copies, runs) = scale.pick((10_000, 1000, 100, 1000), (20, 3, 2, 10));
    let (empty, full) = (server().await, server().await);
    let (fresh, old) = (prepared_session(&empty).await, prepared_session(&full).await);
    for _ in 0..calls {
        call(&old).await;
    }
    // The calls and grants of this session are real. The other stored calls are copies of its rows.
    let url = format!("postgres://tollgate@/postgres?host={}/postgres", full.data_dir().display());
    for rows in ["calls", "events"] {
        psql(
            &url,
            &format!(
                "do $$ begin create temp table copy as select * from {rows} where session_id = '{}';
                 for n in 1..{copies} loop
                     update copy set session_id = md5(n::text)::uuid;
                     insert into {rows} overriding user value select * from copy;
                 end loop; end $$",
                old.id
            ),
        );
    }
    psql(&url, "vacuum analyze");
    psql(&url, "checkpoint");
    grant(&fresh, 1).await;
    grant(&old, grants).await;

    // In turns, so that a change in the machine's speed falls on both alike.
    let mut samples = (Vec::new(), Vec::new());
    for _ in 0..runs {
        samples.0.push(timed(call(&fresh)).await);
        samples.1.push(timed(call(&old)).await);
    }
    let label = format!("A call after {} stored; its session has {calls} and {grants} grants", calls * copies);
    table.time(label, middle(samples.1), "an empty server", middle(samples.0));
}

/// Makes the session one that asks, with grants of which only the last covers the measured call.
async fn grant(session: &Session, count: usize) {
    session.agent.patch(&session.path(""), json!({"approval_mode": "on_request"})).await.expect(200);
    let unrelated = (1..count).map(|index| shell(&["touch", &format!("file-{index}")]));
    for item in unrelated.chain([shell(&[MAY_WRITE])]) {
        session.call_deciding(item, json!({"decision": "approved_for_session"})).await.0.assert_success();
    }
}

async fn open_sessions(table: &mut Table, count: usize, idle: Duration) {
    let app = server().await;
    let (agent, others) = (app.agent().await, family(&app));
    let before = kib(app.pid(), "smaps_rollup", "Pss:");
    let kernel_before = kernel_kib();
    for _ in 0..count {
        agent.session(json!({"approval_mode": "never"})).await.stdout("touch file").await;
    }
    let all = family(&app);
    let cells = all.iter().filter(|pid| !others.contains(pid) && !is_postgres(**pid));
    let each = cells.map(|&pid| kib(pid, "smaps_rollup", "Pss:")).sum::<f64>() / count as f64;
    table.row(format!("Memory (PSS) of each of {count} live sessions"), format!("{:.2} MiB", each / MIB), "", "");
    let kernel = (kernel_kib() - kernel_before) / count as f64;
    table.row("The kernel's memory for each", format!("{:.2} MiB", kernel / MIB), "", "");
    let after = kib(app.pid(), "smaps_rollup", "Pss:");
    let (ours, baseline) = (format!("{:.0} MiB", after / MIB), format!("{:.0} MiB (with none)", before / MIB));
    table.row("The server's memory (PSS) with them", ours, baseline, format!("{:.2}×", after / before));

    let ours: Vec<u32> = all.into_iter().filter(|&pid| !is_postgres(pid)).collect();
    let used = || ours.iter().map(|&pid| cpu_seconds(pid)).sum::<f64>();
    let before = used();
    tokio::time::sleep(idle).await;
    let share = (used() - before) / idle.as_secs_f64();
    table.row("Idle CPU of the server and their cells", format!("{:.2}% of a core", share * 100.0), "", "");
}

fn proc_file(pid: u32, name: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}

fn kib(pid: u32, file: &str, field: &str) -> f64 {
    field_of(&proc_file(pid, file), field)
}

/// What the whole machine's kernel holds, apart from the page cache. Namespaces and mounts pin some reclaimable slabs.
fn kernel_kib() -> f64 {
    let text = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    ["Slab:", "KernelStack:", "PageTables:", "Percpu:"].iter().map(|field| field_of(&text, field)).sum()
}

fn field_of(text: &str, field: &str) -> f64 {
    text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok()).unwrap_or(0.0)
}

fn is_postgres(pid: u32) -> bool {
    proc_file(pid, "comm") == "postgres\n"
}

/// A field of `/proc/PID/stat`, numbered as in proc(5).
fn stat(pid: u32, field: usize) -> u32 {
    let text = proc_file(pid, "stat");
    text.rsplit(") ").next().and_then(|rest| rest.split(' ').nth(field - 3)?.parse().ok()).unwrap_or(0)
}

/// User and system time, which Linux reports in hundredths of a second.
fn cpu_seconds(pid: u32) -> f64 {
    f64::from(stat(pid, 14) + stat(pid, 15)) / 100.0
}

/// The server and all its descendants.
fn family(app: &TestApp) -> Vec<u32> {
    let descends = |&pid: &u32| {
        std::iter::successors(Some(pid), |&pid| Some(stat(pid, 4)).filter(|&parent| parent != 0))
            .any(|pid| pid == app.pid())
    };
    tollgate_testkit::processes_matching("").into_iter().filter(descends).collect()
}
