//! What rehearsals and checkpoints add to a call.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tokio::process::Command;
use tollgate_testkit::*;

use crate::measure::{Scale, Table, median, timed};

/// Not known-safe, so it is rehearsed and counts as a call that may write.
const IDLE: &[&str] = &["touch", "-c", "absent"];
/// Its change is applied unasked.
const WRITING: &[&str] = &["cp", "/etc/passwd", "/tmp/copy"];

const COMPILE: &str = "seq 300 | sed 's/.*/int f&(int x) { return x * &; }/' > a.c; touch started
    while true; do cc -O2 -c a.c; done";

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let root = host_dir();
    let config = format!("[workspaces]\nattachable_roots = [{root:?}]");
    let app = TestApp::builder().private_cluster().config(&config).start().await;
    let (small, large) = (tree(&root, 100)?, tree(&root, scale.pick(100_000, 300))?);
    // Or the kernel would write the new files out in the middle of the measurement.
    tollgate_testkit::run(Command::new("sync").arg("--file-system").arg(&root)).await;
    let rounds = scale.pick(400, 3);
    let mut table = Table::new("Effects");

    rehearsal(&app, &small, IDLE, "", rounds, &mut table).await;
    rehearsal(&app, &large, IDLE, "", rounds, &mut table).await;
    rehearsal(&app, &large, WRITING, ", applying a file", rounds, &mut table).await;
    let busy = app.unasked_session().await;
    busy.submit(sh(COMPILE)).await;
    busy.wait_for_file("a.o").await;
    rehearsal(&app, &large, IDLE, ", another session compiling", rounds, &mut table).await;
    busy.delete().await;

    checkpoint(&app, &large, scale.pick(21, 3), &mut table).await?;
    table.print();
    Ok(())
}

struct Tree {
    path: PathBuf,
    files: usize,
}

impl Tree {
    fn file(&self, number: usize) -> PathBuf {
        self.path.join(format!("{}/{}/{number}.txt", number / 2000, number / 50))
    }

    async fn session(&self, app: &TestApp, mode: &str) -> Session {
        app.session(json!({"approval_mode": mode, "workspace": {"path": self.path}})).await
    }

    async fn git(&self, args: &[&str]) -> String {
        tollgate_testkit::run(Command::new("git").args(args).current_dir(&self.path)).await
    }
}

fn tree(root: &Path, files: usize) -> anyhow::Result<Tree> {
    let tree = Tree { path: root.join(files.to_string()), files };
    for number in 0..files {
        let file = tree.file(number);
        fs::create_dir_all(file.parent().unwrap_or(root))?;
        fs::write(file, format!("file {number}\n").repeat(20))?;
    }
    Ok(tree)
}

async fn call(session: &Session, command: &[&str]) {
    assert_ne!(session.call(shell(command)).await.assert_success()["decided_by"]["type"], "known_safe");
}

/// The baseline is the same call in an empty workspace, where no checkpoint slows it.
async fn rehearsal(app: &TestApp, tree: &Tree, command: &[&str], note: &str, rounds: usize, table: &mut Table) {
    let (direct, rehearsed) = (app.unasked_session().await, tree.session(app, "on_change").await);
    let baseline = median(rounds, async || call(&direct, command).await).await;
    let ours = median(rounds, async || call(&rehearsed, command).await).await;
    let added = ours.saturating_sub(baseline);
    table.time(format!("rehearsal, {} files{note}: adds {added:.1?}", tree.files), ours, "direct call", baseline);
    rehearsed.delete().await;
}

/// Times a whole call that begins a turn, so the figure includes the call itself.
async fn checkpoint(app: &TestApp, tree: &Tree, rounds: usize, table: &mut Table) -> anyhow::Result<()> {
    tree.git(&["init", "-q"]).await;
    tree.git(&["add", "."]).await;
    let identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"];
    tree.git(&[&identity[..], &["commit", "-qm", "start"]].concat()).await;
    let session = tree.session(app, "never").await;
    call(&session, IDLE).await;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        for number in (0..tree.files).step_by(tree.files / 10) {
            fs::write(tree.file(number), format!("round {round}, file {number}\n"))?;
        }
        ours.push(timed(call(&session.in_turn(&format!("turn-{round}")), IDLE)).await);
        // The checkpoint that follows a call must not compete with git.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        theirs.push(timed(async { assert_eq!(tree.git(&["status", "--short"]).await.lines().count(), 10) }).await);
    }
    let changed = session.agent.get(&session.path("/diff")).await.text().matches("diff --git").count();
    anyhow::ensure!(changed == 10, "the session's diff has {changed} files, not 10");
    ours.sort();
    theirs.sort();
    let label = format!("checkpoint, {} files, 10 changed", tree.files);
    table.time(&label, ours[rounds / 2], "git status", theirs[rounds / 2]);
    Ok(())
}
