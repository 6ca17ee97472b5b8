//! Which commands are left to the gate, and what rules say of a push there.

use serde_json::{Value, json};
use tollgate_policy::RefChange::{Create, Delete, FastForward, Force};
use tollgate_policy::{Push, PushRule, WriteVerdict, judge_push};

use crate::Outcome::{Asks, Runs};
use crate::{policy, script};

#[test]
fn a_plain_push_or_fetch_is_left_to_the_gate() {
    for source in ["git push -f origin main", "git fetch && git status", "git push 2>&1 | tail"] {
        assert!(policy().expect(Runs, &[source]).verdict(&script(source)).repository_only, "{source}");
    }
    policy()
        .expect(Asks, &["git push --receive-pack=./x", "git push ../other", "git fetch origin main:main", "git pull"]);
    policy().rule("prompt", "git push").expect(Asks, &["git push"]);
}

#[test]
fn the_strictest_rule_for_any_ref_decides() {
    let rule = |rule: Value| serde_json::from_value::<PushRule>(rule).expect("a valid rule");
    let allow =
        rule(json!({"repository": "https://example.com/acme/*", "refs": ["refs/heads/*"], "decision": "allow"}));
    let forbid = rule(
        json!({"repository": "https://example.com/acme/app", "refs": ["refs/heads/main"], "decision": "forbidden"}),
    );
    for (repository, refs, expected) in [
        ("https://example.com/acme/app.git", vec![("a", Create), ("b", FastForward)], "passes"),
        ("https://example.com/acme/app.git", vec![("a", Force)], "asks"),
        ("https://example.com/acme/app.git", vec![("a", Delete)], "asks"),
        ("https://example.com/acme/app.git", vec![("a", Create), ("main", FastForward)], "refused"),
        ("http://example.com/Acme/APP.GIT", vec![("main", FastForward)], "refused"),
        ("http://example.com/acme/app.git", vec![("a", Create)], "asks"),
        ("https://example.com/other/acme/app", vec![("a", Create)], "asks"),
    ] {
        let refs = refs.into_iter().map(|(name, change)| (format!("refs/heads/{name}"), change)).collect();
        let push = Push { repository: repository.into(), refs, options: Vec::new() };
        let outcome = match judge_push(&push, &[&allow, &forbid], |_| false) {
            WriteVerdict::ByRule | WriteVerdict::ByGrant => "passes",
            WriteVerdict::Ask { .. } => "asks",
            WriteVerdict::Forbidden(_) => "refused",
        };
        assert_eq!(outcome, expected, "{push:?}");
    }
}
