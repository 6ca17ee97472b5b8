//! Turns changes into a list of files and a diff.

mod binary;
mod git;
mod text;

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use serde::{Deserialize, Serialize};

pub use self::{git::quote, text::hunks};
use crate::{
    entry::{Changes, Content, Entry},
    path::RelPath,
    turns::DiffStyle,
};

/// How many paths a list names.
pub(crate) const MAX_LISTED: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// The first thousand.
    pub files: Vec<FileChange>,
    pub total: u64,
    /// How many of them the diff leaves out, because it would be too long or their bytes were not kept.
    pub omitted: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub change: ChangeKind,
    /// Where a renamed file was.
    pub from: Option<String>,
    pub kind: FileKind,
    /// Octal, such as `644`.
    pub old_mode: Option<String>,
    pub new_mode: Option<String>,
    pub old_size: Option<u64>,
    pub new_size: Option<u64>,
    pub binary: bool,
    pub omitted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Renamed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Symlink,
    Folder,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Old,
    New,
}

type Version<'a> = Option<(&'a RelPath, &'a Entry)>;

/// One section of a diff. Its two versions are of the same kind, and at least one is there.
#[derive(Clone, Copy)]
struct Item<'a> {
    old: Version<'a>,
    new: Version<'a>,
}

impl Summary {
    fn add(&mut self, change: Option<FileChange>) {
        self.total += 1;
        self.omitted += u64::from(change.as_ref().is_some_and(|change| change.omitted));
        self.files.extend(change.filter(|_| self.files.len() < MAX_LISTED));
    }
}

pub(crate) fn summarise(changes: &Changes) -> Summary {
    let mut summary = Summary::default();
    items(changes).into_iter().for_each(|item| summary.add(item.describe("")));
    summary
}

/// The files whose part of the diff needs bytes that are not among `stored`.
pub(crate) fn unkept<'a>(changes: &'a Changes, stored: &HashMap<Content, u64>) -> Vec<&'a RelPath> {
    let lacks_bytes = |item: &Item| {
        let [old, new] = [item.old, item.new].map(|version| version?.1.content());
        old != new && old.iter().chain(&new).any(|content| !stored.contains_key(content))
    };
    items(changes).into_iter().filter(lacks_bytes).filter_map(|item| Some(item.new.or(item.old)?.0)).collect()
}

/// `prefix` goes before every path. `load` gives a file's bytes, if they can be had.
pub(crate) fn write(
    changes: &Changes,
    prefix: &str,
    style: DiffStyle,
    mut load: impl FnMut(Side, &RelPath, Content) -> io::Result<Option<Vec<u8>>>,
    out: &mut impl Write,
    summary: &mut Summary,
) -> io::Result<()> {
    let mut room = match style {
        DiffStyle::Patch => u64::MAX,
        DiffStyle::Review { max_bytes } => max_bytes,
    };
    for item in items(changes) {
        let section = if room > 0 { git::section(item, prefix, style, &mut load)? } else { None };
        let binary = section.as_ref().is_some_and(|section| section.binary);
        // One long file must not crowd out the short ones after it, but a thousand long ones need not all be tried.
        let section = section.filter(|section| section.text.len() as u64 <= room);
        if let Some(section) = &section {
            room -= section.text.len() as u64;
            out.write_all(&section.text)?;
        } else if style == DiffStyle::Patch {
            git::note_omission(item, out)?;
        } else if summary.files.len() >= MAX_LISTED {
            room = 0;
        }
        summary.add(item.describe(prefix).map(|change| FileChange { binary, omitted: section.is_none(), ..change }));
    }
    Ok(())
}

fn items(changes: &Changes) -> Vec<Item<'_>> {
    let parents: HashSet<RelPath> = changes.keys().map(|path| path.split().0).collect();
    let mut items = Vec::new();
    for (path, change) in changes {
        let (old, new) = (change.old.as_ref().map(|old| (path, old)), change.new.as_ref().map(|new| (path, new)));
        if old.map(|(_, old)| kind(old)) == new.map(|(_, new)| kind(new)) {
            items.push(Item { old, new });
            continue;
        }
        // A folder that comes or goes with its files needs no line of its own.
        let told = |(_, entry): &(&RelPath, &Entry)| !(entry.is_folder() && parents.contains(path));
        items.extend(old.filter(told).map(|old| Item { old: Some(old), new: None }));
        items.extend(new.filter(told).map(|new| Item { old: None, new: Some(new) }));
    }
    pair_renames(items)
}

/// A file that went and one that came with the same bytes were renamed.
fn pair_renames(mut items: Vec<Item<'_>>) -> Vec<Item<'_>> {
    let content = |version: Version| version?.1.content().filter(|content| content.size > 0);
    let mut gone: HashMap<Content, Vec<usize>> = HashMap::new();
    for (index, item) in items.iter().enumerate().rev() {
        if let (Some(content), None) = (content(item.old), item.new) {
            gone.entry(content).or_default().push(index);
        }
    }
    for index in 0..items.len() {
        if let (None, Some(content)) = (items[index].old, content(items[index].new))
            && let Some(source) = gone.get_mut(&content).and_then(Vec::pop)
        {
            items[index].old = items[source].old.take();
        }
    }
    items.retain(|item| item.old.is_some() || item.new.is_some());
    items
}

fn kind(entry: &Entry) -> FileKind {
    match entry {
        Entry::Folder { .. } => FileKind::Folder,
        Entry::File { .. } => FileKind::File,
        Entry::Symlink { .. } => FileKind::Symlink,
    }
}

impl Item<'_> {
    fn describe(&self, prefix: &str) -> Option<FileChange> {
        let (path, entry) = self.new.or(self.old)?;
        let from = self.old.filter(|(old, _)| *old != path).map(|(old, _)| format!("{prefix}{old}"));
        let mode = |version: Version| match version?.1 {
            Entry::Folder { mode } | Entry::File { mode, .. } => Some(format!("{mode:03o}")),
            Entry::Symlink { .. } => None,
        };
        let size = |version: Version| Some(version?.1.content()?.size);
        Some(FileChange {
            path: format!("{prefix}{path}"),
            change: match (self.old, self.new) {
                (None, _) => ChangeKind::Added,
                (_, None) => ChangeKind::Deleted,
                _ if from.is_some() => ChangeKind::Renamed,
                _ => ChangeKind::Modified,
            },
            from,
            kind: kind(entry),
            old_mode: mode(self.old),
            new_mode: mode(self.new),
            old_size: size(self.old),
            new_size: size(self.new),
            binary: false,
            omitted: false,
        })
    }
}
