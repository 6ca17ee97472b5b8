//! A file's lines as HTML, with syntax colours and with the words marked that changed.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

use super::parse::{File, Line};
use crate::console::syntax::Painter;

/// A longer change is a rewrite, in which marks would say nothing.
const LONGEST_CHANGE_BYTES: usize = 10_000;
/// Marks help only if at least this share of the shorter side stays, not counting spaces.
const KEPT_PERCENT: usize = 40;

/// A run of letters and digits, or any other single character.
struct Word<'a> {
    line: usize,
    start: usize,
    text: &'a str,
}

fn words<'a>(lines: &[Line<'a>], class: &str) -> Vec<Word<'a>> {
    let mut words = Vec::new();
    for (line, Line { text, .. }) in lines.iter().enumerate().filter(|(_, line)| line.class == class) {
        let mut start = 0;
        while start < text.len() {
            let rest = &text[start..];
            let letters = rest.find(|character: char| !character.is_alphanumeric()).unwrap_or(rest.len());
            let length = letters.max(rest.ceil_char_boundary(1));
            words.push(Word { line, start, text: &rest[..length] });
            start += length;
        }
    }
    words
}

fn size<'a>(words: impl IntoIterator<Item = &'a Word<'a>>) -> usize {
    words.into_iter().map(|word| word.text.trim().len()).sum()
}

/// For each line of one change, the stretches that the other side lacks.
fn changed_words(lines: &[Line]) -> Vec<Vec<Range<usize>>> {
    let mut marks = vec![Vec::<Range<usize>>::new(); lines.len()];
    let has = |class| lines.iter().any(|line| line.class == class);
    if !has("removed")
        || !has("added")
        || lines.iter().map(|line| line.text.len()).sum::<usize>() > LONGEST_CHANGE_BYTES
    {
        return marks;
    }
    let (old, new, mut input) = (words(lines, "removed"), words(lines, "added"), InternedInput::default());
    input.update_before(old.iter().map(|word| word.text));
    input.update_after(new.iter().map(|word| word.text));
    let diff = Diff::compute(Algorithm::Myers, &input);
    let removed: Vec<_> = (0..).zip(&old).filter(|(place, _)| diff.is_removed(*place)).map(|(_, word)| word).collect();
    let added = (0..).zip(&new).filter(|(place, _)| diff.is_added(*place)).map(|(_, word)| word);
    if (size(&old) - size(removed.iter().copied())) * 100 < size(&old).min(size(&new)) * KEPT_PERCENT {
        return marks;
    }
    for Word { line, start, text } in removed.into_iter().chain(added) {
        // Two changed words with one space between them read better as one mark.
        let joins = |last: &mut Range<usize>| ["", " "].contains(&&lines[*line].text[last.end..*start]);
        let from = marks[*line].pop_if(joins).map_or(*start, |last| last.start);
        marks[*line].push(from..start + text.len());
    }
    marks
}

impl<'a> File<'a> {
    /// Each line with its HTML.
    pub fn painted(&self) -> Vec<(&Line<'a>, String)> {
        let is_change = |line: &Line| ["removed", "added"].contains(&line.class);
        let marks = self.lines.chunk_by(|line, next| is_change(line) && is_change(next)).flat_map(changed_words);
        let fresh = Painter::for_file(&self.path);
        let (mut old, mut new) = (fresh, fresh);
        let mut paint = |line: &Line, marks: &[Range<usize>]| match line.class {
            "removed" => old.line(line.text, marks),
            "added" => new.line(line.text, marks),
            "same" => {
                let html = new.line(line.text, marks);
                old = new;
                html
            }
            // What lies between two hunks is unknown, so a comment that was open counts as closed.
            _ => {
                (old, new) = (fresh, fresh);
                Painter::for_file("").line(line.text, marks)
            }
        };
        self.lines.iter().zip(marks).map(|(line, marks)| (line, paint(line, &marks))).collect()
    }
}
