//! Takes a checkpoint: records what changed since the last one, and whose the next changes will be.

use std::{io, os::fd::OwnedFd, path::PathBuf, time::SystemTime};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};

use crate::{
    attribution,
    capture::{Capture, prioritise},
    entry::{Changes, TICK, nanos},
    left_out::Survey,
    outsiders::Outsiders,
    path::RelPath,
    scan::Scanner,
    scope::Scope,
    scratch::{Classifier, Scratch},
    start,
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

/// Makes the paths that a patch is about to write source, even in a scratch folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Keep {
    pub scope: Scope,
    pub paths: Vec<PathBuf>,
}

impl Keep {
    /// `None` if the paths' names show that none of them can be scratch.
    pub fn needed(scope: Scope, paths: &[PathBuf]) -> Option<Self> {
        let patterns = Scratch::compile(&scope.scratch).ok()?;
        let may_be_scratch = |path: &&PathBuf| {
            RelPath::beneath(&scope.workspace, path).is_some_and(|path| {
                // A virtual environment may have any name.
                patterns.covers(&path, false) || path.as_path().iter().any(|it| it == "site-packages" || it == "bin")
            })
        };
        let paths: Vec<_> = paths.iter().filter(may_be_scratch).cloned().collect();
        (!paths.is_empty()).then_some(Self { scope, paths })
    }

    /// Those of the paths, and of the folders round them, that are or may become scratch and are not kept yet.
    fn missing(&self, store: &Store) -> Result<Vec<RelPath>, JobError> {
        let (tree, patterns) =
            (Tree::open(&self.scope.workspace).map_err(failed)?, Scratch::compile(&self.scope.scratch)?);
        let classifier = Classifier::new(&self.scope, store, &tree, None)?;
        let mut missing = Vec::new();
        for file in self.paths.iter().filter_map(|path| RelPath::beneath(&self.scope.workspace, path)) {
            for (path, is_folder) in file.parents().map(|folder| (folder, true)).chain([(file.clone(), false)]) {
                let may_be_scratch =
                    patterns.covers(&path, is_folder) || classifier.kind(&path, is_folder).is_scratch();
                if may_be_scratch && !store.state.kept.contains(&path) {
                    missing.push(path);
                }
            }
        }
        Ok(missing)
    }
}

impl Job for Keep {
    const NAME: &'static str = "effects.keep";
    type Output = ();

    fn run(self, _: Vec<OwnedFd>) -> Result<(), JobError> {
        let scope = &self.scope;
        Store::with(scope, |store| {
            let kept = self.missing(store)?;
            if !store.is_started() || kept.is_empty() {
                return Ok(());
            }
            // Those that exist already are found now, as nobody's change, so that the patch does not seem to add them.
            let owner = store.state.owner.clone();
            take(store, scope, Owner::Outside)?;
            let record = Record { kept, at: store.state.since, ..Record::default() };
            store.commit(record, &scope.limits).map_err(failed)?;
            take(store, scope, owner).map(drop)
        })
    }
}

/// Brings the history up to now, for the owner that it has.
pub(crate) fn refresh(store: &mut Store, scope: &Scope) -> Result<(), JobError> {
    take(store, scope, store.state.owner.clone()).map(drop)
}

/// Takes a checkpoint. Does nothing until a turn begins: whatever arrives before that is the starting point.
pub(crate) fn take(store: &mut Store, scope: &Scope, next: Owner) -> Result<Option<Scanned>, JobError> {
    if !store.is_started() && !next.is_call() {
        return Ok(None);
    }
    record(store, scope, next, None).map(Some)
}

/// Takes the checkpoint that ends an undo, which made the changes `own` and no others.
pub(crate) fn take_after_undo(store: &mut Store, scope: &Scope, own: &Changes) -> Result<(), JobError> {
    record(store, scope, Owner::Outside, Some(own)).map(drop)
}

fn failed(error: io::Error) -> JobError {
    JobError::io("cannot take a checkpoint", &error)
}

/// `own` are the present owner's changes, if they are known. Otherwise they are told from others' by their times.
fn record(store: &mut Store, scope: &Scope, next: Owner, own: Option<&Changes>) -> Result<Scanned, JobError> {
    tollgate_patch::recover(&scope.journal)?;
    let now = nanos(SystemTime::now());
    let tree = Tree::open(&scope.workspace).map_err(failed)?;
    start::follow_move(store, &tree).map_err(failed)?;
    start::open_changed(store, scope, &tree)?;
    let (state, outsiders) = (&store.state, Outsiders::since_checkpoint(store, &scope.idle));
    let classifier = Classifier::new(scope, store, &tree, None)?;
    let scan = Scanner::new(scope, &classifier, &tree, state).run(&outsiders).map_err(failed)?;

    let at = if next == state.owner { state.since } else { now };
    let mut record = Record { kept: scan.tracked, inherited: scan.inherited, next, at, ..Record::default() };
    Survey { state, tree: &tree, outsiders: &outsiders, now }.note(&mut record, &scan.left_out, &scan.nested);
    if !store.is_started() {
        let files = scan.differing.iter().filter(|(_, stamp)| stamp.is_some_and(|stamp| !stamp.is_folder()));
        let missing = files.map(|(path, _)| path).filter(|path| classifier.is_missing_from_clones(path));
        record.missing_from_clones = missing.cloned().collect();
    }
    if state.owner.turn().is_some() {
        record.uncovered = attribution::uncovered(scope, state, &scan.differing)?;
    }
    if state.owner.is_call() && own.is_none() {
        record.unattended = attribution::between_calls(scope, state, &tree, &scan.differing);
        record.unattended.extend(attribution::moved_out_of_scratch(state, &tree, &scan.differing));
    }
    let borrowed = start::borrowed_among(store, scan.differing.iter().map(|(path, _)| path));
    let borrowed = prioritise(borrowed, &classifier, store, &scope.limits);
    let differing = prioritise(scan.differing, &classifier, store, &scope.limits);
    drop(classifier);
    if store.is_started() {
        start::keep_bytes(store, borrowed, &scope.limits).map_err(failed)?;
    }

    let mut capture = Capture::new(store, &tree, &scope.limits);
    let (mut read, mut missed_one) = (0, false);
    for (priority, (path, stamp)) in differing {
        let Some(stamp) = stamp else {
            record.found.push((path, None));
            continue;
        };
        read += u64::from(stamp.kind() == FileType::RegularFile);
        match capture.read(&path, &stamp, priority).map_err(failed)? {
            Some(entry) => record.found.push((path, Some(Known::new(entry, &stamp, now)))),
            // The next checkpoint will say what became of it, and must read the folder's names again to do so.
            None => missed_one = true,
        }
    }
    record.stored = capture.finish();
    record.found.retain(|(path, known)| store.state.index.get(path) != known.as_ref());
    if let Some(own) = own {
        let is_own = |path: &RelPath, known: &Option<Known>| {
            own.get(path).is_some_and(|change| change.new.as_ref() == known.as_ref().map(|known| &known.entry))
        };
        let others = record.found.iter().filter(|(path, known)| !is_own(path, known));
        record.unattended = others.map(|(path, _)| path.clone()).collect();
    }

    let has_news = !record.found.is_empty() || record.left_out.is_some() || !record.outlines.is_empty();
    if has_news || record.next != store.state.owner {
        store.commit(record, &scope.limits).map_err(failed)?;
    }
    for (folder, stamp) in scan.listed {
        store.state.index.set_listed(&folder, stamp.settled(now).filter(|_| !missed_one));
    }
    Ok(Scanned { paths: store.state.index.len(), read })
}
