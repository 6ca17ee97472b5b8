//! Turns folders into an archive, or into what an earlier archive of them lacks.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError, JobErrorKind};

use super::{
    archive::{Archive, Catalog, Manifest, append_chunk, send},
    item::{HardLinks, Item, Kind, next_data},
};
use crate::{
    entry::{Content, Stamp, nanos},
    path::RelPath,
    tree::Tree,
};

/// Files are cut at multiples of this, so that a change to part of a large one sends only that part.
const CHUNK_BYTES: u64 = 128 << 10;
const PACK_BYTES: usize = 8 << 20;
/// With more packs than this under an eighth of the full size, those are packed anew.
const MOST_SMALL_PACKS: usize = 64;
const MANIFEST_PATHS: usize = 20_000;
/// How many manifests of changes may follow those that list everything.
const MOST_LATER_MANIFESTS: usize = 128;
/// A catalog is held in memory.
const MOST_PATHS: usize = 2_000_000;
/// How long a process may go on writing to a mapped file without changing its times. The kernel notices again once it
/// has written the pages out.
const MAPPED_WRITES: Duration = Duration::from_secs(60);

/// Writes the new objects to the first descriptor, each after its length as four bytes, and the new catalog to the
/// second. The third, if there is one, is the catalog of the earlier archive.
#[derive(Debug, Serialize, Deserialize)]
pub struct Save {
    pub folder: PathBuf,
    /// The folders in it that count.
    pub parts: Vec<String>,
    /// Bytes to keep with the files, which a restore gives back.
    pub extra: Vec<u8>,
    /// Whether commands may be writing.
    pub is_in_use: bool,
}

impl Job for Save {
    const NAME: &'static str = "frozen.save";
    type Output = Archive;

    fn run(self, fds: Vec<OwnedFd>) -> Result<Archive, JobError> {
        let mut files = fds.into_iter().map(File::from);
        let pipe = files.next().ok_or_else(|| JobError::new(JobErrorKind::Invalid, "a save needs a pipe"))?;
        let (new_catalog, old_catalog) = (files.next(), files.next());
        let save = || {
            let catalog = self.save(pipe, old_catalog.map(Catalog::read).transpose()?.unwrap_or_default())?;
            new_catalog.into_iter().try_for_each(|file| catalog.write(file))?;
            Ok(Archive {
                manifests: catalog.manifests,
                packs: catalog.packs.into_iter().map(|(name, _)| name).collect(),
            })
        };
        save().map_err(|error: io::Error| JobError::io("cannot save the workspace", &error))
    }
}

impl Save {
    fn save(&self, pipe: File, mut old: Catalog) -> io::Result<Catalog> {
        let mut packer = Packer::new(pipe, worth_keeping(std::mem::take(&mut old.packs), &old));
        let items = self.read_items(&old, &mut packer)?;
        packer.flush()?;
        let Packer { mut pipe, mut packs, .. } = packer;
        let mut new = Catalog { items, manifests: old.manifests, packs: Vec::new(), extra: self.extra.clone() };
        let named = named_chunks(&new);
        packs.retain(|(_, chunks)| chunks.iter().any(|chunk| named.contains(chunk)));
        new.packs = packs;

        if new.manifests.len() > MOST_LATER_MANIFESTS + new.items.len() / MANIFEST_PATHS {
            new.manifests.clear();
            (old.items, old.extra) = Default::default();
        }
        let gone = old.items.keys().filter(|path| !new.items.contains_key(*path)).map(|path| (path.clone(), None));
        let changed =
            new.items.iter().filter(|(path, (item, _))| old.items.get(*path).is_none_or(|old| old.0 != *item));
        let mut changes = gone.chain(changed.map(|(path, (item, _))| (path.clone(), Some(item.clone())))).peekable();
        let mut extra = (old.extra != new.extra).then(|| new.extra.clone());
        while changes.peek().is_some() || extra.is_some() {
            let manifest = Manifest { changes: changes.by_ref().take(MANIFEST_PATHS).collect(), extra: extra.take() };
            new.manifests.push(send(&mut pipe, &postcard::to_stdvec(&manifest).map_err(io::Error::other)?)?);
        }
        drop(changes);
        Ok(new)
    }

