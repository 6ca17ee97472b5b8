//! A denial, its question and the second attempt.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use tollgate_testkit::*;

use crate::{answer, assert_says, escalated, in_mode, with_grantable_root};

fn open_folder(path: &Path) {
    fs::create_dir(path).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
}

#[tokio::test]
async fn words_in_the_output_are_no_denial() {
    let (app, root) = with_grantable_root("").await;
    let session = in_mode(&app, "on_escalation").await;
    for script in [
        "echo x >>count; echo 'sandbox: permission denied' >&2; exit 1".to_owned(),
        "echo \"touch: cannot touch '/workspace/f': Read-only file system\" >&2; exit 1".to_owned(),
        "touch f; ./f".to_owned(),
        format!("cat missing /no/such/file {}/missing", root.display()),
    ] {
        let call = session.sh(&script).await;
        assert_eq!(
            (call.status(), call.asked(), &call["result"]["denials"]),
            ("completed", false, &json!([])),
            "{script}"
        );
    }
    assert_eq!(session.read_text("count").await, "x\n");
}

#[tokio::test]
async fn an_approved_second_attempt_has_the_narrowest_rights_and_has_them_once() {
    let (app, root) = with_grantable_root("").await;
    let (wanted, other) = (root.join("wanted"), root.join("other"));
    [&wanted, &other].into_iter().for_each(|folder| open_folder(folder));
    let session = in_mode(&app, "on_escalation").await;
    let script = format!("echo x >>count; echo 1 >{}/f && ! touch {}/f 2>/dev/null", wanted.display(), other.display());
    let (call, approval) = session.ask(sh(&script)).await;
    assert_eq!((&approval["kind"], &approval["rights"]["write"]), (&json!("escalation"), &json!([wanted])));
    assert_eq!(approval["first_attempt"]["exit_code"], 1);
    assert_says(&approval["first_attempt"]["output"], "wanted/f");
    assert_says(&approval["reason"], "starts the command again");
    assert_eq!(session.read_text("count").await, "x\n");
    session.decide(&approval, "approved").await;
    assert_eq!(session.finish(&call).await.assert_success()["result"]["denials"], json!([]));
    assert_eq!((session.read_text("count").await, wanted.join("f").exists()), ("x\nx\n".into(), true));

    let (call, approval) =
        session.call_deciding(sh(&format!("echo 2 >{}/f", wanted.display())), answer("denied")).await;
    assert_eq!(approval["rights"]["write"], json!([wanted.join("f")]));
    assert_eq!((call.status(), &call["result"]["denials"][0]["access"]), ("rejected", &json!("write")));
    assert_eq!(fs::read_to_string(wanted.join("f")).unwrap(), "1\n");
}

#[tokio::test]
async fn each_kind_of_blocked_access_asks_for_what_it_needs() {
    let (app, root) = with_grantable_root("").await;
    fs::write(root.join("data"), "d").unwrap();
    let session = in_mode(&app, "on_escalation").await;
    for (script, read, write) in [
        ("cat ROOT/data", json!([root.join("data")]), json!([])),
        ("ln -sf ROOT out; cat out/data | grep d", json!([root.join("data")]), json!([])),
        ("mkdir -p ROOT/a/b", json!([]), json!([root])),
        ("python3 -c \"open('ROOT/new', 'w')\"", json!([]), json!([root])),
        ("rm ROOT/data", json!([]), json!([root])),
    ] {
        let (call, approval) =
            session.call_deciding(sh(&script.replace("ROOT", root.to_str().unwrap())), answer("approved")).await;
        assert_eq!((&approval["rights"]["read"], &approval["rights"]["write"]), (&read, &write), "{script}");
        call.assert_success();
    }
}

#[tokio::test]
async fn what_cannot_be_granted_is_reported_and_not_asked_about() {
    let (app, root) = with_grantable_root("").await;
    let outside = host_dir().join("f");
    let read_only = app.session(json!({"approval_mode": "on_escalation", "sandbox": {"mode": "read-only"}})).await;
    for (session, path, grantable, advice) in [
        (in_mode(&app, "on_escalation").await, outside, false, "cannot be granted"),
        (read_only.clone(), Path::new(&read_only.cwd).join("f"), false, "cannot be granted"),
        (in_mode(&app, "never").await, root.join("f"), true, "never ask"),
    ] {
        let call = session.sh(&format!("echo 1 >{}", path.display())).await;
        assert_eq!((call.exit_code(), call.asked()), (Some(1), false));
        let denial = json!({"kind": "filesystem", "path": path, "access": "write", "grantable": grantable});
        assert_eq!(call["result"]["denials"], json!([denial]));
        assert_says(call.output(), "The sandbox blocked writing");
        assert_says(call.output(), advice);
    }
}

