//! Worked examples: what each patch does to a file, and what each refusal says.

use std::collections::BTreeMap;

use serde::Deserialize;
use tollgate_patch::{PatchError, Plan, Transaction};

use crate::{Entry, Site, envelope};

#[derive(Deserialize)]
struct Case {
    id: String,
    before: BTreeMap<String, String>,
    patch: String,
    after: Option<BTreeMap<String, String>>,
    setup: Option<String>,
    check: Option<String>,
}

#[test]
fn every_recorded_case_holds() {
    let bytes = |text: &String| text.chars().map(|c| c as u8).collect::<Vec<_>>();
    for line in include_str!("../../../../tests/cases/patches.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let site = Site::new();
        for (path, text) in &case.before {
            site.put(path, bytes(text));
        }
        site.sh(case.setup.as_deref().unwrap_or(":"));
        let before = site.snapshot();
        let result = site.apply(&case.patch);
        assert_eq!(result.is_ok(), case.after.is_some(), "{}: {result:?}", case.id);
        let Some(after) = case.after else {
            assert_eq!(site.snapshot(), before, "{}", case.id);
            continue;
        };
        let files = site.snapshot().into_iter().filter_map(|(path, entry)| match entry {
            Entry::File(bytes, _) => Some((path, bytes)),
            _ => None,
        });
        let expected: Vec<_> = after.iter().map(|(path, text)| (path.clone(), bytes(text))).collect();
        assert_eq!(files.collect::<Vec<_>>(), expected, "{}", case.id);
        site.sh(case.check.as_deref().unwrap_or(":"));
    }
}

/// `Err` holds part of the refusal.
#[track_caller]
fn check(before: &str, patch: &str, expected: Result<&str, &str>) {
    let site = Site::new();
    site.put("f", before);
    match (site.apply(patch), expected) {
        (Ok(_), Ok(after)) => assert_eq!(String::from_utf8(site.get("f")).unwrap(), after),
        (Err(refusal), Err(part)) => assert!(refusal.contains(part) && site.get("f") == before.as_bytes(), "{refusal}"),
        (result, _) => panic!("{result:?}"),
    }
}

fn update(hunks: &str) -> String {
    envelope(&format!("*** Update File: f\n{hunks}"))
}

fn diff(hunks: &str) -> String {
    format!("--- a/f\n+++ b/f\n{hunks}")
}

#[test]
fn hunks_land_where_the_model_meant() {
    check("a\nb\n", &update("-a\n+A"), Ok("A\nb\n"));
    check("a\nb\n", &update("@@\n+z\n@@\n-a\n+A"), Ok("A\nb\nz\n"));
    check("x\ny\nx\n", &update("@@\n-x\n+z\n*** End of File"), Ok("x\ny\nz\n"));
    check("a\nb\nc\n", &update("@@\n-a\n+A\n\n@@\n-c\n+C\n"), Ok("A\nb\nC\n"));
    check("fn f\n1\n", &update("@@ fn f\n fn f\n-1\n+2"), Ok("fn f\n2\n"));
    check("  x\nx\n", &update("@@\n-x\n+y"), Ok("  x\ny\n"));
    check("say \u{201c}hi\u{201d}\n", &update("@@\n-say \"hi\"\n+bye"), Ok("bye\n"));
    check("x\nx\n", &update("@@ -2 +2 @@\n-x\n+y"), Ok("x\ny\n"));
    check("a\nb", &update("@@\n a\n-b"), Ok("a"));
    check("", &update("@@\n+a"), Ok("a\n"));
    check("a\n", &format!("<<'EOF'\n{}EOF\n", update("-a\n+b")), Ok("b\n"));
    check("a\n", &format!("\u{feff}{}", update("-a\n+b\n*** Update File: f\n-b\n+c")), Ok("c\n"));
}

