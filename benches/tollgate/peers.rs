//! What Tollgate is compared with: a bare spawn, and other sandboxes, each running `/bin/true`.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Context;
use tollgate_testkit::{Value, cache_dir, host_dir, repo_root, run};

use crate::measure::median;

pub const CLIENTS: usize = 8;

pub const BARE: &[&str] = &["/bin/true"];
pub const BUBBLEWRAP: &[&str] = &[
    "bwrap",
    "--unshare-all",
    "--ro-bind",
    "/",
    "/",
    "--dev",
    "/dev",
    "--proc",
    "/proc",
    "--tmpfs",
    "/tmp",
    "/bin/true",
];

#[derive(Clone, Copy)]
pub struct Speed {
    pub median: Duration,
    /// Calls a second, from [`CLIENTS`] clients at once.
    pub rate: f64,
}

pub fn spawn(command: &[&str]) {
    let status = Command::new(command[0]).args(&command[1..]).env_clear().env("PATH", "/usr/bin:/bin").status();
    assert!(status.is_ok_and(|status| status.success()), "{command:?} failed");
}

pub async fn spawned(command: &[&str], runs: usize) -> Speed {
    let median = median(runs, async || spawn(command)).await;
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| (0..runs / 2).for_each(|_| spawn(command)));
        }
    });
    Speed { median, rate: (runs / 2 * CLIENTS) as f64 / started.elapsed().as_secs_f64() }
}

pub async fn install() {
    run(tokio::process::Command::new(repo_root().join("scripts/setup")).arg("bench")).await;
}

pub async fn codex_binary() -> anyhow::Result<PathBuf> {
    install().await;
    let mut find = tokio::process::Command::new("find");
    find.arg(cache_dir().join("peers/node_modules/@openai")).args(["-type", "f", "-name", "codex"]);
    Ok(run(&mut find).await.lines().next().context("Codex's binary is not installed")?.into())
}

pub async fn nono(runs: usize) -> anyhow::Result<Speed> {
    driven(tokio::process::Command::new(cache_dir().join("peers/venv/bin/python")), &["nono.py"], runs).await
}

/// `peer` is `codex` or `sandbox-runtime`.
pub async fn from_npm(peer: &str, runs: usize) -> anyhow::Result<Speed> {
    let mut node = tokio::process::Command::new("node");
    node.env("NODE_PATH", cache_dir().join("peers/node_modules"));
    driven(node, &["npm.cjs", peer], runs).await
}

/// A driver times its peer from inside one warm process, so that neither its start nor a pipe to us is counted.
async fn driven(mut interpreter: tokio::process::Command, driver: &[&str], runs: usize) -> anyhow::Result<Speed> {
    interpreter.arg(repo_root().join("benches/peers").join(driver[0])).args(&driver[1..]);
    interpreter.args([runs.to_string(), CLIENTS.to_string()]).current_dir(host_dir());
    let figures: Value = serde_json::from_str(&run(&mut interpreter).await)?;
    let figure = |name: &str| figures[name].as_f64().with_context(|| format!("{driver:?} reported no {name}"));
    Ok(Speed { median: Duration::from_secs_f64(figure("median_seconds")?), rate: figure("per_second")? })
}
