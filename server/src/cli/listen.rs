//! The socket that the server answers on.

use std::net::SocketAddr;

use anyhow::Context;
use axum::{Router, serve::ListenerExt};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::config::Config;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    pub scheme: &'static str,
}

impl Listener {
    pub async fn bind(address: &str, _config: &Config) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: socket.local_addr()?, socket, scheme: "http" })
    }

    /// Ends once `stopping` is cancelled and the requests under way are answered.
    pub async fn serve(self, router: Router, stopping: CancellationToken) -> std::io::Result<()> {
        let socket = self.socket.tap_io(|stream| drop(stream.set_nodelay(true)));
        axum::serve(socket, router).with_graceful_shutdown(stopping.cancelled_owned()).await
    }
}
