//! Snapshots, forks and saves of a real project, beside `cp -a` and a plain folder.
//!
//! The project is Django's source in git. Installed Python, npm and Rust packages, which git ignores, make up the rest.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use tollgate_testkit::{Session, TestApp, cache_dir, host_dir, json, on_host, wait_until};

use crate::measure::{Scale, Table, median, middle, millis, timed};

const EDIT: &str = "for file in $(ls django/utils/*.py | head -10); do echo \"# $RANDOM\" >>$file; done";
const TESTS: &str = "PYTHONPATH=.:libraries python3 tests/runtests.py --parallel 1 basic queries template_tests";

/// Makes `folder/name`, with about `files` files, and an archive of it. Returns how many it has.
pub async fn make_project(folder: &Path, name: &str, files: usize) -> String {
    let (cache, cargo) = (
        cache_dir(),
        std::env::var("CARGO_HOME")
            .unwrap_or_else(|_| std::env::home_dir().unwrap_or_default().join(".cargo").display().to_string()),
    );
    let part = if files < 10_000 { "--wildcards '*/django/utils' '*/django/db'" } else { "" };
    let script = format!(
        "mkdir {name}; cd {name}; tar xzf {cache}/django/*.tar.gz --no-same-owner --strip-components 1 {part}
         printf '%s\\n' /libraries /packages __pycache__ >.gitignore; git init -q; git add .
         git -c user.name=Bench -c user.email=bench@example.com -c gc.auto=0 commit -qm Import; git gc -q
         cp -a {cache}/django/libraries .; mkdir packages; wanted=$(({files} - $(find . -type f | wc -l)))
         find {cache}/venv/lib {cache}/node_modules {cargo}/registry/src -type f -size -1000k -links 1 | head -n $wanted |
             tar cf - -T - 2>/dev/null | tar xf - --no-same-owner -C packages --strip-components 3
         tar cf ../{name}.tar .; find . -type f | wc -l",
        cache = cache.display()
    );
    on_host(folder, &script).await.trim().to_owned()
}

pub async fn upload(app: &TestApp, archive: &Path) -> anyhow::Result<Session> {
    let session = app.unasked_session().await.in_turn("1");
    session.agent.put(&session.path("/archive"), std::fs::read(archive)?).await.expect(200);
    session.stdout("touch first").await;
    Ok(session)
}

async fn kilobytes(folder: &Path) -> anyhow::Result<u64> {
    Ok(on_host(folder, "du -sxk . | cut -f1").await.trim().parse()?)
}

async fn saved(session: &Session) {
    wait_until("a save", async || session.current().await["saved"] == true).await;
}

/// The time from asking for a fork to the result of its first writing call, and the fork.
async fn fork(source: &Session, snapshot: &str) -> (Duration, Session) {
    let started = Instant::now();
    let settings = json!({"approval_mode": "never", "workspace": {"snapshot": snapshot}});
    let fork = source.agent.session(settings).await.in_turn("1");
    fork.stdout("echo '# edited' >>django/utils/text.py").await;
    (started.elapsed(), fork)
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (folder, store) = (host_dir(), host_dir());
    let (files, few) =
        (make_project(&folder, "large", scale.pick(50_000, 10_000)).await, make_project(&folder, "small", 500).await);
    let storage = format!("[storage]\nurl = 'file://{}'\nsave_seconds = 2", store.display());
    let app = TestApp::builder().private_cluster().config(storage).start().await;
    let mut table = Table::new(format!(
        "Snapshots and forks: {files} files, {} MiB",
        kilobytes(&folder.join("large")).await? >> 10
    ));

    let mut copies = Vec::new();
    for round in 0..scale.pick(3, 1) {
        on_host(&folder, "sync").await;
        copies.push(timed(on_host(&folder, &format!("cp -a large copy-{round}"))).await);
    }
    let copy = middle(copies);
    let share = |time: Duration| format!("1/{:.0}", copy.div_duration_f64(time));
    let baseline = format!("{} (`cp -a`)", millis(copy));

    let (large, small) =
        (upload(&app, &folder.join("large.tar")).await?, upload(&app, &folder.join("small.tar")).await?);
    let started = Instant::now();
    let snapshot = large.snapshot().await;
    table.row("The first snapshot", millis(started.elapsed()), &baseline, share(started.elapsed()));
    let sources = [(&large, snapshot.clone()), (&small, small.snapshot().await)];
    large.stdout("touch second").await;
    saved(&large).await;
    on_host(&folder, "sync").await;

    let (mut samples, mut disk) = ([Vec::new(), Vec::new()], 0);
    for _ in 0..scale.pick(40, 5) {
        for ((source, snapshot), samples) in sources.iter().zip(&mut samples) {
            let (time, fork) = fork(source, snapshot).await;
            samples.push(time);
            disk = disk.max(kilobytes(&app.data_dir().join("sessions").join(&fork.id)).await?);
            fork.delete().await;
        }
    }
    let [of_large, of_small] = samples.map(middle);
    table.row("A fork and its first writing call", millis(of_large), &baseline, share(of_large));
    table.time("The same", of_large, format!("with {few} files"), of_small);
    table.row("The disk that such a fork takes", format!("{disk} KiB"), "", "");

    let mut snapshots = Vec::new();
    for _ in 0..scale.pick(15, 3) {
        large.stdout(EDIT).await;
        snapshots.push(timed(large.snapshot()).await);
    }
    let time = middle(snapshots);
    table.row("A snapshot after ten edits", millis(time), &baseline, share(time));

    let plain = upload(&app, &folder.join("large.tar")).await?;
    saved(&plain).await;
    let objects = store.join("v1").join(&plain.id);
    on_host(&folder, "touch mark").await;
    plain.stdout(EDIT).await;
    saved(&plain).await;
    let sent =
        on_host(&objects, &format!("find . -type f -newer {}/mark -exec cat {{}} + | wc -c", folder.display())).await;
    table.row("What a save sends after ten edits", format!("{} KiB", sent.trim().parse::<u64>()? >> 10), "", "");

    // With no store, so that no save runs meanwhile.
    drop(app);
    let app = TestApp::builder().private_cluster().config("[defaults]\ngit_writable = true").start().await;
    let plain = upload(&app, &folder.join("large.tar")).await?;
    let fork = upload(&app, &folder.join("large.tar")).await?.fork().await;
    on_host(&folder, "sync").await;
    for (label, script, runs) in
        [("`git status`", "git status --short", 20), ("Three of the project's test suites", TESTS, 1)]
    {
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..scale.pick(6, 2) {
            for (session, samples) in [&fork, &plain].into_iter().zip(&mut samples) {
                if round == 0 {
                    session.stdout("touch x; git status").await;
                }
                let time = median(runs, async || session.stdout(script).await).await;
                samples.extend((round > 0).then_some(time));
            }
        }
        let [in_fork, in_plain] = samples.map(middle);
        table.time(format!("{label} in a warm fork"), in_fork, "a plain folder", in_plain);
    }
    table.print();
    Ok(())
}
