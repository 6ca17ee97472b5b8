//! The framings of a command's output that models are trained on.

use serde_json::{Value, json};

use super::truncate::{self, Joined};
use crate::naming::short_digest;
use crate::output::with_line;
use crate::{CommandRun, Outcome, OutputBody, PatchForm, Reply, ToolCall, ToolOutput, ToolSettings};

/// The text that surrounds a command's output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// `{"output": ..., "metadata": ...}`
    Json,
    /// `Exit code: ...`
    Text,
    /// `Chunk ID: ...`, for processes that may outlive the call.
    Unified,
    /// The output alone, and the exit code if it is not zero.
    Bare,
    /// The output alone.
    None,
}

impl Framing {
    pub fn of(call: &ToolCall, settings: &ToolSettings) -> Self {
        match (call.name.as_str(), call.reply) {
            (_, Reply::Program) => Self::None,
            ("exec_command" | "write_stdin", _) => Self::Unified,
            (_, Reply::ApplyPatch | Reply::Nested) | ("apply_patch", Reply::Mcp) => Self::Bare,
            ("shell_command" | "shell_call", _) | ("shell", Reply::Mcp) => Self::Text,
            ("shell" | "container.exec" | "local_shell" | "apply_patch", _) => {
                let is_freeform = settings.apply_patch == PatchForm::Freeform || call.reply == Reply::Custom;
                if is_freeform { Self::Text } else { Self::Json }
            }
            _ => Self::Bare,
        }
    }

    /// Frames a command's output, cut to `budget` bytes. `finish` adds the notes, which go inside the frame so that
    /// JSON stays JSON.
    pub fn apply(self, call: &ToolCall, run: &CommandRun, budget: usize, finish: impl Fn(String) -> String) -> String {
        let streams = Joined(&[&run.stdout, &run.stderr]);
        let (text, was_cut) = streams.fit(budget);
        let total =
            |gap: &str| if was_cut { format!("Total output lines: {}\n{gap}", streams.lines()) } else { String::new() };
        let text = ending(run).unwrap_or_default() + &text;
        let code = run.outcome.shell_code().unwrap_or_default();
        let seconds = run.duration.as_secs_f64();
        let rounded = (seconds * 10.0).round() / 10.0;
        match self {
            Self::Json => {
                let metadata = json!({"exit_code": code, "duration_seconds": rounded});
                json!({"output": finish(total("\n") + &text), "metadata": metadata}).to_string()
            }
            Self::Text => {
                finish(format!("Exit code: {code}\nWall time: {rounded} seconds\n{}Output:\n{text}", total("")))
            }
            Self::Unified => {
                let state = match run.outcome {
                    Outcome::Running { session_id } => format!("Process running with session ID {session_id}"),
                    _ => format!("Process exited with code {code}"),
                };
                finish(format!(
                    "Chunk ID: {}\nWall time: {seconds:.4} seconds\n{state}\nOriginal token count: {}\nOutput:\n{}{text}",
                    short_digest(&call.call_id, 3),
                    streams.tokens(),
                    total("\n"),
                ))
            }
            Self::None => finish(text),
            Self::Bare if code == 0 => finish(text),
            Self::Bare => finish(with_line(text, &format!("Exit code: {code}"))),
        }
    }
}

/// The line that explains an end that the exit code alone would not.
fn ending(run: &CommandRun) -> Option<String> {
    match run.outcome {
        Outcome::Exited { .. } | Outcome::Running { .. } => None,
        Outcome::TimedOut => Some(format!("command timed out after {} milliseconds\n", run.duration.as_millis())),
        Outcome::Signalled { signal } => Some(format!("command was killed by signal {signal}\n")),
        Outcome::OutOfMemory => Some("command was killed: it went over the session's memory limit\n".to_owned()),
        Outcome::Cancelled => Some("aborted by user\n".to_owned()),
    }
}

/// The `output` of a `shell_call_output`. It has no outcome for a refusal, so that reads as a failed command.
pub(super) fn shell_entries(output: &ToolOutput, budget: usize) -> Vec<Value> {
    let OutputBody::Commands(runs) = &output.body else {
        let text = output.followed_by_notes(truncate::fit(output.body_text(), budget));
        let (stdout, stderr, code) = if output.success { (text.as_str(), "", 0) } else { ("", text.as_str(), 1) };
        return vec![json!({"stdout": stdout, "stderr": stderr, "outcome": {"type": "exit", "exit_code": code}})];
    };
    let lengths: Vec<_> = runs.iter().flat_map(|run| [run.stdout.text().len(), run.stderr.text().len()]).collect();
    let shares = truncate::share(&lengths, budget);
    let entry = |(position, (run, shares)): (usize, (&CommandRun, &[usize]))| {
        let (stdout, _) = Joined(&[&run.stdout]).fit(shares[0]);
        let (mut stderr, _) = Joined(&[&run.stderr]).fit(shares[1]);
        let outcome = if run.outcome == Outcome::TimedOut {
            json!({"type": "timeout"})
        } else {
            stderr.insert_str(0, &ending(run).unwrap_or_default());
            json!({"type": "exit", "exit_code": run.outcome.shell_code().unwrap_or_default()})
        };
        if position + 1 == runs.len() {
            stderr = output.followed_by_notes(stderr);
        }
        json!({"stdout": stdout, "stderr": stderr, "outcome": outcome})
    };
    runs.iter().zip(shares.chunks(2)).enumerate().map(entry).collect()
}

/// What a script gets from a command.
pub(super) fn script_value(output: &ToolOutput, run: &CommandRun) -> Value {
    let text = ending(run).unwrap_or_default() + &output.plain_text();
    let mut value = json!({"output": text, "wall_time_seconds": run.duration.as_secs_f64()});
    add_state(&mut value, run);
    value
}

/// Adds a command's `exit_code` or, while it runs, its `session_id`.
pub(super) fn add_state(value: &mut Value, run: &CommandRun) {
    match run.outcome {
        Outcome::Running { session_id } => value["session_id"] = json!(session_id),
        ended => value["exit_code"] = json!(ended.shell_code()),
    }
}
