//! The applier's general changes, and its distrust of paths and journals.

use std::fs;

use tollgate_patch::{ApplyError, Transaction, recover};

use crate::Site;

const STEPS: usize = 9;

fn site() -> Site {
    let site = Site::new();
    site.sh(
        "mkdir -p tree/sub last; echo 1 > tree/sub/f; echo 1 > file; echo 1 > kept; echo 1 > last/f; ln -s kept link",
    );
    site
}

fn run(site: &Site, steps: usize) -> Result<Transaction, ApplyError> {
    let mut changes = Transaction::begin(&site.journal)?;
    let at = |path: &str| site.root.join(path);
    for step in 0..steps {
        match step {
            0 => changes.delete(&at("tree/sub/f"))?,
            1 => changes.delete(&at("tree"))?,
            2 => changes.write(&at("tree"), &b"2\n"[..], Some(0o4755))?,
            3 => changes.delete(&at("file"))?,
            4 => changes.symlink(&at("file/a/b"), "../../kept".as_ref())?,
            5 => changes.write(&at("link"), &b"3\n"[..], None)?,
            6 => changes.set_mode(&at("kept"), 0o400)?,
            7 => changes.delete(&at("last/f"))?,
            _ => changes.prune_dir(&at("last"))?,
        }
    }
    Ok(changes)
}

#[test]
fn a_commit_changes_types_and_modes_and_leaves_nothing_behind() {
    let site = site();
    run(&site, STEPS).unwrap().commit().unwrap();
    assert_eq!(
        site.sh("ls -A; cat tree link file/a/b; stat -c %a tree kept"),
        "file\nkept\nlink\ntree\n2\n3\n1\n755\n400\n"
    );
    assert!(!recover(&site.journal).unwrap());
}

#[test]
fn stopping_after_any_step_restores_everything() {
    let site = site();
    let before = site.snapshot();
    for steps in 0..=STEPS {
        drop(run(&site, steps).unwrap());
        assert_eq!(site.snapshot(), before, "after {steps} steps");
    }
}

#[test]
fn no_write_passes_through_a_symlink() {
    let site = Site::new();
    site.sh("mkdir ../outside; echo 1 > ../outside/f; ln -s ../outside dir; ln -s ../outside/f link");
    let mut changes = Transaction::begin(&site.journal).unwrap();
    assert!(changes.write(&site.root.join("dir/new/f"), &b"2"[..], None).is_err());
    assert!(changes.write(&site.root.join("../outside/f"), &b"2"[..], None).is_err());
    assert!(changes.set_mode(&site.root.join("link"), 0o600).is_err());
    changes.delete(&site.root.join("dir/f")).unwrap();
    changes.commit().unwrap();
    assert_eq!(site.sh("ls -A ../outside; cat link"), "f\n1\n");
}

#[test]
fn a_damaged_journal_is_discarded() {
    let site = site();
    let before = site.snapshot();
    fs::create_dir(&site.journal).unwrap();
    for damage in ["seq 9999 >", "head -c 9999 /dev/zero >", "mkfifo", "mkdir", "ln -s \"$PWD/kept\""] {
        site.sh(&format!("{damage} ../journal/undo"));
        assert!(!recover(&site.journal).unwrap(), "{damage}");
        assert_eq!(fs::read_dir(&site.journal).unwrap().count(), 0, "{damage}");
        assert_eq!(site.snapshot(), before, "{damage}");
    }
}
