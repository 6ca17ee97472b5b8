//! A company's upstream proxy.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tollgate_testkit::*;

use crate::mocks::{Authority, Listener, read_head};
use crate::{curl, denial, server, session};

/// `me:p@ss-word`
const CREDENTIALS: &str = "bWU6cEBzcy13b3Jk";

/// A proxy that takes every host for loopback, and keeps the first line of each request.
async fn proxy() -> (Listener, Arc<Mutex<Vec<String>>>) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let seen = lines.clone();
    let listener = Listener::start(move |mut client| {
        let lines = lines.clone();
        async move {
            let head = read_head(&mut client).await?;
            let line = head.split(" HTTP/").next().unwrap().to_owned();
            lines.lock().push(line.clone());
            if !head.contains(&format!("Basic {CREDENTIALS}\r\n")) {
                return client.write_all(b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n").await;
            }
            let port: u16 = line.rsplit(':').next().unwrap().trim_end_matches('/').parse().unwrap();
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            match line.starts_with("CONNECT") {
                true => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
                false => server.write_all(head.as_bytes()).await?,
            }
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
    });
    (listener.await, seen)
}

#[tokio::test]
async fn only_allowed_hosts_reach_the_proxy_and_its_password_stays_outside() {
    let (authority, mock, (proxy, seen)) = (Authority::new(), Mock::text("x").await, proxy().await);
    let (tls, raw, port) = (authority.front("far.test", mock.port()).await, Listener::echo("!").await, mock.port());
    let lists = "allow = ['far.test:*', 'a.test:*']\ndeny = ['off.test']";
    let setting = format!("proxy = 'http://me:p%40ss-word@127.0.0.1:{}'", proxy.port);
    let app = server(&format!("{lists}\n{setting}\n{}", authority.setting)).start().await;
    let session = session(&app).await;

    assert_eq!(session.stdout(&curl("far.test", port)).await, "x");
    assert_eq!(session.stdout(&format!("curl -sS https://far.test:{}/", tls.port)).await, "x");
    assert_eq!(session.stdout(&format!("head -c1 </dev/tcp/far.test/{}", raw.port)).await, "!");
    assert_eq!(session.stdout(&curl("a.test", port)).await, "x", "a listed host is dialled directly");
    denial(&session.sh(&curl("off.test", port)).await);
    denial(&session.sh(&format!("curl https://off.test:{}/", tls.port)).await);
    let tunnel = |port| format!("CONNECT far.test:{port}");
    assert_eq!(*seen.lock(), [format!("GET http://far.test:{port}/"), tunnel(tls.port), tunnel(raw.port)]);
    assert!(!(session.stdout("env").await + &app.log()).contains("ss-word"));
}

#[tokio::test]
async fn a_proxy_that_refuses_our_password_is_named_as_the_cause() {
    let ((proxy, _), mock) = (proxy().await, Mock::text("x").await);
    let app = server(&format!("allow = ['far.test:*']\nproxy = 'http://127.0.0.1:{}'", proxy.port)).start().await;
    let session = session(&app).await;
    for scheme in ["http", "https"] {
        let call = session.sh(&format!("curl {scheme}://far.test:{}/", mock.port())).await;
        assert_eq!(denial(&call), "the upstream proxy: it answered 407");
    }
}
