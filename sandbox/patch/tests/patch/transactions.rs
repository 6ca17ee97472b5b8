//! The applier's general changes, and its distrust of paths and journals.

use std::fs;

use tollgate_patch::{ApplyError, Bulk, Transaction, recover};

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

#[test]
fn a_rollback_overwrites_nothing_that_someone_else_wrote() {
    for (edit, check, expected) in [
        ("echo mine >> link", "cat link; ls -A", "3\nmine\nfile\nkept\nlast\nlink\ntree\n"),
        ("chmod 600 kept", "stat -c %a kept", "600\n"),
        ("echo mine > last/f", "grep . last/*", "last/f:mine\nlast/f.recovered:1\n"),
        ("rm tree; mkdir tree; echo mine > tree/new", "cat tree/new tree/sub/f", "mine\n1\n"),
        ("echo mine > file/new", "cat file/new file.recovered", "mine\n1\n"),
    ] {
        let site = site();
        let changes = run(&site, STEPS).unwrap();
        site.sh(edit);
        drop(changes);
        assert_eq!(site.sh(&format!("{check}; find . -name '.tollgate-*'")), expected, "{edit}");
    }
}

#[test]
fn a_journal_of_the_first_release_is_rolled_back_and_a_later_edit_stays() {
    let site = Site::new();
    site.sh(
        "echo old | tee .tollgate-0000000000000002 .tollgate-0000000000000004; echo new | tee a b; mkdir ../journal",
    );
    let mut log = Vec::new();
    // Each record is a step's number (stage, set aside, install), its sibling, and the path.
    for (name, staged, old) in [("a", 1, 2), ("b", 3, 4)] {
        let path = site.root.join(name).into_os_string().into_encoded_bytes();
        for step in [[0, staged], [1, old], [2, staged]] {
            log.extend(step.into_iter().chain([u8::try_from(path.len()).unwrap()]).chain(path.clone()));
        }
    }
    fs::write(site.journal.join("undo"), log).unwrap();
    site.sh("sleep 0.03; echo mine > b");
    assert!(recover(&site.journal).unwrap());
    assert_eq!(site.sh("grep . $(ls -A)"), "a:old\nb:mine\nb.recovered:old\n");
}

fn run_in_bulk(site: &Site) -> Result<Bulk, ApplyError> {
    let mut changes = Bulk::begin(&site.journal)?;
    let at = |path: &str| site.root.join(path);
    changes.write(&at("file"), &b"2\n"[..], 0o644, None)?;
    changes.write(&at("tree/new/deep/f"), &b"old\n"[..], 0o400, None)?;
    changes.write(&at("tree/new/deep/f"), &b"3\n"[..], 0o4755, None)?;
    changes.make_dir(&at("top/empty"))?;
    changes.symlink(&at("top/link"), "../tree".as_ref())?;
    changes.set_mode(&at("top"), 0o555)?;
    Ok(changes)
}

#[test]
fn new_trees_appear_only_at_the_commit() {
    let site = site();
    let before = site.snapshot();
    let changes = run_in_bulk(&site).unwrap();
    site.sh("test ! -e top; test ! -e tree/new");
    drop(changes);
    assert_eq!(site.snapshot(), before);

    run_in_bulk(&site).unwrap().commit().unwrap();
    assert_eq!(
        site.sh("ls -A top tree; cat file top/link/new/deep/f; stat -c %a top tree/new/deep/f; chmod u+w top"),
        "top:\nempty\nlink\n\ntree:\nnew\nsub\n2\n3\n555\n755\n"
    );
    assert!(!recover(&site.journal).unwrap());
}

#[test]
fn a_folder_turns_read_only_only_once_its_new_tree_has_its_name() {
    let site = site();
    let mut changes = run_in_bulk(&site).unwrap();
    changes.set_mode(&site.root.join("tree"), 0o555).unwrap();
    assert_ne!(site.sh("stat -c %a tree"), "555\n");
    changes.commit().unwrap();
    assert_eq!(site.sh("ls -A tree; stat -c %a tree; chmod u+w top tree"), "new\nsub\n555\n");
}

#[test]
fn nothing_in_a_new_tree_is_written_through_a_link_or_over_a_folder() {
    let site = site();
    let before = site.snapshot();
    for path in ["top/link/planted", "top/link/sub/planted", "top/link/made/planted", "top/empty", "top"] {
        let mut changes = Bulk::begin(&site.journal).unwrap();
        changes.make_dir(&site.root.join("top/empty")).unwrap();
        changes.symlink(&site.root.join("top/link"), "../tree".as_ref()).unwrap();
        changes.write(&site.root.join(path), &b""[..], 0o644, None).unwrap_err();
        drop(changes);
        assert_eq!(site.snapshot(), before, "{path}");
    }
}

#[test]
fn a_tree_that_is_too_deep_to_roll_back_is_refused() {
    let site = site();
    let before = site.snapshot();
    let mut changes = Bulk::begin(&site.journal).unwrap();
    changes.make_dir(&site.root.join("a/".repeat(100))).unwrap();
    changes.make_dir(&site.root.join("a/".repeat(600))).unwrap_err();
    drop(changes);
    assert_eq!(site.snapshot(), before);
}
