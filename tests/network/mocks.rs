//! Servers for the gate to reach: plain sockets, TLS, files and git.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::Response;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;
use tollgate_testkit::*;

/// A TCP server that counts its connections.
pub struct Listener {
    pub port: u16,
    accepted: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub async fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, accepted) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
        let count = accepted.clone();
        let task = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(serve(socket));
            }
        });
        Self { port, accepted, _task: AbortOnDropHandle::new(task) }
    }

    /// Says `greeting`, then sends back what it gets.
    pub async fn echo(greeting: &'static str) -> Self {
        Self::start(move |mut socket| async move {
            let (mut reader, mut writer) = socket.split();
            writer.write_all(greeting.as_bytes()).await?;
            tokio::io::copy(&mut reader, &mut writer).await.map(drop)
        })
        .await
    }

    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::SeqCst)
    }
}

/// Reads up to the blank line of a request, and no further.
pub async fn read_head(socket: &mut TcpStream) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await?.into());
    }
    Ok(head)
}

/// A company's certificate authority.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The line of `[network]` that trusts it.
    pub setting: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = host_dir().join("ca.pem");
        std::fs::write(&file, issuer.pem().replace('\n', "\r\n")).unwrap();
        Self { issuer, setting: format!("ca_files = [{file:?}]\n") }
    }

    /// Serves what is on `port` over TLS, as `host`.
    #[expect(deprecated, reason = "ring is the provider that this build has")]
    pub async fn front(&self, host: &str, port: u16) -> Listener {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        Listener::start(move |socket| {
            let accepting = acceptor.accept(socket);
            async move {
                let mut client = accepting.await?;
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
            }
        })
        .await
    }
}

/// A folder holding `app.git`, whose `main` has two commits, the first tagged `v1`.
pub async fn repositories() -> PathBuf {
    let root = host_dir();
    let script = "git config --global user.name Test; git config --global user.email test@example.com
        git init -q -b main source; cd source
        echo one >version; git add .; git commit -qm One; git tag v1
        echo two >version; git commit -qam Two
        git clone -q --bare . ../app.git; git -C ../app.git config http.receivepack true";
    on_host(&root, script).await;
    root
}

/// Serves [`repositories`] to clients that give `password`, if there is one. Like most forges, it takes only basic authentication.
pub async fn forge(root: PathBuf, password: &'static str) -> Mock {
    let router = axum::Router::new().fallback(async move |request: Parts, body: Bytes| {
        let header = |name: &str| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
        let pair = header("authorization").strip_prefix("Basic ").map(|pair| BASE64_STANDARD.decode(pair).unwrap());
        if !password.is_empty() && !pair.is_some_and(|pair| pair.ends_with(format!(":{password}").as_bytes())) {
            let challenge = Response::builder().status(401).header("www-authenticate", "Basic realm=\"git\"");
            return challenge.body(Body::empty()).unwrap();
        }
        if request.uri.path().contains("/info/lfs/") {
            return lfs(&root, &request, &body);
        }
        let mut backend = Command::new("git");
        backend
            .arg("http-backend")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .env("GIT_PROJECT_ROOT", &root)
            .envs([
                ("GIT_HTTP_EXPORT_ALL", "1"),
                ("REQUEST_METHOD", request.method.as_str()),
                ("PATH_INFO", request.uri.path()),
                ("QUERY_STRING", request.uri.query().unwrap_or_default()),
                ("CONTENT_TYPE", header("content-type")),
                ("HTTP_CONTENT_ENCODING", header("content-encoding")),
                ("GIT_PROTOCOL", header("git-protocol")),
            ]);
        let mut backend = backend.spawn().unwrap();
        backend.stdin.take().unwrap().write_all(&body).await.unwrap();
        let output = backend.wait_with_output().await.unwrap().stdout;
        let end = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
        let headers = std::str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": "));
        let response = headers.fold(Response::builder(), |response, (name, value)| match name {
            "Status" => response.status(&value[..3]),
            _ => response.header(name, value),
        });
        response.body(output[end + 4..].to_vec().into()).unwrap()
    });
    Mock::start(router.layer(DefaultBodyLimit::disable())).await
}

/// An LFS server that keeps its objects in `root/lfs`.
fn lfs(root: &Path, request: &Parts, body: &[u8]) -> Response<Body> {
    let (folder, (base, last)) = (root.join("lfs"), request.uri.path().rsplit_once('/').unwrap());
    let json = |value: Value| {
        Response::builder().header("content-type", "application/vnd.git-lfs+json").body(value.to_string().into())
    };
    match (request.method.as_str(), last) {
        ("POST", "batch") => {
            let batch: Value = serde_json::from_slice(body).unwrap();
            let (operation, host) = (batch["operation"].as_str().unwrap(), request.headers["host"].to_str().unwrap());
            let offer = |object: &Value| {
                let (oid, mut offer) = (object["oid"].as_str().unwrap(), object.clone());
                match (operation, folder.join(oid).exists()) {
                    ("download", false) => offer["error"] = json!({"code": 404, "message": "not found"}),
                    ("upload", true) => {}
                    _ => offer["actions"][operation] = json!({"href": format!("https://{host}{base}/{oid}")}),
                }
                if offer.pointer("/actions/upload").is_some() {
                    offer["actions"]["verify"] = json!({"href": format!("https://{host}{base}/verify")});
                }
                offer
            };
            json(json!({"objects": batch["objects"].as_array().unwrap().iter().map(offer).collect::<Vec<_>>()}))
        }
        ("PUT", oid) => {
            std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join(oid), body)).unwrap();
            json(json!({}))
        }
        ("GET", oid) => Response::builder().body(std::fs::read(folder.join(oid)).unwrap().into()),
        _ => json(json!({"ours": [], "theirs": []})),
    }
    .unwrap()
}
