//! What every command tool shares: turning a request into an action, and running one to its end.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::Value;
use tollgate_files::Edit;
use tollgate_model::{Action, CommandAction, Confinement, Environment, OutputStream, Result};
use tollgate_policy::{InterceptedPatch, intercept_patch, is_bare_patch};
use tollgate_sandbox::{Exit, Io, normalize, why_moves_fail};
use tollgate_tools::{CommandRun, FunctionCallError, Outcome, ToolOutput, args};

use super::{Activity, Cleared, HandlerError, SessionContext, ToolInvocation, patch, pipe::Pipe};
use crate::worker::{Capture, LiveCall, SpawnedCommand};

/// A command as a tool's arguments give it.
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
    let env = invocation.session.environment();
    let shell = env.get("SHELL").and_then(|path| path.rsplit('/').next());
    vec![if shell == Some("sh") { "sh" } else { "bash" }.into(), if login { "-lc" } else { "-c" }.into(), text]
}

pub(super) fn holds_nul() -> FunctionCallError {
    FunctionCallError::RespondToModel("a command, its folder and its variables cannot contain NUL".into())
}

/// The activity of a command, given as a script or as a list of words. One that only calls `apply_patch` is an edit.
pub fn activity(command: &Value) -> Activity {
    let argv = match command {
        Value::String(script) => vec!["bash".into(), "-c".into(), script.clone()],
        words => Vec::deserialize(words).unwrap_or_default(),
    };
    if intercept_patch(&argv).is_some() { Activity::Edit } else { Activity::Command }
}

