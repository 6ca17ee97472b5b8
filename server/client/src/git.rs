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
    output(unconfigured(folder).args(["apply", "--whitespace=nowarn"]).args(options).stdin(input))
}

/// A file with the changes that two sides made to `base`, or `None` if they conflict or it is not text.
pub fn merge(ours: &[u8], base: &[u8], theirs: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
    if ours == theirs || base == theirs {
        return Ok(Some(ours.to_vec()));
    }
    let (folder, names) = (tempfile::tempdir()?, ["ours", "base", "theirs"]);
    for (name, bytes) in names.into_iter().zip([ours, base, theirs]) {
        std::fs::write(folder.path().join(name), bytes)?;
    }
    let merged =
        unconfigured(folder.path()).args(["merge-file", "-p"]).args(names).output().context("cannot run git")?;
    Ok(merged.status.success().then_some(merged.stdout))
}

fn unconfigured(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_DIR", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").current_dir(folder);
    git
}
