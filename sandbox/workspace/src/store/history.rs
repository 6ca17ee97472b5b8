//! Who changed what, in order.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use tollgate_files::{JobError, JobErrorKind};

use crate::{
    entry::{Changes, Entry, follow},
    path::RelPath,
};

/// Bounds a history in which one endless turn alternates with changes from outside.
const MAX_STEPS: usize = 4096;

/// Who made a step's changes. The order of the variants is a part of the stored format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Author {
    /// An upload, or the host.
    Outside,
    /// The calls of this turn.
    Turn(String),
    /// A process that this turn's calls left running, or the host: there is no telling which.
    Unattended(String),
}

impl Author {
    pub fn turn(&self) -> Option<&str> {
        match self {
            Self::Outside => None,
            Self::Turn(turn) | Self::Unattended(turn) => Some(turn),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Step {
    author: Author,
    changes: Changes,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The sum of the steps that are past retention.
    folded: Changes,
    steps: VecDeque<Step>,
    expired: HashSet<String>,
}

/// The sum of one turn's steps.
#[derive(Default)]
pub(crate) struct TurnChanges {
    pub changes: Changes,
    /// Paths that someone else changed between two of the turn's own changes to them.
    pub shared: BTreeSet<RelPath>,
    /// Paths with a change that the turn's calls may not have made.
    pub unattended: HashSet<RelPath>,
}

impl History {
    /// Returns whether a step passed out of retention.
    pub fn push(&mut self, author: Author, changes: Changes, keep_turns: usize) -> bool {
        if changes.is_empty() {
            return false;
        }
        match self.steps.back_mut().filter(|last| last.author == author) {
            Some(last) => changes.into_iter().for_each(|(path, change)| follow(&mut last.changes, path, change)),
            None => self.steps.push_back(Step { author, changes }),
        }
        let before = self.steps.len();
        while (self.turns().len() > keep_turns || self.steps.len() > MAX_STEPS)
            && let Some(oldest) = self.steps.pop_front()
        {
            self.expired.extend(oldest.author.turn().map(str::to_owned));
            oldest.changes.into_iter().for_each(|(path, change)| follow(&mut self.folded, path, change));
        }
        self.steps.len() < before
    }

    /// The turns within retention that changed something, oldest first.
    pub fn turns(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let turns = self.steps.iter().filter_map(|step| step.author.turn());
        turns.filter(|turn| !self.expired.contains(*turn) && seen.insert(*turn)).collect()
    }

    pub fn has_expired(&self, turn: &str) -> bool {
        self.expired.contains(turn)
    }

    /// All that changed during the turn.
    pub fn of_turn(&self, turn: &str) -> Result<TurnChanges, JobError> {
        self.sum(turn, true)
    }

    /// Only what the turn's calls are known to have changed.
    pub fn of_calls(&self, turn: &str) -> Result<TurnChanges, JobError> {
        self.sum(turn, false)
    }

    fn sum(&self, turn: &str, with_unattended: bool) -> Result<TurnChanges, JobError> {
        if self.has_expired(turn) {
            let message = format!("turn {turn} is older than the checkpoints that are kept (effects.keep_turns)");
            return Err(JobError::new(JobErrorKind::NotFound, message));
        }
        let mut sum = TurnChanges::default();
        let mut left = HashMap::new();
        for step in self.steps.iter().filter(|step| step.author.turn() == Some(turn)) {
            if matches!(step.author, Author::Unattended(_)) {
                if !with_unattended {
                    continue;
                }
                sum.unattended.extend(step.changes.keys().cloned());
            }
            for (path, change) in &step.changes {
                if left.insert(path, &change.new).is_some_and(|left| *left != change.old) {
                    sum.shared.insert(path.clone());
                }
                follow(&mut sum.changes, path.clone(), change.clone());
            }
        }
        Ok(sum)
    }

    /// Whether a call within retention made what is now at `path`.
    pub fn is_made_by_a_call(&self, path: &RelPath) -> bool {
        let made = self.steps.iter().rfind(|step| step.changes.get(path).is_some_and(|change| change.old.is_none()));
        made.is_some_and(|step| matches!(step.author, Author::Turn(_)))
    }

    /// All that anyone has changed since the turn's last change. For a turn that has none here, that is everything.
    pub fn since(&self, turn: &str) -> Changes {
        let Some(last) = self.steps.iter().rposition(|step| step.author.turn() == Some(turn)) else {
            return self.since_start();
        };
        let mut sum = Changes::new();
        for (path, change) in self.steps.iter().skip(last + 1).flat_map(|step| &step.changes) {
            follow(&mut sum, path.clone(), change.clone());
        }
        sum
    }

    pub fn since_start(&self) -> Changes {
        let mut sum = self.folded.clone();
        for (path, change) in self.steps.iter().flat_map(|step| &step.changes) {
            follow(&mut sum, path.clone(), change.clone());
        }
        sum
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let changes = self.steps.iter().flat_map(|step| step.changes.values()).chain(self.folded.values());
        changes.flat_map(|change| change.old.iter().chain(&change.new))
    }
}
