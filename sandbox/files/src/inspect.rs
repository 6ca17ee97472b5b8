//! Finds the paths in a workspace that let whoever writes them run code outside the sandbox.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tollgate_patch::{open_file, resolve};

use crate::edit::lossy;
use crate::{Job, JobError};

const MAX_POINTER_BYTES: u64 = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inspect {
    pub workspace: PathBuf,
}

/// Absolute and resolved. The workspace's own files chose them, so they may point anywhere.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protected {
    /// Those that exist of `.git`, its `gitdir:` target, that one's common folder, `.codex` and `.agents`.
    pub paths: Vec<PathBuf>,
    /// Git folders that are pointed to, but absent from this view.
    pub unseen: Vec<PathBuf>,
}

impl Job for Inspect {
    const NAME: &'static str = "inspect";
    type Output = Protected;

    fn run(self, _: Vec<OwnedFd>) -> Result<Protected, JobError> {
        let [git, codex, agents] =
            [".git", ".codex", ".agents"].map(|name| resolve(&self.workspace, name.as_ref()).ok());
        let git_dir = git.as_deref().and_then(|git| follow(git, "gitdir:", &self.workspace));
        let common = git_dir.as_deref().and_then(|git_dir| follow(&git_dir.join("commondir"), "", git_dir));
        let unseen =
            [&git_dir, &common].into_iter().flatten().filter(|path| !path.exists()).map(|path| lossy(path)).collect();
        let present = [git, git_dir, common, codex, agents].into_iter().flatten().filter(|path| path.exists());
        Ok(Protected { paths: present.map(|path| lossy(&path)).collect(), unseen })
    }
}

/// The path that the file `pointer` holds after `prefix`, if it is such a file.
fn follow(pointer: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let mut text = String::new();
    open_file(pointer).ok()?.take(MAX_POINTER_BYTES).read_to_string(&mut text).ok()?;
    let target = Some(text.strip_prefix(prefix)?.trim()).filter(|target| !target.is_empty())?;
    resolve(base, target.as_ref()).ok()
}
