//! The one way that the console shows a diff: a list of its files, and then each file.
//!
//! A page holds only so many lines. The other files load one by one, as the reader comes to them.

mod left_out;
mod paint;
mod parse;

use askama::Template;
use tollgate_model::Error;

pub use self::left_out::{LeftOut, alone, only_path};
use self::parse::File;
use super::{
    page::{Fields, Page, render},
    text,
};

/// How much text comes with the page, counting each line's markup.
const INLINE_BYTES: usize = 200_000;
const MARKUP_BYTES: usize = 64;
/// A longer file starts folded.
const LONGEST_OPEN: usize = 2000;
/// How many lines of one file are loaded at a time.
const MOST_LINES: usize = 3000;
/// How many files a page has. A link leads to the next ones.
const MOST_FILES: usize = 1000;
/// With more files than this, their list starts folded.
const LONGEST_OPEN_LIST: usize = 12;

#[derive(Template)]
#[template(path = "diff/files.html")]
pub struct Diff<'a> {
    files: Vec<File<'a>>,
    /// The place of the first file that is shown.
    first: usize,
    /// How many files from there on have their lines in the page.
    inline: usize,
    source: String,
    /// For a part of one long file, where its next lines are.
    more: Option<String>,
}

/// Shows a unified diff. `source` is an address whose handler passes the same diff to [`part`].
pub fn show(diff: &str, source: impl ToString) -> Diff<'_> {
    Diff::new(parse::files(diff), 0, source.to_string())
}

/// Adds to an address that may have a query already.
fn address(source: &str, query: Fields) -> String {
    let separator = if source.contains('?') { '&' } else { '?' };
    format!("{source}{separator}{}", query.to_string().trim_start_matches('?'))
}

impl<'a> Diff<'a> {
    fn new(files: Vec<File<'a>>, first: usize, source: String) -> Self {
        let sizes =
            files[first..].iter().map(|file| file.lines.iter().map(|line| line.text.len() + MARKUP_BYTES).sum());
        let inline =
            sizes.scan(INLINE_BYTES, |left, size: usize| left.checked_sub(size).map(|rest| *left = rest)).count();
        Self { files, first, inline, source, more: None }
    }

    /// The files on this page, each with its place in the diff.
    fn shown(&self) -> Vec<(usize, &File<'a>)> {
        self.files.iter().enumerate().skip(self.first).take(MOST_FILES).collect()
    }

    fn added(&self) -> usize {
        self.files.iter().map(|file| file.added).sum()
    }

    fn removed(&self) -> usize {
        self.files.iter().map(|file| file.removed).sum()
    }

    /// Where a file's lines are, if they are not in the page.
    fn deferred(&self, place: &usize) -> Option<String> {
        let query = Fields::default().with("file", place).with("path", &self.files[*place].path);
        (*place >= self.first + self.inline).then(|| address(&self.source, query))
    }

    /// Where the files after this page's are.
    fn next(&self) -> Option<String> {
        let next = self.first + MOST_FILES;
        (next < self.files.len()).then(|| address(&self.source, Fields::default().with("from", next)))
    }
}

/// A part of a diff on a page of its own, from which the script takes a file's lines.
#[derive(Template)]
#[template(path = "diff/part.html")]
struct Part<'a> {
    diff: Diff<'a>,
}

/// Whether a query is that of a link in a diff.
pub fn asks_for_part(query: &Fields) -> bool {
    query.get("file").or(query.get("from")).is_some()
}

/// The part of `diff` that a link of [`show`] asks for: one file, or the files from one on.
pub fn part(diff: &str, source: impl ToString, query: &Fields) -> Page {
    let changed = || Error::Conflict("the diff has changed; reload the page".into());
    let (files, source) = (parse::files(diff), source.to_string());
    let diff = match (query.parsed::<usize>("file")?, query.parsed::<usize>("from")?.unwrap_or_default()) {
        (Some(place), _) => {
            let file = files.into_iter().nth(place).filter(|file| file.path.trim() == query.text("path").trim());
            let (mut file, start) = (file.ok_or_else(changed)?, query.parsed::<usize>("line")?.unwrap_or_default());
            let end = start.saturating_add(MOST_LINES);
            let more =
                (end < file.lines.len()).then(|| address(&source, query.only(&["file", "path"]).with("line", end)));
            file.lines = file.lines.into_iter().skip(start).take(MOST_LINES).collect();
            Diff { files: vec![file], first: 0, inline: 1, source, more }
        }
        (None, first) if first <= files.len() => Diff::new(files, first, source),
        (None, _) => return Err(changed().into()),
    };
    render(Part { diff })
}
