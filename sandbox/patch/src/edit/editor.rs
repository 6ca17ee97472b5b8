//! The text editor's edits: replace one string, or insert after a line.

use memchr::memmem;

use super::Edited;
use super::text::{Splice, Text};
use crate::error::{PatchError, excerpt};

const MAX_LISTED_MATCHES: usize = 10;

pub(crate) fn replace(text: &Text, old: &str, new: &str, path: &str) -> Result<Edited, PatchError> {
    let [old, new] = [old, new].map(|side| side.strip_prefix('\u{feff}').filter(|_| text.has_bom()).unwrap_or(side));
    if old.is_empty() {
        return Err(PatchError::Refused(
            "No replacement was performed: old_str is empty. Use insert or create.".into(),
        ));
    }
    // A model sees lines without their carriage returns, so unless it wrote some they are left out of the search.
    let is_literal = old.contains('\r');
    let returns: Vec<usize> = if is_literal { Vec::new() } else { memmem::find_iter(text.body, b"\r\n").collect() };
    let mut searched = Vec::with_capacity(text.body.len());
    let mut next = 0;
    for at in returns.iter().copied().chain([text.body.len()]) {
        searched.extend_from_slice(&text.body[next..at]);
        next = at + 1;
    }
    let in_file =
        |offset: usize| offset + returns.iter().zip(0..).take_while(|(at, before)| *at - before < offset).count();

    let finder = memmem::Finder::new(old);
    let starts = std::iter::successors(finder.find(&searched), |at| Some(at + 1 + finder.find(&searched[at + 1..])?));
    let (start, end) = match starts.take(MAX_LISTED_MATCHES).collect::<Vec<_>>()[..] {
        [only] => (in_file(only), in_file(only + old.len())),
        [] => {
            return Err(PatchError::Refused(format!(
                "No replacement was performed, old_str `{}` did not appear verbatim in {path}.",
                excerpt(old)
            )));
        }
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
    let new = if is_literal { new.into() } else { with_endings(new, text.ending_near(lines.start)) };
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
