//! Rules from the configuration and the team, the dry run, and the importer.

use tollgate_testkit::*;

use crate::{answer, assert_says, in_mode, question, rule};

const REPOSITORY: &str = "git init -q . && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m t";

/// Runs the script, and asserts that both it and its dry run have the `expected` requirement.
async fn check(session: &Session, script: &str, expected: &str) -> Value {
    let request = json!({"command": script, "session_id": session.id});
    let verdict = session.agent.post("/v1/policy/check", request).await.expect(200);
    assert_eq!(verdict["requirement"]["type"], expected, "{script}: {verdict}");
    if expected == "needs_approval" {
        let approval = question(session, script).await;
        assert_eq!((&approval["reason"], &approval["parts"]), (&verdict["requirement"]["reason"], &verdict["parts"]));
    } else {
        let call = session.sh(script).await;
        let status = if expected == "skip" { "completed" } else { "rejected" };
        assert_eq!((call.status(), call.asked()), (status, false), "{script}: {}", call.output());
        assert_eq!(call["decided_by"]["type"], verdict["decided_by"]["type"], "{script}");
    }
    verdict
}

#[tokio::test]
async fn an_allowed_command_asks_nothing_however_it_is_dressed() {
    let app = TestApp::builder().config(rule("allow", "make test")).start().await;
    let session = app.session(json!({})).await;
    session.write("sub/Makefile", "test:\n\t@echo ran $$CI; touch made\n").await;
    assert_eq!(session.stdout("cd sub && CI=1 make test 2>&1 | tail -5").await, "ran 1\n");
    assert!(session.read("sub/made").await.is_some());
    for script in ["CI=1 make test", "make test 2>&1", "make test >out.log", "cd sub && make test | tail -5"] {
        check(&session, script, "skip").await;
    }
    let verdict = check(&session, "make test; ./other.sh", "needs_approval").await;
    assert_eq!(verdict["requirement"]["reason"], "`./other.sh` requires approval: no rule or grant covers it");
    assert_says(&check(&session, "PATH=./bin make test", "needs_approval").await["requirement"], "sets PATH");
}

#[tokio::test]
async fn reading_never_asks_and_cannot_write() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let setup = format!("{REPOSITORY} && mkdir src && printf 'x\\na\\n' | tee f a.rs src/x && git branch tmp");
    let trap = "printf '#!/bin/sh\\ntouch planted\\n' >ls && chmod +x ls && git config core.fsmonitor ./ls";
    session.call_deciding(sh(&format!("{setup} && {trap}")), answer("approved")).await.0.assert_success();
    for script in
        ["rg -n x src | head", "sed -n 1,80p f", "git log -3", "ls src 2>/dev/null", "wc -l *.rs", "git status"]
    {
        assert_eq!(check(&session, script, "skip").await["known_safe"], true);
        session.sh(script).await.assert_success();
    }
    for script in ["git branch -D tmp", "git diff --output=f", "sort -o f f", "./ls"] {
        check(&session, script, "needs_approval").await;
    }
    assert_eq!((session.read("planted").await, session.read_text("f").await), (None, "x\na\n".into()));
}

#[tokio::test]
async fn everyday_spellings_of_a_forbidden_command_are_refused() {
    let config = rule("forbidden", "git tag") + "justification = \"releases are cut by CI\"";
    let app = TestApp::builder().config(config).start().await;
    let session = in_mode(&app, "never").await;
    session.stdout(REPOSITORY).await;
    for script in
        ["git -C . tag v1", "cd . && git tag v1", "X=1 git tag v1", "/usr/bin/git tag v1", "echo $(git tag v1)"]
    {
        check(&session, script, "forbidden").await;
    }
    check(&session, "echo 'git tag'", "skip").await;
    assert_eq!(
        session.call(shell(&["git", "tag", "v1"])).await.output(),
        "`git tag v1` rejected: releases are cut by CI"
    );
    assert_eq!(session.stdout("ls .git/refs/tags").await, "");
}

