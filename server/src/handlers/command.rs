//! What every command tool shares: turning a request into an action, and running one to its end.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use tokio::io::AsyncReadExt;
use tollgate_sandbox::{Exit, Io, Stream, normalize};
use tollgate_tools::{CaptureBuffer, CommandRun, FunctionCallError, Outcome, ToolOutput, args};

use super::{Cleared, HandlerError, ToolInvocation};
use crate::{
    model::{Action, CommandAction, Confinement, Environment, Error, OutputStream, Result},
    worker::{LiveCall, Process},
};

const CHUNK: usize = 64 << 10;

/// After a command exits, its pipe holds at most this much of what it printed; more is a background process's.
const LARGEST_PIPE: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Request {
    pub command: Vec<String>,
    pub workdir: Option<String>,
    pub env: Environment,
    pub rights: Option<args::Rights>,
    pub interactive: bool,
}

/// The arguments that run `text` in the session's shell.
pub fn script(invocation: &ToolInvocation, text: String, login: bool) -> Vec<String> {
    let shell = invocation.session.workspace.env.get("SHELL").and_then(|path| path.rsplit('/').next());
    vec![if shell == Some("sh") { "sh" } else { "bash" }.into(), if login { "-lc" } else { "-c" }.into(), text]
}

pub(super) fn holds_nul() -> FunctionCallError {
    FunctionCallError::RespondToModel("a command, its folder and its variables cannot contain NUL".into())
}

pub async fn resolve(invocation: &ToolInvocation, request: Request) -> Result<Action, FunctionCallError> {
    let variables = request.env.iter().flat_map(|(name, value)| [name, value]);
    if request.command.iter().chain(&request.workdir).chain(variables).any(|text| text.contains('\0')) {
        return Err(holds_nul());
    }
    let cwd = normalize(&invocation.session.workspace.paths.workspace.join(request.workdir.unwrap_or_default()));
    let asked = request.rights.unwrap_or_default();
    let rights = super::request_permissions::rights_for(invocation, &asked, &cwd).await?;
    Ok(Action::Command(CommandAction {
        command_line: tollgate_policy::display(&request.command),
        command: request.command,
        cwd,
        env: request.env,
        interactive: request.interactive,
        inherited: false,
        rights,
        justification: asked.justification,
        prefix_rule: asked.prefix_rule,
    }))
}

/// Runs what `resolve` gave.
pub async fn handle(
    invocation: &ToolInvocation,
    cleared: &Cleared,
    timeout_ms: Option<u64>,
) -> Result<ToolOutput, HandlerError> {
    let Action::Command(action) = &cleared.action else { return Err(Error::internal("this is no command").into()) };
    let capacity = invocation.session.worker.config.limits.result_bytes;
    let Ran { run, notes } = run(invocation, action, &cleared.confinement, timeout_ms, capacity).await?;
    Ok(ToolOutput { notes, ..ToolOutput::command(run) })
}

pub struct Ran {
    pub run: CommandRun,
    pub notes: Vec<String>,
}

/// `capacity` is what the result keeps of each stream.
pub async fn run(
    invocation: &ToolInvocation,
    action: &CommandAction,
    confinement: &Confinement,
    timeout_ms: Option<u64>,
    capacity: usize,
) -> Result<Ran> {
    let (session, call) = (&invocation.session, &invocation.call);
    let limits = &session.worker.config.limits;
    let timeout = timeout_ms.filter(|&ms| ms > 0).map(Duration::from_millis);
    let timeout = timeout.unwrap_or(Duration::from_secs(limits.default_timeout_seconds));
    let process = session.spawn(&call.origin, action, confinement, Io::Pipes { stdin: false }, Vec::new()).await?;
    collect(call, process, timeout.min(Duration::from_secs(limits.max_timeout_seconds)), capacity).await
}