#[test]
fn refusals_name_the_place_and_the_cure() {
    let twice = "[dev]\n\tretry = 1\n[prod]\n\tretry = 1\n";
    check(twice, &update("@@\n-retry = 1\n+retry = 5"), Err("fits at line 2 and at line 4"));
    check("a\nb\n", &update("@@\n-b\n+B\n@@\n-a\n+A"), Err("hunk 2 of that file. It fits at line 1"));
    check("a\n", &update("@@\n-b\n+c"), Err("Failed to find expected lines in f:\nb\n"));
    check("a\n", &update("@@ top\n-a\n+c"), Err("Failed to find context 'top' in f"));
    check("a\n", &update("@@\n-a\n+b\nc"), Err("invalid hunk at line 6, Expected update hunk to start with a @@"));
    check("a\n", &update("@@\nc"), Err("invalid hunk at line 4, Unexpected line found in update hunk: 'c'."));
    check("a\n", &envelope("*** Update File: f"), Err("line 2, Update file hunk for path 'f' is empty"));
    check("a\n", &envelope("*** Edit File: f"), Err("'*** Edit File: f' is not a valid hunk header."));
    check("a\n", &envelope("*** Add File: g\n+a\n\n+b"), Err("line 4, Every line of an added file"));
    check("a\n", &envelope("*** Add File: f\n+b"), Err("put '*** Delete File: f' earlier"));
    check("a\n", &envelope("*** Add File: d/x\n+b\n*** Add File: d\n+b"), Err("Is a directory"));
    check("a\n", &envelope("*** Delete File: g"), Err("Failed to read g: No such file"));
    check("a\n", &envelope(""), Err("it is empty"));
    check("a\n", "hello", Err("The first line of the patch must be '*** Begin Patch'"));
    check("a\n", "*** Begin Patch\n*** Delete File: f\n", Err("The last line of the patch must be"));
    check("a\0\n\0b\0\n\0", &update("@@\n+c"), Err("UTF-16"));
}

#[test]
fn unified_diffs_are_read_as_models_and_tools_write_them() {
    check("x\nx\nx\n", &diff("@@ -2 +2 @@\n-x\n+y\n"), Ok("x\ny\nx\n"));
    check("a\nb\n", &diff("@@ -40,9 +40,1 @@\n a\n-b\n+c\n"), Ok("a\nc\n"));
    check("x\nx\n", &diff("@@ -40 +40 @@\n-x\n+y\n"), Err("ambiguous"));
    check("a\nb\n", &diff("@@ -1,0 +2 @@\n+m\n"), Ok("a\nm\nb\n"));
    check("a", &diff("@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n"), Ok("a\n"));
    check("a\r\n", &diff("@@ -1 +1 @@\n-a\r\n+a\n"), Ok("a\n"));
    check("-- a\nz\n", &diff("@@ -1 +1 @@\n--- a\n+++ b\n@@ -2 +2 @@\n-z\n+y\n"), Ok("++ b\ny\n"));
    check("a\nb\n", &diff("@@ -1,2 +1,2 @@\n-a\nb\n+c\n"), Err("outside any hunk"));
    check("a\n", &format!("Subject: x\n\n- why\n---\n{}-- \n2.40\n", diff("@@ -1 +1 @@\n-a\n+b\n")), Ok("b\n"));
    check("a\nb\n", "--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", Err("holds more than the diff deletes"));
}

#[test]
fn a_diff_from_git_gives_the_tree_that_git_saw() {
    let site = Site::new();
    let git = "git --git-dir=../git --work-tree=. -c user.name=t -c user.email=t@example.com";
    let diff = site.sh(&format!(
        "seq 30 > old; echo 1 > run; echo 1 > gone; printf x > 'é f'; {git} init -q; {git} add .; {git} commit -qm 1
         mv old new; echo 31 >> new; chmod +x run; rm gone; printf y > 'é f'; : > empty; printf 'a\\r\\n' > dos
         {git} add -A; {git} diff --cached -M"
    ));
    let expected = site.snapshot();
    site.sh(&format!("{git} reset -q --hard"));
    site.apply(&diff).unwrap();
    assert_eq!(site.snapshot(), expected);
}

#[test]
fn the_summary_lists_files_as_codex_does_and_admits_a_loose_match() {
    let site = Site::new();
    site.put("a", "  1\n").put("b", "");
    let patch = envelope("*** Delete File: b\n*** Update File: a\n*** Move to: ./m\n-1\n+2\n*** Add File: c");
    let summary = site.apply(&patch).unwrap();
    assert!(summary.starts_with("Success. Updated the following files:\nA c\nM ./m\nD b\nNote: a loose"), "{summary}");
}

