//! Stands between client and server as HTTP, where requests must be read or changed: to add a secret, to review a push
//! or a write, or to address plain HTTP to the upstream proxy.

mod fetch;
mod lfs;
mod push;
mod write;

use std::io::{self, Cursor};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, HeaderValue,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tollgate_policy::hosts::{HostApprovalKey, Protocol};

use super::git::{self, GitRequest, Service};
use super::mask::{Mask, MaskedBody};
use super::relay::Stop;
use super::upstream::{Outgoing, Stream, Upstream};
use super::{Basis, ConnectionAuthorizer, Gate, HostVerdict, Refusal, Secret, WriteReviewer, client, opening};

/// After a longer wait for an answer, the connection to the host is made anew.
const LONGEST_IDLE: Duration = Duration::from_secs(2);

type Answer = Response<Either<MaskedBody, Full<Bytes>>>;

pub struct Inspection<'a> {
    gate: &'a Gate,
    authorizer: &'a dyn ConnectionAuthorizer,
    reviewer: &'a dyn WriteReviewer,
    key: &'a HostApprovalKey,
    upstream: Upstream<'a>,
    /// A second handle on the client's socket, which shows when the client gives up.
    client: TcpStream,
    /// Why the host may be reached. Until it is known, only the requests in `exemption` pass.
    basis: watch::Sender<Option<Basis>>,
    /// Why git's requests have passed with no verdict on their host.
    exemption: Mutex<Option<Basis>>,
    refusal: Mutex<Option<Refusal>>,
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

/// A repository on the inspected host.
struct Repository {
    url: String,
    path: String,
}

impl<'a> Inspection<'a> {
    /// With no `basis`, the host is asked about at the first request that needs a verdict on it.
    pub fn new(
        gate: &'a Gate,
        authorizer: &'a dyn ConnectionAuthorizer,
        key: &'a HostApprovalKey,
        client: &TcpStream,
        upstream: Upstream<'a>,
        basis: Option<Basis>,
    ) -> io::Result<Self> {
        Ok(Self {
            gate,
            authorizer,
            reviewer: authorizer.reviewer(),
            key,
            upstream,
            client: TcpStream::from_std(client.as_fd().try_clone_to_owned()?.into())?,
            basis: watch::Sender::new(basis),
            exemption: Mutex::default(),
            refusal: Mutex::default(),
            upgrade: Mutex::default(),
        })
    }

    /// Serves the connection to its end. Returns why it passed, and the last refusal that it reported.
    pub async fn run(self, client: TcpStream, pending: Vec<u8>) -> (Option<Basis>, Option<Refusal>) {
        // The sockets outlive the `select`, so that a refusal is reported before they close.
        let mut served = Box::pin(self.serve(client, pending));
        tokio::select! {
            () = &mut served => {}
            reason = self.revoked() => self.report(Refusal::denied(reason)),
        }
        let basis = self.basis.borrow().or(*self.exemption.lock());
        (basis, self.refusal.lock().take())
    }

    async fn revoked(&self) -> String {
        let mut changes = self.basis.subscribe();
        loop {
            // Like an answer for once, an exemption ends only with a denial.
            let basis = changes.borrow_and_update().unwrap_or(Basis::Once);
            tokio::select! {
                reason = self.authorizer.revoked(self.key, basis) => return reason,
                _ = changes.changed() => {}
            }
        }
    }

    async fn serve(&self, client: TcpStream, pending: Vec<u8>) {
        let (reader, writer) = client.into_split();
        let client = tokio::io::join(Cursor::new(pending).chain(reader), writer);
        if self.key.protocol == Protocol::Http {
            return self.exchange(client).await;
        }
        match self.gate.trust().accept(&self.key.host, client).await {
            Ok(client) => self.exchange(client).await,
            Err(error) => self.report(Refusal::unreachable(format!(
                "a secret is added for this host, so the client must trust $SSL_CERT_FILE: {error}"
            ))),
        }
    }

    fn report(&self, refusal: Refusal) {
        self.authorizer.refused(self.key, &refusal);
        *self.refusal.lock() = Some(refusal);
    }

    /// A failure of either side shows to the other as a closed connection, as it would without the gate.
    async fn exchange(&self, client: impl Stream) {
        let service = hyper::service::service_fn(|request| self.answer(request));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.preserve_header_case(true).half_close(true).auto_date_header(false);
        let _ = builder.serve_connection(TokioIo::new(client), service).with_upgrades().await;
        let upgrade = self.upgrade.lock().take();
        if let Some((client, server)) = upgrade
            && let Ok((client, server)) = tokio::try_join!(client, server)
        {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
        }
    }

