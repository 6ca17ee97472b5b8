//! Describes a path, and what lies under it, for a program.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::edit::lossy;
use crate::{Job, JobError};

const MAX_ENTRIES: usize = 20_000;

/// The job that describes an absolute path and, to `depth` levels, what is in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stat {
    pub path: PathBuf,
    pub depth: u8,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stated {
    pub info: FileInfo,
    /// The path with every symlink resolved.
    pub real: PathBuf,
    /// Level by level, and by name within a folder.
    pub entries: Vec<FileInfo>,
    pub truncated: bool,
}

/// A file, or the target of a symlink.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileInfo {
    pub path: PathBuf,
    pub kind: FileKind,
    pub is_symlink: bool,
    pub size: u64,
    pub modified_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Folder,
    /// A device, a pipe, a socket or a symlink that leads nowhere.
    Other,
}

impl Job for Stat {
    const NAME: &'static str = "stat";
    type Output = Stated;

    fn run(self, _: Vec<OwnedFd>) -> Result<Stated, JobError> {
        let failed = |error| JobError::io(self.path.display(), &error);
        let info = describe(&self.path).map_err(failed)?;
        let real = lossy(&tollgate_patch::resolve("/".as_ref(), &self.path).map_err(failed)?);
        let mut pending = VecDeque::from([(info.clone(), 0)]);
        let mut stated = Stated { info, real, entries: Vec::new(), truncated: false };
        while let Some((folder, level)) = pending.pop_front() {
            if folder.kind != FileKind::Folder || level == self.depth {
                continue;
            }
            let room = MAX_ENTRIES - stated.entries.len();
            let listed = folder.path.read_dir().into_iter().flatten().flatten().take(room + 1);
            let mut entries: Vec<_> = listed.filter_map(|entry| describe(&entry.path()).ok()).collect();
            entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
            stated.truncated = entries.len() > room;
            entries.truncate(room);
            pending.extend(entries.iter().map(|entry| (entry.clone(), level + 1)));
            stated.entries.append(&mut entries);
            if stated.truncated {
                break;
            }
        }
        Ok(stated)
    }
}

fn describe(path: &Path) -> io::Result<FileInfo> {
    let own = path.symlink_metadata()?;
    let is_symlink = own.is_symlink();
    let found = if is_symlink { path.metadata().unwrap_or(own) } else { own };
    let kind = match found.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        _ => FileKind::Other,
    };
    let modified_ms = found.mtime().saturating_mul(1000).saturating_add(found.mtime_nsec() / 1_000_000);
    Ok(FileInfo { path: lossy(path), kind, is_symlink, size: found.len(), modified_ms })
}
