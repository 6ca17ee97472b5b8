//! `read`, `write`, `edit`, `glob` and `grep`.

use tollgate_testkit::*;

use crate::assert_failed;

#[tokio::test]
async fn files_are_written_edited_and_read() {
    let app = TestApp::start().await;
    let session = app.session(json!({"approval_mode": "on_change"})).await;
    let numbers: String = (1..=20).map(|number| format!("x{number}\r\n")).collect();
    session.write("a", &numbers).await;
    let approve = async |tool, arguments| {
        session.call_deciding(function_call(tool, arguments), json!({"decision": "approved"})).await
    };

    let (_, asked) = approve("write", json!({"file_path": "a", "content": numbers.replace("x9", "nine")})).await;
    let diff = asked["diff"].as_str().unwrap();
    assert!(diff.contains("+nine") && !diff.contains("x20"), "{diff}");
    let edit = json!({"file_path": "a", "old_string": "x1", "new_string": "y"});
    assert_failed(&session.tool("edit", edit).await, "old_string");
    let (call, _) =
        approve("edit", json!({"file_path": "a", "old_string": "0\n", "new_string": "!\n", "replace_all": true})).await;
    assert!(call.output().starts_with("Occurrences replaced: 2."), "{call}");
    assert!(session.read_text("a").await.ends_with("x19\r\nx2!\r\n"));
    let read = session.tool("read", json!({"file_path": "a", "offset": 9, "limit": 2})).await;
    assert_eq!(read.output(), "     9\tnine\n    10\tx1!\n[Cut short at line 11. Use offset to see more.]\n");
}

#[tokio::test]
async fn a_long_line_is_shortened_and_a_near_name_is_offered() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.write("bundle.js", format!("{}\nafter\n", "x".repeat(100_000))).await;
    session.write("shot 1\u{202f}PM e\u{301}.txt", "seen").await;
    for (tool, key) in [("read", "file_path"), ("str_replace_based_edit_tool", "path")] {
        let view = async |path: &str| session.tool(tool, json!({"command": "view", key: path})).await;
        assert!(view("bundle.js").await.output().ends_with("x… [shortened from 100001 bytes]\n     2\tafter\n"));
        assert_failed(&view("shot 1 PM é.txt").await, r"shot 1\u202fPM e\u0301.txt");
    }
}

#[tokio::test]
async fn grep_agrees_with_ripgrep_and_glob_lists_the_newest_first() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let tree = "git init -q; mkdir src out; echo out >.gitignore; seq 40 >src/a.rs; printf 'One\\n12\\n' >src/b.py; seq 20 >out/c.rs
                seq 12 >.hidden; printf '12\\0' >binary; touch -d yesterday src/a.rs";
    session.stdout(tree).await;
    for (arguments, options) in [
        (json!({"pattern": "^12"}), "-l ^12"),
        (json!({"pattern": "1", "output_mode": "count", "type": "rust"}), "-c -trust 1"),
        (json!({"pattern": "one", "output_mode": "content", "-i": true}), "-ni one"),
        (
            json!({"pattern": "^[13]2", "output_mode": "content", "-C": 1, "glob": "*.{rs,py}"}),
            "-nC1 -g '*.{rs,py}' '^[13]2'",
        ),
        (json!({"pattern": "39\\n4", "output_mode": "content", "multiline": true}), r"-nU '39\n4'"),
    ] {
        let expected = session.stdout(&format!("rg --hidden -g '!.git' --sort path {options}")).await;
        assert_eq!(session.tool("grep", arguments).await.output(), expected.trim_end(), "{options}");
    }
    let page = session.tool("grep", json!({"pattern": "^12", "head_limit": 1, "offset": 1})).await;
    assert_eq!(page.output(), "src/a.rs\nThere is more. Give offset 2 to go on.");
    assert_failed(&session.tool("grep", json!({"pattern": "("})).await, "the pattern is not valid");
    for (pattern, expected) in
        [("src/*", "src/b.py\nsrc/a.rs"), ("*.rs", "src/a.rs"), ("out/*", "out/c.rs"), ("no", "No files found")]
    {
        assert_eq!(session.tool("glob", json!({"pattern": pattern})).await.output(), expected);
    }
}
