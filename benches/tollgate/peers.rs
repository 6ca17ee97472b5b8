//! What Tollgate is compared with: a bare spawn, and other sandboxes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Context;
use tollgate_testkit::{Value, cache_dir, host_dir, repo_root, run};

use crate::measure::median;

pub const CLIENTS: usize = 8;

/// What a bare command is given. The locale is a session's, since each program takes time to load it.
pub const VARIABLES: [(&str, &str); 2] = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("LANG", "C.UTF-8")];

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
    spawn_in(Path::new("."), command);
}

pub fn spawn_in(folder: &Path, command: &[&str]) {
    let mut process = Command::new(command[0]);
    let status = process.args(&command[1..]).current_dir(folder).env_clear().envs(VARIABLES).status();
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

/// With no clients, the rate is not measured.
pub async fn nono(command: &[&str], runs: usize, clients: usize) -> anyhow::Result<Speed> {
    let mut python = tokio::process::Command::new(cache_dir().join("peers/venv/bin/python"));
    python.arg(driver("nono.py")).args([runs.to_string(), clients.to_string()]).args(command);
    driven(python).await
}

/// `peer` is `codex` or `sandbox-runtime`.
pub async fn from_npm(peer: &str, runs: usize) -> anyhow::Result<Speed> {
    let mut node = tokio::process::Command::new("node");
    node.env("NODE_PATH", cache_dir().join("peers/node_modules"));
    node.arg(driver("npm.cjs")).args([peer, &runs.to_string(), &CLIENTS.to_string()]);
    driven(node).await
}

fn driver(name: &str) -> PathBuf {
    repo_root().join("benches/peers").join(name)
}

/// A driver times its peer from inside one warm process, so that neither its start nor a pipe to us is counted.
async fn driven(mut driver: tokio::process::Command) -> anyhow::Result<Speed> {
    let figures: Value = serde_json::from_str(&run(driver.current_dir(host_dir())).await)?;
    let figure = |name: &str| figures[name].as_f64().with_context(|| format!("{driver:?} reported no {name}"));
    Ok(Speed { median: Duration::from_secs_f64(figure("median_seconds")?), rate: figure("per_second")? })
}
