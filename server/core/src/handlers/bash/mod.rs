//! Anthropic's `bash`: one shell for the whole session, as far as the model can tell.
//!
//! Each command gets a new process, with the last one's state. So it can run in whichever view it was cleared for, a
//! time-out or an `exit` loses nothing, and the shell outlasts a suspension or a restart.

mod listing;
mod state;

use std::{
    os::unix::{ffi::OsStrExt, fs::FileExt},
    sync::Arc,
};

use serde_json::Value;
use tollgate_model::{Action, CallId, CommandAction, Confinement, Environment, Error, Footprint, Question, Result};
use tollgate_sandbox::Io;
use tollgate_tools::{FunctionCallError, Outcome, ToolOutput, args};

use self::state::{DEFINITIONS, ShellState};
use super::{
    Activity, BuiltInHandler, Cleared, HandlerError, SessionContext, ToolInvocation,
    command::{self, Ran, Request},
    patch,
};
use crate::worker::memory_file;

/// The script that reads a command from a descriptor and runs it. In the arguments, a `pkill -f` in the command would
/// match its own shell. The script is one line, so that errors name the command's own lines.
const LOADER: &str = concat!(
    r"exec 254>&4 4>&-; shopt -s expand_aliases; { declare -p; printf '\0'; ulimit -Sa; umask -p; printf '\0'; } >&254; ",
    r#"IFS= read -rd '' -u3 __tollgate; eval "$__tollgate"; builtin eval "$__tollgate_command"; "#,
    r#"{ __tollgate_status=$?; __tollgate_leave; } 2>/dev/null; builtin exit "$__tollgate_status""#,
);
const WRAPPER: &str = include_str!("wrapper.bash");
const MOST_STATE_BYTES: u64 = 1 << 20;
/// The detail of an output that holds the state which its command left, until that is saved.
const LEFT_STATE: &str = "shell_state";

pub struct Bash;

/// The state that the latest call found. One is enough, since a session's `bash` calls run one after another.
pub(super) struct ShellSnapshot {
    call: CallId,
    state: Arc<ShellState>,
}

impl BuiltInHandler for Bash {
    fn activity(&self, arguments: &Value) -> Activity {
        command::activity(&arguments["command"])
    }

    fn uses_shell(&self) -> bool {
        true
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        let args::Bash { command: Some(text), .. } = invocation.args()? else {
            return Ok(invocation.unasked(Footprint::Outside));
        };
        let state = found_by(invocation).await?;
        let (env, command) = (state.environment(&text), vec!["bash".into(), "-c".into(), text]);
        let request = Request { command, workdir: state.cwd.clone(), env, ..Request::default() };
        Ok(match command::resolve(invocation, request).await? {
            Action::Command(action) => {
                Action::Command(CommandAction { inherited: true, unreviewed_state: state.unreviewed, ..action })
            }
            other => other,
        })
    }

    async fn handle(&self, invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
        let (session, restart) = (&invocation.session, invocation.args::<args::Bash>()?.restart);
        if restart {
            save(session, &ShellState::default()).await?;
        }
        match &cleared.action {
            Action::Patch(action) => {
                let output = patch::handle(invocation, cleared).await?;
                // A `cd` before the patch carries over like any other.
                let mut state = ShellState::clone(&*found_by(invocation).await?);
                state.cwd = Some(action.cwd.to_string_lossy().into_owned());
                save(session, &state).await?;
                Ok(output)
            }
            Action::Command(action) => {
                let mut output = run(invocation, action, &cleared.confinement).await?;
                if !session.is_rehearsal() {
                    let question = cleared.approval.as_ref().map(|approval| &approval.question);
                    self.adopt(invocation, &mut output, matches!(question, Some(Question::Command(_)))).await;
                }
                Ok(output)
            }
            _ => Ok(ToolOutput::text("tool has been restarted.")),
        }
    }

    async fn adopt(&self, invocation: &ToolInvocation, output: &mut ToolOutput, is_approved: bool) {
        if let Err(error) = keep(invocation, output.details.remove(LEFT_STATE), is_approved).await {
            output.notes.push(format!("The shell's folder and variables are as before this command: {error}"));
        }
    }
}

