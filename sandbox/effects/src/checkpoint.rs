//! Takes a checkpoint: records what changed since the last one, and whose the next changes will be.

use std::{
    collections::HashSet,
    io::{self, Read},
    os::fd::OwnedFd,
    path::PathBuf,
    time::SystemTime,
};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};

use crate::{
    entry::{Content, Entry, Stamp, TICK, nanos},
    host_files::HostFiles,
    path::RelPath,
    scan::{Scanner, arrivals},
    scope::{Limits, Scope, Scratch},
    store::{Known, Owner, Record, Store},
    tree::Tree,
};

/// Everything that changed since the last checkpoint goes to the owner named then.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub scope: Scope,
    pub next: Owner,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scanned {
    /// Paths that checkpoints cover.
    pub paths: u64,
    /// Those among them whose bytes had to be read.
    pub read: u64,
}

impl Job for Checkpoint {
    const NAME: &'static str = "effects.checkpoint";
    type Output = Scanned;

    fn run(self, _: Vec<OwnedFd>) -> Result<Scanned, JobError> {
        let uploading = self.next == Owner::Upload;
        let scanned = Store::with(&self.scope, |store| take(store, &self.scope, self.next))?;
        if uploading && scanned.is_some() {
            // Uploads are told from older files by their times, so the files' clock must first catch up.
            std::thread::sleep(TICK);
        }
        Ok(scanned.unwrap_or_default())
    }
}

/// Says whose the present changes are, without looking at the workspace.
#[derive(Debug, Serialize, Deserialize)]
pub struct PresentOwner {
    pub scope: Scope,
}

impl Job for PresentOwner {
    const NAME: &'static str = "effects.present_owner";
    type Output = Owner;

    fn run(self, _: Vec<OwnedFd>) -> Result<Owner, JobError> {
        Store::with(&self.scope, |store| Ok(store.state.owner.clone()))
    }
}

/// What a patch writes is the agent's work, even in a folder with a scratch name.
#[derive(Debug, Serialize, Deserialize)]
pub struct Keep {
    pub scope: Scope,
    pub paths: Vec<PathBuf>,
}

impl Keep {
    /// `None` if no scratch pattern covers any of the paths.
    pub fn needed(scope: Scope, paths: &[PathBuf]) -> Option<Self> {
        let scratch = Scratch::compile(&scope.scratch).ok()?;
        let is_covered =
            |path: &&PathBuf| RelPath::beneath(&scope.workspace, path).is_some_and(|it| scratch.covers(&it, false));
        let paths: Vec<_> = paths.iter().filter(is_covered).cloned().collect();
        (!paths.is_empty()).then_some(Self { scope, paths })
    }
}

impl Job for Keep {
    const NAME: &'static str = "effects.keep";
    type Output = ();

    fn run(self, _: Vec<OwnedFd>) -> Result<(), JobError> {
        let (scope, scratch) = (&self.scope, Scratch::compile(&self.scope.scratch)?);
        let paths = self.paths.iter().filter_map(|path| RelPath::beneath(&scope.workspace, path));
        let kept: Vec<_> = paths.flat_map(|path| with_scratch_folders(path, &scratch)).collect();
        Store::with(scope, |store| {
            if !store.is_started() || kept.iter().all(|path| store.state.kept.contains(path)) {
                return Ok(());
            }
            // Those that exist already are found now, as nobody's change, so that the patch does not seem to add them.
            let owner = store.state.owner.clone();
            take(store, scope, Owner::Outside)?;
            let record = Record { kept, at: store.state.since, ..Record::default() };
            store.commit(record, &scope.limits).map_err(|error| JobError::io("cannot take a checkpoint", &error))?;
            store.state.index.forget_listings();
            take(store, scope, owner).map(drop)
        })
    }
}

/// Brings the history up to now, for the owner that it has.
pub(crate) fn refresh(store: &mut Store, scope: &Scope) -> Result<(), JobError> {
    take(store, scope, store.state.owner.clone()).map(drop)
}

/// Does nothing until a turn begins: whatever arrives before that is the starting point.
pub(crate) fn take(store: &mut Store, scope: &Scope, next: Owner) -> Result<Option<Scanned>, JobError> {
    if !store.is_started() && !matches!(next, Owner::Turn(_)) {
        return Ok(None);
    }
    tollgate_patch::recover(&scope.journal)?;
    let scratch = Scratch::compile(&scope.scratch)?;
    record(store, scope, &scratch, next).map(Some).map_err(|error| JobError::io("cannot take a checkpoint", &error))
}

