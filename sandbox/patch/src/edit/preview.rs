//! The unified diff that a reviewer sees.

use std::fmt::Write;

use imara_diff::{Algorithm, Diff, InternedInput};

use super::text::{Splice, Text};

const CONTEXT_LINES: usize = 3;
/// A changed line is always shown whole; a huge neighbour is not.
const MAX_CONTEXT_BYTES: usize = 4096;

pub(crate) fn write_hunks(out: &mut String, text: &Text, splices: &[Splice]) {
    let mut growth = 0isize;
    for group in splices.chunk_by(|a, b| b.old.start - a.old.end <= 2 * CONTEXT_LINES) {
        let start = group[0].old.start.saturating_sub(CONTEXT_LINES);
        let end = (group[group.len() - 1].old.end + CONTEXT_LINES).min(text.len());
        let removed: usize = group.iter().map(|splice| splice.old.len()).sum();
        let added: usize = group.iter().map(|splice| lines(&splice.new).count()).sum();
        write_ranges(out, (start, end - start), (start.saturating_add_signed(growth), end - start - removed + added));
        growth += added.cast_signed() - removed.cast_signed();
        let mut next = start;
        for splice in group {
            write_lines(out, ' ', text.raw(next..splice.old.start));
            write_lines(out, '-', text.raw(splice.old.clone()));
            write_lines(out, '+', &splice.new);
            next = splice.old.end;
        }
        write_lines(out, ' ', text.raw(next..end));
    }
}

/// The hunks that turn `old` into `new`.
pub(crate) fn write_differences(out: &mut String, old: &[u8], new: &[u8]) {
    let (Some(before), Some(after)) = (Text::verbatim(old), Text::verbatim(new)) else {
        return write_whole(out, old, new);
    };
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let lines = |range: std::ops::Range<u32>| range.start as usize..range.end as usize;
    let splices = diff.hunks().map(|hunk| Splice { old: lines(hunk.before), new: after.raw(lines(hunk.after)).into() });
    write_hunks(out, &before, &splices.collect::<Vec<_>>());
}

/// One hunk that replaces all of `old` with `new`.
pub(crate) fn write_whole(out: &mut String, old: &[u8], new: &[u8]) {
    write_ranges(out, (0, lines(old).count()), (0, lines(new).count()));
    write_lines(out, '-', old);
    write_lines(out, '+', new);
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn write_ranges(out: &mut String, old: (usize, usize), new: (usize, usize)) {
    let first = |(start, count): (usize, usize)| start + usize::from(count > 0);
    let _ = writeln!(out, "@@ -{},{} +{},{} @@", first(old), old.1, first(new), new.1);
}

fn write_lines(out: &mut String, sign: char, bytes: &[u8]) {
    for line in lines(bytes) {
        let clipped = sign == ' ' && line.len() > MAX_CONTEXT_BYTES;
        out.push(sign);
        out.push_str(&String::from_utf8_lossy(if clipped { &line[..MAX_CONTEXT_BYTES] } else { line }));
        if clipped {
            out.push_str("…\n");
        } else if !line.ends_with(b"\n") {
            out.push_str("\n\\ No newline at end of file\n");
        }
    }
}
