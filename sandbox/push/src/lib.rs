//! Reads a pushed pack into commits and diffs, inside a cell.
//!
//! It believes nothing that the session could have written. Git only unpacks objects here, in a repository of our own.
//! An object from the session's repositories counts only if it has the hash that it was asked for by, and history and
//! diffs are worked out from the objects alone. So no ref, graft, attribute or setting has a say.

mod describe;
mod flags;
mod history;
mod messages;
mod objects;
mod quarantine;
mod reach;
mod repositories;
mod sections;
mod trees;

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufReader},
    os::fd::AsFd,
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};

use self::{
    history::History,
    objects::{Id, Objects},
    quarantine::Quarantine,
};
pub use self::{messages::*, repositories::FindRepositories};

/// The argument that makes the binary [`run`].
pub const READER_FLAG: &str = "--read-push";

/// How many tips are asked of the remote, and how many commits it is told of.
const MOST_NEGOTIATED: usize = 256;

/// The whole program. Its standard input is the pack. Its output is the diffs, and its error stream the [`Reply`].
/// Descriptor 3 holds the [`Request`], and 4 what the remote sent for [`Reply::NeedsHistory`].
pub fn run() -> ExitCode {
    let reply = start().unwrap_or_else(|error| Reply::Unreadable(format!("{error:#}")));
    match serde_json::to_writer(io::BufWriter::new(io::stderr()), &reply) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn start() -> Result<Reply> {
    let request: Request = serde_json::from_reader(BufReader::new(File::open("/proc/self/fd/3")?))?;
    let quarantine = Quarantine::new(&request)?;
    let tips: Vec<Id> = request.updates.iter().filter_map(|update| Id::parse(&update.new)).collect();
    let (sources, reader) = quarantine.find_sources(&request.roots, tips.first())?;
    let sent = match request.has_pack {
        true => quarantine.index(io::stdin().as_fd().try_clone_to_owned()?.into(), &sources)?,
        false => HashSet::new(),
    };
    if request.history == RemoteHistory::Given {
        // Without it, more commits count as new.
        let _ = quarantine.index_history(File::open("/proc/self/fd/4")?);
    }
    read(&request, &tips, &sent, History::new(Objects::new(quarantine.reader(&[])?, reader)))
}

fn read(request: &Request, tips: &[Id], sent: &HashSet<Id>, mut history: History) -> Result<Reply> {
    let advertised: HashSet<Id> = request.advertised.iter().filter_map(|(_, id)| Id::parse(id)).collect();
    let known = history.commits_among(&advertised)?;
    let peeled = tips.iter().map(|tip| history.peel(*tip)).collect::<Result<Vec<_>>>()?;
    let starts: Vec<Id> = peeled.iter().map(|tip| tip.target).filter(|id| !advertised.contains(id)).collect();
    let starts = history.commits_among(&starts)?;
    let new = history.only_in(&starts, &known)?;

    if request.history == RemoteHistory::NotAsked && !tips.is_empty() {
        let wants = unknown_tips(request, &mut history, !new.unreadable.is_empty())?;
        if !wants.is_empty() {
            let mut haves: Vec<String> = new.commits.iter().take(MOST_NEGOTIATED).map(Id::to_string).collect();
            for &id in known.iter().take(MOST_NEGOTIATED) {
                haves.extend(history.commit(id)?.map(|_| id.to_string()));
            }
            return Ok(Reply::NeedsHistory { wants, haves });
        }
    }
    if let Some(id) = new.unreadable.first() {
        bail!("commit {id} is neither in the push nor in the workspace, and the remote does not show it; fetch first");
    }
    let most = request.most_commits;
    ensure!(new.commits.len() <= most, "it has more than {most} new commits (network.max_push_commits); push fewer");
    reach::check(&mut history, tips, sent)?;
    let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    describe::describe(request, &mut history, &new.commits, &advertised, out).map(Box::new).map(Reply::Read)
}

/// The remote's branches that the workspace has not fetched, and that may hold commits which seem to be new. The
/// default branch is the likely one. `is_needed` says that the push cannot be read as it is, so that any may help.
fn unknown_tips(request: &Request, history: &mut History, is_needed: bool) -> Result<Vec<String>> {
    let mut wants = Vec::new();
    for (name, id) in &request.advertised {
        let is_default = request.default_branch.as_ref() == Some(name);
        let is_wanted = is_default || is_needed && name.starts_with("refs/heads/") && wants.len() < MOST_NEGOTIATED;
        if is_wanted && history.commit(Id::parse(id).context("the remote advertises a bad id")?)?.is_none() {
            wants.push(id.clone());
        }
    }
    Ok(wants)
}
