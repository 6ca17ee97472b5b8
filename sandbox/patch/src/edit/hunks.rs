//! Places a file's hunks, refuses those that could land in two places, and turns them into splices.

use super::Edited;
use super::seek::{Found, Level, Seeker};
use super::text::{Splice, Text};
use crate::error::{PatchError, excerpt};
use crate::parse::{Hunk, Line, Role};

const MAX_QUOTED_LINES: usize = 40;
const MAX_NUMBERED_LINES: usize = 10;

/// A hunk at its earliest place.
struct Placed<'h> {
    hunk: &'h Hunk<'h>,
    /// The hunk's lines, less any trailing blank context that the file lacks.
    lines: &'h [Line<'h>],
    old: Vec<&'h [u8]>,
    anchors: Vec<Found>,
    found: Found,
    /// The end of the file, or a line number that proved right, leaves it no other place.
    pinned: bool,
    /// It has nothing to match, and goes to the end whatever the order of the hunks.
    appended: bool,
}

pub(crate) fn apply(text: &Text, hunks: &[Hunk], path: &str) -> Result<Edited, PatchError> {
    let mut placer = Placer { text, seeker: Seeker::new(text), path, cursor: 0, drift: 0, heading: None };
    let mut placed =
        hunks.iter().zip(1..).map(|(hunk, number)| placer.place(hunk, number)).collect::<Result<Vec<_>, _>>()?;
    placer.refuse_ambiguity(&placed)?;
    placed.sort_by_key(|placed| placed.appended);

    let mut splices = Vec::new();
    placed.iter().for_each(|placed| push_splices(text, placed, &mut splices));
    text.settle_end(&mut splices, hunks.iter().rev().find_map(|hunk| hunk.final_newline));

    let loose = placed.iter().filter(|placed| placed.found.level != Level::Exact);
    let loose: Vec<String> = loose.map(|placed| (placed.found.start + 1).to_string()).collect();
    let note = (!loose.is_empty()).then(|| {
        format!(
            "Note: a loose match, ignoring whitespace or punctuation, was used in {path} at line {}{}. \
             Context lines were left as they were.",
            loose[..loose.len().min(MAX_NUMBERED_LINES)].join(", "),
            if loose.len() > MAX_NUMBERED_LINES { " and more" } else { "" },
        )
    });
    Ok(Edited { splices, note })
}

#[derive(Clone, Copy)]
enum Search {
    Best,
    Nearest,
}

struct Placer<'a> {
    text: &'a Text<'a>,
    seeker: Seeker<'a>,
    path: &'a str,
    cursor: usize,
    /// How far the last hunk was from its stated line number.
    drift: isize,
    /// The last hunk's heading, and where that hunk began.
    heading: Option<(&'a str, usize)>,
}

