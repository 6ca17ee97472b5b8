//! Keeps the start and the end of a stream of any length, in bounded memory.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;

use serde::{Deserialize, Serialize};

/// The most bytes that an unfinished UTF-8 character can have.
const MAX_PARTIAL: usize = 3;

/// A stream's text. If nothing was omitted, all of it is in `head`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Captured {
    pub head: String,
    pub omitted_bytes: u64,
    pub omitted_lines: u64,
    pub tail: String,
    /// How many bytes the command printed, the omitted ones included.
    pub total_bytes: u64,
}

impl Captured {
    /// The text, with a mark where bytes were omitted.
    pub fn text(&self) -> Cow<'_, str> {
        match self.omitted_bytes {
            0 => Cow::Borrowed(&self.head),
            omitted => Cow::Owned(format!("{}{}{}", self.head, gap(omitted), self.tail)),
        }
    }

    /// Omits more, so that `capacity` bytes are left.
    pub fn shorten(&mut self, capacity: usize) {
        let mut buffer = CaptureBuffer::new(capacity);
        buffer.push(self.head.as_bytes());
        buffer.omit(self.omitted_bytes, self.omitted_lines);
        buffer.push(self.tail.as_bytes());
        *self = Self { total_bytes: self.total_bytes, ..buffer.finish() };
    }

    /// The most bytes that its text can take in JSON, which spells a control character with up to six.
    pub fn json_bytes(&self) -> usize {
        let of = |text: &str| text.len() + 5 * text.bytes().filter(|&byte| byte < b' ').count();
        of(&self.head) + of(&self.tail)
    }
}

impl From<String> for Captured {
    fn from(head: String) -> Self {
        Self { total_bytes: head.len() as u64, head, ..Self::default() }
    }
}

/// A buffer that keeps the first and the last bytes of a stream, and counts those between.
#[derive(Debug)]
pub struct CaptureBuffer {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted_bytes: u64,
    omitted_lines: u64,
    total_bytes: u64,
}

impl CaptureBuffer {
    /// Makes a buffer in which half of `capacity` keeps the start and half the end. Memory is taken only as bytes
    /// arrive.
    pub fn new(capacity: usize) -> Self {
        let half = (capacity / 2).max(MAX_PARTIAL + 1);
        Self { half, head: Vec::new(), tail: VecDeque::new(), omitted_bytes: 0, omitted_lines: 0, total_bytes: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;
        let (first, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(first);

        let (skipped, kept) = rest.split_at(rest.len().saturating_sub(self.half));
        let evicted = (self.tail.len() + kept.len()).saturating_sub(self.half);
        let (front, back) = self.tail.as_slices();
        let (front, back) = (&front[..evicted.min(front.len())], &back[..evicted.saturating_sub(front.len())]);
        self.omitted_lines += count_newlines(front) + count_newlines(back) + count_newlines(skipped);
        self.omitted_bytes += (evicted + skipped.len()) as u64;
        self.tail.drain(..evicted);
        self.tail.extend(kept);
    }

    /// How much it keeps of the start, and of the end.
    pub fn half(&self) -> usize {
        self.half
    }

    /// Counts bytes that are left out. A whole start must have been pushed before them, and a whole end must follow.
    pub fn omit(&mut self, bytes: u64, lines: u64) {
        self.total_bytes += bytes;
        self.omitted_bytes += bytes;
        self.omitted_lines += lines;
    }

    /// What came since the last drain, left in place, with a mark where bytes were omitted.
    pub fn so_far(&self) -> Vec<u8> {
        let (front, back) = self.tail.as_slices();
        let gap = if self.omitted_bytes == 0 { String::new() } else { gap(self.omitted_bytes) };
        [&self.head, gap.as_bytes(), front, back].concat()
    }

    /// How many bytes were ever pushed, drained or not.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Takes what came since the last drain. An unfinished character stays until its other bytes arrive.
    pub fn drain(&mut self) -> Captured {
        self.take(complete_prefix)
    }

    /// Takes all that is left, once the stream has ended.
    pub fn finish(&mut self) -> Captured {
        self.take(<[u8]>::len)
    }

    fn take(&mut self, ready: fn(&[u8]) -> usize) -> Captured {
        let mut head = mem::take(&mut self.head);
        let mut tail = Vec::from(mem::take(&mut self.tail));
        let (omitted, omitted_lines) = (mem::take(&mut self.omitted_bytes), mem::take(&mut self.omitted_lines));
        if omitted == 0 {
            head.append(&mut tail);
            self.head = head.split_off(ready(&head));
            return Captured { total_bytes: head.len() as u64, ..decode(head).into() };
        }
        self.head = tail.split_off(ready(&tail));
        // The characters that the gap cuts through belong to the gap.
        let cut_from_head = head.drain(complete_prefix(&head)..).len();
        let cut_from_tail = tail.iter().take(MAX_PARTIAL).take_while(|byte| is_continuation(**byte)).count();
        tail.drain(..cut_from_tail);
        let omitted_bytes = omitted + (cut_from_head + cut_from_tail) as u64;
        let total_bytes = (head.len() + tail.len()) as u64 + omitted_bytes;
        Captured { head: decode(head), omitted_bytes, omitted_lines, tail: decode(tail), total_bytes }
    }
}

/// The length of `bytes` without a last character that is still unfinished.
pub fn complete_prefix(bytes: &[u8]) -> usize {
    let last_start = (bytes.len().saturating_sub(MAX_PARTIAL)..bytes.len()).rfind(|at| !is_continuation(bytes[*at]));
    let is_unfinished = |at: &usize| str::from_utf8(&bytes[*at..]).is_err_and(|error| error.error_len().is_none());
    last_start.filter(is_unfinished).unwrap_or(bytes.len())
}

fn gap(omitted: u64) -> String {
    format!("\n... {omitted} bytes omitted ...\n")
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

fn decode(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

pub fn count_newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
