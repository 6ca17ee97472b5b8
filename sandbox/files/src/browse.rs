//! Lists one folder of the workspace for a person.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::transfer::inside;
use crate::{Job, JobError};

/// The job that lists a page of a folder: folders first, and then by name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListFolder {
    pub workspace: PathBuf,
    pub path: String,
    pub skip: usize,
    pub limit: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Browsed {
    Folder {
        entries: Vec<FolderEntry>,
        total: usize,
    },
    /// The path is no folder, and has this many bytes.
    File(u64),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FolderEntry {
    pub name: String,
    pub kind: EntryKind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum EntryKind {
    Folder,
    /// With its size in bytes.
    File(u64),
    /// With its target.
    Link(String),
    /// Such as a socket or a pipe.
    Other,
}

fn kind_of(path: &Path) -> EntryKind {
    match (fs::symlink_metadata(path), fs::read_link(path)) {
        (_, Ok(target)) => EntryKind::Link(target.to_string_lossy().into_owned()),
        (Ok(found), _) if found.is_dir() => EntryKind::Folder,
        (Ok(found), _) if found.is_file() => EntryKind::File(found.len()),
        _ => EntryKind::Other,
    }
}

impl ListFolder {
    fn list(&self, path: &Path) -> io::Result<Browsed> {
        let found = fs::metadata(path)?;
        if !found.is_dir() {
            return Ok(Browsed::File(found.len()));
        }
        let mut names = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            names.push((!entry.file_type()?.is_dir(), entry.file_name()));
        }
        names.sort_unstable();
        let page = names.iter().skip(self.skip).take(self.limit);
        let entries = page.map(|(_, name)| FolderEntry {
            name: name.to_string_lossy().into_owned(),
            kind: kind_of(&path.join(name)),
        });
        Ok(Browsed::Folder { entries: entries.collect(), total: names.len() })
    }
}

impl Job for ListFolder {
    const NAME: &'static str = "list_folder";
    type Output = Browsed;

    fn run(self, _: Vec<OwnedFd>) -> Result<Browsed, JobError> {
        let path = inside(&self.workspace, self.path.as_ref())?;
        self.list(&path).map_err(|error| JobError::io(format_args!("cannot read {}", self.path), &error))
    }
}
