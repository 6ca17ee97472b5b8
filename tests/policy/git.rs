//! Git in workspaces whose repository is protected.

use std::path::{Path, PathBuf};

use tokio::process::Command;
use tollgate_testkit::*;

use crate::{answer, assert_says, escalated, question};

const IDENTITY: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "t"),
    ("GIT_AUTHOR_EMAIL", "t@example.com"),
    ("GIT_COMMITTER_NAME", "t"),
    ("GIT_COMMITTER_EMAIL", "t@example.com"),
];
const COMMIT: &str = "echo 1 >f && git add f && git commit -qm t && git switch -c b";

async fn on_host(folder: &Path, script: &str) -> String {
    run(Command::new("bash").args(["-ec", script]).current_dir(folder).envs(IDENTITY)).await
}

/// A server that may attach a folder, in which `main` is a repository with one commit.
async fn start() -> (TestApp, PathBuf) {
    let root = host_dir();
    on_host(&root, "git init -q main; cd main; mkdir d; echo a | tee a >d/a; git add .; git commit -qm first").await;
    let identity: String = IDENTITY.iter().map(|(name, value)| format!("{name} = {value:?}\n")).collect();
    let config = format!("[workspaces]\nattachable_roots = [{root:?}]\n[defaults.env]\n{identity}");
    (TestApp::builder().config(config).start().await, root)
}

async fn attach(app: &TestApp, folder: &Path) -> Session {
    app.session(json!({"approval_mode": "on_escalation", "workspace": {"path": folder}})).await
}

async fn upload(app: &TestApp, root: &Path, settings: Value) -> Session {
    let session = app.session(settings).await;
    on_host(root, "tar -cf main.tar -C main .").await;
    let reply = session.agent.put(&session.path("/archive"), std::fs::read(root.join("main.tar")).unwrap()).await;
    assert!(reply.status < 300, "{}", reply.text());
    session
}

#[tokio::test]
async fn committing_costs_one_question_in_an_uploaded_clone_and_in_a_linked_worktree() {
    let (app, root) = start().await;
    let uploaded = upload(&app, &root, json!({"approval_mode": "on_escalation"})).await;
    on_host(&root, "git -C main worktree add -q ../linked").await;
    for session in [uploaded, attach(&app, &root.join("linked")).await] {
        let (call, approval) = session.call_deciding(sh(COMMIT), answer("approved_for_session")).await;
        call.assert_success();
        assert_says(&approval["reason"], "hooks and config");
        session.in_turn("later").stdout("git commit -q --allow-empty -m u && git config a.b c").await;
        session.call(escalated("git commit -q --allow-empty -m v")).await.assert_success();
        assert_eq!(session.stdout("git log --format=%s").await, "v\nu\nt\nfirst\n");
        assert_eq!((session.approvals().await.len(), session.grants().await.len()), (1, 1));
    }
}

#[tokio::test]
async fn a_command_that_writes_a_protected_repository_asks_once_for_itself_and_the_right() {
    let (app, root) = start().await;
    for mode in ["on_request", "on_change"] {
        let session = upload(&app, &root, json!({"approval_mode": mode})).await;
        let (call, approval) = session.call_deciding(sh("git checkout -b x"), answer("approved")).await;
        assert_eq!(call.assert_success()["approval_ids"], json!([approval["id"]]));
        assert_eq!(approval["rights"]["write"], json!([format!("{}/.git", session.cwd)]));
        assert_eq!(session.stdout("git branch --show-current").await, "x\n");
    }
}

#[tokio::test]
async fn a_model_that_escalates_from_the_start_also_costs_one_question() {
    let (app, root) = start().await;
    let session = attach(&app, &root.join("main")).await;
    session.call_deciding(escalated(COMMIT), answer("approved_for_session")).await.0.assert_success();
    session.call(escalated("git commit -q --allow-empty -m u")).await.assert_success();
    assert_eq!(session.approvals().await.len(), 1);
}

#[tokio::test]
async fn gits_vaguer_complaints_also_lead_to_the_question() {
    let (app, root) = start().await;
    let session = attach(&app, &root.join("main")).await;
    for (command, workdir) in [("git branch topic/a", "."), ("git config a.b c", "d")] {
        let (_, approval) =
            session.ask(function_call("shell_command", json!({"command": command, "workdir": workdir}))).await;
        assert_eq!(approval["rights"]["write"], json!([root.join("main/.git")]), "{command}");
    }
}

