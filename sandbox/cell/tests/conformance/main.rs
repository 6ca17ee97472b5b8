//! One suite for every backend: each ability works, or is refused by name.
#![allow(clippy::unwrap_used)]

#[macro_use]
mod harness;

mod carve_outs;
mod environments;
mod isolation;
mod lifetime;
mod limits;
mod processes;
mod settings;
mod system;
mod tools;
mod views;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nix::unistd::geteuid;

tollgate_sandbox::helper_before_main!(harness::service);

const NOBODY: u32 = 65534;

/// Root runs the whole suite once more as someone else. Anyone else is running it that way already.
#[test]
fn an_ordinary_user_gets_the_same_sandbox() {
    let folder = harness::open_folder();
    let copy = folder.path().join("conformance");
    // By another process, since a descriptor open for writing here could leak into a fork and block the execution.
    assert!(
        std::process::Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status().unwrap().success()
    );
    std::fs::set_permissions(&copy, std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut suite = std::process::Command::new(copy);
    suite.args(["--skip", "an_ordinary_user"]).current_dir("/").env("PATH", "/usr/local/bin:/usr/bin:/bin");
    if geteuid().is_root() {
        suite.uid(NOBODY).gid(NOBODY);
    } else {
        suite.arg("never_runs_as_root");
    }
    let output = suite.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
