//! What an allow rule covers.

use std::collections::BTreeMap;

use serde_json::json;
use tollgate_policy::{Basis, Origin, PartStatus, Script, Verdict};

use crate::Outcome::*;
use crate::{policy, script, words};

#[test]
fn a_rule_sees_through_folders_redirections_variables_and_wrappers() {
    policy().rule("allow", "make test").rule("allow", "git commit").expect(
        Runs,
        &[
            "cd sub && CI=1 make test 2>&1 | tail -5",
            "make test >out.log",
            "cd sub && make test &>/tmp/out.log; echo $?",
            "make >out.log test",
            "FEATURE=on DATABASE_URL=postgres://localhost/db make test V=1",
            "export CI=1; make test",
            "time timeout -k 1 60 nice -n5 env CI=1 /usr/bin/make test",
            "sh -ec 'make test'",
            "(cd a && make test) && git status --short",
            "make test; if [ $? -ne 0 ]; then echo failed; fi",
            "make test \"$target\" &",
            "git -C sub commit -m \"$(cat <<'EOF'\nIt's `done` (mostly)\nEOF\n)\"",
        ],
    );
}

#[test]
fn a_rule_does_not_cover_what_changes_the_command() {
    policy().rule("allow", "make test").expect(
        Asks,
        &[
            "make",
            "make tests",
            "make $target",
            "./make test",
            "PATH=./bin make test",
            "env PATH=./bin make test",
            "MAKEFLAGS=x make test",
            "HOOK='rm -r src' make test",
            "sudo make test",
            "make test > ~/.bashrc",
            "make test > .git/config",
            "make test > ../out",
            "make test && echo a > f",
            "make test $(./other.sh)",
            "bash --rcfile x -ic 'make test'",
            "echo x | xargs -I test make test",
            "make test; find . $(echo -delete)",
            "make test; x='a[$(./other.sh)]'; echo $((x))",
            "make test; echo ${x@P}",
            "make test; [[ $x -eq 1 ]]",
            "make test; printf -v PATH .",
        ],
    );
}

#[test]
fn text_that_bash_and_the_grammar_read_differently_is_not_covered() {
    policy().rule("allow", "make test").expect(
        Asks,
        &[
            "make test \\ #; ./other.sh",
            "make test a\\\n#; ./other.sh",
            "make test \r#; ./other.sh",
            "make test \\\r\n./other.sh",
            "make test\n\\./other.sh",
            "make test $\n./other.sh",
            "make test $'\\\\'; ./other.sh; echo '\\'",
            "make test <<EOF\n`./other.sh`\nEOF",
            "make test <<EOF\n  $(./other.sh)\nEOF",
            "make test <<E\"O\"F\nEOF\n./other.sh\nE\"O\"F",
            "make test <<EOF\nEO\\\nF\n./other.sh\nEOF",
            "make test `echo \\`./other.sh\\``",
            "make test `true` `./other.sh`",
            "make test \"${x:-'$(./other.sh)'}\"",
            "make test ${x:-`./other.sh`}",
            "make test == a;./other.sh",
            "make test; [ a > f ]",
            "make test; [ -z a || other ]",
            "make test\\\ns",
        ],
    );
}

#[test]
fn allowing_a_simple_tool_does_not_cover_git_in_the_same_script() {
    policy().rule("allow", "touch").expect(Asks, &["touch a; git status"]).expect(Runs, &["touch a; ls"]);
}

#[test]
fn the_verdict_names_and_locates_the_uncovered_part() {
    let script = script("make test; ./other.sh é");
    let verdict = policy().rule("allow", "make test").verdict(&script);
    let parts: Vec<_> = verdict.parts.iter().map(|part| (&script.text()[part.span.clone()], part.status)).collect();
    assert_eq!(parts, [("make test", PartStatus::Covered), ("./other.sh é", PartStatus::Uncovered)]);
    let rule = Basis::Rule { origin: Origin::Config, id: "1".into(), pattern: "make test".into() };
    assert_eq!(verdict.parts[0].basis, Some(rule));
    let stored = serde_json::to_value(&verdict).unwrap();
    assert_eq!(stored["requirement"]["reason"], "`./other.sh 'é'` requires approval: no rule or grant covers it");
    assert_eq!(serde_json::from_value::<Verdict>(stored).unwrap(), verdict);
}

#[test]
fn the_requests_variables_count_as_prefixes() {
    let with = |name: &str, value: &str| {
        Script::parse(&words("make test")).with_env(&BTreeMap::from([(name.to_owned(), value.to_owned())]))
    };
    let policy = policy().rule("allow", "make test");
    assert_eq!(policy.outcome(&with("CI", "1")), Runs);
    assert_eq!(policy.outcome(&with("PATH", "bin")), Asks);
    assert!(policy.verdict(&with("PATH", "bin")).parts[1].explanation.contains("sets PATH"));
    assert_eq!(with("PATH", "bin").canonical(), script("PATH=bin make test").canonical());
}

#[test]
fn an_exact_rule_admits_no_further_words() {
    policy()
        .json(json!({"prefix": ["rm", "-r", ["out", "dist"]], "decision": "allow", "exact": true}))
        .expect(Runs, &["rm -r out", "rm -r 'dist'"])
        .expect(Asks, &["rm -r out src", "rm -r out $more", "ls | xargs rm -r out"]);
}

#[test]
fn the_strictest_rule_wins_but_any_rule_replaces_a_built_in_one() {
    let nested = policy().rule("allow", "git").rule("prompt", "git push").rule("forbidden", "git push --force");
    nested.expect(Runs, &["git add ."]).expect(Asks, &["git push"]).expect(Refused, &["git push origin --force"]);
    policy().rule("prompt", "cat").expect(Asks, &["cat f"]);
    let unasked = || policy().mode(tollgate_policy::AskForApproval::OnEscalation);
    unasked().expect(Asks, &["rm -rf ~"]).expect(Runs, &["git push -f", "rm -rf build", "rm -rf \"$dir\" *"]);
    unasked().rule("allow", "rm").expect(Runs, &["rm -rf ~"]);
}
