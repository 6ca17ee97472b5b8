//! Lists a folder a page at a time, reading no further than the page needs.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Job, JobError};

const MAX_PAGE: usize = 10_000;

/// The job that lists a folder. Its output is the text of Codex's `list_dir`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListDir {
    pub path: PathBuf,
    /// The number of the first entry to show, counting from 1.
    pub offset: usize,
    pub limit: usize,
    pub depth: usize,
}

impl Job for ListDir {
    const NAME: &'static str = "list_dir";
    type Output = String;

    fn run(self, _: Vec<OwnedFd>) -> Result<String, JobError> {
        let failed = |error| JobError::io("failed to read directory", &error).offering_near("/".as_ref(), &self.path);
        let walk = Walk::new(&self.path, self.depth, |_| true);
        let mut rest = walk.map_err(failed)?.skip(self.offset.saturating_sub(1));
        let mut lines = vec![format!("Absolute path: {}", self.path.display())];
        let page = rest.by_ref().take(self.limit.min(MAX_PAGE));
        lines.extend(page.map(|entry| format!("{}{}", "  ".repeat(entry.level), entry.label)));
        if lines.len() == 1 && self.offset > 1 {
            return Err(JobError::invalid("offset exceeds directory entry count"));
        }
        if rest.next().is_some() {
            lines.push(format!("More than {} entries found", lines.len() - 1));
        }
        Ok(lines.join("\n"))
    }
}

pub(crate) struct Entry {
    pub path: PathBuf,
    /// The name, on one line, with a mark for its type.
    pub label: String,
    level: usize,
}

/// An iterator over a tree's entries, in the bytewise order of their paths. A folder's path counts as ending in `/`, so
/// that its children follow it directly.
pub(crate) struct Walk {
    pending: Vec<Entry>,
    depth: usize,
    keep: fn(&Entry) -> bool,
}

impl Walk {
    pub fn new(root: &Path, depth: usize, keep: fn(&Entry) -> bool) -> io::Result<Self> {
        let mut walk = Self { pending: Vec::new(), depth, keep };
        walk.enter(root, 0)?;
        Ok(walk)
    }

    fn enter(&mut self, folder: &Path, level: usize) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let mark = match entry.file_type()? {
                kind if kind.is_dir() => "/",
                kind if kind.is_symlink() => "@",
                kind if kind.is_file() => "",
                _ => "?",
            };
            let label = entry.file_name().to_string_lossy().replace('\n', "\\n") + mark;
            entries.push(Entry { path: entry.path(), label, level });
        }
        entries.sort_unstable_by(|a, b| b.label.cmp(&a.label));
        self.pending.extend(entries.into_iter().filter(self.keep));
        Ok(())
    }
}

impl Iterator for Walk {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let entry = self.pending.pop()?;
        if entry.label.ends_with('/') && entry.level + 1 < self.depth {
            // One unreadable folder, such as a masked one, is listed without children.
            let _ = self.enter(&entry.path, entry.level + 1);
        }
        Some(entry)
    }
}
