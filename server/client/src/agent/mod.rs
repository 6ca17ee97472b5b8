//! `tollgate agent`: runs the person's own Codex or Claude Code, with its commands and edits in a session.
//!
//! The agent talks to a bridge in this process, on loopback. Only the bridge has the token, and it makes ordinary calls.

mod bridge;
mod claude;
mod codex;
mod upload;
mod workspace;

use std::{
    fs::Permissions,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::PathBuf,
    process::{ExitCode, ExitStatus},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail};
use axum::{Router, serve::ListenerExt};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    net::TcpListener,
    process::Command,
    signal::unix::{SignalKind, signal},
};
use uuid::Uuid;

use self::bridge::Bridge;
use crate::{
    pull,
    remote_client::{Connection, visible},
};

#[derive(clap::Args)]
pub struct Args {
    agent: Agent,
    #[command(flatten)]
    workspace: workspace::Choice,
    /// The agent's own arguments
    #[arg(last = true)]
    arguments: Vec<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Agent {
    Codex,
    Claude,
}

impl Agent {
    fn program(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Claude => "claude",
        }
    }

    /// The oldest version that we know how to confine. Later ones with the same first two numbers are taken too.
    fn tested_version(self) -> [u32; 3] {
        match self {
            Self::Codex => [0, 177, 4],
            Self::Claude => [2, 1, 358],
        }
    }

    /// The agent's program, with none of Tollgate's variables.
    fn command(self) -> Command {
        let mut command = Command::new(self.program());
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TOLLGATE_")) {
            command.env_remove(name);
        }
        let unproxied = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY")).unwrap_or_default();
        if unproxied != "*" {
            let with_bridge = format!("{unproxied},127.0.0.1").trim_start_matches(',').to_owned();
            command.env("no_proxy", &with_bridge).env("NO_PROXY", &with_bridge);
        }
        command.kill_on_drop(true);
        command
    }

    async fn check_version(self) -> anyhow::Result<()> {
        let (program, [major, minor, patch]) = (self.program(), self.tested_version());
        let output = self.command().arg("--version").output().await;
        let output = output.with_context(|| format!("cannot run {program}: is it installed, and on the PATH?"))?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let version = printed.split_whitespace().find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        let found_patch = version.and_then(|version| version.strip_prefix(&format!("{major}.{minor}."))?.parse().ok());
        if found_patch.is_some_and(|found: u32| found >= patch) {
            return Ok(());
        }
        bail!(
            "{program} {} might run commands on this machine, so it was not started. \
             Tollgate can confine {major}.{minor}.{patch}, and later versions of {major}.{minor}",
            visible(version.unwrap_or("of an unknown version"))
        )
    }
}

/// What an agent's arguments say about the run.
struct Intent {
    resume: Resume,
    /// Whether the agent draws on the whole terminal, so that nothing else may print there.
    takes_screen: bool,
}

/// Which conversation an agent is to go on with.
enum Resume {
    None,
    Conversation(Uuid),
    Latest,
    /// The person will pick one, and we may learn which only after its first edit.
    Unknown,
}

/// Where an agent finds the bridge, and a private folder for the files of this run.
struct Endpoint {
    /// `HOST:PORT/SECRET`.
    address: String,
    files: PathBuf,
}

/// An agent that is ready to start, and the routes that it will call.
struct Launch {
    command: Command,
    routes: Router,
}

/// The arguments that can be options or subcommands, each with the value that it would take.
fn options(arguments: &[String]) -> impl Iterator<Item = (&str, &str)> {
    arguments.iter().enumerate().take_while(|(_, argument)| *argument != "--").map(|(index, argument)| {
        let joined = argument.split_once('=').filter(|_| argument.starts_with("--"));
        joined.unwrap_or((argument, arguments.get(index + 1).map_or("", String::as_str)))
    })
}

