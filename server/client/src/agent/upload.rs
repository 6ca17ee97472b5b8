//! Packs the files of a folder that git tracks or would add.

use std::{
    collections::BTreeSet,
    io::Seek,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

use crate::git;

/// A tar archive of them, in a file that has no name.
pub fn archive(folder: &Path) -> anyhow::Result<tokio::fs::File> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    ensure!(
        !home.is_some_and(|home| home.starts_with(folder)),
        "{} holds your whole home folder, so it was not sent. Start the agent in a project's folder",
        folder.display()
    );
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    archive.follow_symlinks(false);
    archive.sparse(false);
    let files = files_in(folder).context("cannot list this folder's files")?;
    for name in &files {
        archive.append_path_with_name(folder.join(name), name).with_context(|| format!("cannot read {name:?}"))?;
    }
    let mut file = archive.into_inner()?;
    eprintln!("Sending {} files ({:.1} MB).", files.len(), file.stream_position()? as f64 / 1e6);
    file.rewind()?;
    Ok(file.into())
}

fn files_in(folder: &Path) -> anyhow::Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for name in git::entries(&listed_by_git(folder)?).map(git::path) {
        // A tracked file may be gone, or a folder above it may have become a link to elsewhere.
        let path = folder.join(&name);
        let Ok(found) = path.symlink_metadata() else { continue };
        if name.ancestors().skip(1).any(|above| folder.join(above).is_symlink()) {
            continue;
        }
        if found.is_file() || found.is_symlink() {
            files.insert(name);
        } else if found.is_dir() && path.join(".git").exists() && path != folder {
            files.extend(files_in(&path)?.into_iter().map(|inner| name.join(inner)));
        }
    }
    Ok(files)
}

/// Git names a submodule or a nested repository, and not what is in it.
fn listed_by_git(folder: &Path) -> anyhow::Result<Vec<u8>> {
    let mut list = Command::new("git");
    list.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]).current_dir(folder);
    if folder.ancestors().any(|above| above.join(".git").exists()) {
        return git::output(&mut list);
    }
    // With an empty repository elsewhere, the ignore files count in a plain folder too.
    let repository = tempfile::tempdir()?;
    git::output(Command::new("git").args(["init", "-q", "--bare"]).arg(repository.path()))?;
    git::output(list.env("GIT_DIR", repository.path()).env("GIT_WORK_TREE", folder))
}
