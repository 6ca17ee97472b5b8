//! Cuts the middle out of text that is too long for the model.

use crate::Captured;
use crate::capture::count_newlines;

pub(super) const BYTES_PER_TOKEN: usize = 4;

/// Streams read one after the other, of which the capture may already have dropped some bytes.
pub(super) struct Joined<'a>(pub &'a [&'a Captured]);

impl Joined<'_> {
    pub fn tokens(&self) -> u64 {
        self.bytes().div_ceil(BYTES_PER_TOKEN as u64)
    }

    fn bytes(&self) -> u64 {
        self.0.iter().map(|stream| stream.total_bytes).sum()
    }

    pub fn lines(&self) -> u64 {
        let pieces = || self.0.iter().flat_map(|stream| [&stream.head, &stream.tail]);
        let unended = pieces().rfind(|piece| !piece.is_empty()).is_some_and(|last| !last.ends_with('\n'));
        let omitted: u64 = self.0.iter().map(|stream| stream.omitted_lines).sum();
        pieces().map(|piece| count_newlines(piece.as_bytes())).sum::<u64>() + omitted + u64::from(unended)
    }

    /// The text within `budget` bytes, and whether that cut it.
    pub fn fit(&self, budget: usize) -> (String, bool) {
        let text: String = self.0.iter().map(|stream| stream.text()).collect();
        if text.len() <= budget {
            return (text, false);
        }
        (cut(&text, self.bytes(), budget), true)
    }
}

pub(super) fn fit(text: String, budget: usize) -> String {
    if text.len() <= budget { text } else { cut(&text, text.len() as u64, budget) }
}

fn cut(text: &str, original_bytes: u64, budget: usize) -> String {
    let head = &text[..text.floor_char_boundary(budget / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - (budget - budget / 2))..];
    let tokens = original_bytes.saturating_sub(budget as u64).div_ceil(BYTES_PER_TOKEN as u64);
    format!("{head}…{tokens} tokens truncated…{tail}")
}

/// Divides a budget among texts of these lengths. What a short one does not need goes to the longer ones.
pub(super) fn share(lengths: &[usize], mut budget: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..lengths.len()).collect();
    order.sort_by_key(|index| lengths[*index]);
    let mut shares = vec![0; lengths.len()];
    for (served, index) in order.into_iter().enumerate() {
        shares[index] = lengths[index].min(budget / (lengths.len() - served));
        budget -= shares[index];
    }
    shares
}
