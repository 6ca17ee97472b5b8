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

#[derive(Serialize, Deserialize)]
struct Step {
    /// `None` for an upload or an edit from outside.
    turn: Option<String>,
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
}

impl History {
    /// Returns whether a step passed out of retention.
    pub fn push(&mut self, turn: Option<&str>, changes: Changes, keep_turns: usize) -> bool {
        if changes.is_empty() {
            return false;
        }
        match self.steps.back_mut().filter(|last| last.turn.as_deref() == turn) {
            Some(last) => changes.into_iter().for_each(|(path, change)| follow(&mut last.changes, path, change)),
            None => self.steps.push_back(Step { turn: turn.map(str::to_owned), changes }),
        }
        let before = self.steps.len();
        while (self.turns().len() > keep_turns || self.steps.len() > MAX_STEPS)
            && let Some(oldest) = self.steps.pop_front()
        {
            self.expired.extend(oldest.turn);
            oldest.changes.into_iter().for_each(|(path, change)| follow(&mut self.folded, path, change));
        }
        self.steps.len() < before
    }

    /// The turns within retention that changed something, oldest first.
    pub fn turns(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let turns = self.steps.iter().filter_map(|step| step.turn.as_deref());
        turns.filter(|turn| !self.expired.contains(*turn) && seen.insert(*turn)).collect()
    }

    pub fn of_turn(&self, turn: &str) -> Result<TurnChanges, JobError> {
        if self.expired.contains(turn) {
            let message = format!("turn {turn} is older than the checkpoints that are kept (effects.keep_turns)");
            return Err(JobError::new(JobErrorKind::NotFound, message));
        }
        let mut sum = TurnChanges::default();
        let mut left = HashMap::new();
        let steps = self.steps.iter().filter(|step| step.turn.as_deref() == Some(turn));
        for (path, change) in steps.flat_map(|step| &step.changes) {
            if left.insert(path, &change.new).is_some_and(|left| *left != change.old) {
                sum.shared.insert(path.clone());
            }
            follow(&mut sum.changes, path.clone(), change.clone());
        }
        Ok(sum)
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
