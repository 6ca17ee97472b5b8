//! Searches the contents of files, with ripgrep's own libraries.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use serde::{Deserialize, Serialize};

use super::walk::{Listing, Walk, shown, start};
use crate::{Job, JobError};

/// How far the pages of one search reach.
const MAX_LINES: usize = 50_000;
const MAX_LINE_BYTES: usize = 500;
/// The longest line, or with `multiline` the largest file, that is searched.
const MAX_BUFFER_BYTES: usize = 64 << 20;
/// What stands between stretches of lines that do not touch, when context is shown.
const BREAK: &str = "--";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grep {
    pub workspace: PathBuf,
    pub path: String,
    pub pattern: String,
    pub globs: Vec<String>,
    pub file_type: Option<String>,
    pub ignore_case: bool,
    pub multiline: bool,
    pub mode: GrepMode,
    /// How many lines of output to pass over, and the most to give.
    pub offset: usize,
    pub limit: usize,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub enum GrepMode {
    #[default]
    Files,
    Count,
    Content {
        before: usize,
        after: usize,
        numbered: bool,
        only_matching: bool,
    },
}

impl Job for Grep {
    const NAME: &'static str = "grep";
    type Output = Listing;

    fn run(self, _: Vec<OwnedFd>) -> Result<Listing, JobError> {
        if self.offset >= MAX_LINES {
            return Err(JobError::invalid(format!("offset must be under {MAX_LINES}; narrow the search instead")));
        }
        let end = self.offset.saturating_add(self.limit).min(MAX_LINES);
        let (matcher, root) = (self.matcher()?, start(&self.workspace, &self.path)?);
        let first = Mutex::new(FirstLines { most: end + 1, ..FirstLines::default() });
        let complete = Walk::new(&root, &self.globs, self.file_type.as_deref())?.visit(|| {
            let (mut searcher, matcher, first, job) = (self.searcher(), matcher.clone(), &first, &self);
            move |entry: &ignore::DirEntry| {
                let path = entry.path();
                let mut file = FileSink { job, matcher: &matcher, path, most: end + 1, lines: Vec::new(), count: 0 };
                // A file that cannot be read, or has just gone, matches nothing.
                let _ = searcher.search_path(&matcher, path, &mut file);
                if file.count > 0 {
                    let lines = file.into_lines();
                    first.lock().unwrap_or_else(PoisonError::into_inner).add(path, lines);
                }
            }
        });
        let mut lines = Vec::new();
        for file in first.into_inner().unwrap_or_else(PoisonError::into_inner).by_file.into_values() {
            if !lines.is_empty() && self.context() != (0, 0) {
                lines.push(BREAK.to_owned());
            }
            lines.extend(file);
        }
        let has_more = lines.len() > end;
        Ok(Listing { lines: lines.into_iter().take(end).skip(self.offset).collect(), has_more, complete })
    }
}

impl Grep {
    fn matcher(&self) -> Result<RegexMatcher, JobError> {
        let mut builder = RegexMatcherBuilder::new();
        builder.multi_line(true).case_insensitive(self.ignore_case).dot_matches_new_line(self.multiline);
        if !self.multiline {
            builder.line_terminator(Some(b'\n'));
        }
        builder.build(&self.pattern).map_err(|error| JobError::invalid(format!("the pattern is not valid: {error}")))
    }

    fn searcher(&self) -> Searcher {
        let (before, after) = self.context();
        SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_BUFFER_BYTES))
            .line_number(matches!(self.mode, GrepMode::Content { numbered: true, .. }))
            .multi_line(self.multiline)
            .before_context(before)
            .after_context(after)
            .build()
    }

    fn context(&self) -> (usize, usize) {
        match self.mode {
            GrepMode::Content { before, after, .. } => (before.min(MAX_LINES), after.min(MAX_LINES)),
            GrepMode::Files | GrepMode::Count => (0, 0),
        }
    }
}

/// The output of the files that come first by path, so that pages are the same whichever thread finds what.
#[derive(Default)]
struct FirstLines {
    by_file: BTreeMap<PathBuf, Vec<String>>,
    count: usize,
    most: usize,
}

impl FirstLines {
    fn add(&mut self, path: &Path, lines: Vec<String>) {
        self.count += lines.len();
        self.by_file.insert(path.to_owned(), lines);
        while let Some(last) = self.by_file.last_entry()
            && self.count - last.get().len() >= self.most
        {
            self.count -= last.remove().len();
        }
    }
}

/// Gathers the output for one file.
struct FileSink<'a> {
    job: &'a Grep,
    matcher: &'a RegexMatcher,
    path: &'a Path,
    most: usize,
    lines: Vec<String>,
    count: usize,
}

impl FileSink<'_> {
    fn into_lines(self) -> Vec<String> {
        match self.job.mode {
            GrepMode::Files => vec![shown(&self.job.workspace, self.path)],
            GrepMode::Count => vec![format!("{}:{}", shown(&self.job.workspace, self.path), self.count)],
            GrepMode::Content { .. } => self.lines,
        }
    }

    /// Adds lines that start at line `first`, and says whether there is room for more.
    fn push(&mut self, mark: char, first: Option<u64>, bytes: &[u8]) -> bool {
        let (path, room) = (shown(&self.job.workspace, self.path), self.most.saturating_sub(self.lines.len()));
        for (line, later) in bytes.split_inclusive(|byte| *byte == b'\n').take(room).zip(0..) {
            let number = first.map(|first| format!("{}{mark}", first + later)).unwrap_or_default();
            let text = String::from_utf8_lossy(&line[..line.len().min(MAX_LINE_BYTES)]);
            let cut = if line.len() > MAX_LINE_BYTES { " [...]" } else { "" };
            self.lines.push(format!("{path}{mark}{number}{}{cut}", text.trim_end_matches(['\n', '\r'])));
        }
        self.lines.len() < self.most
    }
}

impl Sink for FileSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.count += 1;
        match self.job.mode {
            GrepMode::Files => Ok(false),
            GrepMode::Count => Ok(true),
            GrepMode::Content { only_matching: false, .. } => Ok(self.push(':', found.line_number(), found.bytes())),
            GrepMode::Content { only_matching: true, .. } => {
                let (matcher, bytes, mut line, mut counted) = (self.matcher, found.bytes(), found.line_number(), 0);
                let each = |part: grep_matcher::Match| {
                    let passed = bytes[counted..part.start()].iter().filter(|byte| **byte == b'\n').count();
                    (line, counted) = (line.map(|line| line + passed as u64), part.start());
                    self.push(':', line, &bytes[part])
                };
                matcher.find_iter(bytes, each).map_err(io::Error::other)?;
                Ok(self.lines.len() < self.most)
            }
        }
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.push('-', context.line_number(), context.bytes()))
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.lines.push(BREAK.to_owned());
        Ok(true)
    }
}
