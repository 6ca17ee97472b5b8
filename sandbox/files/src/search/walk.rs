//! The walk that `glob` and `grep` share, which chooses files as `rg --hidden` does.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;
use ignore::{DirEntry, WalkBuilder, WalkState};
use serde::{Deserialize, Serialize};

use crate::JobError;

const MAX_THREADS: usize = 8;
/// A job cannot be cancelled, so it ends by itself.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// One page of a search's output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub lines: Vec<String>,
    pub has_more: bool,
    /// Whether the search ended in time.
    pub complete: bool,
}

pub(super) struct Walk(WalkBuilder);

impl Walk {
    /// `globs` are read as the lines of an ignore file in `root` would be, and `file_type` is one of ripgrep's.
    pub fn new(root: &Path, globs: &[String], file_type: Option<&str>) -> Result<Self, JobError> {
        let invalid = |error: ignore::Error| JobError::invalid(error.to_string());
        let mut overrides = OverrideBuilder::new(root);
        for glob in globs {
            overrides.add(glob).map_err(invalid)?;
        }
        let mut builder = WalkBuilder::new(root);
        builder.hidden(false).require_git(false).git_global(false).overrides(overrides.build().map_err(invalid)?);
        builder.filter_entry(|entry| entry.file_name() != ".git");
        builder.threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS)));
        if let Some(name) = file_type {
            builder.types(TypesBuilder::new().add_defaults().select(name).build().map_err(invalid)?);
        }
        Ok(Self(builder))
    }

    /// Hands each regular file to a visitor, of which each thread has its own. Returns whether it got to the end.
    pub fn visit<V: FnMut(&DirEntry) + Send>(self, visitor: impl Fn() -> V) -> bool {
        let (deadline, timed_out) = (Instant::now() + TIME_LIMIT, &AtomicBool::new(false));
        self.0.build_parallel().run(|| {
            let mut visit = visitor();
            Box::new(move |entry| {
                if Instant::now() > deadline {
                    timed_out.store(true, Ordering::Relaxed);
                    return WalkState::Quit;
                }
                if let Ok(entry) = entry
                    && entry.file_type().is_some_and(|kind| kind.is_file())
                {
                    visit(&entry);
                }
                WalkState::Continue
            })
        });
        !timed_out.load(Ordering::Relaxed)
    }
}

/// The absolute path of where a search starts, which must exist.
pub(super) fn start(workspace: &Path, path: &str) -> Result<PathBuf, JobError> {
    let root: PathBuf = workspace.join(path).components().collect();
    let failed = |error| JobError::io(format_args!("cannot search {path}"), &error).offering_near(workspace, path);
    root.metadata().map_err(failed)?;
    Ok(root)
}

/// A path as the other tools take it, on one line: from the workspace, or else absolute.
pub(super) fn shown(workspace: &Path, path: &Path) -> String {
    path.strip_prefix(workspace).unwrap_or(path).to_string_lossy().replace('\n', "\\n")
}
