//! The ports on which a session's commands listen: links to their previews, and plain connections.

use axum::{
    extract::{
        FromRequestParts, Request, WebSocketUpgrade,
        ws::{self, WebSocket},
    },
    http::StatusCode,
    response::Response,
};
use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt, future::ready};
use serde::{Deserialize, Serialize};
use tollgate_core::{
    auth::FORWARDED,
    cluster::accept_tunnel,
    ops::{Ops, PreviewLink},
    worker::PortConnection,
};
use tollgate_model::{Error, Result, SessionId};
use tollgate_relay as relay;
use utoipa::ToSchema;

use super::{
    App,
    extract::{Json, Live, Path},
    list::List,
    streams::StreamPermit,
};

const MOST_MESSAGE_BYTES: usize = 1 << 20;

#[derive(Serialize, ToSchema)]
pub(super) struct Port {
    port: u16,
    /// The address that it listens on, in the session's own network.
    address: String,
    /// A process that listens there, as the session's commands see it.
    pid: i32,
    command: Vec<String>,
}

/// List the TCP ports on which a session's commands listen
#[utoipa::path(get, path = "/v1/sessions/{id}/ports", operation_id = "list_ports", params(("id" = SessionId, Path)),
    responses((status = 200, description = "The ports", body = List<Port>)))]
pub(super) async fn list(Live(session): Live) -> Result<Json<List<Port>>> {
    let ports = session.ports().await?.into_iter().map(|found| Port {
        port: found.port,
        address: found.address.to_string(),
        pid: found.process.pid,
        command: found.process.command,
    });
    Ok(List::whole(ports.collect()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PreviewRequest {
    #[schema(minimum = 1, maximum = 65535)]
    port: u16,
}

/// Get a link to a preview of what a session serves on a port
///
/// Asking again before it expires gives the same link, and makes it last longer.
///
/// The link is the credential. It stops working, and its connections are closed, when `previews.link_seconds` pass,
/// when the session is deleted, or when whoever asked for it has no token or sign-in left that could ask again.
///
/// A page may fetch from, embed or post to itself, and to the hosts that the session reaches unasked. That leaves out
/// those that only a lone `*` allows, and patterns of which a deny list takes a part. About 1,200 bytes of hosts fit.
/// It cannot be embedded or fetched by another site, or register a service worker.
#[utoipa::path(post, path = "/v1/sessions/{id}/ports", operation_id = "open_preview", params(("id" = SessionId, Path)),
    request_body = PreviewRequest, responses((status = 201, description = "The link", body = PreviewLink)))]
pub(super) async fn open(
    ops: Ops,
    Path(id): Path<SessionId>,
    body: Result<Json<PreviewRequest>>,
) -> Result<(StatusCode, Json<PreviewLink>)> {
    ops.node.store.session_seen_by(id, &ops.caller).await?;
    Ok((StatusCode::CREATED, Json(ops.open_preview(id, body?.0.port).await?)))
}

/// Connect to a session's port, over a WebSocket
///
/// Binary messages carry the bytes both ways. An empty one says that its sender has no more to send.
#[utoipa::path(get, path = "/v1/sessions/{id}/ports/{port}/connection", operation_id = "connect_to_port",
    params(("id" = SessionId, Path), ("port" = u16, Path)), responses((status = 101, description = "Binary messages")))]
pub(super) async fn connect(
    app: App,
    ops: Ops,
    Path((id, port)): Path<(SessionId, u16)>,
    request: Request,
) -> Result<Response> {
    let session = ops.session(id).await?;
    // The node that forwarded this has recorded it, and watches the credentials.
    if request.headers().contains_key(FORWARDED) {
        if session.is_elsewhere() {
            return Err(Error::Unavailable("this session has moved to another worker; try again".into()));
        }
        return accept_tunnel(request, session.connect(port).await?);
    }
    let mut parts = request.into_parts().0;
    let mut watched = StreamPermit::from_request_parts(&mut parts, &app).await?;
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &app).await;
    let upgrade = upgrade.map_err(|why| Error::Invalid(format!("this is a WebSocket: {}", why.body_text())))?;
    let PortConnection { stream, permit, .. } = session.forward_port(port).await?;
    Ok(upgrade.max_message_size(MOST_MESSAGE_BYTES).on_upgrade(async move |socket: WebSocket| {
        let _permit = permit;
        let socket = socket.map_ok(Message).with(|Message(message)| ready(Ok::<_, axum::Error>(message)));
        tokio::select! {
            () = relay::relay(stream, socket) => {}
            () = watched.ended() => {}
        }
    }))
}

struct Message(ws::Message);

impl relay::Message for Message {
    fn binary(bytes: Bytes) -> Self {
        Self(ws::Message::Binary(bytes))
    }

    fn ping() -> Self {
        Self(ws::Message::Ping(Bytes::new()))
    }

    fn into_binary(self) -> Option<Bytes> {
        matches!(self.0, ws::Message::Binary(_)).then(|| self.0.into_data())
    }
}