    /// Describes every path, and packs the chunks that no pack has.
    fn read_items(&self, old: &Catalog, packer: &mut Packer) -> io::Result<BTreeMap<RelPath, (Item, Option<Stamp>)>> {
        let tree = Tree::open(&self.folder)?;
        let trusted_until = nanos(SystemTime::now() - if self.is_in_use { MAPPED_WRITES } else { Duration::ZERO });
        let (mut items, mut links, mut pending) = (BTreeMap::new(), HardLinks::default(), Vec::new());
        for part in self.parts.iter().rev().map(|part| RelPath::default().join(part.as_bytes())) {
            pending.extend(tree.stamp(&part)?.map(|stamp| (part, stamp)));
        }
        while let Some((path, stamp)) = pending.pop() {
            if let Some(link) = links.later_name(&path, &stamp) {
                items.insert(path, (link, None));
                continue;
            }
            let known = old.items.get(&path).filter(|(item, known)| *known == Some(stamp) && packer.has_all(item));
            let item = match known {
                Some((item, _)) => item.clone(),
                None => {
                    let Some((mut item, file)) = Item::read(&tree, &path, &stamp)? else {
                        links.forget(&stamp);
                        continue;
                    };
                    if let (Kind::File { size, chunks }, Some(file)) = (&mut item.kind, file) {
                        *chunks = packer.add_file(&file, *size)?;
                    }
                    item
                }
            };
            if item.kind == Kind::Folder {
                let mut children = match tree.children(&path) {
                    Err(_) if matches!(tree.stamp(&path), Ok(None)) => Vec::new(),
                    listed => listed.map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?,
                };
                children.sort_unstable_by(|one, other| other.0.cmp(&one.0));
                pending.extend(children);
            }
            items.insert(path, (item, stamp.settled(trusted_until)));
            if items.len() + pending.len() > MOST_PATHS {
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it has over {MOST_PATHS} paths")));
            }
        }
        Ok(items)
    }
}

fn named_chunks(catalog: &Catalog) -> HashSet<Content> {
    catalog.items.values().flat_map(|(item, _)| item.chunks()).map(|(_, content)| *content).collect()
}

/// The packs that are mostly in use, and not among too many small ones. What the others hold is read and sent again.
fn worth_keeping(mut packs: Vec<(String, Vec<Content>)>, catalog: &Catalog) -> Vec<(String, Vec<Content>)> {
    let named = named_chunks(catalog);
    let size = |chunks: &[Content]| chunks.iter().map(|chunk| chunk.size).sum::<u64>();
    let used = |chunks: &[Content]| chunks.iter().filter(|it| named.contains(it)).map(|it| it.size).sum::<u64>();
    packs.retain(|(_, chunks)| used(chunks) * 2 >= size(chunks));
    let is_small = |chunks: &[Content]| size(chunks) < PACK_BYTES as u64 / 8;
    if packs.iter().filter(|(_, chunks)| is_small(chunks)).count() > MOST_SMALL_PACKS {
        packs.retain(|(_, chunks)| !is_small(chunks));
    }
    packs
}

/// Gathers chunks into packs, and sends each pack when it is full.
struct Packer {
    pipe: File,
    packs: Vec<(String, Vec<Content>)>,
    packed: HashSet<Content>,
    /// The body of the pack that is being filled, and its chunks.
    open: (Vec<u8>, Vec<Content>),
    buffer: Vec<u8>,
}

impl Packer {
    fn new(pipe: File, packs: Vec<(String, Vec<Content>)>) -> Self {
        let packed = packs.iter().flat_map(|(_, chunks)| chunks).copied().collect();
        Self { pipe, packs, packed, open: Default::default(), buffer: vec![0; CHUNK_BYTES as usize] }
    }

    fn has_all(&self, item: &Item) -> bool {
        item.chunks().iter().all(|(_, content)| self.packed.contains(content))
    }

    /// Packs the first `size` bytes of a file, and returns their chunks.
    fn add_file(&mut self, file: &File, size: u64) -> io::Result<Vec<(u64, Content)>> {
        let (mut chunks, mut offset) = (Vec::new(), 0);
        while offset < size {
            if size > CHUNK_BYTES {
                let Some(data) = next_data(file, offset, size)? else { break };
                offset = data.start - data.start % CHUNK_BYTES;
            }
            let chunk = &mut self.buffer[..CHUNK_BYTES.min(size - offset) as usize];
            match file.read_exact_at(chunk, offset) {
                // A command has just cut it short, and the next save sees that.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                read => read?,
            }
            let content = Content::of(chunk);
            if self.packed.insert(content) {
                append_chunk(&mut self.open.0, chunk);
                self.open.1.push(content);
            }
            chunks.push((offset, content));
            offset += content.size;
            if self.open.0.len() >= PACK_BYTES {
                self.flush()?;
            }
        }
        Ok(chunks)
    }

    fn flush(&mut self) -> io::Result<()> {
        let (body, chunks) = std::mem::take(&mut self.open);
        if !chunks.is_empty() {
            self.packs.push((send(&mut self.pipe, &body)?, chunks));
        }
        Ok(())
    }
}
