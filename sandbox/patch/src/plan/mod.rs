//! Works out in memory everything that a patch or an edit would change, before anything is written.

mod diff;
mod tree;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::apply::{ApplyError, Transaction, resolve};
use crate::edit::text::Text;
use crate::edit::{Edited, editor, hunks};
use crate::error::{PatchError, excerpt};
use crate::parse::{Change, Hunk, Patch};
use diff::{Diff, Old};
use tree::{Kind, Node, Tree};

/// Changes planned in order, each seeing those before it. After an error, drop it.
pub struct Plan {
    cwd: PathBuf,
    tree: Tree,
    diff: Diff,
    /// Paths as the patch spelled them: added, modified, deleted.
    listed: [Vec<String>; 3],
    notes: Vec<String>,
}

fn failed(what: &str, path: &str) -> impl Fn(io::Error) -> PatchError {
    move |source| PatchError::Io { what: format!("{what} {}", excerpt(path)), source }
}

impl Plan {
    /// Relative paths start from `cwd`. The preview names files relative to `root`.
    pub fn new(root: &Path, cwd: &Path) -> Self {
        let (tree, diff) = (Tree::default(), Diff::new(root));
        Self { cwd: cwd.to_owned(), tree, diff, listed: Default::default(), notes: Vec::new() }
    }

    pub fn patch(&mut self, patch: Patch) -> Result<(), PatchError> {
        for section in patch.sections {
            let path = section.path.as_ref();
            let (list, listed) = match section.change {
                Change::Add { content, mode } => {
                    self.add(path, content, mode)?;
                    (0, path.to_owned())
                }
                Change::Update { otherwise, move_to, hunks, executable } => {
                    let path =
                        otherwise.as_deref().filter(|other| !self.exists(path) && self.exists(other)).unwrap_or(path);
                    self.update(path, &hunks, executable, move_to.as_deref())?;
                    (1, move_to.as_deref().unwrap_or(path).to_owned())
                }
                Change::Delete { hunks } => {
                    self.delete(path, &hunks)?;
                    (2, path.to_owned())
                }
            };
            self.listed[list].push(listed);
        }
        Ok(())
    }

    /// Creates a file, or overwrites one.
    pub fn create(&mut self, path: &str, content: String) -> Result<(), PatchError> {
        let failed = failed("Failed to write file", path);
        let target = self.target(path).map_err(&failed)?;
        let old = self.old(&target).map_err(failed)?;
        match &old {
            Old::Shown(bytes) => self.diff.overwritten(&target, bytes, content.as_bytes()),
            Old::Nothing | Old::Unshown { .. } => self.diff.whole(&target, &old, Some(content.as_bytes()), 0o100644),
        }
        self.tree.set(&target, Some(Node::File { bytes: content.into(), mode: None }));
        Ok(())
    }

    /// Replaces the only occurrence of `old`.
    pub fn replace(&mut self, path: &str, old: &str, new: &str) -> Result<(), PatchError> {
        self.edit(path, |text| editor::replace(text, old, new, path))
    }

    /// Replaces every occurrence of `old`, and says how many there were.
    pub fn replace_all(&mut self, path: &str, old: &str, new: &str) -> Result<usize, PatchError> {
        let (target, bytes, mode) = self.open(path)?;
        let (changed, count) = editor::replace_all(&Text::new(&bytes, path)?, old, new, path)?;
        self.diff.overwritten(&target, &bytes, &changed);
        self.tree.set(&target, Some(Node::File { bytes: changed, mode }));
        Ok(count)
    }

    /// Inserts lines after line `after`, which is 0 for the top.
    pub fn insert(&mut self, path: &str, after: usize, new: &str) -> Result<(), PatchError> {
        self.edit(path, |text| editor::insert(text, after, new))
    }

