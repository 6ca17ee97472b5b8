//! Pushes to a real `git http-backend`: what the card shows, and what arrives.

use tollgate_testkit::*;

use crate::git::Project;
use crate::mocks::{forge, repositories};
use crate::{denial, python, server};

pub const COMMIT: &str = "commit() { echo \"$2\" >\"$1\"; git add -A; git commit -qm \"Write $1\"; }\n";

pub fn answer(decision: &str) -> Value {
    json!({"decision": decision})
}

/// Runs a script that must ask about one push and nothing else, approves that, and returns the question.
pub async fn approved(session: &Session, script: &str, decision: &str) -> Value {
    let (call, approval) = session.call_deciding(sh(&format!("set -e; {COMMIT}{script}")), answer(decision)).await;
    assert_eq!((&approval["kind"], &call.assert_success()["approval_ids"]), (&json!("push"), &json!([approval["id"]])));
    approval
}

fn texts<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

async fn diff_of(session: &Session, approval: &Value, query: &str) -> String {
    let reply = session.admin.get(&format!("/v1/approvals/{}/diff{query}", approval["id"].as_str().unwrap())).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.text()
}

/// Asserts that the remote's refs are now as the card said, and that its commits are the ones that `range` has.
async fn assert_arrived(project: &Project, approval: &Value, range: &str) {
    for update in approval["updates"].as_array().unwrap() {
        assert_eq!(project.remote(&format!("rev-parse {}", update["ref"])).await, update["new"]);
    }
    assert_eq!(project.remote(&format!("rev-list {range}")).await, texts(&approval["commits"], "id").join("\n"));
}