#[tokio::test]
async fn an_allow_rule_is_no_wider_than_it_says_and_leaves_the_sandbox_as_it_is() {
    let config = [rule("allow", "make test"), rule("allow", "rm -rf build"), rule("allow", "rm -r out")].concat();
    let (app, outside) = (TestApp::builder().config(config + "exact = true").start().await, host_dir());
    let session = app.session(json!({})).await;
    session.write("Makefile", format!("test:\n\ttouch {}/f\n", outside.display())).await;
    for script in ["make test", "rm -r out", "rm -rf build"] {
        check(&session, script, "skip").await;
    }
    check(&session, "rm -r out src", "needs_approval").await;
    assert!(!outside.join("f").exists());
}

#[tokio::test]
async fn built_in_rules_are_listed_and_a_team_rule_replaces_one() {
    let app = TestApp::start().await;
    let session = in_mode(&app, "on_escalation").await;
    let listed = app.observer().await.list("/v1/policy/rules").await;
    assert!(listed.iter().any(|it| it["origin"] == "built_in" && it["rule"]["prefix"][0] == "rm"), "{listed:?}");
    check(&session, "rm -rf ~", "needs_approval").await;
    let rule = json!({"prefix": ["rm", "-rf"], "decision": "allow"});
    assert_eq!(app.reviewer().await.post("/v1/rules", rule.clone()).await.status, 403);
    let saved = app.admin().post("/v1/rules", rule).await.expect(201);
    assert_eq!(check(&session, "rm -rf ~", "skip").await["decided_by"]["id"], saved["id"]);
    app.admin().delete(&format!("/v1/rules/{}", saved["id"].as_str().unwrap())).await.expect(204);
    check(&session, "rm -rf ~", "needs_approval").await;
}

#[tokio::test]
async fn an_amendment_is_a_team_rule_and_a_new_prohibition_ends_a_question() {
    let mut app = TestApp::start().await;
    let (first, second) = (app.session(json!({})).await, app.session(json!({})).await);
    let (waiting, _) = second.ask(sh("touch b")).await;
    let (call, approval) = first.ask(sh("touch a")).await;
    let amendment = answer("approved_execpolicy_amendment");
    assert_eq!(app.reviewer().await.decide(&approval, amendment.clone()).await.status, 403);
    first.decide_with(&approval, amendment).await;
    first.finish(&call).await.assert_success();
    assert_eq!(second.finish(&waiting).await.assert_success()["decided_by"]["type"], "rule");
    app.restart().await;
    check(&second, "touch c", "skip").await;

    let (call, _) = first.ask(sh("mkdir d")).await;
    app.admin().post("/v1/rules", json!({"prefix": ["mkdir"], "decision": "forbidden"})).await.expect(201);
    assert_says(first.finish(&call).await.output(), "policy forbids commands starting with `mkdir`");
    assert!(first.pending().await.is_empty());
}

#[tokio::test]
async fn a_rule_that_can_never_apply_is_refused_with_its_place() {
    let broken = format!("{}\n{}match = [\"git pull\"]", rule("allow", "ls"), rule("prompt", "git push"));
    let complaint = TestApp::builder().config(broken).start_failure().await;
    assert_says(&complaint, "line 5");
    assert_says(&complaint, "does not match `git pull`");
    let app = TestApp::builder().config(rule("forbidden", "git push")).start().await;
    for (prefix, why) in [(json!(["git push"]), "each word separately"), (json!(["git", "push", "x"]), "forbids")] {
        let refusal = app.admin().post("/v1/rules", json!({"prefix": prefix, "decision": "allow"})).await;
        assert_says(&refusal.expect(400)["detail"], why);
    }
}

