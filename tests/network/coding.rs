//! A coding agent's whole task, in one `bash`, and every question that it costs.

use tollgate_testkit::*;

use crate::git::Project;
use crate::registries::registry;

const SOURCES: &str = r#"cd source; mkdir tests; printf '.venv/\n__pycache__/\n' >.gitignore
    printf 'def add(a, b):\n    return a - b\n' >calc.py
    printf 'import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(calc.add(2, 2), 4)\n' >tests/test_calc.py
    git add -A; git commit -qm Calculator; git push -q ../app.git main"#;
const UPSTREAM: &str = "cd source; echo three >version; git commit -qam Three; git push -q ../app.git main";
const TEST: &str = "python -m unittest discover -s tests";
const FIX: &str = "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: calc.py\n@@\n-    return a - b\n+    return a + b\n*** End Patch\nEOF";

/// Plays the task, approving everything for the session. Returns each question's kind with its command, and the question.
async fn play(mode: &str) -> Vec<(String, Value)> {
    let (project, (_mirror, mirror)) = (Project::start().await, registry(PYTHON_INDEX).await);
    on_host(&project.root, SOURCES).await;
    let session = project.session(mode).await;
    let install =
        format!("pip install -q --disable-pip-version-check --trusted-host pkg.test -i {mirror}/simple greeting");
    let steps = [
        "git status --short; git log --oneline",
        "git checkout -b fix",
        "python3 -m venv .venv",
        "source .venv/bin/activate",
        &install,
        "pip list --disable-pip-version-check",
        "pip show greeting",
        &format!("! {TEST}"),
        "cat calc.py",
        FIX,
        TEST,
        "git stash",
        "git stash pop",
        "git diff",
        "git add -A",
        "git commit -F - <<'EOF' 2>&1 | tail -1\nFix add\n\nEOF is no end here, and then git push.\nEOF",
        "git push -u origin fix",
        "echo '# Calculator' >README.md",
        TEST,
        "git add -A && git commit -qm Document",
        "git push",
        "git fetch",
        "git rebase origin/main",
        TEST,
        "git push --force-with-lease",
    ];
    let mut questions = Vec::new();
    for step in steps {
        if step == "git fetch" {
            on_host(&project.root, UPSTREAM).await;
        }
        let item = json!({"type": "tool_use", "id": unique("toolu"), "name": "bash", "input": {"command": step}});
        let call = session.submit(item).await;
        let finished = async || {
            for approval in session.pending().await {
                session.decide(&approval, "approved_for_session").await;
                let start: Vec<_> = step.split_whitespace().take(2).collect();
                questions.push((format!("{}: {}", approval["kind"].as_str().unwrap(), start.join(" ")), approval));
            }
            Some(session.get(call.id()).await).filter(Call::is_final)
        };
        eventually(step, finished).await.assert_success();
    }
    assert_eq!(project.remote("log --format=%s fix").await, "Document\nFix add\nThree\nCalculator\nTwo\nOne");
    questions
}

fn names(questions: &[(String, Value)]) -> Vec<&str> {
    questions.iter().map(|(name, _)| name.as_str()).collect()
}

#[tokio::test]
async fn under_coding_it_asks_for_the_mirror_the_first_push_and_the_forced_one() {
    let questions = play("on_escalation").await;
    assert_eq!(names(&questions), ["network: pip install", "push: git push", "push: git push"]);
    let forced = &questions[2].1["updates"][0];
    assert_eq!((&forced["forced"], &forced["dropped"]), (&json!(true), &json!(2)));
}

#[tokio::test]
async fn under_on_change_it_also_asks_for_changes_commits_and_what_cannot_be_rehearsed() {
    let questions = play("on_change").await;
    let expected = [
        "command: pip install",
        "network: pip install",
        "patch: apply_patch <<'EOF'",
        "effect: git stash",
        "effect: git stash",
        "effect: git commit",
        "push: git push",
        "effect: echo '#",
        "effect: git add",
        "effect: git rebase",
        "push: git push",
    ];
    assert_eq!(names(&questions), expected);
    assert!(questions[0].1["not_rehearsed"].as_str().unwrap().contains("network"));
    assert!(questions.iter().all(|(_, asked)| !asked["diff"].as_str().unwrap_or_default().contains(".git/")));
    let moved = &questions[5].1["refs"][0];
    assert_eq!((&moved["ref"], &moved["commits"][0]["subject"]), (&json!("refs/heads/fix"), &json!("Fix add")));
}

#[tokio::test]
async fn under_on_request_nothing_asks_twice() {
    let expected = [
        "command: git checkout",
        "command: python3 -m",
        "command: source .venv/bin/activate",
        "command: pip install",
        "network: pip install",
        "command: ! python",
        "command: python -m",
        "command: git stash",
        "command: git stash",
        "command: git add",
        "command: git commit",
        "push: git push",
        "command: echo '#",
        "command: git add",
        "command: git rebase",
        "push: git push",
    ];
    assert_eq!(names(&play("on_request").await), expected);
}
