//! Carries out a set of changes, through the journalled applier.

use std::{
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use tollgate_files::JobError;
use tollgate_patch::Transaction;

use crate::{
    entry::{Change, Changes, Content, Entry},
    path::RelPath,
    tree::Tree,
};

/// Each `old` must be what stands in `tree` now. `open` gives the bytes of a new file.
pub(crate) fn stage<R: Read>(
    transaction: &mut Transaction,
    tree: &Tree,
    changes: &Changes,
    mut open: impl FnMut(&RelPath, Content) -> io::Result<R>,
) -> Result<(), JobError> {
    let removes_folder = |change: &Change| change.was_folder() && !change.is_folder();
    for (path, change) in changes {
        if change.new.is_none() && changes.get(&path.split().0).is_some_and(removes_folder) {
            continue;
        }
        let target = tree.absolute(path);
        if change.old.is_some() && (change.new.is_none() || change.was_folder() != change.is_folder()) {
            transaction.delete(&target)?;
        }
        match &change.new {
            None => {}
            Some(Entry::Folder { .. }) => transaction.make_dir(&target)?,
            Some(Entry::Symlink { target: to }) => transaction.symlink(&target, Path::new(OsStr::from_bytes(to)))?,
            Some(Entry::File { mode, .. }) if change.bytes_to_write().is_none() => {
                transaction.set_mode(&target, *mode)?
            }
            Some(Entry::File { mode, content }) => {
                let bytes =
                    open(path, *content).map_err(|error| JobError::io(format!("cannot write {path}"), &error))?;
                transaction.write(&target, bytes, Some(*mode))?;
            }
        }
    }
    // Last, and from the inside out: a folder's mode may forbid writing in it.
    for (path, change) in changes.iter().rev() {
        if let Some(Entry::Folder { mode }) = change.new {
            transaction.set_mode(&tree.absolute(path), mode)?;
        }
    }
    Ok(())
}