#[tokio::test]
async fn commands_start_whatever_shape_the_repository_has() {
    let (app, root) = start().await;
    let layouts = "git -C main worktree add -q ../linked; mkdir plain two; git init -q two/a; git init -q two/b
        git clone -q main hooked; rm -r hooked/.git/hooks; ln -s ../d hooked/.git/hooks
        git init -q outer; git -C outer -c protocol.file.allow=always submodule -q add ../main sub";
    on_host(&root, layouts).await;
    for folder in ["main", "linked", "plain", "two", "hooked", "outer", "outer/sub"] {
        let session = attach(&app, &root.join(folder)).await;
        session.stdout("true").await;
        session.stdout(if matches!(folder, "plain" | "two") { "touch f" } else { "touch f && git status -s" }).await;
    }
}

#[tokio::test]
async fn a_refused_config_write_is_reported_with_a_grant_on_offer_and_leaves_no_lock() {
    let (app, root) = start().await;
    let setup = "cd main; git init -q --bare remote.git; git remote add origin ./remote.git; git branch b
        git worktree add -q ../sparse; git -C ../sparse sparse-checkout set d";
    on_host(&root, setup).await;
    assert_eq!(
        attach(&app, &root.join("sparse")).await.stdout("git status -s; git config core.sparseCheckout").await,
        "true\n"
    );

    let session = attach(&app, &root.join("main")).await;
    let call = session.sh("git push -u origin b").await;
    let denials = call["result"]["denials"].as_array().unwrap();
    assert!(denials.iter().any(|denial| denial["path"] == json!(root.join("main/.git/config"))), "{}", call.output());
    assert_says(call["result"]["notes"][0].as_str().unwrap(), &format!("\"write\":[{:?}]", root.join("main/.git")));
    assert_eq!(on_host(&root, "find . -name '*.lock'; git -C main/remote.git branch").await, "  b\n");
}

#[tokio::test]
async fn the_coding_profile_commits_unasked_in_its_own_workspaces() {
    let (app, root) = start().await;
    let session = upload(&app, &root, json!({"profile": "coding"})).await;
    assert!(!session.sh(COMMIT).await.assert_success().asked());
    let attached = app.session(json!({"profile": "coding", "workspace": {"path": root.join("main")}})).await;
    assert_eq!(question(&attached, COMMIT).await["kind"], "escalation");
}

#[tokio::test]
async fn stashing_asks_for_the_repository_though_git_names_no_path() {
    let (app, root) = start().await;
    on_host(&root, "git -C main worktree add -q ../linked").await;
    for folder in ["main", "linked"] {
        let session = attach(&app, &root.join(folder)).await;
        let (call, approval) = session.call_deciding(sh("echo b >a; cd d; git stash -q"), answer("approved")).await;
        call.assert_success();
        assert_says(&approval["reason"], "hooks and config");
        assert_eq!(session.read_text("a").await, "a\n");
    }
}

const LFS_COMMIT: &str = "git init -q; echo '*.bin filter=lfs -text' >.gitattributes; echo large >a.bin
    git add .; git commit -qm t; git cat-file blob HEAD:a.bin; rm a.bin; git checkout -q a.bin; cat a.bin";

/// A server for which `config` is the host's system configuration, beside a file `included`.
async fn with_system_config(config: &str) -> TestApp {
    let folder = host_dir();
    std::fs::write(folder.join("gitconfig"), config).unwrap();
    std::fs::write(folder.join("included"), "[core]\nautocrlf = input\n[http]\nextraHeader = X-Key: s3cret\n").unwrap();
    TestApp::builder().env("GIT_CONFIG_SYSTEM", folder.join("gitconfig")).start().await
}

#[tokio::test]
async fn an_lfs_file_is_committed_as_a_pointer_wherever_the_host_set_its_filter_up() {
    for app in [TestApp::start().await, with_system_config("").await] {
        let printed = app.unasked_session().await.stdout(&format!("set -e; {LFS_COMMIT}")).await;
        assert!(printed.starts_with("version ") && printed.ends_with("\nsize 6\nlarge\n"), "{printed}");
    }
}

#[tokio::test]
async fn the_hosts_filters_and_line_endings_apply_and_its_credentials_stay_hidden() {
    let config = r#"
        [include]
        path = included
        [credential]
        helper = "!echo password=s3cret"
        [url "https://me:s3cret@example.com/"]
        insteadOf = https://example.com/
        [filter "reverse"]
        clean = rev
        [filter "crypt"]
        clean = crypt --password s3cret
        required"#;
    let app = with_system_config(config).await;
    let session = app.unasked_session().await;
    let settings = session.stdout("cat /etc/gitconfig; git config --list; env").await;
    assert!(!settings.contains("s3cret") && !settings.contains("include"), "{settings}");

    session.write(".gitattributes", "reversed filter=reverse\nsealed filter=crypt\n").await;
    let script = r"git init -q; echo ab >reversed; printf 'c\r\n' >dos; git add .; git show :reversed :dos";
    assert_eq!(session.stdout(script).await, "ba\nc\n");
    assert_says(session.sh("echo plain >sealed; git add sealed").await.stderr(), "filter 'crypt' failed");
}
