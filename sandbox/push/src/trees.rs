//! Compares trees.

use anyhow::{Context, Result, ensure};

use crate::objects::{Id, Kind, Objects};

/// The most paths in one comparison. A few trees that name each other can stand for any number.
const MOST_CHANGES: usize = 1_000_000;
const LONGEST_PATH: usize = 4096;

pub const FOLDER: u32 = 0o040000;
pub const FILE: u32 = 0o100644;
pub const SYMLINK: u32 = 0o120000;
pub const SUBMODULE: u32 = 0o160000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub mode: u32,
    pub id: Id,
}

impl Entry {
    pub fn tree(id: Id) -> Self {
        Self { mode: FOLDER, id }
    }

    /// The bits of its mode that say what it is.
    pub fn kind(&self) -> u32 {
        self.mode & 0o170000
    }
}

/// A path that differs. A folder is one only if it is empty.
pub struct Change {
    pub path: Vec<u8>,
    /// Where the same content was before, if it has gone from there.
    pub from: Option<Vec<u8>>,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// The entries of the tree `id`, by name.
pub fn entries(id: Id, mut bytes: &[u8]) -> Result<Vec<(&[u8], Entry)>> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let (name, entry, rest) =
            first_entry(bytes, id.raw().len()).with_context(|| format!("tree {id} is malformed"))?;
        entries.push((name, entry));
        bytes = rest;
    }
    entries.sort_by_key(|(name, _)| *name);
    // One of the two would not be shown.
    ensure!(entries.windows(2).all(|pair| pair[0].0 != pair[1].0), "tree {id} has one name twice");
    Ok(entries)
}

fn first_entry(bytes: &[u8], id_length: usize) -> Option<(&[u8], Entry, &[u8])> {
    let (space, end) = (bytes.iter().position(|byte| *byte == b' ')?, bytes.iter().position(|byte| *byte == 0)?);
    let mode = u32::from_str_radix(str::from_utf8(&bytes[..space]).ok()?, 8).ok()?;
    let (id, rest) = bytes[end + 1..].split_at_checked(id_length)?;
    Some((bytes.get(space + 1..end)?, Entry { mode, id: Id::new(id) }, rest))
}

/// What `new` has that differs from each one of `parents`, as changes from the first of them. So for a merge it is what
/// the merge itself did.
pub fn compare(objects: &mut Objects, parents: &[Entry], new: Entry) -> Result<Vec<Change>> {
    let mut before: Vec<Option<Entry>> = parents.iter().copied().map(Some).collect();
    before.resize(before.len().max(1), None);
    let (mut waiting, mut changes) = (vec![(Vec::new(), before, Some(new))], Vec::new());
    let mut count = 0;
    while let Some((path, before, new)) = waiting.pop() {
        count += 1;
        ensure!(count <= MOST_CHANGES && path.len() <= LONGEST_PATH, "it has too many paths, or too long ones");
        let is_folder = |entry: &Entry| entry.kind() == FOLDER;
        let (old_file, new_file) = (before[0].filter(|it| !is_folder(it)), new.filter(|it| !is_folder(it)));
        let mut trees = Vec::new();
        for side in [new].iter().chain(&before) {
            trees.push(side.filter(is_folder).map(|it| read(objects, it.id)).transpose()?);
        }
        let is_empty_folder = !path.is_empty() && trees[0].as_ref().is_some_and(|(_, bytes)| bytes.is_empty());
        let shown = if is_empty_folder { new } else { new_file };
        if old_file.is_some() || shown.is_some() {
            changes.push(Change { path: path.clone(), from: None, old: old_file, new: shown });
        }
        let listings = trees.iter().map(|tree| tree.as_ref().map_or(Ok(Vec::new()), |(id, bytes)| entries(*id, bytes)));
        let listings = listings.collect::<Result<Vec<_>>>()?;
        for name in differing(&listings[0], &listings[1]).into_iter().rev() {
            let find =
                |listing: &Vec<(&[u8], Entry)>| Some(listing[listing.binary_search_by_key(&name, |it| it.0).ok()?].1);
            let (new, before): (_, Vec<_>) = (find(&listings[0]), listings[1..].iter().map(find).collect());
            if !before.contains(&new) {
                let path = if path.is_empty() { name.to_vec() } else { [&path[..], &b"/"[..], name].concat() };
                waiting.push((path, before, new));
            }
        }
    }
    Ok(pair_renames(changes))
}

fn read(objects: &mut Objects, id: Id) -> Result<(Id, Vec<u8>)> {
    let (kind, bytes) = objects.need(id)?;
    ensure!(kind == Kind::Tree, "object {id} is used as a tree, and is none");
    Ok((id, bytes))
}

/// The names, in order, that two listings do not have alike.
fn differing<'a>(mut first: &'a [(&'a [u8], Entry)], mut second: &'a [(&'a [u8], Entry)]) -> Vec<&'a [u8]> {
    let mut names = Vec::new();
    while let Some(name) = first.first().into_iter().chain(second.first()).map(|(name, _)| *name).min() {
        if first.first() != second.first() {
            names.push(name);
        }
        for listing in [&mut first, &mut second] {
            if listing.first().is_some_and(|entry| entry.0 == name) {
                *listing = &listing[1..];
            }
        }
    }
    names
}

/// A file that went and one that came with the same content were renamed.
fn pair_renames(mut changes: Vec<Change>) -> Vec<Change> {
    let mut gone = std::collections::HashMap::new();
    for (index, change) in changes.iter().enumerate() {
        if let (Some(old), None) = (change.old, change.new) {
            gone.insert((old.id, old.mode), index);
        }
    }
    for index in 0..changes.len() {
        if let (None, Some(new)) = (changes[index].old, changes[index].new)
            && let Some(source) = gone.remove(&(new.id, new.mode))
        {
            changes[index].old = changes[source].old.take();
            changes[index].from = Some(changes[source].path.clone());
        }
    }
    changes.retain(|change| change.old.is_some() || change.new.is_some());
    changes
}