#[test]
fn links_keep_their_meaning() {
    let site = Site::new();
    site.sh("echo 1 > f; chmod 600 f; ln f twin; ln -s f link; echo 1 > ../outside; ln -s ../outside out; mkfifo ../p");
    site.apply(&update("-1\n+2\n*** Delete File: link")).unwrap();
    assert_eq!(site.sh("cat f twin; stat -c %a f; ls"), "2\n1\n600\nf\nout\ntwin\n");
    let plan = site.plan(&envelope("*** Update File: out\n-1\n+2")).unwrap();
    assert_eq!(plan.paths().collect::<Vec<_>>(), [site.root.with_file_name("outside")]);
    assert!(site.apply(&envelope("*** Update File: ../p\n+1")).unwrap_err().contains("not a regular file"));
}

#[test]
fn many_loose_hunks_apply_to_a_file_of_near_identical_lines() {
    let site = Site::new();
    let line = |n: usize, changed: bool| format!("    value {n} = {}\n", u8::from(changed && n.is_multiple_of(100)));
    site.put("f", (0..100_000).map(|n| line(n, false)).collect::<String>());
    let hunks: String = (0..100_000).step_by(100).map(|n| format!("@@\n-value {n} = 0\n+{}", line(n, true))).collect();
    site.apply(&update(hunks.trim_end())).unwrap();
    assert!(site.get("f") == (0..100_000).map(|n| line(n, true)).collect::<String>().as_bytes());
}

#[test]
fn editor_edits_follow_the_files_line_endings() {
    let edit = |before: &str, edit: &dyn Fn(&mut Plan) -> Result<(), PatchError>| {
        let site = Site::new();
        site.put("f", before);
        let mut plan = Plan::new(&site.root, &site.root);
        edit(&mut plan).map_err(|error| error.to_string())?;
        plan.apply(Transaction::begin(&site.journal).unwrap()).unwrap();
        Ok::<_, String>(String::from_utf8(site.get("f")).unwrap())
    };
    assert_eq!(edit("a\r\nb\r\nc\n", &|plan| plan.replace("f", "a\nb", "x\ny\nz")).unwrap(), "x\r\ny\r\nz\r\nc\n");
    assert_eq!(edit("a\r\nb\r\n", &|plan| plan.replace("f", "\nb\n", "")).unwrap(), "a");
    assert_eq!(edit("\u{feff}a\nb", &|plan| plan.replace("f", "a\n", "x")).unwrap(), "\u{feff}xb");
    assert!(edit("x\naaa\n", &|plan| plan.replace("f", "aa", "b")).unwrap_err().contains("in lines [2, 2]"));
    assert!(edit("x\n", &|plan| plan.replace("f", "y", "b")).unwrap_err().contains("did not appear verbatim"));
    assert_eq!(edit("a\r\nb", &|plan| plan.insert("f", 2, "c\nd\n")).unwrap(), "a\r\nb\r\nc\r\nd");
    assert_eq!(edit("a\n", &|plan| plan.insert("f", 0, "top")).unwrap(), "top\na\n");
    assert!(edit("a\n", &|plan| plan.insert("f", 2, "x")).unwrap_err().contains("[0, 1]"));
}

#[test]
fn a_patch_that_could_be_applied_only_in_part_or_elsewhere_is_refused() {
    let through_link = envelope("*** Delete File: vendor\n*** Add File: vendor/x\n+1\n");
    let hunk = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-1\n+2\n";
    for patch in
        [through_link, format!("{hunk}Only in b: new.txt\n"), format!("Binary files a/x and b/x differ\n{hunk}")]
    {
        let site = Site::new();
        site.sh("mkdir shared; ln -s shared vendor; echo 1 >f");
        let before = site.snapshot();
        assert!(site.apply(&patch).is_err() && site.snapshot() == before, "{patch}");
    }
}

#[test]
fn a_hunk_that_repeats_its_anchor_does_not_slide_to_a_lookalike() {
    let patch = envelope("*** Update File: f\n@@ def run():\n def run():\n-    return 1\n+    return 2");
    let site = Site::new();
    site.put("f", "def run():\n    return 1\nclass B:\n    def run():\n        return 1\n");
    site.apply(&patch).unwrap();
    site.sh("test $(grep -n 'return 2' f | cut -c1) = 2");

    site.put("f", "def run():\n    return 1\n".repeat(2));
    assert!(site.apply(&patch).unwrap_err().to_string().contains("it fits at line 1 and at line 3"));
}

