//! Bytes that wait: in memory while that can be spared, and otherwise in a file of the data directory that has no name.
//!
//! Files are written on the caller's thread. That seldom goes further than the page cache, and if the disk does fall
//! behind, it slows whoever makes the bytes, where a queue would hold them in memory.

use std::{fs::File, io, os::unix::fs::FileExt};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio_util::io::ReaderStream;
use tollgate_model::{Error, Result};

use super::{Holding, Memory};

const CHUNK: usize = 64 << 10;

pub struct Buffer {
    holding: Holding,
    bytes: Vec<u8>,
    /// Once there is one, it has all the bytes.
    file: Option<File>,
    length: usize,
}

fn no_room(cause: io::Error) -> Error {
    Error::Unavailable(format!("this node has no room in its memory (limits.buffer_mb), nor on its disk: {cause}"))
}

impl Buffer {
    pub fn new(memory: &Memory) -> Self {
        Self { holding: memory.holding(), bytes: Vec::new(), file: None, length: 0 }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Its bytes, unless they are on the disk.
    pub fn in_memory(&self) -> Option<&[u8]> {
        self.file.is_none().then_some(&self.bytes)
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_at(self.length, bytes)
    }

    /// Writes over what it has from `offset` on, which must not lie past its end.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let length = self.length.max(offset + bytes.len());
        let capacity = length.next_power_of_two();
        if self.file.is_none() && !self.holding.grow_if_spare(capacity) {
            self.file = Some(self.holding.memory.file_with(&self.bytes).map_err(no_room)?);
            self.bytes = Vec::new();
            self.holding.release();
        }
        if let Some(file) = &self.file {
            file.write_all_at(bytes, offset as u64).map_err(no_room)?;
        } else {
            let (over, after) = bytes.split_at(bytes.len().min(self.length - offset));
            self.bytes[offset..offset + over.len()].copy_from_slice(over);
            self.bytes.reserve_exact(capacity - self.length);
            self.bytes.extend_from_slice(after);
        }
        self.length = length;
        Ok(())
    }

    /// Takes its bytes, which from then on are not counted.
    pub fn take(&mut self) -> Result<Vec<u8>> {
        let length = std::mem::take(&mut self.length);
        self.holding.release();
        let Some(file) = self.file.take() else { return Ok(std::mem::take(&mut self.bytes)) };
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, 0).map_err(Error::internal)?;
        Ok(bytes)
    }
}

/// Bytes that are counted until the last slice of them is dropped.
struct Held {
    bytes: Bytes,
    _holding: Holding,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Memory {
    /// Keeps an answer until its client has read it, however long that takes.
    pub fn until_sent(&self, bytes: Bytes) -> BoxStream<'static, io::Result<Bytes>> {
        let mut holding = self.holding();
        if !holding.grow_if_spare(bytes.len()) {
            match self.file_with(&bytes) {
                Ok(file) => return ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK).boxed(),
                // What it answers has been done, so it is not refused.
                Err(_) => holding.grow_anyway(bytes.len()),
            }
        }
        stream::iter([Ok(Bytes::from_owner(Held { bytes, _holding: holding }))]).boxed()
    }

    /// A new file with these bytes, to be read from its start.
    fn file_with(&self, bytes: &[u8]) -> io::Result<File> {
        let folder = &self.quotas.data_dir;
        let disk = nix::sys::statvfs::statvfs(folder)?;
        let free_mb = disk.blocks_available().saturating_mul(disk.fragment_size()) >> 20;
        if free_mb < self.quotas.config.get().node.min_free_disk_mb {
            return Err(io::Error::other("it is nearly full (node.min_free_disk_mb)"));
        }
        let file = tempfile::tempfile_in(folder)?;
        file.write_all_at(bytes, 0)?;
        Ok(file)
    }
}
