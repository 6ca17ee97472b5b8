//! Packs, unpacks and removes the trees of a data directory.
//!
//! Commands can change those trees, so this process opens nothing in them. GNU tar does, which follows no link, and
//! keeps what layers are made of: whiteouts, extended attributes, hard links and holes.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use nix::unistd::geteuid;

/// A program that can enter every folder of ours. A command may have closed one to its owner, who can still open it as
/// root of a user namespace.
fn with_full_access(program: &str) -> Command {
    let as_root = |program: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", program]);
        command
    };
    let is_needed_and_works = !geteuid().is_root() && as_root("true").output().is_ok_and(|it| it.status.success());
    let mut command = if is_needed_and_works { as_root(program) } else { Command::new(program) };
    command.env_remove("TAR_OPTIONS").env("LC_ALL", "C").current_dir("/").stdin(Stdio::null());
    command
}

/// Tar, whose complaints go to `log`.
fn tar(mode: &str, log: &File) -> io::Result<Command> {
    let mut tar = with_full_access("tar");
    tar.args([mode, "--file=-", "--numeric-owner", "--xattrs", "--xattrs-include=user.*"]).stderr(log.try_clone()?);
    Ok(tar)
}

/// What a program has written to its `log`.
pub fn complaints(mut log: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Adds one entry of a folder to an archive, with all that is in it. Returns what tar said of files that changed meanwhile.
///
/// Each entry has a run of its own. Given several names, tar remembers the inode of every file. A new file that gets the
/// inode of a removed one is then stored as a link to that, and so is restored with the other's content.
pub fn pack(folder: &Path, entry: &Path, archive: &mut impl Write) -> anyhow::Result<String> {
    pack_with("--recursion", folder, entry, archive)
}

/// Like [`pack`], but leaves out what is in the entry.
pub fn pack_empty(folder: &Path, entry: &Path, archive: &mut impl Write) -> anyhow::Result<String> {
    pack_with("--no-recursion", folder, entry, archive)
}

fn pack_with(recursion: &str, folder: &Path, entry: &Path, archive: &mut impl Write) -> anyhow::Result<String> {
    let log = tempfile::tempfile()?;
    let mut tar = tar("--create", &log)?;
    // By name, a log of checkpoints is read before the pack that it refers to.
    tar.args(["--format=posix", "--pax-option=delete=atime,delete=ctime", "--sparse", "--sort=name"]);
    tar.args(["--warning=no-file-ignored", recursion, "--directory"]).arg(folder).arg(Path::new(".").join(entry));
    let mut tar = tar.stdout(Stdio::piped()).spawn().context("cannot run tar")?;
    let copied = io::copy(&mut tar.stdout.take().context("tar has no output")?, archive);
    let (status, said) = (tar.wait()?, complaints(log)?);
    copied.context("cannot write the backup")?;
    // It ends with 1 if files changed or vanished while it read them, and with 2 if the entry itself has vanished.
    let has_vanished = folder.join(entry).symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
    let is_whole = matches!(status.code(), Some(0 | 1)) || (status.code() == Some(2) && has_vanished);
    ensure!(is_whole, "tar failed: {}", said.trim());
    Ok(said)
}

/// Unpacks an archive into an empty folder. Returns what tar said of paths that are too long for it to make.
pub fn unpack(archive: &mut impl Read, folder: &Path) -> anyhow::Result<String> {
    let log = tempfile::tempfile()?;
    let mut tar = tar("--extract", &log)?;
    tar.args(["--preserve-permissions", "--warning=no-timestamp", "--directory"]).arg(folder);
    // With this it reads on past the end of each entry's archive, to where the checksum of the whole is.
    tar.arg("--ignore-zeros").arg(if geteuid().is_root() { "--same-owner" } else { "--no-same-owner" });
    let mut tar = tar.stdin(Stdio::piped()).spawn().context("cannot run tar")?;
    let copied = io::copy(archive, &mut tar.stdin.take().context("tar has no input")?);
    let (status, said) = (tar.wait()?, complaints(log)?);
    if let Err(error) = copied
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(error).context("the backup is damaged or cut short");
    }
    // One session's endless nest of folders must not cost all the others their restore.
    let too_long: Vec<_> = said.lines().filter(|line| line.ends_with(": File name too long")).collect();
    let has_no_other_error = !too_long.is_empty() && said.lines().count() == too_long.len() + 1;
    ensure!(status.success() || has_no_other_error, "tar failed: {}", said.trim());
    Ok(too_long.join("\n"))
}

/// Removes a tree, if it is there.
pub fn remove(folder: &Path) -> anyhow::Result<()> {
    if folder.exists() {
        let output = with_full_access("rm").args(["-rf", "--"]).arg(folder).output().context("cannot run rm")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(())
}

/// Tells the operator what tar said, if it said anything.
pub fn warn(heading: &str, said: &str) {
    const SHOWN_LINES: usize = 10;
    const SHOWN_CHARACTERS: usize = 300;
    if !said.is_empty() {
        eprintln!("{heading} ({} in all):", said.lines().count());
        for line in said.lines().take(SHOWN_LINES) {
            eprintln!("  {}", line.chars().take(SHOWN_CHARACTERS).collect::<String>());
        }
    }
}
