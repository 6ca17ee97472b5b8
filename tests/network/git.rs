//! Workspaces cloned from a git URL.

use std::path::PathBuf;

use tollgate_testkit::*;

use crate::mocks::{Authority, Listener, forge, repositories};
use crate::registries::npm_registry;
use crate::{deciding, host_key, server};

const TOKEN: &str = "forge-token-0123456789";

/// A server, and a private repository for which it has the secret `forge`.
struct Project {
    app: TestApp,
    root: PathBuf,
    url: String,
    tls: Listener,
    _forge: Mock,
}

impl Project {
    async fn start() -> Self {
        let (authority, root) = (Authority::new(), repositories().await);
        let forge = forge(root.clone(), TOKEN).await;
        let tls = authority.front("git.test", forge.port()).await;
        let origin = format!("https://git.test:{}", tls.port);
        let secret = format!("[secrets.forge]\nvalue_env = 'FORGE_TOKEN'\nurls = ['{origin}/']");
        let network = format!("silence_ms = 60000\n{}", authority.setting);
        let app = server(&network).config(secret).env("FORGE_TOKEN", TOKEN).start().await;
        Self { app, root, url: format!("{origin}/app.git"), tls, _forge: forge }
    }

    async fn clone_at(&self, reference: Option<&str>, secrets: &[&str]) -> Session {
        let workspace = json!({"git": {"url": self.url, "ref": reference}});
        self.app.session(json!({"approval_mode": "on_escalation", "workspace": workspace, "secrets": secrets})).await
    }
}

#[tokio::test]
async fn a_private_clone_asks_nothing_and_grants_nothing() {
    let project = Project::start().await;
    let first_commit = on_host(&project.root, "git -C app.git rev-parse v1").await;
    for (reference, version) in
        [(None, "two\n"), (Some("main"), "two\n"), (Some("v1"), "one\n"), (Some(first_commit.trim()), "one\n")]
    {
        let session = project.clone_at(reference, &["forge"]).await;
        assert_eq!(session.info["status"], "ready", "{}", session.info);
        assert_eq!(session.stdout("cat version; git status --short").await, version);
        assert!(session.approvals().await.is_empty() && session.grants().await.is_empty());
    }
    let session = project.clone_at(None, &["forge"]).await;
    assert_eq!(deciding(&session, "git ls-remote", "denied").await.1, host_key("git.test", "https", project.tls.port));
    assert_eq!(session.sh(&format!("grep -r {TOKEN} . ~ /tmp")).await.exit_code(), Some(1));
}

#[tokio::test]
async fn a_clone_that_fails_says_why() {
    let project = Project::start().await;
    for (reference, secrets, reason) in
        [(None, &[][..], "could not read Username"), (Some("missing"), &["forge"], "missing")]
    {
        let session = project.clone_at(reference, secrets).await;
        assert_eq!(session.info["status"], "failed");
        assert!(session.info["reason"].as_str().unwrap().contains(reason), "{}", session.info);
    }
    for (git, reason) in [
        (json!({"url": "file:///srv/app.git"}), "http or https"),
        (json!({"url": "https://me:password@git.test/app.git"}), "supply a secret"),
        (json!({"url": project.url, "ref": "--help"}), "ref"),
    ] {
        let reply = project.app.admin().post("/v1/sessions", json!({"workspace": {"git": git}})).await;
        assert!((400..500).contains(&reply.status) && reply.text().contains(reason), "{}", reply.text());
    }
}

#[tokio::test]
async fn a_coding_task_from_clone_to_push_costs_two_questions() {
    let (project, (registry, install)) = (Project::start().await, npm_registry().await);
    let rule = json!({"kind": "host", "hosts": [format!("pkg.test:{}", registry.port())], "action": "allow"});
    project.app.admin().post("/v1/rules", rule).await.expect(201);
    let workspace = json!({"git": {"url": project.url, "ref": "main"}});
    let session = project.app.session(json!({"profile": "coding", "workspace": workspace, "secrets": ["forge"]})).await;

    session.stdout(&install).await;
    session.stdout("node -e 'require(\"assert\").equal(require(\"greeting\"), \"hello\")'").await;
    let patch = "*** Begin Patch\n*** Update File: version\n@@\n-two\n+three\n*** End Patch\n";
    assert_eq!(session.call(custom_tool_call("apply_patch", patch)).await.status(), "completed");
    session.stdout("git commit -qam Three").await;
    let (push, command) = session.ask(sh("git push")).await;
    session.decide(&command, "approved").await;
    let host = session.approval_for(&push).await;
    session.decide(&host, "approved").await;
    session.finish(&push).await.assert_success();

    assert_eq!(
        (&command["kind"], &host["kind"], session.approvals().await.len()),
        (&json!("command"), &json!("network"), 2)
    );
    assert_eq!(on_host(&project.root, "git -C app.git show main:version").await, "three\n");
}
