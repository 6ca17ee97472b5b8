//! The stand-alone `apply_patch` command, for scripts in which the call cannot be intercepted.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use crate::{ApplyError, Patch, PatchError, Plan, Transaction};

/// The command's journal folder, under `HOME`.
pub const COMMAND_JOURNAL: &str = ".cache/tollgate/journal";
const MAX_PATCH_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("Usage: apply_patch 'PATCH'\n       apply_patch < FILE")]
    Usage,
    #[error("{}", wording(.0))]
    Patch(#[from] PatchError),
    #[error("{0}\nNo files were modified.")]
    Apply(#[from] ApplyError),
    #[error("apply_patch: {0}")]
    Io(#[from] io::Error),
}

/// Codex's command words syntax errors differently from its tool.
fn wording(error: &PatchError) -> String {
    match error {
        PatchError::Invalid(why) => format!("Invalid patch: {why}"),
        PatchError::InvalidHunk { line, why } => format!("Invalid patch hunk on line {line}: {why}"),
        other => other.to_string(),
    }
}

/// Applies the patch that is the only one of `args`, or else comes on standard input.
pub fn cli(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    // A closed output stream does not change what happened to the files.
    match run(args.into_iter()) {
        Ok(summary) => {
            let _ = io::stdout().write_all(summary.as_bytes());
            ExitCode::SUCCESS
        }
        Err(failure) => {
            let _ = writeln!(io::stderr(), "{failure}");
            ExitCode::from(if matches!(failure, Failure::Usage) { 2 } else { 1 })
        }
    }
}

fn run(mut args: impl Iterator<Item = OsString>) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    match (args.next(), args.next()) {
        (Some(patch), None) => bytes = patch.into_encoded_bytes(),
        (None, _) if !io::stdin().is_terminal() => drop(io::stdin().take(MAX_PATCH_BYTES + 1).read_to_end(&mut bytes)?),
        _ => {}
    }
    if bytes.is_empty() {
        return Err(Failure::Usage);
    } else if bytes.len() as u64 > MAX_PATCH_BYTES {
        return Err(PatchError::Invalid(format!("it is over {} MiB", MAX_PATCH_BYTES >> 20)).into());
    }
    let text = String::from_utf8(bytes).map_err(|_| PatchError::Invalid("it is not UTF-8".into()))?;
    let patch = Patch::parse(&text)?;
    let journal = std::env::home_dir().ok_or_else(|| io::Error::other("HOME is not set"))?.join(COMMAND_JOURNAL);

    let cwd = std::env::current_dir()?;
    let transaction = Transaction::begin(&journal)?;
    let mut plan = Plan::new(&cwd, &cwd);
    plan.patch(patch)?;
    let summary = plan.summary();
    plan.apply(transaction)?;
    Ok(summary)
}