    /// Every resolved path that would be written or deleted.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.tree.paths()
    }

    /// The existing folders in which those paths, or their missing parents, would be written.
    pub fn folders(&self) -> BTreeSet<&Path> {
        self.paths().filter_map(|path| path.ancestors().skip(1).find(|folder| folder.is_dir())).collect()
    }

    /// The changes as a unified diff.
    pub fn diff(&self) -> &str {
        &self.diff.text
    }

    /// What Codex tells the model once a patch is applied.
    pub fn summary(&self) -> String {
        let files = ["A", "M", "D"].iter().zip(&self.listed);
        let files = files.flat_map(|(mark, paths)| paths.iter().map(move |path| format!("{mark} {path}\n")));
        let notes = self.notes.iter().map(|note| format!("{note}\n"));
        std::iter::once("Success. Updated the following files:\n".to_owned()).chain(files).chain(notes).collect()
    }

    /// Begin the transaction before planning, so that no other patch comes in between.
    pub fn apply(self, transaction: Transaction) -> Result<(), ApplyError> {
        self.tree.apply(transaction)
    }

    /// The directory entry that `path` names: a final symlink is not followed.
    fn entry(&self, path: &str) -> io::Result<PathBuf> {
        let is_gone = |folder: &Path| self.tree.is_changed(folder) && folder.is_symlink();
        match (Path::new(path).parent(), Path::new(path).file_name()) {
            _ if path.contains('\0') => Err(io::Error::new(io::ErrorKind::InvalidFilename, "it contains a NUL byte")),
            _ if path.starts_with("~/") => {
                Err(io::Error::new(io::ErrorKind::InvalidFilename, "`~` is not expanded; give the absolute path"))
            }
            (Some(parent), _) if self.cwd.join(parent).ancestors().any(is_gone) => {
                Err(io::Error::other("it leads through a link that this patch changes; use a second patch"))
            }
            (Some(parent), Some(name)) if !path.ends_with('/') => Ok(resolve(&self.cwd, parent)?.join(name)),
            _ => Err(Errno::ISDIR.into()),
        }
    }

    /// The file that writing to `path` changes.
    fn target(&self, path: &str) -> io::Result<PathBuf> {
        let entry = self.entry(path)?;
        if !self.tree.is_changed(&entry) && entry.is_symlink() { resolve(&self.cwd, &entry) } else { Ok(entry) }
    }

    fn exists(&self, path: &str) -> bool {
        self.entry(path).and_then(|entry| self.tree.kind(&entry)).is_ok_and(|kind| kind != Kind::Missing)
    }

    fn vacant(&self, path: &str, advice: &str) -> Result<PathBuf, PatchError> {
        let failed = failed("Failed to write file", path);
        let entry = self.entry(path).map_err(&failed)?;
        match self.tree.kind(&entry).map_err(&failed)? {
            Kind::Missing => Ok(entry),
            Kind::Folder => Err(failed(Errno::ISDIR.into())),
            Kind::Link | Kind::File { .. } => Err(PatchError::Refused(format!(
                "{path} already exists. {advice} To replace it, put '*** Delete File: {path}' earlier in the same patch."
            ))),
        }
    }

    fn old(&mut self, entry: &Path) -> io::Result<Old> {
        Ok(match self.tree.kind(entry)? {
            Kind::Missing => Old::Nothing,
            Kind::File { size } if !self.diff.admit(size) => Old::Unshown { size },
            _ => match self.tree.read(entry)? {
                Node::File { bytes, .. } if bytes.contains(&0) => Old::Unshown { size: bytes.len() as u64 },
                Node::File { bytes, .. } => Old::Shown(bytes),
                Node::Link(target) => Old::Shown(target.into_os_string().into_encoded_bytes()),
            },
        })
    }

    fn add(&mut self, path: &str, content: String, mode: Option<u32>) -> Result<(), PatchError> {
        let entry = self.vacant(path, "To change it, use '*** Update File'.")?;
        self.diff.whole(&entry, &Old::Nothing, Some(content.as_bytes()), 0o100000 | mode.unwrap_or(0o644));
        self.tree.set(&entry, Some(Node::File { bytes: content.into(), mode }));
        Ok(())
    }

    fn delete(&mut self, path: &str, expected: &[Hunk]) -> Result<(), PatchError> {
        let failed = failed("Failed to read", path);
        let entry = self.entry(path).map_err(&failed)?;
        let old = self.old(&entry).map_err(&failed)?;
        if matches!(old, Old::Nothing) {
            return Err(failed(Errno::NOENT.into()));
        }
        if !expected.is_empty() {
            let (bytes, _) = self.read_file(&entry).map_err(failed)?;
            let text = Text::new(&bytes, path)?;
            let splices = hunks::apply(&text, expected, path)?.splices;
            if splices.iter().map(|splice| splice.old.len()).sum::<usize>() != text.len() {
                return Err(PatchError::Refused(format!("{path} holds more than the diff deletes. Read it again.")));
            }
        }
        self.diff.whole(&entry, &old, None, if entry.is_symlink() { 0o120000 } else { 0o100644 });
        self.tree.set(&entry, None);
        Ok(())
    }

    fn update(
        &mut self,
        path: &str,
        hunks: &[Hunk],
        executable: Option<bool>,
        move_to: Option<&str>,
    ) -> Result<(), PatchError> {
        let failed = failed("Failed to read file to update", path);
        if !hunks.is_empty() {
            self.apply_hunks(path, hunks)?;
        }
        if let Some(executable) = executable {
            let target = self.target(path).map_err(&failed)?;
            let (bytes, mode) = self.read_file(&target).map_err(&failed)?;
            let mode = mode.unwrap_or(0o644) & !0o111;
            let mode = if executable { mode | (mode & 0o444) >> 2 } else { mode };
            self.diff.mode_changed(&target, executable);
            self.tree.set(&target, Some(Node::File { bytes, mode: Some(mode) }));
        }
        let Some(move_to) = move_to else { return Ok(()) };
        let from = self.entry(path).map_err(&failed)?;
        let node = self.tree.read(&from).map_err(failed)?;
        if self.entry(move_to).is_ok_and(|to| to == from) {
            return Ok(());
        }
        self.tree.set(&from, None);
        let to = self.vacant(move_to, "A move never overwrites.")?;
        self.diff.renamed(&from, &to);
        self.tree.set(&to, Some(node));
        Ok(())
    }

    /// A lone carriage return ends a line for Codex, and is part of one for `diff`. A file that has one is tried both
    /// ways, first as the patch's own format would have it.
    fn apply_hunks(&mut self, path: &str, hunks: &[Hunk]) -> Result<(), PatchError> {
        let (target, bytes, mode) = self.open(path)?;
        let text = Text::new(&bytes, path)?;
        let edited = hunks::apply(&text, hunks, path);
        let is_numbered = hunks.iter().any(|hunk| hunk.offset.is_some());
        if !(is_numbered && edited.is_ok())
            && let Some(split) = text.split_at_lone_returns()
            && let Ok(Edited { splices, note }) = hunks::apply(&split, hunks, path)
        {
            let changed = split.spliced(&splices);
            self.diff.overwritten(&target, &bytes, &changed);
            self.notes.extend(note);
            self.tree.set(&target, Some(Node::File { bytes: changed, mode }));
            return Ok(());
        }
        self.splice(&target, &text, edited?, mode);
        Ok(())
    }

    fn edit(&mut self, path: &str, edit: impl FnOnce(&Text) -> Result<Edited, PatchError>) -> Result<(), PatchError> {
        let (target, bytes, mode) = self.open(path)?;
        let text = Text::new(&bytes, path)?;
        self.splice(&target, &text, edit(&text)?, mode);
        Ok(())
    }

    fn splice(&mut self, target: &Path, text: &Text, Edited { splices, note }: Edited, mode: Option<u32>) {
        self.diff.edited(target, text, &splices);
        self.notes.extend(note);
        self.tree.set(target, Some(Node::File { bytes: text.spliced(&splices), mode }));
    }

    /// The file that an edit of `path` changes, with its bytes and its mode.
    fn open(&mut self, path: &str) -> Result<(PathBuf, Vec<u8>, Option<u32>), PatchError> {
        let failed = failed("Failed to read file to update", path);
        let target = self.target(path).map_err(&failed)?;
        let (bytes, mode) = self.read_file(&target).map_err(failed)?;
        Ok((target, bytes, mode))
    }

    fn read_file(&mut self, target: &Path) -> io::Result<(Vec<u8>, Option<u32>)> {
        match self.tree.read(target)? {
            Node::File { bytes, mode } => Ok((bytes, mode)),
            Node::Link(_) => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is a symlink; name its target")),
        }
    }
}
