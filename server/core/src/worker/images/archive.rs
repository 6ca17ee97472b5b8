//! Reads an image from a file: an OCI archive, or what `docker save` writes. Nothing in it is ever made a file here.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use tollgate_files::LayerDigest;
use tollgate_model::{Environment, Error, Result, image::ImageDigest};
use tollgate_sandbox::normalize;

use super::manifest::{self, Documents, ImageConfig, MOST_DOCUMENT_BYTES, Manifest, digest_of, parse};

const MOST_ENTRIES: usize = 10_000;

/// Where a member's content is in the archive.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub offset: u64,
    pub length: u64,
}

pub(super) struct Archive {
    pub file: File,
    members: HashMap<PathBuf, Span>,
}

/// The one image in an archive.
pub(super) struct Archived {
    pub digest: ImageDigest,
    pub env: Environment,
    pub layers: Vec<(Span, LayerDigest)>,
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

fn unreadable(error: io::Error) -> Error {
    Error::Conflict(format!("it is not a plain tar archive that can be read: {:.200}", error.to_string()))
}

impl Archive {
    /// Opens an archive and lists its members, which blocks.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(unreadable)?;
        let members = list(&file).map_err(unreadable)?;
        Ok(Self { file, members })
    }

    pub async fn image(&self) -> Result<Archived> {
        if self.span(Path::new("index.json")).is_err() {
            return self.saved_by_docker();
        }
        let index: Manifest = parse("index.json", &self.read(Path::new("index.json"))?)?;
        let digest = manifest::choose(&index.manifests.unwrap_or_default())?.digest.clone();
        let contents = manifest::contents(self, &digest).await?;
        let locate = |digest: &ImageDigest| Ok((self.span(&blob(digest))?, LayerDigest::AsStored(digest.to_string())));
        let layers = contents.layers.iter().map(|layer| locate(&layer.digest)).collect::<Result<_>>()?;
        Ok(Archived { digest, env: contents.env, layers })
    }

    /// Reads the format of Docker before version 25. It has no manifest's digest, so the image is known by its id.
    fn saved_by_docker(&self) -> Result<Archived> {
        let saved: Vec<Saved> = parse("manifest.json", &self.read(Path::new("manifest.json"))?)?;
        let [saved] = &saved[..] else { return Err(Error::Invalid("it must hold exactly one image".into())) };
        let bytes = self.read(&saved.config)?;
        let config: ImageConfig = parse("configuration", &bytes)?;
        if config.rootfs.diff_ids.len() != saved.layers.len() {
            return Err(Error::Invalid("its configuration does not give a digest for each layer".into()));
        }
        let layers = saved.layers.iter().zip(&config.rootfs.diff_ids);
        let layers = layers.map(|(name, digest)| Ok((self.span(name)?, LayerDigest::Decompressed(digest.to_string()))));
        Ok(Archived {
            digest: digest_of(&bytes),
            env: config.env_if_runnable()?,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    fn span(&self, name: &Path) -> Result<Span> {
        let missing =
            || Error::Invalid(format!("it has no {:.100}, so it is no whole image", name.display().to_string()));
        self.members.get(&normalize(name)).copied().ok_or_else(missing)
    }

    fn read(&self, name: &Path) -> Result<Vec<u8>> {
        let span = self.span(name)?;
        let mut bytes = vec![0; span.length.min(MOST_DOCUMENT_BYTES) as usize];
        self.file.read_exact_at(&mut bytes, span.offset).map(|()| bytes).map_err(unreadable)
    }
}

impl Documents for Archive {
    async fn manifest(&self, digest: &ImageDigest) -> Result<Vec<u8>> {
        self.read(&blob(digest))
    }

    async fn config(&self, digest: &ImageDigest) -> Result<Vec<u8>> {
        self.read(&blob(digest))
    }
}

fn blob(digest: &ImageDigest) -> PathBuf {
    Path::new("blobs/sha256").join(digest.hex())
}

fn list(file: &File) -> io::Result<HashMap<PathBuf, Span>> {
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    for entry in tar::Archive::new(file).entries_with_seek()?.take(MOST_ENTRIES) {
        let entry = entry?;
        let name = normalize(&entry.path()?);
        match entry.link_name()? {
            // A layer that is used twice is saved once.
            Some(target) => links.push((normalize(&name.with_file_name("").join(target)), name)),
            None => drop(members.insert(name, Span { offset: entry.raw_file_position(), length: entry.size() })),
        }
    }
    for (target, name) in links {
        members.extend(members.get(&target).copied().map(|span| (name, span)));
    }
    Ok(members)
}
