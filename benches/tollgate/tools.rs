//! Patches over HTTP against Codex's stand-alone applier, and searching a large tree.

use std::path::Path;

use tokio::process::Command;
use tollgate_testkit::{Duration, TestApp, custom_tool_call, host_dir, json};

use crate::measure::{Scale, Table, median, server};
use crate::peers;

/// Files whose every `lines / hunks`-th line is flipped back and forth.
#[derive(Clone, Copy)]
struct Work {
    files: usize,
    lines: usize,
    hunks: usize,
}

impl Work {
    fn label(self) -> String {
        format!("{} × {} lines, {} hunks each", self.files, self.lines, self.hunks)
    }

    fn setup(self) -> String {
        format!("seq -f 'let value_%.0f = 0;' {} | tee $(seq -f f%.0f {}) >/dev/null", self.lines, self.files)
    }

    /// There and back again, for ever.
    fn patches(self) -> impl Iterator<Item = String> {
        let patch = |from: u8, to: u8| {
            let hunk = |n| format!("@@\n let value_{} = 0;\n-let value_{n} = {from};\n+let value_{n} = {to};\n", n - 1);
            let hunks: String = (2..=self.lines).step_by(self.lines / self.hunks).map(hunk).collect();
            let sections: String = (1..=self.files).map(|file| format!("*** Update File: f{file}\n{hunks}")).collect();
            format!("*** Begin Patch\n{sections}*** End Patch\n")
        };
        [patch(0, 1), patch(1, 0)].into_iter().cycle()
    }

    async fn ours(self, app: &TestApp, runs: usize) -> Duration {
        let session = app.session(json!({"approval_mode": "on_escalation"})).await;
        session.stdout(&self.setup()).await;
        let mut items = self.patches().map(|patch| custom_tool_call("apply_patch", &patch));
        median(runs, async || session.call(items.next().unwrap_or_default()).await.assert_success().asked()).await
    }

    async fn codex(self, binary: &Path, runs: usize) -> Duration {
        let folder = host_dir();
        tollgate_testkit::run(Command::new("sh").args(["-c", &self.setup()]).current_dir(&folder)).await;
        let mut patches = self.patches();
        median(runs, async || {
            let mut command = Command::new(binary);
            command.arg("--codex-run-as-apply-patch").args(patches.next()).current_dir(&folder).env_clear();
            tollgate_testkit::run(&mut command).await
        })
        .await
    }
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let codex = &peers::codex_binary().await?;
    let app = server().await;
    let runs = scale.pick(40, 2);
    let mut table = Table::new("Patches");
    let small = Work { files: 1, lines: 20, hunks: 1 };
    let long = Work { files: 1, lines: scale.pick(100_000, 1000), hunks: scale.pick(200, 2) };
    let many = Work { files: scale.pick(200, 2), ..small };
    let longer = Work { lines: long.lines * 10, hunks: long.hunks * 10, ..long };
    let more = Work { files: many.files * 10, ..many };
    for (work, tenfold) in [(small, None), (long, Some(longer)), (many, Some(more))] {
        let ours = work.ours(&app, runs).await;
        table.time(work.label(), ours, "Codex", work.codex(codex, runs).await);
        if let Some(tenfold) = tenfold {
            table.time(tenfold.label(), tenfold.ours(&app, runs / 2).await, "a tenth of it", ours);
        }
    }
    table.print();
    search(&app, scale).await;
    Ok(())
}

async fn search(app: &TestApp, scale: Scale) {
    let folders = scale.pick(5000, 10);
    let session = app.unasked_session().await;
    let names = format!("src/package_{{1..{}}}/module_{{0..9}}", folders / 10);
    let script = format!("echo '*.o' > .gitignore; mkdir -p {names}; echo {names}/handler_{{1..20}}.rs | xargs touch");
    session.stdout(&script).await;
    let walk = median(scale.pick(5, 1), async || session.stdout("find . -name '*handler_17*' | wc -l").await).await;
    let mut table = Table::new(format!("file_search in {} files", folders * 20));
    for query in ["package_1 hndlr17", "r"] {
        let search = async || {
            assert!(session.tool("file_search", json!({"query": query})).await.output().contains("handler_"));
        };
        table.time(format!("`{query}`, warm"), median(scale.pick(20, 2), search).await, "find", walk);
    }
    table.print();
}
