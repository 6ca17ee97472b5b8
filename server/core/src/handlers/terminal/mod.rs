//! `exec_command` and `write_stdin`: processes that outlive a call.

mod running;

use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tollgate_model::{Action, CommandAction, Error, Footprint};
use tollgate_policy::ExecApprovalRequirement;
use tollgate_sandbox::Io;
use tollgate_tools::{FunctionCallError, Outcome, Reply, ToolOutput, args};
use utoipa::ToSchema;

use self::running::{INTERRUPT, Running};
use super::{
    Activity, BuiltInHandler, Cleared, HandlerError, ToolInvocation,
    command::{self, Request},
    patch,
};
use crate::worker::LiveCall;

const IDS: RangeInclusive<u32> = 1000..=99_999;
/// How many ended processes still answer a late write with their status.
const MOST_ENDED: usize = 32;

pub struct ExecCommand;
pub struct WriteStdin;

/// A session's processes, oldest first.
#[derive(Default)]
pub(super) struct Terminals {
    /// Counts the live processes.
    live: Mutex<TaskTracker>,
    processes: Mutex<VecDeque<(u32, Arc<Running>)>>,
}

impl Terminals {
    /// Counts one more live process, unless there are `most` already.
    fn admit(&self, most: usize) -> Option<TaskTrackerToken> {
        let live = self.live.lock();
        (live.len() < most.min(IDS.count() / 2)).then(|| live.token())
    }

    /// Gives a process an id. It is random, so that one from before a restart is unlikely to name another process.
    fn add(&self, process: Arc<Running>) -> u32 {
        let mut processes = self.processes.lock();
        while processes.iter().filter(|(_, known)| known.has_ended()).count() > MOST_ENDED
            && let Some(oldest) = processes.iter().position(|(_, known)| known.has_ended())
        {
            processes.remove(oldest);
        }
        loop {
            let id = rand::random_range(IDS);
            if processes.iter().all(|(known, _)| *known != id) {
                processes.push_back((id, process));
                return id;
            }
        }
    }

    fn get(&self, id: u32) -> Option<Arc<Running>> {
        self.processes.lock().iter().find(|(known, _)| *known == id).map(|(_, process)| process.clone())
    }

    /// Waits until the process ends, or has had unread output for `linger`, or `timeout` ends. It takes no output.
    pub async fn watch(
        &self,
        id: u32,
        linger: Duration,
        timeout: impl Future<Output = ()>,
    ) -> tollgate_model::Result<TerminalState> {
        let running = self.get(id).ok_or_else(|| Error::no_such("terminal", id))?;
        tokio::select! {
            () = running.has_news(linger) => {}
            () = timeout => {}
        }
        Ok(TerminalState { ended: running.has_ended(), unread_bytes: running.unread_bytes() })
    }

    pub async fn kill(&self, id: u32) -> tollgate_model::Result<()> {
        let running = self.get(id).ok_or_else(|| Error::no_such("terminal", id))?;
        if !running.has_ended() {
            running.kill().await;
        }
        Ok(())
    }
}

/// A process that `exec_command` left running.
#[derive(Serialize, ToSchema)]
pub struct TerminalState {
    ended: bool,
    /// How much it has printed that the next `write_stdin` will return.
    unread_bytes: usize,
}

/// When a call yields. The shortest wait is there to keep a model from spinning, so a program has none.
fn deadline(
    call: &LiveCall,
    started: Instant,
    wanted_ms: u64,
    allowed_ms: RangeInclusive<u64>,
) -> tokio::time::Instant {
    let shortest = if call.request.reply == Reply::Program { 0 } else { *allowed_ms.start() };
    (started + Duration::from_millis(wanted_ms.clamp(shortest, *allowed_ms.end()))).into()
}

impl BuiltInHandler for ExecCommand {
    fn activity(&self, arguments: &Value) -> Activity {
        command::activity(&arguments["cmd"])
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        let args::ExecCommand { cmd, workdir, shell, login, tty, stdin, rights, .. } = invocation.args()?;
        let mut command = command::script(invocation, cmd, login.unwrap_or(false));
        if let Some(shell) = shell.filter(|shell| !shell.is_empty()) {
            command[0] = shell;
        }
        let request =
            Request { command, workdir, rights: Some(rights), interactive: tty || stdin, ..Request::default() };
        command::resolve(invocation, request).await
    }

