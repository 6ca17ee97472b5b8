//! A session's own filesystem entries, and its environment.

use std::fs;

use tokio::process::Command;
use tollgate_testkit::*;

#[tokio::test]
async fn carve_outs_hold_in_an_attached_folder_that_the_host_keeps_changing() {
    let folder = host_dir();
    fs::create_dir_all(folder.join("a/b")).unwrap();
    for name in ["a/secret", ".env"] {
        fs::write(folder.join(name), "private").unwrap();
    }
    let mut app = TestApp::builder().config(format!("[workspaces]\nattachable_roots = [{folder:?}]")).start().await;
    let filesystem = [("a", "none"), ("a/b", "write"), (".env", "none")]
        .map(|(path, access)| json!({"path": path, "access": access}));
    let settings =
        json!({"approval_mode": "never", "workspace": {"path": folder}, "sandbox": {"filesystem": filesystem}});
    let session = app.session(settings).await;
    let listing = ".env\na\n";
    assert_eq!(session.stdout("echo 1 >a/b/f; sleep 300 & ls -A").await, listing);
    assert_eq!(run(Command::new("ls").arg("-A").arg(&folder).env("LC_ALL", "C")).await, listing);

    // The second script is known to be safe, so it runs in the read-only view.
    for script in ["cp .env /dev/stdout; cp a/secret /dev/stdout", "cat .env a/secret"] {
        for _ in 0..2 {
            assert_eq!(session.sh(script).await.stdout(), "", "{script}");
            fs::write(folder.join("saved"), "replaced").unwrap();
            fs::rename(folder.join("saved"), folder.join(".env")).unwrap();
        }
    }
    assert_eq!(session.stdout("pgrep -c -x sleep").await, "1\n");

    fs::remove_file(folder.join(".env")).unwrap();
    let call = session.sh("touch x").await;
    assert!(call.output().contains(".env, which does not exist") && !folder.join("x").exists(), "{call}");
    fs::write(folder.join(".env"), "").unwrap();
    session.stdout("touch x; sleep 300 &").await;
    app.kill();
    assert_eq!(run(Command::new("ls").arg("-A").arg(&folder).env("LC_ALL", "C")).await, ".env\na\nx\n");
}

#[tokio::test]
async fn an_approved_write_is_applied_exactly_and_a_hidden_path_stays_hidden() {
    let roots = host_dir();
    let [granted, other] = ["granted", "other"].map(|name| roots.join(name));
    [&granted, &other].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let app = TestApp::builder().config(format!("[sandbox]\ngrantable_roots = [{roots:?}]")).start().await;
    let hidden = json!({"filesystem": [{"path": "/usr/include", "access": "none"}]});
    let session = app.session(json!({"approval_mode": "on_escalation", "sandbox": hidden})).await;
    session.stdout("echo 1 >/tmp/k").await;

    let script = format!("cp /tmp/k {}; cp /tmp/k {}/; ls /usr/include; true", granted.display(), other.display());
    let arguments = json!({
        "command": ["bash", "-c", script],
        "sandbox_permissions": "with_additional_permissions",
        "additional_permissions": {"file_system": {"write": [granted]}},
        "justification": "to save a file",
    });
    let (call, approval) =
        session.call_deciding(function_call("shell", arguments), json!({"decision": "approved"})).await;
    assert!(approval.to_string().contains(&format!("\"write\":[{granted:?}]")), "{approval}");
    assert_eq!(call.assert_success().stdout(), "");
    assert!(granted.join("k").exists() && !other.join("k").exists());
}

#[tokio::test]
async fn an_environment_brings_its_own_root_and_is_set_up_once_unasked() {
    let image = host_dir();
    let copy = "cp --parents -L /bin/sh /bin/cat $(ldd /bin/sh /bin/cat | grep -o '/[^ ]*\\.so[^ ]*' | sort -u) . \
                && mkdir -p etc && echo small >etc/os-release";
    run(Command::new("sh").args(["-c", copy]).current_dir(&image)).await;
    let config = format!("[environments.small]\nrootfs = {image:?}\nsetup = \"cat /etc/os-release >>prepared\"");
    let mut app = TestApp::builder().config(config).start().await;
    let session = app.session(json!({"environment": "small"})).await;
    for _ in 0..2 {
        let call = session.call(shell(&["cat", "prepared"])).await;
        assert_eq!((call.stdout(), call.asked()), ("small\n", false));
        app.restart().await;
    }
    assert_eq!(session.call(shell(&["ls"])).await.exit_code(), Some(127));
    assert_eq!(session.read_text("prepared").await, "small\n");
}

#[tokio::test]
async fn a_folder_inside_the_data_directory_cannot_be_attached_and_a_used_folder_keeps_its_mode() {
    let home = host_dir();
    fs::write(home.join("notes"), "").unwrap();
    let mode = || fs::metadata(&home).unwrap().permissions();
    let before = mode();
    let config = format!("[workspaces]\nattachable_roots = [{home:?}]");
    let app = TestApp::builder().data_dir(&home).config(config).start().await;
    assert_eq!(mode(), before);
    let other = app.unasked_session().await;
    other.stdout("touch private").await;
    let inside = json!({"workspace": {"path": home.join("sessions").join(&other.id).join("workspace")}});
    let refusal = app.agent().await.post("/v1/sessions", inside).await;
    assert!(refusal.status / 100 == 4 && refusal.text().contains("belongs to Tollgate itself"), "{}", refusal.text());
}
