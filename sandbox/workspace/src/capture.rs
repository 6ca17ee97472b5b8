//! Reads the paths that a scan found changed, and keeps as many of their bytes as the store has room for.

use std::{
    collections::HashMap,
    io::{self, Read},
};

use rustix::fs::FileType;

use crate::{
    entry::{Content, Entry, Stamp},
    path::RelPath,
    scope::Limits,
    scratch::Classifier,
    store::Store,
    tree::Tree,
};

/// A file's claim on the store, the strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Source,
    /// A file in the `.git` of a nested repository.
    History,
    /// Data that git would not add.
    Ignored,
    /// Scratch that the session did not make.
    Scratch,
}

/// A path that differs from the index. It has no stamp if it is gone.
pub(crate) type Differing = (RelPath, Option<Stamp>);

/// Puts the paths in the order in which they get room: by priority, and the smallest first.
pub(crate) fn prioritise(
    differing: Vec<Differing>,
    classifier: &Classifier,
    store: &Store,
    limits: &Limits,
) -> Vec<(Priority, Differing)> {
    let size = |stamp: &Option<Stamp>| stamp.map_or(0, |stamp| stamp.size);
    let needed = differing.iter().fold(store.pack.len(), |sum, (_, stamp)| sum.saturating_add(size(stamp)));
    let has_room_for_all = needed <= limits.max_store_bytes / 16;
    let priority = |(path, stamp): &Differing| {
        if path.git_folder().is_some() {
            Priority::History
        } else if has_room_for_all || stamp.is_none_or(|stamp| stamp.is_folder()) {
            Priority::Source
        } else if classifier.kind(path, false).is_scratch() {
            Priority::Scratch
        } else if classifier.is_ignored(path) {
            Priority::Ignored
        } else {
            Priority::Source
        }
    };
    let mut ordered: Vec<_> = differing.into_iter().map(|differing| (priority(&differing), differing)).collect();
    if !has_room_for_all {
        ordered.sort_by_key(|(priority, (_, stamp))| (*priority, size(stamp)));
    }
    ordered
}

/// One checkpoint's reading of files.
pub(crate) struct Capture<'a> {
    store: &'a mut Store,
    tree: &'a Tree,
    limits: &'a Limits,
    /// Where in the pack it has put bytes.
    stored: HashMap<Content, u64>,
    /// How much more scratch it may keep. Copying all of a large build folder would hold up the first call.
    scratch_room: u64,
}

impl<'a> Capture<'a> {
    pub fn new(store: &'a mut Store, tree: &'a Tree, limits: &'a Limits) -> Self {
        Self { store, tree, limits, stored: HashMap::new(), scratch_room: limits.max_store_bytes / 16 }
    }

    pub fn finish(self) -> HashMap<Content, u64> {
        self.stored
    }

    /// What stands at `path`, or `None` if it has just gone.
    pub fn read(&mut self, path: &RelPath, stamp: &Stamp, priority: Priority) -> io::Result<Option<Entry>> {
        let state = &self.store.state;
        let known = state.index.get(path).filter(|_| !state.borrowed.contains(path));
        let before = known.and_then(|known| known.entry.content());
        // A file gets a new inode when its workspace moves. If its bytes were not kept, only its size and time can tell.
        if let Some((content, (inode, modified))) = before.zip(known.and_then(|known| known.identity))
            && (stamp.kind(), stamp.size, stamp.modified) == (FileType::RegularFile, content.size, modified)
            && !state.stored.contains_key(&content)
            && (stamp.inode != inode || self.is_too_large(stamp) && priority != Priority::History)
        {
            return Ok(Some(Entry::File { mode: stamp.mode(), content }));
        }
        // A repository is of no use without its packs, however large they are.
        let is_too_large = self.is_too_large(stamp) && priority != Priority::History;
        // A file that may be unchanged is named in the same way as before, or it would seem to have changed.
        if stamp.kind() != FileType::RegularFile || is_too_large || before == Some(Content::unread(stamp)) {
            return Ok(self.tree.observe(path, stamp, false).ok());
        }
        let file = match self.tree.file(path) {
            Ok(file) => file.take(stamp.size),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return self.tree.observe(path, stamp, false).map(Some);
            }
            Err(_) => return Ok(None),
        };
        let content = if self.take_room(stamp.size, priority, before.is_some()) {
            let is_stored = |it: &Content| self.store.state.stored.contains_key(it) || self.stored.contains_key(it);
            let (content, offset) = self.store.pack.add(file, is_stored)?;
            self.stored.extend(offset.map(|offset| (content, offset)));
            content
        } else if priority == Priority::Source || before.is_some_and(|before| before.size == stamp.size) {
            Content::copy(file, io::sink())?
        } else {
            Content::unread(stamp)
        };
        Ok(Some(Entry::File { mode: stamp.mode(), content }))
    }

    fn is_too_large(&self, stamp: &Stamp) -> bool {
        stamp.size > self.limits.max_file_bytes
    }

    /// Half of the store is for source alone, and the last eighth for edits and small files.
    fn take_room(&mut self, size: u64, priority: Priority, is_edit: bool) -> bool {
        let all = self.limits.max_store_bytes;
        let ceiling = match priority {
            Priority::Source if is_edit || size <= all / 1024 => all,
            Priority::Source => all / 8 * 7,
            Priority::Scratch if size > self.scratch_room => return false,
            Priority::History | Priority::Ignored | Priority::Scratch => all / 2,
        };
        if priority == Priority::Scratch {
            self.scratch_room -= size;
        }
        self.store.pack.len().saturating_add(size) <= ceiling
    }
}
