//! The checks behind `tollgate doctor`, which try each ability for real in throwaway sessions.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::sandbox::limiter;
use super::{Cell, Sandbox, why_moves_fail};
use crate::backend::{Ability, SandboxReport, SandboxType};
use crate::error::{Error, Result};
use crate::filesystem::{Access, FileSystemPolicy, Preset};
use crate::spec::{CellSpec, Command, Config, Io, Outcome, ViewKind, ViewSpec};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// The result of one check.
#[derive(Clone, Debug)]
pub struct Finding {
    pub name: String,
    pub ok: bool,
    /// What was seen to work, or what failed and how to fix it.
    pub detail: String,
}

impl Finding {
    fn new(name: impl ToString, success: &str, result: Result<()>) -> Self {
        Self {
            name: name.to_string(),
            ok: result.is_ok(),
            detail: result.map_or_else(|error| error.to_string(), |()| success.into()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// The findings: one per backend, then one per ability of the backend that would be used, then moves and limits.
    pub findings: Vec<Finding>,
    /// What [`Sandbox::start`] would report, unless it would fail.
    pub report: Option<SandboxReport>,
}

pub async fn doctor(config: Config) -> Diagnosis {
    let limiter = match limiter(&config) {
        Ok(limiter) => limiter,
        Err(error) => return Diagnosis { findings: vec![Finding::new("settings", "", Err(error))], report: None },
    };
    let (mut findings, mut working) = (Vec::new(), Vec::new());
    for backend in SandboxType::CONFINING {
        let started = Sandbox::with_backend(&config, backend, &limiter).await.map(|sandbox| working.push(sandbox));
        findings.push(Finding::new(backend, "runs a command, and stops it from writing where it may not", started));
    }
    let chosen =
        working.into_iter().find(|sandbox| config.backend.is_none_or(|wanted| wanted == sandbox.report().backend));
    let Some(sandbox) = chosen else { return Diagnosis { findings, report: None } };
    for ability in Ability::ALL {
        let tried = in_session(&sandbox, async |session| session.probe(ability).await).await;
        findings.push(Finding::new(ability.name(), &format!("can {}", ability.description()), tried));
    }
    findings.push(Finding::new("moves", "can move and link files between folders", try_moves(&sandbox).await));
    let shortfalls = limiter.shortfalls().join("\n");
    let enforced = if shortfalls.is_empty() { Ok(()) } else { Err(Error::Setup(shortfalls)) };
    findings.push(Finding::new(
        "limits",
        "cgroups enforce memory, processes and CPU share; disk is monitored",
        enforced,
    ));
    Diagnosis { findings, report: Some(sandbox.report().clone()) }
}

/// Shows that a command runs, can write where it may, and cannot where it may not.
pub(super) async fn smoke_test(sandbox: &Sandbox) -> Result<()> {
    in_session(sandbox, async |session| {
        let policy = sandbox.policy(&session.spec, Preset::ReadOnly);
        session.run(&session.spec, policy, "true >\"$HOME/proof\" && ! (true >proof)", async |_| ()).await
    })
    .await
}

/// Links a file into another folder, which needs the same right as moving it. `mv` would hide a failure by copying.
async fn try_moves(sandbox: &Sandbox) -> Result<()> {
    let tried = in_session(sandbox, async |session| {
        let policy = sandbox.policy(&session.spec, Preset::WorkspaceWrite);
        session.run(&session.spec, policy, "mkdir from to && true >from/file && ln from/file to", async |_| ()).await
    });
    tried.await.map_err(|error| why_moves_fail().map_or(error, |why| Error::Setup(why.into())))
}

struct Session<'a> {
    sandbox: &'a Sandbox,
    spec: CellSpec,
}

async fn in_session(sandbox: &Sandbox, work: impl AsyncFnOnce(&Session) -> Result<()>) -> Result<()> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("probe-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let session = Session { sandbox, spec: CellSpec::new(&name) };
    let result = tokio::time::timeout(PROBE_TIMEOUT, work(&session)).await;
    let removed = sandbox.remove_state(&name).await;
    result.unwrap_or_else(|_| Err(Error::Setup("a test command did not finish".into()))).and(removed)
}

impl Session<'_> {
    async fn probe(&self, ability: Ability) -> Result<()> {
        let (spec, policy) = (&self.spec, self.sandbox.policy(&self.spec, Preset::WorkspaceWrite));
        let run = async |spec, policy, script| self.run(spec, policy, script, async |_| ()).await;
        let backend = self.sandbox.report().backend;
        match ability {
            _ if !backend.has(ability) => Err(Error::Unsupported { backend, ability }),
            Ability::CarveOuts => {
                run(spec, policy.clone(), "mkdir kept && echo 1 >secret").await?;
                let workspace = self.sandbox.paths(spec).workspace;
                let policy =
                    policy.with(workspace.join("kept"), Access::Read).with(workspace.join("secret"), Access::None);
                run(spec, policy, "! (true >kept/file) && ! (true <secret)").await
            }
            Ability::Rehearsal => {
                let rehearsal = CellSpec { rehearsal: Some("probe".into()), ..spec.clone() };
                run(&rehearsal, policy.clone(), "true >rehearsed").await?;
                run(spec, policy, "test ! -e rehearsed").await
            }
            Ability::SymlinkCarveOuts => {
                run(spec, policy.clone(), "mkdir kept && ln -s kept link").await?;
                let policy = policy.with(self.sandbox.paths(spec).workspace.join("link"), Access::Read);
                run(spec, policy, "! (true >link/file) && ! rm link").await
            }
            Ability::LocalSockets => {
                run(spec, policy, "LC_ALL=C bash -c 'true </dev/tcp/127.0.0.1/1' 2>&1 | grep -q 'Connection refused'")
                    .await
            }
            Ability::PrivateSystem => {
                run(spec, policy, "true >/dev/shm/a && true >/tmp/a && true </dev/ptmx && test $$ -lt 100").await
            }
            Ability::SharedViews => {
                let other = ViewSpec { kind: ViewKind::ReadOnly, policy: policy.clone() };
                let sleep = async |cell: &Cell| {
                    if let Ok(mut child) = cell.view(other).spawn(self.command(spec, "exec sleep 60")).await {
                        let _ = child.wait().await;
                    }
                };
                let script = "for try in $(seq 500); do grep -qsx sleep /proc/[0-9]*/comm && exit; done; false";
                self.run(spec, policy, script, sleep).await
            }
            Ability::Environments => {
                let spec = CellSpec { rootfs: Some("/".into()), ..spec.clone() };
                run(&spec, self.sandbox.policy(&spec, Preset::WorkspaceWrite), "true").await
            }
            Ability::Network => {
                // The connection is answered right here, so nothing leaves the machine.
                let script = "bash -c 'read -r line </dev/tcp/example.com/80; test \"$line\" = captured'";
                let answer = async |cell: &Cell| {
                    let Some(connections) = cell.take_connections() else { return };
                    while let Some(connection) = connections.next().await {
                        let _ = std::io::Write::write_all(&mut &connection.socket, b"captured\n");
                    }
                };
                self.run(&CellSpec { network: true, ..spec.clone() }, policy, script, answer).await
            }
        }
    }

    fn command(&self, spec: &CellSpec, script: &str) -> Command {
        Command {
            argv: vec!["/bin/sh".into(), "-c".into(), script.into()],
            cwd: self.sandbox.paths(spec).workspace,
            env: self.sandbox.environment(spec).into_iter().collect(),
            io: Io::Merged { stdin: false },
            extra: Vec::new(),
            tag: 0,
            look_for: None,
        }
    }

    /// Runs `script` in a new cell, at the same time as `meanwhile`, and expects it to succeed.
    async fn run(
        &self,
        spec: &CellSpec,
        policy: FileSystemPolicy,
        script: &str,
        meanwhile: impl AsyncFnOnce(&Cell),
    ) -> Result<()> {
        let cell = self.sandbox.open_cell(spec.clone()).await?;
        let run = async {
            let mut child =
                cell.view(ViewSpec { kind: ViewKind::Normal, policy }).spawn(self.command(spec, script)).await?;
            let mut output = String::new();
            if let Some(stdout) = child.stdout.take() {
                stdout.take(4096).read_to_string(&mut output).await?;
            }
            let why = match child.wait().await?.outcome {
                Outcome::Exited(0) => return Ok(()),
                Outcome::NotStarted { reason, .. } => reason,
                _ => output,
            };
            Err(Error::Setup(format!("the test command `{script}` failed: {}", why.trim())))
        };
        let run_and_close = async {
            let result = run.await;
            cell.close().await;
            result
        };
        let (result, ()) = tokio::join!(run_and_close, meanwhile(&cell));
        result
    }
}
