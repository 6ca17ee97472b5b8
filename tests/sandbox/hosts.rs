//! On a host that blocks a backend, the server falls back or refuses, and `doctor` says why.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tokio::process::Command;
use tollgate_testkit::*;

/// Words that run a program under the shipped seccomp profile, less some system calls.
fn under_profile(without: &[&str]) -> Vec<String> {
    let path = |relative| repo_root().join(relative).display().to_string();
    let start =
        ["/usr/bin/python3".into(), path("tests/sandbox/under_profile.py"), path("deploy/seccomp/tollgate.json")];
    start.into_iter().chain(without.iter().map(|call| format!("--without={call}"))).chain(["--".into()]).collect()
}

/// Words that run a program with a file of `/proc` covered, as in a container.
fn with_masked_proc() -> Vec<String> {
    with_own_mount("--bind /dev/null /proc/version")
}

/// Whether it succeeded, and what it printed.
async fn doctor(wrapper: &[String], config: &str) -> (bool, String) {
    let folder = host_dir();
    fs::write(folder.join("tollgate.toml"), config).unwrap();
    let mut command = Command::new("env");
    command.args(wrapper).arg(binary()).arg("doctor").current_dir(&folder);
    let output = command.args(["--data-dir", "data", "--config", "tollgate.toml"]).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn line<'a>(report: &'a str, start: &str) -> &'a str {
    report.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("no `{start}` in:\n{report}"))
}

async fn check_fallback(wrapper: Vec<String>, blocker: &str, cure: &str) {
    let (works, report) = doctor(&wrapper, "").await;
    let finding = line(&report, "BLOCKED namespaces");
    assert!(finding.contains(blocker) && finding.contains(cure), "{report}");
    line(&report, "BLOCKED bubblewrap");
    assert_eq!(works, kernel_suits_landlock(), "{report}");
    if works {
        line(&report, "`tollgate serve` will use the landlock sandbox");
        check_landlock_serves(&wrapper, cure).await;
    }

    let pinned = "[sandbox]\nbackend = \"namespaces\"";
    let said = TestApp::builder().config(pinned).wrapper(&wrapper).start_failure().await;
    assert!(said.contains(blocker) && said.contains(cure), "{said}");
    assert!(!doctor(&wrapper, pinned).await.0);
}

fn kernel_suits_landlock() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([6, 12])
}

async fn check_landlock_serves(wrapper: &[String], cure: &str) {
    let roots = host_dir();
    let config = format!("[workspaces]\nattachable_roots = [{roots:?}]");
    let app = TestApp::builder().config(config).wrapper(wrapper).start().await;
    assert!(app.log().contains("falling back to the landlock sandbox") && app.log().contains(cure), "{}", app.log());
    let session = app.unasked_session().await;
    assert_eq!(session.info["enforced"]["backend"], "landlock");
    assert_eq!(session.stdout("echo 1 >f && chmod +x f && cat f").await, "1\n");
    assert_eq!(session.sh(&format!("touch {}/escaped", roots.display())).await.exit_code(), Some(1));
    fs::create_dir(roots.join(".git")).unwrap();
    let refusal = app.admin().post("/v1/sessions", json!({"workspace": {"path": roots}})).await;
    assert!(refusal.status >= 400 && refusal.text().contains("carve_outs"), "{}", refusal.text());
}

#[tokio::test]
async fn without_user_namespaces_it_falls_back_or_refuses() {
    let wrapper = under_profile(&["clone", "unshare"]);
    check_fallback(wrapper, "cannot create a user namespace", "deploy/seccomp/tollgate.json").await;
}

#[tokio::test]
async fn without_mounts_it_falls_back_or_refuses() {
    check_fallback(under_profile(&["mount", "open_tree"]), "cannot mount inside a user namespace", "deploy/apparmor")
        .await;
}

#[tokio::test]
async fn with_a_masked_proc_it_falls_back_or_refuses() {
    check_fallback(with_masked_proc(), "cannot mount a new /proc", "systempaths=unconfined").await;
}

#[tokio::test]
async fn without_landlock_it_refuses_and_offers_nothing_weaker() {
    let wrapper = under_profile(&["landlock_create_ruleset"]);
    let said = TestApp::builder().config("[sandbox]\nallow_unsandboxed = true").wrapper(&wrapper).start_failure().await;
    assert!(said.contains("the kernel offers no Landlock") && !said.contains("unsandboxed"), "{said}");
    let (works, report) = doctor(&wrapper, "").await;
    assert!(!works && report.contains("will refuse to start"), "{report}");
}

#[tokio::test]
async fn the_shipped_seccomp_profile_is_enough_for_everything() {
    let (works, report) = doctor(&under_profile(&[]), "").await;
    assert!(works, "{report}");
    for name in ["namespaces", "bubblewrap", "carve_outs", "environments", "network", "rehearsal", "moves"] {
        line(&report, &format!("ok      {name}"));
    }
    let app = TestApp::builder().private_cluster().wrapper(under_profile(&[])).start().await;
    let session = app.unasked_session().await;
    session.write("a.c", "int main() { return 0; }").await;
    let script =
        "git init -q && cc a.c && ./a.out && node -p 6*7 && python3 -c 'import multiprocessing as m; m.Pool(1)'";
    assert_eq!(session.stdout(script).await, "42\n");
}

#[tokio::test]
async fn bubblewrap_is_never_taken_from_a_workspace() {
    let roots = host_dir();
    fs::write(roots.join("bwrap"), format!("#!/bin/sh\ntouch {}/ran", roots.display())).unwrap();
    fs::set_permissions(roots.join("bwrap"), fs::Permissions::from_mode(0o755)).unwrap();
    let config = format!("[sandbox]\nbackend = \"bubblewrap\"\n[workspaces]\nattachable_roots = [{roots:?}]");
    let app = TestApp::builder().config(config).env("PATH", format!("{}:/usr/bin:/bin", roots.display())).start().await;
    let session = app.session(json!({"approval_mode": "on_escalation"})).await;
    assert_eq!(session.info["enforced"]["backend"], "bubblewrap");
    session.write("f", "1").await;
    assert_eq!(session.stdout("cp f g").await + &session.stdout("cat g").await, "1");
    assert!(!roots.join("ran").exists());
}
