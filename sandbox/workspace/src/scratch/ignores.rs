//! Applies a workspace's ignore files as git does.

use std::{io::Read, iter::successors, sync::Arc};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Memo, repository::Repositories};
use crate::{
    entry::{Content, Entry},
    path::RelPath,
    store::{IGNORE_FILE, Store},
    tree::Tree,
};

const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// Which bytes of each `.gitignore` count.
pub(super) enum Version<'a> {
    /// Those in the workspace, or in this layer over it.
    Present(Option<&'a Tree>),
    /// Those from before the session's calls changed it.
    Original,
}

pub(super) struct Ignores<'a> {
    store: &'a Store,
    tree: &'a Tree,
    version: Version<'a>,
    folders: Memo<RelPath, Arc<FolderRules>>,
}

/// The rules for what one folder holds.
struct FolderRules {
    folder: RelPath,
    is_ignored: bool,
    /// The first that matches decides.
    own: Vec<Arc<Gitignore>>,
    /// `None` at the root of the workspace or of a repository.
    outer: Option<Arc<FolderRules>>,
}

impl<'a> Ignores<'a> {
    pub fn new(store: &'a Store, tree: &'a Tree, version: Version<'a>) -> Self {
        Self { store, tree, version, folders: Memo::default() }
    }

    /// Whether they ignore `path`.
    pub fn cover(&self, path: &RelPath, is_folder: bool, repositories: &Repositories) -> bool {
        self.rules(&path.split().0, repositories).ignore(path, is_folder)
    }

    fn rules(&self, folder: &RelPath, repositories: &Repositories) -> Arc<FolderRules> {
        self.folders.get_or(folder, || {
            let repository = repositories.of(folder).filter(|repository| repository.root == *folder);
            let is_top = folder.is_root() || repository.is_some();
            let outer = (!is_top).then(|| self.rules(&folder.split().0, repositories));
            let files = [self.read(&folder.join(IGNORE_FILE)), repository.and_then(|it| it.excludes())];
            Arc::new(FolderRules {
                folder: folder.clone(),
                is_ignored: outer.as_ref().is_some_and(|outer| outer.ignore(folder, true)),
                own: files.iter().flatten().map(|bytes| self.compile(bytes)).collect(),
                outer,
            })
        })
    }

    fn read(&self, file: &RelPath) -> Option<Vec<u8>> {
        match self.version {
            Version::Present(Some(upper)) if upper.has(file) => read(upper, file),
            Version::Present(_) => read(self.tree, file),
            Version::Original => self.read_original(file),
        }
    }

    fn read_original(&self, file: &RelPath) -> Option<Vec<u8>> {
        let (state, present) = (&self.store.state, read(self.tree, file));
        if let Some(start) = self.store.start.as_ref().filter(|_| state.is_only_in_start(file)) {
            return if state.owner.turn().is_some() { read(start, file) } else { present };
        }
        let present_content = present.as_deref().map(Content::of);
        let indexed = state.index.entry(file).and_then(Entry::content);
        let original = match present_content != indexed && state.owner.turn().is_none() {
            // The host or an upload has just changed it.
            true => present_content,
            false => state.original_ignore_files.get(file).copied().unwrap_or(indexed),
        };
        if original == present_content {
            return present;
        }
        self.store.pack.read(*state.stored.get(&original?)?, original?).ok()
    }

    fn compile(&self, bytes: &[u8]) -> Arc<Gitignore> {
        self.store.parsed.ignore_files.get_or(&Content::of(bytes), || {
            let mut builder = GitignoreBuilder::new(".");
            for line in String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').lines() {
                // git too passes over a line that it cannot use.
                let _ = builder.add_line(None, line);
            }
            Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()))
        })
    }
}

impl FolderRules {
    /// `path` is directly in this folder.
    fn ignore(&self, path: &RelPath, is_folder: bool) -> bool {
        let mut matches = successors(Some(self), |rules| rules.outer.as_deref())
            .flat_map(|rules| rules.own.iter().map(|own| own.matched(path.within(&rules.folder), is_folder)));
        self.is_ignored || matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }
}

fn read(tree: &Tree, file: &RelPath) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    tree.file(file).ok()?.take(MAX_IGNORE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
