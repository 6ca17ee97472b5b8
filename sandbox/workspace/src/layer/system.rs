//! Finds out whether a rehearsed command changed the session's image, which no diff shows.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};

use super::Layer;

/// The folders in which programs make files and remove them again. That leaves an empty copy of the folder in a layer.
const TEMPORARY: [&str; 2] = ["/var/tmp", "/run/lock"];
/// What Python writes beside the modules that it reads. It is dropped with the layer.
const BYTECODE: &str = "__pycache__";

/// The job that finds one path of the system that a finished rehearsal changed, if there is any.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindSystemChange {
    pub store: PathBuf,
    pub id: String,
}

impl Job for FindSystemChange {
    const NAME: &'static str = "effects.find_system_change";
    type Output = Option<String>;

    fn run(self, _: Vec<OwnedFd>) -> Result<Option<String>, JobError> {
        let changed = first_change(&Layer::new(&self.store, &self.id).0.join("system/upper"));
        let changed =
            changed.map_err(|error| JobError::io("cannot read a rehearsal's changes to the system", &error))?;
        Ok(changed.map(|path| path.to_string_lossy().into_owned()))
    }
}

/// An overlay copies the folders above whatever is changed, so only what has nothing in it is a change itself.
fn first_change(upper: &Path) -> io::Result<Option<PathBuf>> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let (inside, mut is_empty) = (Path::new("/").join(&folder), true);
        for entry in fs::read_dir(upper.join(&folder))? {
            let entry = entry?;
            is_empty = false;
            if !entry.file_type()?.is_dir() {
                return Ok(Some(inside.join(entry.file_name())));
            }
            if entry.file_name() != BYTECODE {
                folders.push(folder.join(entry.file_name()));
            }
        }
        if is_empty && inside != Path::new("/") && !TEMPORARY.iter().any(|temporary| inside == Path::new(temporary)) {
            return Ok(Some(inside));
        }
    }
    Ok(None)
}
