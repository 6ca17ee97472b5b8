//! Long, large and two-way streams pass unchanged.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollgate_testkit::*;

use crate::mocks::{Listener, read_head};
use crate::{deciding, python, server, session};

/// A WebSocket server that sends each message back.
pub async fn websocket_echo() -> Listener {
    Listener::start(async |socket| {
        let (sink, stream) = tokio_tungstenite::accept_async(socket).await.map_err(std::io::Error::other)?.split();
        stream.forward(sink).await.map_err(std::io::Error::other)
    })
    .await
}

/// Opens a WebSocket, idles, and prints the echo of one frame.
pub fn websocket_client(port: u16, idle_seconds: u32) -> String {
    python(&format!(
        r#"import socket, time
s = socket.create_connection(("a.test", {port}))
s.send(b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
       b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
stream = s.makefile("rb")
head = b"".join(iter(stream.readline, b"\r\n")).lower()
assert b" 101 " in head and b"connection: upgrade" in head, head
time.sleep({idle_seconds})
s.send(b"\x81\x82\0\0\0\0hi")
print(stream.read(4)[2:].decode())"#
    ))
}

#[tokio::test]
async fn a_websocket_may_idle_for_longer_than_every_time_out() {
    let (app, mock) =
        (server("allow = ['a.test:*']\nconnect_timeout_seconds = 3").start().await, websocket_echo().await);
    assert_eq!(session(&app).await.stdout(&websocket_client(mock.port, 4)).await, "hi\n");
}

#[tokio::test]
async fn an_event_arrives_before_its_stream_ends() {
    let mock = Listener::start(async |mut socket| {
        read_head(&mut socket).await?;
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: one\n\n").await?;
        socket.read_to_end(&mut Vec::new()).await.map(drop)
    })
    .await;
    let app = server("allow = ['a.test:*']").start().await;
    let script = format!("read -r line < <(curl -sN http://a.test:{}/); kill $!; echo $line", mock.port);
    assert_eq!(session(&app).await.stdout(&script).await, "data: one\n");
}

#[tokio::test]
async fn a_client_that_half_closes_while_held_still_gets_its_answer() {
    let (app, mock) = (server("").start().await, Listener::echo("").await);
    let code = format!(
        "import socket\ns = socket.create_connection(('a.test', {}))\ns.send(b'all')\ns.shutdown(socket.SHUT_WR)
print(s.makefile('rb').read())",
        mock.port
    );
    assert_eq!(deciding(&session(&app).await, &python(&code), "approved").await.0.stdout(), "b'all'\n");
}

#[tokio::test]
async fn large_bodies_pass_unchanged_both_ways_on_one_connection() {
    let echo = axum::Router::new().fallback(async |body: axum::body::Body| body);
    let (app, mock) = (server("allow = ['a.test:*']").start().await, Mock::start(echo).await);
    let post = format!("-sS http://a.test:{}/ --data-binary @sent -w '%{{num_connects}}'", mock.port());
    let script = format!(
        "head -c 9000001 /dev/urandom >sent
        curl {post} -o a --next {post} -H 'Transfer-Encoding: chunked' -o b --next {post} -o c
        cmp sent a && cmp sent b && cmp sent c"
    );
    assert_eq!(session(&app).await.stdout(&script).await, "100");
}

#[tokio::test]
async fn a_slow_reader_holds_the_sender_back_instead_of_filling_memory() {
    const TOTAL: u64 = 256 << 20;
    let sent = Arc::new(AtomicU64::new(0));
    let progress = sent.clone();
    let mock = Listener::start(move |mut socket| {
        let sent = progress.clone();
        async move {
            let block = vec![7; 1 << 20];
            while sent.fetch_add(1 << 20, Ordering::SeqCst) < TOTAL {
                socket.write_all(&block).await?;
            }
            Ok(())
        }
    })
    .await;
    let app = server("allow = ['a.test:*']").start().await;
    let session = session(&app).await;
    let script =
        format!("exec </dev/tcp/a.test/{}; read -N1; touch up; until [ -e go ]; do sleep .1; done; wc -c", mock.port);
    let call = session.submit(sh(&script)).await;
    session.wait_for_file("up").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    // Four socket buffers lie between the two, and each may grow to the kernel's limit.
    assert!(sent.load(Ordering::SeqCst) < TOTAL / 2);
    session.write("go", "").await;
    assert_eq!(session.finish(&call).await.stdout(), format!("{}\n", TOTAL - 1));
}
