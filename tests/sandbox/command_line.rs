//! `tollgate sandbox`.

use std::fs;
use std::process::Stdio;

use tokio::process::Command;
use tollgate_testkit::*;

/// Runs it in a small repository, with a file as its input. Returns its status, output and errors.
async fn sandbox(words: &[&str]) -> (i32, String, String) {
    let (folder, scratch) = (host_dir(), host_dir());
    fs::create_dir(folder.join(".git")).unwrap();
    fs::write(folder.join(".env"), "private\n").unwrap();
    fs::write(folder.join("input"), "typed\n").unwrap();
    let mut command = Command::new(binary());
    command.arg("sandbox").args(words).current_dir(&folder).env("TMPDIR", &scratch);
    let output = command.stdin(Stdio::from(fs::File::open(folder.join("input")).unwrap())).output().await.unwrap();
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[tokio::test]
async fn it_passes_on_the_commands_streams_and_status() {
    let script = "cat - .env; touch made && echo e >&2; exit 3";
    assert_eq!(sandbox(&["--", "sh", "-c", script]).await, (3, "typed\nprivate\n".into(), "e\n".into()));
    assert_eq!(sandbox(&["--", "nope"]).await, (127, String::new(), "tollgate: nope: command not found\n".into()));
}

#[tokio::test]
async fn its_flags_make_the_policy() {
    for (words, status, said) in [
        (&["--", "touch", ".git/x"][..], 1, "Read-only file system"),
        (&["--write", ".git", "--", "touch", ".git/x"], 0, ""),
        (&["--read-only", "--", "touch", "x"], 1, "Read-only file system"),
        (&["--none", ".env", "--explain", "--", "cat", ".env"], 1, "none    /"),
        (&["--none", "absent", "--", "true"], 1, "absent, which does not exist"),
        (&["--write", "/usr", "--", "true"], 1, "sandbox.grantable_roots"),
        (&["--environment", "absent", "--", "true"], 1, "no [environments.absent]"),
    ] {
        let (found, output, errors) = sandbox(words).await;
        assert!(found == status && output.is_empty() && errors.contains(said), "{words:?}: {found} {errors}");
    }
}
