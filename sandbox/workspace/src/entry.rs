//! What stands at a path, and how that changes.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    time::{Duration, SystemTime},
};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use crate::path::RelPath;

/// The kernel stamps files from a clock that lags the true time by at most this.
pub(crate) const TICK: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Entry {
    Folder { mode: u32 },
    File { mode: u32, content: Content },
    Symlink { target: Vec<u8> },
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn content(&self) -> Option<Content> {
        match self {
            Self::File { content, .. } => Some(*content),
            _ => None,
        }
    }
}

/// Names a file's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Content {
    hash: [u8; 32],
    pub size: u64,
}

impl Content {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: blake3::hash(bytes).into(), size: bytes.len() as u64 }
    }

    /// Names what `from` yields, while copying it to `to`.
    pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        let mut buffer = [0; 32 * 1024];
        loop {
            match from.read(&mut buffer)? {
                0 => return Ok(Self { hash: hasher.finalize().into(), size: hasher.count() }),
                count => to.write_all(&buffer[..count]).map(|()| hasher.update(&buffer[..count]))?,
            };
        }
    }

    /// A stand-in for bytes that are not read: it changes when the file is written, and equals no true name.
    pub fn unread(stamp: &Stamp) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("tollgate unread file");
        hasher.update(&stamp.inode.to_le_bytes()).update(&stamp.modified.to_le_bytes());
        Self { hash: hasher.finalize().into(), size: stamp.size }
    }
}

/// What `stat` says. Times are nanoseconds since the epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
    /// No program can set this one back.
    pub changed: i64,
    pub links: u32,
    type_and_mode: u32,
}

impl Stamp {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.type_and_mode)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// Whether this may be a folder that an overlay has merged from several layers, for which it counts no links.
    pub fn is_merged(&self) -> bool {
        self.is_folder() && self.links == 1
    }

    /// All of its mode that a copy keeps. A folder may have the setgid bit.
    pub fn mode_to_copy(&self) -> u32 {
        self.type_and_mode & if self.is_folder() { 0o3777 } else { 0o1777 }
    }

    /// A socket, a pipe or a device.
    pub fn is_special(&self) -> bool {
        !matches!(self.kind(), FileType::Directory | FileType::RegularFile | FileType::Symlink)
    }

    /// Without setuid and setgid, which nothing in a cell may set.
    pub fn mode(&self) -> u32 {
        self.type_and_mode & 0o1777
    }

    /// Whether its filesystem keeps fractions of a second.
    pub fn has_fine_times(&self) -> bool {
        self.changed % 1_000_000_000 != 0
    }

    /// The stamp, if every write after `now` is sure to alter it. A write within the same tick of the clock would not.
    pub fn settled(self, now: i64) -> Option<Self> {
        let margin = if self.has_fine_times() { 2 * TICK } else { Duration::from_secs(2) };
        (self.changed.saturating_add(margin.as_nanos() as i64) < now).then_some(self)
    }
}

impl From<Stat> for Stamp {
    // The fields' types differ between architectures.
    #[allow(clippy::unnecessary_cast)]
    fn from(stat: Stat) -> Self {
        let time = |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
            links: stat.st_nlink as u32,
            type_and_mode: stat.st_mode,
        }
    }
}

pub(crate) fn nanos(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// `None` means that nothing stands at the path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Change {
    pub fn was_folder(&self) -> bool {
        self.old.as_ref().is_some_and(Entry::is_folder)
    }

    pub fn is_folder(&self) -> bool {
        self.new.as_ref().is_some_and(Entry::is_folder)
    }

    /// The new file's content, unless the old file has it already.
    pub fn bytes_to_write(&self) -> Option<Content> {
        self.new.as_ref()?.content().filter(|new| self.old.as_ref().and_then(Entry::content) != Some(*new))
    }
}

pub(crate) type Changes = BTreeMap<RelPath, Change>;

/// Adds to `changes` one that came after them.
pub(crate) fn follow(changes: &mut Changes, path: RelPath, later: Change) {
    let old = changes.remove(&path).map_or(later.old, |earlier| earlier.old);
    if old != later.new {
        changes.insert(path, Change { old, new: later.new });
    }
}
