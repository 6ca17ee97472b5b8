//! Requests to registries: reaching them, signing in, and what their failures mean.
//!
//! A failure is `Unavailable` if asking again may help. No answer is held in memory beyond a limit, since whoever makes
//! a session may be able to choose the registry.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::{Certificate, Proxy, RequestBuilder, Response, StatusCode, header};
use serde_json::Value;
use tollgate_model::{Error, Result, config::Config, image::ImageReference};
use tollgate_policy::hosts::{HostApprovalKey, Protocol, split_authority};
use url::Url;

use super::manifest::{MOST_DOCUMENT_BYTES, parse};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a registry may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How many registries' connections are kept.
const MOST_CLIENTS: usize = 64;
/// How many repositories' tokens are kept for one registry.
const MOST_TOKENS: usize = 64;
const MOST_TOKEN_BYTES: usize = 64 << 10;

/// A client for each registry.
#[derive(Default)]
pub(super) struct Clients(tokio::sync::Mutex<HashMap<String, ConfiguredClient>>);

/// A client, and the configuration that it was made under.
type ConfiguredClient = (Arc<Config>, Arc<Client>);

/// The client of one registry.
pub(super) struct Client {
    pub http: reqwest::Client,
    pub url: Url,
    /// The user and the password.
    sign_in: Option<(String, String)>,
    /// What each repository last asked for.
    proofs: Mutex<HashMap<String, Proof>>,
}

/// How a request shows that it may pull.
#[derive(Clone)]
enum Proof {
    Password,
    Token(String),
}

impl Clients {
    pub async fn get(&self, config: &Arc<Config>, image: &ImageReference) -> Result<Arc<Client>> {
        let mut clients = self.0.lock().await;
        clients.retain(|_, (made_from, _)| Arc::ptr_eq(made_from, config));
        if let Some((_, client)) = clients.get(&image.registry) {
            return Ok(client.clone());
        }
        // It reads the system's certificates.
        let client = Arc::new(tokio::task::block_in_place(|| Client::new(config, image))?);
        if clients.len() < MOST_CLIENTS {
            clients.insert(image.registry.clone(), (config.clone(), client.clone()));
        }
        Ok(client)
    }
}

impl Client {
    /// A client that trusts the operator's authorities, and takes the same way out as the gate.
    fn new(config: &Config, image: &ImageReference) -> Result<Self> {
        let is_plain = config.images.plain_http.contains(&image.registry);
        let (scheme, protocol, usual_port) =
            if is_plain { ("http", Protocol::Http, 80) } else { ("https", Protocol::Https, 443) };
        let (host, port) = split_authority(image.server());
        let port = port.and_then(|port| port.parse().ok()).unwrap_or(usual_port);
        let key =
            host.parse().ok().map(|host| HostApprovalKey { host, protocol, port }).filter(|key| !key.host.is_local());
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .user_agent(concat!("tollgate/", env!("CARGO_PKG_VERSION")));
        if let Some(proxy) = key.and_then(|key| tollgate_gate::proxy_for(&config.network, &key)) {
            builder = builder.proxy(Proxy::all(proxy.as_str()).map_err(Error::internal)?);
        }
        for path in &config.network.ca_files {
            let text =
                std::fs::read_to_string(path).map_err(|error| Error::Conflict(format!("network.ca_files: {error}")))?;
            let authorities = Certificate::from_pem_bundle(text.trim_start_matches('\u{feff}').as_bytes());
            builder = builder.tls_certs_merge(authorities.map_err(Error::internal)?);
        }
        let url = Url::parse(&format!("{scheme}://{}/", image.server()));
        Ok(Self {
            http: builder.build().map_err(Error::internal)?,
            url: url.map_err(|error| Error::Invalid(format!("its registry is not a host: {error}")))?,
            sign_in: config.images.sign_in(&image.registry).map_err(Error::Conflict)?,
            proofs: Mutex::default(),
        })
    }

