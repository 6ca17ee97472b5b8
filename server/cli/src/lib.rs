//! The commands, and start-up.

mod audit;
mod backup;
mod config;
mod data_dir;
mod demo;
mod doctor;
mod first_token;
mod listen;
mod node_keys;
mod postgres;
mod rules;
mod sandbox;
mod serve;
mod staging;
mod telemetry;
mod trees;
mod upgrade;

use std::{os::fd::OwnedFd, path::Path, process::ExitCode};

use clap::Parser;
use tollgate_client::remote_client::{self, default_data_dir};
use tollgate_core::{code_mode, effects, handlers::ToolRegistry, worker::jobs};

/// Runs AI agents' tool calls: checks policy, asks a person where needed, and runs each in a sandbox.
#[derive(Parser)]
#[command(name = "tollgate", version)]
enum Command {
    /// Serve the API and the console
    ///
    /// The data directory is `~/.local/share/tollgate` by default, or `/var/lib/tollgate` as root. Whenever the
    /// database has no live admin token, a start writes a new one to `admin-token` there. Flags and variables are read
    /// only at start. These variables have no flag:
    ///
    /// `TOLLGATE_ADMIN_TOKEN` supplies the first admin token, of 24 characters or more.
    ///
    /// `TOLLGATE_CLUSTER_KEY` is the key that nodes share, as 64 hex digits. A single node makes its own.
    /// `TOLLGATE_PREVIOUS_CLUSTER_KEY` holds the old key while you change it.
    ///
    /// `TOLLGATE_LOG` filters logs, as in `warn,tollgate=debug,access=info`. `TOLLGATE_LOG_FORMAT=json` logs JSON lines
    /// to standard error, with one for each request.
    ///
    /// `OTEL_EXPORTER_OTLP_ENDPOINT` sends traces by OTLP over HTTP, under the name in `OTEL_SERVICE_NAME`.
    Serve(serve::Args),
    /// Play a short scripted agent against a running server, to have something to approve
    ///
    /// It fixes a failing test, and pushes the fix to a repository in its own sandbox. You are asked about a command,
    /// a diff, a host and the push. The push needs `git` and `python3` on the server.
    Demo(demo::Args),
    /// Try each ability of the sandbox, and name what blocks it
    ///
    /// Run it as the user that will run the server, with the same `--config` and `--data-dir`. It fails if the file
    /// does not parse or `serve` would find no sandbox.
    Doctor(doctor::Args),
    /// Run one command in a sandbox, to debug a policy
    ///
    /// The command has no network, and a `HOME` and `/tmp` that are thrown away.
    Sandbox(sandbox::Args),
    /// Work with the configuration file
    #[command(subcommand)]
    Config(config::Command),
    /// Make every node of a running server read its configuration again
    ///
    /// It needs an operator's token, and fails unless every node has reloaded.
    Reload(remote_client::Connection),
    /// Work with rules
    Rules(rules::Args),
    /// Work with the audit log
    Audit(audit::Args),
    /// Write a single node's database and data directory to one file, also while it runs
    Backup(backup::create::Args),
    /// Make a stopped node's database and data directory from a backup
    Restore(backup::restore::Args),
    /// Move the private database of a stopped node to a newer major version of PostgreSQL
    UpgradeDatabase(upgrade::Args),
    #[command(flatten)]
    Client(tollgate_client::Command),
}

fn serve_job(request: &[u8], fds: Vec<OwnedFd>) -> Vec<u8> {
    jobs::serve(&[jobs::FILE_JOBS, effects::JOBS], request, fds)
}

/// The whole program. `registry` makes the tools that `serve` offers. It must be called before any thread starts,
/// since cells are this same binary.
pub fn main(registry: fn() -> ToolRegistry) -> ExitCode {
    tollgate_sandbox::run_if_helper(serve_job);
    let mut args = std::env::args_os().peekable();
    let program = args.next().unwrap_or_default();
    if Path::new(&program).file_name().is_some_and(|name| name == "apply_patch" || name == "applypatch")
        || args.next_if_eq("--codex-run-as-apply-patch").is_some()
    {
        return tollgate_patch::cli(args);
    }
    if args.next_if_eq(code_mode::RUNNER_FLAG).is_some() {
        return code_mode::run_script();
    }
    if args.next_if_eq(tollgate_push::READER_FLAG).is_some() {
        return tollgate_push::run();
    }
    tollgate_sandbox::return_large_blocks();
    tollgate_client::run_to_end(run(Command::parse(), registry))
}

async fn run(command: Command, registry: fn() -> ToolRegistry) -> anyhow::Result<ExitCode> {
    match command {
        Command::Doctor(args) => return doctor::run(args, &registry()).await,
        Command::Sandbox(args) => return sandbox::run(args).await,
        Command::Serve(args) => serve::run(args, registry()).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Config(command) => config::run(command, &registry()),
        Command::Reload(connection) => config::reload(connection).await,
        Command::Rules(args) => rules::run(args).await,
        Command::Audit(args) => audit::run(args).await,
        Command::Backup(args) => backup::create::run(args).await,
        Command::Restore(args) => backup::restore::run(args).await,
        Command::UpgradeDatabase(args) => upgrade::run(args).await,
        Command::Client(command) => return tollgate_client::run(command).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
