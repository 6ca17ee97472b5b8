//! What the commands keep on the person's machine: which session each conversation has, and what has been pulled.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const CONVERSATIONS: &str = "conversations.jsonl";

/// The folder that a variable names, or else one in the person's home.
pub fn folder_from(variable: &str, in_home: &str) -> anyhow::Result<PathBuf> {
    let named = std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(in_home))).context("HOME is not set")
}

/// A folder in the state directory, which only its owner can read.
pub fn folder(name: &str) -> anyhow::Result<PathBuf> {
    let path = folder_from("XDG_STATE_HOME", ".local/state")?.join("tollgate").join(name);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    made.with_context(|| format!("cannot make {}", path.display()))?;
    Ok(path)
}

/// A file's bytes, or none if it is missing.
pub fn read_or_empty(path: &Path) -> anyhow::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read {}", path.display())),
    }
}

/// One use of a session by an agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Use {
    pub server: String,
    pub agent: String,
    pub folder: String,
    pub session: Uuid,
    /// The agent's own id for the conversation, once it has told us.
    pub conversation: Option<String>,
}

impl Use {
    pub fn record(&self) -> anyhow::Result<()> {
        let mut file = File::options().create(true).append(true).open(folder("")?.join(CONVERSATIONS))?;
        // One write, so that the lines of two runs do not mix.
        Ok(file.write_all(format!("{}\n", serde_json::to_string(self)?).as_bytes())?)
    }

    /// An agent's uses of a server's sessions, the newest first.
    pub fn all(server: &str, agent: &str) -> anyhow::Result<Vec<Self>> {
        let lines = read_or_empty(&folder("")?.join(CONVERSATIONS))?;
        let uses = lines.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Self>(line).ok());
        Ok(uses.filter(|found| found.server == server && found.agent == agent).collect())
    }
}
