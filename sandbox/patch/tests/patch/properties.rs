//! What holds for any file and any edit.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Site, envelope};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// A line of an edit: kept (' '), removed ('-') or added ('+'). Few words, so that lines repeat.
fn script() -> impl Strategy<Value = Vec<(char, &'static str)>> {
    let word = prop::sample::select(&["a", "b", "  a", "a ", "", "é", "-- x", "++ y", "@@", "*** End Patch"][..]);
    prop::collection::vec((prop::sample::select(&[' ', ' ', ' ', '-', '+'][..]), word), 1..30)
}

#[derive(Debug, Clone)]
struct Style {
    bom: bool,
    crlf: bool,
    final_newline: bool,
}

fn style() -> impl Strategy<Value = Style> {
    any::<[bool; 3]>().prop_map(|[bom, crlf, final_newline]| Style { bom, crlf, final_newline })
}

/// The file on one side of the script.
fn side(script: &[(char, impl AsRef<str>)], without: char, style: &Style) -> String {
    let ending = if style.crlf { "\r\n" } else { "\n" };
    let lines: Vec<&str> = script.iter().filter(|line| line.0 != without).map(|line| line.1.as_ref()).collect();
    [if style.bom { "\u{feff}" } else { "" }, &lines.join(ending), if style.final_newline { ending } else { "" }]
        .concat()
}

/// A hunk for each cluster of changes, with one line of context on either side.
fn patch(script: &[(char, impl AsRef<str>)]) -> String {
    let shown = |at: usize| script[at.saturating_sub(1)..script.len().min(at + 2)].iter().any(|line| line.0 != ' ');
    let mut body = "*** Update File: f".to_owned();
    for (at, (sign, text)) in script.iter().enumerate().filter(|(at, _)| shown(*at)) {
        body += &format!("{}\n{sign}{}", if at == 0 || !shown(at - 1) { "\n@@" } else { "" }, text.as_ref());
    }
    envelope(&body)
}

/// Two kept lines give each side a line ending to follow and a last line that is not blank.
fn framed<T: From<&'static str>>(mut script: Vec<(char, T)>, at: usize) -> Vec<(char, T)> {
    let at = at % (script.len() + 1);
    script.splice(at..at, [(' ', "one".into()), ('+', "new".into()), (' ', "two".into())]);
    script
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn a_generated_patch_gives_exactly_the_edited_file(script in script(), at: usize, style in style()) {
        let distinct = script.iter().enumerate().map(|(n, (sign, word))| (*sign, format!("{word}{n}"))).collect();
        let script = framed::<String>(distinct, at);
        let site = Site::new();
        site.put("f", side(&script, '+', &style));
        prop_assert_eq!(site.apply(&patch(&script)).map(drop), Ok(()));
        prop_assert_eq!(String::from_utf8(site.get("f")).unwrap(), side(&script, '-', &style));
    }

    #[test]
    fn among_repeated_lines_a_patch_is_right_or_refused(script in script(), at: usize, style in style()) {
        let (script, style) = (framed(script, at), Style { final_newline: true, ..style });
        let site = Site::new();
        site.put("f", side(&script, '+', &style));
        let result = site.apply(&patch(&script));
        prop_assert!(result.as_ref().err().is_none_or(|why| why.contains("ambiguous")), "{:?}", result);
        let without = if result.is_ok() { '-' } else { '+' };
        prop_assert_eq!(String::from_utf8(site.get("f")).unwrap(), side(&script, without, &style));
    }

    #[test]
    fn a_refused_patch_changes_nothing(
        steps in prop::collection::vec((0..5usize, 0..5usize, 0..5usize), 1..6),
    ) {
        const PATHS: [&str; 5] = ["a", "b", "a/x", "d/y", "new/deep/z"];
        let site = Site::new();
        site.put("a", "1\n").put("d/y", "1\n");
        let sections = steps.iter().map(|&(kind, from, to)| match kind {
            0 | 1 => format!("*** Add File: {}\n+1", PATHS[from]),
            2 => format!("*** Delete File: {}", PATHS[from]),
            3 => format!("*** Update File: {}\n-1\n+2", PATHS[from]),
            _ => format!("*** Update File: {}\n*** Move to: {}", PATHS[from], PATHS[to]),
        });
        let patch = envelope(&sections.collect::<Vec<_>>().join("\n"));
        let before = site.snapshot();
        let planned = site.plan(&patch).is_ok();
        prop_assert_eq!(site.apply(&patch).is_ok(), planned);
        prop_assert!(planned || site.snapshot() == before);
        prop_assert!(site.snapshot().keys().all(|path| !path.contains(".tollgate")));
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn diff_u_applies_exactly_and_so_does_our_preview_of_it(script in script(), old in style(), new in style()) {
        let (old, new) = (Style { bom: false, ..old }, Style { bom: false, crlf: old.crlf, ..new });
        let script = framed(script, 0);
        let (before, after) = (side(&script, '+', &old), side(&script, '-', &new));
        let site = Site::new();
        site.put("f", &before).put("copy/f", &before).put("after", &after);
        let diff = site.sh("diff -u --label a/f --label b/f f after || :");
        site.put("preview", site.plan(&diff).unwrap().diff());
        site.apply(&diff).unwrap();
        prop_assert_eq!(String::from_utf8(site.get("f")).unwrap(), after.clone());
        prop_assert_eq!(site.sh("cd copy; git apply --whitespace=nowarn ../preview; cat f"), after);
    }
}
