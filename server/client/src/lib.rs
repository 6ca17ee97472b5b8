//! The commands that talk to a server. They depend on no part of it, and so also build on macOS.

mod agent;
mod git;
mod progress;
mod pull;
mod remote;
mod remote_approvals;
pub mod remote_client;
mod remote_people;
mod remote_ports;
mod remote_snapshots;
mod state;

use std::process::ExitCode;

use clap::Parser;

/// Talks to Tollgate, which runs AI agents' tool calls behind approvals and a sandbox. Its server needs Linux.
#[derive(Parser)]
#[command(name = "tollgate", version)]
struct Program {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start your own Codex or Claude Code, with its commands and edits in a session
    ///
    /// The agent talks to this program on loopback and is given no Tollgate token. None of its settings files is
    /// changed. When it ends, so do its calls and, unless you gave `--session`, its processes and its open questions.
    /// The session stays. A call waits for up to seven minutes for a server that is out of reach.
    ///
    /// Codex keeps its own tools, with the session as their only executor, and reads `AGENTS.md` from the session. Off
    /// for the run are its hooks, `notify`, MCP servers, plugins, apps, shared daemon, sandbox and approvals. It does
    /// not report a turn that you interrupt, so that one joins the next. It takes your folder's path to be its own:
    /// that is mapped for files and working folders, but no command is rewritten. It writes a patch one file at a time,
    /// and if one is denied the reviewer's note reaches the model with its next command's output.
    ///
    /// Claude Code gets `bash`, `read`, `write`, `edit`, `glob`, `grep`, `exec_command` and the session's other tools
    /// over MCP. Off for the run are its own tools and their permission rules, hooks, MCP servers, plugins, your skills
    /// and commands, the status line, connecting to an IDE, and the project's settings. It reads your `CLAUDE.md` and
    /// `CLAUDE.local.md`, and the session's `CLAUDE.md` with the Markdown files that it imports, or else its
    /// `AGENTS.md`.
    ///
    /// An option that would bring back local tools, such as `--tools` or `--remote`, is refused. So are a long option
    /// that Tollgate does not know, and a Codex that has an `environments.toml`.
    ///
    /// A resumed conversation (`codex resume`, `claude --resume` or `--continue`) goes on in the session that it had,
    /// unless you give `--session`. The list of those is in `~/.local/state/tollgate`. In a folder that has had several
    /// sessions, Codex needs the conversation's id or `--last`.
    Agent(agent::Args),
    /// Apply a session's changes to the current folder, whole or not at all
    ///
    /// It needs git, but no repository. Your edits to other lines of a file are kept. Nothing is changed if you edited
    /// the same or adjacent lines or a file that the session removed, or made a file of the same name. Nor is it if a
    /// path is in `.git` or behind a symlink, or if a new symlink leads outside the folder.
    ///
    /// The new files are prepared in `.tollgate-pull`, and then renamed into place. If a pull is killed among those
    /// renames, the next one first takes them back. It stops at a file that you have edited since, whose earlier
    /// version is in `.tollgate-pull/old`. A power cut may also leave files there.
    Pull(pull::Args),
    #[command(flatten)]
    Remote(remote::Command),
    #[command(flatten)]
    Ports(remote_ports::Command),
    #[command(flatten)]
    Snapshots(remote_snapshots::Command),
}

/// The whole program, where there is no server.
pub fn main() -> ExitCode {
    run_to_end(run(Program::parse().command))
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Agent(args) => return agent::run(args).await,
        Command::Pull(args) => pull::run(args).await,
        Command::Remote(command) => remote::run(command).await,
        Command::Ports(command) => remote_ports::run(command).await,
        Command::Snapshots(command) => remote_snapshots::run(command).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Runs a command on a new runtime, and prints its error.
pub fn run_to_end(command: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no C++ toolchain or CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let run = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(command);
        runtime.shutdown_background();
        result
    });
    run.unwrap_or_else(|error| {
        eprintln!("tollgate: {error:#}");
        ExitCode::FAILURE
    })
}
