//! When an edit is applied, and when it is only planned.

use tollgate_files::{Apply, Edit, EditFiles, Edited, Preview};

use crate::{Site, run};

fn edit(site: &Site, path: &str, apply: Apply) -> Option<Preview> {
    let edit = Edit::Replace { path: path.into(), old: "one".into(), new: "two".into() };
    let (workspace, cwd, journal) = (site.workspace.clone(), site.workspace.clone(), site.journal.clone());
    match run(EditFiles { workspace, cwd, journal, edit, apply }).unwrap() {
        Edited::Applied { .. } => None,
        Edited::Planned(preview) => Some(preview),
    }
}

#[test]
fn an_edit_applies_at_once_only_where_its_resolved_path_is_writable() {
    let site = Site::new("mkdir .git; echo one | tee f .git/config ../outside; ln -s ../outside link");
    let rights = || Apply::Within(vec![(site.workspace.clone(), true), (site.workspace.join(".git"), false)]);
    assert_eq!(edit(&site, "f", rights()), None);
    assert_eq!(edit(&site, ".git/config", rights()).unwrap().folders, [site.workspace.join(".git")]);
    assert_eq!(edit(&site, "link", rights()).unwrap().paths, [site.workspace.with_file_name("outside")]);
    assert_eq!(site.sh("cat f .git/config link"), "two\none\none\n");
}

#[test]
fn an_approved_edit_applies_only_while_its_diff_is_the_same() {
    let site = Site::new("echo one > f");
    let first = edit(&site, "f", Apply::Never).unwrap();
    assert_eq!(first.diff, "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n-one\n+two\n");
    site.sh("echo more >> f");
    let second = edit(&site, "f", Apply::IfDigest(first.digest)).unwrap();
    assert_eq!(edit(&site, "f", Apply::IfDigest(second.digest)), None);
    assert_eq!(site.sh("cat f"), "two\nmore\n");
}
