//! Plans a patch or a text editor's edit, and applies it if it needs no approval or has been approved.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tollgate_patch::{Patch, Plan, Transaction};

use crate::{Job, JobError};

/// A change to files, as a model asked for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// A patch in Codex's format, or a unified diff.
    Patch(String),
    Create {
        path: String,
        text: String,
    },
    Replace {
        path: String,
        old: String,
        new: String,
    },
    Insert {
        path: String,
        line: usize,
        text: String,
    },
    ReplaceAll {
        path: String,
        old: String,
        new: String,
    },
}

impl Edit {
    /// The paths that the edit names, as written, or `None` if it is malformed.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::Patch(text) => Some(Patch::parse(text).ok()?.paths().map(str::to_owned).collect()),
            Self::Create { path, .. }
            | Self::Replace { path, .. }
            | Self::Insert { path, .. }
            | Self::ReplaceAll { path, .. } => Some(vec![path.clone()]),
        }
    }

    pub fn only_deletes(&self) -> bool {
        matches!(self, Self::Patch(text) if Patch::parse(text).is_ok_and(|patch| patch.only_deletes()))
    }
}

/// When the plan is carried out rather than returned.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Apply {
    Never,
    /// Only if every path is writable, as the deepest of these entries that contains it says.
    Within(Vec<(PathBuf, bool)>),
    /// Only if it is still the plan that had this digest.
    IfDigest(String),
}

/// The job that plans an edit, and applies it if `apply` allows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EditFiles {
    pub workspace: PathBuf,
    pub cwd: PathBuf,
    pub journal: PathBuf,
    pub edit: Edit,
    pub apply: Apply,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edited {
    /// The files were changed. `summary` is the text for the model.
    Applied { summary: String, paths: Vec<PathBuf> },
    /// Nothing was changed.
    Planned(Preview),
}

/// What an edit would do, for a reviewer to approve.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preview {
    /// Every file that would be written or deleted, with symlinks resolved.
    pub paths: Vec<PathBuf>,
    /// The existing folders that must be writable for that.
    pub folders: Vec<PathBuf>,
    pub diff: String,
    pub digest: String,
}

impl Job for EditFiles {
    const NAME: &'static str = "edit_files";
    type Output = Edited;

    fn run(self, _: Vec<OwnedFd>) -> Result<Edited, JobError> {
        // A mistyped `cd` before the patch must not make a new folder.
        if let Err(error) = self.cwd.metadata()
            && self.edit.names().unwrap_or_default().iter().any(|name| Path::new(name).is_relative())
        {
            return Err(JobError::io(format_args!("cannot enter {}", self.cwd.display()), &error));
        }
        let transaction = match self.apply {
            Apply::Never => None,
            _ => Some(Transaction::begin(&self.journal)?),
        };
        let mut plan = Plan::new(&self.workspace, &self.cwd);
        let summary = match &self.edit {
            Edit::Patch(text) => plan.patch(Patch::parse(text)?).map(|()| plan.summary()),
            Edit::Create { path, text } => {
                plan.create(path, text.clone()).map(|()| format!("File created successfully at: {path}"))
            }
            Edit::Replace { path, old, new } => plan.replace(path, old, new).map(|()| edited(path, &plan)),
            Edit::Insert { path, line, text } => plan.insert(path, *line, text).map(|()| edited(path, &plan)),
            Edit::ReplaceAll { path, old, new } => plan
                .replace_all(path, old, new)
                .map(|count| format!("Occurrences replaced: {count}. {}", edited(path, &plan))),
        };
        let summary = summary.map_err(|error| {
            let names = self.edit.names().unwrap_or_default();
            names.iter().fold(JobError::from(error), |error, name| error.offering_near(&self.cwd, name))
        })?;
        let permitted = match &self.apply {
            Apply::Never => false,
            Apply::Within(rights) => plan.paths().all(|path| is_writable(path, rights)),
            Apply::IfDigest(approved) => digest(&plan) == *approved,
        };
        let paths = plan.paths().map(lossy).collect();
        if permitted && let Some(transaction) = transaction {
            plan.apply(transaction)?;
            return Ok(Edited::Applied { summary, paths });
        }
        let folders = plan.folders().into_iter().map(lossy).collect();
        Ok(Edited::Planned(Preview { paths, folders, diff: plan.diff().into(), digest: digest(&plan) }))
    }
}

/// Makes a path valid UTF-8, as the wire needs. A symlink may lead to one that is not.
pub(crate) fn lossy(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}

/// The summary of a text editor's edit, which shows the model the changed lines if they are few.
fn edited(path: &str, plan: &Plan) -> String {
    const MAX_SHOWN_BYTES: usize = 4096;
    let hunks = plan.diff().find("\n@@").map(|at| &plan.diff()[at..]).filter(|hunks| hunks.len() <= MAX_SHOWN_BYTES);
    format!("The file {path} has been edited.{}", hunks.unwrap_or_default())
}

fn is_writable(path: &Path, rights: &[(PathBuf, bool)]) -> bool {
    let containing = rights.iter().filter(|(root, _)| path.starts_with(root));
    containing
        .max_by_key(|(root, writable)| (root.components().count(), !writable))
        .is_some_and(|(_, writable)| *writable)
}

fn digest(plan: &Plan) -> String {
    let mut hasher = blake3::Hasher::new();
    for path in plan.paths() {
        hasher.update(path.as_os_str().as_encoded_bytes()).update(b"\0");
    }
    hasher.update(plan.diff().as_bytes()).finalize().to_string()
}

/// The job that rolls back or finishes a change that a kill cut short. Its output says whether there was one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recover {
    pub journal: PathBuf,
}

impl Job for Recover {
    const NAME: &'static str = "recover";
    type Output = bool;

    fn run(self, _: Vec<OwnedFd>) -> Result<bool, JobError> {
        Ok(self.journal.exists() && tollgate_patch::recover(&self.journal)?)
    }
}
