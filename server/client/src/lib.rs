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
    Agent(agent::Args),
    /// Apply a session's changes to the current folder, whole or not at all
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