    /// Sends a request about `repository`, and returns its answer if that is a success. If the registry asks, as it also
    /// does when a token has expired, this signs in and sends it again.
    pub async fn send(&self, repository: &str, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        let known = self.proofs.lock().get(repository).cloned();
        let mut response = self.send_with(known.as_ref(), request()).await?;
        // Some registries, such as ECR Public, refuse an expired token with no challenge. A request with none gets one.
        if matches!(known, Some(Proof::Token(_))) && matches!(response.status().as_u16(), 400 | 403) {
            self.proofs.lock().remove(repository);
            response = self.send_with(None, request()).await?;
        }
        // A host to which the registry only redirects has no say in where the password goes.
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != self.url.origin() {
            return successful("its registry", response).await;
        }
        let proof = match token_service(&response) {
            Some(service) => Proof::Token(self.token(service, repository).await?),
            None if self.sign_in.is_some() => Proof::Password,
            None => return Err(refused()),
        };
        let response = successful("its registry", self.send_with(Some(&proof), request()).await?).await?;
        self.keep(repository, proof);
        Ok(response)
    }

    fn keep(&self, repository: &str, proof: Proof) {
        let mut proofs = self.proofs.lock();
        if proofs.len() >= MOST_TOKENS {
            proofs.clear();
        }
        proofs.insert(repository.to_owned(), proof);
    }

    async fn send_with(&self, proof: Option<&Proof>, request: RequestBuilder) -> Result<Response> {
        let request = match (proof, &self.sign_in) {
            (Some(Proof::Token(token)), _) => request.bearer_auth(token),
            (Some(Proof::Password), Some((user, password))) => request.basic_auth(user, Some(password)),
            _ => request,
        };
        request.send().await.map_err(|error| unreachable(&error))
    }

    /// Asks a registry's token service for the right to pull from `repository`.
    async fn token(&self, service: Url, repository: &str) -> Result<String> {
        if self.sign_in.is_some() && self.url.scheme() == "https" && service.scheme() != "https" {
            return Err(Error::Invalid("its registry's token service has no TLS, so it gets no password".into()));
        }
        let request = self.http.get(service).query(&[("scope", format!("repository:{repository}:pull"))]);
        let response = self.send_with(Some(&Proof::Password), request).await?;
        let response = successful("its registry's token service", response).await?;
        let answer: Value = parse("token", &document("token", response).await?)?;
        let mut tokens = ["token", "access_token"].into_iter().filter_map(|name| answer[name].as_str());
        let token = tokens.find(|token| (1..=MOST_TOKEN_BYTES).contains(&token.len())).map(str::to_owned);
        token.ok_or_else(|| Error::Invalid("its registry's token service gave no token".into()))
    }
}

/// Where a registry's refusal says to get a token.
fn token_service(refusal: &Response) -> Option<Url> {
    let values = refusal.headers().get_all(header::WWW_AUTHENTICATE).iter();
    let mut challenges = values.filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok()).flatten();
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |wanted: &str| {
        bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.to_unescaped())
    };
    let mut url = Url::parse(&parameter("realm")?).ok()?;
    if let Some(service) = parameter("service") {
        url.query_pairs_mut().append_pair("service", &service);
    }
    Some(url)
}

/// The body of an answer that is meant to be small.
pub(super) async fn document(what: &str, mut response: Response) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(part) = response.chunk().await.map_err(|error| unreachable(&error))? {
        bytes.extend_from_slice(&part);
        if bytes.len() as u64 > MOST_DOCUMENT_BYTES {
            return Err(Error::Invalid(format!("its {what} is larger than {} MB", MOST_DOCUMENT_BYTES >> 20)));
        }
    }
    Ok(bytes)
}

/// Passes a success on, and says what any other answer of `who` means.
async fn successful(who: &str, response: Response) -> Result<Response> {
    match response.status().as_u16() {
        200..=299 => Ok(response),
        401 | 403 => Err(refused()),
        404 => Err(Error::Invalid(format!("{who} has no such image"))),
        code @ (408 | 429 | 500..) => Err(Error::Unavailable(format!("{who} answers with status {code}"))),
        code => {
            let body = document("refusal", response).await.unwrap_or_default();
            let body: Value = serde_json::from_slice(&body).unwrap_or_default();
            let message = body["errors"][0]["message"].as_str().map(|text| format!(": {text:.200}"));
            Err(Error::Invalid(format!("{who} answers with status {code}{}", message.unwrap_or_default())))
        }
    }
}

fn refused() -> Error {
    Error::Forbidden("its registry has no such image, or refuses this worker (images.credentials)".into())
}

pub(super) fn unreachable(error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let advice = if error.is_connect() {
        " (one without TLS must be in images.plain_http, and a private authority in network.ca_files)"
    } else {
        ""
    };
    Error::Unavailable(format!("its registry cannot be reached: {cause}{advice}"))
}
