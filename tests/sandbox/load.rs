//! A runaway session costs the others nothing, and finished sessions leave nothing.

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use tokio::process::Command;
use tollgate_testkit::*;

fn peak_kib(app: &TestApp) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", app.pid())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Each script stops by itself at a size that the machine can bear, even if no limit does.
async fn check_runaway(builder: Builder, enforcement: Option<&str>) {
    let app = builder.start().await;
    let limits = json!({"memory_mb": 64, "processes": 40, "disk_mb": 32});
    let hog = app.session(json!({"approval_mode": "never", "limits": limits})).await;
    let neighbour = app.unasked_session().await;
    enforcement.inspect(|kept| assert_eq!(hog.info["enforced"]["limits"]["memory"], *kept));
    neighbour.stdout("head -c 5M /dev/zero").await;
    let before = peak_kib(&app);

    for (script, said) in [
        (
            "perl -e 'for (1..200) { $p = fork // last; $p or sleep 60, exit; push @p, $p } sleep 3; kill 9, @p; die'",
            "limits.processes",
        ),
        ("python3 -c 'import time; hog = b\"x\" * (300 << 20); time.sleep(60)'", "limits.memory_mb"),
        ("for i in $(seq 40); do head -c 4M /dev/urandom >f$i; done; sleep 60", "limits.disk_mb"),
        ("rm f*; yes | head -c 300M", "truncated"),
    ] {
        let runaway =
            hog.submit(function_call("shell", json!({"command": ["bash", "-c", script], "timeout_ms": 100_000}))).await;
        let answering = async {
            for round in 0..10 {
                assert_eq!(neighbour.stdout(&format!("echo {round} >f; cat f")).await, format!("{round}\n"));
            }
        };
        let (call, ()) = tokio::join!(hog.finish(&runaway), answering);
        assert!(call.output().contains(said), "{script}: {}", call.output());
        assert_eq!(call["result"]["outcome"] == "out_of_memory", said == "limits.memory_mb", "{script}");
        eventually("the session works again", async || hog.sh("true").await.exit_code().filter(|code| *code == 0))
            .await;
    }
    assert!(peak_kib(&app) < before + (48 << 10), "from {before} to {} KiB", peak_kib(&app));
}

#[tokio::test]
async fn a_session_that_exhausts_each_limit_holds_up_no_other() {
    check_runaway(TestApp::builder(), None).await;
}

#[tokio::test]
async fn the_same_holds_with_no_cgroups() {
    check_runaway(TestApp::builder().ordinary_user().config("[node]\ncgroups = false"), Some("monitored")).await;
}

#[tokio::test]
async fn uploads_and_patches_count_towards_the_disk_limit() {
    let app = TestApp::start().await;
    let patch = |body: &str| custom_tool_call("apply_patch", &format!("*** Begin Patch\n{body}\n*** End Patch"));
    let lines = format!("+{}\n", "x".repeat(1023)).repeat(3 << 10);
    for by_patch in [false, true] {
        let session = app.session(json!({"limits": {"disk_mb": 4}})).await;
        for name in ["one", "two"] {
            match by_patch {
                true => drop(session.call(patch(&format!("*** Add File: {name}\n{lines}+"))).await.assert_success()),
                false => session.write(name, &lines).await,
            }
        }
        let refused = eventually("an upload is refused", async || {
            Some(session.agent.put(&session.path("/files/more"), "more").await).filter(|reply| reply.status == 507)
        });
        assert!(refused.await.text().contains("limits.disk_mb"));
        let add = || patch("*** Add File: small\n+small");
        let call = session.call(add()).await;
        assert!(call.status() == "failed" && call.output().contains("limits.disk_mb"), "{call}");

        session.call(patch("*** Delete File: two")).await.assert_success();
        session.call(add()).await.assert_success();
        session.write("more", "more").await;
    }
}

#[derive(Debug, PartialEq)]
struct Holdings {
    processes: usize,
    mounts: usize,
    cgroups: usize,
    folders: String,
}

fn tree(pid: &str) -> Vec<PathBuf> {
    let folder = Path::new("/proc").join(pid);
    let threads = fs::read_dir(folder.join("task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    children.split_whitespace().flat_map(tree).chain([folder]).collect()
}

async fn holdings(app: &TestApp) -> Holdings {
    let mut cgroups = Command::new("find");
    cgroups.args(["/sys/fs/cgroup", "-type", "d", "-path", &format!("*/tollgate-cells-{}-*", app.pid())]);
    Holdings {
        processes: tree(&app.pid().to_string()).len(),
        mounts: fs::read_to_string(format!("/proc/{}/mountinfo", app.pid())).unwrap().lines().count(),
        // Other servers' cgroups come and go under its feet, so `find` may complain.
        cgroups: String::from_utf8(cgroups.output().await.unwrap().stdout).unwrap().lines().count(),
        folders: run(Command::new("find").arg(app.data_dir()).args(["-mindepth", "2"])).await,
    }
}

fn descriptors(app: &TestApp) -> usize {
    tree(&app.pid().to_string()).iter().filter_map(|folder| fs::read_dir(folder.join("fd")).ok()).flatten().count()
}

#[tokio::test]
async fn a_thousand_sessions_leave_nothing_behind() {
    /// The database pool and the test's own connections may still grow.
    const CONNECTIONS: usize = 24;
    let app = TestApp::start().await;
    let (agent, marker) = (app.agent().await, unique("lingering"));
    let (idle, open) = (holdings(&app).await, descriptors(&app));
    let cycle = async |number: usize| {
        let session = agent.session(json!({"approval_mode": "never"})).await;
        let script =
            if number.is_multiple_of(10) { format!("(exec -a {marker} sleep 300) & :>f") } else { ":>f".into() };
        session.stdout(&script).await;
        assert!(number > 0 || holdings(&app).await.processes > idle.processes);
        session.delete().await;
    };
    stream::iter(0..1000).for_each_concurrent(3, cycle).await;
    wait_until("nothing is left", async || holdings(&app).await == idle).await;
    assert!(descriptors(&app) <= open + CONNECTIONS, "from {open} to {}", descriptors(&app));
    assert!(processes_matching(&marker).is_empty());
}
