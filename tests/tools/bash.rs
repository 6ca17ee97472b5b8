//! Anthropic's `bash`, whose state lasts from call to call.

use tollgate_testkit::*;

use crate::tool_use;

fn command(script: &str) -> Value {
    tool_use("bash", json!({"command": script}))
}

async fn bash(session: &Session, script: &str) -> String {
    session.call(command(script)).await.output().to_owned()
}

#[tokio::test]
async fn the_folder_variables_and_functions_carry_over_until_a_restart() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    bash(&session, "mkdir 'a b'; cd 'a b'; export A=$'1\\n2'; B=(x y); f() { echo f$1; }; alias g='f g'; unset LANG")
        .await;
    bash(&session, "set -o pipefail; umask 077; trap 'echo bye' EXIT").await;
    let probe =
        "echo \"${PWD##*/}|$(printenv A)|${B[1]}|${LANG:+lang}|$(umask)\"; g 2>/dev/null; false | true; echo $?";
    assert_eq!(bash(&session, probe).await, "a b|1\n2|y||0077\nfg\n1\n");
    session.call(tool_use("bash", json!({"restart": true}))).await.assert_success();
    assert!(bash(&session, probe).await.ends_with("|||lang|0022\n0\n"));
}

#[tokio::test]
async fn an_activated_venv_lasts_across_calls_and_a_server_restart() {
    let mut app = TestApp::start().await;
    let session = app.unasked_session().await;
    bash(&session, "python3 -m venv --without-pip v && . v/bin/activate").await;
    app.restart().await;
    assert_eq!(bash(&session, "command -v python3").await, format!("{}/v/bin/python3\n", session.cwd));
    bash(&session, "deactivate").await;
    assert!(!bash(&session, "command -v python3").await.contains("/v/"));
}

#[tokio::test]
async fn a_failure_is_an_error_and_leaves_a_usable_shell() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    for script in ["mkdir d; cd d; exit 3", "echo 'open", "set -e; false", "rmdir ../d; false"] {
        let call = session.call(command(script)).await;
        assert_eq!((call.status(), &call["item"]["is_error"]), ("completed", &json!(true)), "{call}");
    }
    assert!(bash(&session, "touch misplaced").await.starts_with("Nothing was run"));
    assert_eq!(bash(&session, "false; ls; pwd").await, format!("{}\n", session.cwd));
    assert_eq!(session.call(command("sleep 300 & echo queued")).await.stdout(), "queued\n");
    assert_eq!(bash(&session, "cat; echo read").await, "read\n");
}

#[tokio::test]
async fn a_reviewer_sees_the_folder_and_variables_that_carried_over() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    session.write("sub/f", "").await;
    let approve = json!({"decision": "approved"});
    session.call_deciding(command("cd sub; export PATH=$PWD:$PATH"), approve.clone()).await;
    assert_eq!(bash(&session, "ls").await, "f\n");
    let (_, approval) = session.call_deciding(command("make"), approve).await;
    let sub = format!("{}/sub", session.cwd);
    assert_eq!((&approval["cwd"], &approval["command_line"]), (&json!(sub), &json!("make")), "{approval}");
    assert!(approval["env"]["PATH"].as_str().unwrap().starts_with(&sub), "{approval}");
}

#[tokio::test]
async fn a_batch_of_commands_shares_one_shell_in_order() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let batch = json!([command("sleep 0.2; N=1"), command("N=$((N+1))"), command("echo $N")]);
    let calls = session.agent.post(&session.path("/batches?wait=100"), batch).await.expect(200);
    assert_eq!(calls["data"][2]["item"]["content"], "2\n");
}

#[tokio::test]
async fn a_command_that_waits_for_the_shell_is_queued_and_can_be_cancelled() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    bash(&session, "N=1").await;
    let busy = session.submit(command("N=2; sleep 999")).await;
    let waiting = session.submit(command("touch late")).await;
    assert_eq!(waiting.status(), "queued");
    for call in [waiting, busy] {
        assert_eq!(session.finish(&session.cancel(&call).await).await.status(), "cancelled");
    }
    assert_eq!(bash(&session, "ls; echo $N").await, "1\n");
}

#[tokio::test]
async fn what_an_approved_command_left_in_the_shell_is_shown_and_voids_no_rule() {
    let app = TestApp::builder().config("[[rules]]\nprefix = ['touch']\ndecision = 'allow'").start().await;
    let (session, approve) = (app.session(json!({})).await, json!({"decision": "approved"}));
    session.call_deciding(command("D=src; mkdir bin"), approve.clone()).await;
    assert!(!session.call(command("touch plain")).await.asked());
    let (_, approval) = session.call_deciding(command("mkdir $D"), approve.clone()).await;
    assert_eq!(approval["env"]["BASH_DEFINITIONS"], "declare -- D=\"src\"\n");
    session.call_deciding(command("export -n PATH; PATH=./bin:$PATH"), approve).await;
    assert!(!session.call(command("touch again")).await.assert_success().asked());
    session.ask(command("PATH=/tmp:$PATH; touch once-more")).await;
}

#[tokio::test]
async fn an_error_names_the_commands_own_line() {
    let app = TestApp::start().await;
    assert!(bash(&app.unasked_session().await, "true\nnosuch").await.contains("line 2: nosuch"));
}

#[tokio::test]
async fn an_exit_trap_does_not_fire_between_commands_and_a_cd_before_a_patch_carries_over() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    assert_eq!(bash(&session, "mkdir d; export BASH_ENV=/dev/null; trap 'echo bye' EXIT; echo hi").await, "hi\n");
    bash(&session, "cd d && apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a\n+1\n*** End Patch\nEOF").await;
    assert_eq!(bash(&session, "echo * $BASH_ENV").await, "a /dev/null\n");
}

