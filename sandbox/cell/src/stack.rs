//! The frozen layers beneath a session's own folders.
//!
//! A layer is a folder in [`LAYERS_DIR`] that nothing writes any more. It has some of the [`LAYERED`] folders, each in
//! the format of an overlay's upper folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The folder of layers, beside the sessions' state folders.
pub const LAYERS_DIR: &str = ".layers";
/// The folders of a session that a layer holds.
pub const LAYERED: [&str; 3] = ["workspace", "home", "system"];
/// The folder in a session's store at which the service view sees [`Stack::start`].
pub(crate) const START_DIR: &str = "start";

/// Which layers a session has. Each list begins with the newest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    /// The layers beneath its own folders. With none, those are plain folders.
    pub layers: Vec<String>,
    /// The layers that a fork began with, to which its checkpoints compare it.
    pub start: Vec<String>,
    /// How often the session had moved between workers when these files became its own.
    pub epoch: i32,
}

impl Stack {
    /// The most layers in a list. The options of a mount, and the target of a link, must fit in one page.
    pub const MOST_LAYERS: usize = 48;

    pub(crate) fn to_text(&self) -> String {
        format!("{};{};{}", self.epoch, self.layers.join(","), self.start.join(","))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [epoch, layers, start] = text.split(';').collect::<Vec<_>>()[..] else { return None };
        let list = |text: &str| text.split_terminator(',').map(String::from).collect();
        Some(Self { layers: list(layers), start: list(start), epoch: epoch.parse().ok()? })
    }

    /// Every layer that it names. One may come twice.
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.layers.iter().chain(&self.start)
    }
}

/// The folders called `part` in those of `layers` that have one. `sessions` is the folder of state folders.
pub(crate) fn folders_of(sessions: &Path, layers: &[String], part: &str) -> Vec<PathBuf> {
    let folders = layers.iter().map(|layer| sessions.join(LAYERS_DIR).join(layer).join(part));
    folders.filter(|folder| folder.symlink_metadata().is_ok()).collect()
}
