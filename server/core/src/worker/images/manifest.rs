//! The JSON documents that describe an image, and the way from the first of them to its layers. No I/O of its own.

use serde::{Deserialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use tollgate_model::{Environment, Error, Result, check_environment, image::ImageDigest};

/// The largest manifest or configuration.
pub(super) const MOST_DOCUMENT_BYTES: u64 = 4 << 20;
const MOST_LAYERS: usize = 256;
/// How many indexes may lead to a manifest.
const MOST_INDEXES: usize = 4;
/// This machine's architecture, as images name it.
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// A pointer to a blob.
#[derive(Clone, Deserialize)]
pub(super) struct Descriptor {
    pub digest: ImageDigest,
    pub size: u64,
    platform: Option<Platform>,
}

#[derive(Clone, Deserialize)]
struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == ARCHITECTURE
    }

    fn name(&self) -> String {
        format!("{:.20}/{:.20}", self.os, self.architecture)
    }
}

/// An index, which has `manifests`, or a manifest, which has the rest.
#[derive(Deserialize)]
pub(super) struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub(super) struct ImageConfig {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
    #[serde(default)]
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
pub(super) struct RootFs {
    /// The digests of the layers, decompressed.
    #[serde(default)]
    pub diff_ids: Vec<ImageDigest>,
}

/// An image for this machine.
pub(super) struct Contents {
    pub env: Environment,
    pub layers: Vec<Descriptor>,
}

/// Where an image's documents are.
pub(super) trait Documents {
    async fn manifest(&self, digest: &ImageDigest) -> Result<Vec<u8>>;
    async fn config(&self, digest: &ImageDigest) -> Result<Vec<u8>>;
}

pub(super) fn digest_of(bytes: &[u8]) -> ImageDigest {
    ImageDigest::of(&Sha256::digest(bytes).into())
}

pub(super) fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| Error::Invalid(format!("its {what} cannot be read: {error}")))
}

fn parse_checked<T: DeserializeOwned>(what: &str, digest: &ImageDigest, bytes: &[u8]) -> Result<T> {
    if digest_of(bytes) != *digest {
        return Err(Error::Invalid(format!("its {what} does not match its digest, {digest}")));
    }
    parse(what, bytes)
}

/// Follows `digest`, through any indexes, to the image for this machine.
pub(super) async fn contents(documents: &impl Documents, digest: &ImageDigest) -> Result<Contents> {
    let mut digest = digest.clone();
    for _ in 0..=MOST_INDEXES {
        let manifest: Manifest = parse_checked("manifest", &digest, &documents.manifest(&digest).await?)?;
        if let Some(choices) = &manifest.manifests {
            digest = choose(choices)?.digest.clone();
            continue;
        }
        let config =
            manifest.config.ok_or_else(|| Error::Invalid("it is not an OCI or Docker version 2 image".into()))?;
        if manifest.layers.len() > MOST_LAYERS {
            return Err(Error::Invalid(format!("it has more than {MOST_LAYERS} layers")));
        }
        let config: ImageConfig =
            parse_checked("configuration", &config.digest, &documents.config(&config.digest).await?)?;
        return Ok(Contents { env: config.env_if_runnable()?, layers: manifest.layers });
    }
    Err(Error::Invalid(format!("it has more than {MOST_INDEXES} indexes, one within the other")))
}

/// The entry of an index that is for this machine.
pub(super) fn choose(choices: &[Descriptor]) -> Result<&Descriptor> {
    let platforms = || choices.iter().filter_map(|choice| Some((choice, choice.platform.as_ref()?)));
    // The lowest variant runs on every processor.
    if let Some((choice, _)) = platforms().filter(|(_, it)| it.is_ours()).min_by_key(|(_, it)| it.variant.clone()) {
        return Ok(choice);
    }
    let mut unmarked = choices.iter().filter(|choice| choice.platform.is_none());
    match unmarked.next() {
        Some(first) if unmarked.all(|other| other.digest == first.digest) => Ok(first),
        Some(_) => Err(Error::Invalid("it holds several images; save only one".into())),
        None => {
            // Attestations are listed as images for an unknown platform.
            let names = platforms().filter(|(_, it)| it.os != "unknown").map(|(_, it)| it.name());
            Err(for_another_machine(&names.take(16).collect::<Vec<_>>().join(", ")))
        }
    }
}

fn for_another_machine(platforms: &str) -> Error {
    Error::Invalid(format!("it is built for {platforms}, and this worker's architecture is linux/{ARCHITECTURE}"))
}

impl ImageConfig {
    /// The image's variables, if it can run on this machine.
    pub(super) fn env_if_runnable(&self) -> Result<Environment> {
        if !self.platform.is_ours() {
            return Err(for_another_machine(&self.platform.name()));
        }
        let given = self.config.iter().flat_map(|settings| settings.env.iter().flatten());
        let env =
            given.filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect();
        check_environment(&env).map(|()| env)
    }
}
