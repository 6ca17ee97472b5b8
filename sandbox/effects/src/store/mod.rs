//! A session's checkpoints: an index of the workspace, the history of its changes, and the bytes that they name.

mod history;
mod index;
mod log;
mod pack;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};
use tollgate_files::JobError;

use self::{history::History, log::Log};
pub(crate) use self::{
    history::TurnChanges,
    index::{Index, Known},
    pack::Pack,
};
use crate::{
    entry::{Change, Changes, Content, Entry},
    path::RelPath,
    scope::{Limits, Scope},
};

/// Whom the changes from one checkpoint to the next belong to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Turn(String),
    /// What arrives came with the workspace, so no scratch pattern covers it.
    Upload,
    /// Whoever else edits the folder.
    #[default]
    Outside,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub index: Index,
    pub history: History,
    /// Paths that match a scratch pattern, but came with the workspace.
    pub kept: HashSet<RelPath>,
    /// Offsets in the pack.
    pub stored: HashMap<Content, u64>,
    pub owner: Owner,
    /// When the last checkpoint that recorded something began.
    pub since: i64,
    generation: u64,
    /// The pack's length when its garbage was last counted.
    tidied_len: u64,
}

/// What one checkpoint found.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub found: Vec<(RelPath, Option<Known>)>,
    pub kept: Vec<RelPath>,
    pub stored: HashMap<Content, u64>,
    pub next: Owner,
    pub at: i64,
}

impl State {
    /// Returns whether some history passed out of retention.
    fn advance(&mut self, record: Record, keep_turns: usize) -> bool {
        let mut changes = Changes::new();
        for (path, known) in record.found {
            let new = known.as_ref().map(|known| known.entry.clone());
            let old = self.index.set(&path, known);
            if old != new {
                changes.insert(path, Change { old, new });
            }
        }
        self.kept.extend(record.kept);
        self.stored.extend(record.stored);
        self.since = record.at;
        let turn = match std::mem::replace(&mut self.owner, record.next) {
            Owner::Turn(turn) => Some(turn),
            Owner::Upload | Owner::Outside => None,
        };
        self.history.push(turn.as_deref(), changes, keep_turns)
    }
}

pub(crate) struct Store {
    folder: PathBuf,
    pub state: State,
    pub pack: Pack,
    /// `None` until the first checkpoint.
    log: Option<Log>,
    /// Whether the workspace's starting point is known.
    started: bool,
}

impl Store {
    /// Runs `work` with the store to itself. The store stays in memory from one job to the next.
    pub fn with<T>(scope: &Scope, work: impl FnOnce(&mut Self) -> Result<T, JobError>) -> Result<T, JobError> {
        type Slot = Arc<Mutex<Option<Store>>>;
        static OPEN: Mutex<BTreeMap<PathBuf, Slot>> = Mutex::new(BTreeMap::new());
        let slot = OPEN.lock().unwrap_or_else(PoisonError::into_inner).entry(scope.store.clone()).or_default().clone();
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        // Only success puts it back: after a failure, memory may be ahead of the disk.
        let mut store = match slot.take() {
            Some(store) => store,
            None => Self::load(scope).map_err(|error| JobError::io("cannot read the checkpoints", &error))?,
        };
        if let Some(turn) = scope.empty_start.as_ref().filter(|_| !store.started) {
            store.state.owner = Owner::Turn(turn.clone());
            store.started = true;
        }
        let result = work(&mut store)?;
        *slot = Some(store);
        Ok(result)
    }

    fn load(scope: &Scope) -> io::Result<Self> {
        let folder = scope.store.join("checkpoints");
        fs::create_dir_all(&folder)?;
        let (log, mut state, records) = match Log::open(&log_path(&folder))? {
            Some((log, state, records)) => (Some(log), state, records),
            None => (None, State::default(), Vec::new()),
        };
        for (record, keep_turns) in records {
            state.advance(record, keep_turns);
        }
        let pack = match log {
            Some(_) => Pack::open(&folder, state.generation)?,
            None => fresh_pack(&folder, state.generation)?,
        };
        Ok(Self { folder, state, pack, started: log.is_some(), log })
    }

    pub fn is_started(&self) -> bool {
        self.started
    }

    /// Files that changed at or after this time came with the workspace, though `kept` does not say so yet.
    pub fn arrivals_since(&self) -> Option<i64> {
        match self.state.owner {
            _ if !self.started => Some(i64::MIN),
            Owner::Upload => Some(self.state.since),
            _ => None,
        }
    }

    pub fn commit(&mut self, record: Record, limits: &Limits) -> io::Result<()> {
        // Bytes reach the disk before the record that names them.
        if !record.stored.is_empty() {
            self.pack.sync()?;
        }
        if let Some(log) = &mut self.log {
            log.append(&(&record, limits.keep_turns))?;
        }
        let expired = self.state.advance(record, limits.keep_turns);
        if !std::mem::replace(&mut self.started, true) {
            // What the workspace came with is nobody's change.
            self.state.history = History::default();
        }
        let doubled = self.pack.len() > 2 * self.state.tidied_len + (64 << 20).min(limits.max_store_bytes / 4);
        let crowded = expired && self.pack.len() > limits.max_store_bytes / 2;
        if doubled || crowded || self.log.as_ref().is_none_or(Log::is_long) {
            self.tidy()?;
        }
        Ok(())
    }

    /// Writes a new snapshot, and a new pack too if a quarter of this one is no longer named.
    fn tidy(&mut self) -> io::Result<()> {
        let state = &mut self.state;
        let named: HashSet<Content> =
            state.index.entries().chain(state.history.entries()).filter_map(Entry::content).collect();
        state.stored.retain(|content, _| named.contains(content));
        let mut replaced = None;
        if state.stored.keys().map(|content| content.size).sum::<u64>() < self.pack.len() / 4 * 3 {
            state.generation += 1;
            let mut pack = fresh_pack(&self.folder, state.generation)?;
            for (content, offset) in &mut state.stored {
                *offset = pack.copy_from(&self.pack, *offset, content.size)?;
            }
            pack.sync()?;
            replaced = Some(std::mem::replace(&mut self.pack, pack));
        }
        state.tidied_len = self.pack.len();
        self.log = Some(Log::create(&log_path(&self.folder), state)?);
        replaced.map_or(Ok(()), |pack| fs::remove_file(pack.path))
    }
}

fn log_path(folder: &Path) -> PathBuf {
    folder.join("log")
}

fn fresh_pack(folder: &Path, generation: u64) -> io::Result<Pack> {
    let pack = Pack::open(folder, generation)?;
    if pack.len() == 0 {
        return Ok(pack);
    }
    fs::remove_file(pack.path)?;
    Pack::open(folder, generation)
}
