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
    diff::{self, MAX_LISTED, Summary},
    entry::{Change, Changes, Entry},
    nested_repositories,
    scope::Scope,
    scratch::{Classifier, Kind},
    start,
    store::{State, Store},
    tree::Tree,
};

/// Writes a diff in git's format to the one pipe that comes with the job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Diff {
    pub scope: Scope,
    /// `None` for everything since the session began.
    pub turn: Option<String>,
    pub style: DiffStyle,
    /// The job fails before it writes anything if the bytes of more files than this were not kept.
    pub most_omitted: u64,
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

    fn run(self, fds: Vec<OwnedFd>) -> Result<Summary, JobError> {
        self.write(fds, None)
    }
}

/// The part of a [`Diff`] that is about one path.
#[derive(Debug, Serialize, Deserialize)]
pub struct DiffFile {
    pub diff: Diff,
    pub path: String,
}

impl Job for DiffFile {
    const NAME: &'static str = "effects.diff_file";
    type Output = Summary;

    fn run(self, fds: Vec<OwnedFd>) -> Result<Summary, JobError> {
        self.diff.write(fds, Some(&self.path))
    }
}

pub(crate) fn pipe_for_diff(mut fds: Vec<OwnedFd>) -> Result<File, JobError> {
    fds.pop().map(File::from).ok_or_else(|| JobError::new(JobErrorKind::Invalid, "a diff needs a pipe"))
}

impl Diff {
    fn write(self, fds: Vec<OwnedFd>, only: Option<&str>) -> Result<Summary, JobError> {
        let pipe = pipe_for_diff(fds)?;
        // The store is let go before the first write, so that a slow reader holds up no call.
        let (changes, offsets, pack) = Store::with(&self.scope, |store| {
            let mut changes = changes_for_diff(store, &self.scope, self.turn.as_deref(), self.style)?;
            changes.retain(|path, _| only.is_none_or(|only| path.to_string() == only));
            if diff::unkept(&changes, &store.state.stored).len() as u64 > self.most_omitted {
                return Err(JobError::new(JobErrorKind::Conflict, "the workspace is changing; ask for the diff again"));
            }
            let contents =
                changes.values().flat_map(|change| change.old.iter().chain(&change.new)).filter_map(Entry::content);
            let offsets: HashMap<_, _> = contents.filter_map(|it| Some((it, *store.state.stored.get(&it)?))).collect();
            Ok((changes, offsets, store.pack.clone()))
        })?;
        let mut out = BufWriter::with_capacity(64 << 10, pipe);
        let load = |_: diff::Side, _: &_, content| offsets.get(&content).map(|at| pack.read(*at, content)).transpose();
        let mut summary = Summary::default();
        diff::write(&changes, "", self.style, load, &mut out, &mut summary)
            .and_then(|()| out.flush())
            .map_err(|error| JobError::io("cannot write the diff", &error))?;
        Ok(summary)
    }
}

/// The changes of one turn, or of the whole session, up to now.
///
/// Neither has anything of a `.git`, which `git apply` refuses. A turn's include the scratch of others that it
/// destroyed. The session's have no scratch, so that they apply to a clean checkout.
fn changes_for_diff(
    store: &mut Store,
    scope: &Scope,
    turn: Option<&str>,
    style: DiffStyle,
) -> Result<Changes, JobError> {
    checkpoint::refresh(store, scope)?;
    if turn.is_none() && style == DiffStyle::Patch {
        start::keep_unignored(store, scope)?;
    }
    let mut changes = match turn {
        Some(turn) => store.state.history.of_turn(turn)?.changes,
        None => store.state.history.since_start(),
    };
    changes.retain(|path, _| path.git_folder().is_none());
    if turn.is_none() {
        let tree = open_workspace(scope)?;
        let classifier = Classifier::new(scope, store, &tree, None)?;
        changes.retain(|path, change| {
            let is_source = |entry: &Entry| match classifier.kind(path, entry.is_folder()) {
                Kind::Vendored => change.old.is_some(),
                kind => !kind.is_scratch(),
            };
            store.state.kept.contains(path) || change.old.iter().chain(&change.new).any(is_source)
        });
        if style == DiffStyle::Patch {
            start_from_clone(&mut changes, &store.state, &classifier);
        }
    }
    Ok(changes)
}

/// A clone lacks the ignored files that the workspace came with. So a patch cannot change or remove one, and must add
/// each that git no longer ignores.
fn start_from_clone(changes: &mut Changes, state: &State, classifier: &Classifier) {
    for path in &state.missing_from_clones {
        changes.remove(path);
        if let Some(entry) = state.index.entry(path).filter(|entry| entry.is_folder() || !classifier.is_ignored(path)) {
            changes.insert(path.clone(), Change { old: None, new: Some(entry.clone()) });
        }
    }
}

fn open_workspace(scope: &Scope) -> Result<Tree, JobError> {
    Tree::open(&scope.workspace).map_err(|error| JobError::io("cannot read the workspace", &error))
}

/// Finds the files that a [`Diff`] would leave out because their bytes were not kept.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListOmitted {
    pub scope: Scope,
    pub turn: Option<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omitted {
    pub total: u64,
    /// The first thousand of those that git does not ignore.
    pub sources: Vec<String>,
}

impl Job for ListOmitted {
    const NAME: &'static str = "effects.list_omitted";
    type Output = Omitted;

    fn run(self, _: Vec<OwnedFd>) -> Result<Omitted, JobError> {
        Store::with(&self.scope, |store| {
            let changes = changes_for_diff(store, &self.scope, self.turn.as_deref(), DiffStyle::Patch)?;
            let (unkept, tree) = (diff::unkept(&changes, &store.state.stored), open_workspace(&self.scope)?);
            let classifier = Classifier::new(&self.scope, store, &tree, None)?;
            let sources = unkept.iter().filter(|path| !classifier.is_ignored(path)).take(MAX_LISTED);
            Ok(Omitted { total: unkept.len() as u64, sources: sources.map(ToString::to_string).collect() })
        })
    }
}

/// The first thousand of the paths that have changed since a turn, and how many there are.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListLater {
    pub scope: Scope,
    pub turn: String,
}

impl Job for ListLater {
    const NAME: &'static str = "effects.list_later";
    type Output = (Vec<String>, u64);

    fn run(self, _: Vec<OwnedFd>) -> Result<Self::Output, JobError> {
        Store::with(&self.scope, |store| {
            checkpoint::refresh(store, &self.scope)?;
            let later = store.state.history.since(&self.turn);
            Ok((later.keys().take(MAX_LISTED).map(ToString::to_string).collect(), later.len() as u64))
        })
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
            let (mut turns, tree) = (Vec::new(), open_workspace(&self.scope)?);
            for turn in store.state.history.turns() {
                let mut changes = store.state.history.of_turn(turn)?.changes;
                nested_repositories::keep_undoable(&mut changes, store.state.destroyed.get(turn), &tree);
                if !changes.is_empty() {
                    turns.push(TurnSummary { turn_id: turn.to_owned(), files: diff::summarise(&changes).total });
                }
            }
            Ok(turns)
        })
    }
}
