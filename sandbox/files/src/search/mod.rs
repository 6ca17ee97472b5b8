//! Searches of the files that ignore files leave in: here by a fuzzy match of their paths.

mod glob;
mod grep;
mod index;
mod walk;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use nucleo_matcher::pattern::{CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use serde::{Deserialize, Serialize};

use crate::{Job, JobError};
pub use glob::Glob;
pub use grep::{Grep, GrepMode};
use index::Index;
pub use walk::Listing;

const MAX_RESULTS: usize = 1000;
const MAX_QUERY_BYTES: usize = 1024;
/// How many folders' indexes are kept, since an agent moves between a few.
const MAX_INDEXES: usize = 3;
/// The kept indexes, with the most recently used last.
static INDEXES: Mutex<Vec<Index>> = Mutex::new(Vec::new());

/// The job that finds files by a fuzzy match of their paths.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SearchFiles {
    pub root: PathBuf,
    pub query: String,
    pub limit: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// The best matches, relative to the root, best first.
    pub paths: Vec<String>,
    /// How many files matched.
    pub total: usize,
    /// Whether the whole folder was searched. A very large one is not.
    pub complete: bool,
}

impl Job for SearchFiles {
    const NAME: &'static str = "search_files";
    type Output = Found;

    fn run(self, _: Vec<OwnedFd>) -> Result<Found, JobError> {
        if self.query.len() > MAX_QUERY_BYTES {
            return Err(JobError::invalid(format!("query must be at most {MAX_QUERY_BYTES} bytes")));
        }
        let root = self.root.canonicalize().and_then(|root| root.read_dir().map(|_| root));
        let root = root.map_err(|error| JobError::io(format_args!("cannot search {}", self.root.display()), &error))?;
        let mut indexes = INDEXES.lock().unwrap_or_else(PoisonError::into_inner);
        let known = indexes.iter().position(|index| index.root() == root);
        let mut index = known.map_or_else(|| Index::new(root), |at| indexes.remove(at));

        let pattern = Pattern::parse(&fuzzy(&self.query, &self.root), CaseMatching::Ignore, Normalization::Smart);
        let mut matcher = Matcher::new(Config::DEFAULT.match_paths());
        let (mut best, mut total, mut chars) = (BinaryHeap::new(), 0, Vec::new());
        let complete = index.visit(&mut |path| {
            let Some(score) = pattern.score(Utf32Str::new(path, &mut chars), &mut matcher) else { return };
            total += 1;
            best.push((Reverse(score), path.len(), path.to_owned()));
            if best.len() > self.limit.min(MAX_RESULTS) {
                best.pop();
            }
        });
        if indexes.len() == MAX_INDEXES {
            indexes.remove(0);
        }
        indexes.push(index);
        Ok(Found { paths: best.into_sorted_vec().into_iter().map(|(_, _, path)| path).collect(), total, complete })
    }
}

/// Turns a query into the matcher's pattern, where a space separates pieces and `$` marks the end. Models also send
/// whole paths and globs.
fn fuzzy(query: &str, root: &Path) -> String {
    let within = Path::new(query).strip_prefix(root).ok().and_then(Path::to_str);
    let query = within.unwrap_or(query).trim_start_matches("./");
    let end = if query.contains('*') && !query.ends_with(['*', '$', ' ', '/']) { "$" } else { "" };
    query.replace("**/", " ").replace('*', " ") + end
}