    async fn answer(&self, mut request: Request<Incoming>) -> io::Result<Answer> {
        let client_upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        match Box::pin(self.route(head, body)).await {
            Ok(mut answer) => {
                if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
                    *self.upgrade.lock() = Some((client_upgrade, hyper::upgrade::on(&mut answer)));
                }
                Ok(answer)
            }
            Err(Stop::Refused(refusal)) => {
                let (status, text) = client::explanation(self.key, &refusal);
                self.report(refusal);
                Ok(own_answer(status, "text/plain; charset=utf-8", text))
            }
            Err(_) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    async fn route(&self, mut head: Parts, body: Incoming) -> Result<Answer, Stop> {
        self.check(&mut head)?;
        let content_type = head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let request = git::recognise(head.method.as_str(), &head.uri.to_string(), content_type, !body.is_end_stream())?;
        let Some(GitRequest { service, path }) = request else {
            self.admit(None).await?;
            return self.write(head, body).await;
        };
        if write::acts_as(&head).is_some() {
            return Err(Refusal::denied("a request of git's may neither override its method nor upgrade").into());
        }
        let repository = Repository { url: format!("{}{path}", self.key.origin()), path };
        match service {
            Service::Download => {
                self.admit(self.fetch_exemption(&repository)).await?;
                self.pass(head, streamed(body)).await
            }
            Service::BeginPush => {
                self.admit(self.push_exemption(&head, &repository)).await?;
                self.reviewer.holdings().begin_push(self.reviewer.caller(), &repository.url);
                self.pass(head, streamed(body)).await
            }
            Service::Fetch => self.fetch(head, body, &repository).await,
            Service::Push => self.push(head, body, &repository).await,
            Service::LfsBatch => self.lfs_batch(head, body, &repository).await,
            Service::LfsLocks => self.lfs_locks(head, body, &repository).await,
            Service::LfsUpload { oid } => self.hold_lfs_object(body, &repository, oid).await,
        }
    }

    /// Refuses a request for another host, and leaves it with a path for its target.
    fn check(&self, head: &mut Parts) -> Result<(), Refusal> {
        let hosts = head.headers.get_all(HOST).iter().map(HeaderValue::as_bytes);
        opening::check_request(&head.uri, hosts, &self.key.host)?;
        let path = head.uri.path_and_query().filter(|path| path.as_str().starts_with('/')).cloned();
        head.uri = path.ok_or_else(|| Refusal::denied("its request is not for a path"))?.into();
        // The gate could not follow HTTP/2, and a client that offers it does without.
        if head.headers.get(UPGRADE).is_some_and(|protocol| protocol == "h2c") {
            for name in [UPGRADE.as_str(), CONNECTION.as_str(), "http2-settings"] {
                head.headers.remove(name);
            }
        }
        Ok(())
    }

    /// Gets a verdict on the host, unless there is one or the request has an `exemption`. A denial wins over that.
    async fn admit(&self, exemption: Option<Basis>) -> Result<(), Stop> {
        if self.basis.borrow().is_some() {
            return Ok(());
        }
        self.authorizer.refresh().await;
        let verdict = match (self.authorizer.known_verdict(self.key), exemption) {
            (Some(verdict), _) => verdict,
            (None, Some(exemption)) => {
                *self.exemption.lock() = Some(exemption);
                return Ok(());
            }
            (None, None) => self.held(self.authorizer.ask(self.key)).await?,
        };
        match verdict {
            HostVerdict::Allow(basis) => self.basis.send_replace(Some(basis)),
            HostVerdict::Deny(reason) => return Err(Refusal::denied(reason).into()),
        };
        Ok(())
    }

    fn fetch_exemption(&self, repository: &Repository) -> Option<Basis> {
        self.reviewer.is_workspace_repository(&repository.url).then_some(Basis::Workspace)
    }

    /// The requests that lead up to a push need no question of their own, if they go where the backend or the operator
    /// has pointed. To any other host they could carry whatever the session likes.
    fn push_exemption(&self, head: &Parts, repository: &Repository) -> Option<Basis> {
        self.fetch_exemption(repository).or_else(|| (!self.secrets_for(head).is_empty()).then_some(Basis::Push))
    }

    /// Waits for a verdict for as long as the client does.
    async fn held<T>(&self, verdict: impl Future<Output = T>) -> Result<T, Stop> {
        let since = Instant::now();
        let verdict = tokio::select! {
            biased;
            () = client::gone(&self.client) => return Err(Stop::SourceEnded),
            verdict = verdict => verdict,
        };
        if since.elapsed() > LONGEST_IDLE {
            self.upstream.close().await;
        }
        Ok(verdict)
    }

    /// The secrets that a request gets, the best fit last. They are read for each request, so that a renewed one
    /// reaches connections that are already open.
    fn secrets_for(&self, head: &Parts) -> Vec<Arc<Secret>> {
        let secrets = self.authorizer.secrets().into_iter();
        let mut fitting: Vec<_> = secrets.filter_map(|secret| Some((secret.fit(self.key, head)?, secret))).collect();
        fitting.sort_by_key(|(fit, _)| *fit);
        fitting.into_iter().map(|(_, secret)| secret).collect()
    }

    /// Adds its secrets to a request. Returns what must not come back.
    fn complete(&self, head: &mut Parts) -> Mask {
        let secrets = self.authorizer.secrets().into_iter().filter(|secret| secret.is_for(self.key));
        let mut telltales: Vec<_> = secrets.map(|secret| secret.token().to_owned()).collect();
        // Of two secrets for one header, that with the longer prefix is written last, and stays.
        for secret in self.secrets_for(head) {
            telltales.extend(secret.add_to(head));
            // A compressed answer could not be searched for the secret.
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let credentials = self.upstream.proxy_credentials();
        telltales.extend(credentials.and_then(|credentials| credentials.split(' ').next_back().map(str::to_owned)));
        Mask(telltales)
    }

    /// Sends a request with its secrets. The response is for the gate's eyes until it has been through [`relayed`].
    async fn send(&self, mut head: Parts, body: Outgoing) -> Result<(Response<Incoming>, Mask), Stop> {
        let mask = self.complete(&mut head);
        Ok((self.upstream.send(head, body).await?, mask))
    }

    /// Sends a request on, and its response back.
    async fn pass(&self, head: Parts, body: Outgoing) -> Result<Answer, Stop> {
        self.send(head, body).await.map(relayed)
    }
}

fn relayed((mut response, mask): (Response<Incoming>, Mask)) -> Answer {
    response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
    mask.headers(response.headers_mut());
    response.map(|body| Either::Left(mask.body(body)))
}

fn own_answer(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut response = Response::new(Either::Right(Full::new(body.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    *response.status_mut() = status;
    response
}

fn streamed(body: Incoming) -> Outgoing {
    body.map_err(io::Error::other).boxed_unsync()
}

/// Says that a request's body has this length, and comes without waiting.
fn set_length(head: &mut Parts, length: u64) {
    head.headers.remove(TRANSFER_ENCODING);
    head.headers.remove(EXPECT);
    head.headers.insert(CONTENT_LENGTH, length.into());
}

/// Whether a body is gzipped. Any other encoding is refused.
fn is_gzipped(head: &Parts) -> Result<bool, Refusal> {
    match head.headers.get_all(CONTENT_ENCODING).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>()[..] {
        [] | [b"identity"] => Ok(false),
        [b"gzip" | b"x-gzip"] => Ok(true),
        _ => Err(Refusal::denied("its body has an encoding other than gzip, and so cannot be read")),
    }
}

/// A request of the gate's own, with the credentials that the client put in `like`. It has no body yet.
fn own_request(like: &Parts, method: Method, target: &str) -> Result<Parts, Stop> {
    let mut head = like.clone();
    (head.method, head.uri) = (method, target.parse().map_err(|_| Refusal::denied("its path is too long"))?);
    let about_the_exchange = "accept accept-encoding connection content-encoding content-length content-type expect \
        git-protocol range transfer-encoding";
    for name in about_the_exchange.split_whitespace() {
        head.headers.remove(name);
    }
    Ok(head)
}

/// Reads a body until it ends or `is_enough`. Returns `None` if it is longer than `most`.
async fn read_body(
    body: &mut Incoming,
    most: usize,
    is_enough: impl Fn(&[u8]) -> bool,
) -> Result<Option<Vec<u8>>, Stop> {
    let mut bytes = Vec::new();
    while !is_enough(&bytes)
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame.map_err(|_| Stop::SourceFailed)?.into_data().unwrap_or_default());
        if bytes.len() > most {
            return Ok(None);
        }
    }
    Ok(Some(bytes))
}
