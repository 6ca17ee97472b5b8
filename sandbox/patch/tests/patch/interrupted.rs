//! A patch cut short by a real kill or a really full disk. Each test starts itself again as the victim.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tollgate_patch::recover;

use crate::{Site, envelope};

const VICTIM_FOLDER: &str = "VICTIM_FOLDER";
const FILES: usize = 30;

fn fill(site: &Site, state: &str) {
    for n in 0..FILES {
        site.put(&format!("f{n}"), format!("{state}\n"));
    }
    site.put(&format!("only-{state}"), "");
}

fn flip(from: &str, to: &str) -> String {
    let updates: String = (0..FILES).map(|n| format!("*** Update File: f{n}\n-{from}\n+{to}\n")).collect();
    envelope(&format!("*** Delete File: only-{from}\n{updates}*** Add File: only-{to}"))
}

fn victim(mut command: Command, test: &str, folder: &Path) -> Command {
    command.args(["--exact", test]).env(VICTIM_FOLDER, folder);
    command
}

#[test]
fn a_kill_leaves_the_old_files_or_the_new() {
    if let Some(folder) = std::env::var_os(VICTIM_FOLDER) {
        let site = Site::at(folder.as_ref());
        for _ in 0..10_000 {
            site.apply(&flip("a", "b")).or_else(|_| site.apply(&flip("b", "a"))).unwrap();
        }
        return;
    }
    let (site, other) = (Site::new(), Site::new());
    fill(&site, "a");
    fill(&other, "b");
    let whole = [site.snapshot(), other.snapshot()];
    let mut mended = 0;
    for round in 0..60 {
        let command = Command::new(std::env::current_exe().unwrap());
        let test = "interrupted::a_kill_leaves_the_old_files_or_the_new";
        let mut child = victim(command, test, site.root.parent().unwrap()).stdout(Stdio::null()).spawn().unwrap();
        while !site.journal.join("undo").exists() {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_micros(round * 97));
        child.kill().unwrap();
        child.wait().unwrap();
        mended += usize::from(recover(&site.journal).unwrap());
        assert!(whole.contains(&site.snapshot()), "round {round}: {:?}", site.snapshot());
    }
    assert!(mended > 0, "no kill landed inside a patch");
}

#[test]
fn a_full_disk_leaves_the_old_files() {
    let Some(folder) = std::env::var_os(VICTIM_FOLDER).map(PathBuf::from) else {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", r#"mount -t tmpfs -o size=1m none "$VICTIM_FOLDER" && exec "$0" "$@""#]);
        command.arg(std::env::current_exe().unwrap());
        let output = victim(command, "interrupted::a_full_disk_leaves_the_old_files", folder.path()).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return;
    };
    let site = Site::at(&folder);
    fill(&site, "a");
    let before = site.snapshot();
    let ballast = folder.join("ballast");
    std::fs::write(&ballast, vec![1; 1 << 20]).unwrap_err();
    let ballast = std::fs::File::options().write(true).open(ballast).unwrap();
    // One more page is freed each time, so the disk fills at every point of the patch in turn.
    let mut refusals = 0;
    while let Err(refusal) = site.apply(&flip("a", "b")) {
        assert!(refusal.contains("No space left"), "{refusal}");
        assert_eq!(site.snapshot(), before);
        ballast.set_len(ballast.metadata().unwrap().len() - 4096).unwrap();
        refusals += 1;
    }
    assert!(refusals >= FILES);
    assert_eq!(site.get("f0"), b"b\n");
}
