//! A rehearsal's upper layers: read into an effect, then applied or dropped.

mod apply;
mod bookkeeping;
mod classify;
mod compare;
mod file_diff;
mod read;
mod sources;
mod system;

use std::{
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

pub use self::{
    apply::{Applied, ApplyLayer, CompareLayers, DropLayer},
    bookkeeping::RefMove,
    file_diff::DiffLayerFile,
    read::{Effect, ReadLayer, Reading},
    system::FindSystemChange,
};
use crate::{entry::Changes, path::RelPath, tree::Tree};

const LAYERS: &str = "layers";
/// What goes before the paths of each overlay, in a diff.
const PREFIXES: [&str; 3] = ["", "~/", "/tmp/"];

/// What applying one overlay's upper layer would do. It is stored with the layer, so what was shown is what is applied.
#[derive(Default, Serialize, Deserialize)]
struct Plan {
    /// The changes that a reviewer is asked about. Their files are hashed.
    shown: Changes,
    /// Changes to scratch paths and `/tmp`. Their files are known by their stamps alone.
    quiet: Changes,
    /// Modification times, which build tools go by.
    times: Vec<Time>,
}

#[derive(Serialize, Deserialize)]
struct Time {
    path: RelPath,
    modified: i64,
    /// It moves on by however long the approval took, lest a build made meanwhile look newer than the edit.
    follows_clock: bool,
}

/// What is stored with a layer that has been read.
#[derive(Serialize, Deserialize)]
struct Saved {
    /// One for each overlay, with the folder that it lay over.
    plans: Vec<(PathBuf, Plan)>,
    result: String,
    read_at: i64,
}

struct Layer(PathBuf);

impl Layer {
    fn new(store: &Path, id: &str) -> Self {
        Self(store.join(LAYERS).join(id))
    }

    fn upper(&self, overlay: usize) -> io::Result<Tree> {
        Tree::open(&self.0.join(overlay.to_string()).join("upper"))
    }

    /// When the overlays were mounted, by the clock that stamps files.
    fn mounted_at(&self) -> io::Result<i64> {
        let stamp = Tree::open(&self.0)?.stamp(&RelPath::default().join(b"0"))?;
        Ok(stamp.ok_or(io::ErrorKind::NotFound)?.changed)
    }

    /// The file that holds the fingerprint of the sources. It is missing if they changed during the rehearsal.
    fn fingerprint_path(&self) -> PathBuf {
        self.0.join("sources")
    }

    fn save(&self, saved: &Saved) -> io::Result<()> {
        std::fs::write(self.0.join("plan"), postcard::to_stdvec(saved).map_err(io::Error::other)?)
    }

    fn load(&self) -> io::Result<Saved> {
        postcard::from_bytes(&std::fs::read(self.0.join("plan"))?).map_err(io::Error::other)
    }
}
