//! Starting and stopping, and the private cluster.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use tollgate_testkit::*;

fn postmaster(data_dir: &Path) -> Option<i32> {
    fs::read_to_string(data_dir.join("postgres/data/postmaster.pid")).ok()?.lines().next()?.parse().ok()
}

#[tokio::test]
async fn the_private_cluster_runs_under_a_closed_folder_with_a_long_path_and_is_kept_running() {
    let closed = host_dir().join("closed");
    DirBuilder::new().mode(0o700).create(&closed).unwrap();
    let data_dir = closed.join("a long name ".repeat(12)).join("data");
    let mut app = TestApp::builder().private_cluster().data_dir(&data_dir).start().await;
    let session = app.unasked_session().await;
    let call = session.sh("echo hello").await;
    assert_eq!(call.stdout(), "hello\n");

    let first = postmaster(&data_dir).unwrap();
    assert_ne!(fs::metadata(format!("/proc/{first}")).unwrap().uid(), 0);
    kill(Pid::from_raw(first), Signal::SIGKILL).unwrap();
    wait_until("a new postmaster", async || postmaster(&data_dir).is_some_and(|pid| pid != first)).await;
    wait_until("the server to be ready", async || app.anonymous().get("/readyz").await.status == 200).await;
    assert_eq!(session.stdout("echo again").await, "again\n");

    assert!(app.stop().await.success());
    assert_eq!(postmaster(&data_dir), None);
}

#[tokio::test]
async fn the_first_start_writes_a_private_admin_token_that_later_starts_keep() {
    let mut app = TestApp::start().await;
    assert_eq!(fs::metadata(app.data_dir().join("admin-token")).unwrap().mode() & 0o777, 0o600);
    assert!(app.sign_in_url().starts_with(&app.url()));
    let admin = app.admin();
    assert!(!app.log().contains(admin.token()));

    app.restart().await;
    assert_eq!(app.admin().token(), admin.token());
    assert_eq!(admin.list("/v1/tokens").await.len(), 1);
}

#[tokio::test]
async fn a_second_server_on_one_data_directory_is_refused() {
    let app = TestApp::start().await;
    let refusal = TestApp::builder().data_dir(app.data_dir()).database(app.database_url()).start_failure().await;
    assert!(refusal.contains("another"), "{refusal}");
    assert_eq!(app.unasked_session().await.stdout("echo fine").await, "fine\n");
}

#[tokio::test]
async fn an_unknown_setting_stops_the_start_naming_its_line() {
    let refusal = TestApp::builder().config("[sandbox]\n\nreadable_root = []").start_failure().await;
    assert!(refusal.contains("line 3") && refusal.contains("readable_root"), "{refusal}");
}

#[tokio::test]
async fn a_configuration_saved_on_windows_is_read() {
    let app = TestApp::builder().config("\u{feff}public_url = \"https://tollgate.example.com\"\r\n\r").start().await;
    let (_, approval) = app.session(json!({})).await.ask(shell(&["touch", "x"])).await;
    assert!(approval["url"].as_str().unwrap().starts_with("https://tollgate.example.com/"), "{approval}");
}

#[tokio::test]
async fn a_setting_that_would_not_do_what_it_says_stops_the_start() {
    let tools = host_dir().join("tools.toml");
    let misplaced = "[[tools]]\nname = 'a'\ndescription = ''\n[tools.input_schema]\napproval = 'forbidden'";
    std::fs::write(&tools, misplaced).unwrap();
    for (config, cause) in [
        ("[defaults]\ntools = {disable = ['shel']}".to_owned(), "shel"),
        ("[limits]\nconnections_per_node = 0".into(), "limits.connections_per_node"),
        ("[profiles.a]\nallowable_hosts = ['@nope']".into(), "profiles.a"),
        ("[[rules]]\nprefix = ['git', 'tag -d']\ndecision = 'forbidden'".into(), "each word separately"),
        (format!("[extensions]\ndynamic_tools_file = {tools:?}"), "`approval` is inside its input_schema"),
    ] {
        let log = TestApp::builder().config(config).start_failure().await;
        assert!(log.contains(cause), "{log}");
    }
}
