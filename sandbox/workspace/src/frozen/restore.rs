//! Makes the folders of an archive again.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::PathBuf,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError, JobErrorKind};

use super::{
    archive::{Archive, Catalog, Manifest, chunks_in, receive},
    build::{Builder, finish_file},
    item::{Item, Kind},
};
use crate::{
    entry::{Content, nanos},
    path::RelPath,
};

/// Reads the archive's objects from the first descriptor, each after its length as four bytes. If there is a second,
/// it gets the catalog. The output is the `extra` of the last save.
#[derive(Debug, Serialize, Deserialize)]
pub struct Restore {
    pub archive: Archive,
    /// An empty folder. If the job fails, what it leaves there must not be used.
    pub target: PathBuf,
}

impl Job for Restore {
    const NAME: &'static str = "frozen.restore";
    type Output = Vec<u8>;

    fn run(self, fds: Vec<OwnedFd>) -> Result<Vec<u8>, JobError> {
        let mut files = fds.into_iter().map(File::from);
        let pipe = files.next().ok_or_else(|| JobError::new(JobErrorKind::Invalid, "a restore needs a pipe"))?;
        self.restore(pipe, files.next()).map_err(|error| JobError::io("cannot restore the workspace", &error))
    }
}

impl Restore {
    fn restore(self, mut pipe: File, catalog_file: Option<File>) -> io::Result<Vec<u8>> {
        let mut catalog = Catalog::default();
        for name in self.archive.manifests {
            let manifest: Manifest = postcard::from_bytes(&receive(&mut pipe)?).map_err(io::Error::other)?;
            for (path, item) in manifest.changes {
                match item {
                    Some(item) => catalog.items.insert(path, (item, None)),
                    None => catalog.items.remove(&path),
                };
            }
            catalog.extra = manifest.extra.unwrap_or(catalog.extra);
            catalog.manifests.push(name);
        }

        let mut files = Unwritten::new(Builder::new(&self.target)?);
        for (path, (item, _)) in &catalog.items {
            files.add(path, item)?;
        }
        for name in self.archive.packs {
            let pack = receive(&mut pipe)?;
            let chunks = chunks_in(&pack).map(|chunk| files.write(chunk)).collect::<io::Result<_>>()?;
            catalog.packs.push((name, chunks));
        }
        if let Some((path, ..)) = files.files.iter().find(|(_, _, missing)| *missing > 0) {
            return Err(io::Error::other(format!("the archive lacks the bytes of {path}")));
        }
        let (tree, now) = (files.builder.finish()?, nanos(SystemTime::now()));
        if let Some(file) = catalog_file {
            for (path, (item, stamp)) in &mut catalog.items {
                if !matches!(item.kind, Kind::HardLink { .. }) {
                    *stamp = tree.stamp(path)?.and_then(|stamp| stamp.settled(now));
                }
            }
            catalog.write(file)?;
        }
        Ok(catalog.extra)
    }
}

/// The files that wait for their bytes.
struct Unwritten<'a> {
    builder: Builder,
    /// Each with the number of its chunks that are still missing.
    files: Vec<(&'a RelPath, &'a Item, usize)>,
    /// Where each chunk belongs: the file's position in `files`, and the offset.
    places: HashMap<Content, Vec<(usize, u64)>>,
}

impl<'a> Unwritten<'a> {
    fn new(builder: Builder) -> Self {
        Self { builder, files: Vec::new(), places: HashMap::new() }
    }

    fn add(&mut self, path: &'a RelPath, item: &'a Item) -> io::Result<()> {
        if item.chunks().is_empty() {
            return self.builder.add(path, item);
        }
        for &(offset, content) in item.chunks() {
            self.places.entry(content).or_default().push((self.files.len(), offset));
        }
        self.files.push((path, item, item.chunks().len()));
        Ok(())
    }

    /// Writes a chunk wherever it belongs, and returns its name.
    fn write(&mut self, chunk: &[u8]) -> io::Result<Content> {
        let content = Content::of(chunk);
        for (position, offset) in self.places.remove(&content).unwrap_or_default() {
            let (path, item, missing) = &mut self.files[position];
            let file = self.builder.file(path)?;
            file.write_all_at(chunk, offset)?;
            *missing -= 1;
            if *missing == 0 {
                finish_file(&file, item)?;
            }
        }
        Ok(content)
    }
}
