//! Keeps the start and the end of a running command's stream, within the node's budget of memory.

use tollgate_tools::{CaptureBuffer, count_newlines};

use crate::quota::{Buffer, Memory};

pub struct Capture {
    settled: CaptureBuffer,
    /// What came since it was last settled: the first half of the capacity, and then a ring with the last.
    recent: Buffer,
    /// How much has come since then, kept or not.
    bytes: u64,
    lines: u64,
    /// Neither memory nor disk had room, so all but the start counts as omitted.
    is_cut_short: bool,
}

impl Capture {
    pub fn new(memory: &Memory, capacity: usize) -> Self {
        let (settled, recent) = (CaptureBuffer::new(capacity), Buffer::new(memory));
        Self { settled, recent, bytes: 0, lines: 0, is_cut_short: false }
    }

    /// How many bytes [`Self::settle`] would bring into memory.
    pub fn waiting_bytes(&self) -> usize {
        self.recent.len()
    }

    /// Where the next byte goes in `recent`.
    fn place(&self) -> usize {
        let half = self.settled.half() as u64;
        (if self.bytes < half { self.bytes } else { half + self.bytes % half }) as usize
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        self.lines += count_newlines(bytes);
        while !bytes.is_empty() {
            let place = self.place();
            let (now, later) = bytes.split_at(bytes.len().min(2 * self.settled.half() - place));
            self.is_cut_short = self.is_cut_short || self.recent.write_at(place, now).is_err();
            self.bytes += now.len() as u64;
            bytes = later;
        }
    }

    /// Brings all that is kept into memory, where it can be read.
    pub fn settle(&mut self) -> &mut CaptureBuffer {
        let recent = self.recent.take().unwrap_or_default();
        let (start, mut ring) = recent.split_at(recent.len().min(self.settled.half()));
        if self.is_cut_short {
            ring = &[];
        }
        let (newer, older) = ring.split_at(self.place().saturating_sub(start.len()).min(ring.len()));
        let (kept_bytes, kept_lines) = (start.len() + ring.len(), count_newlines(start) + count_newlines(ring));
        self.settled.push(start);
        self.settled.omit(self.bytes - kept_bytes as u64, self.lines - kept_lines);
        self.settled.push(older);
        self.settled.push(newer);
        (self.bytes, self.lines, self.is_cut_short) = (0, 0, false);
        &mut self.settled
    }
}
