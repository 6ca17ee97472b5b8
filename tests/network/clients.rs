//! Real clients, which know nothing of the gate.

use std::os::fd::OwnedFd;

use tokio::process::Command;
use tollgate_testkit::*;

use crate::mocks::{Authority, Listener, repositories};
use crate::{deciding, host_key, python, server, session};

const JAVA: &str = "class Fetch { public static void main(String[] a) throws Exception {
    System.out.write(java.net.URI.create(a[0]).toURL().openStream().readAllBytes()); System.out.flush(); } }";

/// Scripts that print what is at `url`, each run by `launcher`.
pub async fn fetchers(session: &Session, launcher: &str, url: &str) -> [String; 5] {
    session.write("Fetch.java", JAVA).await;
    [
        "curl -sS",
        "wget -qO-",
        "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode(), end=\"\")'",
        "node -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))'",
        "java -XX:TieredStopAtLevel=1 Fetch.java",
    ]
    .map(|client| format!("{launcher} /usr/bin/{client} {url}"))
}

#[tokio::test]
async fn clients_with_an_empty_environment_reach_an_approved_host() {
    let (app, mock) = (server("silence_ms = 60000").start().await, Mock::text("hello").await);
    let session = session(&app).await;
    for script in fetchers(&session, "env -i", &format!("http://a.test:{}/", mock.port())).await {
        let (call, key) = deciding(&session, &script, "approved").await;
        assert_eq!((call.assert_success().stdout(), key), ("hello", host_key("a.test", "http", mock.port())));
    }
    assert!(!session.stdout("env").await.to_lowercase().contains("proxy"));
}

#[tokio::test]
async fn git_with_an_empty_environment_reaches_an_approved_host() {
    let (app, forge) =
        (server("silence_ms = 60000").start().await, crate::mocks::forge(repositories().await, "pw").await);
    let script =
        format!("env -i /usr/bin/git clone -q http://me:pw@git.test:{}/app.git && cat app/version", forge.port());
    assert_eq!(deciding(&session(&app).await, &script, "approved").await.0.stdout(), "two\n");
}

#[tokio::test]
async fn clients_trust_the_operators_authority_with_no_settings_of_their_own() {
    let (authority, mock) = (Authority::new(), Mock::text("hello").await);
    let tls = authority.front("repo.test", mock.port()).await;
    let app = server(&format!("allow = ['repo.test:{}']\n{}", tls.port, authority.setting)).start().await;
    let session = session(&app).await;
    for script in fetchers(&session, "", &format!("https://repo.test:{}/", tls.port)).await {
        assert_eq!(session.stdout(&script).await, "hello");
    }
}

#[tokio::test]
async fn httpx_needs_no_socks_extra() {
    let mock = Mock::text("hello").await;
    let app = server(&format!("allow = ['a.test:{}']", mock.port())).start().await;
    let session = session(&app).await;
    let packages = python_packages(&["httpx", "httpcore", "h11", "idna", "certifi"]).await;
    session.agent.put(&session.path("/archive"), packages).await.expect(200);
    let code = format!("import httpx\nprint(httpx.Client().get('http://a.test:{}/').text)", mock.port());
    assert_eq!(session.stdout(&python(&code)).await, "hello\n");
}

#[tokio::test]
async fn raw_sockets_work_whichever_side_speaks_first() {
    let app = server("").start().await;
    let session = session(&app).await;
    assert!(session.stdout("getent hosts db.test").await.ends_with("db.test\n"));
    assert!(session.approvals().await.is_empty());
    for (greeting, exchange) in [("", "s.send(b'ping'); print(s.recv(4))"), ("ping", "print(s.recv(4))")] {
        let mock = Listener::echo(greeting).await;
        let code = format!("import socket\ns = socket.create_connection(('db.test', {}))\n{exchange}", mock.port);
        let script = format!("env -i {}", python(&code));
        let (call, key) = deciding(&session, &script, "approved_for_session").await;
        assert_eq!((call.stdout(), key), ("b'ping'\n", host_key("db.test", "tcp", mock.port)));
        assert_eq!(session.stdout(&script).await, "b'ping'\n");
    }
}

#[tokio::test]
async fn git_reaches_a_real_sshd_with_no_proxy_command() {
    let root = repositories().await;
    let keys = "ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user
        echo \"git:*:1000:1000::$PWD:/bin/sh\" >passwd";
    on_host(&root, keys).await;
    let folder = root.clone();
    // In a user namespace of its own, sshd needs neither root nor an account on this machine.
    let sshd = Listener::start(move |socket| {
        let folder = folder.clone();
        async move {
            let socket = socket.into_std()?;
            socket.set_nonblocking(false)?;
            let mut sshd = Command::new("bwrap");
            sshd.args(["--unshare-user", "--uid", "1000", "--gid", "1000", "--ro-bind", "/", "/", "--dev", "/dev"])
                .args(["--ro-bind", "passwd", "/etc/passwd", "/usr/sbin/sshd", "-i", "-f", "/dev/null", "-h", "host"])
                .args(["-oStrictModes=no", "-oAuthorizedKeysFile=user.pub", "-oLogLevel=QUIET"]);
            sshd.current_dir(folder).stdin(OwnedFd::from(socket.try_clone()?)).stdout(OwnedFd::from(socket));
            sshd.kill_on_drop(true).status().await.map(drop)
        }
    })
    .await;
    let app = server("").start().await;
    let session = session(&app).await;
    assert!(session.stdout("ssh -G git.test").await.contains("hostname git.test\n"));
    session.write("key", std::fs::read(root.join("user")).unwrap()).await;
    let ssh = "chmod 600 key; GIT_SSH_COMMAND='ssh -i key -oStrictHostKeyChecking=no'";
    let script = format!("{ssh} git ls-remote ssh://git@git.test:{}{}/app.git", sshd.port, root.display());
    let (call, key) = deciding(&session, &script, "approved").await;
    assert!(call.assert_success().stdout().contains("refs/tags/v1"));
    assert_eq!(key, host_key("git.test", "tcp", sshd.port));
}

#[tokio::test]
async fn the_gate_works_under_bubblewrap_and_for_an_ordinary_user() {
    let mock = Mock::text("hello").await;
    for builder in [server("").config("[sandbox]\nbackend = 'bubblewrap'"), server("").ordinary_user()] {
        let app = builder.start().await;
        let (call, _) = deciding(&session(&app).await, &crate::curl("a.test", mock.port()), "approved").await;
        assert_eq!(call.assert_success().stdout(), "hello");
    }
}
