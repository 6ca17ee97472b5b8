//! The images that a node has unpacked, on its disk. Every function here blocks.
//!
//! | In `images/` | What it is |
//! |---|---|
//! | `roots/DIGEST` | An image's files. It appears whole, by a rename. |
//! | `notes/DIGEST` | A file that is as old as the image's last use. Until the image is safe on disk, it holds the boot's id. |
//! | `uses/SESSION` | A link to the digest of a session's image. |
//! | `names/HASH` | What a registry last said that a name means. |
//! | `trash/` | Images that are being removed, and layers that are being fetched. |

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tollgate_model::{
    SessionId,
    image::{ImageDigest, ImageReference, PinnedImage},
    to_json,
};
use uuid::Uuid;

use super::manifest::digest_of;

pub(super) struct Shelf {
    folder: PathBuf,
    /// Held while an image is taken into use or out of it, so that none is removed from under a new session.
    changing: Mutex<()>,
}

fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

fn names_in(folder: &Path) -> Vec<OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}

fn age(path: &Path) -> Duration {
    let modified = path.metadata().and_then(|found| found.modified());
    modified.map_or(Duration::MAX, |at| at.elapsed().unwrap_or_default())
}

/// Makes a file's age zero. A failure only makes its image look older.
fn touch(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

impl Shelf {
    /// Opens the folder, and gives up the images that a loss of power may have damaged.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        for name in ["roots", "notes", "uses", "names", "trash"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let shelf = Self { folder, changing: Mutex::default() };
        for name in names_in(&shelf.folder.join("roots")) {
            match fs::read_to_string(shelf.folder.join("notes").join(&name)) {
                Ok(note) if note.is_empty() => {}
                Ok(note) if note == boot_id()? => shelf.flush(&name.to_string_lossy())?,
                _ => shelf.discard(&name)?,
            }
        }
        Ok(shelf)
    }

    pub fn root(&self, digest: &ImageDigest) -> PathBuf {
        self.folder.join("roots").join(digest.hex())
    }

    pub fn has(&self, digest: &ImageDigest) -> bool {
        self.root(digest).exists()
    }

    /// A name for a file or a folder that nothing needs for long.
    pub fn trash_path(&self) -> PathBuf {
        self.folder.join("trash").join(Uuid::now_v7().to_string())
    }

    /// The folders that are left to remove.
    pub fn trash(&self) -> Vec<PathBuf> {
        let paths = names_in(&self.folder.join("trash")).into_iter().map(|name| self.folder.join("trash").join(name));
        paths.filter(|path| path.is_dir()).collect()
    }

    /// Notes that a session uses an image, and returns whether that is here.
    pub fn take(&self, session: SessionId, digest: &ImageDigest) -> io::Result<bool> {
        let _changing = self.changing.lock();
        match symlink(digest.hex(), self.folder.join("uses").join(session.to_string())) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => touch(&self.folder.join("notes").join(digest.hex())),
        }
        Ok(self.has(digest))
    }

    /// Notes, durably, that an image is about to appear and may not have reached the disk.
    pub fn expect(&self, digest: &ImageDigest) -> io::Result<()> {
        let mut note = File::create(self.folder.join("notes").join(digest.hex()))?;
        io::Write::write_all(&mut note, boot_id()?.as_bytes())?;
        note.sync_all()
    }

    /// Waits until an image is safe on disk, and notes that it is.
    pub fn flush(&self, hex: &str) -> io::Result<()> {
        let note = File::options().write(true).open(self.folder.join("notes").join(hex))?;
        nix::unistd::syncfs(&note)?;
        note.set_len(0)
    }

    fn name_path(&self, name: &ImageReference) -> PathBuf {
        self.folder.join("names").join(digest_of(name.to_string().as_bytes()).hex())
    }

    /// What a name last meant, and how long ago.
    pub fn meaning(&self, name: &ImageReference) -> Option<(PinnedImage, Duration)> {
        let path = self.name_path(name);
        Some((serde_json::from_slice(&fs::read(&path).ok()?).ok()?, age(&path)))
    }

    pub fn remember(&self, name: &ImageReference, image: &PinnedImage) -> io::Result<()> {
        if self.meaning(name).is_some_and(|(known, _)| known == *image) {
            touch(&self.name_path(name));
            return Ok(());
        }
        let fresh = self.trash_path();
        fs::write(&fresh, to_json(image))?;
        fs::rename(fresh, self.name_path(name))
    }

    /// Moves to the trash the images that no session has used for `unused`. `is_here` says which sessions are left.
    pub fn collect(&self, unused: Duration, is_here: impl Fn(SessionId) -> bool) -> io::Result<()> {
        let _changing = self.changing.lock();
        let mut used = HashSet::new();
        for name in names_in(&self.folder.join("uses")) {
            let link = self.folder.join("uses").join(&name);
            // Also for a session that has just gone, since it used its image until now.
            used.insert(fs::read_link(&link)?.into_os_string());
            if !name.to_string_lossy().parse().is_ok_and(&is_here) {
                fs::remove_file(link)?;
            }
        }
        for name in names_in(&self.folder.join("roots")) {
            let note = self.folder.join("notes").join(&name);
            if used.contains(&name) {
                touch(&note);
            } else if age(&note) >= unused {
                self.discard(&name)?;
            }
        }
        for name in names_in(&self.folder.join("names")) {
            let path = self.folder.join("names").join(name);
            let is_kept =
                || Some(self.has(&serde_json::from_slice::<PinnedImage>(&fs::read(&path).ok()?).ok()?.digest));
            if age(&path) >= unused && is_kept() != Some(true) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn discard(&self, name: &OsString) -> io::Result<()> {
        fs::rename(self.folder.join("roots").join(name), self.trash_path())?;
        let _ = fs::remove_file(self.folder.join("notes").join(name));
        Ok(())
    }
}
