//! Tells the source that people add to an attached folder's scratch paths from what their builds leave there.

use std::{
    collections::HashMap,
    io::Read,
    sync::{Mutex, PoisonError},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{
    entry::Stamp,
    path::RelPath,
    store::{Owner, State},
    tree::Tree,
};

const MAX_IGNORE_BYTES: u64 = 1 << 20;

pub(crate) struct HostFiles<'a> {
    tree: &'a Tree,
    /// Since when only the host has written.
    since: i64,
    /// Each folder's `.gitignore`.
    ignores: Mutex<HashMap<RelPath, Gitignore>>,
}

impl<'a> HostFiles<'a> {
    /// `None` unless the present changes are the host's.
    pub fn new(tree: &'a Tree, state: &State) -> Option<Self> {
        (state.owner == Owner::Outside).then(|| Self { tree, since: state.since, ignores: Mutex::default() })
    }

    /// Whether the host has written it, and no `.gitignore` covers it.
    pub fn is_source(&self, path: &RelPath, stamp: &Stamp) -> bool {
        stamp.changed >= self.since && !self.is_ignored(path, stamp.is_folder())
    }

    fn is_ignored(&self, path: &RelPath, is_folder: bool) -> bool {
        let mut ignores = self.ignores.lock().unwrap_or_else(PoisonError::into_inner);
        std::iter::once(RelPath::default()).chain(path.parents()).any(|folder| {
            let within = path.as_path().strip_prefix(folder.as_path()).unwrap_or(path.as_path());
            let patterns = ignores.entry(folder).or_insert_with_key(|folder| self.read(folder));
            patterns.matched_path_or_any_parents(within, is_folder).is_ignore()
        })
    }

    fn read(&self, folder: &RelPath) -> Gitignore {
        let (mut builder, mut bytes) = (GitignoreBuilder::new("."), Vec::new());
        if let Ok(file) = self.tree.file(&folder.join(b".gitignore")) {
            let _ = file.take(MAX_IGNORE_BYTES).read_to_end(&mut bytes);
        }
        for line in String::from_utf8_lossy(&bytes).lines() {
            let _ = builder.add_line(None, line);
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }
}
