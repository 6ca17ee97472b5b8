//! Keeps folders where they are while `tollgate backup` reads them.
//!
//! A backup dumps the database and then reads the data directory, so whatever the dump names must stay until it ends.
//! It holds an exclusive lock on the directory itself, and whoever moves or removes a folder holds a shared one.

use std::fs::{File, TryLockError};

use tollgate_model::{Error, Result};

use super::Worker;

/// While this lives, no backup starts.
pub(super) struct NoBackup {
    _locked: File,
}

impl Worker {
    /// Refuses while a backup runs.
    pub(super) fn hold_off_backups(&self) -> Result<NoBackup> {
        let folder = File::open(&self.data_dir).map_err(Error::internal)?;
        match folder.try_lock_shared() {
            Err(TryLockError::WouldBlock) => {
                Err(Error::Unavailable("a backup of this node is running; try again once it has ended".into()))
            }
            // On a filesystem without such locks, no backup can start either.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(NoBackup { _locked: folder }),
        }
    }
}
