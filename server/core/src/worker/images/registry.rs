//! Reads images from registries.

use std::{fs::File, path::PathBuf, sync::Arc, time::Duration};

use reqwest::{Method, Response, StatusCode, header};
use ring::digest::{Context, SHA256};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tollgate_model::{
    Error, Result,
    config::Config,
    image::{ImageDigest, ImageReference, ImageVersion},
};

use super::{
    client::{Client, Clients, document, unreachable},
    manifest::{Descriptor, Documents, MOST_DOCUMENT_BYTES, digest_of},
};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
                              application/vnd.oci.image.manifest.v1+json, \
                              application/vnd.docker.distribution.manifest.list.v2+json, \
                              application/vnd.docker.distribution.manifest.v2+json";
/// The pauses before each new try at a blob whose transfer has failed.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(5)];

/// One repository of a registry.
#[derive(Clone)]
pub(super) struct Repository {
    client: Arc<Client>,
    image: ImageReference,
}

/// A blob on its way to `to`.
struct Transfer<'a, W, F> {
    digest: &'a ImageDigest,
    /// The most bytes that it may have.
    most: u64,
    to: &'a mut W,
    /// Is told each part's size.
    arrived: F,
    written: u64,
    hash: Context,
}

impl Repository {
    pub async fn open(clients: &Clients, config: &Arc<Config>, image: &ImageReference) -> Result<Self> {
        Ok(Self { client: clients.get(config, image).await?, image: image.clone() })
    }

    fn url(&self, kind: &str, name: &str) -> String {
        format!("{}v2/{}/{kind}/{name}", self.client.url, self.image.repository)
    }

    async fn ask_for_manifest(&self, method: Method, name: &str) -> Result<Response> {
        let url = self.url("manifests", name);
        let request = || self.client.http.request(method.clone(), &url).header(header::ACCEPT, MANIFEST_TYPES);
        self.client.send(&self.image.repository, request).await
    }

    async fn read_manifest(&self, name: &str) -> Result<Vec<u8>> {
        document("manifest", self.ask_for_manifest(Method::GET, name).await?).await
    }

    /// What the image's tag means now.
    pub async fn digest(&self) -> Result<ImageDigest> {
        let tag = match &self.image.version {
            ImageVersion::Digest(digest) => return Ok(digest.clone()),
            ImageVersion::Tag(tag) => tag,
        };
        // Registries that ration pulls do not count a `HEAD`. Not all answer one, or say the digest in it.
        let said = match self.ask_for_manifest(Method::HEAD, tag).await {
            Ok(response) => digest_in(&response),
            Err(Error::Invalid(_)) => None,
            Err(error) => return Err(error),
        };
        match said {
            Some(digest) => Ok(digest),
            None => Ok(digest_of(&self.read_manifest(tag).await?)),
        }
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

    /// Copies a blob of at most `most` bytes, and checks it against its digest. A transfer that breaks is taken up again.
    async fn blob(
        &self,
        digest: &ImageDigest,
        most: u64,
        to: &mut (impl AsyncWrite + Unpin),
        arrived: impl Fn(u64),
    ) -> Result<()> {
        let mut transfer = Transfer { digest, most, to, arrived, written: 0, hash: Context::new(&SHA256) };
        let mut pauses = PAUSES.into_iter();
        loop {
            let ended = transfer.fetch_the_rest(self).await;
            if hex::encode(transfer.hash.clone().finish()) == digest.hex() {
                return transfer.to.flush().await.map_err(cannot_keep);
            }
            match (ended, pauses.next()) {
                (Err(Error::Unavailable(_)), Some(pause)) => tokio::time::sleep(pause).await,
                (Err(error), _) => return Err(error),
                (Ok(()), _) => {
                    return Err(Error::Invalid(format!("the content of {digest} does not match that digest")));
                }
            }
        }
    }
}

impl<W: AsyncWrite + Unpin, F: Fn(u64)> Transfer<'_, W, F> {
    async fn fetch_the_rest(&mut self, from: &Repository) -> Result<()> {
        let (digest, most, start) = (self.digest, self.most, self.written);
        // By its digest alone, so that no address in a manifest is ever fetched.
        let url = from.url("blobs", &digest.to_string());
        let request = || {
            let whole = from.client.http.get(&url);
            if start == 0 { whole } else { whole.header(header::RANGE, format!("bytes={start}-")) }
        };
        let mut response = from.client.send(&from.image.repository, request).await?;
        // A registry may ignore the range.
        let mut repeated = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { start };
        while let Some(part) = response.chunk().await.map_err(|error| unreachable(&error))? {
            let skipped = repeated.min(part.len() as u64);
            let new = &part[skipped as usize..];
            repeated -= skipped;
            if self.written + new.len() as u64 > most {
                let cause = format!("the content of {digest} does not match that digest: it has over {most} bytes");
                return Err(Error::Invalid(cause));
            }
            self.to.write_all(new).await.map_err(cannot_keep)?;
            self.hash.update(new);
            self.written += new.len() as u64;
            (self.arrived)(new.len() as u64);
        }
        Ok(())
    }
}

impl Documents for Repository {
    async fn manifest(&self, digest: &ImageDigest) -> Result<Vec<u8>> {
        self.read_manifest(&digest.to_string()).await
    }

    async fn config(&self, digest: &ImageDigest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.blob(digest, MOST_DOCUMENT_BYTES, &mut bytes, |_| {}).await.map(|()| bytes)
    }
}

/// The digest that an answer says its manifest has.
fn digest_in(response: &Response) -> Option<ImageDigest> {
    response.headers().get("docker-content-digest")?.to_str().ok()?.to_owned().try_into().ok()
}

fn cannot_keep(error: std::io::Error) -> Error {
    Error::NoSpace(format!("cannot keep a layer: {error}"))
}