fn record(store: &mut Store, scope: &Scope, scratch: &Scratch, next: Owner) -> io::Result<Scanned> {
    let now = nanos(SystemTime::now());
    let tree = Tree::open(&scope.workspace)?;
    let adopted = store.arrivals_since().map(|since| arrivals(scope, scratch, &tree, since)).transpose()?;
    let mut adopted = adopted.unwrap_or_default();
    let host_files = HostFiles::new(&tree, &store.state);
    let host_files = host_files.as_ref();
    let scan_with = |store: &mut Store, adopted: &HashSet<RelPath>| {
        if !adopted.is_empty() {
            store.state.index.forget_listings();
        }
        Scanner { scope, scratch, tree: &tree, state: &store.state, adopted, host_files, seen: 0.into() }.run()
    };
    let mut scan = scan_with(store, &adopted)?;

    let moved = moved(store, scope, scratch, &tree, &scan.differing)?;
    if !moved.is_empty() {
        adopted.extend(moved);
        scan = scan_with(store, &adopted)?;
    }

    if host_files.is_some() {
        let found = scan.differing.iter().filter_map(|(path, stamp)| Some((path, stamp.as_ref()?.is_folder())));
        let new =
            found.filter(|(path, is_folder)| scratch.covers(path, *is_folder) && !store.state.kept.contains(*path));
        adopted.extend(new.map(|(path, _)| path.clone()));
    }

    let still_uploading = next == Owner::Upload && store.state.owner == Owner::Upload;
    let at = if still_uploading { store.state.since } else { now };
    let bulky = bulky(store, &scan.differing, &adopted, &scope.limits);
    let mut record = Record { kept: adopted.into_iter().collect(), next, at, ..Record::default() };
    let mut read = 0;
    let mut listed = scan.listed;
    for (path, stamp) in scan.differing {
        let mut known = None;
        if let Some(stamp) = stamp {
            read += u64::from(stamp.kind() == FileType::RegularFile);
            // A file that may be unchanged is named in the same way as before, or it would seem to have changed.
            let entry = match store.state.index.entry(&path).and_then(Entry::content) {
                Some(before) if before == Content::unread(&stamp) => tree.observe(&path, &stamp, false).ok(),
                before if bulky.contains(&path) => {
                    let may_be_same = before.is_some_and(|before| before.size == stamp.size);
                    tree.observe(&path, &stamp, may_be_same && stamp.size <= scope.limits.max_file_bytes).ok()
                }
                _ => capture(store, &mut record, &tree, &path, &stamp, &scope.limits)?,
            };
            let Some(entry) = entry else {
                // The next checkpoint will say what became of it, and must read the folder's names again to do so.
                listed.clear();
                continue;
            };
            known = Some(Known {
                stamp: stamp.settled(now).filter(|_| !entry.is_folder()),
                identity: stamp.identity(),
                entry,
            });
        }
        if store.state.index.get(&path) != known.as_ref() {
            record.found.push((path, known));
        }
    }
    if !record.found.is_empty() || !record.kept.is_empty() || record.next != store.state.owner {
        store.commit(record, &scope.limits)?;
    }
    for (folder, stamp) in listed {
        store.state.index.set_listed(&folder, stamp.settled(now));
    }
    Ok(Scanned { paths: store.state.index.len(), read })
}

/// Where the files that came in a scratch folder, and are gone, now lie unchanged, with the folders that lead there.
fn moved(
    store: &Store,
    scope: &Scope,
    scratch: &Scratch,
    tree: &Tree,
    differing: &[(RelPath, Option<Stamp>)],
) -> io::Result<Vec<RelPath>> {
    let gone = differing.iter().filter(|(path, found)| found.is_none() && store.state.kept.contains(path));
    let gone: HashSet<_> = gone.filter_map(|(path, _)| store.state.index.get(path)?.identity).collect();
    if gone.is_empty() {
        return Ok(Vec::new());
    }
    let is_one = |path: &RelPath| {
        tree.stamp(path).ok().flatten().and_then(|it| it.identity()).is_some_and(|it| gone.contains(&it))
    };
    let arrived = arrivals(scope, scratch, tree, store.state.since - TICK.as_nanos() as i64)?.into_iter();
    Ok(arrived.filter(is_one).flat_map(|path| with_scratch_folders(path, scratch)).collect())
}

fn with_scratch_folders(path: RelPath, scratch: &Scratch) -> Vec<RelPath> {
    path.parents().chain([path.clone()]).filter(|path| scratch.covers(path, true)).collect()
}

/// Build output that came with the workspace must not crowd out its sources. One checkpoint keeps the smallest of those
/// files, up to a sixteenth of the store and only while that is half empty; these are the rest.
fn bulky(
    store: &Store,
    differing: &[(RelPath, Option<Stamp>)],
    adopted: &HashSet<RelPath>,
    limits: &Limits,
) -> HashSet<RelPath> {
    let is_scratch = |path| adopted.contains(path) || store.state.kept.contains(path);
    let files = differing.iter().filter_map(|(path, stamp)| Some((stamp.filter(|it| !it.is_folder())?.size, path)));
    let mut files: Vec<_> = files.filter(|(_, path)| is_scratch(*path)).collect();
    files.sort_unstable();
    let room = (limits.max_store_bytes / 16).min((limits.max_store_bytes / 2).saturating_sub(store.pack.len()));
    let totals = files.into_iter().scan(0, |total, (size, path)| {
        *total += size;
        Some((*total, path))
    });
    totals.filter(|(total, _)| *total > room).map(|(_, path)| path.clone()).collect()
}

/// Reads a path, and stores a file's bytes if it can be opened and the limits allow. `None` if it has just gone.
fn capture(
    store: &mut Store,
    record: &mut Record,
    tree: &Tree,
    path: &RelPath,
    stamp: &Stamp,
    limits: &Limits,
) -> io::Result<Option<Entry>> {
    if stamp.kind() != FileType::RegularFile || stamp.size > limits.max_file_bytes {
        return Ok(tree.observe(path, stamp, false).ok());
    }
    let file = match tree.file(path) {
        Ok(file) => file.take(stamp.size),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return tree.observe(path, stamp, false).map(Some);
        }
        Err(_) => return Ok(None),
    };
    let content = if store.pack.len() + stamp.size > limits.max_store_bytes {
        Content::copy(file, io::sink())?
    } else {
        let is_stored = |it: &Content| store.state.stored.contains_key(it) || record.stored.contains_key(it);
        let (content, offset) = store.pack.add(file, is_stored)?;
        record.stored.extend(offset.map(|offset| (content, offset)));
        content
    };
    Ok(Some(Entry::File { mode: stamp.mode(), content }))
}