/// The action of a command. One that only calls `apply_patch` is that patch.
pub async fn resolve(invocation: &ToolInvocation, request: Request) -> Result<Action, FunctionCallError> {
    let variables = request.env.iter().flat_map(|(name, value)| [name, value]);
    if request.command.iter().chain(&request.workdir).chain(variables).any(|text| text.contains('\0')) {
        return Err(holds_nul());
    }
    invocation.session.config().limits.check_command(&request.command)?;
    let cwd = normalize(&invocation.session.paths().workspace.join(request.workdir.unwrap_or_default()));
    if let Some(InterceptedPatch { patch, cd }) = intercept_patch(&request.command) {
        return patch::resolve(invocation, Edit::Patch(patch), normalize(&cwd.join(cd.unwrap_or_default()))).await;
    }
    if is_bare_patch(&request.command) {
        return Err(FunctionCallError::RespondToModel(
            "apply_patch verification failed: patch detected without explicit call to apply_patch. Send it to the \
             apply_patch tool"
                .into(),
        ));
    }
    let asked = request.rights.unwrap_or_default();
    let rights = super::request_permissions::rights_for(invocation, &asked, &cwd).await?;
    Ok(Action::Command(CommandAction {
        command_line: tollgate_policy::display(&request.command),
        command: request.command,
        cwd,
        env: request.env,
        interactive: request.interactive,
        inherited: false,
        unreviewed_state: false,
        tried_to_write: false,
        rights,
        asks_for_all: asked.sandbox_permissions == args::SandboxPermissions::RequireEscalated,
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
    let Action::Command(action) = &cleared.action else { return patch::handle(invocation, cleared).await };
    let capacity = invocation.session.config().limits.result_bytes;
    let Ran { run, notes } = run(invocation, action, &cleared.confinement, timeout_ms, capacity).await?;
    Ok(ToolOutput { notes, ..ToolOutput::command(run) })
}

/// A command that has ended, and what the model should know besides its output.
pub struct Ran {
    pub run: CommandRun,
    pub notes: Vec<String>,
}

/// Runs a command to its end. `capacity` is what the result keeps of each stream.
pub async fn run(
    invocation: &ToolInvocation,
    action: &CommandAction,
    confinement: &Confinement,
    timeout_ms: Option<u64>,
    capacity: usize,
) -> Result<Ran> {
    let (session, call) = (&invocation.session, &invocation.call);
    let process = session.spawn(&call.origin, action, confinement, Io::Pipes { stdin: false }, Vec::new()).await?;
    collect(call, process, timeout(session, timeout_ms), capacity).await
}

pub fn timeout(session: &SessionContext, wanted_ms: Option<u64>) -> Duration {
    let limits = &session.config().limits;
    let wanted = wanted_ms.filter(|&ms| ms > 0).map(Duration::from_millis);
    wanted
        .unwrap_or(Duration::from_secs(limits.default_timeout_seconds))
        .min(Duration::from_secs(limits.max_timeout_seconds))
}

/// Reads a process until it exits, not until its pipes close. A time-out or a cancel kills its whole tree.
pub async fn collect(call: &LiveCall, mut process: SpawnedCommand, timeout: Duration, capacity: usize) -> Result<Ran> {
    let started = Instant::now();
    let (mut stdout, mut stderr) = (Pipe::new(process.child.stdout.take()), Pipe::new(process.child.stderr.take()));
    // An earlier command of the same call must not keep others waiting while this one runs.
    call.give_up_room();
    let mut kept = [Capture::new(&call.memory, capacity), Capture::new(&call.memory, capacity)];
    let mut keep = |which: OutputStream, bytes: &[u8]| {
        kept[which as usize].push(bytes);
        call.output.push(which, bytes);
    };
    let control = process.child.control();
    let mut stop = pin!(async {
        tokio::select! {
            () = call.origin.clock.elapse(timeout) => Outcome::TimedOut,
            () = call.cancel.cancelled() => Outcome::Cancelled,
        }
    });
    let mut stopped = None;
    let exit = loop {
        tokio::select! {
            bytes = stdout.read() => keep(OutputStream::Stdout, bytes),
            bytes = stderr.read() => keep(OutputStream::Stderr, bytes),
            outcome = &mut stop, if stopped.is_none() => {
                stopped = Some(outcome);
                control.kill_tree();
            }
            exit = process.wait() => break exit,
        }
        call.output.spool.catch_up().await;
    };
    let duration = started.elapsed();
    let exit = match exit {
        // Deleting a session cancels its calls and closes its cell, in no fixed order.
        Err(_) if call.cancel.is_cancelled() => None,
        exit => Some(exit?),
    };
    let remain = exit.as_ref().is_some_and(|exit| exit.processes_remain);
    stdout.finish(remain, |bytes| keep(OutputStream::Stdout, bytes));
    stderr.finish(remain, |bytes| keep(OutputStream::Stderr, bytes));
    if let Some(exit) = &exit {
        process.recover_patch_after(exit).await;
    }
    let mut notes = Vec::new();
    let outcome = match (stopped, exit) {
        (None, Some(exit)) => {
            outcome_of(&process, exit, |text| keep(OutputStream::Stderr, text.as_bytes()), &mut notes)
        }
        (stopped, _) => stopped.unwrap_or(Outcome::Cancelled),
    };
    // JSON spells a byte with six at most. What they really take is known only once they have been read.
    call.make_room_for_output(6 * kept.iter().map(Capture::waiting_bytes).sum::<usize>()).await;
    notes.extend(kept.iter_mut().find_map(explain_failed_move));
    let [stdout, stderr] = kept.map(|mut stream| stream.settle().finish());
    call.make_room_for_output(stdout.json_bytes() + stderr.json_bytes()).await;
    Ok(Ran { run: CommandRun { stdout, stderr, outcome, duration }, notes })
}

/// A note for the model, if a command printed the error with which an old kernel refuses to move a file.
pub fn explain_failed_move(printed: &mut Capture) -> Option<String> {
    let why = why_moves_fail()?;
    String::from_utf8_lossy(&printed.settle().so_far())
        .contains("cross-device link")
        .then(|| format!("Note that {why}."))
}

/// How a command ended. `complain` takes what a shell would have printed had the program not started.
pub fn outcome_of(
    process: &SpawnedCommand,
    exit: Exit,
    complain: impl FnOnce(&str),
    notes: &mut Vec<String>,
) -> Outcome {
    if exit.processes_remain && process.is_widened {
        notes.push(
            "What this command left in the background was ended, since wider rights last only as long as the command. \
             To keep it running, start it in the foreground with exec_command."
                .into(),
        );
    } else if exit.processes_remain {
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
