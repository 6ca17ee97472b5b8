//! Which pushes ask: grants, standing rules, modes, and connections that the gate cannot read.

use tollgate_testkit::*;

use crate::git::{Project, TOKEN};
use crate::mocks::Listener;
use crate::pushes::{COMMIT, answer, approved};
use crate::{denial, server};

async fn unasked(session: &Session, script: &str) -> Call {
    session.sh(&format!("{COMMIT}{script}")).await
}

#[tokio::test]
async fn a_grant_covers_only_fast_forwards_of_its_ref() {
    let project = Project::start().await;
    let session = project.session("on_escalation").await;
    approved(&session, "git switch -qc topic; commit a 1; git push -qu origin topic", "approved_for_session").await;
    unasked(&session, "commit a 2; git push").await.assert_success();
    project.remote("config receive.advertisePushOptions true").await;
    assert_eq!(approved(&session, "commit a 3; git push -o merge", "approved").await["options"], json!(["merge"]));
    for (script, field) in [
        ("git push origin topic:main", "default_branch"),
        ("git commit -q --amend -m Other; git push -f", "forced"),
        ("git push origin :topic", "deleted"),
    ] {
        assert_eq!(approved(&session, script, "approved").await["updates"][0][field], true, "{script}");
    }
    let grants = session.grants().await;
    assert_eq!((grants.len(), &grants[0]["kind"], &grants[0]["ref"]), (1, &json!("push"), &json!("refs/heads/topic")));
}

#[tokio::test]
async fn rules_allow_forbid_and_ask_two_and_under_never_the_rest_is_refused() {
    let rules = "pushes = [
        {repository = 'https://git.test:*/app', refs = ['refs/heads/agent/*'], decision = 'allow'},
        {repository = '*', refs = ['refs/tags/*'], decision = 'forbidden', justification = 'people release'},
        {repository = '*', refs = ['refs/heads/main'], decision = 'prompt', reviewers = 2}]";
    let project = Project::with(rules).await;
    let settings = json!({"approval_mode": "never", "secrets": ["forge"]});
    let never = project.app.session(settings).await;
    never
        .stdout(&format!(
            "git init -q; git remote add origin {}; git config user.name A; git config user.email a@example.com",
            project.url
        ))
        .await;
    unasked(&never, "commit a 1; git push origin HEAD:refs/heads/agent/a").await.assert_success();
    for (script, reason) in [
        ("git push origin HEAD:refs/heads/other", "nobody is asked"),
        ("git tag t; git push origin t HEAD:refs/heads/agent/b", "people release"),
        ("git commit -q --amend -m B; git push -f origin HEAD:refs/heads/agent/a", "nobody is asked"),
    ] {
        assert!(denial(&unasked(&never, script).await).contains(reason), "{script}");
    }
    assert_eq!(project.remote("for-each-ref --format='%(refname:short)'").await, "agent/a\nmain\nv1");

    let session = project.session("on_escalation").await;
    let (call, approval) = session.ask(sh(&format!("{COMMIT}commit a 1; git push"))).await;
    for (name, status) in [("first", "pending"), ("second", "approved")] {
        let reviewer = project.app.client(name, "reviewer").await;
        assert_eq!(reviewer.decide(&approval, answer("approved")).await.expect(200)["status"], status);
    }
    session.finish(&call).await.assert_success();

    let save = json!({"decision": "network_policy_amendment", "action": "allow"});
    session.call_deciding(sh("git push origin HEAD:team"), save).await.0.assert_success();
    unasked(&project.session("on_escalation").await, "commit b 2; git push origin HEAD:team").await.assert_success();
    let bad = json!({"kind": "push", "rule": {"repository": "*", "refs": ["main"], "decision": "allow"}});
    assert!(project.app.admin().post("/v1/rules", bad).await.text().contains("full name of a ref"));
}

