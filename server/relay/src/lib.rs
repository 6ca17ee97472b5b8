//! Carries a TCP connection in a WebSocket's binary messages. An empty message says that its sender has no more to send.

use std::{io, pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The most bytes in one message that is sent.
const MESSAGE_BYTES: usize = 64 << 10;
/// How long a connection may be quiet before a ping keeps proxies from closing it.
const PING_AFTER: Duration = Duration::from_secs(30);

/// A WebSocket library's type of message.
pub trait Message {
    fn binary(bytes: Bytes) -> Self;
    fn ping() -> Self;
    /// Its bytes, if it is a binary message.
    fn into_binary(self) -> Option<Bytes>;
}

/// Copies both ways, until both have ended or the WebSocket is gone.
pub async fn relay<M: Message, E>(
    tcp: impl AsyncRead + AsyncWrite,
    socket: impl Sink<M> + Stream<Item = Result<M, E>>,
) {
    let ((mut reader, mut writer), (mut sink, source)) = (tokio::io::split(tcp), socket.split());
    let broken = || io::Error::from(io::ErrorKind::BrokenPipe);
    let outgoing = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(MESSAGE_BYTES);
            let Ok(read) = tokio::time::timeout(PING_AFTER, reader.read_buf(&mut buffer)).await else {
                sink.send(M::ping()).await.map_err(|_| broken())?;
                continue;
            };
            let is_end = read? == 0;
            sink.send(M::binary(buffer.split().freeze())).await.map_err(|_| broken())?;
            if is_end {
                return io::Result::Ok(());
            }
        }
    };
    let incoming = async {
        let mut source = pin!(source);
        loop {
            let message = source.next().await.and_then(Result::ok).ok_or_else(broken)?;
            match message.into_binary() {
                Some(bytes) if bytes.is_empty() => return writer.shutdown().await,
                Some(bytes) => writer.write_all(&bytes).await?,
                None => {}
            }
        }
    };
    let _ = tokio::try_join!(outgoing, incoming);
    let _ = sink.close().await;
}