#[test]
fn a_hunk_does_not_land_in_another_function_than_the_one_named() {
    let twins = "def a():\n  x\n  1\ndef b():\n  x\n  1\n";
    check(twins, &update("@@ -2,2 +2,2 @@ def b():\n   x\n-  1\n+  2"), Err("at line 2 and at line 5"));
    check(twins, &update("@@ -2,2 +2,2 @@ def a():\n   x\n-  1\n+  2"), Ok(&twins.replacen('1', "2", 1)));
    let nested = "class A:\n    def run():\n        x = 1\n\ndef run():\n    x = 1\n";
    let method = update("@@ class A:\n@@ def run():\n-        x = 1\n+        x = 2");
    check(nested, &method, Ok(&nested.replacen('1', "2", 1)));
    check(
        nested,
        &update("@@ def run():\n-    x = 1\n+    x = 2"),
        Ok(&nested.replace(":\n    x = 1", ":\n    x = 2")),
    );
    let spaced = "def a():\n  1 \ndef b():\n  1\n";
    check(spaced, &update("@@ def a():\n-  1\n+  2"), Ok("def a():\n  2\ndef b():\n  1\n"));
    let stale = "class A:\n    def run():\n        pass\ndef other():\n    return 1\ndef run():\n    return 3\n";
    check(stale, &update("@@ def run():\n-    return 1\n+    return 2"), Err("Failed to find expected lines"));
    check("f:\n  s\n  w\n  s  \n", &update("@@ f:\n-  s  "), Ok("f:\n  s\n  w\n"));
    check("# N\na\n\nb\n  \n", &update("@@ # N\n-  \n+"), Ok("# N\na\n\nb\n\n"));
    check("a\ndef f():\n", &update("@@ -1,0 +2 @@ def f():\n+@cache"), Ok("a\n@cache\ndef f():\n"));
    check("if a:\n    return\nreturn\n", &update("@@ -2 +2 @@\n-return\n+pass"), Err("at line 2 and at line 3"));
}

#[test]
fn no_line_of_a_unified_diff_is_dropped_unnoticed() {
    check("a\n", &diff("@@ -1 +1,3 @@\n-a\n+b\nprint(1)\nprint(2)\n"), Err("'print(1)' is outside any hunk"));
    check("a\n", &diff("@@\n-a\n+b\nprint(1)\n"), Err("'print(1)' is outside any hunk"));
    check("a\nFrom b\nc\n", &diff("@@ -1 +1 @@\n-a\n+A\nFrom b\n-c\n+C\n"), Err("'-c' is outside any hunk"));
    check("a\n- \nc\n", &diff("@@ -1 +1 @@\n-a\n+A\n-- \n-c\n+C\n"), Ok("A\nC\n"));
    check("a\n", &diff("@@ -1 +1 @@\n-a\n+b\n-- \nAcme\n"), Ok("b\n"));
    check("a\n", &diff("@@ -1 +1 @@\n-a\n+b\n\nThat is all.\n"), Ok("b\n"));
    check("a\n", &update(&diff("@@\n-a\n+b")), Ok("b\n"));
    check("a\n", &envelope("*** Add File: ~/g\n+b"), Err("`~` is not expanded"));
}

#[test]
fn files_are_added_and_deleted_as_diff_and_git_with_its_own_prefixes_say() {
    let git = "git --git-dir=../git --work-tree=. -c diff.mnemonicPrefix";
    for script in [
        "cp -r . ../a; rm gone; echo 2 | tee f >new; cp -r . ../b; cd ..; diff -ruN a b || :".to_owned(),
        format!("{git} init -q; {git} add .; rm gone; echo 2 | tee f >new; {git} add -N new; {git} diff --no-renames"),
    ] {
        let (source, site) = (Site::new(), Site::new());
        for site in [&source, &site] {
            site.put("f", "1\n").put("gone", "old\n");
        }
        site.apply(&source.sh(&script)).unwrap();
        assert_eq!(site.snapshot(), source.snapshot(), "{script}");
    }
}
