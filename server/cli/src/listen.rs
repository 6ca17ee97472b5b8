//! The sockets that the server answers on.

use std::{
    fs,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use axum::{
    Router,
    http::{HeaderValue, StatusCode, header},
    serve::Listener as Accept,
};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tollgate_core::quota::{
    Quotas,
    connections::{Connection, OpenConnections},
};
use tollgate_model::config::{Config, operations::TlsConfig, previews::WildcardUrl};
use tower::ServiceExt;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request's headers may take. It also ends an idle connection, so it outlasts proxies' and clients' own.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a connection that must make way has to finish what it is doing.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Listener {
    socket: TcpListener,
    certificate: Option<Certificate>,
    pub address: SocketAddr,
    pub scheme: &'static str,
}

impl Listener {
    pub async fn bind(address: &str, tls: Option<&TlsConfig>) -> anyhow::Result<Self> {
        let certificate = tls.cloned().map(Certificate::load).transpose()?;
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let scheme = if certificate.is_some() { "https" } else { "http" };
        Ok(Self { address: socket.local_addr()?, socket, certificate, scheme })
    }

    /// Binds the previews' listener: at `address`, or else on a free port beside this one. Returns it with where browsers
    /// reach it.
    pub async fn for_previews(&self, address: Option<&str>, config: &Config) -> anyhow::Result<(Self, WildcardUrl)> {
        let (beside, url) = (SocketAddr::new(self.address.ip(), 0).to_string(), config.previews.url.clone());
        // No certificate covers the names under `localhost`.
        let tls = config.operations.tls.as_ref().filter(|_| url.as_ref().is_some_and(|url| url.is_https));
        let listener = Self::bind(address.unwrap_or(&beside), tls).await.context("--preview-listen")?;
        let local = WildcardUrl { is_https: false, parent: format!("localhost:{}", listener.address.port()) };
        Ok((listener, url.unwrap_or(local)))
    }

    /// Serves connections until `stopping` is cancelled and the requests under way are answered.
    pub async fn serve(mut self, router: Router, quotas: Arc<Quotas>, stopping: CancellationToken) {
        let (connections, open) = (TaskTracker::new(), OpenConnections::new(quotas));
        while let Some((stream, _)) = stopping.run_until_cancelled(Accept::accept(&mut self.socket)).await
            && let Some((connection, counted)) = stopping.run_until_cancelled(open.admit()).await
        {
            let _ = stream.set_nodelay(true);
            let acceptor = self.certificate.as_mut().map(|certificate| certificate.acceptor().clone());
            let accepted =
                Accepted { router: router.clone(), open: open.clone(), connection, stopping: stopping.child_token() };
            connections.spawn(async move {
                let _counted = counted;
                let Some(acceptor) = acceptor else { return accepted.serve(stream).await };
                let handshake = Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)));
                let handshake = accepted.connection.evicted.run_until_cancelled(handshake);
                if let Some(Some(Ok(Ok(stream)))) = accepted.stopping.run_until_cancelled(handshake).await {
                    Box::pin(accepted.serve(stream)).await;
                }
            });
        }
        drop(self);
        connections.close();
        connections.wait().await;
    }
}

/// A connection that has been given a place.
struct Accepted {
    router: Router,
    open: Arc<OpenConnections>,
    connection: Arc<Connection>,
    stopping: CancellationToken,
}

impl Accepted {
    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        let (router, open, connection) = (self.router.clone(), self.open.clone(), self.connection.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            connection.set_quiet(true);
            request.extensions_mut().insert(connection.clone());
            let (answer, open) = (router.clone().oneshot(request), open.clone());
            async move {
                let Ok(mut response) = answer.await;
                if open.is_crowded() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, std::convert::Infallible>(response)
            }
        });
        let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
        let time_left = tokio::select! {
            _ = &mut serving => return,
            () = self.stopping.cancelled() => Duration::MAX,
            () = self.connection.evicted.cancelled() => EVICTION_TIMEOUT,
        };
        serving.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(time_left, serving).await;
    }
}

/// The certificate and its key. A renewal takes effect with the next connection.
struct Certificate {
    files: TlsConfig,
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Certificate {
    fn load(files: TlsConfig) -> anyhow::Result<Self> {
        Ok(Self { modified: modified(&files), acceptor: read(&files)?, files })
    }

    fn acceptor(&mut self) -> &TlsAcceptor {
        let modified = modified(&self.files);
        if self.modified != modified {
            self.modified = modified;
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

/// Reads the certificate and its key.
pub fn read(TlsConfig { certificate, key }: &TlsConfig) -> anyhow::Result<TlsAcceptor> {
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
