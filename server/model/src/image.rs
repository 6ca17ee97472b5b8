//! The names of OCI images, the patterns that allow them, and the image that a session is tied to.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The registry of a name that has none, and the namespace there of a name that is a single word.
const DEFAULT_REGISTRY: &str = "docker.io";
const DEFAULT_NAMESPACE: &str = "library";
/// Where that registry answers, which is not at its own name.
const DEFAULT_SERVER: &str = "registry-1.docker.io";
const MOST_BYTES: usize = 512;

/// The name of an image, `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, with the defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageReference {
    pub registry: String,
    pub repository: String,
    pub version: ImageVersion,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageVersion {
    Tag(String),
    /// A tag beside a digest says nothing of what is pulled, so it is not kept.
    Digest(ImageDigest),
}

/// `sha256:` and 64 hex digits.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ImageDigest(String);

/// The image that a session runs on for its whole life, whatever its tag comes to mean.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PinnedImage {
    /// Its repository and its digest. Null for an image from an environment's archive.
    #[schema(value_type = Option<String>)]
    pub reference: Option<ImageReference>,
    #[schema(value_type = String)]
    pub digest: ImageDigest,
    /// The image's own `ENV`.
    pub env: BTreeMap<String, String>,
}

/// A set of images, `REGISTRY/REPOSITORY[:TAG]`, in which `*` stands for any text within one of those three parts.
/// A lone `*` is every image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ImagePattern(String);

impl ImageDigest {
    pub fn of(hash: &[u8; 32]) -> Self {
        Self(hash.iter().fold("sha256:".to_owned(), |text, byte| text + &format!("{byte:02x}")))
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }
}

impl TryFrom<String> for ImageDigest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if !text.strip_prefix("sha256:").is_some_and(is_hex) {
            return Err(format!("the digest {text:.100} is not sha256: and 64 hex digits"));
        }
        Ok(Self(text))
    }
}

impl fmt::Display for ImageDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether the first part of a name is a registry, and not the start of a repository.
fn is_registry(part: &str) -> bool {
    part == "localhost" || part.contains(['.', ':'])
}

/// Whether `text` starts and ends with a letter or a digit, and has only those and `others` between.
fn is_word(text: &str, others: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|it| is_plain(it) || others.contains(it))
}

impl FromStr for ImageReference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| Err(format!("{:?} is not an image's name: {why}", format!("{text:.100}")));
        if text.len() > MOST_BYTES {
            return refuse("it is too long");
        }
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (registry, rest) = match name.split_once('/') {
            Some((registry, rest)) if is_registry(registry) => (registry.to_ascii_lowercase(), rest),
            _ => (DEFAULT_REGISTRY.to_owned(), name),
        };
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let (host, port) = registry.split_once(':').unwrap_or((&registry, "443"));
        if !is_word(host, ".-") || !is_word(port, "") || port.parse::<u16>().is_err() {
            return refuse("its registry must be a host, with a port or without");
        }
        if !repository.split('/').all(|part| is_word(part, "._-")) {
            return refuse("a repository has lower-case letters and digits, with `.`, `_`, `-` and `/` between them");
        }
        let is_in_tag = |letter: char| letter.is_ascii_alphanumeric() || "_.-".contains(letter);
        if !(1..=128).contains(&tag.len()) || tag.starts_with(['.', '-']) || !tag.chars().all(is_in_tag) {
            return refuse("a tag has up to 128 letters, digits, `_`, `.` and `-`");
        }
        let version = match digest {
            Some(digest) => ImageVersion::Digest(digest.to_owned().try_into()?),
            None => ImageVersion::Tag(tag.to_owned()),
        };
        let is_short = registry == DEFAULT_REGISTRY && !repository.contains('/');
        let repository = if is_short { format!("{DEFAULT_NAMESPACE}/{repository}") } else { repository.to_owned() };
        Ok(Self { registry, repository, version })
    }
}

impl ImageReference {
    /// The host, and perhaps the port, at which its registry answers.
    pub fn server(&self) -> &str {
        if self.registry == DEFAULT_REGISTRY { DEFAULT_SERVER } else { &self.registry }
    }

    /// The image with this digest in the same repository.
    pub fn at(&self, digest: &ImageDigest) -> Self {
        Self { version: ImageVersion::Digest(digest.clone()), ..self.clone() }
    }
}

impl fmt::Display for ImageReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        match &self.version {
            ImageVersion::Tag(tag) => write!(f, ":{tag}"),
            ImageVersion::Digest(digest) => write!(f, "@{digest}"),
        }
    }
}

impl TryFrom<String> for ImageReference {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<ImageReference> for String {
    fn from(reference: ImageReference) -> Self {
        reference.to_string()
    }
}

impl TryFrom<String> for ImagePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let has_registry = text.split_once('/').is_some_and(|(registry, _)| registry == "*" || is_registry(registry));
        if text != "*" && (!has_registry || text.contains("://")) {
            return Err(format!("{text:?} can never match: write it as in registry.example.com/team/*"));
        }
        Ok(Self(text))
    }
}

impl ImagePattern {
    pub fn matches(&self, image: &ImageReference) -> bool {
        let Some((registry, rest)) = self.0.split_once('/') else { return true };
        let (repository, version) = rest.split_at(rest.find([':', '@']).unwrap_or(rest.len()));
        let has_version = match &image.version {
            _ if version.is_empty() => true,
            ImageVersion::Tag(tag) => fits(version, &format!(":{tag}")),
            ImageVersion::Digest(digest) => version.ends_with(&format!("@{digest}")),
        };
        fits(&registry.to_ascii_lowercase(), &image.registry) && fits(repository, &image.repository) && has_version
    }
}

/// Whether `text` is `pattern` with any text in place of each `*`.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).any(|skipped| text.get(skipped..).is_some_and(|end| fits(rest, end)))
}
