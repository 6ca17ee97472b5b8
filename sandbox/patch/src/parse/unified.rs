//! Unified diffs, as `git diff` and `diff -u` print them and as models imitate them.

use std::borrow::Cow;

use super::{Change, Hunk, Line, Ranges, Role, Section};
use crate::error::{PatchError, excerpt};

const GIT_HEADER: &str = "diff --git ";
const NO_FILE: &str = "/dev/null";

pub(super) fn recognises(text: &str) -> bool {
    let mut previous = "";
    text.lines().any(|line| {
        line.starts_with(GIT_HEADER)
            || (std::mem::replace(&mut previous, line).starts_with("--- ") && line.starts_with("+++ "))
    })
}

pub(super) fn parse(text: &str) -> Result<Vec<Section<'_>>, PatchError> {
    let lines: Vec<&str> = text.split_terminator('\n').collect();
    let typed_in_crlf = lines.first().is_some_and(|line| line.ends_with('\r'));
    let has_messages = lines.iter().any(|line| line.starts_with(GIT_HEADER));
    let mut parser = Parser { lines, next: 0, typed_in_crlf };
    let mut sections = Vec::new();
    // Anything may come before a file: a commit message, a diffstat. Stray hunk lines after one are a mistake.
    let mut in_preamble = true;
    while let Some(line) = parser.peek(0) {
        if line.starts_with(GIT_HEADER) || parser.at_names() {
            sections.push(parser.section()?);
            in_preamble = false;
            continue;
        }
        let is_skipped = line.starts_with("Only in ") && line.contains(": ") || line.starts_with("Binary files ");
        if is_skipped && !has_messages {
            return Err(parser.error(format!("'{}' names a change that the diff does not hold", excerpt(line))));
        }
        in_preamble |= line == "-- " || opens_commit(line);
        if !in_preamble && (line.starts_with(['+', '-']) || line.starts_with("@@")) {
            return Err(parser.outside(line));
        }
        parser.next += 1;
    }
    Ok(sections)
}

/// As `git format-patch` and `git log` print it.
fn opens_commit(line: &str) -> bool {
    let id = line.strip_prefix("From ").or(line.strip_prefix("commit ")).and_then(|rest| rest.get(..40));
    id.is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whether the line is plainly no part of a file, so that it may follow a hunk whatever the hunk's header counted.
fn ends_hunk(line: &str) -> bool {
    let openers = ["@@", "diff ", "Index: ", "Only in ", "Binary files ", "```", "*** End Patch"];
    openers.iter().any(|opener| line.starts_with(opener)) || opens_commit(line)
}

struct Parser<'a> {
    lines: Vec<&'a str>,
    next: usize,
    typed_in_crlf: bool,
}

