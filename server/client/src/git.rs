//! Runs git on the person's machine.

use std::{
    ffi::OsStr,
    io::{Seek, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

use crate::remote_client::visible;

/// What a git command printed, or else its complaint.
pub fn output(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = command.output().context("cannot run git")?;
    ensure!(output.status.success(), "{}", visible(String::from_utf8_lossy(&output.stderr).trim_end()));
    Ok(output.stdout)
}

/// The entries of a list that git printed with `-z`.
pub fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| *byte == 0).filter(|entry| !entry.is_empty())
}

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Runs `git apply` in a folder of ours. No repository or configuration counts, so no filter runs and no byte is changed.
pub fn apply(folder: &Path, options: &[&str], diff: &[u8]) -> anyhow::Result<Vec<u8>> {
    if diff.is_empty() {
        return Ok(Vec::new());
    }
    let mut input = tempfile::tempfile()?;
    input.write_all(diff)?;
    input.rewind()?;
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_DIR", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    output(git.args(["apply", "--whitespace=nowarn"]).args(options).current_dir(folder).stdin(input))
}