/// The arguments without one long option, and the values that it was given.
fn take_option(arguments: &[String], option: &str) -> (Vec<String>, Vec<String>) {
    let (mut kept, mut values, mut rest) = (Vec::new(), Vec::new(), arguments.iter().cloned());
    while let Some(argument) = rest.next() {
        if argument == "--" {
            kept.push(argument);
            kept.extend(rest.by_ref());
        } else if argument == option {
            values.extend(rest.next());
        } else if let Some(value) = argument.strip_prefix(option).and_then(|rest| rest.strip_prefix('=')) {
            values.push(value.to_owned());
        } else {
            kept.push(argument);
        }
    }
    (kept, values)
}

/// Refuses a long option unless `harmless` lists it, since an agent has hidden ones and each version adds more.
fn check_option(argument: &str, harmless: &str) -> anyhow::Result<()> {
    let name = argument.strip_prefix("--").filter(|name| !name.contains(char::is_whitespace));
    if name.is_some_and(|name| !harmless.split_whitespace().any(|known| known == name)) {
        bail!("`{}` is not known to keep the agent in the session, so it was not started", visible(argument));
    }
    Ok(())
}

fn refusal(argument: &str) -> anyhow::Error {
    anyhow!("`{}` would get round the session, so the agent was not started", visible(argument))
}

pub async fn run(Args { agent, workspace, arguments, connection }: Args) -> anyhow::Result<ExitCode> {
    let intent = match agent {
        Agent::Codex => codex::check(&arguments)?,
        Agent::Claude => claude::check(&arguments)?,
    };
    agent.check_version().await?;
    let remote = connection.open()?;
    let folder = std::env::current_dir().context("the current folder")?;
    let (used, is_given) = (workspace.open(&remote, agent, &folder, &intent.resume).await?, workspace.is_given());
    let bridge = Arc::new(Bridge::new(remote, used, is_given, !intent.takes_screen).await?);
    eprintln!("Session: {}", bridge.link());

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let files = tempfile::Builder::new().prefix("tollgate-").permissions(Permissions::from_mode(0o700)).tempdir()?;
    let secret = format!("/{}", Uuid::new_v4().simple());
    let endpoint = Endpoint { address: format!("{}{secret}", listener.local_addr()?), files: files.path().into() };
    let Launch { command, routes } = match agent {
        Agent::Codex => codex::launch(&bridge, &endpoint, folder, &arguments).await?,
        Agent::Claude => claude::launch(&bridge, &endpoint, &arguments).await?,
    };
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, Router::new().nest(&secret, routes)).into_future());

    let status = supervise(command).await?;
    tokio::select! {
        () = finish(&bridge) => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

/// Runs the agent to its end. Ctrl-C reaches it from the terminal, and other signals through us.
async fn supervise(mut command: Command) -> anyhow::Result<ExitStatus> {
    let _ignored = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let (mut terminated, mut hung_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut child = command.spawn().context("cannot start the agent")?;
    loop {
        let received = tokio::select! {
            status = child.wait() => return Ok(status?),
            _ = terminated.recv() => Signal::SIGTERM,
            _ = hung_up.recv() => Signal::SIGHUP,
        };
        if let Some(pid) = child.id() {
            let _ = kill(Pid::from_raw(pid.cast_signed()), received);
        }
    }
}

/// Ends what the agent left running, and tells the person where its work is.
async fn finish(bridge: &Bridge) {
    let (session, remote) = (bridge.session().id, bridge.end().await);
    eprintln!("\nSession: {}", bridge.link());
    let advice = match pull::attached_folder(&remote, session).await {
        Ok(Some(folder)) => format!("These changes were made in place, in {}", visible(&folder.to_string_lossy())),
        _ => format!("To apply these changes here: tollgate pull {session}"),
    };
    match pull::summary(&remote, session).await {
        Ok(None) => eprintln!("Nothing has changed."),
        Ok(Some(summary)) => eprintln!("{summary}{advice}"),
        Err(error) => eprintln!("tollgate: cannot list the changes: {error:#}"),
    }
}