async fn run(invocation: &ToolInvocation, action: &CommandAction, confinement: &Confinement) -> Result<ToolOutput> {
    let (session, call) = (&invocation.session, &invocation.call);
    let before = found_by(invocation).await?;
    let text = action.command.last().map_or("", String::as_str);
    // With wider rights it gets the folder and the variables that the reviewer saw, and no more.
    let is_widened = matches!(confinement, Confinement::Widened(_));
    let (script, mut env) =
        if is_widened { (Vec::new(), action.env.clone()) } else { (before.script(), Environment::new()) };
    env.remove(DEFINITIONS);
    let fields = [WRAPPER.as_bytes(), action.cwd.as_os_str().as_bytes(), &script, text.as_bytes(), b""].join(&0);
    let (given, left) = (memory_file(&fields)?, memory_file(&[])?);
    let wrapped = CommandAction {
        command: vec!["bash".into(), "-c".into(), LOADER.into()],
        cwd: session.paths().workspace.clone(),
        env,
        ..action.clone()
    };
    let extra = vec![given.into(), left.try_clone().map_err(Error::internal)?.into()];
    let process = session.spawn(&call.origin, &wrapped, confinement, Io::Pipes { stdin: false }, extra).await?;
    let capacity = session.config().limits.result_bytes;
    let Ran { run, mut notes } = command::collect(call, process, command::timeout(session, None), capacity).await?;

    let length = left.metadata().map_err(Error::internal)?.len();
    let mut written = vec![0; length.min(MOST_STATE_BYTES) as usize];
    let after = match left.read_exact_at(&mut written, 0) {
        Ok(()) if is_widened => before.updated(&written),
        Ok(()) if matches!(confinement, Confinement::ReadOnly | Confinement::Repositories) => {
            ShellState::parse(&written).map(|left| {
                let (kept, refused) = before.after_unasked(left);
                notes.extend(refused.map(|name| {
                    format!("The shell's variables are as before this command. To keep {name}, set it with `export`.")
                }));
                kept
            })
        }
        Ok(()) => ShellState::parse(&written),
        Err(_) => None,
    };
    let after = after.map(|mut after| {
        after.unreviewed = before.unreviewed || session.is_rehearsal() && before.is_redefined_by(&after);
        after
    });
    let was_cancelled = run.outcome == Outcome::Cancelled;
    let output = ToolOutput { notes, ..ToolOutput::command(run) };
    Ok(match after {
        Some(after) if after == *before => output,
        Some(after) => output.with_detail(LEFT_STATE, serde_json::json!(after)),
        None if was_cancelled => output,
        None => output.with_note("The shell's folder and variables are as before this command."),
    })
}

/// The state that the call first found, from which each of its attempts starts.
async fn found_by(invocation: &ToolInvocation) -> Result<Arc<ShellState>> {
    let (session, call) = (&invocation.session, invocation.call.id);
    if let Some(found) = session.tools.shell.lock().as_ref().filter(|found| found.call == call) {
        return Ok(found.state.clone());
    }
    let restarts = invocation.arguments["restart"] == true;
    let stored = if restarts { Vec::new() } else { session.spool().shell_state().await.map_err(Error::internal)? };
    let state = Arc::new(ShellState::decode(stored));
    *session.tools.shell.lock() = Some(ShellSnapshot { call, state: state.clone() });
    Ok(state)
}

/// Saves the state that a command left, if that is another. An approval also covers the state that its card showed.
async fn keep(invocation: &ToolInvocation, left: Option<Value>, is_approved: bool) -> Result<()> {
    let mut state: ShellState = match left {
        Some(left) => serde_json::from_value(left).map_err(Error::internal)?,
        None if is_approved => match &*found_by(invocation).await? {
            found if found.unreviewed => found.clone(),
            _ => return Ok(()),
        },
        None => return Ok(()),
    };
    state.unreviewed &= !is_approved;
    save(&invocation.session, &state).await
}

async fn save(session: &SessionContext, state: &ShellState) -> Result<()> {
    let encoded = postcard::to_stdvec(state).map_err(Error::internal)?;
    session.save_shell_state(encoded).await
}
