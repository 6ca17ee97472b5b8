//! Finds the git repositories that a session has.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::Read,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};

const MOST_FOLDERS: usize = 50_000;
const MOST_REPOSITORIES: usize = 64;
const NOT_SEARCHED: [&str; 4] = ["node_modules", "site-packages", "__pycache__", "objects"];

/// Lists the folders named `.git` beneath some roots, the least deep first.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindRepositories {
    pub roots: Vec<PathBuf>,
}

impl Job for FindRepositories {
    const NAME: &'static str = "push.find_repositories";
    type Output = Vec<PathBuf>;

    fn run(self, _: Vec<OwnedFd>) -> Result<Vec<PathBuf>, JobError> {
        let mut found = search(&self.roots);
        found.retain(|folder| folder.ends_with(".git") && folder.to_str().is_some());
        Ok(found)
    }
}

/// The git folders beneath `roots`, with bare ones and those of submodules. No link is followed.
pub(crate) fn search(roots: &[PathBuf]) -> Vec<PathBuf> {
    let (mut waiting, mut found) = (VecDeque::from(roots.to_vec()), Vec::new());
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = waiting.pop_front().filter(|_| found.len() < MOST_REPOSITORIES) else { break };
        let mut has_head = false;
        let mut has_objects = false;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            has_head |= name == "HEAD";
            has_objects |= name == "objects";
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !NOT_SEARCHED.iter().any(|skipped| name == *skipped)
            {
                waiting.push_back(entry.path());
            }
        }
        if has_head && has_objects {
            found.push(folder);
        }
    }
    found
}

/// The git folder that has the objects of the working tree at `top`, which may be a linked one.
pub(crate) fn of_working_tree(top: &Path) -> PathBuf {
    let named_in = |file: PathBuf| {
        let mut text = String::new();
        // Opening a pipe would wait for a writer.
        File::open(Some(file).filter(|file| file.is_file())?).ok()?.take(4096).read_to_string(&mut text).ok()?;
        Some(text.trim().trim_start_matches("gitdir: ").to_owned())
    };
    let own = top.join(named_in(top.join(".git")).unwrap_or_else(|| ".git".into()));
    named_in(own.join("commondir")).map_or_else(|| own.clone(), |common| own.join(common))
}