/// What the lines before a file's hunks say.
#[derive(Default)]
struct Header<'a> {
    names: Option<(Cow<'a, str>, Cow<'a, str>)>,
    rename_from: Option<Cow<'a, str>>,
    rename_to: Option<Cow<'a, str>>,
    created: bool,
    deleted: bool,
    executable: Option<bool>,
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> Option<&'a str> {
        self.lines.get(self.next + ahead).map(|line| line.strip_suffix('\r').unwrap_or(line))
    }

    fn starts(&self, ahead: usize, prefix: &str) -> bool {
        self.peek(ahead).is_some_and(|line| line.starts_with(prefix))
    }

    fn at_names(&self) -> bool {
        self.starts(0, "--- ") && self.starts(1, "+++ ")
    }

    fn error(&self, why: impl Into<String>) -> PatchError {
        PatchError::InvalidHunk { line: self.next + 1, why: why.into() }
    }

    fn outside(&self, line: &str) -> PatchError {
        self.error(format!(
            "'{}' is outside any hunk. Every line of a hunk, this one's predecessors too, starts with ' ', '+' or '-'",
            excerpt(line)
        ))
    }

    fn section(&mut self) -> Result<Section<'a>, PatchError> {
        let mut header = self.git_header()?;
        let prefixes = header.names.as_ref().and_then(|(old, new)| own_prefixes(old, new));
        if let (true, Some(old), Some(new)) = (self.at_names(), self.peek(0), self.peek(1)) {
            // `diff -N` shows a missing file as an empty one from the start of 1970, in its own time zone.
            let is_ancient = |line: &str| line.contains("\t1970-01-01 ") || line.contains("\t1969-12-31 ");
            let side = |line: &'a str, empty_range: &str| {
                let is_missing = is_ancient(line)
                    && is_ancient(old) != is_ancient(new)
                    && self.peek(2).is_some_and(|ranges| ranges.contains(empty_range));
                if is_missing { NO_FILE.into() } else { name(&line[4..]) }
            };
            header.names = Some((side(old, " -0,0 "), side(new, " +0,0 ")));
            self.next += 2;
        }
        let mut otherwise = None;
        let (old, new) = match (header.rename_from, header.rename_to, header.names) {
            (Some(old), Some(new), _) => (old, new),
            (_, _, Some((old, new))) => {
                let (old, new) = without_prefixes(old, new, prefixes.unwrap_or(["a/", "b/"]));
                if old == NO_FILE || new == NO_FILE || old == new {
                    (old, new)
                } else {
                    // With no rename declared, these are two versions of one file: `f.orig f`, or `f f.new`.
                    let (file, copy) = if new.starts_with(&*old) { (old, new) } else { (new, old) };
                    otherwise = Some(copy);
                    (file.clone(), file)
                }
            }
            _ => return Err(self.error("Expected the file's names, on a '--- ' and a '+++ ' line")),
        };
        if old.is_empty() || new.is_empty() || (old == NO_FILE && new == NO_FILE) {
            return Err(self.error("The '--- ' and '+++ ' lines before this one name no file"));
        }
        let mut hunks = Vec::new();
        while self.starts(0, "@@") {
            hunks.push(self.hunk()?);
        }
        if header.created || old == NO_FILE {
            let mode = (header.executable == Some(true)).then_some(0o755);
            return Ok(Section { path: new, change: Change::Add { content: self.content(&hunks)?, mode } });
        }
        if header.deleted || new == NO_FILE {
            return Ok(Section { path: old, change: Change::Delete { hunks } });
        }
        let move_to = (old != new).then_some(new);
        if hunks.is_empty() && move_to.is_none() && header.executable.is_none() {
            return Err(self.error(format!("Update file hunk for path '{}' is empty", excerpt(&old))));
        }
        Ok(Section { path: old, change: Change::Update { otherwise, move_to, hunks, executable: header.executable } })
    }

    fn git_header(&mut self) -> Result<Header<'a>, PatchError> {
        let mut header = Header::default();
        let Some(names) = self.peek(0).and_then(|line| line.strip_prefix(GIT_HEADER)) else { return Ok(header) };
        // These names matter only where no others follow, and then they are the same name twice.
        header.names = names.split_at_checked(names.len() / 2).map(|(old, new)| (name(old), name(new.trim_start())));
        self.next += 1;
        while let Some(line) = self.peek(0) {
            let opens = |prefixes: &[&str]| prefixes.iter().any(|prefix| line.starts_with(prefix));
            let is_mode = opens(&["new file mode ", "new mode ", "deleted file mode ", "old mode ", "index "]);
            let special = is_mode && (line.ends_with(" 120000") || line.ends_with(" 160000"));
            if special || opens(&["copy from ", "Binary files ", "GIT binary patch"]) {
                let why =
                    "Copies, binary files, symlinks and submodules cannot be patched here; run `git apply` instead";
                return Err(self.error(why));
            } else if opens(&["new file mode ", "new mode "]) {
                header.created = line.starts_with("new file");
                header.executable = Some(line.ends_with("755"));
            } else if line.starts_with("deleted file mode ") {
                header.deleted = true;
            } else if let Some(path) = line.strip_prefix("rename from ") {
                header.rename_from = Some(name(path));
            } else if let Some(path) = line.strip_prefix("rename to ") {
                header.rename_to = Some(name(path));
            } else if !is_mode && !opens(&["similarity index ", "dissimilarity index "]) {
                break;
            }
            self.next += 1;
        }
        Ok(header)
    }

    /// Models miscount, so the header's counts only settle lines that could be read two ways.
    fn hunk(&mut self) -> Result<Hunk<'a>, PatchError> {
        let ranges = self.peek(0).and_then(Ranges::parse);
        let mut hunk = Hunk { offset: ranges.as_ref().map(|ranges| ranges.offset), ..Hunk::default() };
        hunk.heading = self.peek(0).and_then(Ranges::heading);
        let mut is_miscounted = ranges.is_none();
        let (mut old_left, mut new_left) = ranges.map_or((0, 0), |ranges| (ranges.old, ranges.new));
        let mut trailing_blanks = 0;
        self.next += 1;
        while let Some(text) = self.peek(0) {
            let counted = old_left > 0 || new_left > 0;
            let next_file = self.at_names() && self.starts(2, "@@") && (old_left, new_left) != (1, 1);
            let signature = text == "-- "
                && !counted
                && self.peek(1).is_some_and(|next| Line::parse(next, false).is_none() && !ends_hunk(next));
            let crlf = !self.typed_in_crlf && self.lines[self.next].ends_with('\r');
            match Line::parse(text, crlf) {
                Some(_) if next_file || signature => break,
                Some(line) => {
                    is_miscounted |= !counted && !text.is_empty();
                    old_left = old_left.saturating_sub(usize::from(line.role != Role::Added));
                    new_left = new_left.saturating_sub(usize::from(line.role != Role::Removed));
                    trailing_blanks = if text.is_empty() && !counted { trailing_blanks + 1 } else { 0 };
                    hunk.lines.push(line);
                }
                None if text.starts_with("\\ ") => hunk.mark_unterminated(),
                None if ends_hunk(text) || !counted && !is_miscounted => break,
                None => return Err(self.outside(text)),
            }
            self.next += 1;
        }
        hunk.lines.truncate(hunk.lines.len() - trailing_blanks);
        if hunk.lines.is_empty() {
            return Err(self.error("Update hunk does not contain any lines"));
        }
        Ok(hunk)
    }

    fn content(&self, hunks: &[Hunk]) -> Result<String, PatchError> {
        let mut content = String::new();
        for line in hunks.iter().flat_map(|hunk| &hunk.lines) {
            if line.role != Role::Added {
                return Err(self.error("Every line of the new file before this one must start with '+'"));
            }
            content.extend([line.text, if line.crlf { "\r\n" } else { "\n" }]);
        }
        if hunks.last().is_some_and(|hunk| hunk.final_newline == Some(false)) {
            content.pop();
        }
        Ok(content)
    }
}

