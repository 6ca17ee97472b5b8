//! The `[operations]` table: rate limits and TLS.

use std::{num::NonZeroU32, path::PathBuf};

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OperationsConfig {
    /// The rate of requests that each token may keep up on each node.
    pub requests_per_second: NonZeroU32,
    /// How many a token that has been quiet may make at once.
    pub request_burst: NonZeroU32,
    pub tls: Option<TlsConfig>,
}

impl Default for OperationsConfig {
    fn default() -> Self {
        const MOST: NonZeroU32 = NonZeroU32::new(10_000).expect("not zero");
        Self { requests_per_second: MOST, request_burst: MOST, tls: None }
    }
}

/// The PEM files of the server's certificate and key. They are read again when they change.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// The certificates: the server's own first, then its chain.
    pub certificate: PathBuf,
    /// The private key.
    pub key: PathBuf,
}
