//! Copies of a folder's files for a diff to change, and the moves that then put them in place, whole or not at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

use super::journal::{Journal, STAGE, Stamp, Step};

#[derive(Clone, PartialEq)]
enum Entry {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

pub(super) struct Change {
    pub name: PathBuf,
    old: Option<Entry>,
    new: Option<Entry>,
}

impl Change {
    pub fn link_target(&self) -> Option<&Path> {
        if let Some(Entry::Link(target)) = &self.new { Some(target) } else { None }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let letter = match (&self.old, &self.new) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        };
        write!(out, "{letter} {}", self.name.to_string_lossy().replace('\n', "\\n"))
    }
}

pub(super) struct Stage {
    folder: PathBuf,
    root: PathBuf,
    before: BTreeMap<PathBuf, Option<Entry>>,
    journal: Journal,
}

/// The file or link at a name, reached through no link.
fn read(root: &Path, name: &Path) -> io::Result<Option<Entry>> {
    let path = root.join(name);
    if name.ancestors().skip(1).any(|above| root.join(above).is_symlink()) {
        return Ok(None);
    }
    match path.symlink_metadata() {
        Ok(found) if found.is_symlink() => Ok(Some(Entry::Link(path.read_link()?))),
        Ok(found) if found.is_file() => {
            Ok(Some(Entry::File { bytes: fs::read(path)?, mode: found.permissions().mode() & 0o777 }))
        }
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Err(error),
        _ => Ok(None),
    }
}

/// The bytes at a name, if that is a plain file which is reached through no link.
pub(super) fn read_file(root: &Path, name: &Path) -> io::Result<Option<Vec<u8>>> {
    Ok(if let Some(Entry::File { bytes, .. }) = read(root, name)? { Some(bytes) } else { None })
}

/// Git knows only whether a file is executable, so the rest of its mode is kept.
fn merged_mode(old: u32, new: u32) -> u32 {
    match (old & 0o100 != 0, new & 0o100 != 0) {
        (false, true) => old | (old & 0o444) >> 2,
        (true, false) => old & !0o111,
        _ => old,
    }
}

impl Stage {
    pub fn new(folder: &Path, names: &BTreeSet<PathBuf>, journal: Journal) -> anyhow::Result<Self> {
        ensure!(!names.iter().any(|name| name.starts_with(STAGE)), "the session has a {STAGE} of its own");
        let mut stage = Self { folder: folder.into(), root: folder.join(STAGE), before: BTreeMap::new(), journal };
        fs::create_dir(stage.copies())?;
        for name in names {
            let entry = read(folder, name).with_context(|| format!("cannot read {name:?}"))?;
            if let Some(entry) = &entry {
                let copy = stage.copies().join(name);
                fs::create_dir_all(copy.parent().unwrap_or(folder))?;
                match entry {
                    Entry::Link(target) => symlink(target, &copy)?,
                    Entry::File { bytes, mode } => {
                        fs::write(&copy, bytes)?;
                        fs::set_permissions(&copy, Permissions::from_mode(*mode))?;
                    }
                }
            }
            stage.before.insert(name.clone(), entry);
        }
        Ok(stage)
    }

    pub fn copies(&self) -> PathBuf {
        self.root.join("new")
    }

    /// Gives a copy other bytes, even if it is read-only.
    pub fn rewrite(&self, name: &Path, bytes: &[u8]) -> anyhow::Result<()> {
        let Some(Entry::File { mode, .. }) = read(&self.copies(), name)? else { bail!("{name:?} is not a file") };
        let copy = self.copies().join(name);
        fs::remove_file(&copy)?;
        fs::write(&copy, bytes)?;
        Ok(fs::set_permissions(&copy, Permissions::from_mode(mode))?)
    }

    /// How the copies now differ from the folder's files.
    pub fn changes(&self) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        for (name, old) in &self.before {
            let mut new = read(&self.copies(), name)?;
            if let (Some(Entry::File { mode: old_mode, .. }), Some(Entry::File { mode, .. })) = (old, &mut new) {
                *mode = merged_mode(*old_mode, *mode);
            }
            if new != *old {
                changes.push(Change { name: name.clone(), old: old.clone(), new });
            }
        }
        Ok(changes)
    }

    /// Puts the copies in place, keeps the `diff` that they came from as `record`, and lists the changes.
    pub fn install(self, diff: &[u8], record: &Path) -> anyhow::Result<Vec<String>> {
        let changes = self.changes()?;
        self.journal.commit(diff, record, || self.move_all(&changes))?;
        Ok(changes.iter().map(Change::to_string).collect())
    }

    fn move_all(&self, changes: &[Change]) -> anyhow::Result<()> {
        let aside = self.root.join("old");
        for Change { name, old, .. } in changes.iter().filter(|change| change.old.is_some()) {
            fs::create_dir_all(aside.join(name.parent().unwrap_or(name)))?;
            let (from, to) = (self.folder.join(name), aside.join(name));
            self.journal.note(&Step::SetAside { path: from.clone().into(), aside: to.clone().into() })?;
            fs::rename(from, to).with_context(|| format!("cannot replace {name:?}"))?;
            ensure!(read(&aside, name)? == *old, "{name:?} was edited during the pull");
        }
        for Change { name, .. } in changes.iter().filter(|change| change.new.is_none()) {
            for above in self.folders_above(name) {
                let Ok(found) = above.symlink_metadata() else { continue };
                self.journal.note(&Step::RemovedFolder(above.clone().into(), found.permissions().mode()))?;
                // One that still holds something stays.
                let _ = fs::remove_dir(&above);
            }
        }
        for Change { name, new, .. } in changes.iter().filter(|change| change.new.is_some()) {
            self.put(name, new.as_ref()).with_context(|| format!("cannot write {name:?}"))?;
        }
        Ok(())
    }

    fn put(&self, name: &Path, new: Option<&Entry>) -> anyhow::Result<()> {
        for above in self.folders_above(name).into_iter().rev() {
            ensure!(!above.is_symlink(), "{above:?} is a link, which may lead outside this folder");
            if !above.exists() {
                self.journal.note(&Step::MadeFolder(above.clone().into()))?;
                fs::create_dir(&above)?;
            }
        }
        let (copy, path) = (self.copies().join(name), self.folder.join(name));
        ensure!(path.symlink_metadata().is_err(), "something of yours has that name");
        if let Some(Entry::File { mode, .. }) = new {
            fs::set_permissions(&copy, Permissions::from_mode(*mode))?;
        }
        self.journal.note(&Step::Put(path.clone().into(), Stamp::of(&copy)?))?;
        Ok(fs::rename(copy, path)?)
    }

    /// The folders between a name and the top, the deepest first.
    fn folders_above(&self, name: &Path) -> Vec<PathBuf> {
        let inner = name.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty());
        inner.map(|above| self.folder.join(above)).collect()
    }
}
