//! One process that outlives its call: a task reads it all the time, and calls collect what has gathered.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, sync::Notify};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};
use tollgate_model::{CommandAction, DeciderKind, OutputStream};
use tollgate_policy::{Script, TypedInput};
use tollgate_sandbox::{Control, Stream};
use tollgate_tools::{Captured, CommandRun, FunctionCallError, Outcome, ToolOutput};

use crate::{
    handlers::{
        Cleared, SessionContext,
        command::{explain_failed_move, outcome_of},
        pipe::Pipe,
    },
    worker::{Capture, LiveCall, Origin, SpawnedCommand, Spool},
};

pub(super) const INTERRUPT: &str = "\u{3}";
const END_OF_INPUT: &str = "\u{4}";
/// What Linux keeps of a line while a terminal is reading line by line.
const LONGEST_LINE: usize = 4095;
/// How long a write waits for a process that has stopped reading.
const STALL: Duration = Duration::from_secs(5);
/// The pause between reads of output that nobody waits for and that is being dropped, so that `yes` costs little.
const FLOOD_PAUSE: Duration = Duration::from_millis(1);

/// A process that `exec_command` started.
pub(super) struct Running {
    pub action: Arc<CommandAction>,
    pub is_widened: bool,
    tty: bool,
    control: Control,
    pub origin: Arc<Origin>,
    input: tokio::sync::Mutex<Input>,
    state: Mutex<State>,
    printed: Notify,
    ended: CancellationToken,
}

struct Input {
    stream: Option<Stream>,
    /// What has been typed, if the process is a shell, since rules hold for that too.
    typed: Option<TypedInput>,
}

struct State {
    unread: Capture,
    unread_bytes: usize,
    /// The calls whose live output follows the process's.
    attending: Vec<Weak<LiveCall>>,
    outcome: Option<Outcome>,
    notes: Vec<String>,
}

impl Running {
    pub fn start(
        session: &SessionContext,
        call: &Arc<LiveCall>,
        action: &CommandAction,
        cleared: &Cleared,
        mut process: SpawnedCommand,
        tty: bool,
        permit: TaskTrackerToken,
    ) -> Arc<Self> {
        let capacity = session.config().limits.result_bytes;
        let is_approved = matches!(cleared.by.kind, DeciderKind::Reviewer | DeciderKind::Grant);
        let is_shell = action.interactive && Script::parse(&action.command).reads_commands();
        let typed = is_shell.then(|| TypedInput::new(is_approved));
        let unread = Capture::new(&call.memory, capacity);
        let running = Arc::new(Self {
            is_widened: process.is_widened,
            action: Arc::new(action.clone()),
            tty,
            control: process.child.control(),
            origin: process.origin.clone(),
            input: Input { stream: process.child.stdin.take(), typed }.into(),
            state: State {
                unread,
                unread_bytes: 0,
                attending: vec![Arc::downgrade(call)],
                outcome: None,
                notes: Vec::new(),
            }
            .into(),
            printed: Notify::new(),
            ended: CancellationToken::new(),
        });
        let (spool, session_ended) = (session.spool().clone(), session.ended());
        tokio::spawn(running.clone().follow(process, capacity, spool, session_ended, permit));
        running
    }

    async fn follow(
        self: Arc<Self>,
        mut process: SpawnedCommand,
        capacity: usize,
        spool: Arc<Spool>,
        session_ended: CancellationToken,
        permit: TaskTrackerToken,
    ) {
        let mut pipe = Pipe::new(process.child.stdout.take());
        let exit = loop {
            tokio::select! {
                bytes = pipe.read() => {
                    if self.gather(bytes).is_some_and(|unattended| unattended > capacity) {
                        tokio::time::sleep(FLOOD_PAUSE).await;
                    }
                    spool.catch_up().await;
                }
                exit = process.wait() => break exit.ok(),
                () = session_ended.cancelled() => break None,
            }
        };
        pipe.finish(exit.as_ref().is_some_and(|exit| exit.processes_remain), |bytes| _ = self.gather(bytes));
        let mut notes = Vec::new();
        let outcome = match exit {
            Some(exit) => {
                process.recover_patch_after(&exit).await;
                outcome_of(&process, exit, |text| _ = self.gather(text.as_bytes()), &mut notes)
            }
            None => {
                notes.push("The process ended with its sandbox.".into());
                Outcome::Signalled { signal: Signal::SIGKILL as i32 }
            }
        };
        drop((process, permit));
        {
            let mut state = self.state.lock();
            notes.extend(explain_failed_move(&mut state.unread));
            (state.outcome, state.notes) = (Some(outcome), notes);
        }
        self.ended.cancel();
        self.input.lock().await.stream = None;
    }

