//! Which workspace a job works on, and which of its paths count.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};
use tollgate_files::{JobError, JobErrorKind};

use crate::path::RelPath;

/// One session's folders and settings. Paths are absolute, as the service view sees them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scope {
    pub workspace: PathBuf,
    /// A folder that commands cannot reach, for checkpoints and layers.
    pub store: PathBuf,
    /// The applier's journal.
    pub journal: PathBuf,
    /// Build and cache paths, in `.gitignore` syntax.
    pub scratch: Vec<String>,
    /// Paths that the session's policy hides.
    pub hidden: Vec<PathBuf>,
    /// Paths that it shows. Of the two lists, the deepest entry wins.
    pub shown: Vec<PathBuf>,
    pub limits: Limits,
    /// The workspace was empty when this turn began, so no job was sent to find that out.
    pub empty_start: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// Paths in a checkpoint or a layer.
    pub max_files: u64,
    /// A larger file's changes are noticed, but its bytes are not kept.
    pub max_file_bytes: u64,
    /// Bytes kept for checkpoints, and bytes in one layer.
    pub max_store_bytes: u64,
    /// How many of the latest turns that changed something can be shown and undone.
    pub keep_turns: usize,
}

impl Scope {
    pub(crate) fn hides(&self, path: &Path) -> bool {
        let depth = |entries: &[PathBuf]| {
            entries.iter().filter(|entry| path.starts_with(entry)).map(|entry| entry.components().count()).max()
        };
        let Some(hidden) = depth(&self.hidden) else { return false };
        let leads_to_shown = self.shown.iter().any(|entry| entry != path && entry.starts_with(path));
        Some(hidden) >= depth(&self.shown) && !leads_to_shown
    }
}

/// Compiled scratch patterns.
pub struct Scratch {
    patterns: Vec<String>,
    matcher: Gitignore,
}

impl Scratch {
    /// Compiling takes longer than a small checkpoint, so the last result is remembered.
    pub fn compile(patterns: &[String]) -> Result<Arc<Self>, JobError> {
        static LAST: Mutex<Option<Arc<Scratch>>> = Mutex::new(None);
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(scratch) = last.as_ref().filter(|scratch| scratch.patterns == patterns) {
            return Ok(scratch.clone());
        }
        let invalid = |error| JobError::new(JobErrorKind::Invalid, format!("bad scratch pattern: {error}"));
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        for pattern in patterns {
            builder.add_line(None, pattern).map_err(invalid)?;
        }
        let matcher = builder.build().map_err(invalid)?;
        Ok(last.insert(Arc::new(Self { patterns: patterns.to_vec(), matcher })).clone())
    }

    pub(crate) fn covers(&self, path: &RelPath, is_folder: bool) -> bool {
        let matches = |path: &RelPath, is_folder| self.matcher.matched(path.as_path(), is_folder).is_ignore();
        path.parents().any(|parent| matches(&parent, true)) || matches(path, is_folder)
    }
}
