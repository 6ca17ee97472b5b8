//! What a person would see of a command's output: a progress bar's last frame, no escape codes, and no binary data.

use std::borrow::Cow;

use vte::{Params, Parser, Perform};

use super::Style;
use crate::{Captured, OutputBody, ToolOutput};

/// The height of the terminals that commands get.
const ROWS: usize = 24;
/// A stretch is binary if at least this many of its characters, and this share of them, are not text.
const BINARY_COUNT: usize = 16;
const BINARY_PERCENT: usize = 30;

/// The output with each command's streams as they would look on a screen.
pub(super) fn as_seen(output: &ToolOutput) -> Cow<'_, ToolOutput> {
    let OutputBody::Commands(runs) = &output.body else { return Cow::Borrowed(output) };
    let streams = runs.iter().flat_map(|run| [&run.stdout, &run.stderr]);
    if streams.flat_map(|stream| [&stream.head, &stream.tail]).all(|text| is_plain(text)) {
        return Cow::Borrowed(output);
    }
    let mut seen = output.clone();
    if let OutputBody::Commands(runs) = &mut seen.body {
        runs.iter_mut().flat_map(|run| [&mut run.stdout, &mut run.stderr]).for_each(show_stream);
    }
    Cow::Owned(seen)
}

fn is_plain(text: &str) -> bool {
    let is_control = |byte: u8| byte < b' ' && byte != b'\n' && byte != b'\t';
    // With no early exit, the compiler checks many bytes at once.
    !text.bytes().fold(false, |found, byte| found | is_control(byte)) && !text.contains(char::REPLACEMENT_CHARACTER)
}

fn show_stream(stream: &mut Captured) {
    for text in [&mut stream.head, &mut stream.tail] {
        if !is_plain(text) {
            *text = on_screen(text).into_iter().map(|(_, stretch)| stretch).collect();
        }
    }
    stream.total_bytes = (stream.head.len() + stream.tail.len()) as u64 + stream.omitted_bytes;
}

/// Replaces the lines from the first character that is not text to the last with a note, if such characters abound.
fn without_binary(text: &str) -> Cow<'_, str> {
    let is_odd = |c: char| c == char::REPLACEMENT_CHARACTER || (c < ' ' && !matches!(c, '\x07'..='\r' | '\x1b'));
    let (Some(first), Some(last)) = (text.find(is_odd), text.rfind(is_odd)) else { return text.into() };
    let start = text[..first].rfind('\n').map_or(0, |at| at + 1);
    let end = text[last..].find('\n').map_or(text.len(), |at| last + at);
    let (all, odd) = text[start..end].chars().fold((0, 0), |(all, odd), c| (all + 1, odd + usize::from(is_odd(c))));
    if odd < BINARY_COUNT || odd * 100 < all * BINARY_PERCENT {
        return text.into();
    }
    format!("{}[binary output left out: about {all} bytes]{}", &text[..start], &text[end..]).into()
}

/// What a terminal shows of some output, in stretches of one style each.
pub fn on_screen(text: &str) -> Vec<(Style, String)> {
    let text = without_binary(text);
    let (lines, style, work_left) = (vec![Vec::new()], Style::default(), 4 * text.len() + 4096);
    let mut screen = Screen { lines, style, row: 0, column: 0, top: 0, work_left };
    // A parser for each line, so that a sequence that is never closed hides only the rest of its own.
    for line in text.split_inclusive('\n') {
        Parser::new().advance(&mut screen, line.trim_end_matches('\n').as_bytes());
        if line.ends_with('\n') {
            screen.move_to(screen.row + 1, 0);
        }
    }
    let cells = screen.lines.join(&('\n', Style::default()));
    let stretches = cells.chunk_by(|cell, next| cell.1 == next.1);
    stretches.map(|cells| (cells[0].1, cells.iter().map(|(character, _)| character).collect())).collect()
}

fn blank() -> (char, Style) {
    (' ', Style::default())
}

/// A terminal of any width, with all its scrollback.
struct Screen {
    lines: Vec<Vec<(char, Style)>>,
    style: Style,
    row: usize,
    column: usize,
    /// The line that the screen started at when it was last cleared.
    top: usize,
    /// How many more blank cells may be made, so that jumps of the cursor cannot turn little output into much.
    work_left: usize,
}

impl Screen {
    fn first_row(&self) -> usize {
        self.top.max(self.lines.len().saturating_sub(ROWS))
    }

    fn take_work(&mut self, wanted: usize) -> usize {
        let given = wanted.min(self.work_left);
        self.work_left -= given;
        given
    }

    fn move_to(&mut self, row: usize, column: usize) {
        if row >= self.lines.len() {
            let skipped = self.take_work((row - self.lines.len()).min(ROWS));
            self.lines.resize(self.lines.len() + skipped + 1, Vec::new());
        }
        (self.row, self.column) = (row.clamp(self.first_row(), self.lines.len() - 1), column);
    }

    fn erase_in_line(&mut self, mode: usize) {
        match mode {
            0 => self.lines[self.row].truncate(self.column),
            1 if self.column + 1 < self.lines[self.row].len() => {
                let blanked = self.take_work(self.column + 1);
                self.lines[self.row][..blanked].fill(blank());
            }
            _ => self.lines[self.row].clear(),
        }
    }

    /// What a cleared screen showed stays, as it would in the scrollback.
    fn erase_in_display(&mut self, mode: usize) {
        let is_at_home = (self.row, self.column) == (self.first_row(), 0);
        if mode >= 2 || (mode == 0 && is_at_home) {
            if self.lines.last().is_some_and(|last| !last.is_empty()) {
                self.lines.push(Vec::new());
            }
            self.top = self.lines.len() - 1;
            self.move_to(self.top, 0);
        } else if mode == 0 {
            self.lines.truncate(self.row + 1);
            self.erase_in_line(0);
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        let length = self.lines[self.row].len();
        if self.column < length {
            self.lines[self.row][self.column] = (character, self.style);
        } else {
            self.column = length + self.take_work(self.column - length);
            self.lines[self.row].resize(self.column, blank());
            self.lines[self.row].push((character, self.style));
        }
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            // It often separates names, which would otherwise run together.
            0 => self.print('␀'),
            b'\t' => self.print('\t'),
            b'\r' => self.column = 0,
            b'\x08' => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, intermediates: &[u8], is_cut: bool, action: char) {
        if is_cut || !intermediates.is_empty() {
            return;
        }
        let given = |index| parameters.iter().nth(index).and_then(<[u16]>::first).map_or(0, |n| usize::from(*n));
        let (count, row, column) = (given(0).max(1), self.row, self.column);
        match action {
            'A' => self.move_to(row.saturating_sub(count), column),
            'B' => self.move_to(row + count, column),
            'C' => self.column += count,
            'D' => self.column = column.saturating_sub(count),
            'E' => self.move_to(row + count, 0),
            'F' => self.move_to(row.saturating_sub(count), 0),
            'G' => self.column = count - 1,
            'H' | 'f' => self.move_to(self.first_row() + count - 1, given(1).max(1) - 1),
            'J' => self.erase_in_display(given(0)),
            'm' => self.style.select(parameters),
            'K' => self.erase_in_line(given(0)),
            _ => {}
        }
    }
}