#[tokio::test]
async fn every_way_to_push_asks_once_and_shows_what_arrives() {
    let project = Project::start().await;
    let session = project.session("on_escalation").await;
    session.write(".git/python.tar", python_packages(&["dulwich", "urllib3", "typing_extensions.py"]).await).await;
    session.stdout("mkdir .git/python; tar -xf .git/python.tar -C .git/python").await;
    let library = python(&format!(
        "import os, sys\nsys.path.insert(0, '.git/python')\nimport urllib3\nfrom dulwich import porcelain\n\
         pool = urllib3.PoolManager(ca_certs=os.environ['SSL_CERT_FILE'])\n\
         porcelain.push('.', '{}', 'refs/heads/main', username='x', password=os.environ['FORGE_TOKEN'], pool_manager=pool)",
        project.url
    ));
    let gzipped = r#"old=$(git rev-parse HEAD~); line="$old $(git rev-parse HEAD) refs/heads/main"
        { printf '%04x%s\0report-status0000' $((${#line} + 18)) "$line"; printf 'HEAD\n^%s\n' $old | git pack-objects --revs --thin --stdout -q; } |
        gzip | curl -sSf -u x:$FORGE_TOKEN --data-binary @- -H 'Content-Encoding: gzip' \
            -H 'Content-Type: application/x-git-receive-pack-request' $(git remote get-url origin)/git-receive-pack"#;
    for (name, push) in [
        ("make", "printf 'release:\\n\\tgit push -q\\n' | make -f - release"),
        ("library", &library),
        ("gzipped", gzipped),
        ("chunked", "head -c 2M /dev/urandom >big; git add big; git commit -q --amend --no-edit; git push -q"),
    ] {
        let approval = approved(&session, &format!("commit {name} new-{name}\n{push}"), "approved").await;
        assert_eq!(
            (approval["repository"].as_str(), texts(&approval["commits"], "subject")),
            (Some(&*project.url), vec![&*format!("Write {name}")])
        );
        assert_eq!(approval["commits"][0]["author"], "Tollgate agent <agent@tollgate.invalid>");
        let update = &approval["updates"][0];
        assert_eq!((&update["forced"], &update["default_branch"]), (&json!(false), &json!(true)));
        assert!(
            approval["diff"].as_str().unwrap().contains(&format!("+++ b/{name}\n@@ -0,0 +1")),
            "{}",
            approval["diff"]
        );
        assert_arrived(&project, &approval, "main~..main").await;
    }

    let several = "git switch -qc a; commit a 1; git tag -am 'Second release' v2; git tag light; git switch -qc b main; commit b 2
        git push -q origin a b --tags";
    let approval = approved(&session, several, "approved").await;
    assert_eq!(texts(&approval["updates"], "ref"), ["refs/heads/a", "refs/heads/b", "refs/tags/light", "refs/tags/v2"]);
    assert_eq!((texts(&approval["files"], "path"), approval["commits"].as_array().unwrap().len()), (vec!["a", "b"], 2));
    assert_eq!(project.remote("rev-parse v2").await, approval["updates"][3]["new"]);
    assert!(
        diff_of(&session, &approval, &format!("?commit={}", approval["tags"][0].as_str().unwrap()))
            .await
            .contains("Second release")
    );

    // The remote moves on after the shallow clone is made, so nothing that it advertises is in that clone.
    session.stdout("git clone -q --depth 1 $(git remote get-url origin) /tmp/shallow").await;
    on_host(&project.root, "git clone -q app.git other; cd other; echo x >x; git add x; git commit -qm Theirs; git push -q origin main :a :b :v1 :v2 :light").await;
    let shallow = "cd /tmp/shallow; git config user.name S; git config user.email s@example.com; commit version three; git push -q origin HEAD:shallow";
    let approval = approved(&session, shallow, "approved").await;
    assert_eq!(texts(&approval["files"], "path"), ["version"]);
    assert!(approval["diff"].as_str().unwrap().ends_with("-two\n+three\n"));
    assert_arrived(&project, &approval, "main..shallow").await;
}

#[tokio::test]
async fn commits_that_come_by_way_of_another_branch_are_flagged() {
    let project = Project::start().await;
    let session = project.session("on_escalation").await;
    let approval = approved(&session, "commit a 1; commit b 2; git push -q origin HEAD:agent/x", "approved").await;
    assert_eq!(approval["flags"], json!([]));

    let approval = approved(&session, "git push -q origin HEAD:refs/tags/release", "approved").await;
    assert_eq!(
        texts(&approval["flags"], "detail"),
        ["refs/tags/release gains 2 commits from the remote's other refs, neither listed nor in the diff"]
    );

    let approval = approved(&session, "commit c 3; git push -q origin HEAD:main", "approved").await;
    assert_eq!(texts(&approval["files"], "path"), ["a", "b", "c"]);
    assert_eq!(
        texts(&approval["flags"], "detail"),
        ["refs/heads/main gains 2 commits from the remote's other refs, in the diff but not listed"]
    );

    // The default branch moves on, so the workspace lacks its commit. Only what that branch does not have is counted.
    approved(&session, "commit d 4; git push -q origin HEAD:agent/x", "approved").await;
    let theirs = "git clone -q app.git other; cd other; echo x >x; git add x; git commit -qm Theirs; git push -q";
    on_host(&project.root, theirs).await;
    let approval = approved(&session, "git push -q origin HEAD:refs/tags/later", "approved").await;
    assert_eq!(
        texts(&approval["flags"], "detail"),
        ["refs/tags/later gains 1 commit from the remote's other refs, neither listed nor in the diff"]
    );
}

#[tokio::test]
async fn lfs_objects_leave_only_with_their_approved_push() {
    let project = Project::start().await;
    let (session, store) = (project.session("on_escalation").await, project.root.join("lfs"));
    session.stdout(&format!("{COMMIT}git lfs install --local; git lfs track '*.bin'; commit model.bin weights")).await;
    let (denied, _) = session.call_deciding(sh("git push"), answer("denied")).await;
    assert!(denial(&denied).contains("denied it") && !store.exists());
    assert!(
        project.forge.requests().iter().all(|request| !String::from_utf8_lossy(&request.body).contains("\"upload\""))
    );

    let approval = approved(&session, "git push", "approved").await;
    let verify = project.forge.requests().into_iter().find(|request| request.uri.ends_with("/objects/verify")).unwrap();
    assert_eq!(verify.headers["accept"], "application/vnd.git-lfs+json");
    let object = &approval["lfs_objects"][0];
    assert_eq!((&object["path"], &object["size"]), (&json!("model.bin"), &json!(8)));
    assert_eq!(std::fs::read_to_string(store.join(object["oid"].as_str().unwrap())).unwrap(), "weights\n");
    assert_arrived(&project, &approval, "main~..main").await;
    assert_eq!(
        project.session("on_escalation").await.stdout("git lfs install --local >&2; git lfs pull; cat model.bin").await,
        "weights\n"
    );
    assert_eq!(std::fs::read_dir(project.app.data_dir().join("outgoing")).unwrap().count(), 0);
}

#[tokio::test]
async fn nothing_in_the_workspace_changes_the_card() {
    let project = Project::start().await;
    let session = project.session("on_escalation").await;
    let script = r#"commit version true-content; true_commit=$(git rev-parse HEAD)
        git checkout -q --detach HEAD~; commit version innocent; git replace $true_commit HEAD; git checkout -q main
        echo '* -diff' | tee .gitattributes >.git/info/attributes; git config diff.external true; echo other >version
        git update-ref refs/remotes/origin/other main; git push -q origin main"#;
    let approval = approved(&session, script, "approved").await;
    assert!(approval["diff"].as_str().unwrap().ends_with("-two\n+true-content\n"), "{}", approval["diff"]);
    assert_eq!(project.remote("show main:version").await, "true-content");
    assert_arrived(&project, &approval, "main~..main").await;
}

#[tokio::test]
async fn every_commit_is_scanned_and_can_be_read_and_a_long_diff_is_kept_whole() {
    let project = Project::start().await;
    let session = project.session("on_escalation").await;
    let script = "commit settings ghp_$(printf 'a%.0s' {1..36}); git rm -q settings; mkdir -p .github/workflows .husky
        touch .husky/pre-push; seq 50000 >long; echo the-end >z; commit .github/workflows/ci.yml 'on: push'; git push -q";
    let approval = approved(&session, script, "approved").await;
    assert_eq!(texts(&approval["flags"], "kind"), ["credential", "workflow", "hook"]);
    assert_eq!(texts(&approval["flags"], "path"), ["settings", ".github/workflows/ci.yml", ".husky/pre-push"]);
    let (whole, first) = (diff_of(&session, &approval, "").await, approval["flags"][0]["commit"].as_str().unwrap());
    assert!(approval["diff_complete"] == false && whole.starts_with(approval["diff"].as_str().unwrap()));
    assert!(whole.ends_with("+the-end\n") && !whole.contains("ghp_"));
    assert!(diff_of(&session, &approval, &format!("?commit={first}")).await.contains("+ghp_aaaa"));
    assert!(diff_of(&session, &approval, &format!("?commit={}", &first[..8])).await.contains("+ghp_aaaa"));
    session.erase().await;
    assert_eq!(project.app.sql("select (select count(*) from push_diffs) + (select count(*) from pushes)").trim(), "0");
}

#[tokio::test]
async fn a_denied_push_leaves_the_remote_untouched_and_the_model_is_told_why() {
    let project = Project::start().await;
    let (session, before) = (project.session("on_escalation").await, project.remote("count-objects -v").await);
    let decision = json!({"decision": "denied", "reason": "open a pull request"});
    let (call, _) = session.call_deciding(sh(&format!("{COMMIT}commit a 1; git push")), decision).await;
    assert!(
        call.stderr().contains("[remote rejected] main -> main (Tollgate: ")
            && call.stderr().contains("open a pull request)"),
        "{call}"
    );
    assert!(denial(&call).ends_with("open a pull request") && call.exit_code() == Some(1));
    assert_eq!(project.remote("count-objects -v").await, before);
    assert!(project.forge.requests().iter().all(|request| !request.uri.ends_with("/git-receive-pack")));
}

#[tokio::test]
async fn a_push_whose_client_gave_up_is_not_sent_and_passes_once_on_its_retry() {
    let mut project = Project::start().await;
    let (session, before) = (project.session("on_escalation").await, project.remote("rev-parse main").await);
    let script =
        format!("{COMMIT}commit a 1; setsid git push & until [ -e .git/go ]; do sleep 0.05; done; kill -- -$!; wait");
    let (call, approval) = session.ask(sh(&script)).await;
    session.write(".git/go", "").await;
    assert!(denial(&session.finish(&call).await).contains("still waiting for approval"));
    project.app.restart().await;
    session.decide(&approval, "approved").await;
    assert_eq!(project.remote("rev-parse main").await, before);
    session.stdout("git push").await;
    assert_arrived(&project, &approval, "main~..main").await;
    project.remote("update-ref refs/heads/main main~").await;
    assert_ne!(approved(&session, "git push", "approved").await["id"], approval["id"]);
}

#[tokio::test]
async fn a_push_that_cannot_be_read_or_is_too_large_is_refused_unasked() {
    let project = Project::with("max_push_mb = 1").await;
    let (session, before) = (project.session("on_escalation").await, project.remote("count-objects -v").await);
    session.stdout(&format!("{COMMIT}commit a 1")).await;
    let post = |pack: &str, path: &str| {
        format!(
            r#"line="$(git rev-parse HEAD~) $(git rev-parse HEAD) refs/heads/main"
            reached() {{ git rev-list --objects HEAD~..HEAD | cut -c-40; }}
            {{ printf '%04x%s\0report-status0000' $((${{#line}} + 18)) "$line"; {pack}; }} |
            curl -sS --path-as-is -u x:$FORGE_TOKEN --data-binary @- {}{path}"#,
            project.url
        )
    };
    let (whole, path) = ("reached | git pack-objects -q --stdout", "/git-receive-pack");
    for (script, reason) in [
        (
            post("{ reached; echo stowaway | git hash-object -w --stdin; } | git pack-objects -q --stdout", path),
            "do not reach",
        ),
        (post(&format!("{whole} | head -c -30"), path), "cannot read its pack"),
        (post(&format!("{whole}; echo more"), path), "junk"),
        (post(whole, "/git%2dreceive-pack"), "plain path"),
        (post(whole, "//git-receive-pack"), "plain path"),
        ("head -c 2M /dev/urandom >big; git add big; git commit -qm Big; git push".into(), "network.max_push_mb"),
    ] {
        let call = session.sh(&script).await;
        assert!(denial(&call).contains(reason) && call.output().contains("Tollgate"), "{call}");
    }
    assert_eq!((project.remote("count-objects -v").await, session.approvals().await.len()), (before, 0));
}

#[tokio::test]
async fn a_push_over_plain_http_is_read_with_no_secret_and_on_a_used_connection() {
    let root = repositories().await;
    let (app, forge) = (server("allow = ['git.test:*']").start().await, forge(root.clone(), "").await);
    let (session, url) = (crate::session(&app).await, format!("http://git.test:{}/app.git", forge.port()));
    session.stdout(&format!("git clone -q {url} .; git config user.name A; git config user.email a@example.com")).await;
    let approval = approved(&session, "commit a 1; git push -q origin HEAD:topic", "approved").await;
    assert_eq!((&approval["repository"], &approval["updates"][0]["created"]), (&json!(url), &json!(true)));

    let delete = format!(
        r#"line="$(git rev-parse HEAD) $(printf '0%.0s' {{1..40}}) refs/heads/topic"
        printf '%04x%s\0report-status0000' $((${{#line}} + 18)) "$line" | curl -sSf {url}/HEAD --next -w '%{{num_connects}}' \
            -H 'Content-Type: application/x-git-receive-pack-request' --data-binary @- {url}/git-receive-pack | tail -c1 | grep 0"#
    );
    assert_eq!(approved(&session, &delete, "approved").await["updates"][0]["deleted"], true);
    assert_eq!(on_host(&root, "git -C app.git branch").await, "* main\n");
}
