//! Rules as they are loaded and imported.

use serde_json::json;
use tollgate_policy::{Origin, Rule, RuleSet, import_rules};

use crate::policy;

const RULES_FILE: &str = r#"# Builds
BUILD = ["test", 'check']
prefix_rule(
    pattern = ["cargo", BUILD + ["clippy"]],  # alternatives
    decision = "prompt",
    justification = "builds \"run\" code",
    match = ["cargo test -p x", ["cargo", "check"]],
    not_match = ["cargo publish"],
)
prefix_rule(["/bin/zsh", "-lc", "make lint"])
prefix_rule(["bash", "-lc", "make a && make b"])
network_rule(host="Registry.Example.com.", protocol="https", decision="allow")
network_rule(host="ads.example.com", protocol="http", decision="deny")
"#;

#[test]
fn a_rule_that_could_never_apply_is_refused_with_the_reason() {
    for (rule, reason) in [
        (json!({"prefix": [], "decision": "allow"}), "between 1 and 64"),
        (json!({"prefix": ["git", []], "decision": "allow"}), "empty"),
        (json!({"prefix": ["git push"], "decision": "allow"}), "each word separately"),
        (json!({"prefix": ["CI=1", "make"], "decision": "allow"}), "not a program"),
        (json!({"prefix": ["a", "&&", "b"], "decision": "allow"}), "split at `&&`"),
        (json!({"prefix": ["bash", "-lc", "make"], "decision": "allow"}), "inside a shell"),
        (json!({"prefix": ["a"], "decision": "deny"}), "unknown variant"),
        (json!({"prefix": ["a"], "decision": "allow", "exactly": true}), "unknown field"),
        (json!({"prefix": ["a"], "decision": "allow", "reviewers": 2}), "`reviewers`"),
        (json!({"prefix": ["a"], "decision": "allow", "match": ["b"]}), "does not match `b`"),
        (json!({"prefix": ["a"], "decision": "allow", "not_match": [["a", "b"]]}), "matches `a b`"),
    ] {
        let error = serde_json::from_value::<Rule>(rule).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_rule_under_a_stricter_one_is_found() {
    let set = RuleSet::numbered(Origin::Config, policy().rule("prompt", "git push").rules);
    let overridden = |decision, prefix| set.overriding(&policy().rule(decision, prefix).rules[0]).is_some();
    assert!(overridden("allow", "git push origin"));
    assert!(!overridden("allow", "git") && !overridden("forbidden", "git push origin"));
}

#[test]
fn a_codex_file_is_imported_however_it_was_saved() {
    let expected = policy()
        .json(json!({
            "prefix": ["cargo", ["test", "check", "clippy"]], "decision": "prompt", "justification": "builds \"run\" code",
            "match": ["cargo test -p x", ["cargo", "check"]], "not_match": ["cargo publish"],
        }))
        .json(json!({"prefix": ["make", "lint"], "decision": "allow", "exact": true}));
    for text in [RULES_FILE.to_owned(), format!("\u{feff}{}", RULES_FILE.replace('\n', "\r\n"))] {
        let imported = import_rules(&text).unwrap();
        assert_eq!(imported.rules, expected.rules);
        assert_eq!(imported.allow_hosts, ["registry.example.com:443"]);
        assert_eq!(imported.deny_hosts, ["ads.example.com"]);
        assert_eq!(
            imported.notes,
            ["line 11 was left out: `make a && make b` is a script; allow its commands one by one"]
        );
    }
}

#[test]
fn a_mistake_in_a_codex_file_names_its_line() {
    let doubling = format!("a = ['x']\n{}", "a = a + a; ".repeat(40));
    for (text, error) in [
        ("\nprefix_rule(['a'], decison='allow')", "line 2: prefix_rule takes pattern"),
        ("prefix_rule(['a'], 'maybe')", "line 1: unknown decision `maybe`"),
        ("prefix_rule(\n['a' 'b'])", "line 2: expected `,` or `]`"),
        ("prefix_rule(['a)\n", "line 1: a string is not closed"),
        ("prefix_rule(['a'], match=['b'])", "line 1: the rule `a` does not match `b`"),
        ("for x in y:", "line 1: `for` is not supported"),
        (&doubling, "line 2: `a` is too large"),
    ] {
        let found = import_rules(text).unwrap_err().to_string();
        assert!(found.starts_with(error), "{found}");
    }
}
