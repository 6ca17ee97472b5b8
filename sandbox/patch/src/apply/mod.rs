//! Changes files whole or not at all, across a kill or a full disk.
//!
//! Like `git checkout`, it does not sync the disk, and so promises nothing across a power cut.

mod attributes;
mod bulk;
mod inherited;
mod journal;
mod place;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;

pub use bulk::Bulk;
pub use journal::LOG as JOURNAL_LOG;
use journal::{Journal, Sibling, Step};
use place::{Place, kind, permitted};
pub use place::{open_file, resolve};

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {source}", path.display())]
pub struct ApplyError {
    pub path: PathBuf,
    pub source: io::Error,
}

impl ApplyError {
    fn new(path: &Path, source: impl Into<io::Error>) -> Self {
        Self { path: path.to_owned(), source: source.into() }
    }
}

/// Rolls back, or finishes, what a killed [`Transaction`] left. Returns whether there was anything.
pub fn recover(journal: &Path) -> Result<bool, ApplyError> {
    open_settled(journal).map(|(_, mended)| mended)
}

fn open_settled(folder: &Path) -> Result<(Journal, bool), ApplyError> {
    let mut journal = Journal::open(folder).map_err(|error| ApplyError::new(folder, error))?;
    let mended = !journal.is_empty();
    journal.settle()?;
    Ok((journal, mended))
}

/// Changes that take effect in order, and are rolled back unless committed. After an error, drop it.
///
/// Paths are absolute and resolved: no symlink is followed, in any component. Missing parents are made.
pub struct Transaction {
    journal: Journal,
    last_sibling: u64,
}

impl Transaction {
    /// Waits for any other transaction on the `journal` folder, and recovers first.
    pub fn begin(journal: &Path) -> Result<Self, ApplyError> {
        Ok(Self { journal: open_settled(journal)?.0, last_sibling: RandomState::new().hash_one(()) })
    }

    /// Creates a file, or replaces a file or link. With no `mode`, a replaced file's is kept.
    pub fn write(&mut self, path: &Path, content: impl Read, mode: Option<u32>) -> Result<(), ApplyError> {
        self.write_dated(path, content, mode, None)
    }

    /// [`Self::write`], with a modification time. One set afterwards would look like someone's edit to a rollback.
    pub fn write_dated(
        &mut self,
        path: &Path,
        content: impl Read,
        mode: Option<u32>,
        modified: Option<SystemTime>,
    ) -> Result<(), ApplyError> {
        self.at(path, |this, place| {
            let (staged, file) = this.stage_file(path, place, content, mode)?;
            if let Some(modified) = modified {
                // A time that cannot be set does not spoil the content.
                let _ = file.set_modified(modified);
            }
            drop(file);
            this.install(path, place, staged)
        })
    }

    /// [`Self::write`], then [`Self::commit`]. A lone file is swapped in by one rename, so readers never miss it.
    pub fn write_and_commit(mut self, path: &Path, content: impl Read, mode: Option<u32>) -> Result<(), ApplyError> {
        if !self.journal.is_empty() || path.symlink_metadata().is_err() {
            self.write(path, content, mode)?;
            return self.commit();
        }
        // The log holds only the staging, so there is nothing to commit: once renamed, undoing it does nothing.
        self.at(path, |this, place| {
            let (staged, _) = this.stage_file(path, place, content, mode)?;
            place.rename(staged.name(), place.name)
        })
    }

    /// Creates a symlink, or replaces a file or link with one.
    pub fn symlink(&mut self, path: &Path, target: &Path) -> Result<(), ApplyError> {
        self.at(path, |this, place| {
            let (staged, _) = this.stage(path, place)?;
            fs::symlinkat(target, &place.folder, staged.name())?;
            this.install(path, place, staged)
        })
    }

    /// Removes a file, a link or a whole tree, if it is there.
    pub fn delete(&mut self, path: &Path) -> Result<(), ApplyError> {
        match Place::open(path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
            place => place
                .and_then(|place| self.set_aside(path, &place))
                .map(drop)
                .map_err(|error| ApplyError::new(path, error)),
        }
    }

    /// Makes a folder, unless it is there.
    pub fn make_dir(&mut self, path: &Path) -> Result<(), ApplyError> {
        self.at(path, |this, place| this.ensure_dir(path, place))
    }

    pub fn set_mode(&mut self, path: &Path, mode: u32) -> Result<(), ApplyError> {
        self.at(path, |this, place| {
            let old = place.stat(place.name)?.ok_or(Errno::NOENT)?.st_mode;
            if permitted(old) == permitted(mode) {
                return Ok(());
            }
            this.journal.record(Step::SetMode { old, new: mode }, path)?;
            place.set_mode(mode)
        })
    }

