//! The form in which folders go to an object store.
//!
//! An archive is a list of objects. A pack holds chunks of files, named by [`Content`] as in checkpoints. A manifest
//! says what changed since the manifests before it. Each object is 16 random bytes and then its body, compressed with
//! zstd. Its name is the hash of all that, so it can be checked, and no two saves ever write the same name.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Write},
};

use serde::{Deserialize, Serialize};

use super::item::Item;
use crate::{
    entry::{Content, Stamp},
    path::RelPath,
};

const NONCE_BYTES: usize = 16;
const COMPRESSION_LEVEL: i32 = 1;

/// The names of an archive's objects.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    /// Oldest first.
    pub manifests: Vec<String>,
    pub packs: Vec<String>,
}

impl Archive {
    /// All its objects, in the order in which they are restored.
    pub fn objects(&self) -> impl Iterator<Item = &String> {
        self.manifests.iter().chain(&self.packs)
    }
}

pub fn object_name(object: &[u8]) -> String {
    blake3::hash(object).to_hex().to_string()
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// `None` for a path that is gone.
    pub changes: Vec<(RelPath, Option<Item>)>,
    /// The caller's own bytes, if they have changed.
    pub extra: Option<Vec<u8>>,
}

/// What a worker knows of an archive that it has saved or restored, so that the next save sends only what has changed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    /// While a path has its stamp, it need not be read again.
    pub items: BTreeMap<RelPath, (Item, Option<Stamp>)>,
    pub manifests: Vec<String>,
    /// Each pack's name, and the chunks in it.
    pub packs: Vec<(String, Vec<Content>)>,
    pub extra: Vec<u8>,
}

impl Catalog {
    /// Reads one. It only saves work, so one that is damaged counts as empty.
    pub fn read(mut file: File) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let whole = bytes.split_first_chunk::<32>().filter(|(checksum, body)| blake3::hash(body) == **checksum);
        Ok(whole.and_then(|(_, body)| postcard::from_bytes(body).ok()).unwrap_or_default())
    }

    pub fn write(&self, mut file: File) -> io::Result<()> {
        let body = postcard::to_stdvec(self).map_err(io::Error::other)?;
        file.write_all(blake3::hash(&body).as_bytes())?;
        file.write_all(&body)
    }
}

/// Sends `body` as an object, after its length, and returns the object's name.
pub(super) fn send(pipe: &mut File, body: &[u8]) -> io::Result<String> {
    // From the kernel, since every job is a fork of one process and would inherit the state of its generator.
    let mut object = vec![0; NONCE_BYTES];
    getrandom::fill(&mut object).map_err(io::Error::other)?;
    object.extend(zstd::bulk::compress(body, COMPRESSION_LEVEL)?);
    pipe.write_all(&u32::try_from(object.len()).map_err(io::Error::other)?.to_le_bytes())?;
    pipe.write_all(&object)?;
    Ok(object_name(&object))
}

/// Receives the body of the next object.
pub(super) fn receive(pipe: &mut File) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    pipe.read_exact(&mut length)?;
    let mut object = vec![0; u32::from_le_bytes(length) as usize];
    pipe.read_exact(&mut object)?;
    zstd::decode_all(object.get(NONCE_BYTES..).unwrap_or_default())
}

/// Adds a chunk to the body of a pack.
pub(super) fn append_chunk(pack: &mut Vec<u8>, chunk: &[u8]) {
    pack.extend((chunk.len() as u32).to_le_bytes());
    pack.extend_from_slice(chunk);
}

/// The chunks in the body of a pack.
pub(super) fn chunks_in(mut pack: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = pack.split_first_chunk()?;
        let chunk;
        (chunk, pack) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(chunk)
    })
}
