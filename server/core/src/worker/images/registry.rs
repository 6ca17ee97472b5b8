//! Reads images from registries.

use std::{collections::HashMap, fs::File, path::PathBuf, sync::Arc, time::Duration};

use futures_util::StreamExt;
use oci_client::{
    Client, Reference,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    secrets::RegistryAuth,
};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tollgate_model::{
    Error, Result,
    config::Config,
    image::{ImageDigest, ImageReference, ImageVersion},
};
use tollgate_policy::hosts::{HostApprovalKey, Protocol, split_authority};

use super::manifest::{Descriptor, Documents, MOST_DOCUMENT_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a registry may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// How many registries' connections and tokens are kept.
const MOST_CLIENTS: usize = 64;

/// A client for each registry, with the configuration that it was made from.
#[derive(Default)]
pub(super) struct Clients(tokio::sync::Mutex<HashMap<String, (Arc<Config>, Client)>>);

/// One repository of a registry.
#[derive(Clone)]
pub(super) struct Repository {
    client: Client,
    auth: RegistryAuth,
    image: ImageReference,
}

impl Clients {
    pub async fn repository(&self, config: &Arc<Config>, image: &ImageReference) -> Result<Repository> {
        let sign_in = config.images.sign_in(&image.registry).map_err(Error::Conflict)?;
        let auth = sign_in.map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password));
        let mut clients = self.0.lock().await;
        clients.retain(|_, (made_from, _)| Arc::ptr_eq(made_from, config));
        let client = match clients.get(&image.registry) {
            Some((_, client)) => client.clone(),
            None => {
                // It reads the system's certificates.
                let client = tokio::task::block_in_place(|| new_client(config, &image.registry))?;
                if clients.len() < MOST_CLIENTS {
                    clients.insert(image.registry.clone(), (config.clone(), client.clone()));
                }
                client
            }
        };
        Ok(Repository { client, auth, image: image.clone() })
    }
}

/// A client that trusts the operator's authorities, and takes the same way out as the gate.
fn new_client(config: &Config, registry: &str) -> Result<Client> {
    let is_plain = config.images.plain_http.iter().any(|plain| plain == registry);
    let (host, port) = split_authority(registry);
    let (protocol, usual_port) = if is_plain { (Protocol::Http, 80) } else { (Protocol::Https, 443) };
    let port = port.and_then(|port| port.parse().ok()).unwrap_or(usual_port);
    let key = host.parse().ok().map(|host| HostApprovalKey { host, protocol, port }).filter(|key| !key.host.is_local());
    let proxy = key.and_then(|key| tollgate_gate::proxy_for(&config.network, &key)).map(ToString::to_string);
    let read = |path| std::fs::read(path).map(|data| Certificate { encoding: CertificateEncoding::Pem, data });
    let authorities = config.network.ca_files.iter().map(read).collect::<Result<_, _>>();
    let settings = ClientConfig {
        protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
        extra_root_certificates: authorities.map_err(|error| Error::Conflict(format!("network.ca_files: {error}")))?,
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout: Some(READ_TIMEOUT),
        user_agent: concat!("tollgate/", env!("CARGO_PKG_VERSION")),
        http_proxy: proxy.clone(),
        https_proxy: proxy,
        ..ClientConfig::default()
    };
    Client::try_from(settings).map_err(Error::internal)
}

impl Repository {
    fn reference(&self, version: &ImageVersion) -> Reference {
        let (registry, repository) = (self.image.registry.clone(), self.image.repository.clone());
        match version {
            ImageVersion::Tag(tag) => Reference::with_tag(registry, repository, tag.clone()),
            ImageVersion::Digest(digest) => Reference::with_digest(registry, repository, digest.to_string()),
        }
    }

    /// What the image's tag means now.
    pub async fn digest(&self) -> Result<ImageDigest> {
        if let ImageVersion::Digest(digest) = &self.image.version {
            return Ok(digest.clone());
        }
        let digest = self.client.fetch_manifest_digest(&self.reference(&self.image.version), &self.auth).await;
        digest.map_err(explain)?.try_into().map_err(Error::Invalid)
    }

