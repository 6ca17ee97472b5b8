//! The data directory: its lock, and the identity that it gives a node.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};
use tollgate_model::NodeId;

use crate::staging;

/// The file that says which kind of database the server last ran with. A private cluster stays behind when it is given a URL.
pub const DATABASE_KIND: &str = "database-kind";

/// The data directory, locked so that only one process has it at a time.
pub struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Makes the folder without taking it, and returns its canonical path.
    pub fn make(path: &Path) -> anyhow::Result<PathBuf> {
        let make = || {
            fs::create_dir_all(path)?;
            // Under root, cells and Postgres run as other users, who must get through to their own folders.
            let mode = if geteuid().is_root() { 0o711 } else { 0o700 };
            // A folder that holds other things, such as a home, keeps its mode. What we put there has its own.
            if fs::read_dir(path)?.next().is_none() {
                fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
            }
            path.canonicalize()
        };
        make().with_context(|| format!("cannot use {} as the data directory", path.display()))
    }

    pub async fn open(path: &Path) -> anyhow::Result<Self> {
        // A server that was just killed takes a moment to let go.
        for _ in 0..40 {
            if let Some(data_dir) = Self::open_if_free(path)? {
                return Ok(data_dir);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        bail!("another Tollgate is using {}; stop it, or pass another --data-dir", path.display())
    }

    /// Takes the directory unless another process has it, and clears up after a restore or an upgrade that was killed.
    pub fn open_if_free(path: &Path) -> anyhow::Result<Option<Self>> {
        let path = Self::make(path)?;
        let lock = private_file(&path.join("lock")).with_context(|| format!("cannot lock {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
        }
        staging::settle(&path)?;
        staging::remove_other_cluster(&path)?;
        Ok(Some(Self { path, _lock: lock }))
    }

    pub fn node_id(&self) -> anyhow::Result<NodeId> {
        self.read_or_create("node-id", || NodeId::generate().to_string())?
            .parse()
            .context("the file node-id is damaged")
    }

    pub fn note_database(&self, is_private: bool) -> anyhow::Result<()> {
        if ran_with_private_database(&self.path) != Some(is_private) {
            self.write(DATABASE_KIND, if is_private { "private" } else { "external" }.into())?;
        }
        Ok(())
    }

    /// The text of one of the directory's small files, which is made if it is missing.
    pub fn read_or_create(&self, name: &str, make: impl FnOnce() -> String) -> anyhow::Result<String> {
        match fs::read_to_string(self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.write(name, make()),
            read => Ok(read.with_context(|| format!("cannot read {name} in the data directory"))?.trim().to_owned()),
        }
    }

    /// Writes one of the small files, whole or not at all, and readable by this user alone.
    pub fn write(&self, name: &str, text: String) -> anyhow::Result<String> {
        let (staged, path) = (self.path.join(format!("{name}.new")), self.path.join(name));
        let write = || {
            let mut file = private_file(&staged)?;
            writeln!(file, "{text}")?;
            file.sync_all()?;
            fs::rename(&staged, &path)?;
            File::open(&self.path)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(text)
    }
}

/// Whether the server last ran with its private database, if it has said.
pub fn ran_with_private_database(data_dir: &Path) -> Option<bool> {
    fs::read_to_string(data_dir.join(DATABASE_KIND)).ok().map(|kind| kind.trim() == "private")
}

/// If this is root and `path` is another account's, becomes that account, so that the server can use what is made.
pub fn become_owner(path: &Path) -> anyhow::Result<()> {
    if let Ok(found) = fs::metadata(path)
        && geteuid().is_root()
        && found.uid() != 0
    {
        let (user, group) = (Uid::from_raw(found.uid()), Gid::from_raw(found.gid()));
        let changed = setgroups(&[]).and_then(|()| setgid(group)).and_then(|()| setuid(user));
        changed.with_context(|| format!("cannot become the owner of {}", path.display()))?;
    }
    Ok(())
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}
