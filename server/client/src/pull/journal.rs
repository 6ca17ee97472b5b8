//! A note of each step of a pull, made before the step, so that a pull that fails or is killed can be taken back.
//!
//! It is kept with the person's own state, since anything in the folder may have come from a stranger.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::state;

/// Where files are prepared. It is in the folder itself, so that a move is one rename.
pub(super) const STAGE: &str = ".tollgate-pull";

/// What tells a file from any other, and from itself after an edit. A rename keeps it.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        path.symlink_metadata().map(|found| Self(found.ino(), found.len(), found.mtime(), found.mtime_nsec()))
    }
}

/// One thing that is done to the folder. Paths are whole, and need not be UTF-8.
#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    MadeStage(OsString),
    SetAside { path: OsString, aside: OsString },
    Put(OsString, Stamp),
    MadeFolder(OsString),
    RemovedFolder(OsString, u32),
}

impl Step {
    /// Does nothing if the step was not made, and spares whatever the person has written since.
    fn undo(&self) -> io::Result<()> {
        let is_free = |path: &OsString| fs::symlink_metadata(path).is_err();
        match self {
            Self::SetAside { path, aside } if is_free(path) && !is_free(aside) => fs::rename(aside, path),
            Self::Put(path, put) if Stamp::of(path.as_ref()).is_ok_and(|found| found == *put) => fs::remove_file(path),
            Self::MadeFolder(path) => fs::remove_dir(path).or(Ok(())),
            Self::RemovedFolder(path, mode) if is_free(path) => {
                fs::create_dir(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(*mode)))
            }
            _ => Ok(()),
        }
    }
}

pub(super) struct Journal {
    /// Its lock keeps other pulls out of the folder.
    file: File,
    path: PathBuf,
    stage: PathBuf,
    /// The diff that is being installed. For as long as it is here, the pull does not count.
    pending: PathBuf,
}

impl Journal {
    /// Takes back any pull that was cut off, and makes an empty stage.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let path = state::folder("pulls")?.join(format!("{}.journal", folder.metadata()?.ino()));
        let file = File::options().create(true).append(true).open(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another pull is running in this folder"),
            locked => locked.context("cannot lock the pull's journal")?,
        }
        let journal = Self { file, stage: folder.join(STAGE), pending: path.with_extension("pending"), path };
        journal.settle().context("an earlier pull was cut off")?;
        ensure!(
            journal.stage.symlink_metadata().is_err(),
            "{STAGE} is in the way. Any files that a pull replaced are in {STAGE}/old: take what you need, and remove it"
        );
        journal.note(&Step::MadeStage(journal.stage.clone().into()))?;
        fs::create_dir(&journal.stage).context("cannot write in this folder")?;
        fs::set_permissions(&journal.stage, Permissions::from_mode(0o700))?;
        Ok(journal)
    }

    pub fn note(&self, step: &Step) -> io::Result<()> {
        (&self.file).write_all(format!("{}\n", serde_json::to_string(step)?).as_bytes())
    }

    /// Runs `moves`, and then keeps `diff` as `record`. That last rename is what makes the pull count.
    pub fn commit(&self, diff: &[u8], record: &Path, moves: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        fs::write(&self.pending, diff)?;
        File::open(&self.pending)?.sync_all()?;
        self.file.sync_all()?;
        let Err(error) = moves().and_then(|()| Ok(fs::rename(&self.pending, record)?)) else { return Ok(()) };
        Err(match self.settle() {
            Ok(()) => error.context("nothing was changed"),
            Err(left) => error.context(left),
        })
    }

    /// Undoes the steps of a pull that does not count, and removes the stage.
    fn settle(&self) -> anyhow::Result<()> {
        let lines = fs::read(&self.path)?;
        let steps: Vec<Step> =
            lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
        if matches!(steps.first(), Some(Step::MadeStage(stage)) if self.stage == *stage) && self.stage.exists() {
            if self.pending.exists() {
                let failures = steps.iter().rev().filter(|step| step.undo().is_err()).count();
                ensure!(
                    failures == 0 && !holds_files(&self.stage.join("old")),
                    "not all could be put back. Your earlier files are in {STAGE}/old: take what you need, and remove {STAGE}"
                );
            }
            fs::remove_dir_all(&self.stage)?;
        }
        self.file.set_len(0)?;
        if self.pending.exists() {
            fs::remove_file(&self.pending)?;
        }
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let _ = self.settle();
    }
}

fn holds_files(folder: &Path) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| !entry.file_type().is_ok_and(|kind| kind.is_dir()) || holds_files(&entry.path()))
}
