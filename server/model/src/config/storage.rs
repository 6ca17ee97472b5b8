//! The `[storage]` table: the object store that keeps snapshots and saves.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use url::Url;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageConfig {
    /// `s3://bucket/prefix` or `file:///folder`.
    pub url: Option<Url>,
    /// Where an S3-compatible service is, if it is not Amazon's.
    pub endpoint: Option<Url>,
    pub region: Option<String>,
    /// How long after a change its save begins.
    pub save_seconds: u32,
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self { url: None, endpoint: None, region: None, save_seconds: 15 }
    }
}

impl StorageConfig {
    /// The shared folder, if `url` names one.
    pub fn folder(&self) -> Option<PathBuf> {
        self.url.as_ref().filter(|url| url.scheme() == "file")?.to_file_path().ok()
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        ensure!((1..=3600).contains(&self.save_seconds), "storage.save_seconds must be from 1 to 3600");
        let is_s3 = self.url.as_ref().is_some_and(|url| url.scheme() == "s3");
        ensure!(
            is_s3 || self.endpoint.is_none() && self.region.is_none(),
            "storage.endpoint and storage.region need a storage.url that starts with s3://"
        );
        if let Some(endpoint) = &self.endpoint {
            ensure!(
                matches!(endpoint.scheme(), "http" | "https"),
                "storage.endpoint must start with http:// or https://"
            );
        }
        let Some(url) = &self.url else { return Ok(()) };
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "storage.url takes no credentials or options: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        );
        match url.scheme() {
            "s3" => ensure!(url.host_str().is_some(), "storage.url must name a bucket, as in s3://bucket/prefix"),
            "file" => {
                let folder =
                    self.folder().context("storage.url must name an absolute path, as in file:///srv/tollgate")?;
                ensure!(folder.is_dir(), "storage.url: {} is not a folder", folder.display());
            }
            _ => bail!("storage.url must start with s3:// or file://"),
        }
        Ok(())
    }
}
