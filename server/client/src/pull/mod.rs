//! `tollgate pull`: applies a session's changes to the current folder.
//!
//! The diff comes from a sandbox, so it is applied to copies, and only what passes the checks is moved into place.

mod journal;
mod merge;
mod paths;
mod stage;

use std::{
    collections::{BTreeSet, HashSet},
    io::IsTerminal,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use reqwest::Method;
use tokio::signal::unix::{SignalKind, signal};
use uuid::Uuid;

use self::{journal::Journal, stage::Stage};
use crate::{
    git,
    remote_client::{Connection, Remote, confirm, print_line, visible},
    state,
};

const SECTION_START: &[u8] = b"diff --git ";
const UNCHANGED: &str = "nothing was changed";
const MOST_FILES_LISTED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    session: Uuid,
    /// Do not ask before changing an agent's own settings: .claude, .codex and .mcp.json
    #[arg(long)]
    allow_settings: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { session, allow_settings, connection }: Args) -> anyhow::Result<()> {
    let (remote, folder) = (connection.open()?, std::env::current_dir().context("the current folder")?);
    let attached = attached_folder(&remote, session).await?.and_then(|path| path.canonicalize().ok());
    ensure!(
        !attached.is_some_and(|attached| folder.starts_with(attached)),
        "nothing was changed: the session works in this folder, so its changes are already here"
    );
    let diff = fetch(&remote, session).await?;
    let journal = Journal::open(&folder)?;
    // A session's diff is always from its start, so what an earlier pull brought is taken back first.
    let identity = folder.metadata()?;
    let record = state::folder("pulls")?.join(format!("{session}-{}", identity.ino()));
    let pulled = state::read_or_empty(&record)?;

    let names = names_in(&[&pulled, &diff]).context("nothing was changed, since the session's diff is refused")?;
    let stage = Stage::new(&folder, &names, journal).context(UNCHANGED)?;
    update((&remote, session), &stage, &pulled, &diff).await.context(UNCHANGED)?;
    check(&folder, &stage, allow_settings).context(UNCHANGED)?;
    // From here a signal must not stop us half-way.
    let _ignored = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let changed = stage.install(&diff, &record)?;
    if changed.is_empty() {
        return print_line("There is nothing new to pull.");
    }
    changed.iter().try_for_each(print_line)
}

/// The folder of the server's machine that a session works in, if it is attached to one.
pub async fn attached_folder(remote: &Remote, session: Uuid) -> anyhow::Result<Option<PathBuf>> {
    Ok(remote.get(&format!("sessions/{session}")).await?["workspace"]["path"].as_str().map(PathBuf::from))
}

/// What a session has changed, as `git diff --stat` lists it.
pub async fn summary(remote: &Remote, session: Uuid) -> anyhow::Result<Option<String>> {
    let (diff, empty) = (fetch(remote, session).await?, tempfile::tempdir()?);
    let listed = git::apply(empty.path(), &["--stat"], &diff)?;
    let listed = visible(&String::from_utf8_lossy(&listed));
    // The last line has the totals.
    let lines: Vec<&str> = listed.split_inclusive('\n').collect();
    let Some((totals, files)) = lines.split_last() else { return Ok(None) };
    let gap = if files.len() > MOST_FILES_LISTED { " ...\n" } else { "" };
    Ok(Some([&files[..files.len().min(MOST_FILES_LISTED)].concat(), gap, totals].concat()))
}

/// The session's diff. The files that it lacks, which git ignores and are too large, are named on standard error.
async fn fetch(remote: &Remote, session: Uuid) -> anyhow::Result<Vec<u8>> {
    let diff = remote.bytes(remote.request(Method::GET, &format!("sessions/{session}/diff"))).await?;
    let (remarks, changes): (Vec<&[u8]>, Vec<&[u8]>) = lines(&diff).partition(|line| line.starts_with(b"#"));
    eprint!("{}", visible(&String::from_utf8_lossy(&remarks.concat())));
    Ok(changes.concat())
}

fn lines(diff: &[u8]) -> impl Iterator<Item = &[u8]> {
    diff.split_inclusive(|byte| *byte == b'\n')
}

/// Each file's part of a diff.
fn sections(diff: &[u8]) -> Vec<&[u8]> {
    let (mut sections, mut start, mut end) = (Vec::new(), 0, 0);
    for line in lines(diff) {
        if line.starts_with(SECTION_START) && end > start {
            sections.push(&diff[start..end]);
            start = end;
        }
        end += line.len();
    }
    sections.push(&diff[start..]);
    sections
}

/// The sections of `diff` that `other` does not have.
fn only_in(diff: &[u8], other: &[u8]) -> Vec<u8> {
    let shared: HashSet<&[u8]> = sections(other).into_iter().collect();
    sections(diff).into_iter().filter(|section| !shared.contains(section)).collect::<Vec<_>>().concat()
}

/// The name that each of a diff's sections leaves its file with, or removes.
fn names_by_section(options: &[&str], diff: &[u8]) -> anyhow::Result<Vec<PathBuf>> {
    let listed = git::apply(tempfile::tempdir()?.path(), &[&["--numstat", "-z"], options].concat(), diff)?;
    Ok(git::entries(&listed).filter_map(|it| it.splitn(3, |byte| *byte == b'\t').nth(2)).map(git::path).collect())
}

/// Every path that git would touch for these diffs. It lists a renamed file's old name only in reverse.
fn names_in(diffs: &[&[u8]]) -> anyhow::Result<BTreeSet<PathBuf>> {
    let mut names = BTreeSet::new();
    for diff in diffs {
        names.extend(names_by_section(&[], diff)?);
        names.extend(names_by_section(&["--reverse"], diff)?);
    }
    names.iter().try_for_each(|name| paths::check(name))?;
    Ok(names)
}

/// Changes the copies, from what was `pulled` before to what the session's `diff` has now.
async fn update(source: (&Remote, Uuid), stage: &Stage, pulled: &[u8], diff: &[u8]) -> anyhow::Result<()> {
    let apply = |options: &[&str], diff: &[u8]| git::apply(&stage.copies(), options, diff);
    let fits = |diff: &[u8]| apply(&["--check"], diff).is_ok();
    let was_taken_back = apply(&["--check", "--reverse"], pulled).is_err() && fits(pulled) && fits(diff);
    let pulled = if was_taken_back { &[] } else { pulled };
    let (outdated, new) = (only_in(pulled, diff), only_in(diff, pulled));
    let merged = merge::set_edits_aside(source, stage, &outdated, &new).await?;
    apply(&["--reverse"], &outdated)
        .and_then(|_| apply(&[], &new))
        .context("this folder differs where the session's changes go")?;
    merged.iter().try_for_each(|(name, bytes)| stage.rewrite(name, bytes))
}

/// Refuses links that lead outside, and asks before an agent's settings change.
fn check(folder: &Path, stage: &Stage, allow_settings: bool) -> anyhow::Result<()> {
    let mut settings = Vec::new();
    for change in stage.changes()? {
        if let Some(target) = change.link_target() {
            paths::check_link(&change.name, target)?;
        }
        if paths::is_setting(folder, &change.name) {
            settings.push(change.to_string());
        }
    }
    if !allow_settings && !settings.is_empty() {
        let what = visible(&settings.join("\n"));
        let what = format!("the session changed an agent's own settings, which can run programs here:\n{what}");
        ensure!(std::io::stdin().is_terminal(), "{what}\nRead them in the console, then give --allow-settings");
        ensure!(confirm(&format!("Take care: {what}\nPull them too?"))?, "you declined");
    }
    Ok(())
}
