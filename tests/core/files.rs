//! Getting files into and out of a workspace.

use std::fs;

use tokio::process::Command;
use tollgate_testkit::*;

#[tokio::test]
async fn files_round_trip_and_commands_share_them() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    session.write("new/folder/größe 1.bin", &bytes).await;
    session.stdout("cp new/folder/* copy && echo more >>new/folder/*").await;
    assert!(session.read("copy").await == Some(bytes));
    assert_eq!(session.read("missing").await, None);
}

#[tokio::test]
async fn a_file_path_cannot_lead_out_of_the_workspace() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let outside = host_dir();
    fs::write(outside.join("secret"), "private").unwrap();
    session.stdout(&format!("ln -s {} link", outside.display())).await;

    let climbing = format!("{}{}/secret", "..%2F".repeat(12), outside.display());
    for path in ["link/secret", &climbing] {
        let path = session.path(&format!("/files/{path}"));
        for reply in [session.agent.get(&path).await, session.agent.put(&path, "changed").await] {
            assert!((400..500).contains(&reply.status), "{path}: {} {}", reply.status, reply.text());
        }
    }
    assert_eq!(fs::read_to_string(outside.join("secret")).unwrap(), "private");
}

#[tokio::test]
async fn an_archive_carries_a_workspace_to_another_session_and_to_tar() {
    let app = TestApp::start().await;
    let (from, to) = (app.unasked_session().await, app.unasked_session().await);
    from.stdout("mkdir -p bin empty && echo 'echo hi' >bin/go && chmod 755 bin/go && ln -s bin/go link").await;
    let archive = from.agent.get(&from.path("/archive")).await;
    archive.expect(200);

    assert!((200..300).contains(&to.agent.put(&to.path("/archive"), &archive.body).await.status));
    assert_eq!(to.stdout("./link; readlink link; ls").await, "hi\nbin/go\nbin\nempty\nlink\n");

    let file = host_dir().join("workspace.tar");
    fs::write(&file, &archive.body).unwrap();
    assert!(run(Command::new("tar").arg("-tf").arg(&file)).await.contains("bin/go\n"));
    to.agent.put(&to.path("/archive"), "this is not a tar file ".repeat(100)).await.expect(400);
}

#[tokio::test]
async fn an_attached_folder_is_used_in_place_and_never_deleted() {
    let (root, elsewhere) = (host_dir(), host_dir());
    let folder = root.join("project");
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(&elsewhere, root.join("link")).unwrap();
    let app = TestApp::builder().config(format!("[workspaces]\nattachable_roots = [{root:?}]")).start().await;

    let session = app.session(json!({"approval_mode": "never", "workspace": {"path": folder}})).await;
    session.stdout("echo made >file").await;
    session.delete().await;
    session.agent.get(&session.path("")).await.expect(404);
    assert_eq!(fs::read_to_string(folder.join("file")).unwrap(), "made\n");

    for path in [elsewhere, root.join("link")] {
        let problem = app.admin().post("/v1/sessions", json!({"workspace": {"path": path}})).await.expect(403);
        assert!(problem["detail"].as_str().unwrap().contains("attachable_roots"), "{problem}");
    }
}

#[tokio::test]
async fn a_client_that_sends_a_whole_upload_before_it_reads_still_gets_the_refusal() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    session.delete().await;
    let code = "import http.client, sys
connection = http.client.HTTPConnection('127.0.0.1', sys.argv[1])
connection.request('PUT', sys.argv[2], bytes(20 << 20), {'Authorization': 'Bearer ' + sys.argv[3]})
print(connection.getresponse().status)";
    let arguments = ["-c", code, &app.port().to_string(), &session.path("/files/big"), session.agent.token()];
    assert_eq!(run(tokio::process::Command::new(python()).args(arguments)).await, "404\n");
}
