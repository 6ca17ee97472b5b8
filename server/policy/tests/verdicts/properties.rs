//! Seeded property tests over generated scripts.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tollgate_policy::{AskForApproval, import_rules, intercept_patch, paths_named_in_failure};

use crate::{Outcome, Policy, bash, policy, script};

const FORBIDDEN: &[&str] = &[
    "git tag v1",
    "git -C . tag v1",
    "X=1 /usr/bin/git tag",
    "g\\it 'tag' >/dev/null",
    "timeout 5 nice -n 1 git \"tag\"",
    "sudo -u me env A=1 git tag",
    "xargs -r git tag",
    "find . -exec git tag {} +",
];

const OTHERS: &[&str] = &[
    "ls -l",
    "cd sub",
    "make test",
    "make test >log",
    "touch a",
    "./other.sh",
    "git status",
    "git push",
    "sort $x",
    "x=1",
    "echo 'git tag'",
    "echo a >f",
    "pytest -q",
    "PATH=. ls",
    "git tag v1",
];

/// `@` stands for the script as it is, `%` for the script as one quoted word, and `^` for another command.
const WRAPPINGS: &[&str] = &[
    "^; @",
    "@\n^",
    "^ && @",
    "@ || ^",
    "^ | @",
    "^ & @",
    "( @ )",
    "{ @; } 2>&1",
    "! { @; }",
    "time ( @ )",
    "echo $( @ )",
    "echo \"a $( @ ) b\"",
    "x=$( @ ) ls",
    "echo ${x:-$( @ )}",
    "ls > $( @ )",
    "cat <( @ )",
    "[[ -n $( @ ) ]]",
    "if @; then ^; fi",
    "if ^; then :; else @; fi",
    "while ^; do @; done",
    "for i in 1 2; do @; done",
    "case a in a) @;; esac",
    "f() { @; }",
    "bash -c %",
    "env A=1 /bin/sh -ec % name",
    "eval %",
    "trap % EXIT",
    "echo | xargs sh -c %",
    "sh <<< %",
];

fn wrapped(cores: &'static [&'static str]) -> impl Strategy<Value = String> {
    (select(cores), prop::collection::vec((select(WRAPPINGS), select(&OTHERS[..OTHERS.len() - 1])), 0..5)).prop_map(
        |(core, wrappings)| {
            wrappings.into_iter().fold(core.to_owned(), |inner, (wrapping, other)| {
                let quoted = format!("'{}'", inner.replace('\'', r"'\''"));
                wrapping.replace('^', other).replace('%', &quoted).replace('@', &inner)
            })
        },
    )
}

fn mixed_policy(mode: AskForApproval) -> Policy {
    let rules = policy().rule("allow", "make test").rule("allow", "touch").rule("prompt", "git push");
    rules.rule("forbidden", "git tag").grant_prefix("pytest").mode(mode)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_forbidden_command_is_refused_however_it_is_wrapped(source in wrapped(FORBIDDEN)) {
        let policy = mixed_policy(AskForApproval::OnEscalation).rule("allow", "git").grant_exact(&source);
        prop_assert_eq!(policy.outcome(&script(&source)), Outcome::Refused);
    }

    #[test]
    fn adding_a_part_never_makes_a_verdict_more_lenient(
        source in wrapped(OTHERS),
        added in select(OTHERS),
        joint in select(&["; ", " && ", " || ", " | ", "\n"][..]),
        mode in select(&AskForApproval::ALL[..]),
    ) {
        let policy = mixed_policy(mode);
        let alone = policy.outcome(&script(&source));
        for longer in [format!("{source}{joint}{added}"), format!("{added}{joint}{source}")] {
            prop_assert!(policy.outcome(&script(&longer)) >= alone, "{}", longer);
        }
    }

    #[test]
    fn any_text_gets_a_verdict_whose_spans_index_it(text in r#"([ -~\n\té]|\$\(|\$'|<<E\n|\nE\n|git |sed |\\x){0,30}"#) {
        let script = script(&text);
        let verdict = mixed_policy(AskForApproval::OnRequest).verdict(&script);
        prop_assert!(verdict.parts.iter().all(|part| script.text().get(part.span.clone()).is_some()));
        prop_assert!(intercept_patch(&bash(&text)).is_none());
        let failure = format!("{text}: Permission denied");
        prop_assert!(paths_named_in_failure(&failure, "/w".as_ref()).iter().all(|named| named.path.is_absolute()));
        prop_assert!(import_rules(&text).map_or(true, |imported| imported.rules.is_empty()));
    }
}
