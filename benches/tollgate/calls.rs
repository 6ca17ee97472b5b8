//! One call over HTTP, authenticated and durably recorded, beside a bare spawn and other sandboxes.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tollgate_testkit::{Session, TestApp, host_dir, json, shell};

use crate::measure::{Scale, Table, median, middle, millis, server, timed};
use crate::peers::{self, BARE, BUBBLEWRAP, CLIENTS, Speed};
use crate::wire::Wire;

const ROUNDS: usize = 10;

const SCRIPT: &str = "touch f && ls | head -3 >g";

/// `/bin/true` under a name that is not known to be safe, so that it takes the path of a call that may write.
pub const MAY_WRITE: &str = "./true";

pub async fn prepared_session(app: &TestApp) -> Session {
    let session = app.unasked_session().await;
    session.stdout("cp /bin/true .").await;
    session
}

pub async fn call(session: &Session) {
    succeed(session, &[MAY_WRITE]).await;
}

async fn succeed(session: &Session, command: &[&str]) {
    session.call(shell(command)).await.assert_success();
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    peers::install().await;
    let (runs, few) = scale.pick((2000, 200), (20, 4));
    let app = server().await;
    let session = prepared_session(&app).await;
    let mut wire = Wire::to(&app, &session).await?;
    beside_nono(&mut wire, runs / ROUNDS).await?;

    // In turns, so that a change in the machine's speed falls on all alike.
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let bare = median(runs / ROUNDS, async || peers::spawn(BARE)).await;
        let ours = median(runs / ROUNDS, async || wire.run(MAY_WRITE).await).await;
        rounds.push([bare, ours, median(runs / ROUNDS, async || wire.run("true").await).await]);
    }
    let [bare, ours, known_safe] = [0, 1, 2].map(|at| middle(rounds.iter().map(|round| round[at]).collect()));
    let bare = Speed { median: bare, ..peers::spawned(BARE, runs).await };
    let rate = rate(&app, CLIENTS, runs / 2).await?;
    let first_call = first_call(&app, few).await;
    let nono = peers::nono(BARE, runs / 2, CLIENTS).await?;
    let bubblewrap = peers::spawned(BUBBLEWRAP, few).await;
    let runtime = peers::from_npm("sandbox-runtime", few / 2).await?;
    let codex = peers::from_npm("codex", few / 2).await?;
    let others = [
        ("bare spawn", bare),
        ("nono", nono),
        ("bubblewrap", bubblewrap),
        ("sandbox-runtime", runtime),
        ("Codex", codex),
    ];

    let mut table = Table::new("A call of /bin/true (medians; a lower ratio is better)");
    for (name, other) in others {
        table.time("A call that may write", ours, name, other.median);
    }
    table.time(
        "Added to a bare spawn",
        ours.saturating_sub(bare.median),
        "nono",
        nono.median.saturating_sub(bare.median),
    );
    table.time("A known-safe call", known_safe, "bare spawn", bare.median);
    table.time("A new session and its first call", first_call, "bubblewrap", bubblewrap.median);
    let decided = decision_to_result(&app, "approved", few).await;
    let over = format!("{:+.2} ms", (decided.as_secs_f64() - ours.as_secs_f64()) * 1e3);
    table.row("From a decision to the result", millis(decided), format!("{} (unasked)", millis(ours)), over);
    let files = scale.pick(10_000, 100);
    let turns = across_turns(&app, files, few / 2).await;
    table.time(format!("Mean call, {files} files, a new turn every five"), turns, "Codex", codex.median);
    table.print();

    let mut table = Table::new(format!("Calls a second from {CLIENTS} clients (a higher ratio is better)"));
    for (name, other) in others {
        let baseline = format!("{:.0} ({name})", other.rate);
        table.row("A call that may write", format!("{rate:.0}"), baseline, format!("{:.2}×", rate / other.rate));
    }
    table.print();
    Ok(())
}

/// The tools that models use, in turns with the fastest peer.
async fn beside_nono(wire: &mut Wire, runs: usize) -> anyhow::Result<()> {
    let (script, host_folder) = (["/bin/bash", "-c", SCRIPT], host_dir());
    let cases = [
        ("shell", json!({"command": [MAY_WRITE]}), BARE),
        ("exec_command", json!({"cmd": SCRIPT}), &script),
        ("bash", json!({"command": SCRIPT}), &script),
    ];
    let mut table = Table::new(format!("`/bin/true` through `shell`, and `{SCRIPT}` through the others"));
    for (tool, arguments, command) in cases {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let ours = median(runs, async || wire.tool(tool, &arguments).await).await;
            let in_folder = async || peers::spawn_in(&host_folder, command);
            rounds.push([ours, peers::nono(command, runs, 0).await?.median, median(runs, in_folder).await]);
        }
        let [ours, nono, bare] = [0, 1, 2].map(|at| middle(rounds.iter().map(|round| round[at]).collect()));
        table.time(format!("`{tool}`"), ours, "nono", nono);
        table.time(format!("`{tool}`"), ours, "bare spawn", bare);
    }
    table.print();
    Ok(())
}

/// Calls a second, from clients that each have a session.
pub async fn rate(app: &TestApp, clients: usize, calls_each: usize) -> anyhow::Result<f64> {
    let sessions = join_all((0..clients).map(|_| prepared_session(app))).await;
    let mut wires = try_join_all(sessions.iter().map(|session| Wire::to(app, session))).await?;
    let calling = wires.iter_mut().map(async |wire| {
        for _ in 0..calls_each {
            wire.run(MAY_WRITE).await;
        }
    });
    let time = timed(join_all(calling)).await;
    join_all(sessions.iter().map(Session::delete)).await;
    Ok((calls_each * clients) as f64 / time.as_secs_f64())
}

async fn first_call(app: &TestApp, runs: usize) -> Duration {
    let agent = app.agent().await;
    median(runs, async || succeed(&agent.session(json!({"approval_mode": "never"})).await, BARE).await).await
}

pub async fn decision_to_result(app: &TestApp, decision: &str, runs: usize) -> Duration {
    let session = prepared_session(app).await;
    session.agent.patch(&session.path(""), json!({"approval_mode": "on_request"})).await.expect(200);
    let mut samples = Vec::new();
    for run in 0..runs {
        let (waiting, approval) = session.ask(shell(&[MAY_WRITE, &run.to_string()])).await;
        let mut finished = std::pin::pin!(async { session.finish(&waiting).await.assert_success().clone() });
        // The agent is already waiting when a person decides.
        assert!(tokio::time::timeout(Duration::from_millis(50), &mut finished).await.is_err());
        samples.push(timed(async { tokio::join!(session.decide(&approval, decision), finished) }).await);
    }
    middle(samples)
}

/// The first turn is counted too, though it alone has to read every file.
async fn across_turns(app: &TestApp, files: usize, turns: usize) -> Duration {
    let session = prepared_session(app).await;
    session.stdout(&format!("mkdir d{{0..99}}; for n in {{1..{files}}}; do echo $n >d$((n % 100))/f$n; done")).await;
    let all = timed(async {
        for index in 0..turns * 5 {
            call(&session.in_turn(&format!("turn-{}", index / 5))).await;
        }
    });
    all.await.div_f64((turns * 5) as f64)
}