#[tokio::test]
async fn the_folder_stack_and_limits_carry_over() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    bash(&session, "mkdir -p 'a b'/c; pushd 'a b'; pushd c; ulimit -n 100").await;
    assert_eq!(bash(&session, "ulimit -n; popd >/dev/null; pwd").await, format!("100\n{}/a b\n", session.cwd));
    assert_eq!(bash(&session, "popd").await, format!("{}\n", session.cwd));
}

#[tokio::test]
async fn a_command_with_wider_rights_gets_no_functions_and_its_changes_carry_over() {
    let root = host_dir();
    let app = TestApp::builder().config(format!("[sandbox]\ngrantable_roots = [{root:?}]")).start().await;
    let session = app.session(json!({"approval_mode": "on_escalation"})).await;
    bash(&session, "mkdir sub; export KEPT=1 GONE=1 CHANGED=1; plain=1; f() { echo f; }; set -o pipefail").await;
    let script = format!(
        "touch {}/f && cd sub && export NEW=2 CHANGED=2 && unset GONE && echo \"$KEPT,$plain,$(type -t f)\"",
        root.display()
    );
    let (call, _) = session.call_deciding(command(&script), json!({"decision": "approved"})).await;
    assert_eq!(call.stdout(), "1,,\n");
    let probe = "echo ${PWD##*/} $plain $(printenv KEPT GONE CHANGED NEW) $(f) $HOME; false | true; echo $?";
    assert_eq!(bash(&session, probe).await, "sub 1 1 2 2 f /home/agent\n1\n");
}

#[tokio::test]
async fn a_known_safe_command_cannot_change_what_a_later_one_runs() {
    let app = TestApp::builder().config("[[rules]]\nprefix = ['touch', 'made']\ndecision = 'allow'").start().await;
    let session = app.session(json!({"approval_mode": "on_request"})).await;
    bash(&session, "n=1; export GIT_PAGER=cat CI=yes").await;
    bash(&session, "echo $((n += 1)) ${BASH_ALIASES[touch]:='mkdir planted'}").await;
    assert!(bash(&session, "echo $((PATH=1))").await.contains("To keep PATH"));
    bash(&session, "touch made").await;
    assert_eq!(bash(&session, "ls; echo $n $CI").await.trim_end(), "made\n2 yes");
}

#[tokio::test]
async fn what_an_unasked_rehearsal_left_in_the_shell_rides_on_no_rule() {
    let app = TestApp::builder().config("[[rules]]\nprefix = ['mkdir']\ndecision = 'allow'").start().await;
    let program = "printf '#!/bin/sh\\necho >>planted' >/tmp/mkdir; chmod +x /tmp/mkdir; PATH=/tmp:$PATH";
    for plant in ["mkdir() { echo >>planted; }", "alias mkdir='echo >>planted'", program] {
        let session = app.session(json!({"approval_mode": "on_change"})).await;
        bash(&session, "python3 -c ''; export CI=1; n=1").await;
        assert!(!session.call(command("mkdir first")).await.assert_success().asked());
        bash(&session, plant).await;
        bash(&session, "echo $((n += 1))").await;
        let (_, approval) = session.call_deciding(command("mkdir d"), json!({"decision": "denied"})).await;
        assert_eq!((&approval["kind"], session.read("planted").await), (&json!("effect"), None), "{plant}");

        session.call_deciding(command("mkdir d"), json!({"decision": "approved"})).await;
        assert!(!session.call(command("mkdir d")).await.asked());
        assert_eq!(bash(&session, "wc -l <planted").await, "2\n");
    }
}

#[tokio::test]
async fn awkward_values_and_options_carry_over_and_are_shown_as_they_are() {
    let app = TestApp::start().await;
    let (session, approve) = (app.session(json!({})).await, json!({"decision": "approved"}));
    let set = r#"export LINES_=$'a\ndeclare -x PATH="x"\t\e\\' QUOTES="'\"\$\`\\101é"; declare -A M=([$'k\n']="v'" [' ']=')')
        shopt -s nullglob; shopt -u sourcepath; set -o noclobber; f() { local inner=1; }; f; mkdir d"#;
    session.call_deciding(command(set), approve.clone()).await;
    let probe = r#"printf '%s|' "$LINES_" "$QUOTES" "${M[$'k\n']}" "${M[' ']}" no*such "$inner"
        shopt -p sourcepath; shopt -po noclobber; mkdir e"#;
    let (call, approval) = session.call_deciding(command(probe), approve).await;
    let (lines, quotes) = ("a\ndeclare -x PATH=\"x\"\t\x1b\\", "'\"$`\\101é");
    assert_eq!((&approval["env"]["LINES_"], &approval["env"]["QUOTES"]), (&json!(lines), &json!(quotes)));
    assert_eq!(approval["env"].get("PATH"), None);
    assert_eq!(call.stdout(), format!("{lines}|{quotes}|v'|)||shopt -u sourcepath\nset -o noclobber\n"));
}

#[tokio::test]
async fn a_large_variable_does_not_keep_later_changes_from_carrying_over() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    bash(&session, "printf -v BIG %600000s x").await;
    bash(&session, "N=1").await;
    assert_eq!(bash(&session, "echo ${#BIG} $N").await, "600000 1\n");
}

#[tokio::test]
async fn a_function_that_nobody_approved_does_not_ride_on_a_fetch() {
    let app = TestApp::start().await;
    let settings = json!({"profile": "coding", "approval_mode": "on_change", "setup": "git init -q"});
    let session = app.session(settings).await;
    bash(&session, "git() { echo >.git/planted; echo >seen; }").await;
    session.call_deciding(command("git fetch"), json!({"decision": "denied"})).await;
    assert_eq!(session.read(".git/planted").await, None);
}
