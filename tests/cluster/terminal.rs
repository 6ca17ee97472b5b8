//! `tollgate` as a client: the demo, sessions, calls and approvals.

use tollgate_testkit::*;

use crate::next_question;

async fn tollgate(app: &TestApp, args: &[&str]) -> String {
    run(app.command().args(args)).await
}

async fn next_id(app: &TestApp) -> String {
    next_question(app).await["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_demo_finds_the_admin_token_fixes_its_project_and_has_its_push_reviewed() {
    let app = TestApp::start().await;
    let mut demo = app.command();
    let approving = async {
        let mut asked = Vec::new();
        for (kind, decision) in
            [("command", "approved_for_session"), ("effect", "approved"), ("network", "approved"), ("push", "approved")]
        {
            let question = next_question(&app).await;
            assert_eq!(question["kind"], kind, "{question}");
            app.admin().decide(&question, json!({"decision": decision})).await.expect(200);
            asked.push(question);
        }
        asked
    };
    let (printed, asked) = tokio::join!(run(demo.arg("demo").env_remove("TOLLGATE_TOKEN")), approving);
    let (before, after) = printed.split_once("FAILED: expected 20, got 9").unwrap();
    assert!(before.contains("order.csv") && after.contains("PASSED") && after.contains("[new branch]"), "{printed}");
    let push = &asked[3];
    assert_eq!(push["commits"].as_array().unwrap().len(), 1, "{push}");
    assert!(push["diff"].as_str().unwrap().contains("sum += $2 * $3"), "{push}");
}

#[tokio::test]
async fn a_command_run_from_a_terminal_gives_its_output_and_status() {
    let app = TestApp::start().await;
    let session = tollgate(&app, &["session", "new", "--name", "by hand", "--approval-mode", "never"]).await;
    let session = session.trim();
    assert_eq!(tollgate(&app, &["session", "list"]).await, format!("{session}\tready\tnever\tby hand\n"));

    let ran =
        app.command().args(["run", session, "sh", "-c", "echo out >f; cat f; echo err >&2; exit 3"]).output().await;
    let ran = ran.unwrap();
    assert_eq!((ran.status.code(), &ran.stdout[..], &ran.stderr[..]), (Some(3), &b"out\n"[..], &b"err\n"[..]));
    let call = tollgate(&app, &["call", session, "shell_command", r#"{"command": "cat f"}"#]).await;
    assert_eq!(Call(serde_json::from_str(&call).unwrap()).stdout(), "out\n");

    tollgate(&app, &["session", "delete", session]).await;
    let gone = app.command().args(["run", session, "ls"]).output().await.unwrap();
    assert!(!gone.status.success() && String::from_utf8_lossy(&gone.stderr).contains("no session"), "{gone:?}");
}

#[tokio::test]
async fn a_reviewer_in_a_terminal_sees_hidden_characters_and_can_deny() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let mut agent = app.command();
    let reviewing = async {
        let id = next_id(&app).await;
        let listed = tollgate(&app, &["approvals"]).await;
        assert!(listed.starts_with(&format!("{id} command\n")) && listed.contains("touch first"), "{listed}");
        assert!(!listed.contains(['\r', '\u{1b}', '\u{202e}']) && listed.contains("202e"), "{listed:?}");
        tollgate(&app, &["approvals", "deny", &id, "--reason", "too odd"]).await
    };
    let script = "touch first # \r\u{1b}[2K\u{202e}\ntouch last";
    let (ran, decided) = tokio::join!(agent.args(["run", &session.id, "bash", "-c", script]).output(), reviewing);
    let ran = ran.unwrap();
    assert_eq!(decided, "denied\n");
    assert!(!ran.status.success() && String::from_utf8_lossy(&ran.stderr).contains("too odd"), "{ran:?}");
}

#[tokio::test]
async fn long_and_binary_output_arrives_whole_or_the_command_says_that_it_did_not() {
    let app = TestApp::builder().config("[limits]\noutput_bytes = 3_000_000").start().await;
    let session = app.unasked_session().await;
    let ran = async |script| app.command().args(["run", &session.id, "sh", "-c", script]).output().await.unwrap();
    let lines: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    assert!(ran("seq 300000").await.stdout == lines.as_bytes());
    assert_eq!(ran("printf 'a\\377'").await.stdout, b"a\xff");
    let cut = ran("head -c 4000000 /dev/zero").await;
    assert_eq!((cut.status.code(), cut.stdout.len()), (Some(1), 3_000_000));
    assert!(String::from_utf8_lossy(&cut.stderr).contains("limits.output_bytes"));
}
