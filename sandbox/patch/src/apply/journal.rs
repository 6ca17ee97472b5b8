//! The undo log: each step is written down before it is taken, and struck out after it is undone.
//!
//! A process in the sandbox may have written the log. It is read within bounds, and acted on only with the rights
//! of the view that reads it, so views with different rights never share a journal folder.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::ApplyError;
use super::place::{Place, kind, permitted};

/// The log's name in the journal folder. It is there only during a transaction, or after one was killed.
pub const LOG: &str = "undo";
const MAX_LOG_BYTES: u64 = 128 << 20;
/// A command can take the lock too, and must not be able to hang a job for good.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// Names a temporary sibling of the file being changed. Siblings share a mount, so renames never copy.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sibling(pub u64);

impl Sibling {
    pub fn name(self) -> String {
        format!(".tollgate-{:016x}", self.0)
    }
}

/// What tells a file that a transaction wrote from the same file after someone has edited or replaced it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Written {
    size: u64,
    /// Seconds and nanoseconds. A rename leaves it as it is.
    modified: (i64, i64),
}

impl From<Stat> for Written {
    // The fields' types differ between architectures.
    #[allow(clippy::unnecessary_cast)]
    fn from(stat: Stat) -> Self {
        Self { size: stat.st_size as u64, modified: (stat.st_mtime as i64, stat.st_mtime_nsec as i64) }
    }
}

/// One step of a transaction. The order of the variants is a part of the stored format.
///
/// Undoing a step is harmless when the step was never taken, or has just been undone. People may work in the folder
/// between a kill and the recovery, so it also never overwrites or removes what the transaction did not write.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Step {
    /// New content is written to the sibling.
    Stage(Sibling),
    /// The old file is renamed to the sibling.
    SetAside(Sibling),
    /// As `Install`, in the logs of earlier versions.
    InstallUnchecked(Sibling),
    MakeDir,
    /// As `SetMode`, in the logs of earlier versions.
    SetModeUnchecked {
        old: u32,
    },
    /// After the commit, the folder is removed if it is empty.
    Prune,
    Commit,
    /// The staged sibling takes the vacant name.
    Install {
        staged: Sibling,
        written: Written,
        /// Where the file that it replaces was set aside.
        replaced: Option<Sibling>,
    },
    SetMode {
        old: u32,
        new: u32,
    },
    /// A new folder is filled as the sibling, and takes its name after the commit.
    NewTree(Sibling),
    /// After the commit, once the new trees below it have their names, the folder gets this mode.
    SetModeLast(u32),
}

impl Step {
    /// `log` describes the log as it was found.
    fn undo(self, path: &Path, log: Written) -> io::Result<()> {
        let place = Place::open(path)?;
        let unlink = || Ok(fs::unlinkat(&place.folder, place.name, AtFlags::empty())?);
        match self {
            Self::Stage(staged) | Self::NewTree(staged) => place.discard(&staged.name()),
            Self::SetAside(old) => place.put_back(&old.name()),
            Self::Install { staged, .. } | Self::InstallUnchecked(staged) if place.stat(staged.name())?.is_some() => {
                Ok(())
            }
            Self::Install { written, replaced, .. } => match (place.stat(place.name)?, replaced) {
                (Some(found), _) if Written::from(found) == written => unlink(),
                // Someone has gone on from the new file, so theirs takes the old one's place.
                (Some(found), Some(old)) if kind(&found) != FileType::Directory => place.discard(&old.name()),
                _ => Ok(()),
            },
            Self::InstallUnchecked(_) => match place.stat(place.name)? {
                Some(found) if Written::from(found).modified <= log.modified => unlink(),
                _ => Ok(()),
            },
            Self::MakeDir => place.remove_if_empty(),
            Self::SetMode { old, new } => match place.stat(place.name)? {
                Some(found) if permitted(found.st_mode) == permitted(new) => place.set_mode(old),
                _ => Ok(()),
            },
            Self::SetModeUnchecked { old } => place.set_mode(old),
            Self::Prune | Self::SetModeLast(_) | Self::Commit => Ok(()),
        }
    }
}

struct Record {
    offset: u64,
    step: Step,
    path: PathBuf,
}

/// The locked journal folder and its log.
pub(super) struct Journal {
    path: PathBuf,
    folder: File,
    log: Option<File>,
    length: u64,
    records: Vec<Record>,
}

impl Journal {
    /// Locks the folder, and reads whatever log a killed writer left in it.
    pub fn open(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(path)?;
        let folder = fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into();
        lock(&folder)?;
        let mut journal = Self { path: path.to_owned(), folder, log: None, length: 0, records: Vec::new() };
        match journal.open_log(OFlags::empty()) {
            Ok(log) if log.metadata()?.is_file() => journal.load(log)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Ok(_) | Err(_) => Place { folder: journal.folder.try_clone()?.into(), name: LOG.as_ref() }.discard(LOG)?,
        }
        Ok(journal)
    }

