//! A fork as commands, diffs, undo and rehearsals see it: a plain folder.

use tollgate_testkit::*;

use crate::LIST;

const TREE: &str = "mkdir -p src/deep/er empty ro; echo a >src/a; echo b >src/deep/er/b; ln -s a src/link; echo r >ro/r
    chmod 555 ro; chmod 751 src/deep; touch -d '2001-02-03 04:05:06.789' src/a src/deep; echo x >gone; mkdir ~/d; echo h >~/d/h";

/// Each prints the same in a fork as in a plain folder.
const SCRIPTS: &[&str] = &[
    "python3 -c \"import os; os.rename('src', 'lib')\"; stat -c '%n %a %y' lib/a lib/deep; cat lib/deep/er/b lib/link",
    "python3 -c \"import os; os.rename('src/deep', 'empty')\"; ls empty src",
    "python3 -c \"import os; os.rename('ro', 'still-ro'); os.rename(os.path.expanduser('~/d'), os.path.expanduser('~/e'))\"",
    "python3 -c \"import os; os.rename('src', 'ro')\" 2>&1 | tail -1",
    "python3 -c \"import os; os.rename('src', 'src/deep/in')\" 2>&1 | tail -1",
    "python3 -c \"import ctypes; print(ctypes.CDLL(None).renameat2(-100, b'src', -100, b'ro', 2))\"; ls src ro",
    "ln src/a second; echo more >>second; cat src/a; stat -c %h src/a",
    "git clone -q ~/repository copy && git -C copy log --format=%s; rm -rf copy",
    "rm -r src gone; mkdir src; ls -A . src",
    "chmod 600 src/a; touch -d 2010-01-01 src/deep/er/b; stat -c '%a %y' src/a src/deep/er/b; stat -c %a .",
    "git init -q; git add .; git commit -qm one; git mv src lib; git status --short",
    "mkfifo pipe; (echo through >pipe &); cat pipe; rm pipe; find . -xdev -type f | sort",
    "node -e \"const fs = require('fs'); fs.watch('src', (_, name) => { console.log(name); process.exit() });
               fs.appendFileSync('src/a', 'x')\"",
];

async fn check_scripts(app: TestApp) {
    let source = app.unasked_session().await;
    let tree = format!("{TREE}; git init -q ~/repository; git -C ~/repository commit -qm one --allow-empty");
    source.stdout(&tree).await;
    let snapshot = source.snapshot().await;
    for script in SCRIPTS {
        let (plain, fork) = (app.unasked_session().await, source.start_from(&snapshot).await);
        plain.stdout(&tree).await;
        let script = format!("{script}\nrm -rf .git ~/repository; {LIST}");
        let (expected, found) = (plain.sh(&script).await, fork.sh(&script).await);
        assert_eq!((found.stdout(), found.stderr()), (expected.stdout(), ""), "{script}");
    }
}

#[tokio::test]
async fn commands_cannot_tell_a_fork_from_a_plain_folder() {
    check_scripts(TestApp::start().await).await;
}

#[tokio::test]
async fn nor_when_it_is_served_by_an_ordinary_user() {
    check_scripts(TestApp::builder().ordinary_user().start().await).await;
}

#[tokio::test]
async fn nor_where_forks_are_copies() {
    check_scripts(TestApp::builder().config("[sandbox]\nbackend = 'bubblewrap'").start().await).await;
}

#[tokio::test]
async fn a_forks_diff_and_undo_begin_at_its_snapshot() {
    let mut app = TestApp::start().await;
    let source = app.unasked_session().await;
    source.stdout(TREE).await;
    let fork = source.fork().await;
    let diff = async |path: &str| fork.agent.get(&fork.path(path)).await.text();
    let before = fork.in_turn("1").stdout(LIST).await;
    assert_eq!(diff("/diff").await, "");

    fork.in_turn("2").stdout("echo changed >src/a; rm gone; mv src/deep top").await;
    fork.snapshot().await;
    fork.in_turn("3").stdout("echo again >>top/er/b").await;
    app.restart().await;
    let second = diff("/turns/2/diff").await;
    assert!(
        ["-a\n+changed\n", "-x\n", "rename from src/deep/er/b"].iter().all(|part| second.contains(part)),
        "{second}"
    );
    assert!(diff("/turns/3/diff").await.ends_with(" b\n+again\n"));
    for turn in ["3", "2"] {
        fork.agent.post(&fork.path(&format!("/turns/{turn}/undo")), json!({})).await.expect(200);
    }
    assert_eq!(diff("/diff").await, "");
    assert_eq!(fork.stdout(LIST).await, before);
}

#[tokio::test]
async fn a_rehearsal_in_a_fork_shows_its_effect_and_survives_a_snapshot() {
    let app = TestApp::start().await;
    let source = app.unasked_session().await;
    source.stdout(TREE).await;
    let settings = json!({"approval_mode": "on_change", "workspace": {"snapshot": source.snapshot().await}});
    let mut fork = source.agent.session(settings).await;
    fork.admin = app.admin();
    let (call, approval) = fork.ask(sh("sed -i s/a/z/ src/a; rm -r src/deep")).await;
    assert_eq!(approval["kind"], "effect");
    assert!(approval["diff"].as_str().unwrap().contains("-a\n+z\n"), "{approval}");
    assert_eq!(fork.fork().await.read_text("src/a").await, "a\n");
    fork.decide(&approval, "approved").await;
    fork.finish(&call).await.assert_success();
    assert_eq!(fork.stdout("cat src/a; ls src").await, "z\na\nlink\n");
}

#[tokio::test]
async fn the_disk_limit_stops_what_a_fork_writes() {
    let app = TestApp::start().await;
    let source = app.unasked_session().await;
    let settings = json!({"approval_mode": "never", "limits": {"disk_mb": 16}, "workspace": {"snapshot": source.snapshot().await}});
    let fork = source.agent.session(settings).await;
    let call = fork.sh("for i in $(seq 400); do head -c 1M /dev/zero >f$i; sleep .02; done").await;
    assert!(call.exit_code() != Some(0) && call.output().contains("disk"), "{call}");
}

#[tokio::test]
async fn a_fork_is_copied_once_commands_may_leave_the_sandbox_and_its_turns_still_undo() {
    let app = TestApp::start().await;
    let source = app.unasked_session().await;
    source.stdout("git init -q; mkdir -p node_modules/a; echo a >node_modules/a/a; echo source >f").await;
    let settings = json!({"approval_mode": "on_escalation", "workspace": {"snapshot": source.snapshot().await}});
    let mut fork = source.agent.session(settings).await.in_turn("1");
    fork.admin = app.admin();
    fork.stdout("echo w >w").await;
    std::fs::write(app.config_path(), "[sandbox]\nallow_unsandboxed = true").unwrap();
    app.admin().post("/v1/reload", json!({})).await.expect(200);

    let outside =
        json!({"command": ["cat", "f", "w"], "sandbox_permissions": "require_escalated", "justification": "to see"});
    let (call, _) = fork.call_deciding(function_call("shell", outside), json!({"decision": "approved"})).await;
    assert_eq!(call.assert_success().stdout(), "source\nw\n");
    let undone = fork.agent.post(&fork.path("/turns/1/undo"), json!({})).await.expect(200);
    assert_eq!((&undone["total"], &undone["skipped"]), (&json!(1), &json!([])));
}
