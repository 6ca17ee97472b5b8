//! A real registry of OCI images on loopback, and the images that are pushed to it.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, Reply};
use crate::host::{debian_dir, scratch_dir};
use crate::server::Server;
use crate::wait::eventually;

const TYPES: &str = "application/vnd.oci.image";

/// An image, before it is pushed.
#[derive(Clone)]
pub struct Image {
    /// Tar archives, plain or compressed with gzip or zstd.
    pub layers: Vec<Vec<u8>>,
    pub env: Vec<String>,
    pub architecture: &'static str,
}

impl Image {
    pub fn of(layers: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        Self { layers: layers.into_iter().collect(), env: Vec::new(), architecture }
    }

    /// Debian with apt, and with no source of packages.
    pub fn debian() -> Self {
        Self::of([fs::read(debian_dir().join("root.tar.gz")).expect("the Debian image")])
    }
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes)))
}

/// The end of a layer's media type, and the program that prints its tar archive.
fn compression(layer: &[u8]) -> (&'static str, &'static str) {
    match layer {
        [0x1f, 0x8b, ..] => ("+gzip", "zcat"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("+zstd", "zstdcat"),
        _ => ("", "cat"),
    }
}

/// A running `docker-registry`. Dropping it stops it.
pub struct Registry {
    /// Its host and port.
    pub address: String,
    storage: PathBuf,
    log: PathBuf,
    client: Client,
    _server: Server,
}

impl Registry {
    pub async fn start() -> Self {
        Self::serve(scratch_dir("images", 0o755), json!({})).await
    }

    /// Another registry with the same images, which has `auth` as that part of its configuration.
    pub async fn guarded(&self, auth: Value) -> Self {
        Self::serve(self.storage.clone(), json!({"auth": auth})).await
    }

    async fn serve(storage: PathBuf, mut config: Value) -> Self {
        let folder = scratch_dir("registry", 0o755);
        let (file, log) = (folder.join("config.yml"), folder.join("log"));
        config["version"] = json!("0.1");
        config["storage"] = json!({"filesystem": {"rootdirectory": storage}});
        config["http"] = json!({"addr": "127.0.0.1:0"});
        fs::write(&file, config.to_string()).expect("the registry's configuration");
        let mut command = Server::command(None, Signal::SIGKILL, "docker-registry");
        command.arg("serve").arg(file).stdout(std::process::Stdio::null());
        let server = Server::spawn(command, &log);
        let announced =
            async || Some(fs::read_to_string(&log).ok()?.split_once("listening on ")?.1.split_once('"')?.0.to_owned());
        let address = eventually("the registry to start", announced).await;
        Self { client: Client::new(&format!("http://{address}"), ""), address, storage, log, _server: server }
    }

    /// An `[images]` table that lets sessions name all its images. More keys may follow it.
    pub fn allowed(&self) -> String {
        format!("[images]\nallow = [\"{0}/*\"]\nplain_http = [\"{0}\"]\n", self.address)
    }

    /// Pushes an image as `REPOSITORY:TAG`, and returns its whole name.
    pub async fn push(&self, name: &str, image: &Image) -> String {
        let (repository, tag) = name.split_once(':').expect("a name with a tag");
        self.put_manifest(repository, Some(tag), self.manifest(repository, image).await).await;
        format!("{}/{name}", self.address)
    }

    /// Pushes an index of images for several architectures, and returns its whole name.
    pub async fn push_index(&self, name: &str, images: &[Image]) -> String {
        let (repository, tag) = name.split_once(':').expect("a name with a tag");
        let mut manifests = Vec::new();
        for image in images {
            let mut entry = self.put_manifest(repository, None, self.manifest(repository, image).await).await;
            entry["platform"] = json!({"os": "linux", "architecture": image.architecture});
            manifests.push(entry);
        }
        let index = json!({"schemaVersion": 2, "mediaType": format!("{TYPES}.index.v1+json"), "manifests": manifests});
        self.put_manifest(repository, Some(tag), index).await;
        format!("{}/{name}", self.address)
    }

    /// The file in which it keeps a blob.
    pub fn blob_path(&self, blob: &[u8]) -> PathBuf {
        let hex = &digest_of(blob)["sha256:".len()..];
        self.storage.join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    /// How often a blob has been fetched.
    pub fn fetches(&self, blob: &[u8]) -> usize {
        let (log, path) =
            (fs::read_to_string(&self.log).expect("the registry's log"), format!("/blobs/{}", digest_of(blob)));
        let parts = ["response completed", "http.request.method=GET", &path];
        log.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    }

    /// Uploads an image's blobs, and returns its manifest.
    async fn manifest(&self, repository: &str, image: &Image) -> Value {
        let (mut layers, mut diff_ids) = (Vec::new(), Vec::new());
        for layer in &image.layers {
            let (suffix, printer) = compression(layer);
            layers.push(self.put_blob(repository, &format!("layer.v1.tar{suffix}"), layer).await);
            let script = format!("{printer} <{} | sha256sum", self.blob_path(layer).display());
            diff_ids.push(format!("sha256:{:.64}", crate::host::on_host(&self.storage, &script).await));
        }
        let config = json!({"os": "linux", "architecture": image.architecture, "config": {"Env": image.env},
                            "rootfs": {"type": "layers", "diff_ids": diff_ids}});
        let config = self.put_blob(repository, "config.v1+json", config.to_string().as_bytes()).await;
        json!({"schemaVersion": 2, "mediaType": format!("{TYPES}.manifest.v1+json"), "config": config, "layers": layers})
    }

    async fn put_blob(&self, repository: &str, kind: &str, blob: &[u8]) -> Value {
        let begun = Reply::of(self.client.request(Method::POST, &format!("/v2/{repository}/blobs/uploads/"))).await;
        let (place, digest) = (begun.headers["location"].to_str().expect("a URL"), digest_of(blob));
        let path = place.strip_prefix(&self.client.url("")).expect("a URL of the registry's own");
        self.client.put(&format!("{path}&digest={digest}"), blob).await.expect(201);
        json!({"mediaType": format!("{TYPES}.{kind}"), "digest": digest, "size": blob.len()})
    }

    async fn put_manifest(&self, repository: &str, tag: Option<&str>, manifest: Value) -> Value {
        let (text, kind) = (manifest.to_string(), manifest["mediaType"].as_str().expect("a media type"));
        let digest = digest_of(text.as_bytes());
        let request =
            self.client.request(Method::PUT, &format!("/v2/{repository}/manifests/{}", tag.unwrap_or(&digest)));
        Reply::of(request.header("content-type", kind).body(text.clone())).await.expect(201);
        json!({"mediaType": kind, "digest": digest, "size": text.len()})
    }
}
