//! Pushes at the gate: how soon the card appears, and the server's memory under a large one.

#[expect(dead_code, clippy::unwrap_used, reason = "these are the tests' servers, of which only the forge is used here")]
#[path = "../../tests/network/mocks.rs"]
mod hosts;

use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use chrono::DateTime;
use tollgate_testkit::{Session, TestApp, Value, host_dir, json, on_host, sh};

use crate::measure::{Scale, Table, middle, timed};
use crate::network::resident_mebibytes;

const TOKEN: &str = "forge-token-0123456789";
const TEN_COMMITS: &str =
    "for n in {1..10}; do seq $RANDOM 40000 | head -20 >>$n/$n.txt; git commit -qam \"Change $n\"; done";

fn repository(files: usize) -> String {
    format!(
        r#"git init -q --bare -b main app.git; git -C app.git config http.receivepack true; git -C app.git config receive.autogc false
        awk 'BEGIN {{ print "commit refs/heads/main\ncommitter A <a@example.com> 1 +0000\ndata 5\nFirst"
            for (i = 0; i < {files}; i++) printf "M 644 inline %d/%d.txt\ndata <<END\nfile %d\nEND\n", i % 250, i, i }}' |
            git -C app.git fast-import --quiet"#
    )
}

/// Prints when git started, and when it began to send its push, in nanoseconds.
const TRACED_PUSH: &str = r#"date +%s%N; rm -f /tmp/trace; export TZ=UTC
    GIT_TRACE_CURL=/tmp/trace GIT_TRACE_CURL_NO_DATA=1 git push -q
    date +%s%N -d "$(grep -m1 'Send header: POST' /tmp/trace | cut -d' ' -f1)""#;

/// Pushes, and approves. Returns how long its approval took to be announced: from git's start, and from its `POST`.
async fn times_to_card(session: &Session) -> anyhow::Result<(Duration, Duration)> {
    let mut events = session.events().await;
    let call = session.submit(sh(TRACED_PUSH)).await;
    let (asked_at, approval) = loop {
        let approval = events.until("approval.requested").await.data["data"]["approval"].take();
        if approval["call_id"] == call.id() {
            break (SystemTime::now(), approval);
        }
    };
    session.decide(&approval, "approved").await;
    let call = session.finish(&call).await;
    let (started, sent) = call.assert_success().stdout().split_once('\n').context("git's times are missing")?;
    let since =
        |time: &str| anyhow::Ok(asked_at.duration_since(DateTime::from_timestamp_nanos(time.trim().parse()?).into())?);
    Ok((since(started)?, since(sent)?))
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (root, authority, files) = (host_dir(), hosts::Authority::new(), scale.pick(50_000, 1000));
    on_host(&root, &repository(files)).await;
    let forge = hosts::forge(root.clone(), TOKEN).await;
    let tls = authority.front("git.test", forge.port()).await;
    let origin = format!("https://git.test:{}", tls.port);
    let config = format!(
        "[network]\n{}[network.hosts]\n'git.test' = '127.0.0.1'\n[secrets.forge]\nvalue_env = 'FORGE_TOKEN'\nurls = ['{origin}/']",
        authority.setting
    );
    let app = TestApp::builder().private_cluster().config(config).env("FORGE_TOKEN", TOKEN).start().await;
    let workspace = json!({"git": {"url": format!("{origin}/app.git")}});
    let session = app.session(json!({"profile": "coding", "workspace": workspace, "secrets": ["forge"]})).await;
    session.stdout("git config gc.auto 0; git config core.compression 0").await;
    let direct = format!("http://x:{TOKEN}@127.0.0.1:{}/app.git", forge.port());
    let twin =
        format!("git clone -q {direct} twin; cd twin; git config user.name A; git config user.email a@example.com");
    on_host(&root, &format!("{twin}; git config gc.auto 0")).await;

    let (mut gated, mut ungated) = (Vec::new(), Vec::new());
    for _ in 0..scale.pick(9, 3) {
        session.stdout(TEN_COMMITS).await;
        gated.push(times_to_card(&session).await?);
        on_host(&root.join("twin"), TEN_COMMITS).await;
        ungated.push(timed(on_host(&root.join("twin"), "git push -q origin HEAD:twin")).await);
    }
    let mut table = Table::new("Pushes");
    let ((from_start, from_post), whole) = (gated.into_iter().unzip(), middle(ungated));
    for (since, times) in [("the push reaching the gate", from_post), ("the start of `git push`", from_start)] {
        let label = format!("From {since} to its card: ten commits, {files} files");
        table.time(label, middle(times), "the whole push, direct and without TLS", whole);
    }

    let megabytes = scale.pick(500, 30);
    let large = format!("for n in {{1..10}}; do head -c {}MB /dev/urandom >large$n; done", megabytes / 10);
    session.stdout(&format!("{large}; git add large*; git commit -qm Large")).await;
    let (before, started) = (resident_mebibytes(&app)?, Instant::now());
    let (mut push, mut peak) =
        (std::pin::pin!(session.call_deciding(sh("git push -q"), json!({"decision": "approved"}))), before);
    let (call, approval): (_, Value) = loop {
        match tokio::time::timeout(Duration::from_millis(10), &mut push).await {
            Ok(pushed) => break pushed,
            Err(_) => peak = peak.max(resident_mebibytes(&app)?),
        }
    };
    call.assert_success();
    let listed = approval["total"].as_u64().context("the card lists no files")?;
    let label = format!(
        "Server's memory while {megabytes} MB in {listed} files are pushed, in {:.1} s",
        started.elapsed().as_secs_f64()
    );
    table.row(
        label,
        format!("{peak:.1} MiB"),
        format!("{before:.1} MiB (before)"),
        format!("+{:.1} MiB", peak - before),
    );
    table.print();
    Ok(())
}
