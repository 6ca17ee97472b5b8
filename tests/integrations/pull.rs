//! `tollgate pull`.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Stdio};

use tokio::process::Command;
use tollgate_testkit::*;

use crate::project::{outcome, write};

const START: &str = "seq 30 >long; echo a >a; echo b >b; mkdir d; echo c >d/c; chmod 600 a";
/// Every name, kind, mode and content under the current folder.
const LISTING: &str =
    "find . -printf '%p %y %l\\n' -type f -executable -print | sort; find . -type f | sort | xargs -d '\\n' cksum";

/// A session and a folder that start with the same files.
struct Pair {
    app: TestApp,
    session: Session,
    folder: PathBuf,
    state: PathBuf,
}

impl Pair {
    async fn new() -> Self {
        Self::starting_with(START).await
    }

    async fn starting_with(script: &str) -> Self {
        let app = TestApp::start().await;
        let session = app.session(json!({"approval_mode": "never", "setup": script})).await;
        let pair = Self { app, session, folder: host_dir(), state: host_dir() };
        pair.here(script).await;
        pair
    }

    async fn here(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]).current_dir(&self.folder).env("LC_ALL", "C")).await
    }

    fn command(&self, options: &[&str]) -> Command {
        let mut command = self.app.command();
        command.args(["pull", &self.session.id]).args(options).env("XDG_STATE_HOME", &self.state);
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    async fn pull(&self, options: &[&str]) -> (bool, String) {
        outcome(&mut self.command(options)).await
    }

    async fn assert_pulls(&self, expected: &str) {
        assert_eq!(self.pull(&[]).await, (true, expected.to_owned()));
    }

    async fn assert_refused(&self, why: &str) {
        let before = self.here(LISTING).await;
        let (succeeded, printed) = self.pull(&[]).await;
        assert!(!succeeded && printed.contains(why) && printed.contains("nothing was changed"), "{printed}");
        assert_eq!(self.here(LISTING).await, before);
    }
}

#[tokio::test]
async fn every_kind_of_change_arrives_and_a_second_pull_brings_only_what_is_new() {
    let pair = Pair::new().await;
    let changes = "echo more >>a; chmod +x a; mv long 'é x'; rm -r d b; echo file >d; mkdir b; printf '\\0\\1' >b/bin; ln -s ../a b/link";
    pair.session.stdout(changes).await;
    pair.assert_pulls("M a\nD b\nA b/bin\nA b/link\nA d\nD d/c\nD long\nA é x\n").await;
    assert_eq!(pair.here(LISTING).await, pair.session.stdout(&format!("export LC_ALL=C; {LISTING}")).await);
    assert_eq!(fs::metadata(pair.folder.join("a")).unwrap().permissions().mode() & 0o777, 0o700);
    pair.assert_pulls("There is nothing new to pull.\n").await;

    pair.here("echo mine >d").await;
    pair.session.stdout("echo again >>a; rm b/link").await;
    pair.assert_pulls("M a\nD b/link\n").await;
    assert_eq!(pair.here("cat a d").await, "a\nmore\nagain\nmine\n");
}

#[tokio::test]
async fn no_local_edit_is_overwritten() {
    let pair = Pair::new().await;
    pair.session.stdout("sed -i 1s/.*/first/ long; echo theirs >a; rm b; echo theirs >new; mkdir e; echo x >e/f").await;
    for (edit, why, undo) in [
        ("echo mine >a", "conflict with the session's", "echo a >a"),
        ("echo mine >>b", "this folder differs", "echo b >b"),
        ("echo mine >new", "this folder differs", "rm new"),
    ] {
        pair.here(edit).await;
        pair.assert_refused(why).await;
        pair.here(undo).await;
    }
    // These show only while files are being moved, so what has been moved goes back.
    pair.here("mkdir new").await;
    pair.assert_refused("something of yours has that name").await;
    let outside = host_dir();
    pair.here(&format!("rmdir new; ln -s {} e", outside.display())).await;
    pair.assert_refused("is a link").await;
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);

    pair.here("rm e; echo last >>long").await;
    pair.assert_pulls("M a\nD b\nA e/f\nM long\nA new\n").await;
    assert_eq!(pair.here("sed -n '1p;$p' long").await, "first\nlast\n");
}

