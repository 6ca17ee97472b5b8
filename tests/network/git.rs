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
        (json!({"url": project.url, "ref": "--help"}), "ref"),
    ] {
        let reply = project.app.admin().post("/v1/sessions", json!({"workspace": {"git": git}})).await;
        assert!((400..500).contains(&reply.status) && reply.text().contains(reason), "{}", reply.text());
    }
}
