//! The private cluster when one of its processes is stuck, and when PostgreSQL has a new major version.

use std::fs;

use nix::{sys::signal::kill, unistd::Pid};

use super::*;

fn postmaster(app: &TestApp) -> Option<Pid> {
    let text = fs::read_to_string(app.data_dir().join("postgres/data/postmaster.pid")).ok()?;
    text.lines().next()?.parse().ok().map(Pid::from_raw)
}

/// Stops a backend that no request needs.
fn stop_a_backend(app: &TestApp) -> Pid {
    let pid = app.sql("select pid from pg_stat_activity where backend_type = 'logical replication launcher'");
    let pid = Pid::from_raw(pid.parse().unwrap());
    kill(pid, Signal::SIGSTOP).unwrap();
    pid
}

async fn wait_for_end(pid: Pid) {
    // A zombie has no command line.
    wait_until("its end", async || fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty()).await;
}

#[tokio::test]
async fn a_killed_cluster_is_restarted_though_a_backend_is_stuck() {
    let mut app = TestApp::builder().private_cluster().start().await;
    let session = app.unasked_session().await;
    let (stuck, first) = (stop_a_backend(&app), postmaster(&app).unwrap());
    kill(first, Signal::SIGKILL).unwrap();
    wait_until("a new postmaster", async || postmaster(&app).is_some_and(|pid| pid != first)).await;
    wait_until("the server to be ready", async || app.anonymous().get("/readyz").await.status == 200).await;
    assert_eq!(session.stdout("echo again").await, "again\n");
    wait_for_end(stuck).await;
    assert!(app.stop().await.success());
}

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn a_stuck_backend_holds_up_neither_a_stop_nor_the_start_after_a_kill() {
    let mut app = TestApp::builder().private_cluster().start().await;
    let session = app.unasked_session().await;
    let call = session.sh("echo kept").await;
    let stuck = stop_a_backend(&app);
    assert!(app.stop().await.success());
    wait_for_end(stuck).await;

    app.restart().await;
    let stuck = stop_a_backend(&app);
    app.restart().await;
    wait_for_end(stuck).await;
    assert_eq!(session.get(call.id()).await.stdout(), "kept\n");
}

/// PostgreSQL's account cannot read root's cache, where the other versions are. So Tollgate only seems to be that account.
const AS_POSTGRES: [&str; 3] = ["unshare", "--map-user=postgres", "--map-group=postgres"];

#[tokio::test]
async fn the_cluster_follows_a_new_major_version_by_the_command_that_its_start_names() {
    let [oldest, newest] =
        ["oldest", "newest"].map(|which| format!("{}/postgresql-{which}/bin", cache_dir().display()));
    let server =
        |programs: &str| TestApp::builder().private_cluster().wrapper(AS_POSTGRES).args(["--postgres-bin", programs]);
    let mut old = server(&oldest).start().await;
    let (at_work, data_dir) = (AtWork::start(&old).await, old.data_dir().to_owned());
    let version = |app: &TestApp| app.sql("show server_version_num").parse::<u32>().unwrap() / 10_000;
    let (first, tollgate) = (version(&old), Commands { data_dir: &data_dir, wrapper: &AS_POSTGRES });
    assert!(old.stop().await.success());

    let refusal = server(&newest).data_dir(&data_dir).start_failure().await;
    assert!(
        refusal.contains("tollgate upgrade-database") && refusal.contains(&format!("PostgreSQL {first}")),
        "{refusal}"
    );
    tollgate.fails(&["upgrade-database", "--from", &newest, "--postgres-bin", &newest], "--from names").await;

    // An installation that can dump, and then fails.
    let (broken, before) = (host_dir(), names_in(&data_dir));
    std::os::unix::fs::symlink(Path::new(&newest).join("pg_dump"), broken.join("pg_dump")).unwrap();
    let upgrade = |to| ["upgrade-database", "--from", &oldest, "--postgres-bin", to];
    tollgate.fails(&upgrade(broken.to_str().unwrap()), "as it was").await;
    tollgate.succeeds(&upgrade(&newest)).await;
    assert_eq!(names_in(&data_dir), before);
    assert!(tollgate.succeeds(&upgrade(&newest)).await.contains("already"));
    tollgate.fails(&upgrade(&oldest), "cannot go back").await;

    let new = server(&newest).data_dir(&data_dir).start().await;
    assert!(version(&new) > first);
    at_work.goes_on_in(&new).await;
}
