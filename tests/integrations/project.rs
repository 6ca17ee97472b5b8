//! A person's machine: a home, a small project with a failing test, and a reviewer who watches.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use tokio::process::Command;
use tollgate_testkit::*;

use crate::model::Model;

pub const BROKEN: &str = "echo Helo\n";
pub const FILES: [(&str, &str); 5] = [
    ("greet.sh", BROKEN),
    ("test.sh", "[ \"$(sh greet.sh)\" = Hello ] && echo PASSED || echo FAILED\n"),
    ("AGENTS.md", "Mind the spelling.\n"),
    ("CLAUDE.md", "See @AGENTS.md.\n"),
    (".gitignore", ".env\n"),
];
/// The reviewer takes their time over this command, and denies the next with a note.
pub const SLOW: &str = "touch /tmp/slowly && echo at last";
pub const UNWANTED: &str = "touch unwanted";
pub const NOTE: &str = "Leave that file out";
/// A process that answers each line, until it has had one.
pub const ECHOING: &str = "read -r line; echo \"heard $line\"";

pub struct Machine {
    pub app: TestApp,
    pub model: Model,
    pub home: PathBuf,
    pub folder: PathBuf,
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Whether a program succeeded, and all that it printed.
pub async fn outcome(command: &mut Command) -> (bool, String) {
    let output = tokio::time::timeout(4 * PATIENCE, command.kill_on_drop(true).output()).await.unwrap().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

impl Machine {
    pub async fn new() -> Self {
        let (home, folder) = (host_dir(), host_dir());
        FILES.iter().for_each(|(name, content)| write(folder.join(name), content));
        write(folder.join(".env"), "PASSWORD=private\n");
        Self { app: TestApp::start().await, model: Model::start().await, home, folder }
    }

    /// A shell script in the project, on a network that has only the server and the model.
    pub fn shell(&self, script: &str) -> Command {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let claude = node_modules().join(format!("@anthropic-ai/claude-code-linux-{architecture}"));
        let programs = [self.home.join("bin"), binary().parent().unwrap().into(), claude, node_modules().join(".bin")];
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(programs.into_iter().chain(std::env::split_paths(&inherited))).unwrap();
        let model = self.model.server.url();
        let mut command = Command::new(python());
        command.arg(repo_root().join("tests/integrations/isolated.py"));
        command.args([&format!("{},{}", self.app.port(), self.model.server.port()), "bash", "-ec", script]);
        command.current_dir(&self.folder).stdin(Stdio::null()).env_clear().env("PATH", path).env("HOME", &self.home);
        command.env("TOLLGATE_URL", self.app.url()).env("TOLLGATE_TOKEN", self.app.admin().token());
        command.env("PYTHONPATH", repo_root().join("clients/python/src")).env("OPENAI_AGENTS_DISABLE_TRACING", "1");
        command.env("OPENAI_BASE_URL", format!("{}/v1", model.trim_end_matches('/'))).env("OPENAI_API_KEY", "unused");
        command.env("ANTHROPIC_BASE_URL", model.trim_end_matches('/')).env("ANTHROPIC_API_KEY", "unused");
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        command
    }

    /// Runs a script that must succeed, while the reviewer answers. They take `delay` over [`SLOW`].
    pub async fn reviewed(&self, command: &mut Command, delay: Duration) -> String {
        let reviewer = self.app.reviewer().await;
        let reviewing = async {
            loop {
                for approval in reviewer.list("/v1/approvals?status=pending").await {
                    let asked = approval.to_string();
                    if asked.contains("slowly") {
                        tokio::time::sleep(delay).await;
                    }
                    let denial = json!({"decision": "denied", "reason": NOTE});
                    let decision = if asked.contains("unwanted") { denial } else { json!({"decision": "approved"}) };
                    reviewer.decide(&approval, decision).await.expect(200);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            (succeeded, printed) = outcome(command) => {
                assert!(succeeded, "{printed}");
                printed
            }
            never = reviewing => never,
        }
    }

    pub async fn only_session(&self) -> Session {
        let sessions = self.app.admin().list("/v1/sessions").await;
        assert_eq!(sessions.len(), 1, "{sessions:?}");
        Session::open(&self.app.admin(), sessions[0]["id"].as_str().unwrap()).await
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
    }
}

/// One field of each of a session's calls, the oldest first, with runs of the same value as one.
pub async fn timeline(session: &Session, field: &str) -> Vec<String> {
    let mut calls = session.agent.list(&session.path("/calls")).await;
    calls.sort_by_key(|call| call["created_at"].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap());
    let mut values: Vec<String> = calls.iter().map(|call| call[field].as_str().unwrap_or_default().into()).collect();
    values.dedup();
    values
}
