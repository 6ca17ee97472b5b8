//! Reads the history: which turns changed something, and the diff of one turn or of the whole session.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Write},
    os::fd::OwnedFd,
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError, JobErrorKind};

use crate::{
    checkpoint,
    diff::{self, Summary},
    entry::Entry,
    scope::Scope,
    store::Store,
};

/// Writes a diff in git's format to the one pipe that comes with the job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Diff {
    pub scope: Scope,
    /// `None` for everything since the session began.
    pub turn: Option<String>,
    pub style: DiffStyle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiffStyle {
    /// For `git apply`: whole, with binary files' bytes.
    Patch,
    /// For a person: binary files by size, every mode bit, and without the files that would take it past `max_bytes`.
    Review { max_bytes: u64 },
}

impl Job for Diff {
    const NAME: &'static str = "effects.diff";
    type Output = Summary;

    fn run(self, mut fds: Vec<OwnedFd>) -> Result<Summary, JobError> {
        let pipe = fds.pop().ok_or_else(|| JobError::new(JobErrorKind::Invalid, "a diff needs a pipe"))?;
        // The store is let go before the first write, so that a slow reader holds up no call.
        let (changes, offsets, pack) = Store::with(&self.scope, |store| {
            checkpoint::refresh(store, &self.scope)?;
            let changes = match &self.turn {
                Some(turn) => store.state.history.of_turn(turn)?.changes,
                None => store.state.history.since_start(),
            };
            let contents =
                changes.values().flat_map(|change| change.old.iter().chain(&change.new)).filter_map(Entry::content);
            let offsets: HashMap<_, _> = contents.filter_map(|it| Some((it, *store.state.stored.get(&it)?))).collect();
            Ok((changes, offsets, store.pack.clone()))
        })?;
        let mut out = BufWriter::with_capacity(64 << 10, File::from(pipe));
        let load = |_: diff::Side, _: &_, content| offsets.get(&content).map(|at| pack.read(*at, content)).transpose();
        let mut summary = Summary::default();
        diff::write(&changes, "", self.style, load, &mut out, &mut summary)
            .and_then(|()| out.flush())
            .map_err(|error| JobError::io("cannot write the diff", &error))?;
        Ok(summary)
    }
}

/// The turns within retention that changed something, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListTurns {
    pub scope: Scope,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnSummary {
    pub turn_id: String,
    /// How many paths it changed, a rename counting once.
    pub files: u64,
}

impl Job for ListTurns {
    const NAME: &'static str = "effects.list_turns";
    type Output = Vec<TurnSummary>;

    fn run(self, _: Vec<OwnedFd>) -> Result<Vec<TurnSummary>, JobError> {
        Store::with(&self.scope, |store| {
            checkpoint::refresh(store, &self.scope)?;
            let history = &store.state.history;
            let summarise = |turn: &str| {
                Ok(TurnSummary {
                    turn_id: turn.to_owned(),
                    files: diff::summarise(&history.of_turn(turn)?.changes).total,
                })
            };
            history.turns().into_iter().map(summarise).collect()
        })
    }
}
