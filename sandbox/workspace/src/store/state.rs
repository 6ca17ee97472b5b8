//! What a store knows, and how one checkpoint's record changes that.
//!
//! These types are stored field by field, with no names. Add a field or a variant only at the end.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{
    history::{Author, History},
    index::{Index, Known},
    outline::{Identity, Outline},
};
use crate::{
    entry::{Change, Changes, Content, Entry},
    path::RelPath,
};

pub(crate) const IGNORE_FILE: &[u8] = b".gitignore";

/// Whom the changes from one checkpoint to the next belong to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// The calls of this turn.
    Turn(String),
    /// The backend, whose files count as having come with the workspace.
    Upload,
    /// Whoever else edits the folder.
    #[default]
    Outside,
    /// No call is running, but both this turn's processes and the host can write.
    Unattended(String),
}

impl Owner {
    pub fn turn(&self) -> Option<&str> {
        match self {
            Self::Turn(turn) | Self::Unattended(turn) => Some(turn),
            Self::Upload | Self::Outside => None,
        }
    }

    pub(crate) fn is_call(&self) -> bool {
        matches!(self, Self::Turn(_))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub index: Index,
    pub history: History,
    /// Paths that are source however much they look like scratch: git has tracked them, or a patch wrote them.
    pub kept: HashSet<RelPath>,
    /// Offsets in the pack.
    pub stored: HashMap<Content, u64>,
    pub owner: Owner,
    /// When the present owner took over.
    pub since: i64,
    pub(super) generation: u64,
    /// The pack's length when its garbage was last counted.
    pub(super) tidied_len: u64,
    /// Scratch files that the session did not make, and the folders that lead to them. They are in the index.
    pub inherited: HashSet<RelPath>,
    /// The outermost paths that are not in the index: scratch, and the workspace's own `.git`. The value says whether
    /// someone other than the session made it.
    pub left_out: BTreeMap<RelPath, bool>,
    /// False in a store from before that list was kept, which left out every `.git` and whatever a pattern covered.
    pub lists_left_out: bool,
    /// By turn, what it removed or replaced of `left_out` and `outlines`.
    pub destroyed: HashMap<String, BTreeSet<RelPath>>,
    /// What each ignore file that a turn has changed held before, if it existed.
    pub original_ignore_files: HashMap<RelPath, Option<Content>>,
    /// One for each folder in `left_out`, and for the `.git` of each nested repository.
    pub outlines: HashMap<RelPath, Outline>,
    /// The files that the workspace came with and that a clone of its repository lacks, because git ignores them.
    pub missing_from_clones: Vec<RelPath>,
    /// In a fork, the folders that nothing has changed. What is in them is in its starting point, and not in the index.
    pub unopened: HashSet<RelPath>,
    /// In a fork, the files of the index that have not been read. Their bytes are in its starting point.
    pub borrowed: HashSet<RelPath>,
    /// The identity that the workspace had when `outlines` got theirs.
    pub root: Option<Identity>,
}

/// What has been learnt of how the workspace was before the present owner took over. It is nobody's change.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub opened: Vec<RelPath>,
    pub unopened: Vec<RelPath>,
    pub known: Vec<(RelPath, Known)>,
    /// Those of `known` that have not been read.
    pub borrowed: Vec<RelPath>,
    pub stored: HashMap<Content, u64>,
    pub kept: Vec<RelPath>,
    pub inherited: Vec<RelPath>,
    pub left_out: Vec<RelPath>,
    pub outlines: Vec<(RelPath, Outline)>,
    pub missing_from_clones: Vec<RelPath>,
    pub root: Option<Identity>,
}

/// What one checkpoint found.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub found: Vec<(RelPath, Option<Known>)>,
    pub kept: Vec<RelPath>,
    pub stored: HashMap<Content, u64>,
    pub next: Owner,
    pub at: i64,
    /// The setting at the time, so that reading the log again gives the same history.
    pub keep_turns: usize,
    pub inherited: HashSet<RelPath>,
    /// Found paths that were there before, and have only now stopped being scratch.
    pub uncovered: HashSet<RelPath>,
    /// Found paths that the owner's calls may not have written.
    pub unattended: HashSet<RelPath>,
    /// `None` if they are as before.
    pub left_out: Option<BTreeMap<RelPath, bool>>,
    pub destroyed: Vec<RelPath>,
    /// Those that are not as before.
    pub outlines: Vec<(RelPath, Option<Outline>)>,
    pub missing_from_clones: Vec<RelPath>,
    /// A record that has this has nothing else.
    pub baseline: Option<Baseline>,
}

