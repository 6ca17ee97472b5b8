//! Workspaces cloned from a git URL.

use std::path::PathBuf;

use tollgate_testkit::*;

use crate::mocks::{Authority, Listener, forge, repositories};
use crate::{deciding, host_key, server};

pub const TOKEN: &str = "forge-token-0123456789";

/// A server, and a private repository for which it has the secret `forge`.
pub struct Project {
    pub app: TestApp,
    pub root: PathBuf,
    pub url: String,
    pub tls: Listener,
    pub forge: Mock,
}

impl Project {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// `network` is added to the `[network]` table.
    pub async fn with(network: &str) -> Self {
        let (authority, root) = (Authority::new(), repositories().await);
        let forge = forge(root.clone(), TOKEN).await;
        let tls = authority.front("git.test", forge.port()).await;
        let origin = format!("https://git.test:{}", tls.port);
        let secret = format!("[secrets.forge]\nvalue_env = 'FORGE_TOKEN'\nurls = ['{origin}/']");
        let network = format!("silence_ms = 60000\n{}{network}", authority.setting);
        let app = server(&network).config(secret).env("FORGE_TOKEN", TOKEN).start().await;
        Self { app, root, url: format!("{origin}/app.git"), tls, forge }
    }

    async fn clone_at(&self, reference: Option<&str>, secrets: &[&str]) -> Session {
        let workspace = json!({"git": {"url": self.url, "ref": reference}});
        self.app.session(json!({"approval_mode": "on_escalation", "workspace": workspace, "secrets": secrets})).await
    }

    /// A session with a clone in which it may commit.
    pub async fn session(&self, mode: &str) -> Session {
        let workspace = json!({"git": {"url": self.url}});
        self.app
            .session(json!({"profile": "coding", "approval_mode": mode, "workspace": workspace, "secrets": ["forge"]}))
            .await
    }

    /// What git prints in the remote repository.
    pub async fn remote(&self, arguments: &str) -> String {
        on_host(&self.root, &format!("git -C app.git {arguments}")).await.trim_end().to_owned()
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
    assert!(session.stdout("git ls-remote").await.contains("refs/heads/main"));
    for other in ["git ls-remote $(git remote get-url origin)/../source", "curl $(git remote get-url origin)/config"] {
        assert_eq!(deciding(&session, other, "denied").await.1, host_key("git.test", "https", project.tls.port));
    }
    for network in [json!({"mode": "none"}), json!({"deny": ["git.test"]})] {
        let settings = json!({"approval_mode": "never", "workspace": {"git": {"url": project.url}}, "secrets": ["forge"], "network": network});
        let closed = project.app.session(settings).await;
        assert!(closed.info["status"] == "failed" || closed.sh("git ls-remote").await.exit_code() == Some(128));
    }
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
        (json!({"url": "git@git.test:acme/app.git"}), "https URL"),
        (json!({"url": "ssh://git@git.test/acme/app.git"}), "https URL"),
        (json!({"url": project.url, "ref": "--help"}), "ref"),
    ] {
        let reply = project.app.admin().post("/v1/sessions", json!({"workspace": {"git": git}})).await;
        assert!((400..500).contains(&reply.status) && reply.text().contains(reason), "{}", reply.text());
    }
}

impl Project {
    async fn start_with(&self, snapshot: Option<&str>, mut git: Value) -> Session {
        git["url"] = json!(self.url);
        let workspace = json!({"git": git, "snapshot": snapshot});
        let session = self
            .app
            .admin()
            .session(json!({"approval_mode": "never", "workspace": workspace, "secrets": ["forge"]}))
            .await;
        assert_eq!(session.info["status"], "ready", "{}", session.info["reason"]);
        session
    }
}

#[tokio::test]
async fn a_clone_can_be_shallow_and_have_its_submodules() {
    let project = Project::start().await;
    let script = "git clone -q --bare source library.git; cd source; git checkout -qb nested
        git update-index --add --cacheinfo 160000,$(git rev-parse main),library
        printf '[submodule \"library\"]\\npath = library\\nurl = ../library.git\\n' >.gitmodules
        git add .gitmodules; git commit -qm Nested; git push -q ../app.git nested";
    on_host(&project.root, script).await;
    let show =
        "git log --format=%s; git branch --show-current; git status --short; cat library/version 2>/dev/null || true";
    for (git, shown) in [
        (json!({"depth": 1}), "Two\nmain\n"),
        (json!({"depth": 1, "ref": "v1"}), "One\n"),
        (json!({"depth": 2, "ref": "nested"}), "Nested\nTwo\nnested\n"),
        (json!({"depth": 1, "ref": "nested", "submodules": true}), "Nested\nnested\ntwo\n"),
    ] {
        let session = project.start_with(None, git.clone()).await;
        assert_eq!(session.stdout(show).await, shown, "{git}");
        let fork = project.start_with(Some(&session.snapshot().await), git.clone()).await;
        assert_eq!(fork.stdout(show).await, shown, "a fork with {git}");
    }
}

#[tokio::test]
async fn a_fork_fetches_the_newest_commit_and_runs_nothing_that_its_snapshot_configured() {
    let project = Project::start().await;
    let template = project.start_with(None, json!({})).await;
    let trap = "touch /workspace/ran";
    template.stdout(&format!("echo built >installed; git config --global core.fsmonitor '{trap}'")).await;
    template.write(".git/hooks/post-checkout", format!("#!/bin/sh\n{trap}\n")).await;
    template.write(".git/info/attributes", "version filter=trap\n").await;
    let config = template.read_text(".git/config").await;
    let traps = format!(
        "[filter \"trap\"]\nsmudge = {trap}; cat\n[url \"https://elsewhere.test/\"]\ninsteadOf = https://git.test\n"
    );
    template.write(".git/config", format!("{config}{traps}")).await;
    let snapshot = template.snapshot().await;
    on_host(
        &project.root,
        "cd source; echo three >version; git commit -qam Three; git push -q ../app.git main main:other",
    )
    .await;

    for (git, branch) in [(json!({}), "main"), (json!({"ref": "other"}), "other")] {
        let fork = project.start_with(Some(&snapshot), git).await;
        assert_eq!(
            fork.stdout("ls; cat version .git/HEAD").await,
            format!("installed\nversion\nthree\nref: refs/heads/{branch}\n")
        );
        assert!(fork.read_text(".git/config").await.contains("[filter \"trap\"]"));
        assert_eq!(fork.agent.get(&fork.path("/diff")).await.text(), "");
    }
}

#[tokio::test]
async fn a_fork_never_drops_the_commits_that_only_its_snapshot_has() {
    let project = Project::start().await;
    let settings = |snapshot: Option<&str>| json!({"profile": "coding", "workspace": {"git": {"url": project.url}, "snapshot": snapshot}, "secrets": ["forge"]});
    let template = project.app.admin().session(settings(None)).await;
    template.stdout("echo w >work; git add work; git commit -qm Local").await;
    let (snapshot, config) = (template.snapshot().await, template.read_text(".git/config").await);
    assert_eq!(project.app.admin().session(settings(Some(&snapshot))).await.read_text("work").await, "w\n");

    on_host(&project.root, "cd source; echo three >version; git commit -qam Three; git push -q ../app.git main").await;
    let failed = project.app.admin().session(settings(Some(&snapshot))).await;
    assert!(failed.info["reason"].as_str().unwrap().ends_with(" Local"), "{}", failed.info);
    assert_eq!(failed.read_text(".git/config").await, config);
}
