//! The `[previews]` table.

use std::num::NonZeroU32;

use serde::Deserialize;
use url::Url;

/// Links to sessions' web apps. See `docs/previews.md`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PreviewsConfig {
    /// Where browsers reach the previews' listener, such as `https://*.preview.example.net`. Without it, they are names
    /// under `localhost`. A page can set cookies for the domain above its name, so use one that nothing else does. With
    /// `[operations.tls]` and an `https` name the listener speaks TLS itself, and the certificate must cover the
    /// wildcard.
    pub url: Option<WildcardUrl>,
    /// How long a link works after it was last asked for.
    pub link_seconds: NonZeroU32,
}

impl Default for PreviewsConfig {
    fn default() -> Self {
        Self { url: None, link_seconds: const { NonZeroU32::new(4 * 3600).expect("it is not zero") } }
    }
}

/// An origin whose host starts with `*.`, in whose place each preview has a name of its own.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct WildcardUrl {
    pub is_https: bool,
    /// The host after `*.`, with its port unless that is the usual one.
    pub parent: String,
}

impl TryFrom<String> for WildcardUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (scheme, rest) = text.split_once("://*.").filter(|(scheme, _)| matches!(*scheme, "http" | "https"))?;
            let url = Url::parse(&format!("{scheme}://{rest}")).ok().filter(|url| url.domain().is_some())?;
            let origin = url.origin().ascii_serialization();
            let parent = origin.split_once("://")?.1.to_owned();
            (url.as_str() == format!("{origin}/")).then(|| Self { is_https: scheme == "https", parent })
        };
        parse().ok_or_else(|| {
            format!("{text:?} is not a wildcard name with no path, such as https://*.preview.example.com")
        })
    }
}

impl WildcardUrl {
    /// The origin of the preview with this name.
    pub fn origin(&self, name: &str) -> String {
        format!("{}://{name}.{}", if self.is_https { "https" } else { "http" }, self.parent)
    }
}
