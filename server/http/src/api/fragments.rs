//! A WebSocket that sends each message in fragments, so that it never holds more than one of them.
//!
//! Axum's sends a message as one frame, through a buffer that then stays that large for as long as the socket is open.

use std::time::Duration;

use axum::{
    extract::{FromRequestParts, WebSocketUpgrade},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{
            Role, WebSocketConfig,
            frame::{
                Frame,
                coding::{Data, OpCode},
            },
        },
    },
};
use tollgate_core::quota::Memory;
use tollgate_model::{Error, Result};

const FRAGMENT_BYTES: usize = 64 << 10;
/// How long a reader may take over one part of a message before it is dropped.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// Its readers have nothing to say.
const MOST_RECEIVED: usize = 1024;

/// Each method returns `None` once the socket is of no more use.
pub(super) struct Socket {
    stream: WebSocketStream<TokioIo<Upgraded>>,
    pub memory: Memory,
    /// Whether a message has been begun and not ended.
    is_in_message: bool,
}

/// Answers a handshake, and hands the socket to `serve` in a task of its own.
pub(super) async fn accept<F: Future<Output: Send> + Send + 'static>(
    mut parts: Parts,
    memory: Memory,
    serve: impl FnOnce(Socket) -> F + Send + 'static,
) -> Result<Response> {
    let refused = |why: &str| Error::Invalid(format!("this is a WebSocket: {why}"));
    let upgrade = parts.extensions.get::<OnUpgrade>().cloned();
    drop(WebSocketUpgrade::from_request_parts(&mut parts, &()).await.map_err(|why| refused(&why.body_text()))?);
    let (Some(upgrade), Some(key)) = (upgrade, parts.headers.get(header::SEC_WEBSOCKET_KEY)) else {
        return Err(refused("it needs HTTP/1.1"));
    };
    tokio::spawn(async move {
        let Ok(upgraded) = upgrade.await else { return };
        let config = WebSocketConfig::default().read_buffer_size(MOST_RECEIVED);
        let config = config.max_message_size(Some(MOST_RECEIVED)).max_frame_size(Some(MOST_RECEIVED));
        let stream = WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await;
        serve(Socket { stream, memory, is_in_message: false }).await;
    });
    let accepted = derive_accept_key(key.as_bytes());
    let headers =
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, "websocket"), (header::SEC_WEBSOCKET_ACCEPT, &*accepted)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

impl Socket {
    /// Sends the next part of a text message, which must not be empty if it `is_last`.
    pub async fn send_part(&mut self, text: String, is_last: bool) -> Option<()> {
        let mut unsent = text.len();
        let mut chunks = self.memory.until_sent(text.into());
        let send = async {
            while let Some(chunk) = chunks.next().await {
                let mut chunk = chunk.ok()?;
                while !chunk.is_empty() {
                    let fragment = chunk.split_to(chunk.len().min(FRAGMENT_BYTES));
                    unsent -= fragment.len();
                    let kind = if self.is_in_message { Data::Continue } else { Data::Text };
                    self.is_in_message = !is_last || unsent > 0;
                    let frame = Frame::message(fragment, OpCode::Data(kind), !self.is_in_message);
                    self.stream.send(Message::Frame(frame)).await.ok()?;
                }
            }
            Some(())
        };
        timeout(SEND_TIMEOUT, send).await.ok()?
    }

    pub async fn ping(&mut self) -> Option<()> {
        timeout(SEND_TIMEOUT, self.stream.send(Message::Ping(Default::default()))).await.ok()?.ok()
    }

    pub async fn close(&mut self) -> Option<()> {
        timeout(SEND_TIMEOUT, self.stream.send(Message::Close(None))).await.ok()?.ok()
    }

    /// Reads and ignores the next message, which also answers pings. Cancel-safe.
    pub async fn receive(&mut self) -> Option<()> {
        self.stream.next().await?.ok().map(drop)
    }
}
