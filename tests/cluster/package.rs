//! The .deb and the tarball hold all that a server needs.

use std::fs;

use tokio::process::Command;
use tollgate_testkit::*;

#[tokio::test]
async fn both_packages_hold_the_same_files_and_their_binary_runs_the_main_job() {
    let folder = host_dir();
    let built = run(Command::new(repo_root().join("scripts/package")).arg(&folder).arg(binary())).await;
    let package = |ending| built.lines().find(|path| path.ends_with(ending)).unwrap();
    let (from_deb, from_tar) = (folder.join("deb"), folder.join("tar"));
    fs::create_dir(&from_tar).unwrap();
    run(Command::new("dpkg-deb").args(["--extract", package(".deb")]).arg(&from_deb)).await;
    run(Command::new("tar").args(["--strip-components=1", "-xf", package(".tar.gz"), "-C"]).arg(&from_tar)).await;
    run(Command::new("diff").arg("--recursive").args([&from_deb, &from_tar])).await;
    for file in ["usr/lib/systemd/system/tollgate.service", "usr/share/tollgate/apparmor/tollgate"] {
        assert!(from_deb.join(file).is_file(), "{file}");
    }

    let app = TestApp::builder()
        .wrapper(["sh", "-c", r#"exec "$INSTALLED" "$@""#])
        .env("INSTALLED", from_deb.join("usr/bin/tollgate"))
        .config(fs::read_to_string(from_deb.join("etc/tollgate/tollgate.toml")).unwrap())
        .ordinary_user()
        .private_cluster()
        .start()
        .await;
    let session = app.session(json!({})).await;
    let (call, _) = session.call_deciding(sh("touch x; ls"), json!({"decision": "approved"})).await;
    assert_eq!(call.stdout(), "x\n");
}
