//! A session's checkpoints: an index of the workspace, the history of its changes, and the bytes that they name.

mod history;
mod index;
mod log;
mod outline;
mod pack;
mod state;

use std::{
    collections::{BTreeMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use tollgate_files::JobError;

use self::log::Log;
pub use self::state::Owner;
pub(crate) use self::{
    history::TurnChanges,
    index::Known,
    outline::{Identity, Member, Outline},
    pack::Pack,
    state::{Baseline, IGNORE_FILE, Record, State},
};
use crate::{
    entry::{Content, Entry},
    path::RelPath,
    scope::{Limits, Scope},
    scratch::Parsed,
    tree::Tree,
};

/// The folder in the store at which the cell mounts a fork's starting point.
const START: &str = "start";

pub(crate) struct Store {
    folder: PathBuf,
    pub state: State,
    pub pack: Pack,
    pub parsed: Parsed,
    /// For a fork, the workspace as it began. Nothing can change it.
    pub start: Option<Arc<Tree>>,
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
        for record in records {
            state.advance(record);
        }
        let pack = match log {
            Some(_) => Pack::open(&folder, state.generation)?,
            None => fresh_pack(&folder, state.generation)?,
        };
        let mut start = None;
        if Tree::open(&scope.store)?.is_mounted_over(&RelPath::default().join(START.as_bytes())) {
            start = Some(Arc::new(Tree::open(&scope.store.join(START))?));
            state.unopened.extend(log.is_none().then(RelPath::default));
        }
        Ok(Self { folder, state, pack, parsed: Parsed::default(), start, started: log.is_some(), log })
    }

    pub fn is_started(&self) -> bool {
        self.started
    }

    pub fn commit(&mut self, mut record: Record, limits: &Limits) -> io::Result<()> {
        record.keep_turns = limits.keep_turns;
        // Bytes reach the disk before the record that names them.
        if !record.stored.is_empty() {
            self.pack.sync()?;
        }
        if let Some(log) = &mut self.log {
            log.append(&record)?;
        }
        let expired = self.state.advance(record);
        if !std::mem::replace(&mut self.started, true) {
            // What the workspace came with is nobody's change.
            self.state.history = Default::default();
        }
        let doubled = self.pack.len() > 2 * self.state.tidied_len + (64 << 20).min(limits.max_store_bytes / 4);
        let crowded = expired && self.pack.len() > limits.max_store_bytes / 2;
        if doubled || crowded || self.log.as_ref().is_none_or(Log::is_long) {
            self.tidy()?;
        }
        Ok(())
    }

    pub fn learn(&mut self, baseline: Baseline) -> io::Result<()> {
        if !baseline.stored.is_empty() {
            self.pack.sync()?;
        }
        let record = Record { baseline: Some(baseline), ..Record::default() };
        if let Some(log) = &mut self.log {
            log.append(&record)?;
        }
        self.state.advance(record);
        Ok(())
    }

    /// Writes a new snapshot, and a new pack too if a quarter of this one is no longer named.
    fn tidy(&mut self) -> io::Result<()> {
        let state = &mut self.state;
        state.destroyed.retain(|turn, _| !state.history.has_expired(turn));
        let in_entries = state.index.entries().chain(state.history.entries()).filter_map(Entry::content);
        let named: HashSet<Content> =
            in_entries.chain(state.original_ignore_files.values().flatten().copied()).collect();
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