    /// Takes in more output. Returns how much is unread, if no call is following it.
    fn gather(&self, bytes: &[u8]) -> Option<usize> {
        let mut state = self.state.lock();
        state.unread.push(bytes);
        state.unread_bytes = state.unread_bytes.saturating_add(bytes.len());
        self.printed.notify_waiters();
        state.attending.retain(|call| {
            let Some(call) = call.upgrade() else { return false };
            call.output.push(OutputStream::Stdout, bytes);
            true
        });
        state.attending.is_empty().then_some(state.unread_bytes)
    }

    /// Makes what is unread, and what follows it, `call`'s live output.
    pub fn attend(&self, call: &Arc<LiveCall>) {
        let mut state = self.state.lock();
        call.output.push(OutputStream::Stdout, &state.unread.settle().so_far());
        state.attending.push(Arc::downgrade(call));
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub fn unread_bytes(&self) -> usize {
        self.state.lock().unread_bytes
    }

    /// Resolves when the process ends, or `linger` after there is output to read.
    pub async fn has_news(&self, linger: Duration) {
        let has_output = async {
            let printed = self.printed.notified();
            if self.unread_bytes() == 0 {
                printed.await;
            }
            tokio::time::sleep(linger).await;
        };
        self.ended.run_until_cancelled(has_output).await;
    }

    /// Waits for its end, and says how that came.
    pub async fn end(self: Arc<Self>) -> Option<Outcome> {
        self.ended.cancelled().await;
        self.state.lock().outcome
    }

    pub async fn ends_by(&self, deadline: tokio::time::Instant) {
        let _ = tokio::time::timeout_at(deadline, self.ended.cancelled()).await;
    }

    pub async fn kill(&self) {
        self.control.kill_tree();
        self.ended.cancelled().await;
    }

    /// The output since the last report. A process that has ended gives its own outcome, unless it was cancelled.
    pub fn report(&self, call: &Arc<LiveCall>, otherwise: Outcome, started: Instant) -> ToolOutput {
        let mut state = self.state.lock();
        let has_ended = state.outcome.is_some();
        let unread = state.unread.settle();
        let stdout = if has_ended { unread.finish() } else { unread.drain() };
        state.unread_bytes = 0;
        state.attending.retain(|other| other.upgrade().is_some_and(|other| !Arc::ptr_eq(&other, call)));
        self.origin.pass_notes_to(&call.origin);
        let outcome = state.outcome.filter(|_| otherwise != Outcome::Cancelled).unwrap_or(otherwise);
        let run = CommandRun { stdout, stderr: Captured::default(), outcome, duration: started.elapsed() };
        ToolOutput { notes: std::mem::take(&mut state.notes), ..ToolOutput::command(run) }
    }

    /// Types into the process. Returns notes for the model on whatever did not arrive.
    pub async fn write(
        &self,
        session: &SessionContext,
        chars: &str,
        close: bool,
    ) -> Result<Vec<String>, FunctionCallError> {
        let input = &mut *self.input.lock().await;
        if self.has_ended() {
            return Ok(vec!["The process had already ended, so nothing was written.".into()]);
        }
        if !self.tty && chars == INTERRUPT {
            self.control.signal(Signal::SIGINT as i32);
            return Ok(Vec::new());
        }
        let Some(stream) = &mut input.stream else {
            return Err(FunctionCallError::RespondToModel(
                "write_stdin failed: stdin is closed for this session; rerun exec_command with tty=true to keep stdin open"
                    .into(),
            ));
        };
        if let Some(typed) = &mut input.typed {
            let snapshot = session.policy_snapshot().await?;
            let rules = snapshot.rules();
            typed.feed(chars, &rules).map_err(FunctionCallError::Rejected)?;
            // The end of the input also ends its last line.
            typed.feed(if close { "\n" } else { "" }, &rules).map_err(FunctionCallError::Rejected)?;
            self.origin.pushes.set_typed(typed.push(), chars.contains("push"));
        }
        let mut notes = Vec::new();
        if self.tty && chars.split(['\n', '\r']).any(|line| line.len() > LONGEST_LINE) {
            notes.push(format!(
                "Warning: a terminal that reads by line drops all but the first {LONGEST_LINE} bytes of each. \
                 For longer lines, start the command with stdin=true in place of tty=true."
            ));
        }
        let written = self.send(stream, chars).await;
        if written < chars.len() {
            notes.push(format!("Only the first {written} of {} bytes were written: it is not reading.", chars.len()));
        } else if close && self.tty {
            // After an unfinished line, the first only hands that line over.
            let open_line = !chars.is_empty() && !chars.ends_with(['\n', '\r']);
            self.send(stream, &END_OF_INPUT.repeat(1 + usize::from(open_line))).await;
        } else if close {
            input.stream = None;
        }
        Ok(notes)
    }

    async fn send(&self, stream: &mut Stream, text: &str) -> usize {
        let mut rest = text.as_bytes();
        while !rest.is_empty()
            && let Some(Ok(Ok(length @ 1..))) =
                self.ended.run_until_cancelled(tokio::time::timeout(STALL, stream.write(rest))).await
        {
            rest = &rest[length..];
        }
        text.len() - rest.len()
    }
}