impl<'a> Placer<'a> {
    /// Models drop an anchor's indentation and a line's trailing spaces, so the best match may lie in another function
    /// than they meant. A nearer one is taken instead if it alone fits well and lies in its anchor's block.
    fn place(&mut self, hunk: &'a Hunk<'a>, number: usize) -> Result<Placed<'a>, PatchError> {
        let start = self.cursor;
        let mut placed = self.place_with(hunk, number, Search::Best);
        if !hunk.anchors.is_empty() && !placed.as_ref().is_ok_and(|placed| self.is_at_home(placed)) {
            let end = std::mem::replace(&mut self.cursor, start);
            match self.place_with(hunk, number, Search::Nearest) {
                Ok(nearer) if self.is_at_home(&nearer) => {
                    self.seeker.charge(start);
                    placed = Ok(nearer);
                }
                _ => self.cursor = end,
            }
        }
        let start = placed.as_ref().map_or(0, |placed| placed.found.start);
        self.drift = hunk.offset.map_or(0, |offset| start.wrapping_sub(offset).cast_signed());
        self.heading = hunk.heading.map(|heading| (heading, start));
        placed
    }

    /// Whether the hunk fits but for trailing spaces, among the lines that are indented under its last anchor.
    fn is_at_home(&self, placed: &Placed) -> bool {
        let indentation = |index: usize| self.text.line(index).iter().position(|byte| !byte.is_ascii_whitespace());
        let Some(anchor) = placed.anchors.last().filter(|_| placed.found.level <= Level::TrailingSpace) else {
            return false;
        };
        let (outer, mut above) = (indentation(anchor.start), anchor.start + 1..placed.found.start);
        above.all(|index| indentation(index).is_none_or(|inner| Some(inner) > outer))
    }

    fn place_with(&mut self, hunk: &'a Hunk<'a>, number: usize, search: Search) -> Result<Placed<'a>, PatchError> {
        let (level, body_level) = match search {
            Search::Best => (Level::Exact, Level::Exact),
            Search::Nearest => (Level::Indentation, Level::TrailingSpace),
        };
        let mut anchors = Vec::new();
        for anchor in &hunk.anchors {
            let Some(found) = self.seeker.first_from(level, &[anchor.as_bytes()], self.cursor) else {
                let what = format!("Failed to find context '{}' in {}", excerpt(anchor), self.path);
                return Err(self.not_found(
                    what,
                    &[anchor.as_bytes()],
                    number,
                    "An anchor is one whole line of the file",
                ));
            };
            self.cursor = found.start + 1;
            anchors.push(found);
        }
        // A blank line that only separates two hunks reads as context, so try without such lines too.
        let is_blank = |line: &&Line| line.role == Role::Context && line.text.is_empty();
        let blanks = hunk.lines.iter().rev().take_while(is_blank).count();
        let mut lengths = vec![hunk.lines.len(), hunk.lines.len() - blanks.min(1), hunk.lines.len() - blanks];
        lengths.dedup();
        for length in lengths {
            let lines = &hunk.lines[..length];
            let old = self.old_lines(lines);
            let Some((found, pinned)) = self.locate(hunk, &old, body_level) else { continue };
            if !pinned
                && found.start > self.cursor
                && let Some(rival) = self.on_anchor(hunk, &old).filter(|rival| rival.level == found.level)
            {
                return Err(self.ambiguous(number, rival.start, found.start));
            }
            if pinned
                && !hunk.at_end
                && found.level > Level::TrailingSpace
                && let Some(rival) = self.seeker.first(&old, self.cursor).filter(|rival| rival.level < found.level)
            {
                return Err(self.ambiguous(number, found.start, rival.start));
            }
            let appended = old.is_empty() && anchors.is_empty() && hunk.offset.is_none();
            if !appended {
                self.cursor = found.start + old.len();
            }
            return Ok(Placed { hunk, lines, old, anchors, found, pinned, appended });
        }
        let old = self.old_lines(&hunk.lines);
        let quoted: Vec<String> =
            old.iter().take(MAX_QUOTED_LINES).map(|line| excerpt(&String::from_utf8_lossy(line))).collect();
        let what = format!("Failed to find expected lines in {}:\n{}", self.path, quoted.join("\n"));
        Err(self.not_found(what, &old, number, "Read the file again, and copy its context and '-' lines exactly"))
    }

    fn old_lines<'h>(&self, lines: &[Line<'h>]) -> Vec<&'h [u8]> {
        let old = lines.iter().filter(|line| line.role != Role::Added).enumerate();
        old.map(|(index, line)| without_bom(line.text, index == 0 && self.text.has_bom())).collect()
    }

    /// Where the hunk's old lines are, and whether that is the only place they may be.
    fn locate(&self, hunk: &Hunk, old: &[&[u8]], level: Level) -> Option<(Found, bool)> {
        let at = |start: usize| self.seeker.at(old, start).filter(|_| start >= self.cursor);
        if hunk.at_end || (old.is_empty() && hunk.anchors.is_empty() && hunk.offset.is_none()) {
            return Some((at(self.text.len().checked_sub(old.len())?)?, true));
        }
        let stated = hunk.offset.and_then(|offset| at(offset.checked_add_signed(self.drift)?).or_else(|| at(offset)));
        let stated = stated.filter(|found| old.is_empty() || !self.is_above_heading(hunk, found.start + old.len()));
        match (stated, old.is_empty()) {
            (Some(found), _) => Some((found, true)),
            (None, true) => Some((at(self.cursor).filter(|_| !hunk.anchors.is_empty())?, false)),
            (None, false) => {
                let places = [self.seeker.first_from(level, old, self.cursor), self.on_anchor(hunk, old)];
                Some((places.into_iter().flatten().min_by_key(|found| found.level)?, false))
            }
        }
    }

    /// Whether a hunk that ends at `end` lies before the function that its heading names, so that its number is wrong.
    fn is_above_heading(&self, hunk: &Hunk, end: usize) -> bool {
        let Some(heading) = hunk.heading.filter(|heading| self.heading.is_none_or(|last| last.0 != *heading)) else {
            return false;
        };
        let (line, from) = ([heading.as_bytes()], self.heading.map_or(0, |last| last.1));
        self.seeker.last(&line, from..end, Level::Indentation).is_none()
            && self.seeker.first_from(Level::Indentation, &line, end).inspect(|_| self.seeker.charge(end)).is_some()
    }

    /// Models often repeat the anchor as the first line of context.
    fn on_anchor(&self, hunk: &Hunk, old: &[&[u8]]) -> Option<Found> {
        let may_repeat = !hunk.anchors.is_empty() && hunk.lines.first()?.role != Role::Added;
        may_repeat.then(|| self.seeker.at(old, self.cursor - 1)).flatten()
    }

    fn not_found(&self, what: String, lines: &[&[u8]], number: usize, advice: &str) -> PatchError {
        let elsewhere = if lines.is_empty() { None } else { self.seeker.first(lines, 0) };
        let advice = match elsewhere {
            _ if self.seeker.exhausted() => "Too many hunks match only loosely; copy their whitespace exactly".into(),
            _ if lines.is_empty() => "Its line number is out of order or past the end; give it context lines".into(),
            Some(Found { start, .. }) if start < self.cursor => format!(
                "It fits at line {}, but earlier hunks and anchors lead up to line {}. Put hunks in the file's order, \
                 without overlap, and do not repeat an anchor",
                start + 1,
                self.cursor
            ),
            Some(Found { start, .. }) => format!("It fits at line {}, which is not the end of the file", start + 1),
            None => advice.into(),
        };
        PatchError::Refused(format!("{what}\n\nThis is hunk {number} of that file. {advice}."))
    }

    fn ambiguous(&self, number: usize, one: usize, other: usize) -> PatchError {
        PatchError::Refused(format!(
            "Hunk {number} of {} is ambiguous: it fits at line {} and at line {}. Add context lines, or an \
             '@@ <a line above it>' anchor, so that it fits in one place only.",
            self.path,
            one + 1,
            other + 1
        ))
    }

    /// Places the whole sequence as late as it can go. A hunk that moves has more than one place.
    fn refuse_ambiguity(&self, placed: &[Placed]) -> Result<(), PatchError> {
        let mut limit = self.text.len();
        for (index, placed) in placed.iter().enumerate().rev().filter(|(_, placed)| !placed.appended) {
            let Found { start: earliest, level } = placed.found;
            limit = match (placed.pinned, placed.old.is_empty()) {
                (true, _) => earliest,
                (false, true) => limit,
                (false, false) => self.seeker.last(&placed.old, earliest..limit, level).unwrap_or(earliest),
            };
            if placed.anchors.is_empty() && limit != earliest {
                return Err(self.ambiguous(index + 1, earliest, limit));
            }
            for (anchor, found) in placed.hunk.anchors.iter().zip(&placed.anchors).rev() {
                limit = self.seeker.last(&[anchor.as_bytes()], found.start..limit, found.level).unwrap_or(found.start);
            }
        }
        Ok(())
    }
}

