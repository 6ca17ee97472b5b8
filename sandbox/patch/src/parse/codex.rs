//! Codex's patch format: an envelope of file sections, whose hunks are placed by context and anchors.

use std::borrow::Cow;

use super::{Change, Hunk, Line, Ranges, Section};
use crate::error::{PatchError, excerpt};

pub(super) const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const ADD: &str = "*** Add File:";
const DELETE: &str = "*** Delete File:";
const UPDATE: &str = "*** Update File:";
const MOVE: &str = "*** Move to:";
/// Codex names the machine that a patch is for. A session has only one.
const ENVIRONMENT: &str = "*** Environment ID:";
const END_OF_FILE: &str = "*** End of File";

pub(super) fn parse(text: &str) -> Result<Vec<Section<'_>>, PatchError> {
    let lines: Vec<&str> = text.trim().lines().collect();
    if lines.first().map(|line| line.trim()) != Some(BEGIN) {
        return Err(PatchError::Invalid(format!("The first line of the patch must be '{BEGIN}'")));
    }
    if lines.last().map(|line| line.trim()) != Some(END) {
        return Err(PatchError::Invalid(format!("The last line of the patch must be '{END}'")));
    }
    let mut parser = Parser { lines: &lines[..lines.len() - 1], next: 1 };
    parser.skip_blank();
    parser.take(|line| line.trim_start().strip_prefix(ENVIRONMENT));
    let mut sections = Vec::new();
    while let Some(header) = parser.skip_blank() {
        sections.push(parser.section(header.trim())?);
    }
    Ok(sections)
}

struct Parser<'a, 'l> {
    lines: &'l [&'a str],
    next: usize,
}

impl<'a> Parser<'a, '_> {
    fn peek(&self) -> Option<&'a str> {
        self.lines.get(self.next).copied()
    }

    /// Takes the next line if `read` makes something of it.
    fn take<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let value = read(self.peek()?)?;
        self.next += 1;
        Some(value)
    }

    fn skip_blank(&mut self) -> Option<&'a str> {
        while self.take(|line| line.trim().is_empty().then_some(())).is_some() {}
        self.peek()
    }

    fn error(&self, why: impl Into<String>) -> PatchError {
        PatchError::InvalidHunk { line: self.next + 1, why: why.into() }
    }

    fn path(&mut self, marker: &str, line: &'a str) -> Result<Option<Cow<'a, str>>, PatchError> {
        match line.strip_prefix(marker).map(str::trim) {
            None => Ok(None),
            Some("") => Err(self.error(format!("'{marker}' must be followed by a path"))),
            Some(path) => {
                self.next += 1;
                Ok(Some(path.into()))
            }
        }
    }

    fn section(&mut self, header: &'a str) -> Result<Section<'a>, PatchError> {
        if let Some(path) = self.path(ADD, header)? {
            Ok(Section { path, change: self.addition()? })
        } else if let Some(path) = self.path(DELETE, header)? {
            Ok(Section { path, change: Change::Delete { hunks: Vec::new() } })
        } else if let Some(path) = self.path(UPDATE, header)? {
            Ok(Section { change: self.update(&path)?, path })
        } else {
            Err(self.error(format!(
                "'{}' is not a valid hunk header. Valid hunk headers: '{ADD} {{path}}', '{DELETE} {{path}}', \
                 '{UPDATE} {{path}}'",
                excerpt(header)
            )))
        }
    }

    fn addition(&mut self) -> Result<Change<'a>, PatchError> {
        let mut content = String::new();
        while let Some(text) = self.take(|line| line.strip_prefix('+')) {
            content.extend([text, "\n"]);
        }
        if self.take(|line| line.starts_with("\\ ").then_some(())).is_some() {
            content.pop();
        }
        let error = self.error("Every line of an added file must start with '+', empty lines too");
        match self.skip_blank() {
            Some(line) if line.starts_with('+') => Err(error),
            _ => Ok(Change::Add { content, mode: None }),
        }
    }

    fn update(&mut self, path: &str) -> Result<Change<'a>, PatchError> {
        let header_line = self.next;
        let move_to = self.path(MOVE, self.peek().unwrap_or_default())?;
        // Models that know unified diffs sometimes name the file again.
        if let [old, new, ranges, ..] = &self.lines[self.next..]
            && old.starts_with("--- ")
            && new.starts_with("+++ ")
            && ranges.starts_with("@@")
        {
            self.next += 2;
        }
        let mut hunks = Vec::new();
        while let Some(line) = self.skip_blank().filter(|line| !line.starts_with("***")) {
            if !hunks.is_empty() && !line.starts_with("@@") {
                return Err(self.error(format!(
                    "Expected update hunk to start with a @@ context marker, got: '{}'. Within a hunk, every line \
                     starts with ' ', '+' or '-'",
                    excerpt(line)
                )));
            }
            hunks.push(self.hunk()?);
        }
        if hunks.is_empty() && move_to.is_none() {
            let why = format!("Update file hunk for path '{}' is empty", excerpt(path));
            return Err(PatchError::InvalidHunk { line: header_line, why });
        }
        Ok(Change::Update { otherwise: None, move_to, hunks, executable: None })
    }

    fn hunk(&mut self) -> Result<Hunk<'a>, PatchError> {
        let mut hunk = Hunk::default();
        while let Some(line) = self.take(|line| line.starts_with("@@").then_some(line)) {
            let anchor = line[2..].strip_prefix(' ').unwrap_or(&line[2..]);
            match Ranges::parse(line) {
                Some(ranges) => (hunk.offset, hunk.heading) = (Some(ranges.offset), Ranges::heading(line)),
                None if anchor.trim().is_empty() => {}
                None => hunk.anchors.push(anchor),
            }
        }
        loop {
            if let Some(line) = self.take(|line| Line::parse(line, false)) {
                hunk.lines.push(line);
            } else if self.take(|line| line.starts_with("\\ ").then_some(())).is_some() {
                hunk.mark_unterminated();
            } else {
                break;
            }
        }
        if hunk.lines.is_empty() {
            return Err(match self.peek() {
                Some(line) if !line.starts_with("***") => self.error(format!(
                    "Unexpected line found in update hunk: '{}'. Every line should start with ' ' (context line), \
                     '+' (added line), or '-' (removed line)",
                    excerpt(line)
                )),
                _ => self.error("Update hunk does not contain any lines"),
            });
        }
        hunk.at_end |= self.take(|line| (line.trim_end() == END_OF_FILE).then_some(())).is_some();
        Ok(hunk)
    }
}
