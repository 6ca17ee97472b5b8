//! A file as lines of bytes, and replacements of whole lines in it.

use std::ops::Range;

use crate::error::PatchError;

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// Indexes take memory by the line, however short the lines are.
const MAX_LINES: usize = 5_000_000;

/// Replaces the lines `old` with `new`, which includes its line endings.
#[derive(Debug)]
pub(crate) struct Splice {
    pub old: Range<usize>,
    pub new: Vec<u8>,
}

pub(crate) struct Text<'a> {
    pub bom: &'a [u8],
    pub body: &'a [u8],
    /// Where each line starts, and then the body's length.
    starts: Vec<usize>,
    /// Whether a carriage return with no line feed after it ends a line.
    lone_returns_end_lines: bool,
}

/// The name of the encoding, if it is one in which ASCII text does not look like ASCII.
pub fn wide_encoding(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => Some("UTF-32"),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Some("UTF-16"),
        [1..=127, 0, 1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, 0, 1..=127, ..] => Some("UTF-16"),
        _ => None,
    }
}

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8], path: &str) -> Result<Self, PatchError> {
        if let Some(encoding) = wide_encoding(bytes) {
            return Err(PatchError::Refused(format!(
                "{path} is encoded as {encoding}, which cannot be edited by line. Convert it to UTF-8 first, with iconv"
            )));
        }
        let (bom, body) = bytes.split_at(if bytes.starts_with(BOM) { BOM.len() } else { 0 });
        let text = Self::verbatim(body).map(|text| Self { bom, ..text });
        text.ok_or_else(|| PatchError::Refused(format!("{path} has over {MAX_LINES} lines; edit it with a command")))
    }

    /// The bytes as lines, with no regard to their encoding. `None` if there are too many.
    pub fn verbatim(body: &'a [u8]) -> Option<Self> {
        let starts = line_starts(body, memchr::memchr_iter(b'\n', body))?;
        Some(Self { bom: &[], body, starts, lone_returns_end_lines: false })
    }

    /// The same text with a line ending at each lone carriage return, if it has any.
    pub fn split_at_lone_returns(&self) -> Option<Self> {
        let is_last_of_ending = |at: &usize| !self.body[*at..].starts_with(b"\r\n");
        memchr::memchr_iter(b'\r', self.body).find(is_last_of_ending)?;
        let starts = line_starts(self.body, memchr::memchr2_iter(b'\n', b'\r', self.body).filter(is_last_of_ending))?;
        Some(Self { bom: self.bom, body: self.body, starts, lone_returns_end_lines: true })
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn has_bom(&self) -> bool {
        !self.bom.is_empty()
    }

    pub fn lacks_final_newline(&self) -> bool {
        !self.body.is_empty() && self.without_ending(self.body).len() == self.body.len()
    }

    pub fn start(&self, line: usize) -> usize {
        self.starts[line]
    }

    /// The line that holds the byte at `offset`.
    pub fn line_at(&self, offset: usize) -> usize {
        self.starts.partition_point(|start| *start <= offset) - 1
    }

    /// These lines, with their endings.
    pub fn raw(&self, lines: Range<usize>) -> &'a [u8] {
        &self.body[self.starts[lines.start]..self.starts[lines.end]]
    }

    /// One line, without its ending.
    pub fn line(&self, index: usize) -> &'a [u8] {
        self.without_ending(self.raw(index..index + 1))
    }

    /// The ending for a new line that replaces or adjoins line `index`.
    pub fn ending_near(&self, index: usize) -> &'static [u8] {
        let terminated = self.len() - usize::from(self.lacks_final_newline());
        match terminated.checked_sub(1).map(|last| index.min(last)) {
            Some(index) if self.raw(index..index + 1).ends_with(b"\r\n") => b"\r\n",
            Some(index) if self.raw(index..index + 1).ends_with(b"\r") => b"\r",
            _ => b"\n",
        }
    }

    /// Makes the last of `splices`, whose new lines are all terminated, leave the file's end as wanted.
    /// No two splices may touch, so that the line before the last one is free to be taken in.
    pub fn settle_end(&self, splices: &mut [Splice], final_newline: Option<bool>) {
        let Some(last) = splices.last_mut().filter(|last| last.old.end == self.len()) else { return };
        let terminated = final_newline.unwrap_or(!self.lacks_final_newline());
        let follows_open_line = last.old.is_empty() && self.lacks_final_newline();
        if last.old.start > 0 && (follows_open_line || (last.new.is_empty() && !terminated)) {
            last.old.start -= 1;
            last.new = [self.line(last.old.start), self.ending_near(last.old.start), &last.new].concat();
        }
        if !terminated {
            last.new.truncate(self.without_ending(&last.new).len());
        }
    }

    /// The whole file, after `splices`, which are in order.
    pub fn spliced(&self, splices: &[Splice]) -> Vec<u8> {
        let mut pieces = vec![self.bom];
        let mut next = 0;
        for splice in splices {
            pieces.extend([self.raw(next..splice.old.start), &splice.new]);
            next = splice.old.end;
        }
        pieces.push(self.raw(next..self.len()));
        pieces.concat()
    }

    fn without_ending<'l>(&self, line: &'l [u8]) -> &'l [u8] {
        match line {
            [rest @ .., b'\r', b'\n'] | [rest @ .., b'\n'] => rest,
            [rest @ .., b'\r'] if self.lone_returns_end_lines => rest,
            _ => line,
        }
    }
}

/// Where each line starts, and then the body's length, given the last byte of each line ending.
fn line_starts(body: &[u8], endings: impl Iterator<Item = usize>) -> Option<Vec<usize>> {
    let mut starts = vec![0];
    starts.extend(endings.map(|at| at + 1).take(MAX_LINES + 1));
    if starts.len() > MAX_LINES + 1 {
        return None;
    }
    if starts.last() != Some(&body.len()) {
        starts.push(body.len());
    }
    Some(starts)
}
