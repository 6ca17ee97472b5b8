//! Uploads whose client stops sending.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

/// Begins a request with a long body, and sends only the start of that.
async fn begin(app: &TestApp, session: &Session, method: &str, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", app.port())).await.unwrap();
    let (path, token) = (session.path(path), session.agent.token());
    let head = format!("{method} {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {token}\r\ncontent-length: 99999");
    stream.write_all(format!("{head}\r\n\r\nstart").as_bytes()).await.unwrap();
    stream
}

/// Reads until the problem document has ended.
async fn answer(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut answer = Vec::new();
    while !answer.ends_with(b"}") {
        assert_ne!(bounded("an answer", stream.read_buf(&mut answer)).await.unwrap(), 0);
    }
    String::from_utf8(answer).unwrap()
}

#[tokio::test]
async fn a_body_that_stalls_or_trickles_fails_and_writes_nothing() {
    let app = TestApp::builder().config("[limits]\nbody_stall_seconds = 1").start().await;
    let session = app.unasked_session().await;
    let (trickling, mut writer) = begin(&app, &session, "PUT", "/files/trickled").await.into_split();
    tokio::spawn(async move {
        while writer.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let mut streams = vec![(trickling, None)];
    for (method, path) in [("PUT", "/files/stalled"), ("PUT", "/archive"), ("POST", "/calls")] {
        let (reader, open) = begin(&app, &session, method, path).await.into_split();
        streams.push((reader, Some(open)));
    }
    for (stream, _open) in streams {
        let answer = answer(stream).await;
        assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("limits.body_stall_seconds"), "{answer}");
    }
    assert_eq!(session.stdout("ls -A").await, "");
}

#[tokio::test]
async fn a_forced_undo_and_a_restore_end_an_upload_that_is_in_their_way() {
    let app = TestApp::builder().config("[limits]\nbody_stall_seconds = 3600").start().await;
    let session = app.unasked_session().await;
    let snapshot = session.snapshot().await;
    let undo = async |query: &str| session.agent.post(&session.path(&format!("/turns/1/undo{query}")), json!({})).await;
    for is_restore in [false, true] {
        session.in_turn("1").stdout("echo changed >file").await;
        let upload = begin(&app, &session, "PUT", "/files/stalled").await;
        // Undoing a turn that changed nothing shows, harmlessly, when the upload has begun.
        session.in_turn("idle").stdout("true").await;
        let idle = session.path("/turns/idle/undo");
        wait_until("the upload", async || session.agent.post(&idle, json!({})).await.status == 409).await;
        let reply = if is_restore { session.restore(&snapshot).await } else { undo("?force=true").await };
        reply.expect(200);
        let answer = answer(upload).await;
        assert!(answer.starts_with("HTTP/1.1 409") && answer.contains("nothing was written"), "{answer}");
        assert_eq!(session.stdout("ls -A").await, "");
    }
}
