//! Readers for server-sent events and the WebSocket.

use futures_util::StreamExt;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use crate::wait::bounded;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub id: String,
    pub name: String,
    pub data: Value,
}

pub struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Events {
    pub(crate) async fn open(request: reqwest::RequestBuilder) -> Self {
        let response = bounded("an event stream", request.send()).await.expect("the server answers");
        assert_eq!(response.status(), 200, "cannot open {}", response.url());
        Self { response, unread: Vec::new() }
    }

    pub async fn next(&mut self) -> Event {
        bounded("an event", self.read()).await
    }

    /// Skips to the next event of a type.
    pub async fn until(&mut self, kind: &str) -> Event {
        bounded(kind, async {
            loop {
                let event = self.read().await;
                if event.name == kind || event.data["type"] == kind {
                    return event;
                }
            }
        })
        .await
    }

    async fn read(&mut self) -> Event {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                let chunk = self.response.chunk().await.expect("the event stream holds");
                self.unread.extend(chunk.expect("the event stream stays open"));
                continue;
            };
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).expect("events are UTF-8");
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            if let Some(data) = field("data:") {
                return Event {
                    id: field("id:").unwrap_or_default().into(),
                    name: field("event:").unwrap_or_default().into(),
                    data: serde_json::from_str(data).expect("an event's data is JSON"),
                };
            }
        }
    }
}

pub struct Socket(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Socket {
    pub(crate) async fn open(url: &str, token: &str) -> Self {
        let mut request = url.into_client_request().expect("a WebSocket URL");
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().expect("a header value"));
        Self(bounded("a WebSocket", tokio_tungstenite::connect_async(request)).await.expect("the upgrade").0)
    }

    pub async fn next(&mut self) -> Value {
        bounded("a WebSocket frame", self.read()).await
    }

    /// Skips to the next frame of a type.
    pub async fn until(&mut self, kind: &str) -> Value {
        bounded(kind, async {
            loop {
                let frame = self.read().await;
                if frame["type"] == kind {
                    return frame;
                }
            }
        })
        .await
    }

    async fn read(&mut self) -> Value {
        loop {
            if let Message::Text(text) = self.0.next().await.expect("the WebSocket stays open").expect("a frame") {
                return serde_json::from_str(&text).expect("a frame is JSON");
            }
        }
    }
}