fn without_bom(text: &str, strip: bool) -> &[u8] {
    text.strip_prefix('\u{feff}').filter(|_| strip).unwrap_or(text).as_bytes()
}

/// Context lines are never written, so they keep their bytes however loosely they matched.
fn push_splices(text: &Text, placed: &Placed, splices: &mut Vec<Splice>) {
    let states_endings = placed.lines.iter().any(|line| line.crlf);
    let mut at = placed.found.start;
    for run in placed.lines.chunk_by(|a, b| (a.role == Role::Context) == (b.role == Role::Context)) {
        let old = at..at + run.iter().filter(|line| line.role != Role::Added).count();
        at = old.end;
        if run[0].role == Role::Context {
            continue;
        }
        let mut new = Vec::new();
        for (index, line) in run.iter().filter(|line| line.role == Role::Added).enumerate() {
            new.extend(without_bom(line.text, old.start == 0 && index == 0 && text.has_bom()));
            new.extend(match (states_endings, line.crlf) {
                (true, true) => b"\r\n".as_slice(),
                (true, false) => b"\n",
                (false, _) => text.ending_near((old.start + index).min(old.end.saturating_sub(1))),
            });
        }
        match splices.last_mut() {
            Some(last) if last.old.end == old.start => {
                last.old.end = old.end;
                last.new.append(&mut new);
            }
            _ => splices.push(Splice { old, new }),
        }
    }
}
