//! One file's section of a diff, and what its new content holds.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use tollgate_workspace::{ChangeKind, FileChange, FileKind, hunks, quote};

use crate::{
    flags::{OVERLAP, credentials_in},
    objects::{Kind, Objects, lacking},
    trees::{Change, Entry, FOLDER, SUBMODULE, SYMLINK},
};

/// The largest file that is compared line by line. A larger one is only scanned.
const LONGEST_TEXT: usize = 4 << 20;
/// The largest LFS pointer that the specification allows.
const LONGEST_POINTER: usize = 1024;

pub struct Section {
    /// The lines up to the first hunk.
    pub header: String,
    pub hunks: String,
    pub file: FileChange,
    /// What the added text seems to hold.
    pub credentials: Vec<&'static str>,
    /// The hash and the size of the LFS object that it now points to.
    pub lfs: Option<(String, u64)>,
}

/// One side of a change.
#[derive(Default)]
struct Version {
    /// The end of it, if it is too long.
    bytes: Vec<u8>,
    size: u64,
    is_binary: bool,
    /// What was found before that end.
    credentials: Vec<&'static str>,
}

impl Version {
    fn read(objects: &mut Objects, entry: Option<Entry>, scans: bool) -> Result<Option<Self>> {
        let mut version = Self::default();
        match entry {
            Some(entry) if entry.kind() == SUBMODULE => {
                version.add(format!("Subproject commit {}\n", entry.id).as_bytes(), false)
            }
            Some(entry) if entry.kind() != FOLDER => {
                let Some(header) = objects.stream(entry.id, &mut |piece| version.add(piece, scans))? else {
                    return Ok(None);
                };
                ensure!(header.kind == Kind::Blob, "object {} is used as a file, and is none", entry.id);
            }
            _ => {}
        }
        Ok(Some(version))
    }

    fn add(&mut self, piece: &[u8], scans: bool) {
        self.size += piece.len() as u64;
        self.is_binary = self.is_binary || piece.contains(&0);
        self.bytes.extend_from_slice(piece);
        if self.bytes.len() > LONGEST_TEXT {
            if scans && !self.is_binary {
                self.credentials.extend(credentials_in(&self.bytes));
            }
            self.bytes.drain(..self.bytes.len() - OVERLAP);
        }
    }

    fn is_whole(&self) -> bool {
        self.size == self.bytes.len() as u64
    }
}

/// `is_new` says that the change is a new commit's, so that its content must be read and scanned.
pub fn section(objects: &mut Objects, change: &Change, is_new: bool) -> Result<Section> {
    let Change { path, from, old, new } = change;
    let old_path = from.as_ref().unwrap_or(path);
    let (a, b) = (quote(&[b"a/", &old_path[..]].concat()), quote(&[b"b/", &path[..]].concat()));
    let mut header = format!("diff --git {a} {b}\n");
    match (old, new) {
        (None, Some(new)) => writeln!(header, "new file mode {:06o}", new.mode)?,
        (Some(old), None) => writeln!(header, "deleted file mode {:06o}", old.mode)?,
        (Some(old), Some(new)) if old.mode != new.mode => {
            writeln!(header, "old mode {:06o}\nnew mode {:06o}", old.mode, new.mode)?
        }
        _ => {}
    }
    if from.is_some() {
        writeln!(header, "similarity index 100%\nrename from {}\nrename to {}", quote(old_path), quote(path))?;
    }
    let mut section =
        Section { header, hunks: String::new(), file: listed(change), credentials: Vec::new(), lfs: None };
    if old.map(|it| it.id) == new.map(|it| it.id) {
        return Ok(section);
    }

    let (before, after) = (Version::read(objects, *old, false)?, Version::read(objects, *new, is_new)?);
    let Some(after) = after else {
        ensure!(!is_new, lacking(new.context("a missing file is no change")?.id));
        section.leave_out("the workspace lacks its content");
        return Ok(section);
    };
    if before.is_none() {
        section.header.push_str("# the workspace lacks its earlier content\n");
    }
    section.file.old_size = old.and(before.as_ref()).map(|before| before.size);
    section.file.new_size = new.map(|_| after.size);
    section.file.omitted = before.is_none();
    section.lfs = pointer(&after.bytes);
    let before = before.unwrap_or_default();
    let (a, b) = (if old.is_some() { &a } else { "/dev/null" }, if new.is_some() { &b } else { "/dev/null" });
    let mut added = None;
    if before.is_binary || after.is_binary {
        section.file.binary = true;
        writeln!(section.header, "Binary files {a} and {b} differ ({} -> {} bytes)", before.size, after.size)?;
    } else if !before.is_whole() || !after.is_whole() {
        section.leave_out(&format!("it is too large ({} -> {} bytes)", before.size, after.size));
    } else if before.bytes != after.bytes {
        let mut text = Vec::new();
        hunks(&before.bytes, &after.bytes, &mut text)?;
        // A tab marks the end of a name that has spaces in it.
        let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
        section.hunks = format!("--- {a}{}\n+++ {b}{}\n{}", end(a), end(b), String::from_utf8_lossy(&text));
        let lines = text.split_inclusive(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"+"));
        added = Some(lines.collect::<Vec<_>>().concat());
    }
    if is_new && (after.is_whole() || !after.is_binary) {
        section.credentials = [credentials_in(added.as_ref().unwrap_or(&after.bytes)), after.credentials].concat();
    }
    Ok(section)
}

impl Section {
    pub fn leave_out(&mut self, why: &str) {
        self.header += &format!("# not shown: {why}\n");
        self.hunks.clear();
        self.file.omitted = true;
    }
}

fn listed(Change { path, from, old, new }: &Change) -> FileChange {
    let text = |path: &Vec<u8>| String::from_utf8_lossy(path).into_owned();
    let kind_of = |entry: Entry| match entry.kind() {
        FOLDER | SUBMODULE => FileKind::Folder,
        SYMLINK => FileKind::Symlink,
        _ => FileKind::File,
    };
    let mode = |entry: &Option<Entry>| {
        entry.filter(|it| kind_of(*it) == FileKind::File).map(|it| format!("{:03o}", it.mode & 0o777))
    };
    FileChange {
        path: text(path),
        change: match (old, new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ if from.is_some() => ChangeKind::Renamed,
            _ => ChangeKind::Modified,
        },
        from: from.as_ref().map(text),
        kind: new.or(*old).map_or(FileKind::File, kind_of),
        old_mode: mode(old),
        new_mode: mode(new),
        old_size: None,
        new_size: None,
        binary: false,
        omitted: false,
    }
}

/// The hash and the size in an LFS pointer.
fn pointer(bytes: &[u8]) -> Option<(String, u64)> {
    let text =
        str::from_utf8(bytes).ok().filter(|text| text.len() <= LONGEST_POINTER && text.starts_with("version "))?;
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
    Some((field("oid sha256:").filter(|oid| oid.len() == 64)?.to_owned(), field("size ")?.parse().ok()?))
}