#[tokio::test]
async fn edits_near_the_sessions_and_to_what_was_pulled_are_merged() {
    let pair = Pair::new().await;
    pair.session.stdout("sed -i s/^10$/ten/ long; seq 5 >'d/é x'").await;
    pair.here("sed -i s/^12$/mine/ long").await;
    pair.assert_pulls("A d/é x\nM long\n").await;

    pair.here("sed -i s/ten/TEN/ long; sed -i s/1/one/ 'd/é x'").await;
    pair.session.stdout("sed -i s/^14$/theirs/ long; chmod +x long; echo 6 >>'d/é x'").await;
    pair.assert_pulls("M d/é x\nM long\n").await;
    assert_eq!(pair.here("test -x long; sed -n 10,14p long").await, "TEN\n11\nmine\n13\ntheirs\n");
    assert_eq!(pair.here("cat 'd/é x'").await, "one\n2\n3\n4\n5\n6\n");

    pair.session.stdout("sed -i s/ten/10/ long").await;
    pair.assert_refused("conflict with the session's").await;

    // The session's file is as it began, under another name.
    pair.here("sed -i s/TEN/ten/ long").await;
    pair.session.stdout("seq 30 >long; mv long moved").await;
    pair.assert_pulls("D long\nA moved\n").await;
    assert_eq!(pair.here("sed -n 10,14p moved").await, "10\n11\nmine\n13\n14\n");
}

#[tokio::test]
async fn an_edit_near_a_pulled_change_does_not_count_as_taking_it_back() {
    let pair = Pair::new().await;
    pair.session.stdout("sed -i s/^10$/ten/ long").await;
    pair.assert_pulls("M long\n").await;
    pair.here("seq 30 >long").await;
    pair.assert_pulls("M long\n").await;

    pair.here("sed -i s/^12$/mine/ long").await;
    pair.session.stdout("sed -i s/ten/10/ long").await;
    pair.assert_pulls("M long\n").await;
    assert_eq!(pair.here("sed -n 10,12p long").await, "10\n11\nmine\n");
}

#[tokio::test]
async fn a_change_does_not_land_in_another_place_that_looks_the_same() {
    let pair = Pair::starting_with("for part in test live; do echo $part; seq 9; done >twice").await;
    pair.session.stdout("sed -i 6s/5/theirs/ twice").await;
    pair.here("sed -i 6s/5/mine/ twice").await;
    pair.assert_refused("conflict with the session's").await;

    pair.here("sed -i '6s/mine/5/; 4s/3/mine/' twice").await;
    pair.assert_pulls("M twice\n").await;
    assert_eq!(pair.here("grep -n -e mine -e theirs twice").await, "4:mine\n6:theirs\n");
}

#[tokio::test]
async fn git_and_the_outside_are_refused_and_settings_need_a_yes() {
    let pair = Pair::new().await;
    for (change, why) in [
        ("mkdir -p x/.GIT; echo hook >x/.GIT/config", "in .git"),
        ("ln -s /etc x", "outside this folder"),
        ("mkdir x; ln -s ../.. x/up", "outside this folder"),
        ("ln -s .git/hooks x", "in .git"),
        ("mkdir -p x/.claude; echo {} >x/.claude/settings.json", "--allow-settings"),
    ] {
        pair.session.stdout(&format!("rm -rf x; {change}")).await;
        pair.assert_refused(why).await;
    }
    pair.session.stdout("rm -r x; echo changed >d/c").await;
    pair.here("ln -s d .codex").await;
    pair.assert_refused("--allow-settings").await;
    write(pair.folder.join("mine"), "");
    assert_eq!(pair.pull(&["--allow-settings"]).await, (true, "M d/c\n".to_owned()));
}

#[tokio::test]
async fn a_pull_that_is_killed_is_taken_back_by_the_next() {
    let pair = Pair::new().await;
    let before = pair.here(LISTING).await;
    pair.session.stdout("echo more >>a; rm -r d; mkdir many; cd many; seq 1000 4000 | xargs touch").await;
    let mut pull = pair.command(&[]).stdout(Stdio::null()).spawn().unwrap();
    while !pair.folder.join("many").exists() {
        assert!(pull.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(1));
    }
    pull.kill().await.unwrap();
    assert!(pair.folder.join(".tollgate-pull/old/a").exists(), "the pull was not cut off");

    // What the person has written since is spared.
    pair.here("echo mine >>a").await;
    let (succeeded, printed) = pair.pull(&[]).await;
    assert!(!succeeded && printed.contains("not all could be put back"), "{printed}");
    assert_eq!(pair.here("cat a d/c; rm a").await, "a\nmore\nmine\nc\n");

    pair.session.stdout("rm -r many; echo a >a; mkdir d; echo c >d/c").await;
    pair.assert_pulls("There is nothing new to pull.\n").await;
    assert_eq!(pair.here(LISTING).await, before);
}

#[tokio::test]
async fn an_attached_folder_does_not_get_its_changes_twice() {
    let folder = host_dir();
    write(folder.join("same"), "line\n".repeat(9));
    let app = TestApp::builder().config(format!("[workspaces]\nattachable_roots = [{folder:?}]")).start().await;
    let session = app.admin().session(json!({"approval_mode": "never", "workspace": {"path": folder}})).await;
    session.stdout("echo line >>same").await;
    Pair { app, session, folder, state: host_dir() }.assert_refused("already here").await;
}
