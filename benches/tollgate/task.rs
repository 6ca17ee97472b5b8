//! A coding agent's whole task: a copy of a prepared project, 50 calls, and the diff.
//!
//! The time outside its commands is the task's time less that of the same commands, run bare in a warm folder.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use tollgate_testkit::{Session, host_dir, json, on_host};

use crate::{
    executor::Executor,
    measure::{Scale, Table, middle, server, timed},
    peers,
    snapshots::{make_project, upload},
};

/// The modules that the agent works on, with five calls each.
const MODULES: [&str; 10] =
    ["text", "html", "http", "dates", "crypto", "cache", "encoding", "timezone", "formats", "functional"];

enum Call {
    Command(String),
    /// A new file, as its path and its lines.
    Write(String, String),
}

fn calls() -> Vec<Call> {
    let mut calls = Vec::new();
    for (index, name) in MODULES.into_iter().enumerate() {
        let (file, test) = (format!("django/utils/{name}.py"), format!("tests/utils_tests/check_{name}.py"));
        let last = match index % 3 {
            0 => format!("python3 -B {test}"),
            1 => format!("git diff --stat -- {file}"),
            _ => "ls tests/utils_tests | tail -20".to_owned(),
        };
        calls.extend([
            Call::Command(format!("rg -n 'utils.{name}' django/utils django/template django/core | head -20")),
            Call::Command(format!("sed -n 1,200p {file}")),
            Call::Command(format!("echo '# Checked by {test}.' >>{file}")),
            Call::Write(test, format!("import ast\n\nast.parse(open('{file}').read())\n")),
            Call::Command(last),
        ]);
    }
    calls
}

/// The times of a task's three parts: getting the project, the calls, and the diff.
type Parts = [Duration; 3];

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (codex, folder, app) = (peers::codex_binary().await?, host_dir(), server().await);
    let files = make_project(&folder, "large", scale.pick(50_000, 10_000)).await;
    let source = upload(&app, &folder.join("large.tar")).await?;
    let snapshot = source.snapshot().await;
    let mut executor = Executor::of_codex(&codex).await?;
    on_host(&folder, "cp -a large bare; git -C bare status").await;

    let (mut ours, mut theirs, mut commands) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..scale.pick(7, 1) {
        on_host(&folder, "git -C bare checkout -q .; sync").await;
        commands.push(bare(&folder.join("bare"))?);
        ours.push(through_tollgate(&source, &snapshot).await);
        theirs.push(through_codex(&mut executor, &folder, &format!("copy-{round}")).await?);
    }
    let commands = middle(commands);
    let outside = |samples: Vec<Parts>| {
        let [start, calls, diff] = [0, 1, 2].map(|at| middle(samples.iter().map(|parts| parts[at]).collect()));
        [start, calls.saturating_sub(commands), diff]
    };
    let (ours, theirs) = (outside(ours), outside(theirs));
    let mut table = Table::new(format!("A task in {files} files, whose commands take {commands:.0?} by themselves"));
    let labels = [("Getting the project", "`cp -a`"), ("What 50 calls add", "exec-server"), ("The diff", "`git diff`")];
    for (at, (label, baseline)) in labels.into_iter().enumerate() {
        table.time(label, ours[at], baseline, theirs[at]);
    }
    table.time("All that is outside the commands", ours.iter().sum(), "Codex", theirs.iter().sum());
    table.print();
    Ok(())
}

fn bare(project: &Path) -> anyhow::Result<Duration> {
    let mut total = Duration::ZERO;
    for call in calls() {
        match call {
            Call::Write(path, text) => std::fs::write(project.join(path), text)?,
            Call::Command(script) => {
                let (mut bash, started) = (std::process::Command::new("bash"), Instant::now());
                bash.args(["-c", &script]).current_dir(project).env_clear().envs(peers::VARIABLES);
                anyhow::ensure!(bash.output()?.status.success(), "{script} failed");
                total += started.elapsed();
            }
        }
    }
    Ok(total)
}

async fn through_tollgate(source: &Session, snapshot: &str) -> Parts {
    let started = Instant::now();
    let settings = json!({"approval_mode": "never", "workspace": {"snapshot": snapshot}});
    let fork = source.agent.session(settings).await.in_turn("1");
    let start = started.elapsed();
    let calls = timed(async {
        for call in calls() {
            let (tool, arguments) = match call {
                Call::Command(script) => ("exec_command", json!({"cmd": script})),
                Call::Write(path, text) => {
                    let lines: String = text.lines().map(|line| format!("+{line}\n")).collect();
                    let patch = format!("*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch");
                    ("apply_patch", json!({"input": patch}))
                }
            };
            fork.tool(tool, arguments).await.assert_success();
        }
    });
    let calls = calls.await;
    let diff = timed(async {
        let diff = fork.agent.get(&fork.path("/diff")).await.text();
        assert_eq!(diff.matches("diff --git").count(), 2 * MODULES.len(), "{diff}");
    });
    let parts = [start, calls, diff.await];
    fork.delete().await;
    parts
}

async fn through_codex(executor: &mut Executor, folder: &Path, name: &str) -> anyhow::Result<Parts> {
    let start = timed(on_host(folder, &format!("cp -a large {name}"))).await;
    let (project, started) = (folder.join(name), Instant::now());
    for call in calls() {
        match call {
            Call::Command(script) => executor.run(&project, &script).await?,
            Call::Write(path, text) => executor.write(&project, &path, &text).await?,
        }
    }
    Ok([start, started.elapsed(), timed(on_host(&project, "git diff")).await])
}
