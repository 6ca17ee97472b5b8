//! The socket that the server answers on.

use std::{
    fs, io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use axum::{Router, serve::ListenerExt};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, operations::TlsConfig};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 1024;

pub struct Listener {
    socket: TcpListener,
    identity: Option<Identity>,
    pub address: SocketAddr,
    pub scheme: &'static str,
}

impl Listener {
    pub async fn bind(address: &str, config: &Config) -> anyhow::Result<Self> {
        let identity = config.operations.tls.clone().map(Identity::load).transpose()?;
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let scheme = if identity.is_some() { "https" } else { "http" };
        Ok(Self { address: socket.local_addr()?, socket, identity, scheme })
    }

    /// Ends once `stopping` is cancelled and the requests under way are answered.
    pub async fn serve(self, router: Router, stopping: CancellationToken) -> io::Result<()> {
        let socket = self.socket.tap_io(|stream| drop(stream.set_nodelay(true)));
        let stop = stopping.cancelled_owned();
        match self.identity {
            None => axum::serve(socket, router).with_graceful_shutdown(stop).await,
            Some(identity) => {
                let secured = Secured { socket, identity, handshakes: JoinSet::new() };
                axum::serve(secured, router).with_graceful_shutdown(stop).await
            }
        }
    }
}

/// Shakes hands in tasks of their own, so that a silent client holds up no other.
struct Secured<L> {
    socket: L,
    identity: Identity,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<L: axum::serve::Listener<Io = TcpStream, Addr = SocketAddr>> axum::serve::Listener for Secured<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = self.socket.accept(), if self.handshakes.len() < MOST_HANDSHAKES => {
                    let handshake = tokio::time::timeout(HANDSHAKE_PATIENCE, self.identity.acceptor().accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// The certificate and its key. A renewal takes effect with the next connection.
struct Identity {
    files: TlsConfig,
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Identity {
    fn load(files: TlsConfig) -> anyhow::Result<Self> {
        Ok(Self { modified: modified(&files), acceptor: read(&files)?, files })
    }

    fn acceptor(&mut self) -> &TlsAcceptor {
        let modified = modified(&self.files);
        if std::mem::replace(&mut self.modified, modified) != modified {
            match read(&self.files) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("keeping the previous certificate: {error:#}"),
            }
        }
        &self.acceptor
    }
}

fn modified(files: &TlsConfig) -> [Option<SystemTime>; 2] {
    [&files.certificate, &files.key].map(|path| fs::metadata(path).and_then(|file| file.modified()).ok())
}

fn read(TlsConfig { certificate, key }: &TlsConfig) -> anyhow::Result<TlsAcceptor> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("operations.tls.certificate: cannot read {}", certificate.display()))?;
    ensure!(!chain.is_empty(), "operations.tls.certificate: {} holds no PEM certificate", certificate.display());
    let secret = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("operations.tls.key: cannot read a PEM key from {}", key.display()))?;
    let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, secret);
    let config =
        config.with_context(|| format!("operations.tls.key: {} does not fit the certificate", key.display()))?;
    Ok(Arc::new(config).into())
}