    /// Replaces a folder on an overlay with an equal one that is wholly in the upper layer, and so can be renamed.
    pub fn make_movable(mut self, path: &Path) -> Result<(), ApplyError> {
        // There is nothing to commit: once the sibling has taken the folder's name, undoing the step does nothing.
        self.at(path, |this, place| {
            let new = this.sibling();
            this.journal.record(Step::SetAside(new), path)?;
            inherited::move_contents(place, (&place.folder, new.name().as_ref()), 0)?;
            place.rename(new.name(), place.name)
        })
    }

    /// Removes a folder at the commit, if it is empty by then. Name the deepest first.
    pub fn prune_dir(&mut self, path: &Path) -> Result<(), ApplyError> {
        self.journal.record(Step::Prune, path).map_err(|error| ApplyError::new(path, error))
    }

    pub fn commit(mut self) -> Result<(), ApplyError> {
        self.record_commit()
    }

    fn record_commit(&mut self) -> Result<(), ApplyError> {
        if self.journal.is_empty() {
            return Ok(());
        }
        self.journal
            .record(Step::Commit, Path::new("/"))
            .map_err(|error| ApplyError::new("the journal".as_ref(), error))
    }

    fn at(&mut self, path: &Path, act: impl FnOnce(&mut Self, &Place) -> io::Result<()>) -> Result<(), ApplyError> {
        self.reach(path).and_then(|place| act(self, &place)).map_err(|error| ApplyError::new(path, error))
    }

    fn reach<'a>(&mut self, path: &'a Path) -> io::Result<Place<'a>> {
        match Place::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => return other,
        }
        let missing: Vec<&Path> =
            path.ancestors().skip(1).take_while(|folder| folder.symlink_metadata().is_err()).collect();
        for folder in missing.into_iter().rev() {
            self.ensure_dir(folder, &Place::open(folder)?)?;
        }
        Place::open(path)
    }

    fn ensure_dir(&mut self, path: &Path, place: &Place) -> io::Result<()> {
        match place.stat(place.name)? {
            Some(found) if kind(&found) == FileType::Directory => Ok(()),
            Some(_) => Err(Errno::NOTDIR.into()),
            None => {
                self.journal.record(Step::MakeDir, path)?;
                Ok(fs::mkdirat(&place.folder, place.name, Mode::from_raw_mode(0o777))?)
            }
        }
    }

    fn sibling(&mut self) -> Sibling {
        self.last_sibling = self.last_sibling.wrapping_add(1);
        Sibling(self.last_sibling)
    }

    /// Reserves the name for new content, and gives the mode of the regular file that it will replace.
    fn stage(&mut self, path: &Path, place: &Place) -> io::Result<(Sibling, Option<u32>)> {
        let old = place.stat(place.name)?;
        if old.is_some_and(|old| kind(&old) == FileType::Directory) {
            return Err(Errno::ISDIR.into());
        }
        let staged = self.sibling();
        self.journal.record(Step::Stage(staged), path)?;
        Ok((staged, old.filter(|old| kind(old) == FileType::RegularFile).map(|old| old.st_mode)))
    }

    fn stage_file(
        &mut self,
        path: &Path,
        place: &Place,
        mut content: impl Read,
        mode: Option<u32>,
    ) -> io::Result<(Sibling, File)> {
        let (staged, old_mode) = self.stage(path, place)?;
        let mode = mode.or(old_mode);
        let mut file = place.create(staged.name().as_ref(), mode.unwrap_or(0o666))?;
        if old_mode.is_some() {
            attributes::copy(place, &file)?;
        }
        if let Some(mode) = mode {
            fs::fchmod(&file, permitted(mode))?;
        }
        io::copy(&mut content, &mut file)?;
        Ok((staged, file))
    }

    /// Renames what is at `path`, if anything, and says where it went.
    fn set_aside(&mut self, path: &Path, place: &Place) -> io::Result<Option<Sibling>> {
        if place.stat(place.name)?.is_none() {
            return Ok(None);
        }
        let old = self.sibling();
        self.journal.record(Step::SetAside(old), path)?;
        match place.rename(place.name, old.name()) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                inherited::move_contents(place, (&place.folder, old.name().as_ref()), 0)?;
                fs::unlinkat(&place.folder, place.name, AtFlags::REMOVEDIR)?;
            }
            renamed => renamed?,
        }
        Ok(Some(old))
    }

    fn install(&mut self, path: &Path, place: &Place, staged: Sibling) -> io::Result<()> {
        let written = place.stat(staged.name())?.ok_or(Errno::NOENT)?.into();
        let replaced = self.set_aside(path, place)?;
        self.journal.record(Step::Install { staged, written, replaced }, path)?;
        place.rename(staged.name(), place.name)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // A log that cannot be settled now stays, and the next transaction reports why.
        let _ = self.journal.settle();
    }
}
