//! Real packages, installed on a real Debian image from a mirror on loopback.

use tollgate_testkit::*;

use crate::{NETWORK, assert_has};

const REDIS: &str = "redis-server --daemonize yes --dir /var/lib/redis >/dev/null
    until redis-cli ping >/dev/null 2>&1; do sleep 0.05; done; redis-cli incr runs; redis-cli shutdown save";

/// A server, and a session on Debian whose apt knows the mirror.
async fn on_debian(builder: Builder) -> (TestApp, Session, Mock) {
    let (registry, mirror) = (Registry::start().await, files(debian_dir().join("mirror")).await);
    let image = registry.push("debian:12", &Image::debian()).await;
    let app = builder.config(registry.allowed()).config(NETWORK).start().await;
    let session = app.session(json!({"image": image, "profile": "coding"})).await;
    let source = format!("deb [trusted=yes] http://pkg.test:{}/ ./", mirror.port());
    session.stdout(&format!("echo '{source}' | sudo tee /etc/apt/sources.list && sudo apt-get update")).await;
    (app, session, mirror)
}

async fn check_redis(builder: Builder, install: &str) {
    let (_app, session, mirror) = on_debian(builder).await;
    session.stdout(&format!("{install} -y --no-install-recommends redis-server")).await;
    assert_eq!(session.stdout("dpkg --audit; getent passwd redis | cut -d: -f1").await, "redis\n");
    assert_eq!(session.stdout(REDIS).await, "1\n");

    // The registry has gone already.
    drop(mirror);
    let snapshot = session.agent.post(&session.path("/snapshots"), json!({})).await.expect(201);
    let fork = session.agent.session(json!({"workspace": {"snapshot": snapshot["id"]}, "profile": "coding"})).await;
    assert_eq!(fork.info["pinned_image"], session.info["pinned_image"]);
    assert_eq!(fork.stdout(REDIS).await, "2\n");
    assert_eq!(session.stdout(REDIS).await, "2\n");
    session.delete().await;
    assert_eq!(fork.stdout(REDIS).await, "3\n");
}

#[tokio::test]
async fn redis_is_installed_and_a_fork_runs_it() {
    check_redis(TestApp::builder(), "sudo apt-get install").await;
}

#[tokio::test]
async fn redis_is_installed_and_a_fork_runs_it_when_the_server_is_an_ordinary_user() {
    check_redis(TestApp::builder().ordinary_user(), "apt-get install").await;
}

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn pip_installs_into_the_system() {
    let (_app, session, _mirror) = on_debian(TestApp::builder()).await;
    let index = crate::toolchains::python_index().await;
    session.stdout("sudo apt-get install -y --no-install-recommends python3-pip").await;
    let options = format!("-i http://pkg.test:{}/simple/ --trusted-host pkg.test", index.port());
    for pip in ["pip", "sudo pip"] {
        let script =
            format!("{pip} install -q {options} greeting && python3 -c 'import greeting; print(greeting.__file__)'");
        assert_has(session.stdout(&script).await, "hello\n/usr/local/lib/");
        session.stdout(&format!("{pip} uninstall -qy greeting")).await;
    }
}