    async fn handle(&self, invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
        let Action::Command(action) = &cleared.action else { return patch::handle(invocation, cleared).await };
        let args::ExecCommand { tty, stdin, yield_time_ms, .. } = invocation.args()?;
        let (session, call) = (&invocation.session, &invocation.call);
        let table = &session.tools.terminals;
        let permit = table.admit(session.config().limits.terminals_per_session).ok_or_else(|| {
            let live: Vec<u32> =
                table.processes.lock().iter().filter(|(_, it)| !it.has_ended()).map(|(id, _)| *id).collect();
            Error::TooMany(format!(
                "exec_command failed: too many processes are running (limits.terminals_per_session). End one of the \
                 session IDs {live:?}, for example by sending it \\u0003."
            ))
        })?;
        let io = if tty { Io::Terminal { rows: 24, columns: 80 } } else { Io::Merged { stdin } };
        let process = session.spawn(&call.origin, action, &cleared.confinement, io, Vec::new()).await?;
        let started = Instant::now();
        let running = Running::start(session, call, action, cleared, process, tty, permit);

        // A program yields early only to pass output on, which would cut short a rehearsal that has none to pass.
        let yield_time_ms = yield_time_ms.filter(|_| !(session.is_rehearsal() && call.request.reply == Reply::Program));
        let yielded = running.ends_by(deadline(call, started, yield_time_ms.unwrap_or(10_000), 250..=30_000));
        if call.cancel.run_until_cancelled(yielded).await.is_none() {
            // The model will never learn its id.
            running.kill().await;
            return Ok(running.report(call, Outcome::Cancelled, started));
        }
        // A rehearsal's process is ended with its cell.
        let session_id = if running.has_ended() || session.is_rehearsal() { 0 } else { table.add(running.clone()) };
        if session_id != 0 {
            session.record_end_of(call, running.clone().end());
        }
        Ok(running.report(call, Outcome::Running { session_id }, started))
    }
}

impl BuiltInHandler for WriteStdin {
    fn activity(&self, arguments: &Value) -> Activity {
        let id = arguments["session_id"].as_f64().unwrap_or_default() as u64;
        let is_poll = arguments["chars"].as_str().is_none_or(str::is_empty) && arguments["close_stdin"] != true;
        if is_poll { Activity::Poll(id) } else { Activity::Input(id) }
    }

    fn continued_command(&self, invocation: &ToolInvocation) -> Option<Arc<CommandAction>> {
        let id = invocation.args::<args::WriteStdin>().ok()?.session_id;
        Some(invocation.session.tools.terminals.get(id)?.action.clone())
    }

    /// The command's approval covers what is typed into it, unless it also widened the command's rights.
    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        let args::WriteStdin { session_id, chars, close_stdin, .. } = invocation.args()?;
        let has_text = !(chars.is_empty() || chars == INTERRUPT);
        if let Some(running) =
            invocation.session.tools.terminals.get(session_id).filter(|it| has_text && !it.has_ended())
            && invocation.session.policy().await?.is_exceeded_by(&running.origin)
        {
            let why = "write_stdin failed: this process has rights that the operator has since taken away, so it takes \
                       no more input; start a new one";
            return Err(FunctionCallError::Rejected(why.into()));
        }
        let footprint = if has_text || close_stdin { Footprint::Workspace } else { Footprint::Outside };
        let mut tool = invocation.tool_action(footprint);
        if let Some(running) = invocation.session.tools.terminals.get(session_id)
            && has_text
            && running.is_widened
            && !running.has_ended()
        {
            tool.arguments["command_line"] = running.origin.command_line.lock().as_str().into();
            let reason = "it types into a process that has wider rights than the session".into();
            tool.requirement = ExecApprovalRequirement::NeedsApproval { reason };
        }
        Ok(Action::Tool(tool))
    }

    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        let args::WriteStdin { session_id, chars, close_stdin, yield_time_ms } = invocation.args()?;
        let (session, call, started) = (&invocation.session, &invocation.call, Instant::now());
        let unknown = || Error::NotFound(format!("write_stdin failed: Unknown process id {session_id}"));
        let running = session.tools.terminals.get(session_id).ok_or_else(unknown)?;
        let is_poll = chars.is_empty() && !close_stdin;
        let until =
            deadline(call, started, yield_time_ms.unwrap_or(0), if is_poll { 5000..=300_000 } else { 250..=30_000 });

        running.attend(call);
        let notes = if is_poll { Vec::new() } else { running.write(session, &chars, close_stdin).await? };
        running.ends_by(until).await;
        let output = running.report(call, Outcome::Running { session_id }, started);
        Ok(notes.into_iter().fold(output, ToolOutput::with_note))
    }
}
