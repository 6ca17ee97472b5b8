//! The diff of one file of a rehearsal, for a reviewer whose card had no room for it.

use std::{
    io::{self, Read},
    os::fd::OwnedFd,
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};

use super::{Layer, PREFIXES};
use crate::{
    diff::{self, Side, Summary},
    entry::Content,
    path::RelPath,
    scope::Scope,
    tree::Tree,
    turns::{DiffStyle, pipe_for_diff},
};

/// Gives the bytes of a file before or after a rehearsal, unless it is too large.
pub(super) fn loader(
    scope: &Scope,
    lower: &Tree,
    upper: &Tree,
) -> impl Fn(Side, &RelPath, Content) -> io::Result<Option<Vec<u8>>> {
    move |side, path, content| {
        if content.size > scope.limits.max_file_bytes {
            return Ok(None);
        }
        let (tree, mut bytes) = (if side == Side::Old { lower } else { upper }, Vec::new());
        tree.file(path)?.take(content.size).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }
}

/// Writes the diff of one path in a layer that has been read, to the one pipe that comes with the job.
#[derive(Debug, Serialize, Deserialize)]
pub struct DiffLayerFile {
    pub scope: Scope,
    pub id: String,
    /// As the layer's summary names it.
    pub path: String,
    pub max_bytes: u64,
}

impl DiffLayerFile {
    fn write(&self, out: &mut impl io::Write) -> io::Result<Summary> {
        let (layer, mut summary) = (Layer::new(&self.scope.store, &self.id), Summary::default());
        for (index, ((root, mut plan), prefix)) in layer.load()?.plans.into_iter().zip(PREFIXES).enumerate() {
            plan.shown.retain(|path, _| format!("{prefix}{path}") == self.path);
            let (lower, upper) = (Tree::open(&root)?, layer.upper(index)?);
            let style = DiffStyle::Review { max_bytes: self.max_bytes };
            diff::write(&plan.shown, prefix, style, loader(&self.scope, &lower, &upper), out, &mut summary)?;
        }
        Ok(summary)
    }
}

impl Job for DiffLayerFile {
    const NAME: &'static str = "effects.diff_layer_file";
    type Output = Summary;

    fn run(self, fds: Vec<OwnedFd>) -> Result<Summary, JobError> {
        self.write(&mut pipe_for_diff(fds)?).map_err(|error| JobError::io("cannot read the rehearsal's files", &error))
    }
}
