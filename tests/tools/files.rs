//! The text editor, and the tools that look at files.

use tollgate_testkit::*;

use crate::{assert_failed, tool_use};

#[tokio::test]
async fn the_text_editor_creates_edits_and_views_unasked() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let path = format!("{}/src/a.txt", session.cwd);
    let editor = async |mut input: Value| {
        input["path"] = json!(path);
        session.call(tool_use("str_replace_based_edit_tool", input)).await
    };
    let created = editor(json!({"command": "create", "file_text": "one\r\ntwo\r\n"})).await;
    assert_eq!(created.output(), format!("File created successfully at: {path}"));
    editor(json!({"command": "str_replace", "old_str": "one\ntwo", "new_str": "1\n2"})).await.assert_success();
    editor(json!({"command": "insert", "insert_line": 1, "insert_text": "2"})).await.assert_success();
    assert_eq!(session.read_text("src/a.txt").await, "1\r\n2\r\n2\r\n");
    let view = editor(json!({"command": "view", "view_range": [2, -1]})).await;
    assert!(view.output().ends_with(":\n     2\t2\n     3\t2\n"), "{view}");

    let twice = editor(json!({"command": "str_replace", "old_str": "2", "new_str": "3"})).await;
    assert_failed(&twice, "in lines [2, 3]");
    assert_eq!(twice["item"]["is_error"], true);
}

#[tokio::test]
async fn folders_are_listed_and_searched() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.stdout("mkdir src out; touch src/user_controller.rs out/user_controller.o; echo out > .gitignore").await;
    let listing = session.tool("list_dir", json!({"dir_path": session.cwd, "offset": 2, "limit": 2})).await;
    let expected = format!("Absolute path: {}\nout/\n  user_controller.o\nMore than 2 entries found", session.cwd);
    assert_eq!(listing.output(), expected);
    assert!(
        session.tool("list_dir", json!({"dir_path": "."})).await.output().starts_with("Absolute path: /workspace\n")
    );

    let search = async |arguments| session.tool("file_search", arguments).await.output().to_owned();
    assert_eq!(search(json!({"query": "usr ctrl"})).await, "src/user_controller.rs");
    session.stdout("mv src/user_controller.rs src/users_control.rs").await;
    assert_eq!(search(json!({"query": "usr ctrl", "path": "src"})).await, "src/users_control.rs");
    assert_eq!(search(json!({"query": "zebra"})).await, "No files match.");
}

#[tokio::test]
async fn an_image_comes_back_as_an_image() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
    session.stdout(&format!("echo {png} | base64 -d > dot.png")).await;
    let call = session.tool("view_image", json!({"path": "dot.png"})).await;
    assert_eq!(call["item"]["output"][0]["image_url"], format!("data:image/png;base64,{png}"), "{call}");
    assert_failed(&session.tool("view_image", json!({"path": "none.png"})).await, "unable to locate image at");
}

#[tokio::test]
async fn file_tools_see_nothing_that_the_policy_hides() {
    let folder = host_dir();
    std::fs::create_dir(folder.join("secrets")).unwrap();
    std::fs::write(folder.join("secrets/keyfile"), "hunter2\n").unwrap();
    let app = TestApp::builder().config(format!("[workspaces]\nattachable_roots = [{folder:?}]")).start().await;
    let sandbox = json!({"filesystem": [{"path": "secrets", "access": "none"}]});
    let session = app.session(json!({"workspace": {"path": folder}, "sandbox": sandbox})).await;
    let delete = "*** Begin Patch\n*** Delete File: secrets/keyfile\n*** End Patch";
    for (name, arguments) in [
        ("str_replace_based_edit_tool", json!({"command": "view", "path": "secrets/keyfile"})),
        ("apply_patch", json!({"input": delete})),
    ] {
        let call = session.tool(name, arguments).await;
        assert!(call.status() != "completed" && !call.to_string().contains("hunter2"), "{call}");
    }
    for (name, arguments) in [("list_dir", json!({"dir_path": session.cwd})), ("file_search", json!({"query": "key"}))]
    {
        assert!(!session.tool(name, arguments).await.assert_success().output().contains("keyfile"));
    }
}

#[tokio::test]
async fn a_git_pointer_brings_in_only_the_workspaces_own_repository() {
    let root = host_dir();
    let script = "git init -q main; git -C main -c user.name=t -c user.email=t@example.com commit -qm 1 --allow-empty
        git -C main worktree add -q ../linked; git init -q --separate-git-dir=apart.git apart; mkdir -p a b c d/x
        echo 'gitdir: ../main/.git' > a/.git; echo 'gitdir: ../main' > b/.git; cp linked/.git c
        echo 'gitdir: x' > d/.git; touch d/x/HEAD; echo ../../main/.git > d/x/commondir; echo ../.git > d/x/gitdir";
    run(tokio::process::Command::new("sh").args(["-ec", script]).current_dir(&root)).await;
    let app = TestApp::builder().config(format!("[workspaces]\nattachable_roots = [{root:?}]")).start().await;
    let settings = |name: &str| json!({"approval_mode": "never", "workspace": {"path": root.join(name)}});
    for name in ["linked", "apart"] {
        app.session(settings(name)).await.stdout("git status").await;
    }
    for name in ["a", "b", "c", "d"] {
        let refusal = app.admin().post("/v1/sessions", settings(name)).await.expect(409);
        assert!(refusal["detail"].as_str().unwrap().contains("not its git folder"), "{refusal}");
    }
}
