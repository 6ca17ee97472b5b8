//! Takes back one turn's changes, and leaves everyone else's.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    os::fd::OwnedFd,
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};
use tollgate_patch::Transaction;

use crate::{
    checkpoint,
    diff::{self, Summary},
    entry::{Change, Changes, Entry},
    path::RelPath,
    scope::Scope,
    store::{Owner, State, Store, TurnChanges},
    tree::Tree,
    write,
};

const MAX_CONFLICTS: usize = 200;

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    pub scope: Scope,
    pub turn: String,
    /// The undo is recorded as a turn of this name, so that it can be undone too.
    pub undo_turn: String,
    /// Overwrite later edits, and pass over what cannot be restored.
    pub force: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Undone {
    Done {
        changes: Summary,
        skipped: Vec<Conflict>,
    },
    /// Nothing was changed.
    Refused(Vec<Conflict>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    pub path: String,
    pub reason: String,
}

impl Job for Undo {
    const NAME: &'static str = "effects.undo";
    type Output = Undone;

    fn run(self, _: Vec<OwnedFd>) -> Result<Undone, JobError> {
        let scope = &self.scope;
        let failed = |error| JobError::io("cannot read the workspace", &error);
        Store::with(scope, |store| {
            checkpoint::refresh(store, scope)?;
            let tree = Tree::open(&scope.workspace).map_err(failed)?;
            let turn = store.state.history.of_turn(&self.turn)?;
            let Plan { changes, overwritten, skipped, .. } = Plan::new(&store.state, &tree, turn).map_err(failed)?;
            let is_clean = overwritten.is_empty() && skipped.is_empty();
            if !is_clean && !self.force {
                return Ok(Undone::Refused(conflicts(overwritten.into_iter().chain(skipped).collect())));
            }
            if !changes.is_empty() {
                checkpoint::take(store, scope, Owner::Turn(self.undo_turn))?;
                let mut transaction = Transaction::begin(&scope.journal)?;
                write::stage(&mut transaction, &tree, &changes, |_, content| {
                    let offset = *store.state.stored.get(&content).ok_or(io::ErrorKind::NotFound)?;
                    store.pack.verify(offset, content)?;
                    store.pack.range(offset, content.size)
                })?;
                transaction.commit()?;
                checkpoint::take(store, scope, Owner::Outside)?;
            }
            Ok(Undone::Done { changes: diff::summarise(&changes), skipped: conflicts(skipped) })
        })
    }
}

type Reasons = BTreeMap<RelPath, &'static str>;

fn conflicts(reasons: Reasons) -> Vec<Conflict> {
    let conflict = |(path, reason): (RelPath, &str)| Conflict { path: path.to_string(), reason: reason.to_owned() };
    reasons.into_iter().take(MAX_CONFLICTS).map(conflict).collect()
}

/// What a forced undo would do.
struct Plan<'a> {
    state: &'a State,
    tree: &'a Tree,
    changes: Changes,
    /// Later edits that it would overwrite.
    overwritten: Reasons,
    /// Paths that it would leave as they are.
    skipped: Reasons,
}

impl<'a> Plan<'a> {
    const EDITED: &'static str = "it was changed after the turn changed it";

    fn new(state: &'a State, tree: &'a Tree, turn: TurnChanges) -> io::Result<Self> {
        let mut plan =
            Self { state, tree, changes: Changes::new(), overwritten: Reasons::new(), skipped: Reasons::new() };
        for (path, Change { old, new }) in turn.changes {
            let now = state.index.entry(&path);
            if now != old.as_ref() {
                if now != new.as_ref() || turn.shared.contains(&path) {
                    plan.overwritten.insert(path.clone(), Self::EDITED);
                }
                plan.changes.insert(path, Change { old: now.cloned(), new: old });
            }
        }
        plan.skip_unstored();
        plan.restore_parents();
        plan.clear_folders();
        plan.spare_untracked()?;
        Ok(plan)
    }

    fn skip(&mut self, path: RelPath, reason: &'static str) {
        self.changes.remove(&path);
        self.skipped.insert(path, reason);
    }

    /// A file whose bytes were not kept cannot come back, and if it was only moved it must not be lost.
    fn skip_unstored(&mut self) {
        let wanted = self.changes.values().filter_map(Change::bytes_to_write);
        let lost: HashSet<_> = wanted.filter(|content| !self.state.stored.contains_key(content)).collect();
        let is_lost =
            |entry: &Option<Entry>| entry.as_ref().and_then(Entry::content).is_some_and(|it| lost.contains(&it));
        for path in self.paths(|change| is_lost(&change.old) || is_lost(&change.new)) {
            self.skip(path, "its earlier bytes were not kept (effects.max_file_mb, effects.max_store_mb)");
        }
    }

    /// A later change may have removed a folder that a restored file belongs in, or put something in its place.
    fn restore_parents(&mut self) {
        for parent in self.paths(|change| change.new.is_some()).iter().flat_map(RelPath::parents) {
            let now = self.state.index.entry(&parent);
            if !self.changes.get(&parent).map_or(now.is_some_and(Entry::is_folder), Change::is_folder) {
                self.overwritten.insert(parent.clone(), Self::EDITED);
                self.changes.insert(parent, Change { old: now.cloned(), new: Some(Entry::Folder { mode: 0o755 }) });
            }
        }
    }

    /// A folder that must give way to a file takes along what was put in it later.
    fn clear_folders(&mut self) {
        for folder in self.paths(|change| change.was_folder() && change.new.is_some() && !change.is_folder()) {
            for path in self.state.index.beneath(&folder) {
                if !self.changes.contains_key(&path) && !self.skipped.contains_key(&path) {
                    self.overwritten.insert(path.clone(), Self::EDITED);
                    self.changes
                        .insert(path.clone(), Change { old: self.state.index.entry(&path).cloned(), new: None });
                }
            }
        }
    }

    /// What no checkpoint holds, such as a build folder or `.git`, could not be brought back, so it is never removed.
    fn spare_untracked(&mut self) -> io::Result<()> {
        const IN_THE_WAY: &str = "files that checkpoints leave out stand in its place";
        for path in self.paths(|change| change.was_folder() && !change.is_folder()).into_iter().rev() {
            if !self.tree.children(&path)?.iter().all(|(child, _)| self.changes.contains_key(child))
                && self.changes.remove(&path).is_some_and(|change| change.new.is_some())
            {
                self.skip(path, IN_THE_WAY);
            }
        }
        for path in self.paths(|change| change.old.is_none()) {
            if self.tree.stamp(&path)?.is_some() || path.parents().any(|it| self.skipped.get(&it) == Some(&IN_THE_WAY))
            {
                self.skip(path, IN_THE_WAY);
            }
        }
        Ok(())
    }

    fn paths(&self, wanted: impl Fn(&Change) -> bool) -> Vec<RelPath> {
        self.changes.iter().filter(|(_, change)| wanted(change)).map(|(path, _)| path.clone()).collect()
    }
}