/// Reads a process until it exits, not until its pipes close. A time-out or a cancel kills its whole tree.
pub async fn collect(call: &LiveCall, mut process: Process, timeout: Duration, capacity: usize) -> Result<Ran> {
    let started = Instant::now();
    let mut stdout = Reader::new(call, OutputStream::Stdout, process.child.stdout.take(), capacity);
    let mut stderr = Reader::new(call, OutputStream::Stderr, process.child.stderr.take(), capacity);
    let control = process.child.control();
    let mut stop = pin!(async {
        tokio::select! {
            () = call.elapse(timeout) => Outcome::TimedOut,
            () = call.cancel.cancelled() => Outcome::Cancelled,
        }
    });
    let mut stopped = None;
    let exit = loop {
        tokio::select! {
            () = stdout.read() => {}
            () = stderr.read() => {}
            outcome = &mut stop, if stopped.is_none() => {
                stopped = Some(outcome);
                control.kill_tree();
            }
            exit = process.wait() => break exit,
        }
    };
    let duration = started.elapsed();
    let exit = match exit {
        // Deleting a session cancels its calls and closes its cell, in no fixed order.
        Err(_) if call.cancel.is_cancelled() => None,
        exit => Some(exit?),
    };
    let remain = exit.as_ref().is_some_and(|exit| exit.processes_remain);
    stdout.finish(remain);
    stderr.finish(remain);
    let mut notes = Vec::new();
    let outcome = match (stopped, exit) {
        (None, Some(exit)) => outcome_of(exit, |text| stderr.push(text.as_bytes()), &mut notes),
        (stopped, _) => stopped.unwrap_or(Outcome::Cancelled),
    };
    Ok(Ran { run: CommandRun { stdout: stdout.kept.finish(), stderr: stderr.kept.finish(), outcome, duration }, notes })
}

/// `complain` takes what a shell would have printed had the program not started.
pub fn outcome_of(exit: Exit, complain: impl FnOnce(&str), notes: &mut Vec<String>) -> Outcome {
    if exit.processes_remain {
        notes.push("A process that this command started is still running in the background.".into());
    }
    notes.extend(exit.breach.map(|breach| breach.to_string()));
    match exit.outcome {
        tollgate_sandbox::Outcome::Exited(exit_code) => Outcome::Exited { exit_code },
        tollgate_sandbox::Outcome::Signalled(signal) => Outcome::Signalled { signal },
        tollgate_sandbox::Outcome::OutOfMemory => Outcome::OutOfMemory,
        tollgate_sandbox::Outcome::NotStarted { code, reason } => {
            complain(&format!("{reason}\n"));
            Outcome::Exited { exit_code: code }
        }
    }
}

struct Reader<'a> {
    call: &'a LiveCall,
    which: OutputStream,
    /// `None` once it has ended.
    pipe: Option<Stream>,
    chunk: Vec<u8>,
    kept: CaptureBuffer,
}

impl<'a> Reader<'a> {
    fn new(call: &'a LiveCall, which: OutputStream, pipe: Option<Stream>, capacity: usize) -> Self {
        Self { call, which, pipe, chunk: Vec::with_capacity(CHUNK), kept: CaptureBuffer::new(capacity) }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.kept.push(bytes);
        self.call.output.push(self.which, bytes);
    }

    /// Takes in one chunk, and never ends once the pipe has. Cancel-safe.
    async fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else { return std::future::pending().await };
        self.chunk.clear();
        if !matches!(pipe.read_buf(&mut self.chunk).await, Ok(1..)) {
            self.pipe = None;
        }
        let chunk = std::mem::take(&mut self.chunk);
        self.push(&chunk);
        self.chunk = chunk;
    }

    fn finish(&mut self, processes_remain: bool) {
        let Some(mut pipe) = self.pipe.take() else { return };
        let (mut chunk, mut taken) = ([0; 8 << 10], 0);
        while taken < LARGEST_PIPE
            && let Ok(length @ 1..) = pipe.try_read(&mut chunk)
        {
            self.push(&chunk[..length]);
            taken += length;
        }
        if processes_remain {
            // Else they would die at their next print.
            tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
    }
}
