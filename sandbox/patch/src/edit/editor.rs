//! The text editor's edits: replace a string, or insert after a line.

use memchr::memmem;

use super::Edited;
use super::text::{Splice, Text};
use crate::error::{PatchError, excerpt};

const MAX_LISTED_MATCHES: usize = 10;
/// Bounds what replacing a short string with a long one can make.
const MAX_REPLACED_BYTES: usize = 256 << 20;

/// A replacement of `old` with `new`, and the text in which `old` is looked for.
struct Search<'a> {
    old: &'a str,
    new: &'a str,
    /// A model sees lines without their carriage returns, so unless it wrote some they are left out of the search.
    is_literal: bool,
    searched: Vec<u8>,
    /// The offsets in `searched` before which a carriage return was left out.
    returns: Vec<usize>,
}

impl<'a> Search<'a> {
    fn new(text: &Text, old: &'a str, new: &'a str) -> Result<Self, PatchError> {
        let [old, new] =
            [old, new].map(|side| side.strip_prefix('\u{feff}').filter(|_| text.has_bom()).unwrap_or(side));
        if old.is_empty() {
            return Err(PatchError::Refused(
                "No replacement was performed: old_str is empty. Use insert or create.".into(),
            ));
        }
        let is_literal = old.contains('\r');
        let (mut searched, mut returns, mut next) = (Vec::with_capacity(text.body.len()), Vec::new(), 0);
        for at in memmem::find_iter(text.body, b"\r\n").filter(|_| !is_literal) {
            searched.extend_from_slice(&text.body[next..at]);
            returns.push(searched.len());
            next = at + 1;
        }
        searched.extend_from_slice(&text.body[next..]);
        Ok(Self { old, new, is_literal, searched, returns })
    }

    fn in_file(&self, offset: usize) -> usize {
        offset + self.returns.partition_point(|at| *at < offset)
    }

    /// The new text, with the line endings that the file has around `line`.
    fn new_at(&self, text: &Text, line: usize) -> Vec<u8> {
        if self.is_literal { self.new.into() } else { with_endings(self.new, text.ending_near(line)) }
    }

    fn not_found(&self, path: &str) -> PatchError {
        PatchError::Refused(format!(
            "No replacement was performed, old_str `{}` did not appear verbatim in {path}.",
            excerpt(self.old)
        ))
    }
}

/// The whole file with every `old` replaced, and how many there were.
pub(crate) fn replace_all(text: &Text, old: &str, new: &str, path: &str) -> Result<(Vec<u8>, usize), PatchError> {
    let search = Search::new(text, old, new)?;
    let (mut changed, mut next, mut count) = (text.bom.to_vec(), 0, 0);
    for at in memmem::find_iter(&search.searched, search.old) {
        let start = search.in_file(at);
        changed.extend_from_slice(&text.body[next..start]);
        changed.extend(search.new_at(text, text.line_at(start)));
        if changed.len() > MAX_REPLACED_BYTES {
            return Err(PatchError::Refused(format!("{path} would grow past {} MiB", MAX_REPLACED_BYTES >> 20)));
        }
        (next, count) = (search.in_file(at + search.old.len()), count + 1);
    }
    if count == 0 {
        return Err(search.not_found(path));
    }
    changed.extend_from_slice(&text.body[next..]);
    Ok((changed, count))
}

pub(crate) fn replace(text: &Text, old: &str, new: &str, path: &str) -> Result<Edited, PatchError> {
    let search = Search::new(text, old, new)?;
    let (old, new, searched) = (search.old, search.new, &search.searched);
    let in_file = |offset| search.in_file(offset);
    let finder = memmem::Finder::new(old);
    let starts = std::iter::successors(finder.find(searched), |at| Some(at + 1 + finder.find(&searched[at + 1..])?));
    let (start, end) = match starts.take(MAX_LISTED_MATCHES).collect::<Vec<_>>()[..] {
        [only] => (in_file(only), in_file(only + old.len())),
        [] => return Err(search.not_found(path)),
        ref several => {
            let lines: Vec<usize> = several.iter().map(|at| text.line_at(in_file(*at)) + 1).collect();
            return Err(PatchError::Refused(format!(
                "No replacement was performed. Multiple occurrences of old_str `{}` in lines {lines:?}. \
                 Include more of the text around it, so that it is unique.",
                excerpt(old)
            )));
        }
    };
    // A replacement may join the line after it to its own last one.
    let joins = end < text.body.len() && old.ends_with('\n') && !new.ends_with('\n');
    let lines = text.line_at(start)..text.line_at(end - 1) + 1 + usize::from(joins);
    let new = search.new_at(text, lines.start);
    let new = [&text.body[text.start(lines.start)..start], &new, &text.body[end..text.start(lines.end)]].concat();
    Ok(Edited { splices: vec![Splice { old: lines, new }], note: None })
}

pub(crate) fn insert(text: &Text, after: usize, new: &str) -> Result<Edited, PatchError> {
    if after > text.len() {
        return Err(PatchError::Refused(format!(
            "Invalid `insert_line` parameter: {after}. It should be within the range of lines of the file: [0, {}]",
            text.len()
        )));
    }
    let ending = text.ending_near(after.saturating_sub(1));
    let mut new = with_endings(new, ending);
    if !new.ends_with(b"\n") {
        new.extend(ending);
    }
    let mut splices = vec![Splice { old: after..after, new }];
    text.settle_end(&mut splices, None);
    Ok(Edited { splices, note: None })
}

fn with_endings(text: &str, ending: &[u8]) -> Vec<u8> {
    text.replace("\r\n", "\n").split('\n').map(str::as_bytes).collect::<Vec<_>>().join(ending)
}
