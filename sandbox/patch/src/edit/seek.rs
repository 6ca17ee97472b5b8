//! Finds runs of lines in a file, exactly or loosely, in time linear in the file and the patch.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ops::Range;

use super::text::Text;

/// A failed search reads to the end of the file. Once that has happened a few times an index makes most such
/// searches free, and this many passes in all end the rest.
const MISSES_BEFORE_INDEX: usize = 4;
const MAX_PASSES: usize = 512;
const MIN_BUDGET: usize = 50_000_000;

/// What a comparison overlooks. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Exact,
    TrailingSpace,
    Indentation,
    Punctuation,
}

impl Level {
    const ALL: [Self; 4] = [Self::Exact, Self::TrailingSpace, Self::Indentation, Self::Punctuation];

    fn key(self, line: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Exact => line.into(),
            Self::TrailingSpace => line.trim_ascii_end().into(),
            Self::Punctuation if !line.is_ascii() => {
                // Lossy, because that is how a model was shown a line that is not UTF-8.
                let plain: String = String::from_utf8_lossy(line).chars().map(plain_punctuation).collect();
                plain.trim().as_bytes().to_vec().into()
            }
            Self::Indentation | Self::Punctuation => line.trim_ascii().into(),
        }
    }
}

fn plain_punctuation(c: char) -> char {
    match c {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201B}' => '\'',
        '\u{201C}'..='\u{201F}' => '"',
        '\u{A0}' | '\u{2002}'..='\u{200A}' | '\u{202F}' | '\u{205F}' | '\u{3000}' | '\u{FEFF}' => ' ',
        _ => c,
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Found {
    pub start: usize,
    pub level: Level,
}

pub(super) struct Seeker<'a> {
    text: &'a Text<'a>,
    /// By level: the last line that has each key.
    last_seen: [OnceCell<HashMap<Cow<'a, [u8]>, usize>>; 4],
    misses: Cell<usize>,
    /// Bytes that failed searches may still read.
    budget: Cell<usize>,
}

impl<'a> Seeker<'a> {
    pub fn new(text: &'a Text<'a>) -> Self {
        let budget = Cell::new(MIN_BUDGET + MAX_PASSES * text.body.len());
        Self { text, last_seen: Default::default(), misses: Cell::new(0), budget }
    }

    /// Whether searching has been given up, so that nothing more will be found.
    pub fn exhausted(&self) -> bool {
        self.budget.get() == 0
    }

    /// Whether `lines` stand exactly at `start`, and how loosely.
    pub fn at(&self, lines: &[&[u8]], start: usize) -> Option<Found> {
        start.checked_add(lines.len()).filter(|end| *end <= self.text.len())?;
        let fits = |level: &Level| {
            lines.iter().zip(start..).all(|(line, index)| level.key(line) == level.key(self.text.line(index)))
        };
        Level::ALL.into_iter().find(fits).map(|level| Found { start, level })
    }

    /// The first place from `from` on, at the strictest level that has one.
    pub fn first(&self, lines: &[&[u8]], from: usize) -> Option<Found> {
        self.first_from(Level::Exact, lines, from)
    }

    /// The same, but places that match at `strictest` or better count alike.
    pub fn first_from(&self, strictest: Level, lines: &[&[u8]], from: usize) -> Option<Found> {
        Level::ALL.into_iter().filter(|level| *level >= strictest).find_map(|level| {
            if self.exhausted() || self.lacks_a_line(lines, from, level) {
                return None;
            }
            let last = self.scan(lines.iter(), from..self.text.len(), level);
            if last.is_none() {
                self.misses.set(self.misses.get() + 1);
                self.charge(from);
            }
            self.at(lines, last? + 1 - lines.len())
        })
    }

    /// Counts a search from line `from` on that did not move the patch forward.
    pub fn charge(&self, from: usize) {
        self.budget.set(self.budget.get().saturating_sub(self.text.body.len() - self.text.start(from)));
    }

    /// The start of the last place that lies wholly `within`.
    pub fn last(&self, lines: &[&[u8]], within: Range<usize>, level: Level) -> Option<usize> {
        self.scan(lines.iter().rev(), within.rev(), level)
    }

    fn lacks_a_line(&self, lines: &[&[u8]], from: usize, level: Level) -> bool {
        if self.misses.get() < MISSES_BEFORE_INDEX {
            return false;
        }
        let last_seen = self.last_seen[level as usize]
            .get_or_init(|| (0..self.text.len()).map(|index| (level.key(self.text.line(index)), index)).collect());
        lines.iter().any(|line| last_seen.get(level.key(line).as_ref()).is_none_or(|last| *last < from))
    }

    /// Knuth-Morris-Pratt over whole lines. Gives the index at which the non-empty pattern was completed.
    fn scan<'p>(
        &self,
        pattern: impl Iterator<Item = &'p &'p [u8]>,
        mut indexes: impl Iterator<Item = usize>,
        level: Level,
    ) -> Option<usize> {
        let pattern: Vec<Cow<[u8]>> = pattern.map(|line| level.key(line)).collect();
        let advance = |borders: &[usize], mut matched: usize, key: &[u8]| loop {
            if *pattern[matched] == *key {
                break matched + 1;
            } else if matched == 0 {
                break 0;
            }
            matched = borders[matched - 1];
        };
        let mut borders = vec![0; pattern.len()];
        for index in 1..pattern.len() {
            borders[index] = advance(&borders, borders[index - 1], &pattern[index]);
        }
        let mut matched = 0;
        indexes.find(|index| {
            matched = advance(&borders, matched, &level.key(self.text.line(*index)));
            matched == pattern.len()
        })
    }
}