impl State {
    /// Returns whether some history passed out of retention.
    pub(super) fn advance(&mut self, record: Record) -> bool {
        if let Some(baseline) = record.baseline {
            self.learn(baseline);
            return false;
        }
        let owner = std::mem::replace(&mut self.owner, record.next);
        let (mut outside, mut by_calls, mut unattended) = (Changes::new(), Changes::new(), Changes::new());
        for (path, known) in record.found {
            let new = known.as_ref().map(|known| known.entry.clone());
            let old = self.index.set(&path, known);
            self.borrowed.remove(&path);
            if old == new {
                continue;
            }
            let is_outside =
                owner.turn().is_none() || record.inherited.contains(&path) || record.uncovered.contains(&path);
            if path.split().1 == IGNORE_FILE {
                self.note_ignore_file(&path, old.as_ref(), owner.turn().is_some());
            }
            let changes = if is_outside {
                &mut outside
            } else if owner.is_call() && !record.unattended.contains(&path) {
                &mut by_calls
            } else {
                &mut unattended
            };
            changes.insert(path, Change { old, new });
        }
        self.kept.extend(record.kept);
        self.inherited.extend(record.inherited);
        self.stored.extend(record.stored);
        self.missing_from_clones.extend(record.missing_from_clones);
        for (folder, outline) in record.outlines {
            match outline {
                Some(outline) => self.outlines.insert(folder, outline),
                None => self.outlines.remove(&folder),
            };
        }
        self.since = record.at;
        if let Some(left_out) = record.left_out {
            (self.left_out, self.lists_left_out) = (left_out, true);
        }
        let mut expired = self.history.push(Author::Outside, outside, record.keep_turns);
        if let Some(turn) = owner.turn() {
            expired |= self.history.push(Author::Turn(turn.to_owned()), by_calls, record.keep_turns);
            expired |= self.history.push(Author::Unattended(turn.to_owned()), unattended, record.keep_turns);
            if !record.destroyed.is_empty() {
                self.destroyed.entry(turn.to_owned()).or_default().extend(record.destroyed);
            }
        }
        expired
    }

    fn learn(&mut self, baseline: Baseline) {
        for folder in &baseline.opened {
            self.unopened.remove(folder);
            self.lists_left_out = true;
        }
        for (path, known) in baseline.known {
            self.borrowed.remove(&path);
            self.index.set(&path, Some(known));
        }
        self.unopened.extend(baseline.unopened);
        self.borrowed.extend(baseline.borrowed);
        self.stored.extend(baseline.stored);
        self.kept.extend(baseline.kept);
        self.inherited.extend(baseline.inherited);
        self.left_out.extend(baseline.left_out.into_iter().map(|path| (path, true)));
        self.outlines.extend(baseline.outlines);
        self.missing_from_clones.extend(baseline.missing_from_clones);
        self.root = baseline.root.or(self.root);
    }

    /// Whether only a fork's starting point can say what this file held at the last checkpoint.
    pub fn is_only_in_start(&self, file: &RelPath) -> bool {
        self.borrowed.contains(file)
            || file.parents().chain([RelPath::default()]).any(|folder| self.unopened.contains(&folder))
    }

    /// Whether someone other than the session made what was at `path` at the last checkpoint, if that is known. Deep
    /// in a folder that is left out, the answer is that for the member round it.
    pub fn is_by_outsiders(&self, path: &RelPath) -> Option<bool> {
        let mut steps = path.steps();
        let Some(left_out) = steps.find(|step| self.left_out.contains_key(step)) else {
            return self.index.get(path).map(|_| !self.history.is_made_by_a_call(path));
        };
        match (steps.next(), self.outlines.get(&left_out)) {
            (Some(member), Some(outline)) => outline.members.get(member.split().1).map(|it| it.by_outsiders),
            _ => self.left_out.get(&left_out).copied(),
        }
    }

    fn note_ignore_file(&mut self, path: &RelPath, old: Option<&Entry>, by_a_turn: bool) {
        if by_a_turn {
            self.original_ignore_files.entry(path.clone()).or_insert(old.and_then(Entry::content));
        } else {
            self.original_ignore_files.remove(path);
        }
    }
}