    /// Fetches a layer into a file that is made at `path` and at once loses that name. `arrived` is told each part's size.
    pub async fn download(self, layer: Descriptor, path: PathBuf, arrived: impl Fn(u64)) -> Result<File> {
        let file = tokio::fs::File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(&path)
            .await
            .map_err(cannot_keep)?;
        tokio::fs::remove_file(path).await.map_err(cannot_keep)?;
        let mut file = BufWriter::with_capacity(1 << 20, file);
        self.blob(&layer.digest, layer.size, &mut file, arrived).await?;
        Ok(file.into_inner().into_std().await)
    }

    /// Copies a blob of at most `most` bytes, and checks it against its digest.
    async fn blob(
        &self,
        digest: &ImageDigest,
        most: u64,
        to: &mut (impl AsyncWrite + Unpin),
        arrived: impl Fn(u64),
    ) -> Result<()> {
        let (reference, name) = (self.reference(&self.image.version), digest.to_string());
        self.client.store_auth_if_needed(reference.resolve_registry(), &self.auth).await;
        // By its digest alone, so that no address in a manifest is ever fetched.
        let mut parts = self.client.pull_blob_stream(&reference, name.as_str()).await.map_err(explain)?;
        let mut left = most;
        while let Some(part) = parts.next().await {
            let part =
                part.map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref::<reqwest::Error>()) {
                    Some(cause) => unreachable(cause),
                    None => Error::Invalid(format!("the content of {digest} does not match that digest")),
                })?;
            let too_long = || {
                Error::Invalid(format!("the content of {digest} does not match that digest: it has over {most} bytes"))
            };
            left = left.checked_sub(part.len() as u64).ok_or_else(too_long)?;
            to.write_all(&part).await.map_err(cannot_keep)?;
            arrived(part.len() as u64);
        }
        to.flush().await.map_err(cannot_keep)
    }
}

impl Documents for Repository {
    async fn manifest(&self, digest: &ImageDigest) -> Result<Vec<u8>> {
        let reference = self.reference(&ImageVersion::Digest(digest.clone()));
        Ok(self.client.pull_manifest_raw(&reference, &self.auth, &MANIFEST_TYPES).await.map_err(explain)?.0.into())
    }

    async fn config(&self, digest: &ImageDigest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.blob(digest, MOST_DOCUMENT_BYTES, &mut bytes, |_| {}).await.map(|()| bytes)
    }
}

fn cannot_keep(error: std::io::Error) -> Error {
    Error::NoSpace(format!("cannot keep a layer: {error}"))
}

fn unreachable(error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Error::Unavailable(format!(
        "its registry cannot be reached: {cause} (one without TLS must be in images.plain_http)"
    ))
}

/// Says what a registry's failure means. It is `Unavailable` if asking again may help.
fn explain(error: OciDistributionError) -> Error {
    use OciDistributionError::*;
    let refused =
        || Error::Forbidden("its registry has no such image, or refuses this worker (images.credentials)".into());
    match error {
        RequestError(error) => unreachable(&error),
        UnauthorizedError { .. } | AuthenticationFailure(_) | ServerError { code: 403, .. } => refused(),
        ServerError { code: 404, .. } => Error::Invalid("its registry has no such image".into()),
        ServerError { code: code @ (429 | 500..), .. } => {
            Error::Unavailable(format!("its registry answers with status {code}"))
        }
        ServerError { code, .. } => Error::Invalid(format!("its registry answers with status {code}")),
        RegistryError { envelope, .. } => match envelope.errors.first().map(|error| (&error.code, &error.message)) {
            Some((OciErrorCode::Denied | OciErrorCode::Unauthorized, _)) => refused(),
            Some((OciErrorCode::Toomanyrequests, _)) => {
                Error::Unavailable("its registry gets too many requests".into())
            }
            Some((OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown, _)) => {
                Error::Invalid("its registry has no such image".into())
            }
            other => Error::Invalid(format!("its registry says: {:.200}", other.map_or("", |(_, message)| message))),
        },
        DigestError(error) => Error::Invalid(format!("its manifest does not match its digest: {error}")),
        other => Error::Invalid(format!("{:.300}", other.to_string())),
    }
}
