//! A session's ports from a terminal: listing them, links to previews, and `tollgate forward`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt, future::ready};
use reqwest::{Method, StatusCode, header};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, handshake::client::generate_key, protocol::Role},
};
use tollgate_relay as relay;
use uuid::Uuid;

use super::remote_client::{Connection, Remote, print_line, text, visible};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the ports on which a session's commands listen
    Ports {
        /// The session's id
        session: Uuid,
        #[command(flatten)]
        connection: Connection,
    },
    /// Print a link that opens a session's web app in a browser
    Preview {
        /// The session's id
        session: Uuid,
        /// The port inside the session
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
        #[command(flatten)]
        connection: Connection,
    },
    /// Pass connections to a port of this machine on to a session's, for a database client or a debugger
    ///
    /// Anyone who can connect to that port reaches the session's.
    Forward {
        /// The session's id
        session: Uuid,
        /// The port inside the session
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
        /// Where to listen [default: the same port on 127.0.0.1, or else a free one]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
        #[command(flatten)]
        connection: Connection,
    },
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Ports { session, connection } => {
            let line = |port: &Value| {
                let command: Vec<_> = port["command"].as_array().into_iter().flatten().map(text).collect();
                print_line(format!(
                    "{}\t{}\t{}",
                    port["port"],
                    text(&port["address"]),
                    command.join(" ").replace('\n', " ")
                ))
            };
            connection.open()?.each(&format!("sessions/{session}/ports"), line).await
        }
        Command::Preview { session, port, connection } => print_line(text(
            &connection.open()?.post(&format!("sessions/{session}/ports"), &json!({"port": port})).await?["url"],
        )),
        Command::Forward { session, port, listen, connection } => {
            forward(connection.open()?, session, port, listen).await
        }
    }
}

async fn forward(remote: Remote, session: Uuid, port: u16, listen: Option<SocketAddr>) -> anyhow::Result<()> {
    // A wrong session or token should fail now, and not at the first connection.
    remote.get(&format!("sessions/{session}")).await?;
    let usual = [port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let addresses = if listen.is_some() { listen.as_slice() } else { &usual };
    let listener = TcpListener::bind(addresses).await.with_context(|| format!("cannot listen on {}", addresses[0]))?;
    print_line(format!("forwarding {} to port {port}", listener.local_addr()?))?;
    loop {
        let (local, _) = listener.accept().await?;
        let remote = remote.clone();
        tokio::spawn(async move {
            if let Err(error) = carry(&remote, &format!("sessions/{session}/ports/{port}/connection"), local).await {
                eprintln!("tollgate: {error:#}");
            }
        });
    }
}

/// Carries one connection over a WebSocket of its own.
async fn carry(remote: &Remote, path: &str, local: TcpStream) -> anyhow::Result<()> {
    let request =
        remote.request(Method::GET, path).header(header::CONNECTION, "upgrade").header(header::UPGRADE, "websocket");
    let request = request.header(header::SEC_WEBSOCKET_VERSION, "13").header(header::SEC_WEBSOCKET_KEY, generate_key());
    let response = request.send().await.context("cannot reach Tollgate")?;
    let status = response.status();
    if status != StatusCode::SWITCHING_PROTOCOLS {
        let problem: Value = response.json().await.unwrap_or_default();
        bail!("{} ({status})", visible(problem["detail"].as_str().unwrap_or("the server refused")));
    }
    local.set_nodelay(true)?;
    let socket = WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await;
    relay::relay(local, socket.map_ok(Message).with(|Message(message)| ready(Ok::<_, tungstenite::Error>(message))))
        .await;
    Ok(())
}

struct Message(tungstenite::Message);

impl relay::Message for Message {
    fn binary(bytes: Bytes) -> Self {
        Self(tungstenite::Message::Binary(bytes))
    }

    fn ping() -> Self {
        Self(tungstenite::Message::Ping(Bytes::new()))
    }

    fn into_binary(self) -> Option<Bytes> {
        self.0.is_binary().then(|| self.0.into_data())
    }
}
