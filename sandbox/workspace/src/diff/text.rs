//! The hunks of a unified diff, byte for byte: any encoding, any line ending, with or without a final newline.

use std::{
    io::{self, Write},
    ops::Range,
};

use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};

const CONTEXT: u32 = 3;

/// Writes the hunks that turn `old` into `new`.
pub fn hunks(old: &[u8], new: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let input = InternedInput::new(old, new);
    // Histogram reads a little better, but is quadratic on a long file with many scattered edits.
    let algorithm = if input.before.len() < 5000 { Algorithm::Histogram } else { Algorithm::Myers };
    let mut diff = Diff::compute(algorithm, &input);
    diff.postprocess_lines(&input);
    let edits: Vec<Hunk> = diff.hunks().collect();
    let lines = |out: &mut Vec<u8>, mark: u8, side: &[Token], range: Range<u32>| {
        for token in &side[range.start as usize..range.end as usize] {
            let line = input.interner[*token];
            out.push(mark);
            out.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                out.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    };
    for group in edits.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let lead = first.before.start.min(CONTEXT);
        let trail = (input.before.len() as u32 - last.before.end).min(CONTEXT);
        let before = first.before.start - lead..last.before.end + trail;
        writeln!(out, "@@ -{} +{} @@", span(&before), span(&(first.after.start - lead..last.after.end + trail)))?;
        let mut next = before.start;
        for edit in group {
            lines(out, b' ', &input.before, next..edit.before.start);
            lines(out, b'-', &input.before, edit.before.clone());
            lines(out, b'+', &input.after, edit.after.clone());
            next = edit.before.end;
        }
        lines(out, b' ', &input.before, next..before.end);
    }
    Ok(())
}

fn span(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}
