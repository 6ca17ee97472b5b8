//! The `[storage]` table: the object store that keeps snapshots and saves.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use url::Url;

/// The object store that lets a session outlive its worker. See `docs/storage.md`.
///
/// A save has the workspace, `HOME`, `/tmp`, changes to the image, the checkpoints of turns, and the `bash` tool's
/// state. It sends only what changed, in compressed packs of 8 MiB, and holds at most two million paths. It does not
/// have processes, the files of MCP servers, or the middle of long output. Snapshots are sent as soon as they are
/// taken.
///
/// Every object is checked against its name. One that is missing or damaged is named in a 409, and nothing of that save
/// is used. If the session's last worker still has its files, the session goes back there and is saved afresh.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageConfig {
    /// `s3://bucket/prefix`, or `file:///srv/tollgate` for a folder that all workers share. Credentials come from the
    /// usual `AWS_*` variables, a web identity, or the machine's role.
    pub url: Option<Url>,
    /// Where an S3-compatible service is, if it is not Amazon's.
    pub endpoint: Option<Url>,
    /// The bucket's region.
    pub region: Option<String>,
    /// How long after a change its save begins, from 1 to 3600. A session is also saved when it is suspended, and when
    /// its worker is drained or stopped.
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
