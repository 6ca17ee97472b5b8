//! `tollgate sandbox`: runs one command under a filesystem policy, to debug it.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tollgate_core::worker::jobs;
use tollgate_files::Inspect;
use tollgate_model::config::Config;
use tollgate_sandbox::{
    Access, Cell, CellSpec, Command, Exit, FileSystemPolicy, Io, Outcome, Preset, Sandbox, ViewKind, ViewSpec,
    Workspace,
};

use super::{data_dir::DataDir, default_data_dir};

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of settings, for its roots, toolchains, environments and default limits
    #[arg(long, env = "TOLLGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder to use as the workspace
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// Make the workspace read-only
    #[arg(long)]
    read_only: bool,
    /// Make a path read-only; relative paths are in the workspace
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Make a path writable
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Hide a path
    #[arg(long, value_name = "PATH")]
    none: Vec<PathBuf>,
    /// One of the configuration's environments
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
    /// First print the backend and the whole policy to standard error
    #[arg(long)]
    explain: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// Runs the command, and ends with its own status.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(args.config.as_deref())?;
    let scratch = DataDir::make(&std::env::temp_dir().join(format!("tollgate-{}", uuid::Uuid::new_v4())))?;
    let exit = in_sandbox(&args, &config, &scratch).await;
    std::fs::remove_dir_all(&scratch).with_context(|| format!("cannot remove {}", scratch.display()))?;
    let exit = exit?;
    if let Some(breach) = exit.breach {
        eprintln!("tollgate: {breach}");
    }
    Ok(ExitCode::from(match exit.outcome {
        Outcome::Exited(code) => code,
        Outcome::Signalled(signal) => 128 + signal,
        Outcome::OutOfMemory => 128 + Signal::SIGKILL as i32,
        Outcome::NotStarted { code, reason } => {
            eprintln!("tollgate: {reason}");
            code
        }
    } as u8))
}

async fn in_sandbox(args: &Args, config: &Config, scratch: &Path) -> anyhow::Result<Exit> {
    let workspace =
        args.workspace.canonicalize().with_context(|| format!("cannot find {}", args.workspace.display()))?;
    let image = args.environment.as_ref().map(|name| {
        config.environments.get(name).with_context(|| format!("the configuration has no [environments.{name}]"))
    });
    let image = image.transpose()?;
    anyhow::ensure!(
        image.is_none_or(|it| it.image.is_none() && it.archive.is_none()),
        "that environment is an image, which only a server pulls; use `tollgate session new` and `tollgate run`"
    );
    let spec = CellSpec {
        workspace: Workspace::Attached(workspace.clone()),
        readable_roots: config.sandbox.readable_roots.clone(),
        grantable_roots: config.sandbox.grantable_roots.clone(),
        rootfs: image.and_then(|image| image.rootfs.clone()),
        limits: config.defaults.limits.over(Default::default()),
        ..CellSpec::new("sandbox")
    };
    let mut settings = config.sandbox_config(scratch);
    settings.hidden.push(default_data_dir());
    settings.workspace_roots.push(workspace.clone());
    let sandbox = Sandbox::start(settings).await?;
    let mut env = sandbox.environment(&spec);
    env.extend(std::env::var("TERM").map(|terminal| ("TERM".into(), terminal)));
    env.extend(image.into_iter().flat_map(|image| image.env.clone()));
    let extra = vec![copy(io::stdin())?, copy(io::stdout())?, copy(io::stderr())?];
    let command = Command {
        argv: args.command.clone(),
        cwd: workspace,
        env: env.into_iter().collect(),
        io: Io::Given,
        extra,
        look_for: None,
        tag: 0,
    };

    let run = async {
        let cell = sandbox.open_cell(spec.clone()).await?;
        let exit = async { run_command(&cell, policy(args, &sandbox, &spec, &cell).await?, command).await }.await;
        cell.close().await;
        exit
    };
    let exit = run.await;
    sandbox.remove_state(&spec.name).await?;
    exit
}

fn copy(stream: impl AsFd) -> io::Result<OwnedFd> {
    stream.as_fd().try_clone_to_owned()
}

/// The policy that a session with this workspace attached would get, changed by the flags.
async fn policy(args: &Args, sandbox: &Sandbox, spec: &CellSpec, cell: &Cell) -> anyhow::Result<FileSystemPolicy> {
    let workspace = sandbox.paths(spec).workspace;
    let mut policy = sandbox.policy(spec, if args.read_only { Preset::ReadOnly } else { Preset::WorkspaceWrite });
    let service = cell.view(ViewSpec { kind: ViewKind::Service, policy: policy.clone() });
    for path in jobs::run(&service, Inspect { workspace: workspace.clone() }, Vec::new()).await?.paths {
        policy.set(&path, policy.access(&path).min(Access::Read));
    }
    for (paths, access) in [(&args.write, Access::Write), (&args.read, Access::Read), (&args.none, Access::None)] {
        paths.iter().for_each(|path| policy.set(workspace.join(path), access));
    }
    if args.explain {
        let report = sandbox.report();
        eprintln!("backend {}", report.backend);
        report.notice.iter().for_each(|notice| eprintln!("{notice}"));
        policy.entries().for_each(|(path, access)| eprintln!("{access:8}{}", path.display()));
    }
    Ok(policy)
}

/// Runs the command to its end. It is in a session of its own, so the terminal's interrupt has to be passed on.
async fn run_command(cell: &Cell, policy: FileSystemPolicy, command: Command) -> anyhow::Result<Exit> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut child = cell.view(ViewSpec { kind: ViewKind::Normal, policy }).spawn(command).await?;
    let control = child.control();
    loop {
        tokio::select! {
            exit = child.wait() => return Ok(exit?),
            _ = interrupt.recv() => control.signal(Signal::SIGINT as i32),
            _ = terminate.recv() => control.kill_tree(),
        }
    }
}
