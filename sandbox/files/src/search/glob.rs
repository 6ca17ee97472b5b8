//! Finds files by a glob, the most recently changed first.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::walk::{Listing, Walk, shown, start};
use crate::{Job, JobError};

const MAX_RESULTS: usize = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Glob {
    pub workspace: PathBuf,
    pub path: String,
    pub pattern: String,
    pub limit: usize,
}

impl Job for Glob {
    const NAME: &'static str = "glob";
    type Output = Listing;

    fn run(self, _: Vec<OwnedFd>) -> Result<Listing, JobError> {
        let (folder, pattern) = split(&self.pattern);
        let root: PathBuf = start(&self.workspace, &self.path)?.join(folder).components().collect();
        let walk = Walk::new(&root, &[pattern.to_owned()], None)?;
        if !root.is_dir() {
            return Ok(Listing { lines: Vec::new(), has_more: false, complete: true });
        }
        let (limit, newest) = (self.limit.min(MAX_RESULTS), Mutex::new(BTreeSet::new()));
        let complete = walk.visit(|| {
            |entry: &ignore::DirEntry| {
                let modified = entry.metadata().ok().and_then(|found| found.modified().ok());
                let mut newest = newest.lock().unwrap_or_else(PoisonError::into_inner);
                newest.insert((Reverse(modified), shown(&self.workspace, entry.path())));
                if newest.len() > limit + 1 {
                    newest.pop_last();
                }
            }
        });
        let newest = newest.into_inner().unwrap_or_else(PoisonError::into_inner);
        let has_more = newest.len() > limit;
        Ok(Listing { lines: newest.into_iter().take(limit).map(|(_, path)| path).collect(), has_more, complete })
    }
}

/// Splits off the folder that a pattern spells out, so that it may be absolute, or one that ignore files leave out.
/// What is left starts with a slash if it follows a folder, which ties it to that folder.
fn split(pattern: &str) -> (&str, &str) {
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\', '!']).unwrap_or(pattern.len())];
    match literal.rfind('/') {
        Some(slash) => (&pattern[..=slash], &pattern[slash..]),
        None => ("", pattern),
    }
}