#[tokio::test]
async fn a_question_about_a_second_attempt_survives_a_kill_and_the_first_is_not_repeated() {
    let (mut app, root) = with_grantable_root("").await;
    let session = in_mode(&app, "on_escalation").await;
    let (call, approval) = session.ask(sh(&format!("echo x >>count; touch {}/f", root.display()))).await;
    app.restart().await;
    session.decide(&approval, "approved_for_session").await;
    session.finish(&call).await.assert_success();
    assert_eq!((session.read_text("count").await, session.approvals().await.len()), ("x\nx\n".into(), 1));
}

#[tokio::test]
async fn a_path_that_the_session_hides_is_reported_and_cannot_be_asked_for() {
    let folder = host_dir();
    open_folder(&folder.join("secrets"));
    fs::write(folder.join("secrets/key"), "k").unwrap();
    let app = TestApp::builder().config(format!("[workspaces]\nattachable_roots = [{folder:?}]")).start().await;
    let sandbox = json!({"filesystem": [{"path": "secrets", "access": "none"}]});
    let session = app.session(json!({"workspace": {"path": folder}, "sandbox": sandbox})).await;
    let denial =
        json!({"kind": "filesystem", "path": folder.join("secrets/key"), "access": "read", "grantable": false});
    assert_eq!(session.sh("cat secrets/key").await["result"]["denials"], json!([denial]));
    let request = json!({"permissions": {"file_system": {"read": ["secrets"]}}});
    assert_eq!(session.tool("request_permissions", request).await.status(), "rejected");
}

#[tokio::test]
async fn an_unsandboxed_process_is_listed_and_ends_with_a_stop() {
    let app = TestApp::builder().config("[sandbox]\nallow_unsandboxed = true").start().await;
    let (session, marker) = (in_mode(&app, "on_escalation").await, unique("outside"));
    let arguments = json!({"cmd": format!("exec -a {marker} sleep 600"), "yield_time_ms": 250,
        "sandbox_permissions": "require_escalated", "justification": "needed"});
    let (_, approval) = session.call_deciding(function_call("exec_command", arguments), answer("approved")).await;
    assert_eq!(approval["needs_admin"], true);
    let listed = async || json!(session.agent.list(&session.path("/processes")).await).to_string().contains(&marker);
    wait_until("it is listed", listed).await;
    session.admin.post(&session.path("/stop"), json!({})).await.expect(204);
    wait_until("it ends", async || processes_matching(&marker).is_empty()).await;
}

#[tokio::test]
async fn a_second_attempt_has_its_own_output_and_says_what_ended_with_it() {
    let (mut app, root) = with_grantable_root("").await;
    let session = in_mode(&app, "on_escalation").await;
    let script = format!("touch {}/f || {{ seq 20000; exit 1; }}; echo second; sleep 600 &", root.display());
    let (call, approval) = session.ask(sh(&script)).await;
    app.restart().await;
    session.decide(&approval, "approved").await;
    let call = session.finish(&call).await;
    let output = session.agent.get(&session.path(&format!("/calls/{}/output", call.id()))).await;
    assert_eq!(output.text(), call.assert_success().stdout());
    assert_says(call.output(), "in the background was ended");
}

#[tokio::test]
async fn a_denial_is_reported_to_the_poll_that_sees_it() {
    let (app, root) = with_grantable_root("").await;
    let session = in_mode(&app, "on_escalation").await;
    let script = format!("read line; touch {}/f", root.display());
    let started = session.tool("exec_command", json!({"cmd": script, "stdin": true, "yield_time_ms": 250})).await;
    let input = json!({"session_id": started["result"]["session_id"], "chars": "\n", "yield_time_ms": 30_000});
    let call = session.tool("write_stdin", input).await;
    assert_eq!(call["result"]["denials"][0]["path"], json!(root.join("f")), "{call}");
    assert_says(call.output(), "request_permissions");
}

#[tokio::test]
async fn a_session_goes_on_after_an_approved_removal_of_a_protected_path() {
    let app = TestApp::start().await;
    let session = in_mode(&app, "on_escalation").await;
    session.write(".agents/notes", "").await;
    session.write(".codex/notes", "").await;
    session.call_deciding(escalated("rm -r .agents"), answer("approved")).await.0.assert_success();
    assert_eq!(session.stdout("touch a; ls -A").await, ".codex\na\n");
    session.ask(sh("touch .codex/more")).await;
}
