//! Grants, and the prefixes that are offered for them.

use serde_json::json;
use tollgate_policy::{AskForApproval, PrefixError, Script, display, validate_prefix};

use crate::Outcome::*;
use crate::{bash, policy, script, words};

#[test]
fn an_exact_grant_holds_however_the_command_is_spelled() {
    let policy = policy().grant_exact("make lint");
    for argv in [words("make lint"), bash(" make  'lint'\n"), ["/bin/sh", "-c", "make lint"].map(String::from).into()] {
        assert_eq!(policy.outcome(&Script::parse(&argv)), Runs, "{argv:?}");
    }
    policy.expect(Runs, &["make lint 2>&1 | tail"]).expect(Asks, &["make lint x", "make lint >f", "cd a && make lint"]);
}

#[test]
fn different_commands_have_different_canonical_forms() {
    for (argv, source) in [("rm *", "rm *"), ("rm ~", "rm ~"), ("A=1 make", "A=1 make"), ("echo a >f", "echo a >f")] {
        assert_ne!(Script::parse(&words(argv)).canonical(), script(source).canonical());
    }
    assert_eq!(display(&words("grep a;b it's")), r"grep 'a;b' 'it'\''s'");
    assert_eq!(display(&bash("a; b")), "a; b");
}

#[test]
fn an_exact_grant_covers_a_whole_script_but_nothing_forbidden() {
    let source = "PATH=bin make > ~/log; ./x";
    policy().grant_exact(source).expect(Runs, &[source]).expect(Asks, &["./x"]);
    policy().grant_exact(source).rule("forbidden", "make").expect(Refused, &[source]);
}

#[test]
fn an_exact_grant_stays_in_its_folder_and_feeds_no_interpreter() {
    let cleaning = policy().grant_exact("git clean -fdx");
    cleaning.expect(Asks, &["env -C .. sh -c 'git clean -fdx'", r"find .. -execdir git clean -fdx \;"]);
    policy().grant_exact("sh").expect(Runs, &["sh"]).expect(Asks, &["echo 'touch x' | sh", "sh <<EOF\ntouch x\nEOF"]);
    policy().grant_exact("python3").expect(Asks, &["python3 <<EOF\n1\nEOF"]);
    policy().grant_exact("python3 -c 'print(1)'").expect(Runs, &["python3 -c 'print(1)' | tail"]);
}

#[test]
fn a_script_of_too_many_commands_is_refused() {
    let policy = policy().mode(AskForApproval::Never);
    let unparsed: String = (0..30_000).map(|number| format!(" 'a{number}")).collect();
    let sources = ["a;".repeat(10_000), "a;".repeat(30_000), format!("({unparsed}")];
    assert_eq!(sources.map(|source| policy.outcome(&script(&source))), [Runs, Refused, Refused]);
}

#[test]
fn a_prefix_grant_covers_new_arguments_until_it_is_removed() {
    let mut policy = policy().mode(AskForApproval::Always).grant_prefix("pytest");
    policy.expect(Runs, &["pytest t/b.py -q", "cd t && pytest | tail"]).expect(Refused, &["pytest; ./x"]);
    policy.grants.remove("pytest");
    policy.expect(Refused, &["pytest"]);
}

#[test]
fn only_a_grant_as_specific_as_a_prompt_rule_answers_it() {
    let prompting = || policy().rule("prompt", "git push");
    prompting().grant_prefix("git").expect(Asks, &["git push"]).expect(Runs, &["git add ."]);
    prompting().grant_prefix("git push").expect(Runs, &["git push origin"]);
    prompting().grant_exact("git push origin").expect(Runs, &["git push origin"]).expect(Asks, &["git push"]);
    let forcing = prompting().rule("prompt", "git push --force").grant_prefix("git push");
    forcing
        .expect(Asks, &["git push --force origin main", "git push origin +main"])
        .expect(Runs, &["git push origin HEAD:main"]);
}

#[test]
fn no_grant_replaces_two_reviewers() {
    let policy = policy().json(json!({"prefix": ["deploy"], "decision": "prompt", "reviewers": 2}));
    let verdict = policy.rule("prompt", "make").grant_exact("make; deploy").verdict(&script("make; deploy"));
    assert_eq!((verdict.reviewers, verdict.prompted, verdict.suggested_prefix), (2, true, None));
}

#[test]
fn the_offered_prefix_names_what_runs() {
    for (source, proposed, offered) in [
        ("pytest t/a.py", None, Some("pytest")),
        ("cd a && CI=1 timeout 9 cargo test -p x | tail", None, Some("cargo test")),
        ("git -C a commit -m x", None, Some("git commit")),
        ("npm run build -- --watch", None, Some("npm run build")),
        ("python3 -m pytest -q", None, Some("python3 -m pytest")),
        ("uv run pytest -q", None, Some("uv run pytest")),
        ("bash scripts/ci.sh fast", None, Some("bash scripts/ci.sh")),
        ("aws s3 ls s3://bucket", Some("aws s3"), Some("aws s3 ls")),
        ("gcloud compute instances list --zone a", None, Some("gcloud compute instances list")),
        ("yarn node x.js", Some("yarn node"), Some("yarn node x.js")),
        ("kubectl exec -it pod -- ls", None, None),
        ("cargo test -p x", Some("cargo test -p"), Some("cargo test -p")),
        ("cargo test -p x", Some("cargo"), Some("cargo test")),
        ("cargo test -p x", Some("rm"), Some("cargo test")),
        ("python3 x.py", Some("python3"), Some("python3 x.py")),
        ("python3.12 -c 'print(1)'", Some("python3.12 -c"), None),
        ("python3 - <<EOF\n1\nEOF", None, None),
        ("node -e x", Some("node"), None),
        ("env touch a", Some("env"), Some("touch")),
        ("bash", Some("bash"), None),
        ("rm -rf build", Some("rm -rf"), None),
        ("rm -rf build", Some("rm -rf build"), None),
        ("echo a > f", None, None),
        ("PATH=bin make test", None, None),
    ] {
        let mut policy = policy();
        policy.prefix_rule = proposed.map(words);
        assert_eq!(policy.verdict(&script(source)).suggested_prefix, offered.map(words), "{source}");
    }
}

#[test]
fn an_edited_prefix_must_fit_the_command_and_name_what_runs() {
    let script = script("git add . && env bash -c 'python3 -u x.py'");
    assert_eq!(validate_prefix(&script, &words("git")), Ok(()));
    assert_eq!(validate_prefix(&script, &words("git push")), Err(PrefixError::Unrelated("git push".into())));
    for bare in ["env", "env bash", "bash -c", "/usr/bin/python3", "python3 -u", "timeout 5", "sudo"] {
        assert_eq!(validate_prefix(&script, &words(bare)), Err(PrefixError::RunsAnything(bare.into())));
    }
    assert!(matches!(validate_prefix(&script, &[]), Err(PrefixError::Malformed(_))));
}
