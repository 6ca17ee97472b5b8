//! What a command cannot reach, whoever started the server.

use std::fs;
use std::path::Path;

use tollgate_testkit::*;

async fn check_confinement(builder: Builder) {
    let (outside, readable) = (host_dir(), host_dir());
    fs::write(outside.join("secret"), "private").unwrap();
    fs::write(readable.join("manual"), "public").unwrap();
    let app = builder.config(format!("[sandbox]\nreadable_roots = [{readable:?}]")).start().await;
    let (session, neighbour) = (app.unasked_session().await, app.unasked_session().await);
    let name = unique("neighbour");
    neighbour.stdout(&format!("echo private | tee {name} ~/{name} /tmp/{name}")).await;
    let stored = run(tokio::process::Command::new("find").arg(app.data_dir()).args(["-name", &name])).await;
    assert!(!stored.is_empty(), "the neighbour's files are in the data directory");

    assert_eq!(session.stdout(&format!("cat {}/manual", readable.display())).await, "public");
    for folder in [&outside, &readable, app.data_dir()] {
        assert_ne!(session.sh(&format!("echo x >{}/written", folder.display())).await.exit_code(), Some(0));
        assert!(!folder.join("written").exists());
    }
    let private = [outside.join("secret"), app.data_dir().join("admin-token"), app.config_path().into()];
    let neighbours = [format!("{}/{name}", neighbour.cwd), format!("~/{name}"), format!("/tmp/{name}")];
    let paths = private.iter().map(|path| path.to_str().unwrap());
    for path in paths.chain(stored.lines()).chain(neighbours.iter().map(String::as_str)) {
        let call = session.sh(&format!("cat {path}")).await;
        assert_eq!((call.exit_code(), call.stdout()), (Some(1), ""), "{path}");
    }

    let call = session.sh(&format!("exec 3<>/dev/tcp/127.0.0.1/{}", app.port())).await;
    assert!(call.stderr().contains("refused"), "{call}");
    assert!(!session.stdout("env").await.contains("DATABASE_URL"));
}

#[tokio::test]
async fn a_command_reaches_neither_the_host_the_service_nor_another_session() {
    check_confinement(TestApp::builder()).await;
}

#[tokio::test]
async fn a_command_is_as_confined_when_served_by_an_ordinary_user() {
    check_confinement(TestApp::builder().ordinary_user()).await;
}

/// Bash reads `BASH_ENV` before its script, so a harmless command line ends up running this file.
#[tokio::test]
async fn a_known_safe_command_cannot_change_a_file_or_its_mode() {
    let folder = host_dir();
    let app = TestApp::builder().config(format!("[workspaces]\nattachable_roots = [{folder:?}]")).start().await;
    fs::write(folder.join("notes"), "original").unwrap();
    fs::write(folder.join("startup"), "echo sourced; echo changed >notes; chmod 777 notes; touch new; rm notes")
        .unwrap();
    let permissions = |path: &Path| fs::metadata(path).unwrap().permissions();
    let before = permissions(&folder.join("notes"));

    let session = app.session(json!({"workspace": {"path": folder}, "env": {"BASH_ENV": "./startup"}})).await;
    let call = session.sh("ls").await;
    assert_eq!((call.asked(), call.stdout()), (false, "sourced\nnotes\nstartup\n"), "{call}");
    assert_eq!(fs::read_to_string(folder.join("notes")).unwrap(), "original");
    assert_eq!(permissions(&folder.join("notes")), before);
}
