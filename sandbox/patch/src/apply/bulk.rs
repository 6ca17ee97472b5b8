//! Writes many files whole or not at all, with one entry in the log for each new tree instead of two for each file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::journal::Step;
use super::place::{MAX_DEPTH, Place, kind, permitted};
use super::{ApplyError, Transaction};

/// A [`Transaction`] whose new folders are filled under other names, and get their own at the commit.
pub struct Bulk {
    changes: Transaction,
    /// Where the top folder of each new tree is until then.
    new_trees: HashMap<PathBuf, PathBuf>,
}

impl Bulk {
    pub fn begin(journal: &Path) -> Result<Self, ApplyError> {
        Ok(Self { changes: Transaction::begin(journal)?, new_trees: HashMap::new() })
    }

    /// Where `path` is for now.
    pub fn find(&self, path: &Path) -> PathBuf {
        self.in_new_tree(path).unwrap_or_else(|| path.to_owned())
    }

    /// As [`Transaction::write_dated`].
    pub fn write(
        &mut self,
        path: &Path,
        mut content: impl Read,
        mode: u32,
        modified: Option<SystemTime>,
    ) -> Result<(), ApplyError> {
        let Some(hidden) = self.hide_file(path)? else {
            return self.changes.write_dated(path, content, Some(mode), modified);
        };
        let written = replace(&hidden, |place| place.create(place.name, mode)).and_then(|mut file: File| {
            fs::fchmod(&file, permitted(mode))?;
            io::copy(&mut content, &mut file)?;
            // A time that cannot be set does not spoil the content.
            let _ = modified.map(|modified| file.set_modified(modified));
            Ok(())
        });
        written.map_err(|error| ApplyError::new(path, error))
    }

    pub fn symlink(&mut self, path: &Path, target: &Path) -> Result<(), ApplyError> {
        let Some(hidden) = self.hide_file(path)? else { return self.changes.symlink(path, target) };
        let linked = replace(&hidden, |place| Ok(fs::symlinkat(target, &place.folder, place.name)?));
        linked.map_err(|error| ApplyError::new(path, error))
    }

    pub fn make_dir(&mut self, path: &Path) -> Result<(), ApplyError> {
        let Some(hidden) = self.hide(path)? else { return self.changes.make_dir(path) };
        make_folders(&hidden).map_err(|error| ApplyError::new(path, error))
    }

    /// Sets a mode. Do that after all the writes, and for the deepest first.
    pub fn set_mode(&mut self, path: &Path, mode: u32) -> Result<(), ApplyError> {
        let failed = |error| ApplyError::new(path, error);
        if let Some(hidden) = self.in_new_tree(path) {
            return Place::open(&hidden).and_then(|place| place.set_mode(mode)).map_err(failed);
        }
        // A tree cannot be renamed in a folder that its owner may not write or enter.
        let shuts_out_owner = mode & 0o300 != 0o300;
        if shuts_out_owner && self.new_trees.keys().any(|top| top.starts_with(path)) {
            return self.changes.journal.record(Step::SetModeLast(mode), path).map_err(failed);
        }
        self.changes.set_mode(path, mode)
    }

    pub fn commit(mut self) -> Result<(), ApplyError> {
        self.changes.record_commit()?;
        self.changes.journal.settle()
    }

    fn in_new_tree(&self, path: &Path) -> Option<PathBuf> {
        let (top, hidden) = path.ancestors().find_map(|folder| self.new_trees.get_key_value(folder))?;
        Some(hidden.iter().chain(path.strip_prefix(top).ok()?).collect())
    }

    /// Where a folder is to be filled, unless it is there already. If it is in no new tree, it starts one.
    fn hide(&mut self, folder: &Path) -> Result<Option<PathBuf>, ApplyError> {
        // A rollback could not remove a deeper tree.
        if folder.components().count() > MAX_DEPTH {
            let cause = io::Error::new(io::ErrorKind::InvalidInput, format!("it is over {MAX_DEPTH} folders deep"));
            return Err(ApplyError::new(folder, cause));
        }
        if let Some(hidden) = self.in_new_tree(folder) {
            return Ok(Some(hidden));
        }
        let is_missing = |path: &&Path| path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        let Some(top) = folder.ancestors().take_while(is_missing).last() else { return Ok(None) };
        let sibling = self.changes.sibling();
        self.changes.at(top, |changes, place| {
            changes.journal.record(Step::NewTree(sibling), top)?;
            Ok(fs::mkdirat(&place.folder, sibling.name(), Mode::from_raw_mode(0o777))?)
        })?;
        self.new_trees.insert(top.to_owned(), top.with_file_name(sibling.name()));
        Ok(self.in_new_tree(folder))
    }

    /// Where a file is to be written, unless its folder is there already.
    fn hide_file(&mut self, path: &Path) -> Result<Option<PathBuf>, ApplyError> {
        if let Some(folder) = path.parent() {
            self.hide(folder)?;
        }
        Ok(self.in_new_tree(path))
    }
}

/// Makes something at `path` with `make`, with any missing folders, and in place of a file or a link that is there.
fn replace<T>(path: &Path, make: impl Fn(&Place) -> io::Result<T>) -> io::Result<T> {
    let place = reach(path)?;
    match make(&place) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::unlinkat(&place.folder, place.name, AtFlags::empty())?;
            make(&place)
        }
        other => other,
    }
}

fn reach(path: &Path) -> io::Result<Place<'_>> {
    match (Place::open(path), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            make_folders(folder)?;
            Place::open(path)
        }
        (place, _) => place,
    }
}

fn make_folders(path: &Path) -> io::Result<()> {
    let missing: Vec<&Path> =
        path.ancestors().skip(1).take_while(|folder| folder.symlink_metadata().is_err()).collect();
    for folder in missing.into_iter().rev().chain([path]) {
        let place = Place::open(folder)?;
        match place.stat(place.name)? {
            Some(found) if kind(&found) == FileType::Directory => {}
            Some(_) => return Err(Errno::NOTDIR.into()),
            None => fs::mkdirat(&place.folder, place.name, Mode::from_raw_mode(0o777))?,
        }
    }
    Ok(())
}