/// A name without the time stamp that may follow it, and without git's C-style quoting.
fn name(text: &str) -> Cow<'_, str> {
    let text = text.split('\t').next().unwrap_or_default().trim_end();
    let Some(quoted) = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return text.into() };
    let mut bytes = quoted.bytes();
    let mut plain = Vec::new();
    while let Some(byte) = bytes.next() {
        plain.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(first @ b'0'..=b'3') => bytes.by_ref().take(2).fold(first & 7, |sum, digit| sum << 3 | digit & 7),
            Some(letter) => b"abtnvfr".iter().position(|known| *known == letter).map_or(letter, |at| 7 + at as u8),
        });
    }
    String::from_utf8_lossy(&plain).into_owned().into()
}

/// The pair that git puts before the names under `diff.mnemonicPrefix`.
fn own_prefixes(old: &str, new: &str) -> Option<[&'static str; 2]> {
    let prefix = |name: &str| ["c/", "i/", "o/", "w/"].into_iter().find(|prefix| name.starts_with(prefix));
    Some([prefix(old)?, prefix(new)?]).filter(|[old, new]| old != new)
}

/// Drops the prefixes only when both sides agree, since a folder may really be called `a`.
fn without_prefixes<'a>(old: Cow<'a, str>, new: Cow<'a, str>, prefixes: [&str; 2]) -> (Cow<'a, str>, Cow<'a, str>) {
    let strip = |name: &str, prefix: &str| -> Option<Cow<'a, str>> {
        if name == NO_FILE { Some(NO_FILE.into()) } else { Some(name.strip_prefix(prefix)?.to_owned().into()) }
    };
    strip(&old, prefixes[0]).zip(strip(&new, prefixes[1])).unwrap_or((old, new))
}
