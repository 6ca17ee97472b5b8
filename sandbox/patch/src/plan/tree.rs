//! The files as a plan has left them so far: what is on disk, under the changes held in memory.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Bound::{Excluded, Unbounded};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::apply::{ApplyError, Transaction, open_file};

/// Bounds the memory and, since a patch may name one file many times, the time of a plan.
const MAX_BYTES_READ: u64 = 256 << 20;

#[derive(Debug, Clone)]
pub(super) enum Node {
    File { bytes: Vec<u8>, mode: Option<u32> },
    Link(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Missing,
    Folder,
    Link,
    File { size: u64 },
}

#[derive(Default)]
pub(super) struct Tree {
    /// `None` is a deletion.
    changes: BTreeMap<PathBuf, Option<Node>>,
    bytes_read: u64,
}

impl Tree {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.changes.keys().map(PathBuf::as_path)
    }

    pub fn set(&mut self, path: &Path, node: Option<Node>) {
        self.changes.insert(path.to_owned(), node);
    }

    pub fn is_changed(&self, path: &Path) -> bool {
        self.changes.contains_key(path)
    }

    /// Fails if a parent is, or will be, something other than a folder.
    pub fn kind(&self, path: &Path) -> io::Result<Kind> {
        let next = self.changes.range::<Path, _>((Excluded(path), Unbounded)).next();
        if next.is_some_and(|(other, _)| other.starts_with(path)) {
            return Ok(Kind::Folder);
        }
        match path.ancestors().find_map(|ancestor| self.changes.get_key_value(ancestor)) {
            Some((_, None)) => Ok(Kind::Missing),
            Some((changed, _)) if changed != path => Err(Errno::NOTDIR.into()),
            Some((_, Some(Node::Link(_)))) => Ok(Kind::Link),
            Some((_, Some(Node::File { bytes, .. }))) => Ok(Kind::File { size: bytes.len() as u64 }),
            None => match path.symlink_metadata() {
                Ok(found) if found.is_dir() => Ok(Kind::Folder),
                Ok(found) if found.is_symlink() => Ok(Kind::Link),
                Ok(found) => Ok(Kind::File { size: found.len() }),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Kind::Missing),
                Err(error) => Err(error),
            },
        }
    }

    pub fn read(&mut self, path: &Path) -> io::Result<Node> {
        let size = match self.kind(path)? {
            Kind::Missing => return Err(Errno::NOENT.into()),
            Kind::Folder => return Err(Errno::ISDIR.into()),
            Kind::Link if !self.is_changed(path) => return Ok(Node::Link(path.read_link()?)),
            Kind::Link => 0,
            Kind::File { size } => size,
        };
        self.bytes_read = self.bytes_read.saturating_add(size);
        if self.bytes_read > MAX_BYTES_READ {
            let why = format!("one edit may read at most {} MiB; use a command instead", MAX_BYTES_READ >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        if let Some(Some(node)) = self.changes.get(path) {
            return Ok(node.clone());
        }
        let file = open_file(path)?;
        let mode = Some(file.metadata()?.permissions().mode());
        let mut bytes = Vec::with_capacity(size as usize + 1);
        file.take(MAX_BYTES_READ).read_to_end(&mut bytes)?;
        Ok(Node::File { bytes, mode })
    }

    /// Paths are in order, so a deleted file is gone before a folder takes its name.
    pub fn apply(mut self, mut transaction: Transaction) -> Result<(), ApplyError> {
        while let Some((path, node)) = self.changes.pop_first() {
            match node {
                None => transaction.delete(&path)?,
                Some(Node::Link(target)) => transaction.symlink(&path, &target)?,
                Some(Node::File { bytes, mode }) if self.changes.is_empty() => {
                    return transaction.write_and_commit(&path, bytes.as_slice(), mode);
                }
                Some(Node::File { bytes, mode }) => transaction.write(&path, bytes.as_slice(), mode)?,
            }
        }
        transaction.commit()
    }
}