#[tokio::test]
async fn codex_rules_are_imported_as_configuration_or_as_team_rules() {
    let file = host_dir().join("default.rules");
    let text = "prefix_rule(pattern=['touch', ['a', 'b']], match=['touch b'])\r\n\
        prefix_rule(pattern=['mkdir'], decision='forbidden')\r\n\
        network_rule(host='docs.example.com', protocol='https', decision='allow')\r\n";
    std::fs::write(&file, text).unwrap();
    let saved_to = TestApp::start().await;
    let config = run(saved_to.command().args(["rules", "import"]).arg(&file)).await;
    assert_says(&config, "docs.example.com:443");
    assert_eq!(run(saved_to.command().args(["rules", "import", "--save"]).arg(&file)).await, "Saved 3 team rules.\n");
    assert_eq!(
        run(saved_to.command().args(["rules", "check", "touch a; ./x"])).await,
        "It asks, by the approval mode (ask on request).\n  touch a: the team rule `touch a|b` allows it\n  \
         ./x: no rule or grant covers it\n"
    );
    for app in [saved_to, TestApp::builder().config(config).start().await] {
        let session = app.session(json!({})).await;
        check(&session, "touch b", "skip").await;
        check(&session, "mkdir c", "forbidden").await;
    }
}

#[tokio::test]
async fn imported_rules_that_can_never_apply_are_left_out_of_the_configuration() {
    let file = host_dir().join("default.rules");
    let text = "prefix_rule(pattern=['mkdir', 'a'])\nprefix_rule(pattern=['mkdir'], decision='forbidden')\n\
        network_rule(host='a.example.com', protocol='https', decision='allow')\n\
        network_rule(host='a.example.com', protocol='https', decision='deny')\n\
        network_rule(host='192.0.2.7', protocol='https', decision='allow')\n";
    std::fs::write(&file, text).unwrap();
    let import = tokio::process::Command::new(binary()).args(["rules", "import"]).arg(&file).output().await.unwrap();
    assert_eq!(String::from_utf8(import.stderr).unwrap().matches("left out: ").count(), 3);
    let app = TestApp::builder().config(String::from_utf8(import.stdout).unwrap()).start().await;
    check(&app.session(json!({})).await, "mkdir a", "forbidden").await;

    std::fs::write(&file, "prefix_rule(pattern=['git', 'tag -d'], decision='forbidden')").unwrap();
    let import = app.command().args(["rules", "import"]).arg(&file).output().await.unwrap();
    assert_says(String::from_utf8(import.stderr).unwrap(), "several words");
}

#[tokio::test]
async fn a_rule_that_can_never_apply_is_refused_wherever_it_is_given() {
    let shadowed = rule("forbidden", "git push") + &rule("allow", "git push origin");
    let log = TestApp::builder().config(shadowed).start_failure().await;
    assert_says(log, "line 4: the rule `git push origin` can never apply");
    let app = TestApp::builder().config("[network]\ndeny = ['a.example.com']").start().await;
    let allow = json!({"kind": "host", "hosts": ["a.example.com"], "action": "allow"});
    assert_says(&app.admin().post("/v1/rules", allow).await.expect(400)["detail"], "network.deny");
}

#[tokio::test]
async fn a_prompt_rule_holds_in_a_shell_that_nobody_approved() {
    let app = TestApp::builder().config(rule("prompt", "touch asked")).start().await;
    let session = app.session(json!({"approval_mode": "on_escalation"})).await;
    let started = session.tool("exec_command", json!({"cmd": "sh", "tty": true, "yield_time_ms": 250})).await;
    let input = json!({"session_id": started["result"]["session_id"], "chars": "touch asked\n"});
    let typed = session.tool("write_stdin", input).await;
    assert_eq!(typed.status(), "rejected");
    assert_says(typed.output(), "run it as a command of its own");
}

#[tokio::test]
async fn the_built_in_rules_hold_for_what_is_typed_into_a_shell() {
    let app = TestApp::start().await;
    let session = in_mode(&app, "on_escalation").await;
    let started = session.tool("exec_command", json!({"cmd": "sh", "tty": true, "yield_time_ms": 250})).await;
    let input = json!({"session_id": started["result"]["session_id"], "chars": "rm -rf ~\n"});
    assert_eq!(session.tool("write_stdin", input).await.status(), "rejected");
}
