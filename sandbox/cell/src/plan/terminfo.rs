//! The description of the `dumb` terminal that commands get.
//!
//! The usual one lacks colours and `clear`, so `tput` and `clear` fail, and end a script that runs under `set -e`. In
//! this one they succeed and print nothing. It has no cursor addressing, so no program takes it for a screen.

const NAMES: &[u8] = b"dumb|a terminal that ignores styles\0";
const MAGIC: i16 = 0o432;
const ABSENT: i16 = -1;
/// The first three numbers: columns, tab width and lines.
const NUMBERS: [i16; 3] = [80, 8, 24];

/// The capabilities that print something, by their places in `term.h`: `bel`, `cr`, `cud1` and `ind`.
const PRINTED: [(usize, &str); 4] = [(1, "\x07"), (2, "\r"), (11, "\n"), (129, "\n")];
/// The capabilities that print nothing.
#[rustfmt::skip]
const IGNORED: [usize; 24] = [
    // clear, el, ed, el1
    5, 6, 7, 269,
    // home, civis, cnorm, cuu1, rc, sc
    12, 13, 16, 19, 126, 128,
    // blink, bold, dim, rev, smso, smul, sitm, and their ends: sgr0, rmso, rmul, ritm
    26, 27, 30, 34, 35, 36, 311, 39, 43, 44, 321,
    // smcup, rmcup, op
    28, 40, 297,
];
/// Those that take a number and print nothing: `cuu`, `setf`, `setaf` and `setab`. They put it in a variable.
const IGNORED_WITH_A_NUMBER: [usize; 4] = [114, 302, 359, 360];

/// The compiled entry, in the format of `term(5)`.
pub(super) fn dumb() -> Vec<u8> {
    // The table starts with the empty string.
    let (mut offsets, mut table) = (vec![ABSENT; 361], vec![0]);
    IGNORED.into_iter().for_each(|place| offsets[place] = 0);
    for (place, text) in PRINTED.into_iter().chain(IGNORED_WITH_A_NUMBER.map(|place| (place, "%p1%Pa"))) {
        offsets[place] = table.len() as i16;
        table.extend(text.bytes().chain([0]));
    }
    // The switches `bw` and `am`. With the names they must take an even number of bytes.
    let switches = [0, 1];
    const { assert!(NAMES.len().is_multiple_of(2)) };
    let sizes = [NAMES.len(), switches.len(), NUMBERS.len(), offsets.len(), table.len()].map(|size| size as i16);
    let bytes = |numbers: &[i16]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>();
    [&bytes(&[MAGIC]), &bytes(&sizes), NAMES, &switches, &bytes(&NUMBERS), &bytes(&offsets), &table].concat()
}
