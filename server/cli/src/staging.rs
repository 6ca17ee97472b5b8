//! Puts restored data in place, whole or not at all, and clears up after an upgrade of the private cluster.
//!
//! A data directory may be a mount point, so it cannot be swapped for another. The data is made in a folder inside it,
//! and one rename of that folder decides. Whoever next opens the directory discards what was not decided, and completes
//! what was.

use std::{
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::{postgres::wait_for_lock, trees};

/// The folder with an upgrade's new cluster before that takes the old one's place, and with the old one afterwards.
pub const OTHER_CLUSTER: &str = "postgres.upgrade";
const STAGED: &str = "restore.staged";
const DECIDED: &str = "restore.decided";
/// A link among the restored data, for as long as there is earlier data to move to the folder that it names.
const SET_ASIDE: &str = "restore.sets-aside";
const ASIDE_PREFIX: &str = "replaced-";

/// The names in a data directory that a restore replaces.
pub fn data_in(data_dir: &Path) -> io::Result<Vec<OsString>> {
    let mut names = fs::read_dir(data_dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| {
        let name = name.to_string_lossy();
        !["lock", "lost+found", STAGED, DECIDED].contains(&&*name) && !name.starts_with(ASIDE_PREFIX)
    });
    names.sort();
    Ok(names)
}

/// Makes the folder in which to make the data.
pub fn begin(data_dir: &Path) -> io::Result<PathBuf> {
    let staged = data_dir.join(STAGED);
    DirBuilder::new().mode(0o700).create(&staged).map(|()| staged)
}

/// Puts what has been made in place. Returns the folder that has the earlier data, if there was any.
pub fn commit(data_dir: &Path) -> anyhow::Result<Option<PathBuf>> {
    let (staged, mut aside) = (data_dir.join(STAGED), None);
    if !data_in(data_dir)?.is_empty() {
        let name = format!("{ASIDE_PREFIX}{}", tollgate_model::now().format("%Y%m%dT%H%M%S%.3fZ"));
        symlink(&name, staged.join(SET_ASIDE))?;
        aside = Some(data_dir.join(name));
    }
    rustix::fs::syncfs(File::open(&staged)?)?;
    fs::rename(staged, data_dir.join(DECIDED))?;
    settle(data_dir).map(|()| aside)
}

/// Discards or completes a restore that was cut short. It can itself be cut short, and repeated.
pub fn settle(data_dir: &Path) -> anyhow::Result<()> {
    trees::remove(&data_dir.join(STAGED)).context("cannot remove what a restore left")?;
    let decided = data_dir.join(DECIDED);
    if !decided.exists() {
        return Ok(());
    }
    let move_data = |from: &Path, to: &Path| {
        File::open(data_dir)?.sync_all()?;
        data_in(from)?.iter().try_for_each(|name| fs::rename(from.join(name), to.join(name)))?;
        [from, to].iter().try_for_each(|folder| File::open(folder)?.sync_all())
    };
    let complete = || {
        if let Ok(name) = fs::read_link(decided.join(SET_ASIDE)) {
            let aside = data_dir.join(name);
            DirBuilder::new().recursive(true).mode(0o700).create(&aside)?;
            move_data(data_dir, &aside)?;
            fs::remove_file(decided.join(SET_ASIDE))?;
            File::open(&decided)?.sync_all()?;
        }
        move_data(&decided, data_dir)?;
        fs::remove_dir(&decided)
    };
    complete().with_context(|| format!("cannot move the restored data out of {}", decided.display()))
}

/// Removes the cluster that an upgrade has no use for. It is not kept, since no erasure would reach it.
pub fn remove_other_cluster(data_dir: &Path) -> anyhow::Result<()> {
    let other = data_dir.join(OTHER_CLUSTER);
    let Ok(folder) = File::open(&other) else { return Ok(()) };
    // The exchange must be on the disk before the old cluster leaves it.
    File::open(data_dir)?.sync_all()?;
    // After a kill, its processes may still be shutting down.
    wait_for_lock(&folder)?;
    fs::remove_dir_all(&other).with_context(|| format!("cannot remove {}", other.display()))
}