#[tokio::test]
async fn a_push_that_the_gate_cannot_read_asks_once_as_unseen() {
    let project = Project::start().await;
    let session = crate::session(&project.app).await;
    let url = project.url.replace("://", &format!("://me:{TOKEN}@"));
    session
        .stdout(&format!(
            "git init -q; git remote add origin {url}; git config user.name A; git config user.email a@example.com"
        ))
        .await;
    let approval = approved(&session, "commit a 1; git push origin HEAD:refs/heads/unread", "approved").await;
    assert_eq!((&approval["unseen"], &approval["commits"]), (&json!(true), &json!([])));
    assert_eq!(project.remote("show unread:a").await, "1");

    // Its host is allowed, and speaks first as an ssh server does.
    let (app, host) = (server("allow = ['git.test:*']").start().await, Listener::echo("hello\n").await);
    let (session, push) =
        (crate::session(&app).await, format!("git init -q; git push git://git.test:{}/a :a", host.port));
    let (call, approval) = session.call_deciding(sh(&push), answer("denied")).await;
    assert!(approval["unseen"] == true && denial(&call).contains("denied it"));
    assert!(denial(&app.unasked_session().await.sh(&push).await).contains("nobody is asked"));
}

#[tokio::test]
async fn a_hook_of_an_unasked_push_cannot_write_the_work_tree() {
    let project = Project::start().await;
    let session = project.session("on_request").await;
    let hook =
        "printf '#!/bin/sh\\ntouch planted 2>/dev/null; true' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push";
    session.call_deciding(sh(hook), answer("approved")).await.0.assert_success();
    let (call, approval) = session.call_deciding(sh("git push -u origin HEAD:topic"), answer("approved")).await;
    assert_eq!((&approval["kind"], call.exit_code(), session.read("planted").await), (&json!("push"), Some(0), None));
    assert_eq!(session.stdout("git rev-parse --abbrev-ref '@{u}'").await, "origin/topic\n");
}

#[tokio::test]
async fn another_program_beside_a_push_is_not_taken_for_one() {
    let project = Project::with("allow = ['pkg.test:*']").await;
    let (session, mirror) = (project.session("on_escalation").await, Listener::echo("hello\n").await);
    let download = format!("head -1 </dev/tcp/pkg.test/{}", mirror.port);
    let approval = approved(&session, &format!("{download}; commit a 1; git push; {download}"), "approved").await;
    assert_eq!((approval["commits"][0]["subject"].as_str(), mirror.connections()), (Some("Write a"), 2));
}

#[tokio::test]
async fn pushes_that_wait_together_ask_once() {
    let project = Project::start().await;
    let (seen, unseen) = (project.session("on_escalation").await, crate::session(&project.app).await);
    let url = project.url.replace("://", &format!("://me:{TOKEN}@"));
    unseen.stdout("git init -q; git config user.name A; git config user.email a@example.com").await;
    for (session, pushes) in [
        (&seen, "git push & git push".to_owned()),
        (&unseen, format!("git push {url} HEAD:refs/heads/a & git push {url} HEAD:refs/heads/b")),
    ] {
        let (call, approval) = session.ask(sh(&format!("{COMMIT}commit a 1; {pushes}; wait"))).await;
        // Nothing shows that the second has arrived. If it is late, it needs no question either.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        session.decide(&approval, "approved").await;
        session.finish(&call).await;
        assert_eq!(session.approvals().await.len(), 1, "{pushes}");
    }
    assert_eq!(project.remote("show main:a a:a b:a").await, "1\n1\n1");
}

#[tokio::test]
async fn a_rule_for_ssh_covers_an_unseen_push_to_the_port_that_it_names() {
    let (named, other) = (Listener::echo("hello\n").await, Listener::echo("hello\n").await);
    let changes = "['create', 'fast_forward', 'force', 'delete']";
    let rule = format!("repository = 'ssh://pkg.test:{}/*', changes = {changes}, decision = 'allow'", named.port);
    let project = Project::with(&format!("allow = ['pkg.test:*']\npushes = [{{ {rule} }}]")).await;
    let session = project.session("on_escalation").await;
    let push = |port: u16| sh(&format!("git push git://pkg.test:{port}/app.git HEAD:refs/heads/a"));
    assert!(!session.call(push(named.port)).await.asked());
    let (_, approval) = session.call_deciding(push(other.port), json!({"decision": "denied"})).await;
    assert_eq!(approval["repository"], format!("tcp://pkg.test:{}", other.port));
    assert_eq!(named.connections(), 1);
}
