//! Describes what stands at a path in a layer, fully enough to make it again.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::File,
    io,
    ops::Range,
    os::{fd::AsFd, unix::ffi::OsStrExt},
};

use rustix::{
    fs::{FileType, SeekFrom, fgetxattr, flistxattr, flistxattr_query, seek},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use crate::{
    entry::{Content, Entry, Stamp},
    path::RelPath,
    tree::Tree,
};

/// The attribute of a folder that hides those of lower layers.
const OPAQUE: &[u8] = b"user.overlay.opaque";
/// The start of an overlay's own attributes. Apart from [`OPAQUE`] they name inodes, and so must not be copied.
const OVERLAYS: &[u8] = b"user.overlay.";

/// This is stored field by field, with no names. Add a variant only at the end.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Item {
    pub kind: Kind,
    pub mode: u32,
    pub modified: i64,
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Folder,
    /// `chunks` are its bytes, each with its offset. What they leave out is zeros.
    File {
        size: u64,
        chunks: Vec<(u64, Content)>,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// Another name for the file at `to`.
    HardLink {
        to: RelPath,
    },
    Pipe,
    Socket,
    /// Hides what lower layers have at the path.
    Whiteout,
}

/// The first name that was found for each file that has several.
#[derive(Default)]
pub(super) struct HardLinks(HashMap<u64, RelPath>);

impl HardLinks {
    /// The item for a later name of a file. `None` for its first, which is remembered.
    pub fn later_name(&mut self, path: &RelPath, stamp: &Stamp) -> Option<Item> {
        if stamp.kind() != FileType::RegularFile || stamp.links < 2 {
            return None;
        }
        let first = self.0.entry(stamp.inode).or_insert_with(|| path.clone());
        (first != path).then(|| Item::bare(Kind::HardLink { to: first.clone() }, stamp))
    }

    /// Forgets a file that turned out to be gone.
    pub fn forget(&mut self, stamp: &Stamp) {
        self.0.remove(&stamp.inode);
    }
}

impl Item {
    fn bare(kind: Kind, stamp: &Stamp) -> Self {
        Self { kind, mode: stamp.mode_to_copy(), modified: stamp.modified, attributes: Vec::new() }
    }

    /// Describes `path`, and opens it if it is a file, whose `chunks` are left empty. `None` if it has just gone.
    pub fn read(tree: &Tree, path: &RelPath, stamp: &Stamp) -> io::Result<Option<(Self, Option<File>)>> {
        match Self::describe(tree, path, stamp) {
            // A command may have removed or replaced it.
            Err(_) if tree.stamp(path)?.is_none_or(|now| now.inode != stamp.inode) => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("{path}: {error}"))),
            Ok(described) => Ok(Some(described)),
        }
    }

    fn describe(tree: &Tree, path: &RelPath, stamp: &Stamp) -> io::Result<(Self, Option<File>)> {
        let kind = match stamp.kind() {
            FileType::Directory => {
                return Ok((
                    Self { attributes: attributes(tree.folder(path)?)?, ..Self::bare(Kind::Folder, stamp) },
                    None,
                ));
            }
            FileType::RegularFile => {
                let file = tree.file(path)?;
                let kind = Kind::File { size: file.metadata()?.len(), chunks: Vec::new() };
                return Ok((Self { attributes: attributes(&file)?, ..Self::bare(kind, stamp) }, Some(file)));
            }
            FileType::Fifo => Kind::Pipe,
            FileType::Socket => Kind::Socket,
            // Commands can make no other device.
            FileType::CharacterDevice => Kind::Whiteout,
            _ => match tree.observe(path, stamp, false)? {
                Entry::Symlink { target } => Kind::Symlink { target },
                _ => return Err(io::ErrorKind::InvalidData.into()),
            },
        };
        Ok((Self::bare(kind, stamp), None))
    }

    pub fn is_opaque(&self) -> bool {
        self.attributes.iter().any(|(name, value)| name == OPAQUE && value == b"y")
    }

    pub fn set_opaque(&mut self, is_opaque: bool) {
        self.attributes.retain(|(name, _)| name != OPAQUE);
        self.attributes.extend(is_opaque.then(|| (OPAQUE.to_vec(), b"y".to_vec())));
    }

    pub fn chunks(&self) -> &[(u64, Content)] {
        match &self.kind {
            Kind::File { chunks, .. } => chunks,
            _ => &[],
        }
    }
}

/// A file's user attributes, by name.
fn attributes(file: impl AsFd) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    /// The kernel's limit on one value, and on a file's list of names.
    const MOST_BYTES: usize = 64 << 10;
    if matches!(flistxattr_query(&file), Ok(0) | Err(Errno::OPNOTSUPP)) {
        return Ok(Vec::new());
    }
    let (mut names, mut value, mut found) = (vec![0; MOST_BYTES], vec![0; MOST_BYTES], Vec::new());
    let length = flistxattr(&file, &mut names[..])?;
    for name in names[..length].split(|byte| *byte == 0) {
        if name == OPAQUE || name.starts_with(b"user.") && !name.starts_with(OVERLAYS) {
            let length = fgetxattr(&file, OsStr::from_bytes(name), &mut value[..])?;
            found.push((name.to_vec(), value[..length].to_vec()));
        }
    }
    found.sort_unstable();
    Ok(found)
}

/// The next part of a file's first `size` bytes, from `offset` on, that is no hole.
pub(super) fn next_data(file: &File, offset: u64, size: u64) -> io::Result<Option<Range<u64>>> {
    if offset >= size {
        return Ok(None);
    }
    let found = seek(file, SeekFrom::Data(offset)).and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?));
    match found {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?).filter(|data| data.start < size).map(|data| data.start..data.end.min(size))),
    }
}