    fn open_log(&self, more: OFlags) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC | more;
        Ok(fs::openat(&self.folder, LOG, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// A torn last record is ignored: its step was never started.
    fn load(&mut self, log: File) -> io::Result<()> {
        let mut bytes = Vec::new();
        (&log).take(MAX_LOG_BYTES).read_to_end(&mut bytes)?;
        let mut rest = bytes.as_slice();
        while let Ok(((step, path @ [b'/', ..]), after)) = postcard::take_from_bytes::<(Step, &[u8])>(rest) {
            let offset = (bytes.len() - rest.len()) as u64;
            self.records.push(Record { offset, step, path: OsStr::from_bytes(path).into() });
            rest = after;
        }
        self.log = Some(log);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn record(&mut self, step: Step, path: &Path) -> io::Result<()> {
        let bytes = postcard::to_stdvec(&(step, path.as_os_str().as_bytes())).map_err(io::Error::other)?;
        if self.length + bytes.len() as u64 > MAX_LOG_BYTES {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "too many changes at once"));
        }
        let log = match self.log.take() {
            Some(log) => log,
            None => self.open_log(OFlags::CREATE | OFlags::EXCL)?,
        };
        self.log.insert(log).write_all_at(&bytes, self.length)?;
        self.records.push(Record { offset: self.length, step, path: path.to_owned() });
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Finishes a committed log or rolls back any other, then removes it.
    pub fn settle(&mut self) -> Result<(), ApplyError> {
        let Some(log) = self.log.take() else { return Ok(()) };
        let records = std::mem::take(&mut self.records);
        self.length = 0;
        let failure = match records.last() {
            Some(Record { step: Step::Commit, .. }) => {
                let failure = name_new_trees(&records)?;
                tidy(&records);
                failure
            }
            _ => self.roll_back(&log, &records)?,
        };
        fs::unlinkat(&self.folder, LOG, AtFlags::empty()).map_err(|error| ApplyError::new(&self.path, error))?;
        failure.map_or(Ok(()), Err)
    }

    /// A full disk keeps the log for a later try. Any other failure is reported once, since a step that can never be
    /// undone must not block every later change.
    fn roll_back(&self, log: &File, records: &[Record]) -> Result<Option<ApplyError>, ApplyError> {
        use io::ErrorKind::{NotADirectory, NotFound, QuotaExceeded, StorageFull};
        let found = fs::fstat(log).map_err(|error| ApplyError::new(&self.path, error))?.into();
        let mut failure = None;
        for Record { offset, step, path } in records.iter().rev() {
            if let Err(error) = step.undo(path, found) {
                match error.kind() {
                    NotFound | NotADirectory => {}
                    StorageFull | QuotaExceeded => return Err(ApplyError::new(path, error)),
                    kind => {
                        let cause = io::Error::new(kind, format!("an interrupted change could not be undone: {error}"));
                        failure = Some(ApplyError::new(path, cause));
                    }
                }
            }
            log.set_len(*offset).map_err(|error| ApplyError::new(&self.path, error))?;
        }
        Ok(failure)
    }
}

/// Gives the new trees their names. As in a rollback, a full disk keeps the log, and any other failure is returned once.
fn name_new_trees(records: &[Record]) -> Result<Option<ApplyError>, ApplyError> {
    let mut failure = None;
    for Record { step, path, .. } in records {
        if let Step::NewTree(filled) = step
            && let Err(error) = Place::open(path).and_then(|place| place.put_back(&filled.name()))
        {
            if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                return Err(ApplyError::new(path, error));
            }
            failure = Some(ApplyError::new(path, error));
        }
    }
    Ok(failure)
}

/// The changes already stand, so what cannot be tidied is left lying rather than reported as their failure.
fn tidy(records: &[Record]) {
    for record in records {
        if let Step::SetAside(old) = record.step {
            let _ = Place::open(&record.path).and_then(|place| place.discard(&old.name()));
        }
    }
    for record in records.iter().filter(|record| matches!(record.step, Step::Prune)) {
        let _ = Place::open(&record.path).and_then(|place| place.remove_if_empty());
    }
    for record in records {
        if let Step::SetModeLast(mode) = record.step {
            let _ = Place::open(&record.path).and_then(|place| place.set_mode(mode));
        }
    }
}

fn lock(folder: &File) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match fs::flock(folder, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) if started.elapsed() < LOCK_PATIENCE => std::thread::sleep(Duration::from_millis(1)),
            Err(Errno::WOULDBLOCK) => {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "another change to the files is still running"));
            }
            other => return Ok(other?),
        }
    }
}
